"""Problems for campaigns. Every outcome but `limit` is to be minimised, and `limit` must be at most 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

Row = dict[str, Any]


@dataclass
class Problem:
    # As in a space file.
    inputs: dict[str, dict[str, Any]]
    measure: Callable[[Row], dict[str, float]]
    first: int
    rounds: int
    batch: int
    least: float = 0.0
    goals: tuple[str, ...] = ("y",)
    has_limit: bool = False
    reference: tuple[float, float] | None = None
    # What y can be.
    range: tuple[float, float] | None = None

    def score(self, outcomes: list[dict[str, float]]) -> float:
        """The regret, or with two goals the hypervolume."""
        if self.reference is None:
            return min((result["y"] for result in outcomes if result.get("limit", 0) <= 0), default=np.inf) - self.least
        volume, ceiling = 0.0, self.reference[1]
        for first, second in sorted((result["y"], result["z"]) for result in outcomes):
            if first < self.reference[0] and second < ceiling:
                volume, ceiling = volume + (self.reference[0] - first) * (ceiling - second), second
        return volume


def _box(function: Callable[[Any], Any], dims: int, low: float, high: float, *budget: int, **rest: Any) -> Problem:
    def measure(row: Row) -> dict[str, float]:
        found = function(np.array([row[f"x{k}"] for k in range(dims)]))
        return found if isinstance(found, dict) else {"y": float(found)}

    first, rounds, batch = budget
    return Problem({f"x{k}": {"range": [low, high]} for k in range(dims)}, measure, first, rounds, batch, **rest)


def branin(x: Any) -> Any:
    a, b = 15 * x[0] - 5, 15 * x[1]
    return (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def branin_currin(x: Any) -> Any:
    ratio = np.polyval([2300, 1900, 2092, 60], x[0]) / np.polyval([100, 500, 4, 20], x[0])
    return {"y": branin(x), "z": (1 - np.exp(-0.5 / max(x[1], 1e-9))) * ratio}


def hartmann(x: Any) -> Any:
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return -np.exp(-(widths * (x - 1e-4 * np.array(centres)) ** 2).sum(1)) @ [1, 1.2, 3, 3.2]


def ackley(x: Any) -> Any:
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x)))


def levy(x: Any) -> Any:
    w = 1 + (x - 1) / 4
    middle = (w[:-1] - 1) ** 2 @ (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def gramacy(x: Any) -> Any:
    """The toy problem of Gramacy et al. (2016), with its binding constraint."""
    return {"y": x[0] + x[1], "limit": 1.5 - x[0] - 2 * x[1] - 0.5 * np.sin(2 * np.pi * (x[0] ** 2 - 2 * x[1]))}


def arylation(path: str) -> Problem:
    """Shields et al.'s yields. A regret of at most 2 is a yield of 98%."""
    table = pd.read_csv(path).drop(columns="entry")
    yields = table.set_index(list(table.columns[:-1]))["yield"].to_dict()
    inputs = {name: {"levels": sorted(set(table[name].tolist()))} for name in table.columns[:-1]}
    return Problem(
        inputs, lambda row: {"y": -yields[tuple(row[name] for name in inputs)]}, 10, 8, 5, least=-100, range=(-100, 0)
    )


def made_up_reaction(seed: int) -> Problem:
    """Yields from effects of single factors and of pairs, through a sigmoid, with noise."""
    random = np.random.default_rng(seed)
    shape = (10, 5, 4, 3, 4)
    effects = np.zeros(shape)
    for first in range(5):
        for second in range(first, 5):
            sizes = [size if k in (first, second) else 1 for k, size in enumerate(shape)]
            effect = random.normal(size=sizes) * (1.5 if first == second else 0.5) / (1 + first / 2)
            effects += effect.cumsum(3).cumsum(4)
    yields = 100 / (1 + np.exp(2 - 1.5 * effects / effects.std())) + 2 * random.normal(size=shape)
    levels: list[list[Any]] = [
        [f"v{level}" if k < 3 else level for level in range(size)] for k, size in enumerate(shape)
    ]

    def measure(row: Row) -> dict[str, float]:
        return {"y": -yields[tuple(names.index(row[f"x{k}"]) for k, names in enumerate(levels))]}

    return Problem(
        {f"x{k}": {"levels": names} for k, names in enumerate(levels)}, measure, 10, 8, 5, least=-yields.max()
    )


def bumps(seed: int, dims: int) -> Problem:
    """Four Gaussian wells of different depths and widths."""
    random = np.random.default_rng(seed)
    centres, widths = random.uniform(0.1, 0.9, (4, dims)), np.exp(random.uniform(0, 2.8, (4, dims)))

    def wells(x: Any) -> Any:
        return -np.exp(-(widths * (x - centres) ** 2).sum(1)) @ [1, 1.5, 2.5, 3]

    least = min(minimize(wells, centre, bounds=[(0, 1)] * dims).fun for centre in centres)
    return _box(wells, dims, 0, 1, 15, 9, 5, least=least)


def camel(x: Any) -> Any:
    return np.polyval([1 / 3, -2.1, 4, 0], x[0] ** 2) + x[0] * x[1] + 4 * (x[1] ** 4 - x[1] ** 2)


def tang(x: Any) -> Any:
    return 0.5 * np.sum(x**4 - 16 * x**2 + 5 * x)


PROBLEMS = {
    "branin": _box(branin, 2, 0, 1, 10, 6, 5, least=0.3978873577),
    "hartmann6": _box(hartmann, 6, 0, 1, 15, 9, 5, least=-3.322368),
    "ackley10": _box(ackley, 10, -5, 10, 20, 8, 10),
    "levy20": _box(levy, 20, -10, 10, 30, 9, 10),
    "gramacy": _box(gramacy, 2, 0, 1, 10, 6, 5, least=0.599788, has_limit=True),
    "branin-currin": _box(branin_currin, 2, 0, 1, 10, 6, 5, goals=("y", "z"), reference=(18, 6)),
    # One round, to be timed.
    "hartmann6-at-200": _box(hartmann, 6, 0, 1, 200, 1, 5, least=-3.322368),
    # The defaults were chosen on these.
    "camel": _box(camel, 2, -2, 2, 10, 6, 5, least=-1.0316285),
    "camel-among-7": _box(camel, 7, -2, 2, 15, 9, 5, least=-1.0316285),
    "tang5": _box(tang, 5, -5, 5, 15, 9, 5, least=-5 * 39.166166),
    **{f"reaction{seed}": made_up_reaction(seed) for seed in range(4)},
    **{f"bumps{seed}": bumps(seed, 5 + seed % 3) for seed in range(6)},
    "rosenbrock12": _box(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), 12, -5, 10, 20, 8, 10),
    "tang4-among-16": _box(lambda x: tang(x[:4]), 16, -5, 5, 30, 9, 10, least=-4 * 39.166166),
    "rastrigin10": _box(lambda x: np.sum(10 + x**2 - 10 * np.cos(2 * np.pi * x)), 10, -4, 7, 20, 8, 10),
    "tang16": _box(tang, 16, -5, 5, 30, 9, 10, least=-16 * 39.166166),
    "alpine20": _box(lambda x: np.sum(np.abs(x * np.sin(x) + 0.1 * x)), 20, -10, 10, 30, 9, 10),
}
