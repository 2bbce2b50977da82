"""From sinograms to slices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _geometry, _native
from ._arrays import Array, Input, Native, as_output, check_layout, small
from ._center import center_of_volume, find_in, radians_of_scan, scan_angles, settle_lamino
from ._gpu import DeviceArray
from ._kept_plans import KeptPlan, with_kept_plan
from ._notes import Listener
from ._options import (
    Cleaning,
    Encoded,
    FilteringAlone,
    Reconstructing,
    ScanReconstructing,
    Turning,
    encode,
    given,
)
from ._per_process import PerProcess
from ._scan import Scan
from ._types import Floats, OnHost, Other, Out

if TYPE_CHECKING:
    from typing_extensions import Unpack


def take_response(options: dict[str, Any]) -> list[complex] | None:
    """Takes a filter that is given by its values out of ``options``."""
    if isinstance(options.get("filter", ""), str):
        return None
    response = small(options.pop("filter"), "filter", "biufc")
    if response.ndim != 1:
        raise TypeError("filter must be a name, or a response with one dimension")
    return [complex(value) for value in response.tolist()]


def filter_arguments(options: dict[str, Any]) -> tuple[list[complex] | None, bool, Encoded]:
    """The response, whether to repair, and the remaining options, as the native code takes them."""
    response = take_response(options)
    repair = bool(_geometry.switch(options, "repair"))
    return response, repair, encode(options)


def only(options: dict[str, Any], known: type) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in known.__annotations__}


def method_of(options: dict[str, Any]) -> str:
    return str(options.get("method")).strip().lower()


def own_slices_of(
    bands: list[tuple[Floats, list[int]]],
    run: Callable[[Native, Native], object],
    shape: tuple[int, int],
    out: Array | None,
) -> Array:
    """Reconstructs each band whole, since its slices depend on each other, and keeps the scan's own."""
    volumes = (
        Input.real(band, "the scan").transform(run, (len(band), *shape), None)[own] for band, own in bands
    )
    slices = np.concatenate(list(volumes))
    if out is None:
        return slices
    target = as_output(out, slices.shape, slices.dtype)
    if not isinstance(target, np.ndarray):
        raise TypeError("with method='tv' and only some rows of a scan, out must be on the host")
    target[...] = slices
    return out


def plan_arguments(
    shape: tuple[int, ...],
    angles: ArrayLike | None,
    center: float | str | None,
    options: dict[str, Any],
    slices: int | None = None,
) -> tuple[Any, ...]:
    """All that decides a native plan, as plain values that no caller can change afterwards."""
    rows, sinogram_shape = _geometry.count_and_pair(shape)
    needs_rows = _geometry.needs_all_rows(options)
    extras = _geometry.take_extras(angles, options)
    extras.rows = rows if needs_rows else None
    # Any other plan serves every number of slices.
    if method_of(options) == "auto":
        extras.slices = slices
    arguments = filter_arguments(options | {"center": center})
    return sinogram_shape, extras, *arguments


def line_integrals(sinogram: Array, layout: str | None = None) -> Input:
    """A scan is normalised first."""
    if isinstance(sinogram, Scan):
        return Input.real(sinogram.correct(), "the scan")
    return Input.real(sinogram, "the sinogram", layout)


class Reconstructor:
    """Reconstructs any number of sinograms of one geometry. Threads may share it.

    Args:
        shape: ``(views, columns)`` of a sinogram. For a cone or laminography, ``(rows, views, columns)``.
        angles: One for each view, in radians. By default a half turn without its end point, or
            with ``half_tomo`` a full turn with it.
        center: The column of the rotation axis. By default ``(columns - 1) / 2``.
        **options: Those of ``sinoray recon``, such as ``filter="hann"``, ``method="fourier"``,
            ``pixel_size="1.3um"``, ``roi=((x0, x1), (y0, y1))`` or ``range=360`` (degrees).
            ``docs/python.md`` lists them.
    """

    __module__ = "sinoray"

    def __init__(
        self,
        shape: tuple[int, int] | tuple[int, int, int],
        angles: ArrayLike | None = None,
        center: float | None = None,
        **options: Unpack[Reconstructing],
    ) -> None:
        chosen = given(options, Reconstructing)
        self._layout = check_layout(chosen.pop("layout", None))
        self._plan = PerProcess(_native.Plan, *plan_arguments(shape, angles, center, chosen))

    @property
    def sinogram_shape(self) -> tuple[int, int]:
        """Views and columns."""
        return self._plan.get().geometry.sinogram_shape

    @property
    def slice_shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self._plan.get().geometry.slice_shape

    @property
    def angles(self) -> NDArray[np.float64]:
        """The angle of each view, in radians."""
        return np.array(self._plan.get().geometry.angles)

    @property
    def center(self) -> float:
        """The column of the rotation axis."""
        return self._plan.get().geometry.center

    @property
    def unit(self) -> str:
        """``1/pixel``, or ``1/cm`` with a pixel size."""
        return self._plan.get().geometry.unit

    @property
    def backend(self) -> str:
        """``cpu`` or ``cuda``."""
        return "cuda" if self._plan.get().gpus else "cpu"

    @property
    def method(self) -> str:
        """Such as ``fbp`` or ``tv``. With ``method="auto"``, it is the faster one for long stacks."""
        return self._plan.get().method

    @overload
    def __call__(self, sinogram: OnHost | Scan, out: None = None) -> Floats: ...
    @overload
    def __call__(self, sinogram: Other, out: None = None) -> Other | DeviceArray | Floats: ...
    @overload
    def __call__(self, sinogram: object, out: Out) -> Out: ...
    def __call__(self, sinogram: Array, out: Array | None = None) -> Array:
        """Reconstructs ``views × columns``, or a stack of ``slices × views × columns``.

        A stack is many times faster than its slices one by one. Returns float32 ``rows × columns``
        or ``slices × rows × columns``, in ``out`` if that is given.
        """
        plan = self._plan.get()
        stack = line_integrals(sinogram, self._layout).expect(self.sinogram_shape, "sinogram")
        shape = (plan.outputs_of(stack.batch.shape[0]), *self.slice_shape)
        return stack.transform(lambda source, target: plan.run(source, target, Listener()), shape, out)

    def __repr__(self) -> str:
        return f"Reconstructor({self.sinogram_shape} to {self.slice_shape} on {self.backend})"


@overload
def fbp(
    sinogram: Scan,
    angles: ArrayLike | None = None,
    center: float | Literal["auto"] | None = None,
    *,
    out: None = None,
    **options: Unpack[ScanReconstructing],
) -> Floats: ...
@overload
def fbp(
    sinogram: OnHost,
    angles: ArrayLike | None = None,
    center: float | Literal["auto"] | None = None,
    *,
    out: None = None,
    **options: Unpack[Reconstructing],
) -> Floats: ...
@overload
def fbp(
    sinogram: Other,
    angles: ArrayLike | None = None,
    center: float | Literal["auto"] | None = None,
    *,
    out: None = None,
    **options: Unpack[Reconstructing],
) -> Other | DeviceArray | Floats: ...
@overload
def fbp(
    sinogram: object,
    angles: ArrayLike | None = None,
    center: float | Literal["auto"] | None = None,
    *,
    out: Out,
    **options: Unpack[ScanReconstructing],
) -> Out: ...
def fbp(
    sinogram: Array,
    angles: ArrayLike | None = None,
    center: float | Literal["auto"] | None = None,
    *,
    out: Array | None = None,
    **options: Unpack[ScanReconstructing],
) -> Array:
    """Reconstructs a sinogram, ``views × columns``, or a stack, ``slices × views × columns``.

    The arguments are those of :class:`Reconstructor`, and ``center="auto"`` finds the axis. Returns
    float32 ``rows × columns`` or ``slices × rows × columns``, in attenuation per pixel, or per
    centimetre with a ``pixel_size``.

    With ``beam="cone"``, ``lamino`` or ``vectors``, the stack is the whole detector, and the result a volume.

    A :class:`Scan` gives what ``sinoray recon`` gives: it takes the options of :func:`correct` too,
    brings its own angles, beam, pixel size and half-tomo, and by default has its axis found.

    The plan is kept for the next call with the same arguments; see :func:`free_plans`.
    """
    finds_center = isinstance(center, str) and center == "auto"
    noise = None
    bands = []
    if isinstance(sinogram, Scan):
        chosen = given(options, ScanReconstructing)
        own_angles = radians_of_scan(sinogram, angles, chosen)
        wanted = only(chosen, Cleaning) | only(chosen, Turning) | {"center": center}
        if _geometry.needs_all_rows(sinogram._rays(chosen) | chosen) and not sinogram._has_all_rows():
            raise ValueError(
                "a cone or laminography needs all rows of a scan; reconstruct(rows=...) makes some slices"
            )
        settled = sinogram._settled(wanted, own_angles)
        if method_of(chosen) == "tv":
            noise = sinogram._noise(settled | {"method": "tv"})
            bands = list(sinogram._corrected_bands(settled | {"method": "tv"}, own_angles))
        stack = Input.real(bands[0][0] if bands else sinogram._correct(settled, own_angles, None), "the scan")
        center = settled["center"]
        if center is None or isinstance(center, str):
            center = center_of_volume(sinogram, angles, chosen)
        angles = scan_angles(sinogram, angles, chosen)
        # The plan is told of the raw detector and the binning, as the command's is.
        defaults = {
            "pixel_size": sinogram._set_up().get("pixel_size"),
            "bin": chosen.get("bin"),
            "repair": True,
        }
        rays = sinogram._rays(settled)
        chosen = defaults | only(chosen, Reconstructing) | rays | {"layout": None} | sinogram._crop()
        shape = sinogram.sinograms.shape
    else:
        chosen = given(options, Reconstructing)
        stack = Input.real(sinogram, "the sinogram", chosen.pop("layout", None))
        finds_lamino = chosen.get("lamino") == "auto"
        if finds_center or finds_lamino:
            angles = _geometry.radians(angles, chosen.get("angle_unit"))
            chosen["angle_unit"] = "rad"
        if finds_lamino:
            found = settle_lamino(stack, angles, center, chosen)
            chosen["lamino"] = found["lamino"]
            center = found["center"]
        elif finds_center and "vectors" not in chosen:
            center = find_in(stack, angles, chosen)
        shape = stack.batch.shape
    if (gpu := stack.gpu(out)) is not None:
        chosen = {"gpus": gpu, "backend": "cuda"} | chosen
    slices = stack.batch.shape[0]
    arguments = plan_arguments(shape, angles, center, chosen, slices)

    def apply(plan: KeptPlan[_native.Plan]) -> Array:
        geometry = plan.native.geometry
        stack.expect(geometry.sinogram_shape, "sinogram")
        run = plan.run if noise is None else partial(plan.run_with_noise, noise)
        if bands:
            return own_slices_of(bands, run, geometry.slice_shape, out)
        return stack.transform(run, (plan.native.outputs_of(slices), *geometry.slice_shape), out)

    return with_kept_plan(_native.Plan, arguments, slices, apply)


@overload
def backproject(
    sinogram: Scan,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: None = None,
    **options: Unpack[ScanReconstructing],
) -> Floats: ...
@overload
def backproject(
    sinogram: OnHost,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: None = None,
    **options: Unpack[Reconstructing],
) -> Floats: ...
@overload
def backproject(
    sinogram: Other,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: None = None,
    **options: Unpack[Reconstructing],
) -> Other | DeviceArray | Floats: ...
@overload
def backproject(
    sinogram: object,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: Out,
    **options: Unpack[ScanReconstructing],
) -> Out: ...
def backproject(
    sinogram: Array,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: Array | None = None,
    **options: Unpack[ScanReconstructing],
) -> Array:
    """As :func:`fbp`, but for rows that are filtered already. Views keep their weights."""
    of_the_filter = sorted(given(options, ScanReconstructing).keys() & {"filter", "cutoff", "padding"})
    if of_the_filter:
        raise TypeError(f"backproject does not filter, so it takes no {of_the_filter[0]}")
    options["filter"] = "none"
    return fbp(sinogram, angles, center, out=out, **options)


@overload
def filter_sinogram(
    sinogram: OnHost | Scan, *, out: None = None, **options: Unpack[FilteringAlone]
) -> Floats: ...
@overload
def filter_sinogram(
    sinogram: Other, *, out: None = None, **options: Unpack[FilteringAlone]
) -> Other | DeviceArray | Floats: ...
@overload
def filter_sinogram(sinogram: object, *, out: Out, **options: Unpack[FilteringAlone]) -> Out: ...
def filter_sinogram(sinogram: Array, *, out: Array | None = None, **options: Unpack[FilteringAlone]) -> Array:
    """Filters the rows of ``views × columns`` or ``slices × views × columns``, into float32 of that shape.

    ``filter`` is a name, by default ``ramlak``, or a response at the frequencies of a real FFT of
    the padded row. ``cutoff`` is a fraction of the Nyquist frequency.
    """
    chosen = given(options, FilteringAlone)
    stack = line_integrals(sinogram)
    slices, views, columns = stack.batch.shape
    arguments = ((views, columns), stack.gpu(out), *filter_arguments(chosen))
    return with_kept_plan(
        _native.Filter, arguments, slices, lambda plan: stack.transform(plan.run, stack.batch.shape, out)
    )
