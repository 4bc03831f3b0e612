"""The command line's pictures."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from . import _core
from ._classifier import GaussianProcessClassifier
from ._estimator import GaussianProcessRegressor
from ._options import floats, per_row, texts
from ._rows import read


class Picture:
    """A picture of a model. A notebook shows it, and `svg` is its text."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | PathLike[str]) -> None:
        """Writes it to a file whose name ends in .svg or .png."""
        Path(path).write_bytes(_core.png(self.svg) if _core.is_png(path) else self.svg.encode())


def plot(
    model: GaussianProcessRegressor | GaussianProcessClassifier,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    target: str | int | None = None,
    exposure: ArrayLike | None = None,
    inputs: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    range: Mapping[str, tuple[Any, Any]] | None = None,
    effects: bool = False,
    components: bool = False,
    diagnostics: bool = False,
    variogram: bool = False,
    output: str | PathLike[str] | None = None,
) -> Picture:
    """Draws a fitted model: a curve for one input, maps for two, and otherwise diagnostics.

    Parameters
    ----------
    X, y : test rows, to draw beside the model
    target : of several targets, the name or the position of the one to draw. y is then that one. Of over two
        classes, the one to draw against the rest
    exposure : that of the test rows' counts
    inputs : one or two names, to draw a slice along. Those of a bare array are column_1, column_2, …
    at : values at which other inputs are held. By default their median, or their commonest level
    range : (low, high) by name, the part of an axis to show
    effects : each input's effect, averaged over the rows, and its strongest interaction
    components : the trend and each summand's share of the mean, along one input
    diagnostics : predicted against actual, residuals, their quantiles, calibration and importance; or a
        classifier's ROC and reliability curves
    variogram : the data's, with the model's over it: by distance, by direction, and for stations by time
    output : a .svg or .png file to write it to
    """
    if (X is None) != (y is None):
        raise ValueError("test rows need both X and y; give both, or neither")
    view = {
        "inputs": texts(inputs),
        "at": [f"{name}={value}" for name, value in (at or {}).items()],
        "range": [f"{name}={low}:{high}" for name, (low, high) in (range or {}).items()],
        "effects": bool(effects),
        "components": bool(components),
        "diagnostics": bool(diagnostics),
        "variogram": bool(variogram),
    }
    remarks: list[str] = []
    if isinstance(model, GaussianProcessClassifier):
        fitted, classes = model._named(), list(model.classes_)
        rows = None if y is None else read(model.model_, X, model._known(y)[1])
        if len(classes) > 2 and target is not None and target not in classes:
            raise ValueError(f"the model has no class {target!r}; choose from {classes}")
        column = 0 if len(classes) == 2 else None if target is None else classes.index(target)
    else:
        model = model._only() if target is None else model.target(target)
        fitted, column = model._fitted(), 0
        rows = None if X is None else read(model, X, y)
    if column is None:
        svg = fitted.plot_classes(view, None if rows is None else (floats(rows.x), rows.y))
    else:
        svg, remarks = fitted.targets()[column].plot(
            view,
            None if rows is None else (floats(rows.x), rows.y[:, column]),
            None if rows is None else rows.kept(per_row(exposure, len(rows.complete))),
        )
    for remark in remarks:
        warnings.warn(remark, UserWarning, stacklevel=2)
    picture = Picture(svg)
    if output is not None:
        picture.save(output)
    return picture
