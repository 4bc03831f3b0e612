"""A sampler for Optuna. It needs the extra: pip install 'dualgp[optuna]'."""

import json
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._campaign import Campaign, _frame

try:
    from optuna import Study
    from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
    from optuna.samplers import BaseSampler, RandomSampler
    from optuna.trial import FrozenTrial, TrialState
except ImportError as error:
    raise ImportError("dualgp.optuna needs Optuna; install it with: pip install optuna") from error

from . import _trials
from ._trials import Parameter, Setting

__all__ = ["Sampler"]

# What a running trial was given, before it has asked for all of it.
_CHOSEN = "dualgp:chosen"
# A thread must see what the others have chosen. It is no field of the sampler, which can be pickled.
_CHOOSING = threading.Lock()


def _chosen(trial: FrozenTrial) -> Setting:
    kept = trial.system_attrs.get(_CHOSEN)
    entries = json.loads(kept) if isinstance(kept, str) else []
    return {name: (json_to_distribution(of), value) for name, of, value in entries}


def _space(settings: list[Setting]) -> dict[str, Parameter]:
    """Every parameter in the order of its first use, with its latest distribution."""
    latest = {name: of for setting in settings for name, (of, _) in setting.items()}
    usable = ((name, of) for name, of in latest.items() if _trials.can_model(of))
    return {name: Parameter(f"input {k}", of) for k, (name, of) in enumerate(usable)}


class Sampler(BaseSampler):
    """Chooses each trial as a `dualgp.Campaign` would, from the study's trials so far.

    Running trials are pending, and failed or pruned ones mark a region to avoid. Ranges may change, and a parameter may
    depend on an earlier one. A parameter with over 1,000 choices is drawn at random.

    Parameters
    ----------
    seed : by default a random one
    constraints_func : as in Optuna's own samplers, a trial's constraint values, each of which must be at most 0.
        Those from `trial.set_constraint` count too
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

    # Optuna fixes a relative space before it knows a trial's ranges. So all parameters are chosen together when the
    # first is asked for, and again if one turns out to be new or to have changed.
    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if not _trials.can_model(param_distribution):
            reason = f"over {_trials.MOST_CHOICES} choices, or an endless range"
            warnings.warn(f"'{param_name}' has {reason}, so it is drawn at random", stacklevel=2)
            return self._random.sample_independent(study, trial, param_name, param_distribution)
        with _CHOOSING:
            chosen = _chosen(study._storage.get_trial(trial._trial_id))
            relative = _trials.share_name(param_name)
            if relative not in chosen and (param_name not in chosen or chosen[param_name][0] != param_distribution):
                chosen = self._choose(study, trial, {param_name: (param_distribution, 1.0)})
                if param_name not in chosen and relative not in chosen:
                    drawn = self._random.sample_independent(study, trial, param_name, param_distribution)
                    chosen[param_name] = param_distribution, param_distribution.to_internal_repr(drawn)
                entries = [(name, distribution_to_json(of), value) for name, (of, value) in chosen.items()]
                study._storage.set_trial_system_attr(trial._trial_id, _CHOSEN, json.dumps(entries))
        if relative in chosen:
            return param_distribution.to_external_repr(_trials.from_share(param_distribution, chosen[relative][1]))
        return param_distribution.to_external_repr(chosen[param_name][1])

    def _choose(self, study: Study, trial: FrozenTrial, asked: Setting) -> Setting:
        """The parameters of the next experiment. It has none if everything has been tried."""
        others = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number]
        actual = [*map(_trials.setting_of, others), _trials.setting_of(trial) | asked]
        names = _trials.dependent(actual)
        settings = []
        for other, setting in zip(others, actual, strict=False):
            chosen = _chosen(other) if names or not other.state.is_finished() else {}
            settings.append(
                _trials.as_shares(setting if other.state.is_finished() else chosen | setting, names, chosen)
            )
        parameters = _space([*settings, _trials.as_shares(actual[-1], names, {})])
        complete = [one for one, other in zip(settings, others, strict=True) if other.state == TrialState.COMPLETE]
        inputs = {}
        for name, parameter in parameters.items():
            when = _trials.condition(name, parameters, complete)
            inputs[parameter.column] = parameter.spec() | ({"when": when} if when else {})

        limits = sorted({key for other in others for key in _trials.constraints(other)})
        outcomes: dict[str, Any] = {f"goal {k}": {"goal": way.name.lower()} for k, way in enumerate(study.directions)}
        outcomes |= {f"limit {k}": {"at_most": 0} for k in range(len(limits))}
        rows = []
        for other, setting in zip(others, settings, strict=True):
            if setting and (cells := _trials.cells(parameters, setting)) is not None:
                found = _trials.readings(other, len(study.directions), limits)
                rows.append(cells | dict(zip(outcomes, found, strict=True)))
        campaign = Campaign({"inputs": inputs, "outcomes": outcomes}, random_state=self._seed, device=self._device)
        # Remarks on rows, such as that one lies outside a narrowed range, would name columns that the user never saw.
        campaign._core.tell(_frame(rows), False)
        try:
            experiment = campaign.ask()[0]
        except ValueError as error:
            if "exhausted" not in str(error):
                raise
            return {}
        each = ((name, parameter, experiment[parameter.column]) for name, parameter in parameters.items())
        return {name: (one.distribution, one.value(cell)) for name, one, cell in each if cell is not None}

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._constraints_func is not None and state == TrialState.COMPLETE:
            found = [float(value) for value in self._constraints_func(trial)]
            study._storage.set_trial_system_attr(trial._trial_id, _trials.CONSTRAINTS, found)
