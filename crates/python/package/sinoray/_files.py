"""Scans and volumes on disk."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._kept_plans import free_plans
from ._notes import Listener
from ._options import FileToFile, PathLike, encode, given

if TYPE_CHECKING:
    from typing_extensions import Unpack

Progress = Callable[[str, int, int], object]


@dataclass(frozen=True)
class Summary:
    """What :func:`reconstruct` made."""

    #: The column of the rotation axis, in unbinned pixels.
    center: float
    #: Slices, rows and columns. A shard counts only its own slices.
    shape: tuple[int, int, int]
    #: ``1/pixel`` or ``1/cm``.
    unit: str
    voxel_size_cm: float | None
    #: The values that integers span.
    window: tuple[float, float] | None
    #: Which shard it was, and of how many.
    shard: tuple[int, int] | None
    backend: str
    method: str
    kernel: str
    #: Samples that were unusable.
    repaired: int
    #: Values beyond the window, or beyond the range of float16.
    clamped: int
    #: Slices that an earlier run had finished.
    resumed: int
    seconds: float
    #: The tilt that was undone.
    tilt_degrees: float = 0.0
    #: For an iterative method: the residual that each iteration began with, over the norm of the data.
    residuals: tuple[float, ...] | None = None
    #: How far its last iteration moved the slices, as a share of their norm.
    last_change: float | None = None
    #: The weight on the total variation, with values per pixel.
    weight: float | None = None


def reconstruct(
    scan: PathLike, output: PathLike, *, progress: Progress | None = None, **options: Unpack[FileToFile]
) -> Summary:
    """Does what ``sinoray recon scan -o output`` does, with any of its options.

    ``progress(stage, done, total)`` is called on the caller's thread. An exception from it, or
    Ctrl-C, stops the run, and ``resume=True`` then keeps the finished slices. For a folder, give a
    string that ends in ``/``, or a name without an extension.
    """
    # A run cannot simply be tried again if memory runs out, so it gets all there is from the start.
    free_plans()
    return Summary(
        **_native.reconstruct(
            scan, encode(given(options, FileToFile) | {"output": output}), Listener(progress)
        )
    )


def merge(
    output: PathLike, *, overwrite: bool = False, progress: Progress | None = None
) -> tuple[int, int, int]:
    """Checks and joins the shards of ``reconstruct(..., shard=...)``, and returns the whole shape."""
    return _native.merge(output, overwrite, Listener(progress))
