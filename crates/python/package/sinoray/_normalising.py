"""The correction of an array with its series of flats and darks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import Array, Input, small
from ._notes import Listener
from ._options import encode

#: Frames that were taken together, with their position counted in views.
Series = Sequence[tuple[float, Array]]


@dataclass(frozen=True)
class Origin:
    """What is known of samples that come from a scan on disk."""

    exposures: list[float] | None = None
    angles: list[float] | None = None
    #: If they are a band of the detector: its first row, and the detector's rows.
    band: tuple[int, int] | None = None


def reduced(series: Series, name: str, raw: Input) -> list[_native.Series]:
    rows, _, columns = raw.batch.shape
    one_frame = (columns,) if raw.single else (rows, columns)
    all_series = []
    count = 0
    for position, array in series:
        stack = small(array, name)
        if one_frame not in (stack.shape, stack.shape[1:]):
            raise ValueError(
                f"expected {name} as frames of shape {one_frame}, but they have shape {stack.shape}"
            )
        frames = stack.reshape(-1, rows, columns)
        all_series.append(_native.Series(frames, name == "flats", position, count))
        count += len(frames)
    return all_series


def correct_series(
    raw: Array,
    flats: Series,
    darks: Series,
    out: Array | None,
    options: dict[str, Any],
    listener: Listener,
    origin: Origin | None = None,
) -> Array:
    stack = Input.real(raw, "the scan", options.pop("layout", None))
    correction = _native.Correction(
        stack.batch,
        reduced(flats, "flats", stack),
        reduced(darks, "darks", stack),
        origin or Origin(),
        encode(options),
        listener,
    )
    return stack.transform(
        lambda source, target: correction.run(source, target, listener), correction.shape, out
    )
