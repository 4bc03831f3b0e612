"""The scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ._estimator import GaussianProcessRegressor
from ._options import Floats, RandomState
from .kernels import Kernel


def _labels(y: ArrayLike | None) -> NDArray[Any]:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


class GaussianProcessClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian-process classification with the logistic link, by expectation propagation, on all the data.

    With more than two classes, each is learned against the rest. The parameters are those of
    `GaussianProcessRegressor`, and hyperparameters are on the scale of the log odds.

    Attributes
    ----------
    classes_
    model_ : GaussianProcessRegressor
        The model of the second class's probability, or with more classes of each one's against the rest. It has the
        hyperparameters and the report, and it validates, samples, plots and saves.
    """

    # For pickles from before this parameter existed.
    auto = False

    def __init__(
        self,
        kernel: str | Kernel = "matern32",
        *,
        auto: bool = False,
        trend: str | None = None,
        sphere: str | Sequence[str | int] | None = None,
        lengthscale: ArrayLike | None = None,
        signal_variance: float | None = None,
        prior_mean: float | None = None,
        lengthscale_bounds: ArrayLike | None = None,
        signal_variance_bounds: tuple[float, float] | None = None,
        prior_mean_bounds: tuple[float, float] | None = None,
        n_samples: int = 64,
        no_priors: bool = False,
        categorical: str | Sequence[str | int] | None = None,
        log: str | Sequence[str | int] | None = None,
        missing: Any = None,
        drop_missing: bool = False,
        unseen: str = "error",
        solver: str = "auto",
        tolerance: float | None = None,
        max_passes: float | None = None,
        max_time: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: RandomState = 0,
    ) -> None:
        self.kernel = kernel
        self.auto = auto
        self.trend = trend
        self.sphere = sphere
        self.lengthscale = lengthscale
        self.signal_variance = signal_variance
        self.prior_mean = prior_mean
        self.lengthscale_bounds = lengthscale_bounds
        self.signal_variance_bounds = signal_variance_bounds
        self.prior_mean_bounds = prior_mean_bounds
        self.n_samples = n_samples
        self.no_priors = no_priors
        self.categorical = categorical
        self.log = log
        self.missing = missing
        self.drop_missing = drop_missing
        self.unseen = unseen
        self.solver = solver
        self.tolerance = tolerance
        self.max_passes = max_passes
        self.max_time = max_time
        self.solver_options = solver_options
        self.device = device
        self.random_state = random_state

    @staticmethod
    def _indicators(labels: NDArray[Any], classes: NDArray[Any]) -> Floats:
        found: Floats = (labels[:, None] == classes).astype(np.float64)
        return found[:, 1] if len(classes) == 2 else found

    def _fitted(self) -> GaussianProcessRegressor:
        check_is_fitted(self)
        self.model_.set_params(**self.get_params())
        return self.model_

    def fit(self, X: ArrayLike, y: ArrayLike) -> GaussianProcessClassifier:
        """Learns the omitted hyperparameters and finds the posterior."""
        labels = _labels(y)
        classes = np.unique(labels)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes[0]!r}; give rows of at least two")
        model = GaussianProcessRegressor(likelihood="bernoulli", separate_targets=True, **self.get_params())
        self.model_ = model.fit(X, self._indicators(labels, classes) if len(labels) else labels)
        self.classes_ = classes
        self.n_features_in_ = model.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_
        return self

    def update(self, X: ArrayLike, y: ArrayLike, *, relearn: bool = False) -> GaussianProcessClassifier:
        """Adds observations in place. A new class needs a new fit."""
        model, labels = self._fitted(), _labels(y)
        if len(unknown := np.flatnonzero(~np.isin(labels, self.classes_))):
            raise ValueError(
                f"row {unknown[0]} (counting from 0) has the new class {labels[unknown[0]]!r}; fit again with it"
            )
        model.update(X, self._indicators(labels, self.classes_), relearn=relearn)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Each class's probability: queries × classes. It allows for what the model does not know."""
        found = self._fitted().predict(X)
        if found.ndim == 1:
            return np.column_stack([1 - found, found])
        shares: Floats = found / found.sum(axis=1, keepdims=True)
        return shares

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest class."""
        probabilities = self.predict_proba(X)
        if len(gaps := np.flatnonzero(np.isnan(probabilities[:, 0]))):
            raise ValueError(
                f"row {gaps[0]} (counting from 0) has a missing value, and so no class; predict_proba gives it NaN"
            )
        found: NDArray[Any] = self.classes_[probabilities.argmax(axis=1)]
        return found

    def latent_mean_and_variance(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Those of the log odds. With more than two classes, each has a column."""
        mean, std = self._fitted().latent().predict(X, return_std=True)
        return mean, std**2
