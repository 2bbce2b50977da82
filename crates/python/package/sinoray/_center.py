"""Finding the rotation axis."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _geometry, _native
from ._arrays import Array, Input
from ._notes import Listener, OfEstimates, Silent
from ._options import RAYS, Finding, PathLike, encode, given
from ._scan import Scan

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: The options that say how the views of an array were taken.
SPACING = ("range", "endpoint", "half_tomo", "pixel_size", *RAYS)


def find_in(stack: Input, angles: ArrayLike | None, options: dict[str, Any]) -> float:
    """``options`` may say how the views are spaced, and which columns the stack has."""
    radians = _geometry.radians(angles, options.get("angle_unit"))
    spacing = {name: options.get(name) for name in (*SPACING, "columns")}
    return _native.find_center(stack.batch, radians, encode(spacing | {"backend": "cpu"}), Listener())


def settle_lamino(
    stack: Input, angles: ArrayLike | None, center: float | str | None, options: dict[str, Any]
) -> dict[str, Any]:
    """The laminography angle, and the centre if that is ``auto``. They are found together."""
    radians = _geometry.radians(angles, options.get("angle_unit"))
    spacing = {name: options.get(name) for name in SPACING}
    middle = (stack.batch.shape[2] - 1) / 2
    wanted = spacing | {"center": middle if center is None else center, "backend": "cpu"}
    return _native.settle(stack.batch, radians, encode(wanted), Listener())


def scan_angles(scan: Scan, angles: ArrayLike | None, options: dict[str, Any]) -> ArrayLike | None:
    """The angles that are given, or else the scan's. ``options`` gets what goes with them."""
    options.setdefault("half_tomo", scan.half_tomo)
    if angles is not None or "range" in options:
        return angles
    options["angle_unit"] = "rad"
    return scan.angles


def radians_of_scan(scan: Scan, angles: ArrayLike | None, options: dict[str, Any]) -> NDArray[Any] | None:
    """The angles that a reconstruction will use, if they can be told."""
    views = scan.sinograms.shape[1]
    if angles is not None:
        radians = np.asarray(_geometry.radians(angles, options.get("angle_unit")))
        return radians if radians.shape == (views,) else None
    if "range" in options:
        return np.radians(
            np.linspace(0, float(options["range"]), views, endpoint=bool(options.get("endpoint")))
        )
    return scan._angles


def find_in_scan(scan: Scan, angles: ArrayLike | None, options: dict[str, Any], listener: Listener) -> float:
    """It is rounded as the command rounds it."""
    if scan._rays(options):
        center: float = scan._settled(options, radians_of_scan(scan, angles, options))["center"]
        return center
    spacing = options | scan._crop()
    return round(find_in(scan._normalised(listener), scan_angles(scan, angles, spacing), spacing), 2)


def center_of_volume(scan: Scan, angles: ArrayLike | None, options: dict[str, Any]) -> float:
    """The centre that ``sinoray recon`` finds, which does not depend on the rows that are made."""
    source = scan._whole_source()
    if source is None or scan._has_all_rows() or angles is not None or "range" in options:
        return find_in_scan(scan, angles, options, Silent())
    return _native.find_center_of_file(source.path, source.encoded(slice(None)), OfEstimates())


def find_center(
    scan: Array | PathLike, angles: ArrayLike | PathLike | None = None, **options: Unpack[Finding]
) -> float:
    """Returns the detector column of the rotation axis, the middle of the first column being 0.

    It warns with a :class:`SinorayWarning` when it is unsure, or when the axis is tilted.

    Args:
        scan: Line integrals, as ``[slices ×] views × columns``; a :class:`Scan`; or the path of a raw scan.
        angles: In radians, by default a half turn or a Scan's own. For a path, an angle file.
        **options: For an array ``range`` (degrees), ``endpoint``, ``angle_unit``, ``layout``,
            and those of the beam, such as ``source_distance``.
            For a path, the input options of ``sinoray center``, and ``half_tomo``.
    """
    chosen = given(options, Finding)
    if isinstance(scan, str | os.PathLike):
        return _native.find_center_of_file(
            scan, encode(chosen | {"angles": angles, "backend": "cpu"}), Listener()
        )
    for_files = sorted(chosen.keys() - {*SPACING, "angle_unit", "layout"})
    if for_files:
        raise TypeError(f"{for_files[0]} applies only to a scan on disk")
    if isinstance(angles, str | os.PathLike):
        raise TypeError("the angles of an array must be numbers")
    if isinstance(scan, Scan):
        return find_in_scan(scan, angles, chosen, Listener())
    return find_in(Input.real(scan, "the sinogram", chosen.get("layout")), angles, chosen)
