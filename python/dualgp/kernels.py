"""Kernels as objects, joined by `+` and `*`. Each stands for the text that `kernel=` and `--kernel` take.

A leaf takes columns by name, or by position in a bare array, and with none it acts on all. A number fixes a
hyperparameter, a tuple (low, high) bounds it, and None has it learned. A list gives a lengthscale for each column,
and "shared" learns one for all. On a map, `angle` turns the first axis by some degrees from east, and "auto" learns it.

>>> from dualgp.kernels import matern32, periodic, rbf
>>> rbf("year") * periodic("year", period=1) + matern32("year")
rbf(year) * periodic(year, period=1.0) + matern32(year)
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "Kernel",
    "categorical",
    "coregion",
    "linear",
    "matern12",
    "matern32",
    "matern52",
    "minmax",
    "periodic",
    "rbf",
    "rq",
    "sho",
    "tabular",
    "tanimoto",
    "walk",
]

Column = str | int
# Text may carry a unit of time, such as "12h".
Value = float | str | tuple[float | str, float | str] | None
Values = Value | list[Value] | NDArray[np.float64]


@dataclass(frozen=True, repr=False)
class Kernel:
    """A leaf, a sum or a product. `str` gives its text."""

    _text: str
    _is_sum: bool = False

    def __repr__(self) -> str:
        return self._text

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return Kernel(f"{self} + {other}", True)

    def __mul__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return Kernel(" * ".join(f"({part})" if part._is_sum else str(part) for part in (self, other)))


def _column(column: Column) -> str:
    name = f"column_{int(column) + 1}" if isinstance(column, Integral) else str(column)
    return name if re.fullmatch(r"\w+", name, re.ASCII) else f"`{name.replace('`', '``')}`"


def _value(value: Values) -> str:
    if value is None:
        return "auto"
    if isinstance(value, tuple):
        if len(value) != 2:
            raise ValueError(
                f"a tuple is the bounds (low, high), not {value}; give one value for each column as a list"
            )
        return ":".join(map(_value, value))
    if isinstance(value, list | np.ndarray):
        return f"[{', '.join(map(_value, value))}]"
    return value if isinstance(value, str) else repr(float(value))


def _leaf(name: str, columns: tuple[Column, ...], **values: Values) -> Kernel:
    given = [f"{key}={_value(value)}" for key, value in values.items() if value is not None]
    arguments = ", ".join([*map(_column, columns), *given])
    return Kernel(f"{name}({arguments})" if arguments else name)


def rbf(*columns: Column, lengthscale: Values = None, angle: Value = None, variance: Value = None) -> Kernel:
    """variance · exp(−r²/2), with r the distance in lengthscales."""
    return _leaf("rbf", columns, lengthscale=lengthscale, angle=angle, variance=variance)


def matern12(*columns: Column, lengthscale: Values = None, angle: Value = None, variance: Value = None) -> Kernel:
    """variance · exp(−r)."""
    return _leaf("matern12", columns, lengthscale=lengthscale, angle=angle, variance=variance)


def matern32(*columns: Column, lengthscale: Values = None, angle: Value = None, variance: Value = None) -> Kernel:
    """variance · (1 + √3 r) exp(−√3 r)."""
    return _leaf("matern32", columns, lengthscale=lengthscale, angle=angle, variance=variance)


def matern52(*columns: Column, lengthscale: Values = None, angle: Value = None, variance: Value = None) -> Kernel:
    """variance · (1 + √5 r + 5r²/3) exp(−√5 r)."""
    return _leaf("matern52", columns, lengthscale=lengthscale, angle=angle, variance=variance)


def tabular(*columns: Column) -> Kernel:
    """The kernel for a table: a smooth and a rough scale, on learned warps of the numbers and directions among them."""
    return _leaf("tabular", columns)


def rq(
    *columns: Column, lengthscale: Values = None, angle: Value = None, shape: Value = None, variance: Value = None
) -> Kernel:
    """variance · (1 + r² / (2 shape))^−shape."""
    return _leaf("rq", columns, lengthscale=lengthscale, angle=angle, shape=shape, variance=variance)


def periodic(*columns: Column, period: Value = None, lengthscale: Values = None, variance: Value = None) -> Kernel:
    """variance · exp(−2 sin²(π Δ / period) / lengthscale²), on one column."""
    return _leaf("periodic", columns, period=period, lengthscale=lengthscale, variance=variance)


def sho(*columns: Column, period: Value = None, quality: Value = None, variance: Value = None) -> Kernel:
    """A damped oscillator on one column: celerite2's `SHOTerm`, with `rho`, `Q` and `sigma`²."""
    return _leaf("sho", columns, period=period, quality=quality, variance=variance)


def walk(*columns: Column, variance: Value = None) -> Kernel:
    """variance · the earlier of two times, on one column, counted from the first row."""
    return _leaf("walk", columns, variance=variance)


def linear(*columns: Column, variance: Value = None) -> Kernel:
    """variance times the dot product."""
    return _leaf("linear", columns, variance=variance)


def categorical(*columns: Column, lengthscale: Values = None, variance: Value = None) -> Kernel:
    """variance, times exp(−1 / lengthscale²) for each column in which the levels differ."""
    return _leaf("categorical", columns, lengthscale=lengthscale, variance=variance)


def coregion(*columns: Column, rank: int | None = None, variance: Value = None) -> Kernel:
    """variance times a learned covariance between one column's levels, WWᵀ + diag(κ), where W has `rank` columns."""
    return _leaf("coregion", columns, rank=None if rank is None else str(rank), variance=variance)


def tanimoto(*columns: Column, variance: Value = None) -> Kernel:
    """variance times the Tanimoto similarity of fingerprints."""
    return _leaf("tanimoto", columns, variance=variance)


def minmax(*columns: Column, variance: Value = None) -> Kernel:
    """variance · Σ min / Σ max, on fingerprints."""
    return _leaf("minmax", columns, variance=variance)
