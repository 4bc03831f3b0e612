"""The log marginal likelihood as a function."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._frames import frame, is_frame
from ._options import Floats, floats, options, per_row
from ._parameters import Parameters
from .kernels import Kernel

Values = ArrayLike | Mapping[str, float]


class LogLikelihood:
    """log p(y) on fixed inputs, as a function of the free hyperparameters and of y, for a sampler or an optimiser.

    Hyperparameters are in their own units, in the order of `names` or as a mapping. No prior is added, and outside
    their bounds the value is −inf. It can be pickled, and called from several threads.

    It is exact for a kernel that the state-space solver takes, and for any other on up to 4,096 rows or with
    `solver="cholesky"`. Otherwise it is Vecchia's estimate, and warns of that.

    Parameters
    ----------
    kernel : an expression, or an object from `dualgp.kernels`. What it gives stays fixed
    X : a frame, a matrix, or one input's values
    noise_variance : one value or one for each row. By default it is free
    parameters : any of the estimator's that describe the prior, such as `prior_mean=0` or `extra_noise_variance="auto"`

    Attributes
    ----------
    names : the free hyperparameters. Of the variances in a product, only one is free
    is_exact : whether the last value was exact, or None before the first

    >>> likelihood = LogLikelihood("sho", [0.0, 0.4, 1.1], noise_variance=0.01, prior_mean=0)
    >>> likelihood.names
    ['sho_1.period', 'sho_1.quality', 'sho_1.variance']
    """

    def __init__(
        self, kernel: str | Kernel, X: Any, *, noise_variance: ArrayLike | None = None, **parameters: Any
    ) -> None:
        self._arguments = {"kernel": kernel, "X": deepcopy(X), "noise_variance": deepcopy(noise_variance), **parameters}
        if not is_frame(X) and np.ndim(X) == 1:
            X = X.to_frame() if isinstance(getattr(X, "name", None), str) else np.asanyarray(X)[:, None]
        if unknown := sorted(set(parameters) - set(Parameters().get_params())):
            raise TypeError(f"LogLikelihood has no {unknown}; error bars go in noise_variance, as their squares")
        given = Parameters(kernel, **parameters).get_params()
        has_extra = given["extra_noise_variance"] is not None or given["extra_noise_variance_bounds"] is not None
        if noise_variance is not None and np.ndim(noise_variance) == 0 and not has_extra:
            given["noise_variance"], noise_variance = noise_variance, None
        self._core = _core.LogLikelihood(options(given, per_row(noise_variance, len(X))), frame(X))
        self.names: list[str] = self._core.names()
        self.is_exact: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the arguments alone, which every later release takes."""
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        vars(self).update(vars(LogLikelihood(**arguments)))

    def _evaluate(self, hyperparameters: Values, y: ArrayLike, gradient: bool) -> tuple[float, Floats, Floats]:
        if isinstance(hyperparameters, Mapping):
            if set(hyperparameters) != set(self.names):
                raise ValueError(f"the free hyperparameters are {self.names}, not {list(hyperparameters)}; give those")
            hyperparameters = [hyperparameters[name] for name in self.names]
        targets = floats(np.ma.filled(y.astype(float), np.nan) if isinstance(y, np.ma.MaskedArray) else y)
        if targets.ndim != 1:
            raise ValueError(f"y has the shape {targets.shape}; give one value for each row")
        value, is_exact, *gradients = self._core.evaluate(floats(hyperparameters).ravel().tolist(), targets, gradient)
        if not is_exact and self.is_exact is not False:
            text = (
                "this log likelihood is Vecchia's estimate; for the exact one, at a cubic cost, pass solver='cholesky'"
            )
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        self.is_exact = is_exact if np.isfinite(value) else self.is_exact
        return value, gradients[0], gradients[1]

    def __call__(self, hyperparameters: Values, y: ArrayLike) -> float:
        """The log likelihood."""
        return self._evaluate(hyperparameters, y, False)[0]

    def with_gradient(self, hyperparameters: Values, y: ArrayLike) -> tuple[float, Floats, Floats]:
        """The log likelihood, its gradient in the hyperparameters, and its gradient in y."""
        return self._evaluate(hyperparameters, y, True)
