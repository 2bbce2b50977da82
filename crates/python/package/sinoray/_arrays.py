"""Brings the input and the output of a call to one place, in a form that the native code takes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _gpu
from ._gpu import OnGpu
from ._kept_plans import making_room
from ._notes import warn

#: A NumPy, CuPy or PyTorch array, or anything that can be converted to or shared like one.
Array: TypeAlias = Any
Native: TypeAlias = NDArray[Any] | OnGpu

REAL = np.dtype(np.float32)
COMPLEX = np.dtype(np.complex64)


def detached(array: Array) -> Array:
    return array.detach().resolve_conj().resolve_neg() if _gpu.is_of(array, "torch", "Tensor") else array


def on_host(array: Array, name: str, kinds: str = "biuf") -> NDArray[Any]:
    """A view of the array, or a copy where its byte order, alignment or type needs one."""
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.nan, array.data)
    host = np.asarray(detached(array))
    if host.dtype.kind not in kinds:
        raise TypeError(f"{name} must hold {'' if 'c' in kinds else 'real '}numbers, but holds {host.dtype}")
    if host.dtype.kind == "b":
        return host.view(np.uint8)
    if host.dtype.kind == "f" and host.dtype.itemsize > 8:
        return host.astype(np.float64)
    if host.dtype.isnative and host.flags.aligned and not any(step % host.itemsize for step in host.strides):
        return host
    return host.astype(host.dtype.newbyteorder("="), order="C")


def small(array: Array, name: str, kinds: str = "biuf") -> NDArray[Any]:
    """An array that is needed on the host, wherever it is."""
    if _gpu.is_of(array, "torch", "Tensor"):
        array = array.cpu()
    elif _gpu.is_of(array, "cupy", "ndarray") or isinstance(array, _gpu.DeviceArray):
        array = array.get()
    elif hasattr(array, "__cuda_array_interface__") and not hasattr(array, "__array__"):
        raise TypeError(f"{name} must be on the host, or an array of CuPy or PyTorch")
    return on_host(array, name, kinds)


def check_layout(layout: str | None) -> str | None:
    if layout not in (None, "sinograms", "projections"):
        raise ValueError(f"layout: expected sinograms or projections, but it is {layout!r}")
    return layout


def as_batch(array: Native) -> Native:
    return array.as_batch() if isinstance(array, OnGpu) else array[np.newaxis]


@dataclass(frozen=True)
class Input:
    """A call's input, always with an axis for the batch."""

    original: Array
    batch: Native
    single: bool

    @classmethod
    def real(cls, array: Array, name: str, layout: str | None = None) -> Input:
        check_layout(layout)
        borrowed = _gpu.borrow(detached(array))
        if borrowed is not None and borrowed.dtype.kind == "c":
            raise TypeError(f"{name} must hold real numbers, but holds {borrowed.dtype}")
        native = borrowed or on_host(array, name)
        return cls._of(
            array, native.swapaxes(0, 1) if layout == "projections" and native.ndim == 3 else native, name, 2
        )

    @classmethod
    def complex(cls, array: Array, name: str, dimensions: int) -> Input:
        borrowed = _gpu.borrow(detached(array))
        if borrowed is not None and not (borrowed.dtype == COMPLEX and borrowed.is_contiguous):
            raise TypeError(f"on a GPU, {name} must be contiguous complex64")
        return cls._of(
            array, borrowed or on_host(array, name, "biufc").astype(COMPLEX, copy=False), name, dimensions
        )

    @classmethod
    def _of(cls, original: Array, native: Native, name: str, dimensions: int) -> Input:
        if native.ndim not in (dimensions, dimensions + 1):
            raise ValueError(
                f"{name} must have {dimensions} or {dimensions + 1} dimensions, but has shape {native.shape}"
            )
        _gpu.check_not_empty(native.shape)
        if (
            _gpu.is_of(original, "torch", "Tensor")
            and original.requires_grad
            and sys.modules["torch"].is_grad_enabled()
        ):
            warn(
                f"no gradient flows through this call; use sinoray.torch, or detach {name}",
                "gradient-dropped",
            )
        return cls(
            original, as_batch(native) if native.ndim == dimensions else native, native.ndim == dimensions
        )

    def expect(self, shape: tuple[int, ...], name: str) -> Input:
        if self.batch.shape[1:] != shape:
            raise ValueError(
                f"expected each {name} to have shape {shape}, but it has shape {self.batch.shape[1:]}"
            )
        return self

    def gpu(self, out: Array | None) -> int | None:
        """The GPU that the data of this call is on, if any."""
        place = self.batch if isinstance(self.batch, OnGpu) or out is None else _gpu.borrow(detached(out))
        return place.gpu if isinstance(place, OnGpu) else None

    def transform(
        self,
        work: Callable[[Native, Native], object],
        shape: tuple[int, ...],
        out: Array | None,
        dtype: np.dtype[Any] = REAL,
    ) -> Array:
        """Calls ``work(input, output)`` for a batch of results of this shape, and returns them."""
        return making_room(lambda: self._transform(work, shape, out, dtype))

    def _transform(
        self,
        work: Callable[[Native, Native], object],
        shape: tuple[int, ...],
        out: Array | None,
        dtype: np.dtype[Any],
    ) -> Array:
        source = self.batch
        shape = shape[1:] if self.single else shape
        if out is None:
            on_gpu = isinstance(source, OnGpu) and source
            out = (
                _gpu.empty_like(self.original, shape, dtype, on_gpu.gpu) if on_gpu else np.empty(shape, dtype)
            )
        target = as_output(out, shape, dtype)
        if isinstance(source, OnGpu) and not isinstance(target, OnGpu):
            target[...] = self._transform(
                work, (1, *shape) if self.single else shape, _gpu.DeviceArray(shape, dtype, source.gpu), dtype
            ).get()
            return out
        if isinstance(target, OnGpu) and not isinstance(source, OnGpu):
            source = _gpu.upload(source, target.gpu)
        if overlap(source, target):
            raise ValueError("out must not share memory with the input")
        work(source, as_batch(target) if self.single else target)
        return out


def overlap(first: Native, second: Native) -> bool:
    if isinstance(first, OnGpu) and isinstance(second, OnGpu):
        return first.bounds()[0] < second.bounds()[1] and second.bounds()[0] < first.bounds()[1]
    return bool(np.shares_memory(first, second))


def as_output(out: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Native:
    if _gpu.is_of(out, "torch", "Tensor") and (out.is_conj() or out.is_neg()):
        raise ValueError("out must not be a conjugated or negated view, since a copy of it would be written")
    target = _gpu.borrow(detached(out))
    if target is None and not (isinstance(out, np.ndarray) or _gpu.is_of(out, "torch", "Tensor")):
        raise TypeError(f"out must be an array, but it is a {type(out).__name__}")
    native: Native = target or np.asarray(detached(out))
    if native.dtype != dtype:
        raise TypeError(f"out must hold {dtype}, but holds {native.dtype}")
    if native.shape != shape:
        raise ValueError(f"expected out to have shape {shape}, but it has shape {native.shape}")
    if isinstance(native, OnGpu):
        if not (native.writeable and native.is_contiguous):
            raise ValueError("on a GPU, out must be writeable and contiguous")
    elif not (native.flags.writeable and native.flags.aligned and has_distinct_elements(native)):
        raise ValueError("out must be writeable and aligned, and its elements must not overlap")
    return native


def has_distinct_elements(array: NDArray[Any]) -> bool:
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and (stride < extent or stride % array.itemsize):
            return False
        extent += stride * (length - 1)
    return True
