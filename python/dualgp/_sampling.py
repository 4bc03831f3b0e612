"""The regressor's posterior samples, and the batches that they suggest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._fitted import Fitted
from ._frames import frame
from ._options import (
    Floats,
    RandomState,
    count,
    pairs,
    seed,
)
from ._paths import SamplePaths
from ._rows import read


class Sampling(Fitted):
    def sample_paths(self, n_samples: int | None = None, random_state: RandomState = 0) -> SamplePaths:
        """The samples that the model keeps. With `n_samples`, or a `random_state` other than 0, new ones."""
        model, chosen = self._fitted(), seed(random_state)
        wanted = self.n_samples if n_samples is None and chosen != 0 else n_samples
        number = None if wanted is None else count(wanted, "n_samples", least=1)
        return SamplePaths(self, *(target.paths(number, chosen) for target in model.targets()))

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: RandomState = 0, *, observed: bool = False
    ) -> Floats:
        """Values of new posterior samples: queries × samples, or queries × targets × samples.

        They have no noise, unless they are `observed`.
        """
        chosen = seed(random_state)
        paths = self.sample_paths(n_samples, chosen)
        return paths.observed(X, chosen) if observed else paths(X)

    def suggest(
        self,
        batch_size: int = 1,
        *,
        maximize: bool,
        bounds: ArrayLike | Mapping[str, Any] | None = None,
        candidates: ArrayLike | None = None,
        pending: ArrayLike | None = None,
        screened_points: int | None = None,
        starts: int | None = None,
        random_state: RandomState = 0,
    ) -> NDArray[Any]:
        """The next experiments, by Thompson sampling, with no repeats and none that is observed or `pending`.

        With `bounds`, a (low, high) pair for each input, in order or by name, it returns points:
        batch × inputs. With `candidates`, it returns their row numbers. By name, a bound may be a pair
        of dates, and one value holds a column fixed, as a category must be.
        """
        model = self._only()._fitted()
        batch = {
            "maximize": bool(maximize),
            "size": count(batch_size, "batch_size", least=1),
            "seed": seed(random_state),
            "pending": None if pending is None else read(self, pending).x,
            "screened_points": None if screened_points is None else count(screened_points, "screened_points"),
            "starts": None if starts is None else count(starts, "starts"),
        }
        if candidates is not None and bounds is None:
            rows = read(self, candidates)
            return np.flatnonzero(rows.complete)[model.choose(batch, rows.x)]
        if bounds is None or candidates is not None:
            raise ValueError("give either bounds or candidates")
        return model.suggest(batch, pairs(self._box(bounds) if isinstance(bounds, Mapping) else bounds, "bounds"))

    def _box(self, bounds: Mapping[str, Any]) -> Floats:
        """Bounds by name as inputs × 2."""
        known = [list(self.input_names_), self._columns or []]
        fidelity = self._fitted().describe()[0]["fidelity"]
        if fidelity is not None and fidelity not in bounds:
            bounds = {**bounds, fidelity: np.nan}
        if all(set(bounds) != set(names) for names in known):
            raise ValueError(
                f"bounds names {list(bounds)}, and the model has {known[1] or known[0]}; give each a bound"
            )
        ends = {name: np.broadcast_to(np.asarray(bound), 2)[:, None] for name, bound in bounds.items()}
        table = [(name, frame(values)[0][0][1]) for name, values in ends.items()], True
        return self._fitted().encode(table, None, False, False, False)[0].T
