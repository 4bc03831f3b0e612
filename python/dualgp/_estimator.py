"""The scikit-learn estimator."""

from __future__ import annotations

import copy
import threading
from os import PathLike
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from . import _core
from ._frames import frame, target, target_names
from ._judging import Judging
from ._maps import Maps
from ._options import (
    Floats,
    floats,
    labels,
    options,
    row_columns,
    runtime,
)
from ._outputs import Gradient, Outputs, derivatives
from ._paths import SamplePaths, stacked
from ._rows import is_table, read, validated
from ._sampling import Sampling

__all__ = ["GaussianProcessRegressor", "SamplePaths"]

# Guards the replacement of an estimator's model. It is shared, because a lock cannot be pickled or cloned.
_ADOPTION = threading.RLock()


class GaussianProcessRegressor(RegressorMixin, Judging, Maps, Outputs, Sampling):
    """Exact Gaussian-process regression. Data needs no scaling, and hyperparameters are in its own units.

    X may be a pandas or polars frame, with dates, text and categories. Later frames are matched by name. An empty cell
    or NaN is an unknown input.
    y may have several columns, in which NaN is a missing value. Results and attributes then gain an axis of targets.

    Parameters
    ----------
    kernel : 'auto', 'tabular', a name, an expression, or an object from `dualgp.kernels`
        Such as 'matern52' or 'rbf(t) * periodic(t, period=1y) + matern32'. A bare array has column_1, column_2, …
    auto : bool
        Choose each of `kernel`, `trend`, `target_transform`, `noise`, `separate_targets`, `correlate_targets` and, for
        a target of 0 and 1 or with wild readings, `likelihood` that is left at its default, by how well it predicts
        left-out rows. `report_["notes"]` has the choice. It implies `unseen="prior"`.
    trend : 'constant', 'linear', 'quadratic' or None
        A polynomial mean, estimated with its uncertainty. 'linear(A, B)' is on those columns alone.
    sphere : (longitude, latitude) or None
        Columns that are degrees on the globe. Their lengthscales are then in km.
    likelihood : 'gaussian', 'student-t' for wild readings, 'bernoulli' for 0 and 1, 'poisson' for counts, or
        'negative-binomial' for counts that vary more
    target_transform : 'log', 'logit', 'power', 'auto' or None
        Model a transformed target. Hyperparameters are on its scale, and results in the target's own unit.
    noise : 'constant', or 'varying' to learn the noise variance as a function of the inputs, where that predicts better
    separate_targets : bool
        Learn a kernel for each of several targets. By default they share one.
    correlate_targets : bool
        Let several targets inform each other. They may be NaN in different rows, or be the hundreds of a field.
    fidelity : a column's name, a position in a bare array, or None
        The input that is higher for a better simulation. A frame of queries without it gets the best level.
    lengthscale, signal_variance, noise_variance, prior_mean : float or None
        A value stays fixed, and None is learned. `lengthscale` may have one value for each input, or be 'shared'
        to learn one for all.
    lengthscale_bounds, signal_variance_bounds, noise_variance_bounds, prior_mean_bounds : (low, high) or None
        Learn within these. `lengthscale_bounds` may have one pair for each input.
    extra_noise_variance, extra_noise_variance_bounds : 'auto', a float, (low, high) or None
        What is added to each row's own noise variance, which `fit` takes.
    n_samples : int
        Posterior samples to keep. Beyond 4,096 rows, `return_std` needs them or `exact=True`.
    refinement : int
        Steps that refine learned hyperparameters on all the data.
    refine_likelihood : bool
        Refine a large model's log marginal likelihood, at the cost of a few solves.
    no_priors : bool
        Learn by plain maximum likelihood, without the weak priors that few rows get.
    categorical, log : names of columns, or positions in a bare array
        Numbers to take as levels, as text is; and inputs to use on a log scale.
    missing : a value or a list
        What else stands for an empty cell, such as -999.
    drop_missing : bool
        Leave out training rows with an empty cell, and predict NaN for such queries. Otherwise it is unknown.
    unseen : 'error', 'prior' or None
        A level that training did not have: refused, or a new one about which the data say nothing. None is 'prior'
        with a warning.
    time_zone : str or None
        The clock that seasons follow, such as 'Europe/Berlin', and that dates with no zone are in. By default UTC.
    solver : 'auto', 'block', 'sdd', 'cg', 'tree', 'kronecker', 'state-space' or 'cholesky'
    tolerance, max_passes, max_time : float or None
        When a solve stops: a relative residual, passes over K, seconds. By default it stops within 1% of exact.
    solver_options : dict or None
        Any of precision, checkpoint, fixed_passes, batch_size, and SDD's step_size, momentum, averaging and steps.
    device : 'auto', 'gpu', 'gpu:N', 'cpu' or 'reference'
        The variable DUALGP_DEVICE, if it is set, takes the place of 'auto'.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    lengthscale_, signal_variance_, noise_variance_, prior_mean_
        The given or learned values. A sum or product has no `lengthscale_`, and its variance is the total.
    hyperparameters_, hyperparameter_stds_ : dict
        Every value by name, such as 'lengthscale[time]', 'periodic_2.period', 'dispersion' or 'extra_noise_variance';
        and its standard error, or None. Several targets give a list.
    kernel_, trend_
        The kernel as text, which for a sum or product has every value; and the given or chosen trend.
    trend_coefficients_ : list of dict
        The name, value and std of each, in the data's own units.
    target_correlation_
        Targets × targets, or None unless they are correlated.
    target_transform_, outliers_
        The transform in use; and the rows that 'student-t' takes as wild readings.
    log_marginal_likelihood_
        An estimate for large data, as `report_` says.
    feature_importances_
        The values of `explain()`, which has their names. They are computed on each use.
    input_names_
        What `lengthscale_` and gradients have an entry for: the columns, with each level of a category.
    report_ : dict
        How the solve went: device, solver, converged, passes, residual, estimated_gap, seconds and more.
        Its `validation` has the scores on left-out rows, beside a constant's.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = True
        return tags

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the mean. Rows with no target are left out, and so are those that `drop_missing` leaves out."""
        mean, truth = self.predict(X), floats(y)
        is_known = ~np.isnan(mean.reshape(len(mean), -1) + truth.reshape(len(truth), -1)).any(axis=1)
        kept = None if sample_weight is None else floats(sample_weight)[is_known]
        return float(r2_score(truth[is_known], mean[is_known], sample_weight=kept))

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        noise_variance: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        group: ArrayLike | None = None,
        gradient: Gradient = None,
    ) -> GaussianProcessRegressor:
        """Learns the omitted hyperparameters and solves. `noise_variance` gives each row a known one.

        `exposure` multiplies each count's rate. A row whose `sample_weight` is 2 counts as two. `group` keeps each
        row's station or track for `validate`, and on a map `auto` then judges by whole groups. `gradient` has the
        observed derivatives of y, as an array like X or by the inputs' names. NaN is not observed.

        A solve that misses its tolerance keeps its best model, and issues a `ConvergenceWarning`.
        """
        further = {"group": labels(group), "gradient": derivatives(gradient, X)}
        if is_table(self, X, y):
            table = frame(X)
            columns = row_columns(np.shape(X)[0], noise_variance, exposure, sample_weight)
            chosen = options(self.get_params(), *columns) | further
            return self._adopt(_core.Model.fit_frame(chosen, table, target(y)), "columns")
        # Checking on a copy leaves a fitted estimator whole if this fit fails.
        scratch = copy.copy(self)
        x, targets = validated(scratch, X, y, reset=True)
        names = list(scratch.feature_names_in_) if hasattr(scratch, "feature_names_in_") else None
        columns = row_columns(len(x), noise_variance, exposure, sample_weight)
        chosen = options(self.get_params(), *columns) | further
        model = _core.Model.fit(chosen, x, targets, names, target_names(y))
        return self._adopt(model, "inputs")

    def update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        noise_variance: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        group: ArrayLike | None = None,
        gradient: Gradient = None,
        relearn: bool = False,
    ) -> GaussianProcessRegressor:
        """Adds observations in place, starting from the present weights. `relearn` learns again what `fit` learned."""
        check_is_fitted(self)
        rows = read(self, X, y, observed=True)
        columns = [rows.kept(one) for one in row_columns(len(rows.complete), noise_variance, exposure, sample_weight)]
        further = rows.kept(labels(group)), [(name, rows.kept(one) or []) for name, one in derivatives(gradient, X)]
        # If another thread's update lands first, these rows are added to its result.
        while True:
            before = self._model
            after = before.on(runtime(self.get_params())).update(rows.x, rows.y, columns, further, bool(relearn))
            with _ADOPTION:
                if self._model is before:
                    return self._adopt(after, None)

    @overload
    def predict(
        self,
        X: ArrayLike,
        return_std: Literal[False] = False,
        return_cov: Literal[False] = False,
        *,
        exposure: ArrayLike | None = None,
    ) -> Floats: ...
    @overload
    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        observed: bool = False,
        exact: bool = False,
        exposure: ArrayLike | None = None,
    ) -> tuple[Floats, Floats]: ...
    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        observed: bool = False,
        exact: bool = False,
        exposure: ArrayLike | None = None,
    ) -> Floats | tuple[Floats, Floats]:
        """The mean, and on request its standard deviation or joint covariance.

        Those are of the latent function, or with `observed` of new measurements. Beyond 4,096 rows the
        standard deviation is an estimate, unless `exact`. Counts are for an `exposure` of 1, unless it is given.
        """
        model, rows = self._fitted(), self._queries(X)
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        if return_std or exposure is not None or not model.is_linear():
            found = self._forecast(rows, exact, exposure, [])
            mean = found[:, 0].copy()
        else:
            mean = rows.spread(stacked([target.mean(rows.x) for target in model.targets()]))
        if return_std:
            return mean, found[:, 2 if observed else 1].copy()
        if not return_cov:
            return mean
        covariance = stacked([target.covariance(rows.x) for target in model.targets()])
        if observed and not self.auto and self.noise == "constant" and self.likelihood == "gaussian":
            covariance[np.diag_indices(len(rows.x))] += self.noise_variance_
        elif observed:
            stds = self._forecast(rows, exact, None, [])[rows.complete]
            covariance[np.diag_indices(len(rows.x))] += stds[:, 2] ** 2 - stds[:, 1] ** 2
        return mean, rows.spread(rows.spread(covariance).swapaxes(0, 1)).swapaxes(0, 1)

    def predict_quantiles(
        self, X: ArrayLike, quantiles: ArrayLike, *, exact: bool = False, exposure: ArrayLike | None = None
    ) -> Floats:
        """Those of a new measurement, such as [0.05, 0.95]: queries × quantiles."""
        check_is_fitted(self)
        return self._forecast(self._queries(X), exact, exposure, quantiles)[:, 3:]

    def predict_gradient(self, X: ArrayLike) -> Floats:
        """The gradient of the mean: queries × inputs."""
        return self._each(X, _core.Model.gradient)

    def predict_components(self, X: ArrayLike) -> Floats:
        """Each summand's share of the mean: queries × summands. With `predict_trend`, they add up to it."""
        return self._each(X, _core.Model.components)

    def predict_trend(self, X: ArrayLike) -> Floats:
        """The trend, or without one the prior mean."""
        return self._each(X, _core.Model.trend)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model atomically, in the format of the command line and the Rust library."""
        self._fitted().save(path)

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: str = "auto") -> GaussianProcessRegressor:
        """Reads a model file. What it keeps of the parameters, such as the kernel and likelihood, is restored."""
        return cls._of(_core.Model.load(path), device)

    @classmethod
    def _of(cls, model: _core.Model, device: str) -> GaussianProcessRegressor:
        facts = model.describe()[0]
        kept = {"n_samples": facts["samples"], "missing": facts["missing"] or None, "unseen": facts["unseen"]}
        kept |= {"likelihood": facts["likelihood"], "target_transform": facts["transform"], "noise": facts["noise"]}
        kept["extra_noise_variance"] = None if facts["extra_noise_variance"] is None else "auto"
        kept |= {"fidelity": facts["fidelity"], "correlate_targets": model.correlation() is not None}
        kernel = facts["kernel_as_given"]
        return cls(kernel, trend=facts["trend"], sphere=facts["sphere"], device=device, **kept)._adopt(model, "inputs")
