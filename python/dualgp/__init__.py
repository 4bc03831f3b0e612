"""Exact Gaussian-process regression on all the data, on any GPU or a tuned CPU path."""

from importlib.metadata import version

from sklearn.exceptions import ConvergenceWarning

from ._core import devices
from ._estimator import GaussianProcessRegressor, SamplePaths
from ._linear import product, solve

__all__ = ["ConvergenceWarning", "GaussianProcessRegressor", "SamplePaths", "devices", "product", "solve"]
__version__ = version("dualgp")
