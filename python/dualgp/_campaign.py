"""Campaigns: the next experiments, from a space and the results so far."""

import json
import operator
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _core, _frames
from ._plot import Picture


class Predicted(NamedTuple):
    """An outcome's predicted mean, and the ends of the interval that holds 95% of measurements."""

    mean: float
    low: float
    high: float


class Standing(NamedTuple):
    """What one outcome's model says of the whole space, in that outcome's unit. What does not apply is None."""

    # Each input's share, from the greatest down.
    importances: dict[str, float]
    # The root mean square of the model's std.
    error: float
    # How much the best experiment is expected to beat the best so far, and the gain that has a chance of 5%.
    expected_gain: float | None
    most_gain: float | None
    # The shares of the space that are put on the wrong side of a boundary, and that keep the limits.
    misclassified: float | None
    within_limits: float | None


class Experiment(dict[str, Any]):
    """A row, by column name. `predicted` has a `Predicted` for each outcome that has a model."""

    predicted: dict[str, Predicted]


def _experiments(rows: list[tuple[list[tuple[str, Any]], list[tuple[str, dict[str, float]]]]]) -> list[Experiment]:
    experiments = [Experiment(cells) for cells, _ in rows]
    for experiment, (_, predicted) in zip(experiments, rows, strict=True):
        experiment.predicted = {name: Predicted(**fields) for name, fields in predicted}
    return experiments


def _plain(value: Any) -> Any:
    """What JSON lacks a form for."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _json(space: Mapping[str, Any]) -> str:
    """JSON has no infinity, so a huge number stands for an open end of a range."""
    huge = {"Infinity": 1e308, "-Infinity": -1e308}
    return json.dumps(json.loads(json.dumps(space, default=_plain), parse_constant=huge.get))


def _records(rows: Any) -> list[Any]:
    """A frame, a dictionary of columns, one row or several, as a list of rows."""
    if _frames.is_frame(rows):
        return list(rows.to_dicts() if hasattr(rows, "to_dicts") else rows.to_dict("records"))
    if not isinstance(rows, Mapping):
        return list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str) else [rows]
    if rows and all(np.ndim(column) == 1 for column in rows.values()):
        return [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    return [rows]


def _frame(rows: list[Any]) -> _frames.Frame:
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("rows need their columns' names; give a data frame, or a dictionary for each row")
    names = dict.fromkeys(name for row in rows for name in row)
    return [(str(name), _frames.texts(row.get(name) for row in rows)) for name in names], True


class Campaign:
    """A series of experiments, each batch of which is chosen from the results so far.

    Parameters
    ----------
    space : the path of a space file, or a dictionary with the same content
    candidates : a frame or rows to choose among, in place of a file that the space names
    random_state : the seed. The same space, rows and seed give the same batch
    device : where the models are fitted
    """

    def __init__(
        self,
        space: str | os.PathLike[str] | Mapping[str, Any],
        *,
        candidates: Any = None,
        random_state: int = 0,
        device: str = "auto",
    ) -> None:
        if not 0 <= operator.index(random_state) < 2**64:
            raise ValueError(f"random_state is {random_state}; give an integer from 0 to 2**64 - 1")
        file, text = (None, _json(space)) if isinstance(space, Mapping) else (Path(space), "")
        table = None if candidates is None else _frame(_records(candidates))
        self._core = _core.Campaign.open(file, text, table, random_state, device)

    def ask(self, count: int = 1) -> list[Experiment]:
        """The next experiments. Each is valid, and none has been run or is pending. They are pending from now on."""
        if count < 1:
            raise ValueError(f"a batch of {count} was asked for; ask for at least 1")
        return _experiments(self._core.ask(count))

    def tell(self, rows: Any, outcomes: Any = None) -> None:
        """Adds results. A row takes the place of a pending one with about the same inputs.

        Parameters
        ----------
        rows : a frame, a dictionary for each row, one dictionary, or the path of a table
        outcomes : unless the rows have them, for each row a dictionary, values in the space's order, or one value.
            None and NaN are pending, and "failed" is a run that gave no result
        """
        self._tell(rows, outcomes, is_earlier=False)

    def tell_earlier(self, rows: Any, outcomes: Any = None) -> None:
        """Adds the results of a related campaign, as `tell` takes them. They count as far as this one's agree."""
        self._tell(rows, outcomes, is_earlier=True)

    def _tell(self, rows: Any, outcomes: Any, *, is_earlier: bool) -> None:
        if isinstance(rows, str | os.PathLike):
            if outcomes is not None:
                raise ValueError("a file holds its own outcomes; omit outcomes")
            remarks = self._core.tell_file(Path(rows), is_earlier)
        else:
            remarks = self._core.tell(_frame(self._joined(_records(rows), outcomes)), is_earlier)
        for remark in remarks:
            warnings.warn(remark, stacklevel=3)

    def _joined(self, rows: list[Any], outcomes: Any) -> list[Any]:
        if outcomes is None:
            return rows
        names = self._core.outcomes()
        found = _records(outcomes)
        if len(rows) == 1 and len(found) == len(names) > 1:
            found = [found]
        if len(found) != len(rows):
            raise ValueError(f"there are {len(found)} outcomes for {len(rows)} rows; give one for each row")

        def named(result: Any) -> Mapping[str, Any]:
            if isinstance(result, Mapping):
                return result
            values = [result] * len(names) if result is None or isinstance(result, str) else _records(result)
            if len(values) != len(names):
                raise ValueError(f"a row has {len(values)} outcomes; give one for each of {names}")
            return dict(zip(names, values, strict=True))

        return [{**row, **named(result)} for row, result in zip(rows, found, strict=True)]

    def best(self) -> list[Experiment]:
        """The best rows that miss no limit: the top five from the best, or with several goals the Pareto front."""
        return _experiments(self._core.best())

    def best_predicted(self) -> list[Experiment]:
        """For each goal, the experiment that is predicted to be best within the limits, run or not."""
        return _experiments(self._core.best_predicted())

    def standing(self) -> dict[str, Standing]:
        """For each outcome that has a model: which inputs matter, and how much more there is to gain."""
        each = {found.pop("outcome"): found for found in self._core.standing()}
        return {name: Standing(dict(found.pop("importances")), **found) for name, found in each.items()}

    def results(self) -> list[Experiment]:
        """Every row so far, pending ones included. Telling them to a new campaign restores this one."""
        return _experiments(self._core.results())

    def plot(self, output: str | os.PathLike[str] | None = None) -> Picture:
        """Draws each outcome run by run, and the front of several goals. `output` is a .svg or .png file."""
        picture = Picture(self._core.plot())
        if output is not None:
            picture.save(output)
        return picture
