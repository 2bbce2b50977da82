from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import Native
from ._geometry import Extras
from ._normalising import Origin
from ._notes import Listener
from ._options import Encoded, PathLike

_Options: TypeAlias = Encoded
_Response: TypeAlias = list[complex] | None
#: The memory that a plan holds after a call, on the host and on all its GPUs.
_HeldBytes: TypeAlias = tuple[int, int]

VERSION: str

class OptionRow:
    name: str
    kind: str
    separator: str
    value_name: str
    calls: list[str]

class Geometry:
    def __init__(self, shape: tuple[int, int], extras: Extras, options: _Options) -> None: ...
    sinogram_shape: tuple[int, int]
    slice_shape: tuple[int, int]
    angles: list[float]
    center: float
    unit: str

class Plan:
    geometry: Geometry
    method: str
    gpus: list[int]
    def __init__(
        self,
        shape: tuple[int, int],
        extras: Extras,
        response: _Response,
        repair: bool,
        options: _Options,
        listener: Listener,
    ) -> None: ...
    def outputs_of(self, inputs: int) -> int: ...
    def run(self, input: Native, output: Native, listener: Listener) -> _HeldBytes: ...
    def run_with_noise(
        self, input: Native, output: Native, noise: Noise, listener: Listener
    ) -> _HeldBytes: ...

class Noise: ...

class GpuPair:
    def __init__(self, geometry: Geometry, gpu: int) -> None: ...
    def enqueue(
        self, is_adjoint: bool, input: tuple[int, int], output: tuple[int, int], stream: int
    ) -> None: ...

class Projector:
    geometry: Geometry
    gpus: list[int]
    def __init__(
        self, shape: tuple[int, int], extras: Extras, options: _Options, listener: Listener
    ) -> None: ...
    def run(self, input: Native, output: Native, listener: Listener) -> _HeldBytes: ...
    def outputs_of(self, inputs: int) -> int: ...
    def adjoint(self, input: Native, output: Native, listener: Listener) -> _HeldBytes: ...
    @staticmethod
    def on_cpu(geometry: Geometry) -> Projector: ...

class Filter:
    def __init__(
        self,
        shape: tuple[int, int],
        gpu: int | None,
        response: _Response,
        repair: bool,
        options: _Options,
        listener: Listener,
    ) -> None: ...
    def run(self, input: Native, output: Native, listener: Listener) -> _HeldBytes: ...

class Nufft:
    gpus: list[int]
    def __init__(
        self,
        shape: tuple[int, int],
        positions: NDArray[np.float64],
        tolerance: float,
        weights: NDArray[np.float32] | None,
        options: _Options,
        listener: Listener,
    ) -> None: ...
    def forward(self, images: Native, samples: Native) -> None: ...
    def adjoint(self, samples: Native, images: Native) -> None: ...

class Series:
    def __init__(self, frames: NDArray[Any], median: bool, position: float, first_number: int) -> None: ...

class Correction:
    shape: tuple[int, int, int]
    def __init__(
        self,
        raw: Native,
        flats: list[Series],
        darks: list[Series],
        origin: Origin,
        options: _Options,
        listener: Listener,
    ) -> None: ...
    def run(self, raw: Native, output: Native, listener: Listener) -> _HeldBytes: ...

class GpuMemory:
    address: int
    def __init__(self, gpu: int, bytes: int) -> None: ...
    def upload(self, bytes: NDArray[np.uint8]) -> None: ...
    def download(self, bytes: NDArray[np.uint8]) -> None: ...
    def to_dlpack(self, shape: Sequence[int], code: int, bits: int) -> object: ...

class Viewer:
    url: str
    def __init__(
        self,
        input: PathLike | None,
        options: _Options,
        given: tuple[IPv4Address | IPv6Address, int, bool, int | None],
        listener: Listener,
    ) -> None: ...
    def feed(self, frame: Native, kind: str, angle: float | None) -> None: ...
    def finish(self) -> None: ...
    def close(self) -> None: ...

def bands(
    detector_shape: tuple[int, int, int], rows: list[int], options: _Options
) -> list[tuple[int, int, list[int]]]: ...
def check(
    input: PathLike, report: PathLike | None, config: PathLike | None, options: _Options, listener: Listener
) -> dict[str, Any]: ...
def command(arguments: list[str]) -> int: ...
def find_center(
    sinograms: Native, angles: list[float] | None, options: _Options, listener: Listener
) -> float: ...
def find_center_of_file(input: PathLike, options: _Options, listener: Listener) -> float: ...
def gpu_holding(address: int) -> int: ...
def merge(output: PathLike, overwrite: bool, listener: Listener) -> tuple[int, int, int]: ...
def open_beam(middle_row: Native, listener: Listener) -> float: ...
def batch(
    inputs: list[PathLike],
    options: _Options,
    given: tuple[bool, PathLike | None, PathLike | None],
    listener: Listener,
) -> tuple[list[dict[str, Any]], Path, Path]: ...
def option_table() -> list[OptionRow]: ...
def read_dlpack(capsule: object) -> tuple[int, list[int], list[int] | None, tuple[int, int, int]]: ...
def read_scan(input: PathLike, options: _Options, listener: Listener) -> dict[str, Any]: ...
def reconstruct(input: PathLike, options: _Options, listener: Listener) -> dict[str, Any]: ...
def settle(
    sinograms: Native, angles: list[float] | None, options: _Options, listener: Listener
) -> dict[str, Any]: ...
def settle_file(input: PathLike, options: _Options, listener: Listener) -> dict[str, Any]: ...
def sweep(
    input: PathLike, name: str, values: list[str], options: _Options, listener: Listener
) -> tuple[list[tuple[str, Path, float]], Path, Path]: ...
def sweep_values(text: str) -> list[str]: ...
def wait_for_writer(gpu: int, address: int, stream: int | None) -> None: ...
def noise(integrals: Native, options: _Options, listener: Listener) -> Noise | None: ...
def noise_of_file(input: PathLike, options: _Options, listener: Listener) -> Noise | None: ...
def fbp_factors(
    shape: tuple[int, int], extras: Extras, response: _Response, options: _Options
) -> dict[str, Any]: ...
