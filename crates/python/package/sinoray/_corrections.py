"""From raw counts to clean line integrals."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from ._arrays import Array
from ._gpu import DeviceArray
from ._normalising import correct_series
from ._notes import Listener
from ._options import Correcting, given
from ._scan import Scan
from ._types import Floats, OnHost, Other, Out

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def correct(
    raw: OnHost | Scan,
    flats: object = None,
    darks: object = None,
    *,
    out: None = None,
    **options: Unpack[Correcting],
) -> Floats: ...
@overload
def correct(
    raw: Other, flats: object = None, darks: object = None, *, out: None = None, **options: Unpack[Correcting]
) -> Other | DeviceArray | Floats: ...
@overload
def correct(
    raw: object, flats: object = None, darks: object = None, *, out: Out, **options: Unpack[Correcting]
) -> Out: ...
def correct(
    raw: Array,
    flats: Array | None = None,
    darks: Array | None = None,
    *,
    out: Array | None = None,
    **options: Unpack[Correcting],
) -> Array:
    """Normalises and cleans a scan, and returns float32 line integrals as ``rows × views × columns``.

    The result is in that order whatever the layout of the input. Unusable pixels are repaired
    from their neighbours.

    Args:
        raw: ``rows × views × columns``, or with ``layout="projections"`` ``views × rows × columns``,
            or one sinogram. It holds counts if there are flats, and otherwise line integrals
            unless ``values="transmission"``. For a :class:`Scan`, this is :meth:`Scan.correct`.
        flats: One frame of ``rows × columns`` or several, whose median is used.
        darks: Likewise; their mean is used.
        **options: The corrections of ``sinoray recon``, such as ``bin=2``, ``outliers=0.04``,
            ``rings="vo"``, or ``paganin=100`` with ``energy="20keV"``, ``distance="10cm"`` and
            ``pixel_size="1.3um"``. ``tilt`` turns about ``center``, or else about the middle column, and
            ``shifts`` is a file or an array. :func:`find_alignment` estimates those.
    """
    if isinstance(raw, Scan):
        if flats is not None or darks is not None:
            raise TypeError("a Scan has its own flats and darks; give others to read_scan")
        return raw.correct(out=out, **options)
    flat_series, dark_series = ([] if frames is None else [(0.0, frames)] for frames in (flats, darks))
    return correct_series(raw, flat_series, dark_series, out, given(options, Correcting), Listener())
