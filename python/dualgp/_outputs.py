"""The regressor's methods for correlated targets and for emulators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._fitted import Fitted
from ._frames import is_frame
from ._options import Floats, column_names, floats

Gradient = Mapping[Any, ArrayLike] | ArrayLike | None


def derivatives(gradient: Any, X: Any) -> list[tuple[str, list[float]]]:
    """Each input's name, with the derivatives in it. An array has a column for each of X's."""
    if gradient is None:
        return []
    if isinstance(gradient, Mapping) or is_frame(gradient):
        keys = list(gradient if isinstance(gradient, Mapping) else gradient.columns)
        columns = [gradient[key] for key in keys]
    else:
        array = np.ma.asarray(gradient, np.float64)
        if array.shape != np.shape(X):
            raise ValueError(
                f"gradient has the shape {array.shape}, and X has {np.shape(X)}; give it a column for each input, "
                "with NaN where there is no derivative, or give a dictionary by the inputs' names"
            )
        keys, columns = list(getattr(X, "columns", range(array.shape[1]))), list(array.T)
    filled = (np.ma.filled(np.ma.asarray(column, np.float64), np.nan).ravel().tolist() for column in columns)
    return list(zip(column_names(keys), filled, strict=True))


class Outputs(Fitted):
    @property
    def target_correlation_(self) -> Floats | None:
        return self._fitted().correlation()

    def predict_joint_covariance(self, X: ArrayLike) -> Floats:
        """The covariance of every target's function at every query with every other: queries × targets, twice."""
        rows = self._queries(X)
        half = rows.spread(self._fitted().joint_covariance(rows.x))
        return rows.spread(half.transpose(2, 3, 0, 1))

    def predict_std_gradient(self, X: ArrayLike) -> Floats:
        """The gradient of the exact latent standard deviation: queries × inputs."""
        return self._each(X, _core.Model.std_gradient)

    def sobol(self, bounds: Mapping[Any, Any] | ArrayLike | None = None) -> dict[str, Any]:
        """Sobol's indices, for independent and uniform inputs, as columns that `pandas.DataFrame` takes.

        The keys are input, first, first_std, total and total_std. With several targets, each has those under its name.
        `bounds` has (low, high) for each input, or by name for some, where one value holds an input. By default an
        input spans its training range, or all its levels.
        """
        model = self._fitted()
        if not isinstance(bounds, Mapping):
            facts = model.describe()[0]
            names, ranges = facts["columns"] or facts["inputs"], [] if bounds is None else floats(bounds).tolist()
            if bounds is not None and np.shape(ranges) != (len(names), 2):
                raise ValueError(f"bounds needs (low, high) for each of {names}, or a dictionary by name")
            bounds = dict(zip(names, ranges, strict=False))
        ends = (":".join(map(str, np.ravel(bound))) for bound in bounds.values())
        found = model.sobol([f"{name}={text}" for name, text in zip(column_names(list(bounds)), ends, strict=True)])
        keys = ["first", "first_std", "total", "total_std"]
        each = [
            {
                "input": [name for name, _ in indices],
                **dict(zip(keys, floats([row for _, row in indices]).T, strict=True)),
            }
            for indices in found
        ]
        return each[0] if len(each) == 1 else dict(zip(self._target_names(), each, strict=True))
