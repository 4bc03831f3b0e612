"""An Optuna study as a campaign: its parameters as inputs, when each of those applies, and its trials as rows."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

# Where Optuna keeps a trial's constraint values: as a list, or from version 5 each under constraints:NAME.
CONSTRAINTS = "constraints"
MOST_CHOICES = 1000
_MOST_STEPS = 1e11

# Each parameter's distribution, and its value in Optuna's internal form, which for a choice is its number.
Setting = dict[str, tuple[BaseDistribution, float]]


class Parameter(NamedTuple):
    # Columns are numbered, so that a parameter may have any name.
    column: str
    distribution: BaseDistribution

    def spec(self) -> dict[str, Any]:
        """As an input of a space."""
        of = self.distribution
        if isinstance(of, CategoricalDistribution):
            return {"levels": [self.cell(place) for place in range(len(of.choices))]}
        assert isinstance(of, FloatDistribution | IntDistribution)
        step = {"step": of.step} if of.step and (of.high - of.low) / of.step < _MOST_STEPS else {}
        return {"range": [of.low, of.high], "scale": "log" if of.log else "linear", **step}

    def cell(self, value: float) -> Any:
        return f"choice {int(value)}" if isinstance(self.distribution, CategoricalDistribution) else value

    def value(self, cell: Any) -> float:
        of = self.distribution
        if isinstance(cell, str):
            return float(cell.split()[1])
        assert isinstance(of, FloatDistribution | IntDistribution)
        stepped = of.low + round((cell - of.low) / of.step) * of.step if of.step else cell
        return float(min(max(stepped, of.low), of.high))

    def middle(self) -> float:
        """What stands for it in a trial that should have had it, and did not."""
        of = self.distribution
        if not isinstance(of, FloatDistribution | IntDistribution):
            return 0
        return math.sqrt(of.low * of.high) if of.log else (of.low + of.high) / 2


def can_model(distribution: BaseDistribution) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices) <= MOST_CHOICES
    return (
        isinstance(distribution, FloatDistribution | IntDistribution) and distribution.high - distribution.low < 1e150
    )


def setting_of(trial: FrozenTrial) -> Setting:
    return {name: (of, of.to_internal_repr(trial.params[name])) for name, of in trial.distributions.items()}


def dependent(settings: list[Setting]) -> set[str]:
    """The parameters whose range depends on the trial: it keeps changing, or returns to an earlier one."""
    found = set()
    for name in {name for setting in settings for name in setting}:
        each = [setting[name][0] for setting in settings if name in setting]
        spells = [of for of, _ in itertools.groupby(each)]
        if len(spells) > len(set(spells)) or len(spells) > max(2, len(each) / 3):
            found.add(name)
    return found


def share_name(name: str) -> str:
    return f"{name}, as a share of its range"


def _ends(of: BaseDistribution) -> tuple[bool, float, float]:
    """Whether a range is logarithmic, and its ends on that scale."""
    assert isinstance(of, FloatDistribution | IntDistribution)
    return (True, math.log(of.low), math.log(of.high)) if of.log else (False, of.low, of.high)


def as_shares(setting: Setting, names: set[str], chosen: Setting) -> Setting:
    """The setting with each of these parameters as its place in its own range, from 0 to 1.

    In a range of one value every place is right, so there it is the one that was `chosen`.
    """
    result: Setting = {}
    for name, (of, value) in setting.items():
        if name in names and can_model(of):
            is_log, low, high = _ends(of)
            share = chosen.get(share_name(name), (of, 0.5))[1]
            if high > low:
                share = ((math.log(value) if is_log else value) - low) / (high - low)
            result[share_name(name)] = FloatDistribution(0, 1), share
        else:
            result[name] = of, value
    return result


def from_share(of: BaseDistribution, share: float) -> float:
    is_log, low, high = _ends(of)
    value = low + share * (high - low)
    return Parameter("", of).value(math.exp(value) if is_log else value)


def _test(parent: Parameter, present: list[float], absent: list[float]) -> Any:
    """The condition on a parent that holds at all of the first values and at none of the others, if there is one."""
    if isinstance(parent.distribution, CategoricalDistribution):
        return None if set(present) & set(absent) else [parent.cell(value) for value in sorted(set(present))]
    if not absent or max(absent) < min(present):
        # With no value that lacks it, it applies wherever the parent does.
        return {"at_least": (max(absent) + min(present)) / 2 if absent else -1e300}
    return {"at_most": (min(absent) + max(present)) / 2} if min(absent) > max(present) else None


def condition(name: str, parameters: dict[str, Parameter], settings: list[Setting]) -> dict[str, Any] | None:
    """When a parameter applies, as far as one of the parameters before it explains which of these settings have it."""
    having, lacking = ([one for one in settings if (name in one) == has] for has in (True, False))
    if not having or not lacking:
        return None
    earlier = list(parameters)[: list(parameters).index(name)]
    # Choices are the likeliest to decide, then integers, and then the nearest.
    kinds = [CategoricalDistribution, IntDistribution, FloatDistribution]
    for parent in (one for kind in kinds for one in earlier[::-1] if isinstance(parameters[one].distribution, kind)):
        present, absent = ([one[parent][1] for one in some if parent in one] for some in (having, lacking))
        if len(present) == len(having) and (test := _test(parameters[parent], present, absent)) is not None:
            return {parameters[parent].column: test}
    return None


def cells(parameters: dict[str, Parameter], setting: Setting) -> dict[str, Any] | None:
    """A trial's inputs, or None if a value of its has no place on a scale that has since become logarithmic."""
    row = {}
    for name, parameter in parameters.items():
        value = setting[name][1] if name in setting else parameter.middle()
        if getattr(parameter.distribution, "log", False) and value <= 0:
            return None
        row[parameter.column] = parameter.cell(value)
    return row


def constraints(trial: FrozenTrial) -> dict[str, float]:
    attributes = trial.system_attrs
    listed = {f"{CONSTRAINTS}:{at}": value for at, value in enumerate(attributes.get(CONSTRAINTS) or ())}
    return listed | {key: value for key, value in attributes.items() if key.startswith(f"{CONSTRAINTS}:")}


def readings(trial: FrozenTrial, goals: int, limits: list[str]) -> list[Any]:
    """A trial's values, and then those of these constraints."""
    if trial.state != TrialState.COMPLETE:
        return ["failed" if trial.state.is_finished() else None] * (goals + len(limits))
    known = constraints(trial)
    # An infinite constraint is met or missed by far, which a campaign takes a huge value for.
    bounded = [None if math.isnan(known.get(key, math.nan)) else max(-1e300, min(known[key], 1e300)) for key in limits]
    return [value if math.isfinite(value) else "failed" for value in trial.values] + bounded
