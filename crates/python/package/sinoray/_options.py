"""The keyword options, and their translation to the text that the command line takes."""

import builtins
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _cufft, _native

PathLike = str | os.PathLike[str]
#: ``slice(10, 20)``, ``(10, 20)``, ``"10:20"`` or one index.
Selection = slice | builtins.range | tuple[int | None, ...] | str | int
#: Names with their texts, as the command line would give them. Shifts may be numbers.
Encoded = list[tuple[str, str | tuple[tuple[float, float], ...]]]


class Running(TypedDict, total=False):
    backend: Literal["auto", "cpu", "cuda"] | None
    gpus: int | Sequence[int] | str | None
    threads: int | None


class Budgets(Running, total=False):
    memory: int | str | None
    gpu_memory: int | str | None


class Filtering(TypedDict, total=False):
    filter: str | ArrayLike | None
    cutoff: float | None
    padding: str | None
    iterations: int | None
    compat: Literal["nabu"] | None


class Angles(TypedDict, total=False):
    range: float | None
    endpoint: bool | None
    angle_unit: Literal["deg", "rad"] | None


class Layout(TypedDict, total=False):
    layout: Literal["sinograms", "projections"] | None


class Repairing(TypedDict, total=False):
    repair: bool | None


class Scale(TypedDict, total=False):
    pixel_size: str | None


class Shifts(TypedDict, total=False):
    axis_shifts: ArrayLike | None


class Spreading(TypedDict, total=False):
    beam: Literal["parallel", "fan", "cone"] | None
    source_distance: str | None
    detector_distance: str | None
    detector_pixel: str | None


class Rays(Spreading, total=False):
    center_row: float | None
    lamino: float | Literal["auto"] | None


class Turning(Rays, total=False):
    reverse: bool | None


class Vectors(TypedDict, total=False):
    vectors: ArrayLike | None


class Grid(Angles, Scale, total=False):
    half_tomo: bool | None
    size: int | tuple[int, int] | None
    roi: tuple[tuple[int | None, int | None], tuple[int | None, int | None]] | str | None
    clip_circle: bool | None
    fill: float | None


class Planning(Budgets, Filtering, Grid, Layout, Turning, total=False):
    depth: int | None
    method: Literal["fbp", "fourier", "auto", "tv", "sirt", "cgls"] | None
    strength: float | None
    positive: bool | None
    extend: float | None
    precision: Literal["auto", "f32"] | None
    kernel: str | None


class OfArrays(Shifts, total=False):
    centered: bool | None
    scale: float | None


class Reconstructing(Planning, Repairing, OfArrays, Vectors, total=False):
    pass


class TorchReconstructing(Filtering, Grid, OfArrays, total=False):
    pass


class FilteringAlone(Budgets, Filtering, Repairing, total=False):
    pass


class TorchProjecting(Angles, Scale, Shifts, total=False):
    views: int | None
    width: int | None


class Projecting(Budgets, TorchProjecting, Rays, Vectors, total=False):
    height: int | None


class Cleaning(Budgets, Layout, Scale, Spreading, total=False):
    values: Literal["counts", "transmission", "attenuation"] | None
    bin: int | None
    air: Selection | None
    outliers: float | Literal["auto"] | None
    outlier_size: int | None
    rings: Literal["none", "vo", "munch", "double-flat"] | None
    vo: Sequence[float] | str | None
    munch: Sequence[float] | str | None
    double_flat: int | None
    beam_hardening: float | Sequence[float] | str | None
    paganin: float | None
    energy: str | None
    distance: str | None
    unsharp: Sequence[float] | str | None
    smooth: float | None
    tilt: float | Literal["auto"] | None
    shifts: PathLike | ArrayLike | None


class Correcting(Cleaning, total=False):
    center: float | Literal["auto"] | None


class ScanReconstructing(Reconstructing, Cleaning, total=False):
    pass


class Sources(Angles, Layout, Scale, total=False):
    flats: PathLike | None
    darks: PathLike | None
    skip_flats: Sequence[int] | None
    skip_darks: Sequence[int] | None
    dark_value: float | None
    flat_scale: float | None
    unsigned: bool | None
    angle_column: str | int | None
    dataset: str | None
    rows: Selection | None
    views: Selection | None
    skip_views: Sequence[int | slice | builtins.range] | slice | int | str | None
    flip: Literal["none", "lr", "ud", "both"] | None
    transpose: bool | None
    columns: Selection | None
    config: PathLike | None


class Reading(Sources, total=False):
    angles: PathLike | None
    values: Literal["counts", "transmission", "attenuation"] | None
    threads: int | None


class Finding(Sources, Turning, total=False):
    bin: int | None
    half_tomo: bool | None
    threads: int | None
    values: Literal["counts", "transmission", "attenuation"] | None


class Aligning(Finding, total=False):
    center: float | None
    tilt: float | Literal["auto"] | None
    shifts: PathLike | ArrayLike | None


class Tuning(Sources, Correcting, Planning, total=False):
    angles: PathLike | None
    strict: bool | None
    scratch: PathLike | None
    dtype: DTypeLike | None
    window: tuple[float, float] | str | None
    parts: bool | None
    compress: Literal["none", "zstd"] | None
    chunks: int | tuple[int, int, int] | str | None
    zarr_version: Literal["0.4", "0.5"] | None


class FileToFile(Tuning, total=False):
    shard: tuple[int, int] | str | None
    series: int | tuple[int, int] | str | None
    plane: str | None
    preview: PathLike | None
    save_shifts: PathLike | None
    overwrite: bool | None
    resume: bool | None


RAYS = tuple(Turning.__annotations__)
TABLE = {row.name: row for row in _native.option_table()}


def given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options that are not None, as a dictionary to take from."""
    unknown = sorted(options.keys() - known.__annotations__.keys())
    if unknown:
        names = ", ".join(sorted(known.__annotations__))
        raise TypeError(f"there is no option {unknown[0]!r} here; there are {names}")
    return {name: value for name, value in options.items() if value is not None}


def as_text(value: object, separator: str) -> str:
    if isinstance(value, slice):
        step = () if value.step in (None, 1) else (value.step,)
        return as_text((value.start, value.stop, *step), ":")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | builtins.range):
        # A sequence in a sequence is a range, as in roi.
        return separator.join(as_text(item, ":") for item in value)
    return "" if value is None else str(value)


def path_text(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path here, but it is a {type(value).__name__}")
    return os.fsdecode(value)


def as_selection(name: str, value: Any) -> Any:
    """A range as the slice that picks the same. A list is refused, since it would pass for (start, stop)."""
    if isinstance(value, builtins.range):
        if not value or min(value[0], value[-1]) < 0:
            raise ValueError(f"{name}: a range must not be empty or negative; a slice counts from the end")
        return slice(value.start, value.stop if value.stop >= 0 else None, value.step)
    if not isinstance(value, tuple) and np.ndim(value) > 0:
        raise TypeError(f"{name} takes a slice, a range or (start, stop), not a list of indices")
    return value


def text_of(name: str, value: Any) -> str:
    if name == "config" or TABLE[name].kind == "path":
        return path_text(name, value)
    if TABLE[name].kind == "indices":
        value = as_selection(name, value)
    if name == "skip_views" and isinstance(value, tuple | list):
        value = [as_selection(name, part) for part in value]
    if name == "roi" and isinstance(value, tuple | list) and any(isinstance(part, slice) for part in value):
        raise TypeError("roi is ((x0, x1), (y0, y1)), columns first, and so takes no NumPy slices")
    if name == "dtype" and value not in TABLE[name].value_name.split("|"):
        return f"{np.dtype(value).kind}{8 * np.dtype(value).itemsize}"
    return as_text(value, TABLE[name].separator)


def shift_pairs(shifts: ArrayLike) -> tuple[tuple[float, float], ...]:
    array = np.asarray(shifts, dtype=float)
    if array.ndim == 1:
        array = np.stack([array, np.zeros_like(array)], axis=1)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(
            f"expected shifts of shape (views,) or (views, 2), but they have shape {array.shape}"
        )
    return tuple((across, down) for across, down in array.tolist())


def encode(options: Mapping[str, Any]) -> Encoded:
    """Every call that may need cuFFT comes through here first."""
    chosen = {name: value for name, value in options.items() if value is not None}
    if chosen.get("backend") != "cpu":
        _cufft.load_from_wheel()
    texts: Encoded = []
    if not isinstance(chosen.get("shifts", ""), str | bytes | os.PathLike):
        texts.append(("shifts", shift_pairs(chosen.pop("shifts"))))
    texts += [(name, text_of(name, value)) for name, value in chosen.items()]
    # To skip none of the flats is the same as not to say.
    return [(name, text) for name, text in texts if text or not name.startswith("skip_")]
