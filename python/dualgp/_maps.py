"""What a map asks of a fitted regressor: averages over areas, and results on a grid."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._fitted import Fitted
from ._frames import frame
from ._options import Floats, floats, numbered
from ._paths import stacked
from ._rows import Rows


def _axis(name: str, given: Any) -> NDArray[Any]:
    """An axis's points, or one held value with no dimension."""
    if not isinstance(given, tuple):
        return np.asarray(given)
    if len(given) != 3 or not isinstance(given[2], int | np.integer) or given[2] < 1:
        raise ValueError(f"a tuple is (low, high, count), and {name!r} has {given}; give its points as a list")
    return np.linspace(*given)


def _step(name: str, axis: NDArray[Any]) -> float:
    steps = np.diff(axis) / np.timedelta64(1, "D") if axis.dtype.kind == "M" else np.diff(axis)
    if len(steps) == 0 or not np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        raise ValueError(f"blocks are the cells of an even grid, and {name!r} is not; use predict_block with its sides")
    return abs(float(steps.mean()))


class Maps(Fitted):
    def _averages(self, compute: Callable[[_core.Model], tuple[Floats, str | None]]) -> Floats:
        """Averages × (mean, latent std), and for several × targets."""
        found = [compute(target) for target in self._fitted().targets()]
        if doubt := next((doubt for _, doubt in found if doubt), None):
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        return stacked([columns for columns, _ in found])

    def _sides(self, sides: Mapping[str, float] | ArrayLike) -> list[float]:
        names = list(self.input_names_)
        if not isinstance(sides, Mapping) and np.ndim(sides) == 0:
            square = self._fitted().describe()[0]["compass"] or range(len(names))
            return [float(floats(sides)) if at in square else 0.0 for at in range(len(names))]
        if not isinstance(sides, Mapping):
            return [float(side) for side in floats(sides).ravel()]
        if unknown := [name for name in sides if name not in names]:
            raise ValueError(f"the model has no input {unknown[0]!r}; choose from {names}")
        return [float(sides.get(name, 0.0)) for name in names]

    def predict_average_by(self, X: ArrayLike, group: ArrayLike) -> dict[str, Any]:
        """The average over each group of rows, such as a field's points, in the target's own unit.

        `group` has a label for each row. The keys are group, mean and latent_std, in the order that groups first come.
        """
        rows = self._queries(X)
        given = np.asarray(group)
        if given.shape[:1] != rows.complete.shape:
            raise ValueError(f"group is a label for each of the {len(rows.complete)} rows, not of shape {given.shape}")
        names, places = numbered(given[rows.complete])
        found = self._averages(lambda target: target.average_by(rows.x, places))
        return {"group": np.array(names), "mean": found[:, 0].copy(), "latent_std": found[:, 1].copy()}

    def predict_block(self, X: ArrayLike, sides: Mapping[str, float] | ArrayLike) -> tuple[Floats, Floats]:
        """Block kriging: the mean and the std of the average over a block around each row.

        `sides` has the block's lengths by name, or one for each input, which is zero for one that is held. One number
        is the side of a square on the map.
        """
        rows = self._queries(X)
        found = rows.spread(self._averages(lambda target: target.block(rows.x, self._sides(sides))))
        return found[:, 0].copy(), found[:, 1].copy()

    def predict_exceedance(
        self, X: ArrayLike, threshold: ArrayLike, *, exact: bool = False, exposure: ArrayLike | None = None
    ) -> Floats:
        """The chance that a new measurement is above the threshold. Several give queries × thresholds."""
        self._fitted()
        found = self._forecast(self._queries(X), exact, exposure, (), threshold)
        return found[:, 3:] if np.ndim(threshold) else found[:, 3]

    def predict_grid(
        self, grid: Mapping[str, Any], *, block: bool = False, quantiles: ArrayLike = (), exceed: ArrayLike = ()
    ) -> Any:
        """Results on a grid: an xarray `DataArray` if xarray is installed, and otherwise its NumPy array.

        `grid` gives each column (low, high, count), a list of points, or one value that holds it. The dimensions are
        `result`, any `target`, and the axes as they are given, with a map's y and x last. The results are mean,
        latent_std, observed_std, q_P and p_above_T. With `block`, they are each cell's average and its std.
        """
        model = self._fitted()
        facts = model.describe()[0]
        known = self._columns or list(self.input_names_)
        known = [name for name in known if name in grid or name not in facts["optional"]]
        if set(grid) != set(known):
            raise ValueError(f"grid names {list(grid)}, and the model has {known}; give each an axis or a value")
        given = {name: _axis(name, values) for name, values in grid.items()}
        last = [facts["inputs"][at] for at in reversed(facts["compass"] or [])]
        axes = [name for name in given if given[name].ndim]
        axes.sort(key=lambda name: last.index(name) if name in last else -1)
        shape = [len(given[name]) for name in axes]
        spread = {name: values.reshape([-1 if name == axis else 1 for axis in axes]) for name, values in given.items()}
        columns = [(name, frame(np.broadcast_to(spread[name], shape).reshape(-1, 1))[0][0][1]) for name in known]
        x, y, complete, _ = model.encode((columns, True), None, False, False, False)
        if note := model.range_note(x):
            warnings.warn(note, UserWarning, stacklevel=2)
        names = [f"q_{at:g}" for at in floats(quantiles).ravel()] + [f"p_above_{at:g}" for at in floats(exceed).ravel()]
        if block and names:
            raise ValueError("a block has a mean and a latent_std; omit quantiles and exceed")
        if block:
            sides = self._sides({name: _step(name, given[name]) for name in axes if given[name].dtype.kind in "fiuM"})
            names, found = ["mean", "latent_std"], self._averages(lambda target: target.block(x, sides))
        else:
            names = ["mean", "latent_std", "observed_std", *names]
            found = self._forecast(Rows(x, y, complete), False, None, quantiles, exceed)
        values = np.moveaxis(found, 0, -1).reshape(*found.shape[1:], *shape)
        if find_spec("xarray") is None:
            return values
        import xarray

        leading = {"result": names} | ({"target": self._target_names()} if found.ndim == 3 else {})
        attributes = {"crs": facts["crs"]} if facts["crs"] else {}
        return xarray.DataArray(values, leading | given, [*leading, *axes], facts["target"], attributes)
