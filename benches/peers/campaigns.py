"""Plays campaigns with one method: campaigns.py METHOD PROBLEM SEEDS, where PROBLEM may be arylation's file."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from laboratory import JOBS
from measure import emit
from problems import PROBLEMS, Problem, Row, arylation

# Is told the rows so far with their outcomes, and gives this many more.
Asker = Callable[[list[Row], list[dict[str, float]], int], list[Row]]


def with_dualgp(problem: Problem, seed: int) -> Asker:
    import dualgp

    outcomes: dict[str, Any] = {name: {"goal": "minimize"} for name in problem.goals}
    for name, reference in zip(problem.goals, problem.reference or (), strict=False):
        outcomes[name]["reference"] = reference
    if problem.has_limit:
        outcomes["limit"] = {"at_most": 0}
    if problem.range:
        outcomes["y"]["range"] = problem.range
    campaign, told = dualgp.Campaign({"inputs": problem.inputs, "outcomes": outcomes}, random_state=seed), 0

    def ask(rows: list[Row], found: list[dict[str, float]], count: int) -> list[Row]:
        nonlocal told
        campaign.tell(rows[told:], found[told:])
        told = len(rows)
        return list(campaign.ask(count))

    return ask


def with_optuna(problem: Problem, seed: int, method: str) -> Asker:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options: dict[str, Any] = {"seed": seed, "n_startup_trials": problem.first}
    if problem.has_limit:
        options["constraints_func"] = lambda trial: [trial.user_attrs["limit"]]
    samplers: dict[str, Callable[[], Any]] = {
        "tpe": lambda: optuna.samplers.TPESampler(multivariate=True, constant_liar=True, **options),
        "optuna-gp": lambda: optuna.samplers.GPSampler(**options),
        "random": lambda: optuna.samplers.RandomSampler(seed),
    }
    study = optuna.create_study(sampler=samplers[method](), directions=["minimize"] * len(problem.goals))
    kinds = optuna.distributions
    space: dict[str, Any] = {
        name: kinds.FloatDistribution(*spec["range"])
        if "range" in spec
        else kinds.CategoricalDistribution(spec["levels"])
        for name, spec in problem.inputs.items()
    }
    running: list[Any] = []

    def ask(rows: list[Row], found: list[dict[str, float]], count: int) -> list[Row]:
        for trial, result in zip(running, found[len(rows) - len(running) :], strict=True):
            trial.set_user_attr("limit", result.get("limit"))
            study.tell(trial, [result[name] for name in problem.goals])
        running[:] = [study.ask(space) for _ in range(count)]
        return [trial.params for trial in running]

    return ask


def with_botorch(problem: Problem, seed: int) -> Asker:
    """Its default model, and the batch form of log EI or log EHVI from 5 starts of up to 100 steps."""
    import torch
    from botorch import fit_gpytorch_mll
    from botorch.acquisition import LinearMCObjective, qLogExpectedImprovement
    from botorch.acquisition.multi_objective import qLogNoisyExpectedHypervolumeImprovement
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from botorch.sampling import SobolQMCNormalSampler
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    names = list(problem.inputs)
    low, high = torch.tensor([spec["range"] for spec in problem.inputs.values()], dtype=torch.float64).T

    def choose(rows: list[Row], found: list[dict[str, float]], count: int) -> Any:
        if not rows:
            return torch.quasirandom.SobolEngine(len(names), scramble=True, seed=seed).draw(count, dtype=torch.float64)
        x = (torch.tensor([list(row.values()) for row in rows], dtype=torch.float64) - low) / (high - low)
        y = -torch.tensor([list(result.values()) for result in found], dtype=torch.float64)
        model = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        sampler = SobolQMCNormalSampler(torch.Size([128]))
        if problem.reference:
            reference = [-value for value in problem.reference]
            gain = qLogNoisyExpectedHypervolumeImprovement(model, reference, x, sampler, prune_baseline=True)
        elif problem.has_limit:
            best = torch.where(y[:, 1] >= 0, y[:, 0], y[:, 0].min()).max()
            first = LinearMCObjective(torch.tensor([1.0, 0.0], dtype=torch.float64))
            gain = qLogExpectedImprovement(model, best, sampler, first, constraints=[lambda draws: -draws[..., 1]])
        else:
            gain = qLogExpectedImprovement(model, y.max(), sampler)
        bounds = torch.stack([torch.zeros_like(low), torch.ones_like(low)])
        options = {"maxiter": 100, "sample_around_best": True}
        return optimize_acqf(gain, bounds, count, 5, 256, options, sequential=bool(problem.reference))[0]

    return lambda *state: [dict(zip(names, x, strict=True)) for x in (low + (high - low) * choose(*state)).tolist()]


def with_baybe(problem: Problem, seed: int) -> Asker:
    """Its default recommender, with words as one-hot categories and numbers as discrete or continuous parameters."""
    import pandas as pd
    from baybe import Campaign, parameters
    from baybe.searchspace import SearchSpace
    from baybe.targets import NumericalTarget
    from baybe.utils.random import set_random_seed

    def parameter(name: str, spec: dict[str, Any]) -> Any:
        if "range" in spec:
            return parameters.NumericalContinuousParameter(name, tuple(spec["range"]))
        is_word = isinstance(spec["levels"][0], str)
        return (parameters.CategoricalParameter if is_word else parameters.NumericalDiscreteParameter)(
            name, spec["levels"]
        )

    set_random_seed(seed)
    space = SearchSpace.from_product([parameter(name, spec) for name, spec in problem.inputs.items()])
    campaign = Campaign(space, NumericalTarget("y", minimize=True).to_objective())

    def ask(rows: list[Row], found: list[dict[str, float]], count: int) -> list[Row]:
        told = len(campaign.measurements)
        if rows:
            campaign.add_measurements(pd.DataFrame(rows[told:]).assign(y=[result["y"] for result in found[told:]]))
        return list(campaign.recommend(count).to_dict("records"))

    return ask


def coverage(rows: list[Row], found: list[dict[str, float]]) -> float | None:
    """How often the interval that came with a suggestion held its result."""
    pairs = ((getattr(row, "predicted", {}), result) for row, result in zip(rows, found, strict=True))
    held = [at.low <= result[name] <= at.high for predicted, result in pairs for name, at in predicted.items()]
    return float(np.mean(held)) if held else None


def play(method: str, problem: Problem, seed: int) -> None:
    makers = {"dualgp": with_dualgp, "botorch": with_botorch, "baybe": with_baybe}
    ask = makers[method](problem, seed) if method in makers else with_optuna(problem, seed, method)
    rows: list[Row] = []
    found: list[dict[str, float]] = []
    seconds = []
    for count in [problem.first] + [problem.batch] * problem.rounds:
        start = time.perf_counter()
        batch = ask(rows, found, count)
        seconds.append(time.perf_counter() - start)
        rows += batch
        found += map(problem.measure, batch)
    emit(score=problem.score(found), seconds=np.mean(seconds[1:]), coverage=coverage(rows, found))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for number in range(int(sys.argv[3])):
        if sys.argv[2].split(":")[0] in JOBS:
            job, *rest = sys.argv[2].split(":", 1)
            emit(score=JOBS[job](sys.argv[1], number, *rest))
        else:
            play(sys.argv[1], PROBLEMS.get(sys.argv[2]) or arylation(sys.argv[2]), number)
