"""The solver and the kernel product on their own."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils import check_array

from . import _core
from ._estimator import GaussianProcessRegressor
from ._frames import has_gaps
from ._options import INPUT_TYPES, Floats, floats, inputs, options, per_row, read_report


def _checked(values: ArrayLike, **rules: Any) -> Any:
    if has_gaps(values):
        raise ValueError("an array has masked or missing cells; fill them in, or leave their rows out")
    return check_array(values, **rules)


def _columns(values: ArrayLike) -> Floats:
    array = floats(_checked(values, ensure_2d=False))
    return array.reshape(len(array), -1)


def _options(parameters: dict[str, Any], noise_variances: list[float] | None) -> dict[str, Any]:
    if of_tables := {"categorical", "log", "missing", "drop_missing", "time_zone"} & set(parameters):
        raise ValueError(f"a bare solve or product takes plain numbers, so it has no {sorted(of_tables)}; omit them")
    return options(GaussianProcessRegressor(**parameters).get_params(), noise_variances)


def solve(
    X: ArrayLike, B: ArrayLike, *, noise_variance: ArrayLike, start: ArrayLike | None = None, **parameters: Any
) -> Floats:
    """(K + λI)⁻¹B, with the shape of B, where K = K(X, X).

    `noise_variance` is one value or one for each row. `parameters` are those of the estimator, and
    must fix the kernel. A solve that misses its tolerance issues a `ConvergenceWarning`.
    """
    x = inputs(_checked(X, dtype=INPUT_TYPES))
    chosen = _options(parameters, per_row(noise_variance, len(x)))
    weights, outcome = _core.solve(chosen, x, _columns(B), None if start is None else _columns(start))
    read_report(*outcome)
    return weights.reshape(floats(B).shape)


def product(A: ArrayLike, B: ArrayLike, V: ArrayLike, **parameters: Any) -> Floats:
    """K(A, B) @ V, without storing K. `parameters` are those of the estimator, and must fix the kernel."""
    chosen = _options(parameters, None)
    result = _core.product(chosen, floats(_checked(A)), floats(_checked(B)), _columns(V))
    return result[:, 0] if floats(V).ndim == 1 else result
