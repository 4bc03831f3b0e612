"""Exact Gaussian-process regression on all the data, on any GPU or a tuned CPU path."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _core
from ._core import devices

if TYPE_CHECKING:
    from sklearn.exceptions import ConvergenceWarning

    from . import kernels
    from ._campaign import Campaign, Experiment, Predicted, Standing
    from ._classifier import GaussianProcessClassifier
    from ._estimator import GaussianProcessRegressor, SamplePaths
    from ._forecast import forecast
    from ._linear import product, solve
    from ._log_likelihood import LogLikelihood
    from ._plot import Picture, plot

__all__ = [
    "Campaign",
    "ConvergenceWarning",
    "Experiment",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "LogLikelihood",
    "Picture",
    "Predicted",
    "SamplePaths",
    "Standing",
    "devices",
    "forecast",
    "kernels",
    "plot",
    "product",
    "solve",
]
__version__: str = _core.VERSION

# These are imported on first use, so that the `dualgp` command does not wait for scikit-learn.
_HOMES = {
    "Campaign": "._campaign",
    "ConvergenceWarning": "sklearn.exceptions",
    "Experiment": "._campaign",
    "GaussianProcessClassifier": "._classifier",
    "GaussianProcessRegressor": "._estimator",
    "LogLikelihood": "._log_likelihood",
    "Picture": "._plot",
    "Predicted": "._campaign",
    "Standing": "._campaign",
    "SamplePaths": "._estimator",
    "forecast": "._forecast",
    "plot": "._plot",
    "product": "._linear",
    "solve": "._linear",
}

if _core.drivers_would_chatter():
    os.environ.setdefault("NODEVICE_SELECT", "1")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("kernels", "optuna"):
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'dualgp' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
