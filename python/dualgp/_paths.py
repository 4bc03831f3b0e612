"""Posterior samples as functions."""

from __future__ import annotations

import copy

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._options import Floats, RandomState, seed
from ._rows import Estimator, read


def stacked(results: list[Floats], axis: int = -1) -> Floats:
    """One target's result as it is, and those of several along a new axis."""
    return results[0] if len(results) == 1 else np.stack(results, axis)


class SamplePaths:
    """Functions drawn from a posterior. Each gives the same values wherever and whenever it is called.

    With several targets, results have an axis of targets after that of the queries.
    """

    # Those of the targets after the first.
    _others: tuple[_core.Paths, ...] = ()

    def __init__(self, estimator: Estimator, paths: _core.Paths, *others: _core.Paths) -> None:
        self._estimator, self._paths, self._others = copy.copy(estimator), paths, others

    def __len__(self) -> int:
        return len(self._paths)

    def __call__(self, X: ArrayLike) -> Floats:
        """The values, without noise: queries × samples."""
        rows = read(self._estimator, X)
        return rows.spread(stacked([paths.evaluate(rows.x) for paths in (self._paths, *self._others)], 1))

    def observed(self, X: ArrayLike, random_state: RandomState = 0) -> Floats:
        """Simulated measurements: the values with noise, or classes or counts drawn from them."""
        rows, chosen = read(self._estimator, X), seed(random_state)
        return rows.spread(stacked([paths.observed(rows.x, chosen) for paths in (self._paths, *self._others)], 1))

    def gradient(self, X: ArrayLike) -> Floats:
        """The gradients in the inputs: queries × samples × inputs."""
        rows = read(self._estimator, X)
        return rows.spread(stacked([paths.gradient(rows.x) for paths in (self._paths, *self._others)], 1))
