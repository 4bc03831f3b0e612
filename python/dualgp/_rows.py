"""How an estimator takes rows: as a plain array, or through the model's schema."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, validate_data

from . import _core
from ._frames import frame, has_gaps, is_frame, is_messy, kinds, target, width
from ._options import INPUT_TYPES, Floats, floats, inputs

T = TypeVar("T")


class Estimator(Protocol):
    """What reading rows needs of an estimator."""

    categorical: Any
    log: Any
    missing: Any
    drop_missing: bool
    time_zone: str | None
    auto: bool
    unseen: str | None
    n_features_in_: int
    input_names_: NDArray[Any]
    _columns: list[str] | None

    def _fitted(self) -> _core.Model: ...

    def _target_names(self) -> list[str]: ...


class Rows(NamedTuple):
    """The complete rows of a table, as the model's inputs and targets."""

    x: NDArray[Any]
    # A column for each target.
    y: Floats
    # For each of the table's rows.
    complete: NDArray[np.bool_]

    def spread(self, results: Floats) -> Floats:
        """A result for each of the table's rows, which is NaN where one has a missing value."""
        if len(results) == len(self.complete):
            return results
        every = np.full((len(self.complete), *results.shape[1:]), np.nan)
        every[self.complete] = results
        return every

    def kept(self, values: list[T] | None) -> list[T] | None:
        """The complete rows' values. A list of the wrong length is left for the library to refuse."""
        if values is None or len(values) != len(self.complete):
            return values
        return [value for value, is_complete in zip(values, self.complete, strict=True) if is_complete]


def validated(estimator: Estimator, X: Any, y: Any, *, reset: bool) -> tuple[NDArray[Any], Floats]:
    """Plain arrays, with a column for each target. Where there are several, NaN is a missing value."""
    if y is None or width(y) == 1:
        x, y = validate_data(estimator, X, y, reset=reset, dtype=INPUT_TYPES, y_numeric=True)
        return inputs(x), floats(y)[:, None]
    x = validate_data(estimator, X, reset=reset, dtype=INPUT_TYPES)
    return inputs(x), floats(check_array(y, dtype=np.float64, ensure_all_finite="allow-nan", input_name="y"))


def is_table(estimator: Estimator, X: Any, y: Any) -> bool:
    """Whether training data needs a schema. Fingerprints do not, and so stay bytes."""
    if estimator.drop_missing or has_gaps(X) or has_gaps(y) or is_messy(X):
        return True
    if any(
        option is not None for option in (estimator.categorical, estimator.log, estimator.missing, estimator.time_zone)
    ):
        return True
    return kinds(X) != {"count"} if is_frame(X) else "time" in kinds(X)


def _needs_schema(estimator: Estimator, X: Any, y: Any) -> bool:
    columns = estimator._columns
    found = kinds(X)
    if columns is None and "time" in found:
        warnings.warn(
            "this model was fitted to plain numbers, so dates count in the ticks of their own unit, and another unit "
            "gives another answer; fit it again to the dates",
            UserWarning,
            stacklevel=4,
        )
        return False
    if estimator.drop_missing or estimator.missing is not None or has_gaps(X) or has_gaps(y) or is_messy(X):
        return True
    if is_frame(X):
        names = list(getattr(estimator, "feature_names_in_", []))
        if found == {"count"} and list(X.columns) == names == list(estimator.input_names_):
            return False
        return columns is not None or (bool(names) and all(isinstance(name, str) for name in X.columns))
    return columns is not None and (
        columns != list(estimator.input_names_) or not found <= {"count", "number"} or not found
    )


def _is_ready(estimator: Estimator, X: Any) -> bool:
    """Whether these queries are plainly what the model takes, so that no check could refuse them or warn of them."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.shape[1:] == (estimator.n_features_in_,)
        and X.flags.aligned
        and estimator._columns is None
        and estimator.missing is None
        and not estimator.drop_missing
        and not hasattr(estimator, "feature_names_in_")
        and bool(np.isfinite(X).all())
    )


def _in_order(estimator: Estimator, y: Any) -> Any:
    """A frame of several targets, with its columns in the model's order. Other names are matched by position."""
    columns = list(getattr(y, "columns", ()))
    if len(columns) < 2:
        return y
    given, known = [str(column) for column in columns], estimator._target_names()
    if sorted(given) == sorted(known):
        return y[[columns[given.index(name)] for name in known]]
    if any(name in known and known.index(name) != place for place, name in enumerate(given)):
        raise ValueError(f"y has the columns {given}, and the model's targets are {known}; give those")
    return y


def read(estimator: Estimator, X: Any, y: Any = None, *, observed: bool = False) -> Rows:
    """Rows for a fitted estimator. Those that are `observed` need targets, and may have no new level."""
    has_targets = observed or y is not None
    if not has_targets and _is_ready(estimator, X):
        return Rows(X, np.empty((0, 0)), np.ones(len(X), np.bool_))
    y = _in_order(estimator, y)
    if _needs_schema(estimator, X, y):
        table = frame(X, estimator._columns or estimator.input_names_.tolist())
        targets = target(y) if has_targets else None
        warns = estimator.unseen is None and not estimator.auto
        x, y, complete, found = estimator._fitted().encode(
            table, targets, bool(estimator.drop_missing), observed, warns
        )
        for warning in found:
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
        return Rows(x, y, complete)
    if has_targets:
        x, y = validated(estimator, X, y, reset=False)
    else:
        x, y = (
            inputs(validate_data(estimator, X, reset=False, dtype=INPUT_TYPES, ensure_min_samples=0)),
            np.empty((0, 0)),
        )
    return Rows(x, y, np.ones(len(x), np.bool_))
