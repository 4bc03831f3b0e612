"""Taking pandas and polars frames, and NumPy's richer arrays, apart into the columns of the library's table.

Neither pandas nor polars is imported: whoever has a frame has done that.
"""

import sys
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from ._options import Floats, floats

# f64; days with whether they have a zone; f32; or distinct texts, each row's place among them, and whether they are
# a category.
Values = Floats | tuple[Floats, bool] | NDArray[np.float32] | tuple[list[str], NDArray[np.uint32], bool]
# Each column with its name, and whether the names are the user's.
Frame = tuple[list[tuple[str, Values]], bool]

_DAY = 86_400
_NO_PLACE = 2**32 - 1


def _is(value: object, library: str, kind: str) -> bool:
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))


def is_frame(value: object) -> bool:
    return _is(value, "pandas", "DataFrame") or _is(value, "polars", "DataFrame")


def _is_series(value: object) -> bool:
    return _is(value, "pandas", "Series") or _is(value, "polars", "Series")


def kinds(X: Any) -> set[str]:
    """The types in a frame or an array, of: 'count' (a byte or a bool), 'time', 'number' and 'other'."""

    def kind(dtype: Any) -> str:
        letter = getattr(dtype, "kind", "")
        if str(dtype) in ("uint8", "bool", "UInt8", "Boolean") and not hasattr(dtype, "na_value"):
            return "count"
        if letter in ("M", "m") or (not letter and dtype.is_temporal()):
            return "time"
        return "number" if letter in ("i", "u", "f", "b") or (not letter and dtype.is_numeric()) else "other"

    dtypes = set(X.dtypes) if is_frame(X) else {X.dtype} if isinstance(X, np.ndarray) else set()
    return {kind(dtype) for dtype in dtypes}


def has_gaps(values: Any) -> bool:
    """Whether cells are missing in a way that turning them into a plain array would hide, or trip over."""
    return bool(np.ma.is_masked(values)) or (_is(values, "pandas", "Series") and values.hasnans)


def is_messy(X: Any) -> bool:
    """Whether a matrix that is no frame has NaN or text, and so must be read as a table."""
    array = np.asarray(X) if isinstance(X, np.ndarray | list) else np.empty(0)
    if array.ndim != 2:
        return False
    if array.dtype.kind == "O":
        return any(cell is None or isinstance(cell, str) or cell != cell for cell in array.flat)
    return array.dtype.kind in "US" or (array.dtype.kind == "f" and bool(np.isnan(array).any()))


def texts(cells: Iterable[Any]) -> Values:
    known: dict[str, int] = {}
    places = [known.setdefault("" if cell is None else str(cell), len(known)) for cell in cells]
    return list(known), np.array(places, np.uint32), False


def _from_numpy(array: NDArray[Any], has_zone: bool = False) -> Values:
    kind = array.dtype.kind
    if np.ma.is_masked(array):
        mask = np.ma.getmaskarray(array)
        if kind in "fMm":
            return _from_numpy(np.where(mask, np.array("NaN" if kind == "f" else "NaT", array.dtype), array))
        return texts(None if hidden else cell for cell, hidden in zip(np.asarray(array), mask, strict=True))
    array = np.asarray(array)
    if kind == "M":
        # Whole seconds first, so that an instant gives the same days in any unit.
        seconds = array.astype("datetime64[s]")
        return (seconds.astype(np.int64) + (array - seconds) / np.timedelta64(1, "s")) / _DAY, has_zone
    if kind == "m":
        return floats(array / np.timedelta64(_DAY, "s"))
    if kind == "c":
        raise TypeError("complex data not supported")
    if array.dtype == np.float32:
        return np.require(array, requirements=["ALIGNED"])
    # An ID may have more digits than a float holds.
    if kind in "fb" or (kind in "iu" and max(-int(array.min(initial=0)), int(array.max(initial=0))) <= 2**53):
        return floats(array)
    return texts(array.astype(str) if kind == "S" else array)


def _from_pandas(series: Any) -> Values:
    pandas = sys.modules["pandas"]
    dtype = series.dtype
    declared = isinstance(dtype, pandas.CategoricalDtype)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(series.to_numpy())
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_pandas(series.dt.to_timestamp())
    if dtype.kind == "M":
        instants = pandas.DatetimeIndex(series)
        has_zone = instants.tz is not None
        return _from_numpy((instants.tz_convert(None) if has_zone else instants).to_numpy(), has_zone)
    if dtype.kind == "m":
        return _from_numpy(pandas.TimedeltaIndex(series).to_numpy())
    if dtype.kind in "fb" or (dtype.kind in "iu" and not (series.abs() > 2**53).any()):
        return floats(series.to_numpy(np.float64, na_value=np.nan))
    places, distinct = pandas.factorize(series)
    return [str(cell) for cell in distinct], places.astype(np.uint32), declared


def _from_polars(series: Any) -> Values:
    polars = sys.modules["polars"]
    dtype = series.dtype
    if dtype in (polars.Float32, polars.Float64, polars.Date, polars.Datetime, polars.Duration):
        return _from_numpy(series.to_numpy(), getattr(dtype, "time_zone", None) is not None)
    if dtype == polars.Boolean or (dtype.is_numeric() and not (series.cast(polars.Float64).abs() >= 2**53).any()):
        return _from_numpy(series.cast(polars.Float64).to_numpy())
    if dtype.is_nested() or dtype in (polars.Object, polars.Binary):
        raise TypeError(f"it holds {dtype}")
    cells = series.cast(polars.String)
    distinct = cells.drop_nulls().unique(maintain_order=True).to_list()
    places = cells.cast(polars.Enum(distinct)).to_physical().cast(polars.UInt32).fill_null(_NO_PLACE)
    return distinct, places.to_numpy(), dtype in (polars.Categorical, polars.Enum)


def _column(name: str, values: Any) -> tuple[str, Values]:
    try:
        if _is(values, "pandas", "Series"):
            return name, _from_pandas(values)
        return name, _from_polars(values) if _is(values, "polars", "Series") else _from_numpy(values)
    except TypeError as error:
        raise ValueError(f"the column '{name}' has no numbers, dates or text ({error}); leave it out") from error


def frame(X: Any, wanted: Collection[str] = ()) -> Frame:
    """The columns of X, or only the `wanted` ones if it has them all."""
    pairs: list[tuple[Any, Any]]
    if is_frame(X):
        pairs = list(X.items()) if _is(X, "pandas", "DataFrame") else [(series.name, series) for series in X]
    else:
        array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if array.ndim != 2:
            raise ValueError(f"X has shape {array.shape}; give a 2D array, with a row for each point")
        pairs = list(enumerate(array.T))
    named = any(isinstance(name, str) for name, _ in pairs)
    pairs = [(str(name) if named else f"column_{at + 1}", values) for at, (name, values) in enumerate(pairs)]
    chosen = set(wanted)
    if named and chosen and chosen <= {name for name, _ in pairs}:
        pairs = [pair for pair in pairs if pair[0] in chosen]
    return [_column(*pair) for pair in pairs], named


def width(y: Any) -> int:
    """The number of targets."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return int(shape[1]) if len(shape) == 2 else 1


def target_names(y: Any) -> list[str]:
    """Those that a series or a frame of several targets has."""
    names: list[Any] = list(getattr(y, "columns", [])) if width(y) > 1 else [getattr(y, "name", None)]
    return names if all(isinstance(name, str) for name in names) else []


def target(y: Any) -> Frame:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if width(y) > 1:
        return frame(y if is_frame(y) else np.ma.asarray(y))
    name = getattr(y, "name", None)
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.array(column_or_1d(y.data.astype(object), warn=True), mask=np.ma.getmaskarray(y).ravel())
    elif not _is_series(y):
        y = column_or_1d(np.asarray(y), warn=True) if np.ndim(y) != 1 else np.asarray(y)
    named = isinstance(name, str) and name != ""
    return [_column(str(name) if named else "y", y)], named
