"""The scikit-learn classifier."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from . import _core
from ._estimator import GaussianProcessRegressor
from ._frames import target_names
from ._options import Floats, RandomState, floats, weights
from .kernels import Kernel


def _is_missing(label: Any) -> bool:
    return label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>"))


def _labels(y: ArrayLike | None) -> NDArray[Any]:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    if labels.dtype.kind == "O" and (gaps := [row for row, label in enumerate(labels) if _is_missing(label)]):
        raise ValueError(f"y has no class in row {gaps[0]} (counting from 0); leave such rows out")
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _parsed(names: list[str]) -> NDArray[Any]:
    """The classes of a model file, as whole numbers or truth values if they all spell those."""
    if set(names) == {"False", "True"}:
        return np.array([name == "True" for name in names])
    try:
        numbers = np.array(names, np.float64)
    except ValueError:
        return np.array(names, object)
    whole = numbers.astype(np.int64)
    return next((typed for typed in (whole, numbers) if list(map(str, typed)) == names), np.array(names, object))


class GaussianProcessClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian-process classification with the logistic link, by expectation propagation, on all the data.

    With more than two classes, each is learned against the rest. The parameters are those of
    `GaussianProcessRegressor`, and hyperparameters are on the scale of the log odds.

    Parameters
    ----------
    class_weight : dict, 'balanced' or None
        Multiplies the weight of each class's rows. The probabilities are then those of the weighted rows.

    Attributes
    ----------
    classes_, feature_importances_
    model_ : GaussianProcessRegressor
        The model of the second class's probability, or with more classes of each one's against the rest. It has the
        hyperparameters and the report, and it validates, samples, plots and saves.
    """

    # For pickles from before these parameters existed.
    auto = False
    class_weight: Mapping[Any, float] | str | None = None
    _target = "y"

    # For pickles from before this parameter existed.
    time_zone: str | None = None

    def __init__(
        self,
        kernel: str | Kernel = "matern32",
        *,
        auto: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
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
        unseen: str | None = None,
        time_zone: str | None = None,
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
        self.class_weight = class_weight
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
        self.time_zone = time_zone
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _shared_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if name != "class_weight"}

    def _fitted(self) -> GaussianProcessRegressor:
        check_is_fitted(self)
        self.model_.set_params(**self._shared_parameters())
        return self.model_

    def _named(self) -> _core.Model:
        """The model with the names of its classes, as a file holds it."""
        return self._fitted()._fitted().with_classes((self._target, [str(name) for name in self.classes_]))

    def _adopt(self, model: GaussianProcessRegressor, classes: NDArray[Any]) -> GaussianProcessClassifier:
        self.model_ = model
        self.classes_ = classes
        self.n_features_in_ = model.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_
        return self

    def _weights(self, labels: NDArray[Any], sample_weight: ArrayLike | None) -> Floats | None:
        """The rows' own weights times those of their classes."""
        own = weights(sample_weight, len(labels))
        if own is not None and len(own) != len(labels):
            raise ValueError(f"there are {len(own)} weights for {len(labels)} rows; give one for each row")
        of_classes = getattr(self, "_class_weights", None)
        if of_classes is None:
            return None if own is None else floats(own)
        return floats([of_classes[label] for label in labels]) * (1.0 if own is None else floats(own))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> GaussianProcessClassifier:
        """Learns the omitted hyperparameters and finds the posterior. A row of `sample_weight` 2 counts as two."""
        labels = _labels(y)
        classes, firsts = np.unique(labels, return_index=True)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes[0]!r}; give rows of at least two")
        # Working on a copy leaves a fitted estimator whole if this fit fails.
        scratch = copy.copy(self)
        scratch._class_weights = None
        if self.class_weight is not None:
            of_rows = compute_sample_weight(self.class_weight, labels)
            scratch._class_weights = dict(zip(classes, of_rows[firsts], strict=True))
        model = GaussianProcessRegressor(likelihood="bernoulli", separate_targets=True, **self._shared_parameters())
        targets = self._indicators(labels, classes) if len(labels) else labels
        model.fit(X, targets, sample_weight=scratch._weights(labels, sample_weight))
        self._class_weights: dict[Any, float] | None = scratch._class_weights
        self._target = next(iter(target_names(y)), "y")
        return self._adopt(model, classes)

    def _known(self, y: ArrayLike) -> tuple[NDArray[Any], Floats]:
        """The labels, and the model's targets for them. A new class is refused."""
        labels = _labels(y)
        if len(unknown := np.flatnonzero(~np.isin(labels, self.classes_))):
            raise ValueError(
                f"row {unknown[0]} (counting from 0) has the new class {labels[unknown[0]]!r}; fit again with it"
            )
        return labels, self._indicators(labels, self.classes_)

    def update(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, relearn: bool = False
    ) -> GaussianProcessClassifier:
        """Adds observations in place. A new class needs a new fit, and the classes keep the weights of the fit."""
        model = self._fitted()
        labels, targets = self._known(y)
        model.update(X, targets, sample_weight=self._weights(labels, sample_weight), relearn=relearn)
        return self

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Rows that `drop_missing` leaves out do not count."""
        probabilities = self.predict_proba(X)
        is_known = ~np.isnan(probabilities[:, 0])
        kept = None if sample_weight is None else floats(sample_weight)[is_known]
        found = self.classes_[probabilities[is_known].argmax(axis=1)]
        return float(accuracy_score(_labels(y)[is_known], found, sample_weight=kept))

    def evaluate(self, X: ArrayLike, y: ArrayLike) -> dict[str, Any]:
        """The scores of `dualgp evaluate`: accuracy, brier, nll and rows, and for two classes auc."""
        truth = self._known(y)[1]
        if truth.ndim == 1:
            return self._fitted().evaluate(X, truth)
        found = self.predict_proba(X)
        is_known = ~np.isnan(found[:, 0])
        found, truth = found[is_known], truth[is_known]
        return {
            "accuracy": float(np.mean(found.argmax(axis=1) == truth.argmax(axis=1))),
            "brier": float(np.mean(np.sum((found - truth) ** 2, axis=1))),
            "nll": float(-np.mean(np.log(np.sum(found * truth, axis=1)))),
            "rows": len(truth),
        }

    def explain(self) -> dict[str, float]:
        """Each column's importance, as `GaussianProcessRegressor.explain` gives it."""
        return self._fitted().explain()

    @property
    def feature_importances_(self) -> Floats:
        return self._fitted().feature_importances_

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model with its classes, in the format of the command line and the Rust library."""
        self._named().save(path)

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: str = "auto") -> GaussianProcessClassifier:
        """Reads the model file of a classifier. One that does not name its classes has 0, 1, …"""
        saved = _core.Model.load(path)
        facts, count = saved.describe()[0], len(saved.targets())
        if facts["likelihood"] != "bernoulli":
            raise ValueError(f"the target of {path} is no class; open it with GaussianProcessRegressor.load")
        model = GaussianProcessRegressor._of(saved.with_classes(None), device)
        loaded = cls(**{name: getattr(model, name) for name in cls()._shared_parameters()})
        classes = facts["classes"] or [str(number) for number in range(max(count, 2))]
        loaded._target = (facts["target"] or "y").removesuffix(f"={classes[0]}" if count > 1 else "")
        return loaded._adopt(model, _parsed(classes))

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
