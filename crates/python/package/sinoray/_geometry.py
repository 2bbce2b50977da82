"""The arguments that describe a scan, as the native code takes them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import small
from ._notes import warn


@dataclass
class Extras:
    """What only arrays can be told."""

    angles: list[float] | None
    axis_shifts: list[float] | None
    slice_shape: tuple[int, int] | None
    centered: bool | None
    scale: float | None
    slices: int | None = None
    #: For a cone or laminography: the detector's rows, and for projection the volume's slices.
    rows: int | None = None
    depth: int | None = None
    vectors: list[list[float]] | None = None


def pair(value: Any, name: str) -> tuple[int, int]:
    lengths = tuple(map(operator.index, value))
    if len(lengths) != 2 or not all(0 <= length < 2**62 for length in lengths):
        raise ValueError(f"{name} must be two lengths, but it is {value}")
    return lengths[0], lengths[1]


def count_and_pair(shape: Any) -> tuple[int | None, tuple[int, int]]:
    """A shape of two lengths, or of three."""
    lengths = tuple(shape)
    if len(lengths) != 3:
        return None, pair(lengths, "the shape")
    return pair(lengths[:2], "the shape")[0], pair(lengths[1:], "the shape")


def needs_all_rows(options: Mapping[str, Any]) -> bool:
    """Whether slices may need other rows than their own."""
    return str(options.get("beam")).strip().lower() == "cone" or bool(options.keys() & {"lamino", "vectors"})


def switch(options: dict[str, Any], name: str) -> bool | None:
    """Takes it out of ``options``."""
    value = options.pop(name, None)
    if value not in (None, False, True):
        raise TypeError(f"{name} must be True or False, but it is {value!r}")
    return None if value is None else bool(value)


def array_of_views(values: ArrayLike, name: str) -> NDArray[np.float64]:
    array = small(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {array.shape}")
    return array.astype(np.float64)


def one_for_each_view(values: ArrayLike | None, name: str) -> list[float] | None:
    return None if values is None else array_of_views(values, name).tolist()


def radians(angles: ArrayLike | None, unit: str | None) -> list[float] | None:
    if unit not in (None, "rad", "deg"):
        raise ValueError(f"angle_unit: expected deg or rad, but it is {unit!r}")
    if angles is None:
        return None
    values = array_of_views(angles, "angles")
    if values.size and unit is None and (span := float(values.max()) - float(values.min())) > 3 * math.pi:
        text = (
            f"the angles span {span:.4g} and are taken as radians; say which with angle_unit='deg' or 'rad'"
        )
        warn(text, "angle-unit")
    floats: list[float] = (np.radians(values) if unit == "deg" else values).tolist()
    return floats


def view_vectors(vectors: ArrayLike | None) -> list[list[float]] | None:
    if vectors is None:
        return None
    array = small(vectors, "vectors")
    if array.ndim != 2 or array.shape[1] != 12:
        raise ValueError(f"expected vectors of shape (views, 12), but they have shape {array.shape}")
    floats: list[list[float]] = array.astype(np.float64).tolist()
    return floats


def take_extras(angles: ArrayLike | None, options: dict[str, Any]) -> Extras:
    """Takes the options that only arrays have out of ``options``."""
    rectangular = np.ndim(options.get("size", 0)) > 0
    return Extras(
        radians(angles, options.pop("angle_unit", None)),
        one_for_each_view(options.pop("axis_shifts", None), "axis_shifts"),
        pair(options.pop("size"), "size") if rectangular else None,
        switch(options, "centered"),
        float(options.pop("scale")) if "scale" in options else None,
        vectors=view_vectors(options.pop("vectors", None)),
    )
