"""Write results.npz: ASTRA's SIRT and CGLS on the CPU, for a small sinogram. It needs astra-toolbox."""

import sys
from pathlib import Path

import astra
import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "benches"))
from discs import Floats, discs, half_turn  # noqa: E402

SIDE = 64
angles = half_turn(48)
_, sinogram = discs(SIDE, angles)
grid = astra.create_vol_geom(SIDE, SIDE)
scan = astra.create_proj_geom("parallel", 1.0, SIDE, angles)


def solve(method: str, iterations: int, is_positive: bool, projector: str) -> Floats:
    config = astra.astra_dict(method.upper())
    config["ProjectorId"] = astra.create_projector(projector, scan, grid)
    config["ProjectionDataId"] = astra.data2d.create("-sino", scan, sinogram)
    config["ReconstructionDataId"] = astra.data2d.create("-vol", grid, 0)
    config["option"] = {"MinConstraint": 0} if is_positive else {}
    astra.algorithm.run(astra.algorithm.create(config), iterations)
    return astra.data2d.get(config["ReconstructionDataId"])


results = {"sinogram": sinogram}
for case in [("sirt", 5, False), ("sirt", 50, True), ("cgls", 3, False), ("cgls", 6, False)]:
    results[f"{case[0]}_{case[1]}"] = np.stack([solve(*case, projector) for projector in ("strip", "line")])
np.savez_compressed(HERE / "results.npz", **results)
