"""Projection, its adjoint and FBP as differentiable PyTorch modules.

They take tensors with any leading axes, compute in float32, and return float32 on the same device. On a GPU
they only queue work on PyTorch's current stream, so they cannot refuse a value that is not finite: it spoils
its own slice and one beside it. On the CPU such a value is an error.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from . import _cufft, _geometry, _native
from ._fourier import projector_arguments
from ._kept_plans import making_room
from ._notes import Listener, warn
from ._options import TorchProjecting, TorchReconstructing, encode, given
from ._reconstruction import take_response

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["FBP", "Adjoint", "Projection"]


class Pair:
    """Projection and its transpose, with a plan for each device that has used them."""

    def __init__(self, arguments: tuple[Any, ...], *, of_filtered_rows: bool = False) -> None:
        self.arguments = arguments
        self.of_filtered_rows = of_filtered_rows
        # A forked process cannot use its parent's plans, so each has its own.
        self.plans: dict[tuple[int, int | None], Any] = {}
        geometry = self.geometry()
        self.slice_shape = geometry.slice_shape
        self.sinogram_shape = geometry.sinogram_shape

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"plans": {}}

    def geometry(self) -> _native.Geometry:
        if self.of_filtered_rows:
            geometry: _native.Geometry = _native.fbp_factors(*self.arguments)["geometry"]
            return geometry
        return _native.Geometry(*self.arguments)

    def plan(self, gpu: int | None) -> Any:
        key = (os.getpid(), gpu)
        if key not in self.plans and gpu is None:
            self.plans[key] = _native.Projector.on_cpu(self.geometry())
        elif key not in self.plans and gpu is not None:
            _cufft.load_from_wheel()
            self.plans[key] = making_room(lambda: _native.GpuPair(self.geometry(), gpu))
        return self.plans[key]

    def run(self, values: Tensor, is_adjoint: bool) -> Tensor:
        """The values are float32, and have the right shape."""
        shape = self.slice_shape if is_adjoint else self.sinogram_shape
        source = values.detach().resolve_neg().contiguous()
        target = source.new_empty((*source.shape[:-2], *shape))
        if target.numel() == 0:
            return target
        if source.is_cuda:
            stream = torch.cuda.current_stream(source.device).cuda_stream
            places = [(tensor.data_ptr(), tensor.numel()) for tensor in (source, target)]
            self.plan(source.device.index).enqueue(is_adjoint, *places, stream)
        else:
            plan = self.plan(None)
            stacks = [tensor.view(-1, *tensor.shape[-2:]).numpy() for tensor in (source, target)]
            (plan.adjoint if is_adjoint else plan.run)(*stacks, Listener())
        return target


class Linear(torch.autograd.Function):  # type: ignore[misc]
    """Either way of a pair. Its gradient is the other way, and so can be differentiated again."""

    @staticmethod
    def forward(context: Any, values: Tensor, pair: Pair, is_adjoint: bool) -> Tensor:
        context.pair = pair
        context.is_adjoint = is_adjoint
        return pair.run(values, is_adjoint)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Linear.apply(gradient.float(), context.pair, not context.is_adjoint), None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: None) -> Tensor:
        return Linear.apply(tangent.float(), context.pair, context.is_adjoint)


def checked(values: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    if not isinstance(values, Tensor) or values.is_complex():
        raise TypeError(f"the {name} must be a tensor of real numbers")
    if tuple(values.shape[-2:]) != shape:
        raise ValueError(
            f"expected the last axes of the {name} to be {shape}, but it is {tuple(values.shape)}"
        )
    if values.device.type not in ("cpu", "cuda"):
        raise TypeError(f"the {name} must be on the CPU or an NVIDIA GPU, but it is on {values.device}")
    return values.float()


def warn_of_learned_angles(angles: object) -> None:
    if isinstance(angles, Tensor) and angles.requires_grad:
        warn("no gradient flows to the angles; detach them", "gradient-dropped")


class OfProjector(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self,
        shape: tuple[int, int],
        angles: ArrayLike | None = None,
        center: float | None = None,
        **options: Unpack[TorchProjecting],
    ) -> None:
        super().__init__()
        warn_of_learned_angles(angles)
        chosen = given(options, TorchProjecting) | {"backend": "cpu"}
        self._pair = Pair(projector_arguments(shape, angles, center, chosen))

    def extra_repr(self) -> str:
        return f"slices of {self._pair.slice_shape}, sinograms of {self._pair.sinogram_shape}"


class Projection(OfProjector):
    """From ``… × rows × columns`` to ``… × views × columns``, with the arguments of a ``Projector``."""

    def forward(self, volume: Tensor) -> Tensor:
        return Linear.apply(checked(volume, self._pair.slice_shape, "volume"), self._pair, False)

    def adjoint(self, sinogram: Tensor) -> Tensor:
        """What :class:`Adjoint` gives, from this module's own plans."""
        return Linear.apply(checked(sinogram, self._pair.sinogram_shape, "sinogram"), self._pair, True)


class Adjoint(OfProjector):
    """The exact transpose of the :class:`Projection` that has the same arguments."""

    def forward(self, sinogram: Tensor) -> Tensor:
        return Linear.apply(checked(sinogram, self._pair.sinogram_shape, "sinogram"), self._pair, True)


class FBP(torch.nn.Module):  # type: ignore[misc]
    """From ``… × views × columns`` to ``… × rows × columns``, as ``sinoray.fbp`` with ``method="fourier"``.

    The arguments are those of ``sinoray.Reconstructor``.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        angles: ArrayLike | None = None,
        center: float | None = None,
        **options: Unpack[TorchReconstructing],
    ) -> None:
        super().__init__()
        warn_of_learned_angles(angles)
        chosen = given(options, TorchReconstructing) | {"center": center, "backend": "cpu"}
        self._shape = _geometry.pair(shape, "the shape")
        extras = _geometry.take_extras(angles, chosen)
        response = take_response(chosen)
        arguments = (self._shape, extras, response, encode(chosen))
        self._pair = Pair(arguments, of_filtered_rows=True)
        factors = _native.fbp_factors(*arguments)
        # They are no buffers, since a model's half() must not round them.
        tables = {name: factors[name] for name in ("before", "sources", "response", "after")}
        self._arrays = {name: table for name, table in tables.items() if table is not None}
        if factors["clip"] is not None:
            self._fill, spans = factors["clip"]
            starts, ends = np.array(spans).T[:, :, None]
            columns = np.arange(self._pair.slice_shape[1])
            self._arrays["outside"] = (columns < starts) | (columns >= ends)
        self._tables: dict[torch.device, dict[str, Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": {}}

    def _tables_on(self, device: torch.device) -> dict[str, Tensor]:
        if device not in self._tables:
            # Tensors that are made in inference mode could never serve a gradient.
            with torch.inference_mode(False):
                self._tables[device] = {
                    name: torch.from_numpy(array).to(device) for name, array in self._arrays.items()
                }
        return self._tables[device]

    def forward(self, sinogram: Tensor) -> Tensor:
        values = checked(sinogram, self._shape, "sinogram")
        tables = self._tables_on(values.device)
        rows = torch.nn.functional.pad(values * tables["before"], (0, 1)).index_select(-1, tables["sources"])
        if "response" in tables and rows.numel() > 0:
            rows = torch.fft.irfft(torch.fft.rfft(rows) * tables["response"], rows.shape[-1], norm="forward")
        slices = Linear.apply(rows[..., : tables["after"].shape[1]] * tables["after"], self._pair, True)
        return slices.masked_fill(tables["outside"], self._fill) if "outside" in tables else slices

    def extra_repr(self) -> str:
        return f"sinograms of {self._shape}, slices of {self._pair.slice_shape}"
