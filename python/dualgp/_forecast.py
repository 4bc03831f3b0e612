"""Forecasts of a frame's series."""

import logging
import sys
import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from . import _core, _frames
from ._options import count, floats, texts
from ._plot import Picture


def _zone(column: Any) -> str | None:
    """The IANA name of a column's own time zone. A fixed offset has none."""
    zone = getattr(column.dtype, "tz", None)
    name = getattr(column.dtype, "time_zone", None) or getattr(zone, "key", None) or getattr(zone, "zone", None)
    return None if name is None else str(name)


def _times(column: Any, answer: dict[str, Any], library: Any) -> Any:
    """The future times, in the type of the frame's own column."""
    is_pandas = library.__name__ == "pandas"
    dtype, labels = column.dtype, answer["labels"]
    is_period = is_pandas and isinstance(dtype, library.PeriodDtype)
    if is_period or _frames.kinds(column.to_frame()) == {"time"}:
        stamps = np.round(answer["times"] * 86_400_000).astype("datetime64[ms]")
        if not is_pandas:
            times = library.Series(stamps)
            return (times.dt.replace_time_zone("UTC") if _zone(column) else times).cast(dtype)
        times, zone = library.DatetimeIndex(stamps), getattr(dtype, "tz", None)
        if is_period:
            return times.to_period(dtype.freq)
        return (times if zone is None else times.tz_localize("UTC").tz_convert(zone)).astype(dtype)
    if _frames.kinds(column.to_frame()) == {"other"}:
        return labels
    numbers = floats([float(label) for label in labels])
    is_whole = dtype.kind in "iu" if is_pandas else dtype.is_integer()
    return numbers.astype(np.int64) if is_whole and np.all(numbers % 1 == 0) else numbers


def forecast(
    frame: Any,
    *,
    time: str,
    target: str,
    horizon: int | str,
    series: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    quantiles: Sequence[float] = (0.025, 0.5, 0.975),
    backtest: int | None = None,
    time_zone: str | None = None,
    plot: str | PathLike[str] | None = None,
) -> Any:
    """The future of each series in a pandas or polars frame, as a frame of the same kind. There is nothing to tune.

    It has the series' columns, the time, `mean`, `observed_std`, and a column `q_P` for each quantile. A series that
    cannot be forecast is left out, with a warning. The steps and seasons that were found go to the `dualgp` logger,
    and to a pandas result's `attrs["notes"]`.

    Parameters
    ----------
    time : the column, or pandas' index, of dates, periods, quarters such as '1998 Q1', or numbers
    target : the column to forecast. An empty cell is a gap
    horizon : a number of each series' own steps after its last value, or a span such as '48h', '2w', '6mo' or '1y'
    series : the columns that tell one series from another
    features : inputs whose future is known, such as a holiday flag. Their future values are rows with no target
    backtest : in place of the forecast, return the scores of this many earlier ones, and the seasonal naive forecast's
    time_zone : the clock that seasons follow, such as 'Europe/Berlin'. By default it is the column's own
    plot : a .svg or .png file to draw the forecast and its components in
    """
    if not _frames.is_frame(frame):
        raise ValueError("forecast takes a pandas or polars DataFrame, with a row for each series and time")
    library = sys.modules["pandas" if hasattr(frame, "iloc") else "polars"]
    keys, inputs = texts(series), texts(features)
    wanted = [str(time), str(target), *keys, *inputs]
    if library.__name__ == "pandas":
        frame = frame.reset_index() if set(wanted) & set(frame.index.names) - set(frame.columns) else frame
        frame = frame.rename(columns=str)
    if plot is not None:
        _core.is_png(plot)
    request = {
        "time": wanted[0],
        "target": wanted[1],
        "horizon": str(horizon),
        "series": keys,
        "features": inputs,
        "quantiles": floats(quantiles).ravel().tolist(),
        "backtest": 0 if backtest is None else count(backtest, "backtest", 1),
        "time_zone": str(time_zone) if time_zone else _zone(frame[wanted[0]]) if wanted[0] in frame.columns else None,
        "plot": plot is not None,
    }
    answer = _core.forecast(_frames.frame(frame, wanted), request)
    for text in answer["warnings"]:
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    for text in answer["notes"]:
        logging.getLogger("dualgp").info(text)
    if plot is not None:
        Picture(answer["svg"]).save(plot)

    # Keys are copied from each series' own row, and so keep their types.
    time_name, _, *key_names = answer["names"]
    rows = np.repeat(answer["rows"], answer["lengths"])
    columns: dict[str, Any] = {
        name: frame[name].array.take(rows) if library.__name__ == "pandas" else frame[name].gather(rows)
        for name in key_names
    }
    if backtest is None:
        columns[time_name] = _times(frame[time_name], answer, library)
    counts = ("origins", "rows")
    columns |= {name: values.astype(np.int64) if name in counts else values for name, values in answer["numbers"]}
    result = library.DataFrame(columns)
    if library.__name__ == "pandas":
        result.attrs["notes"] = answer["notes"]
    return result
