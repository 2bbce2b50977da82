"""Tomographic reconstruction, on an NVIDIA GPU if there is one and else on the CPU.

A sinogram is ``views × columns`` of line integrals, a stack is ``slices × views × columns``, and a
volume is ``slices × rows × columns``. Angles are in radians. The centre is the detector column of
the rotation axis, the middle of the first column being 0.

Arrays may be of any real type, order and strides, and are never modified. CuPy and PyTorch arrays
stay on their GPU, and results are of the same kind. Options have the names of the ``sinoray``
command's flags, with underscores.
"""

from . import _native, nabu
from ._center import find_center
from ._corrections import correct
from ._doctor import Alignment, Diagnosis, Finding, Sweep, Trial, check, find_alignment, sweep
from ._files import Batch, BatchScan, Summary, batch, merge, reconstruct
from ._fourier import Nufft, Projector, project
from ._gpu import DeviceArray
from ._kept_plans import free_plans
from ._notes import SinorayWarning
from ._reconstruction import Reconstructor, backproject, fbp, filter_sinogram
from ._scan import Scan, read_scan
from ._view import Viewer, view

__version__ = _native.VERSION

__all__ = [
    "Alignment",
    "Batch",
    "BatchScan",
    "DeviceArray",
    "Diagnosis",
    "Finding",
    "Nufft",
    "Projector",
    "Reconstructor",
    "Scan",
    "SinorayWarning",
    "Summary",
    "Sweep",
    "Trial",
    "Viewer",
    "backproject",
    "batch",
    "check",
    "correct",
    "fbp",
    "filter_sinogram",
    "find_alignment",
    "find_center",
    "free_plans",
    "merge",
    "nabu",
    "project",
    "read_scan",
    "reconstruct",
    "sweep",
    "view",
]
