"""Forward projection and the non-uniform FFT."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _geometry, _native
from ._arrays import COMPLEX, Array, Input, small
from ._gpu import DeviceArray
from ._kept_plans import KeptPlan, with_kept_plan
from ._notes import Listener
from ._options import Projecting, Running, encode, given
from ._per_process import PerProcess
from ._reconstruction import line_integrals
from ._scan import Scan
from ._types import Complexes, Floats, OnHost, Other, Out

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator
    from typing_extensions import Unpack


def projector_arguments(
    shape: tuple[int, ...], angles: ArrayLike | None, center: float | None, options: dict[str, Any]
) -> tuple[Any, ...]:
    """All that decides a native projector, as plain values that no caller can change afterwards."""
    slices, options["size"] = _geometry.count_and_pair(shape)
    is_of_volume = _geometry.needs_all_rows(options)
    height = options.pop("height", None)
    if height is not None and not is_of_volume:
        raise ValueError("height: it needs a cone or laminography; otherwise each slice gives one row")
    if is_of_volume and slices is None:
        raise ValueError("a cone or laminography needs the shape (slices, rows, columns)")
    views = options.pop("views", None)
    width = options.pop("width", shape[-1])
    extras = _geometry.take_extras(angles, options)
    of_each_view = extras.vectors if extras.angles is None else extras.angles
    if views is None and of_each_view is None:
        raise TypeError("give the angles, or their number as views")
    sinogram_shape = _geometry.pair((len(of_each_view or ()) if views is None else views, width), "the shape")
    if is_of_volume:
        extras.depth = slices
        extras.rows = None if height is None else _geometry.pair((height, width), "the detector")[0]
    return sinogram_shape, extras, encode(options | {"center": center})


class Projector:
    """Projects any number of slices of one shape, which are centred on the axis. Threads may share it.

    Args:
        shape: ``(rows, columns)`` of a slice. For a cone or laminography, ``(slices, rows, columns)``.
        angles: One for each view, in radians. Without them, give ``views``, and ``range`` in
            degrees unless it is 180.
        center: The detector column of the rotation axis. By default the middle.
        **options: ``width``, the detector's columns, which by default are a slice's; ``pixel_size``,
            such as ``"1.3um"``, for values in 1/cm; ``axis_shifts``, ``backend``, ``gpus``, ``threads``,
            ``memory`` and ``gpu_memory``; the beam's options, or ``vectors``, with the detector's ``height``.
    """

    __module__ = "sinoray"

    def __init__(
        self,
        shape: tuple[int, int] | tuple[int, int, int],
        angles: ArrayLike | None = None,
        center: float | None = None,
        **options: Unpack[Projecting],
    ) -> None:
        arguments = projector_arguments(shape, angles, center, given(options, Projecting))
        self._plan = PerProcess(_native.Projector, *arguments)

    @property
    def slice_shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self._plan.get().geometry.slice_shape

    @property
    def sinogram_shape(self) -> tuple[int, int]:
        """Views and columns."""
        return self._plan.get().geometry.sinogram_shape

    @property
    def backend(self) -> str:
        """``cpu`` or ``cuda``."""
        return "cuda" if self._plan.get().gpus else "cpu"

    @overload
    def __call__(self, volume: OnHost, out: None = None) -> Floats: ...
    @overload
    def __call__(self, volume: Other, out: None = None) -> Other | DeviceArray | Floats: ...
    @overload
    def __call__(self, volume: object, out: Out) -> Out: ...
    def __call__(self, volume: Array, out: Array | None = None) -> Array:
        """Projects ``rows × columns`` to float32 ``views × columns``, or a stack of them to a stack."""
        slices = Input.real(volume, "the volume")
        count = slices.expect(self._plan.get().geometry.slice_shape, "slice").batch.shape[0]
        return slices.transform(
            lambda source, target: self._plan.get().run(source, target, Listener()),
            (self._plan.get().outputs_of(count), *self.sinogram_shape),
            out,
        )

    @overload
    def adjoint(self, sinogram: OnHost | Scan, out: None = None) -> Floats: ...
    @overload
    def adjoint(self, sinogram: Other, out: None = None) -> Other | DeviceArray | Floats: ...
    @overload
    def adjoint(self, sinogram: object, out: Out) -> Out: ...
    def adjoint(self, sinogram: Array, out: Array | None = None) -> Array:
        """The exact transpose of projection. Unlike :func:`backproject`, it gives the views no weights."""
        stack = line_integrals(sinogram).expect(self.sinogram_shape, "sinogram")
        return stack.transform(
            lambda source, target: self._plan.get().adjoint(source, target, Listener()),
            (stack.batch.shape[0], *self.slice_shape),
            out,
        )

    def as_linear_operator(self) -> LinearOperator:
        """The pair for SciPy's solvers, from one flattened slice to one flattened sinogram."""
        from scipy.sparse.linalg import LinearOperator

        def on_columns(apply: Callable[[Array], Array], shape: tuple[int, int]) -> Callable[[Array], Array]:
            return lambda columns: apply(columns.T.reshape(-1, *shape)).reshape(columns[0].size, -1).T

        forward = on_columns(self, self.slice_shape)
        adjoint = on_columns(self.adjoint, self.sinogram_shape)
        shape = (math.prod(self.sinogram_shape), math.prod(self.slice_shape))
        return LinearOperator(shape, forward, adjoint, matmat=forward, rmatmat=adjoint, dtype=np.float32)


@overload
def project(
    volume: OnHost,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: None = None,
    **options: Unpack[Projecting],
) -> Floats: ...
@overload
def project(
    volume: Other,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: None = None,
    **options: Unpack[Projecting],
) -> Other | DeviceArray | Floats: ...
@overload
def project(
    volume: object,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: Out,
    **options: Unpack[Projecting],
) -> Out: ...
def project(
    volume: Array,
    angles: ArrayLike | None = None,
    center: float | None = None,
    *,
    out: Array | None = None,
    **options: Unpack[Projecting],
) -> Array:
    """Returns the line integrals through a slice or a volume, as ``[slices ×] views × columns``.

    The arguments are those of :class:`Projector`.
    :func:`fbp` with those angles, centre and pixel size undoes it.
    """
    slices = Input.real(volume, "the volume")
    chosen = given(options, Projecting)
    if (gpu := slices.gpu(out)) is not None:
        chosen = {"gpus": gpu, "backend": "cuda"} | chosen
    count = slices.batch.shape[0]

    def apply(plan: KeptPlan[_native.Projector]) -> Array:
        return slices.transform(
            plan.run, (plan.native.outputs_of(count), *plan.native.geometry.sinogram_shape), out
        )

    arguments = projector_arguments(slices.batch.shape, angles, center, chosen)
    return with_kept_plan(_native.Projector, arguments, count, apply)


class Nufft:
    """Two-dimensional transforms between images and samples at any frequencies. Threads may share it.

    With ``(y, x)`` counted from pixel ``(rows // 2, columns // 2)``, and without normalisation::

        forward:  samples[j]  = Σ image[y, x] · exp(−2πi·(v[j]·y + u[j]·x))
        adjoint:  image[y, x] = Σ weights[j] · samples[j] · exp(+2πi·(v[j]·y + u[j]·x))

    Args:
        shape: ``(rows, columns)`` of an image.
        positions: ``samples × 2``: ``(v, u)`` in cycles a pixel, from -0.5 to 0.5.
        tolerance: The error allowed in each term, from 1e-2 to 1e-5.
        weights: A density weight for each sample, which only the adjoint uses.
    """

    __module__ = "sinoray"

    def __init__(
        self,
        shape: tuple[int, int],
        positions: ArrayLike,
        *,
        tolerance: float = 1e-4,
        weights: ArrayLike | None = None,
        **options: Unpack[Running],
    ) -> None:
        places = small(positions, "positions").astype(np.float64)
        factors: Any = None if weights is None else small(weights, "weights").astype(np.float32)
        if places.ndim != 2 or (factors is not None and factors.ndim != 1):
            raise ValueError("expected the positions as samples × 2, and the weights in one dimension")
        self._shape = _geometry.pair(shape, "the shape")
        self._samples = len(places)
        encoded = encode(given(options, Running))
        self._plan = PerProcess(_native.Nufft, self._shape, places, tolerance, factors, encoded)

    @property
    def backend(self) -> str:
        """``cpu`` or ``cuda``."""
        return "cuda" if self._plan.get().gpus else "cpu"

    @overload
    def forward(self, images: OnHost, out: None = None) -> Complexes: ...
    @overload
    def forward(self, images: Other, out: None = None) -> Other | DeviceArray | Complexes: ...
    @overload
    def forward(self, images: object, out: Out) -> Out: ...
    def forward(self, images: Array, out: Array | None = None) -> Array:
        """From ``[batch ×] rows × columns`` to complex64 ``[batch ×] samples``."""
        source = Input.complex(images, "the images", 2).expect(self._shape, "image")
        return source.transform(
            self._plan.get().forward, (source.batch.shape[0], self._samples), out, COMPLEX
        )

    @overload
    def adjoint(self, samples: OnHost, out: None = None) -> Complexes: ...
    @overload
    def adjoint(self, samples: Other, out: None = None) -> Other | DeviceArray | Complexes: ...
    @overload
    def adjoint(self, samples: object, out: Out) -> Out: ...
    def adjoint(self, samples: Array, out: Array | None = None) -> Array:
        """From ``[batch ×] samples`` to complex64 ``[batch ×] rows × columns``."""
        source = Input.complex(samples, "the samples", 1).expect((self._samples,), "row of samples")
        return source.transform(self._plan.get().adjoint, (source.batch.shape[0], *self._shape), out, COMPLEX)
