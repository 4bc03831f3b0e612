"""A sampler for Optuna. It needs the extra: pip install 'dualgp[optuna]'."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._campaign import Campaign

try:
    from optuna import Study
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.samplers import BaseSampler, RandomSampler
    from optuna.search_space import intersection_search_space
    from optuna.trial import FrozenTrial, TrialState
except ImportError as error:
    raise ImportError("dualgp.optuna needs Optuna; install it with: pip install optuna") from error

__all__ = ["Sampler"]

# Where Optuna looks for a trial's constraint values.
_CONSTRAINTS = "constraints"
# What a running trial was given, before it has asked for all of it.
_CHOSEN = "dualgp:chosen"


def _input(distribution: BaseDistribution) -> dict[str, Any]:
    if isinstance(distribution, CategoricalDistribution):
        return {"levels": [f"choice {place}" for place in range(len(distribution.choices))]}
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    step = {} if distribution.step is None else {"step": distribution.step}
    return {"range": [distribution.low, distribution.high], "scale": "log" if distribution.log else "linear", **step}


def _cell(distribution: BaseDistribution, value: Any) -> Any:
    is_choice = isinstance(distribution, CategoricalDistribution)
    return f"choice {int(distribution.to_internal_repr(value))}" if is_choice else value


def _value(distribution: BaseDistribution, cell: Any) -> Any:
    return distribution.to_external_repr(float(cell.split()[1] if isinstance(cell, str) else cell))


class Sampler(BaseSampler):
    """Chooses each trial as a `dualgp.Campaign` would, from the study's trials so far.

    Running trials are pending, and failed or pruned ones mark a region to avoid. The first trial is random, and so is a
    parameter that only some trials have.

    Parameters
    ----------
    seed : by default a random one
    constraints_func : as in Optuna's own samplers, a trial's constraint values, each of which must be at most 0
    device : where the models are fitted
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        device: str = "auto",
    ) -> None:
        self._seed = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        self._random = RandomSampler(self._seed)
        self._constraints_func = constraints_func
        self._device = device

    def reseed_rng(self) -> None:
        self._seed = int(np.random.default_rng().integers(2**32))
        self._random.reseed_rng()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        shared = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: distribution for name, distribution in shared.items() if not distribution.single()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        trials = [past for past in study.get_trials(deepcopy=False) if past.number != trial.number]
        limits = max((len(past.system_attrs.get(_CONSTRAINTS) or ()) for past in trials), default=0)
        outcomes: dict[str, Any] = {
            f"goal {k}": {"goal": direction.name.lower()} for k, direction in enumerate(study.directions)
        }
        outcomes |= {f"limit {k}": {"at_most": 0} for k in range(limits)}
        # The columns are numbered, so that a parameter may have any name.
        columns = {f"input {k}": parameter for k, parameter in enumerate(search_space.items())}
        inputs = {column: _input(distribution) for column, (_, distribution) in columns.items()}
        campaign = Campaign({"inputs": inputs, "outcomes": outcomes}, random_state=self._seed, device=self._device)
        rows = []
        for past in trials:
            cells = past.system_attrs.get(_CHOSEN, {}) | {
                name: _cell(distribution, past.params[name])
                for name, distribution in search_space.items()
                if past.distributions.get(name) == distribution
            }
            if cells.keys() >= search_space.keys():
                found = dict(zip(outcomes, self._outcomes(past, len(outcomes)), strict=True))
                rows.append({column: cells[name] for column, (name, _) in columns.items()} | found)
        campaign.tell(rows)
        try:
            chosen = campaign.ask()[0]
        except ValueError as error:
            # A study goes on after it has tried everything, so it repeats trials at random.
            if "exhausted" not in str(error):
                raise
            return {}
        cells = {name: chosen[column] for column, (name, _) in columns.items()}
        study._storage.set_trial_system_attr(trial._trial_id, _CHOSEN, cells)
        return {name: _value(search_space[name], cell) for name, cell in cells.items()}

    @staticmethod
    def _outcomes(trial: FrozenTrial, count: int) -> list[Any]:
        if trial.state != TrialState.COMPLETE:
            return ["failed" if trial.state.is_finished() else None] * count
        values = [*trial.values, *(trial.system_attrs.get(_CONSTRAINTS) or ())]
        return [value if np.isfinite(value) else "failed" for value in values] + [None] * (count - len(values))

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._constraints_func is not None and state == TrialState.COMPLETE:
            found = [float(value) for value in self._constraints_func(trial)]
            study._storage.set_trial_system_attr(trial._trial_id, _CONSTRAINTS, found)
