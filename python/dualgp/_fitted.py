"""What a fitted regressor holds: the model, its attributes, and the way from queries to it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from . import _core
from ._options import (
    RUNTIME_PARAMETERS,
    Floats,
    floats,
    per_row,
    read_report,
    runtime,
)
from ._parameters import Parameters
from ._paths import stacked
from ._rows import Rows, read

if TYPE_CHECKING:
    from typing_extensions import Self


class Fitted(Parameters):
    """The base of each group of the regressor's methods."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state and "kernel_" not in state:
            self._adopt_names(self._model.describe()[0])

    def _adopt_names(self, facts: dict[str, Any]) -> None:
        self.kernel_: str = facts["kernel"]
        self.trend_: str | None = facts["trend"]
        self._columns: list[str] | None = facts["columns"]
        self.input_names_ = np.array(facts["inputs"], dtype=object)

    def _adopt_features(self, names: list[str], named: bool) -> None:
        self.n_features_in_ = len(names)
        if named:
            self.feature_names_in_ = np.array(names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _adopt(self, model: _core.Model, features: str | None, *, warns: bool = True) -> Self:
        """Takes on a model. scikit-learn's `features` become its 'columns' or its 'inputs', or stay."""
        described = [target.describe() for target in model.targets()]
        facts = described[0][0]
        self._model = model
        self._adopt_names(facts)
        if features is not None:
            self._adopt_features(facts[features], facts["named"])
        each = [fields for fields, _ in described]
        self.lengthscale_ = (
            stacked([floats(fields["lengthscale"]) for fields in each])
            if len({len(fields["lengthscale"]) for fields in each}) == 1
            else np.empty(0)
        )

        def attribute(name: str, gather: Callable[[list[Any]], Any] = list) -> Any:
            return facts[name] if len(each) == 1 else gather([fields[name] for fields in each])

        self.signal_variance_ = attribute("signal_variance", floats)
        self.noise_variance_ = attribute("noise_variance", floats)
        self.prior_mean_ = attribute("prior_mean", floats)
        self.target_transform_ = attribute("transform")
        self.outliers_ = attribute("outliers")
        # Of several, the first that did not converge.
        report, alarms = min((outcome for _, outcome in described), key=lambda outcome: outcome[0]["converged"])
        self.report_ = read_report(report, alarms if warns else [])
        if (correlation := model.correlation()) is not None:
            self.report_["target_correlation"] = correlation.tolist()
        return self

    def _by_name(self, field: str) -> Any:
        lists = (model.describe()[0]["hyperparameters"] for model in self._fitted().targets())
        each = [{one["name"]: one[field] for one in listed} for listed in lists]
        return each[0] if len(each) == 1 else each

    @property
    def hyperparameters_(self) -> Any:
        return self._by_name("value")

    @property
    def hyperparameter_stds_(self) -> Any:
        return self._by_name("std")

    @property
    def trend_coefficients_(self) -> Any:
        each = [model.describe()[0]["trend_coefficients"] for model in self._fitted().targets()]
        return each[0] if len(each) == 1 else each

    @property
    def log_marginal_likelihood_(self) -> float | None:
        """None for a model of an earlier release, and after an unfinished solve."""
        value: float | None = self.report_.get("log_marginal_likelihood")
        return value

    def target(self, which: str | int) -> Self:
        """The fitted estimator of one target, by its name or its position."""
        models = self._fitted().with_classes(None).targets()
        names = self._target_names()
        if isinstance(which, str) and which not in names:
            raise ValueError(f"the model has no target {which!r}; choose from {names}")
        return copy.copy(self)._adopt(
            models[names.index(which) if isinstance(which, str) else which], None, warns=False
        )

    def latent(self) -> Self:
        """This model on the scale of its latent function: the transformed target, the log odds or the log rate.

        Gradients, components and covariances are to be had there.
        """
        return copy.copy(self)._adopt(self._fitted().latent(), None, warns=False)

    def _only(self) -> Self:
        if len(self._fitted().targets()) > 1:
            raise ValueError("this is done for one target at a time; choose one with model.target(name)")
        return self

    def _fitted(self) -> _core.Model:
        # scikit-learn's own check, and its `get_params`, each take longer than a small model's prediction.
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        return self._model.on(runtime({name: getattr(self, name) for name in RUNTIME_PARAMETERS}))

    def _target_names(self) -> list[str]:
        return [target.describe()[0]["target"] for target in self._model.targets()]

    def _queries(self, X: ArrayLike, stacklevel: int = 3) -> Rows:
        rows = read(self, X)
        if note := self._model.range_note(rows.x):
            warnings.warn(note, UserWarning, stacklevel=stacklevel)
        return rows

    def _each(self, X: ArrayLike, compute: Callable[[_core.Model, Any], Floats]) -> Floats:
        models, rows = self._fitted().targets(), self._queries(X, stacklevel=4)
        return rows.spread(stacked([compute(model, rows.x) for model in models]))

    def _forecast(
        self, rows: Rows, exact: bool, exposure: ArrayLike | None, quantiles: ArrayLike, exceed: ArrayLike = ()
    ) -> Floats:
        """Queries × (mean, latent std, observed std, quantiles, chances of exceeding), and for several × targets."""
        further = [floats(values).ravel().tolist() for values in (quantiles, exceed)]
        found = self._fitted().predict(rows.x, bool(exact), rows.kept(per_row(exposure, len(rows.complete))), *further)
        if doubt := next((doubt for _, doubt in found if doubt), None):
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        return rows.spread(stacked([columns for columns, _ in found]))
