"""Scans and volumes on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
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
    #: How many such volumes a time series has.
    volumes: int = 1


@dataclass(frozen=True)
class BatchScan:
    """What became of one scan of a :func:`batch`."""

    name: str
    input: Path
    output: Path
    #: ``made``, ``kept`` if an earlier run had finished it, or ``failed``.
    status: str
    #: One of these two is None.
    summary: Summary | None
    error: str | None
    warning_codes: tuple[str, ...]
    #: How it differs from the other scans.
    stands_out: tuple[str, ...]


@dataclass(frozen=True)
class Batch:
    """What :func:`batch` did, and where its CSV file and its page are."""

    scans: tuple[BatchScan, ...]
    table: Path
    report: Path


def reconstruct(
    scan: PathLike,
    output: PathLike | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[FileToFile],
) -> Summary:
    """Does what ``sinoray recon scan -o output`` does, with any of its options.

    ``progress(stage, done, total)`` is called on the caller's thread. An exception from it, or
    Ctrl-C, stops the run, and ``resume=True`` then keeps the finished slices. For a folder, give a
    string that ends in ``/``, or a name without an extension. Only ``preview`` needs no output.
    """
    # A run cannot simply be tried again if memory runs out, so it gets all there is from the start.
    free_plans()
    return Summary(
        **_native.reconstruct(
            scan, encode(given(options, FileToFile) | {"output": output}), Listener(progress)
        )
    )


def batch(
    scans: Iterable[PathLike],
    output: PathLike,
    *,
    shared_window: bool = False,
    table: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress | None = None,
    **options: Unpack[FileToFile],
) -> Batch:
    """Does what ``sinoray batch`` does. ``output`` has ``{name}``. A scan that fails raises nothing."""
    if isinstance(scans, str):
        raise TypeError("scans must be several paths, not one string")
    free_plans()
    encoded = encode(given(options, FileToFile) | {"output": output})
    made, *paths = _native.batch(list(scans), encoded, (shared_window, table, report), Listener(progress))
    for fields in made:
        fields["summary"] = fields["summary"] and Summary(**fields["summary"])
    return Batch(tuple(BatchScan(**fields) for fields in made), *paths)


def merge(
    output: PathLike, *, overwrite: bool = False, progress: Progress | None = None
) -> tuple[int, int, int]:
    """Checks and joins the shards of ``reconstruct(..., shard=...)``, and returns the whole shape."""
    return _native.merge(output, overwrite, Listener(progress))
