"""From the estimator's parameters and NumPy's arrays to what the binding takes, and its reports back."""

import os
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state, check_scalar

from .kernels import Kernel

Floats = NDArray[np.float64]
RandomState = int | np.random.RandomState | np.random.Generator | None
# Any other type is converted to the first.
INPUT_TYPES = [np.float64, np.uint8, np.bool_]
# The parameters that `runtime` reads.
RUNTIME_PARAMETERS = ("auto", "device", "unseen", "solver", "tolerance", "max_passes", "max_time", "solver_options")


def floats(values: ArrayLike) -> Floats:
    """An aligned float64 array in any memory order, copied only if need be."""
    return np.require(values, np.float64, ["ALIGNED", "ENSUREARRAY"])


def inputs(checked: NDArray[Any]) -> NDArray[Any]:
    return checked.view(np.uint8) if checked.dtype in (np.uint8, np.bool_) else floats(checked)


def count(value: object, name: str, least: int = 0) -> int:
    return int(check_scalar(value, name, Integral, min_val=least, max_val=2**64 - 1))


def seed(random_state: RandomState) -> int:
    """An integer is the seed itself, so that Python and the command line agree."""
    if isinstance(random_state, Integral):
        return count(random_state, "random_state")
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int(check_random_state(random_state).randint(2**31))


def pairs(bounds: ArrayLike, name: str) -> list[tuple[float, float]]:
    array = np.atleast_2d(floats(bounds))
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} must be (low, high), or one such pair for each input; its shape is {array.shape}")
    return [(low, high) for low, high in array.tolist()]


def per_row(given: ArrayLike | None, rows: int) -> list[float] | None:
    """A noise variance, an exposure or a weight for each row."""
    if given is None:
        return None
    # A masked value becomes NaN, which is refused.
    values = np.ma.filled(np.ma.asarray(given, np.float64), np.nan)
    return [float(value) for value in (np.full(rows, values) if values.ndim == 0 else values.ravel())]


def weights(given: ArrayLike | None, rows: int) -> list[float] | None:
    if given is not None and np.asarray(given).ndim > 1:
        raise ValueError(f"sample_weight has the shape {np.asarray(given).shape}; give one weight for each row")
    return per_row(given, rows)


def row_columns(
    rows: int, noise_variance: ArrayLike | None, exposure: ArrayLike | None, sample_weight: ArrayLike | None
) -> list[list[float] | None]:
    """What a fit or an update takes for each row, in the binding's order."""
    return [per_row(noise_variance, rows), per_row(exposure, rows), weights(sample_weight, rows)]


def labels(group: Any) -> list[str] | None:
    """Each row's group as text. Rows of several columns make one label each."""
    if group is not None and np.ndim(group) == 0:
        raise ValueError(f"group is a label for each row; give the column itself, as in group=table[{group!r}]")
    return None if group is None else [str(label) for label in np.asarray(group).tolist()]


def numbered(group: Any) -> tuple[list[Any], list[int]]:
    """The distinct labels in the order of their first rows, and each row's place among them."""
    firsts: dict[str, tuple[int, Any]] = {}
    pairs = zip(labels(group) or [], np.asarray(group), strict=True)
    places = [firsts.setdefault(text, (len(firsts), label))[0] for text, label in pairs]
    return [label for _, label in firsts.values()], places


def texts(values: Any) -> list[str]:
    """No value, one, or several, as text."""
    return [] if values is None else [str(values)] if np.ndim(values) == 0 else [str(value) for value in values]


def column_names(columns: Any) -> list[str]:
    """Columns by name. A whole number is the position of one in a bare array, from 0."""
    listed = [] if columns is None else [columns] if isinstance(columns, str | Integral) else columns
    return [f"column_{int(name) + 1}" if isinstance(name, Integral) else str(name) for name in listed]


def _ranges(parameters: Mapping[str, Any], name: str) -> list[tuple[float, float]]:
    value, bounds = parameters[name], parameters[f"{name}_bounds"]
    if value is not None and bounds is not None:
        raise ValueError(f"{name} fixes the value and {name}_bounds has it learned; give one of them")
    if isinstance(value, str) and (name, value) == ("extra_noise_variance", "auto"):
        return [(0.0, np.inf)]
    if isinstance(value, str) and (name, value) == ("lengthscale", "shared"):
        return []
    if value is not None:
        return [(each, each) for each in floats(value).ravel().tolist()]
    return [] if bounds is None else pairs(bounds, f"{name}_bounds")


def runtime(parameters: Mapping[str, Any]) -> dict[str, Any]:
    named = {name: parameters[name] for name in ("solver", "tolerance", "max_passes", "max_time")}
    extra = {name: value for name, value in (parameters["solver_options"] or {}).items() if value is not None}
    if repeated := set(extra) & set(named):
        raise ValueError(f"solver_options has no {sorted(repeated)}; give them as arguments of the estimator")
    if "checkpoint" in extra:
        extra["checkpoint"] = os.fspath(extra["checkpoint"])
    unseen = "prior" if parameters["auto"] else str(parameters["unseen"] or "error")
    return {"device": parameters["device"], "unseen": unseen, "solver": named | extra}


def _unless_default(value: object, default: str) -> str | None:
    """`auto` may choose a parameter that is None here."""
    return None if isinstance(value, str) and value == default else str(value)


def options(
    parameters: Mapping[str, Any],
    noise_variances: list[float] | None,
    exposures: list[float] | None = None,
    row_weights: list[float] | None = None,
) -> dict[str, Any]:
    if not isinstance(parameters["kernel"], str | Kernel):
        raise ValueError(
            "kernel is a name, such as 'matern32' or 'auto', an expression, or an object from dualgp.kernels"
        )
    sphere = parameters["sphere"]
    sphere = column_names(sphere.split(",") if isinstance(sphere, str) else sphere)
    if len(sphere) not in (0, 2):
        raise ValueError(f"sphere takes two columns, not {sphere}; give (longitude, latitude)")
    shared: dict[str, Any] = {}
    for name in ("signal_variance", "noise_variance", "extra_noise_variance", "prior_mean"):
        ranges = _ranges(parameters, name)
        if len(ranges) > 1:
            raise ValueError(f"{name} is one value for all rows; a noise variance for each row is an argument of fit")
        shared[name] = ranges[0] if ranges else None
    if noise_variances is not None and shared["noise_variance"] is not None:
        raise ValueError("noise_variance was given both to the estimator and for each row; give one of them")
    samples = count(parameters["n_samples"], "n_samples")
    return shared | {
        "auto": bool(parameters["auto"]),
        "kernel": _unless_default(parameters["kernel"], "matern32"),
        "trend": None if parameters["trend"] is None else str(parameters["trend"]),
        "sphere": tuple(sphere) or None,
        "lengthscale": _ranges(parameters, "lengthscale"),
        "shares_lengthscale": isinstance(parameters["lengthscale"], str) and parameters["lengthscale"] == "shared",
        "noise_variances": noise_variances,
        "likelihood": _unless_default(parameters["likelihood"], "gaussian"),
        "transform": None if parameters["target_transform"] is None else str(parameters["target_transform"]),
        "noise": _unless_default(parameters["noise"], "constant"),
        "exposures": exposures,
        "weights": row_weights,
        "group": None,
        "separate_targets": bool(parameters["separate_targets"]),
        "correlate_targets": bool(parameters["correlate_targets"]),
        "fidelity": next(iter(column_names(parameters["fidelity"])), None),
        "gradient": [],
        "samples": None if samples == 64 else samples,
        "refinement": count(parameters["refinement"], "refinement"),
        "refine_likelihood": bool(parameters["refine_likelihood"]),
        "priors": not parameters["no_priors"],
        "seed": seed(parameters["random_state"]),
        "categorical": column_names(parameters["categorical"]),
        "log": column_names(parameters["log"]),
        "missing": texts(parameters["missing"]),
        "drop_missing": bool(parameters["drop_missing"]),
        "time_zone": None if parameters["time_zone"] is None else str(parameters["time_zone"]),
        "runtime": runtime(parameters),
    }


def read_report(report: dict[str, Any], alarms: list[tuple[str, type[Warning]]]) -> dict[str, Any]:
    """The report of a solve, after warning of what its caller must not miss."""
    for text, category in alarms:
        warnings.warn(text, category, stacklevel=4)
    return report
