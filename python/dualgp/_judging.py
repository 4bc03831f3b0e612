"""The regressor's methods that describe, explain and score its model."""

from __future__ import annotations

import html
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._fitted import Fitted
from ._options import (
    Floats,
    RandomState,
    count,
    floats,
    numbered,
    per_row,
    seed,
)
from ._rows import read


class Judging(Fitted):
    def _repr_mimebundle_(self, **arguments: Any) -> dict[str, str]:
        """What a notebook shows: once it is fitted, a short summary."""
        if not hasattr(self, "_model"):
            bundle: dict[str, str] = super()._repr_mimebundle_(**arguments)
            return bundle
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        if not hasattr(self, "_model"):
            return self._repr_mimebundle_().get("text/html", "")
        cell = '<td style="text-align: left">{}</td>'.format
        rows = (
            f"<tr>{cell(html.escape(name))}{cell(html.escape(value))}</tr>"
            for name, value in self._model.summary(False)
        )
        return f"<table><caption>{type(self).__name__}</caption>{''.join(rows)}</table>"

    def info(self) -> str:
        """What the model is and how its solve went, as `dualgp info` prints it."""
        pairs = [pair for model in self._fitted().targets() for pair in model.summary(True)]
        width = max(len(name) for name, _ in pairs)
        return "\n".join(f"{name:{width}}  {value}" for name, value in pairs)

    def explain(self) -> dict[str, float]:
        """Each column's importance: its share of the squared change of the mean when one column at a time is shuffled.

        They add up to 1. Of several targets, they are the average.
        """
        return dict(self._fitted().explain())

    @property
    def feature_importances_(self) -> Floats:
        model = self._fitted()
        of_columns = floats([importance for _, importance in model.explain()])
        facts = model.describe()[0]
        if list(getattr(self, "feature_names_in_", facts["inputs"][: self.n_features_in_])) != facts["inputs"]:
            return of_columns
        # The features of a loaded model are its inputs, of which a category has several.
        shares: Floats = (of_columns / np.bincount(facts["owners"]))[facts["owners"]]
        return shares

    def evaluate(
        self, X: ArrayLike, y: ArrayLike, *, exposure: ArrayLike | None = None, exact: bool = False
    ) -> dict[str, Any]:
        """The scores of `dualgp evaluate` on rows with known targets. With several, each has them under its name."""
        model, rows = self._fitted(), read(self, X, y)
        found, doubt = model.evaluate(rows.x, rows.y, rows.kept(per_row(exposure, len(rows.complete))), bool(exact))
        if doubt:
            warnings.warn(doubt, RuntimeWarning, stacklevel=2)
        each = [{**dict(scores), "rows": number} for number, scores in found]
        return each[0] if len(each) == 1 else dict(zip(self._target_names(), each, strict=True))

    def validate(
        self, folds: int | None = None, random_state: RandomState = 0, *, group: str | ArrayLike | None = None
    ) -> dict[str, Any]:
        """Scores from the training rows, with each left out alone or in random folds. Hyperparameters are kept.

        `group` leaves out whole groups. It is an input's name,
        'group' for those that `fit` kept, or each row's label.

        The keys are the scores of `dualgp evaluate`, rows, and each row's mean and observed_std. With several targets,
        each has such a dictionary under its name.
        """
        if len(self._fitted().targets()) > 1:
            return {name: self.target(name).validate(folds, random_state, group=group) for name in self._target_names()}
        number = None if folds is None else count(folds, "folds")
        groups = group if group is None or isinstance(group, str) else numbered(group)[1]
        scores, mean, observed_std, doubt, note = self._fitted().validate(number, groups, seed(random_state))
        if note:
            warnings.warn(note, UserWarning, stacklevel=2)
        if doubt:
            warnings.warn(doubt, RuntimeWarning, stacklevel=2)
        return {**dict(scores), "rows": len(mean), "mean": mean, "observed_std": observed_std}
