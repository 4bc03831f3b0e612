"""Campaigns with scores of their own: a conditional space, a boundary, and earlier data. A lower score is better."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd


def conditional(method: str, seed: int) -> float:
    """The regret after 60 trials of choosing among three kinds of model, each with parameters of its own."""
    import optuna

    import dualgp.optuna

    def objective(trial: Any) -> float:
        def exponent(name: str, low: float, high: float) -> Any:
            return np.log10(trial.suggest_float(name, low, high, log=True))

        kind, share = trial.suggest_categorical("kind", ["svm", "forest", "net"]), trial.suggest_float("share", 0, 1)
        if kind == "svm":
            loss = 0.12 + 0.03 * (exponent("C", 1e-3, 1e3) - 1) ** 2 + 0.05 * (exponent("gamma", 1e-5, 1) + 2) ** 2
        elif kind == "forest":
            loss = 0.2 + ((trial.suggest_int("depth", 2, 32) - 12) / 40) ** 2
        else:
            loss = 0.15 * (exponent("rate", 1e-5, 1) + 2.5) ** 2
            is_adam = trial.suggest_categorical("optimiser", ["adam", "sgd"]) == "adam"
            loss += 0.06 if is_adam else 0.5 * (trial.suggest_float("momentum", 0, 1) - 0.9) ** 2
        return float(1 - np.exp(-loss - 0.3 * (share - 0.7) ** 2))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers: dict[str, Any] = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
    sampler = dualgp.optuna.Sampler if method == "dualgp" else samplers[method]
    study = optuna.create_study(sampler=sampler(seed=seed))
    study.optimize(objective, 60)
    return float(study.best_value)


def four_branch(x: Any) -> Any:
    """A system of four parts in series (Waarts 2000). Its boundary has corners."""
    along, across = (x[..., 0] + x[..., 1]) / 2**0.5, x[..., 0] - x[..., 1]
    return np.minimum(3 + 0.1 * across**2 - np.abs(along), 6 / 2**0.5 - np.abs(across))


def branin(x: Any) -> Any:
    """Branin's function fails above 80 (Picheny et al. 2010). Its boundary is smooth, and has three parts."""
    a, b = 1.5 * x[..., 0] + 2.5, 1.5 * x[..., 1] + 7.5
    return 70 - (b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6) ** 2 - 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)


def boundary(margin: Callable[[Any], Any], method: str, seed: int) -> float:
    """The points on the wrong side, whether they fail or not, in percent of the failures, after 60 runs."""
    import dualgp

    inputs = {name: {"range": [-5, 5]} for name in "ab"}
    campaign = dualgp.Campaign(
        {"inputs": inputs, "outcomes": {"margin": {"goal": "boundary", "at": 0}}}, random_state=seed
    )
    for count in [10] + [5] * 10 if method == "dualgp" else [60]:
        batch = campaign.ask(count)
        campaign.tell(batch, margin(pd.DataFrame(batch).to_numpy()))
    runs, points = pd.DataFrame(campaign.results()), np.random.default_rng(0).uniform(-5, 5, (20_000, 2))
    model = dualgp.GaussianProcessRegressor("matern52").fit(runs[["a", "b"]].to_numpy(), runs.margin.to_numpy())
    fails = margin(points) < 0
    return float(100 * np.sum((model.predict(points) < 0) != fails) / fails.sum())


def transfer(relation: str, method: str, seed: int, path: str) -> float:
    """The runs to the top 1% of the arylations at 120 °C, in batches of 5.

    The earlier rows are 100 of those at 90 °C. To make them unrelated, each input's levels are shuffled.
    """
    import dualgp

    table, random = pd.read_csv(path).drop(columns="entry"), np.random.default_rng(seed)
    now, before = (table[table.Temp_C == heat].drop(columns="Temp_C") for heat in (120, 90))
    names = list(now.columns[:-1])
    inputs = {name: {"levels": sorted(set(now[name].tolist()))} for name in names}
    outcomes = {"yield": {"goal": "maximize", "range": [0, 100]}}
    campaign = dualgp.Campaign({"inputs": inputs, "outcomes": outcomes}, random_state=seed)
    before = before.sample(100, random_state=seed)
    for name in names if relation == "unrelated" else []:
        levels = inputs[name]["levels"]
        before[name] = before[name].map(dict(zip(levels, random.permutation(levels).tolist(), strict=True)))
    if relation != "alone":
        campaign.tell_earlier(before)
    yields, enough = now.set_index(names)["yield"].to_dict(), now["yield"].quantile(0.99)
    for runs in range(5, len(now), 5):
        batch = campaign.ask(5)
        found = [yields[tuple(row[name] for name in names)] for row in batch]
        if max(found) >= enough:
            return runs
        campaign.tell(batch, found)
    return len(now)


JOBS: dict[str, Callable[..., float]] = {"conditional": conditional}
JOBS |= {"four-branch": partial(boundary, four_branch), "branin-boundary": partial(boundary, branin)}
JOBS |= {relation: partial(transfer, relation) for relation in ("alone", "related", "unrelated")}
