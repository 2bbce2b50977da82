"""Finding what is wrong with a scan, and the settings that mend it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _geometry, _native
from ._arrays import Array, Input
from ._center import SPACING, radians_of_scan
from ._files import Progress
from ._kept_plans import free_plans
from ._notes import Listener
from ._options import TABLE, Aligning, FileToFile, PathLike, encode, given, text_of
from ._scan import Scan

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, eq=False)
class Alignment:
    """How a scan lies on its detector. Each field is the option of the same name."""

    #: The column of the axis at the middle row.
    center: float
    #: In degrees, positive where the axis moves to higher columns in later rows.
    tilt: float
    #: ``views × 2``: pixels towards higher columns, and towards higher rows.
    shifts: NDArray[np.float64] | None = field(repr=False)
    #: The angle of laminography, if one was given or sought.
    lamino: float | None = None


def find_alignment(
    scan: Array | PathLike, angles: ArrayLike | PathLike | None = None, **options: Unpack[Aligning]
) -> Alignment:
    """Estimates the tilt of the axis, the shifts of each view and the centre, and warns when it is unsure.

    The arguments are those of :func:`find_center`. Any of ``tilt``, ``shifts`` and ``center`` that is given
    is kept: ``tilt=0`` for a single sinogram, say, or ``shifts="none"`` for the tilt alone. In a fan, a cone
    or laminography, shifts are not estimated, and ``lamino="auto"`` finds that angle too.
    """
    chosen = given(options, Aligning)
    has_rays = scan._rays(chosen) if isinstance(scan, Scan) else chosen.keys() & {"beam", "lamino"}
    is_level = not has_rays or (chosen.get("beam") == "parallel" and "lamino" not in chosen)
    chosen = {"tilt": "auto"} | ({"shifts": "auto"} if is_level else {}) | chosen
    if isinstance(scan, str | os.PathLike):
        found = _native.settle_file(scan, encode(chosen | {"angles": angles, "backend": "cpu"}), Listener())
    elif for_files := sorted(chosen.keys() - {*SPACING, "angle_unit", "layout", "center", "tilt", "shifts"}):
        raise TypeError(f"{for_files[0]} applies only to a scan on disk")
    elif isinstance(angles, str | os.PathLike):
        raise TypeError("the angles of an array must be numbers")
    elif isinstance(scan, Scan):
        found = scan._settled(chosen, radians_of_scan(scan, angles, chosen))
    else:
        stack = Input.real(scan, "the sinograms", chosen.pop("layout", None))
        radians = _geometry.radians(angles, chosen.pop("angle_unit", None))
        found = _native.settle(stack.batch, radians, encode(chosen | {"backend": "cpu"}), Listener())
    shifts = found.get("shifts")
    shift_array = np.array(shifts) if isinstance(shifts, list) else None
    return Alignment(found["center"], found["tilt"], shift_array, found.get("lamino"))


@dataclass(frozen=True)
class Finding:
    """Something that is wrong with a scan."""

    #: Stable, like that of a :class:`SinorayWarning`.
    code: str
    message: str
    #: ``sure`` or ``likely``.
    confidence: str
    #: The keyword that mends it, and its value as text unless only the user can know that.
    option: str | None
    value: str | None


@dataclass(frozen=True)
class Diagnosis:
    """What :func:`check` found. Each error is the standard one that noise leaves."""

    #: Empty for a sound scan.
    findings: list[Finding]
    center: float
    center_error: float
    #: None if there are too few rows to show one.
    tilt_degrees: float | None
    tilt_error: float | None
    #: The first and the last detector row that was examined.
    rows: tuple[int, int]
    #: With a report: of the mended slice, from even against odd views. The resolution is in its pixels.
    noise: float | None
    resolution: float | None
    #: With ``lamino``: the angle that fits best.
    lamino_degrees: float | None = None


def check(
    scan: PathLike,
    *,
    report: PathLike | None = None,
    save_config: PathLike | None = None,
    **options: Unpack[FileToFile],
) -> Diagnosis:
    """Does what ``sinoray check scan`` does, with any option of :func:`reconstruct`.

    Args:
        report: An HTML page to write, with slices before and after the findings are mended.
        save_config: A file to write the mended options to, for ``reconstruct(..., config=...)``.
    """
    fields = _native.check(scan, report, save_config, encode(given(options, FileToFile)), Listener())
    findings = [
        Finding(code, message, confidence, option and option.replace("-", "_"), value)
        for code, message, confidence, option, value in fields.pop("findings")
    ]
    return Diagnosis(findings, **fields)


@dataclass(frozen=True)
class Trial:
    """One slice of a :class:`Sweep`."""

    value: str
    path: Path
    #: How steep its edges are for its contrast. Noise raises it too, so it compares geometry best.
    sharpness: float


@dataclass(frozen=True)
class Sweep:
    """What :func:`sweep` wrote."""

    trials: list[Trial]
    contact_sheet: Path
    #: A part of each slice at full size.
    crops: Path


def sweep(
    scan: PathLike,
    name: str,
    choices: Iterable[Any] | str,
    output: PathLike,
    *,
    progress: Progress | None = None,
    **options: Unpack[FileToFile],
) -> Sweep:
    """Does what ``sinoray sweep scan --vary name=choices -o output`` does: one slice for each choice."""
    keyword = name.replace("-", "_")
    if keyword not in TABLE:
        raise TypeError(f"there is no option {name!r}")
    texts = (
        _native.sweep_values(choices)
        if isinstance(choices, str)
        else [text_of(keyword, one) for one in choices]
    )
    free_plans()
    settings = encode(given(options, FileToFile) | {"output": output})
    trials, contact_sheet, crops = _native.sweep(scan, name, texts, settings, Listener(progress))
    return Sweep([Trial(*trial) for trial in trials], contact_sheet, crops)
