"""Time fans, cones and laminography on a GPU, beside ASTRA, into benches/results/beams.json.

The standard cone is 1440 views of 1024² over a full turn, with the source 2048 pixels from the axis. The
standard plate is 1800 views of 1024 × 2048, inclined by 20°, to 256 slices. Their angles are uneven and their
central row is fractional, as in real scans. The cases from files need --folder, a tmpfs with 70 GB free.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import h5py
import numpy as np
import tifffile

import sinoray
from common import HERE, Row, binary, machine, save

WHITE = 50000

#: The line integrals through balls. Each is x, y, z, radius and density. A distance of 0 is a parallel beam.
TRACE = cupy.ElementwiseKernel(
    "float32 u, float32 v, float32 angle, float32 distance, float32 lean, raw float32 balls, int32 count",
    "float32 sum",
    """
    float c = cosf(angle), s = sinf(angle);
    float3 point = {u * c - v * sinf(lean) * s, -u * s - v * sinf(lean) * c, v * cosf(lean)};
    float3 ray = {cosf(lean) * s, cosf(lean) * c, sinf(lean)};
    if (distance > 0) ray = {point.x - distance * s, point.y - distance * c, point.z};
    float scale = rnorm3df(ray.x, ray.y, ray.z);
    sum = 0;
    for (int at = 0; at < 5 * count; at += 5) {
        float x = balls[at] - point.x, y = balls[at + 1] - point.y, z = balls[at + 2] - point.z;
        float along = (x * ray.x + y * ray.y + z * ray.z) * scale;
        float inside = balls[at + 3] * balls[at + 3] - (x * x + y * y + z * z - along * along);
        sum += 2 * balls[at + 4] * sqrtf(fmaxf(inside, 0));
    }
    """,
)


@dataclass
class SetUp:
    views: int
    rows: int
    columns: int
    distance: float = 0
    lamino: float = 0

    @property
    def angles(self) -> Any:
        steps = np.arange(self.views) + np.random.default_rng(0).uniform(-0.2, 0.2, self.views)
        return steps * 2 * np.pi / self.views

    @property
    def center(self) -> float:
        return self.columns / 2 + 2.8

    @property
    def options(self) -> Row:
        beam = {"beam": "cone", "source_distance": f"{self.distance}px"}
        return (beam if self.distance else {"lamino": self.lamino}) | {"center_row": self.rows / 2 + 1.3}

    def frames(self, angles: Any) -> Any:
        """Views × rows × columns of a ball that absorbs about 63%, with grains in it."""
        radius = 0.4 * min(self.rows, self.columns)
        random = np.random.default_rng(1)
        grains = np.c_[random.uniform(-0.5, 0.5, (40, 3)), random.uniform(0.02, 0.08, 40)] * radius
        balls = np.c_[np.r_[[[0, 0, 0, radius]], grains], np.full(41, 0.5 / radius)]
        u = cupy.arange(self.columns, dtype="f4") - np.float32(self.center)
        v = cupy.arange(self.rows, dtype="f4")[:, None] - np.float32(self.options["center_row"])
        turned = cupy.asarray(angles, "f4")[:, None, None]
        lean = np.radians(self.lamino)
        return TRACE(u, v, turned, self.distance, lean, cupy.asarray(balls, "f4"), len(balls))

    def sinograms(self) -> Any:
        return cupy.ascontiguousarray(self.frames(self.angles).swapaxes(0, 1))

    def vectors(self, depth: int) -> Any:
        """As ASTRA takes them, about the middle of so many slices."""
        sin, cos, up = np.sin(self.angles), np.cos(self.angles), np.tile([0.0, 0, 1], (self.views, 1))
        t, s = np.stack([cos, -sin, 0 * sin], 1), np.stack([sin, cos, 0 * sin], 1)
        lean, center_row = np.radians(self.lamino), self.options["center_row"]
        down = np.cos(lean) * up - np.sin(lean) * s
        middle = ((self.columns - 1) / 2 - self.center) * t + ((self.rows - 1) / 2 - center_row) * down
        if not self.distance:
            return np.hstack([np.cos(lean) * s + np.sin(lean) * up, middle, t, down])
        lift = ((depth - 1) / 2 - center_row) * up
        return np.hstack([self.distance * s - lift, middle - lift, t, down])

    def write(self, path: Path) -> None:
        with h5py.File(path, "w") as file:
            flat = np.full((1, self.rows, self.columns), WHITE, "u2")
            file["exchange/data_white"], file["exchange/data_dark"] = flat, 0 * flat
            file.create_dataset("exchange/theta", data=np.degrees(self.angles)).attrs["units"] = "degrees"
            data = file.create_dataset("exchange/data", (self.views, self.rows, self.columns), "u2")
            for first in range(0, self.views, 40):
                integrals = self.frames(self.angles[first : first + 40])
                data[first : first + 40] = (WHITE * cupy.exp(-integrals) + 0.5).astype("u2").get()
        cupy.get_default_memory_pool().free_all_blocks()


CONE = SetUp(1440, 1024, 1024, distance=2048)
PLATE = SetUp(1800, 1024, 2048, lamino=20)


def seconds(work: Callable[[], Any], runs: int = 3) -> float:
    """The shortest of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def astra_seconds(name: str, set_up: SetUp, scan: Any, volume: Any) -> float:
    import astra

    depth, rows, columns = volume.shape
    kind = "cone_vec" if set_up.distance else "parallel3d_vec"
    views = astra.create_proj_geom(kind, set_up.rows, set_up.columns, set_up.vectors(depth))
    config = astra.astra_dict(name)
    config["ProjectionDataId"] = astra.data3d.link("-sino", views, scan)
    linked = astra.data3d.link("-vol", astra.create_vol_geom(rows, columns, depth), volume)
    config["VolumeDataId" if name.startswith("FP") else "ReconstructionDataId"] = linked
    run, unfiltered, times = partial(astra.algorithm.run, astra.algorithm.create(config)), scan.copy(), []
    for _ in range(2):
        if not name.startswith("FP"):
            volume[:] = 0
        times.append(seconds(run, 1))
        # FDK filters a scan on the device in place.
        scan[:] = unfiltered
    astra.algorithm.clear()
    astra.data3d.clear()
    return min(times)


def row(case: str, took: float, updates: int, peer: float | None = None) -> Row:
    beside = {} if peer is None else {"astra_s": peer, "times_astra": peer / took}
    return {"case": case, "s": took, "giga_updates_a_second": updates / took / 1e9} | beside


def cone_rows() -> Iterator[Row]:
    scan, volume = CONE.sinograms(), cupy.zeros((1024,) * 3, "f4")
    updates = volume.size * CONE.views
    peer = astra_seconds("FDK_CUDA", CONE, scan, volume)
    theirs = volume[400:624:32, 200:-200, 200:-200].copy()
    general = sinoray.Reconstructor(scan.shape, CONE.angles, CONE.center, precision="f32", **CONE.options)
    yield row("cone, general kernel", seconds(partial(general, scan, volume), 2), updates, peer)
    del general
    plan = sinoray.Reconstructor(scan.shape, CONE.angles, CONE.center, **CONE.options)
    fast = row("cone", seconds(partial(plan, scan, volume)), updates, peer)
    difference = volume[400:624:32, 200:-200, 200:-200] - theirs
    yield fast | {"from_astra": float(cupy.linalg.norm(difference) / cupy.linalg.norm(theirs))}
    on_host = scan.get(), volume.get()
    peer = astra_seconds("FDK_CUDA", CONE, *on_host)
    yield row("cone, host to host", seconds(partial(plan, *on_host)), updates, peer)
    projector = sinoray.Projector(volume.shape, CONE.angles, CONE.center, **CONE.options)
    peer = astra_seconds("FP3D_CUDA", CONE, scan, volume)
    yield row("cone projection", seconds(partial(projector, volume, scan), 2), updates, peer)


def plate_rows() -> Iterator[Row]:
    scan, volume = PLATE.sinograms(), cupy.zeros((256, 2048, 2048), "f4")
    cupy.get_default_memory_pool().free_all_blocks()
    peer = astra_seconds("BP3D_CUDA", PLATE, scan, volume)
    plan = sinoray.Reconstructor(scan.shape, PLATE.angles, PLATE.center, depth=256, **PLATE.options)
    yield row("plate", seconds(partial(plan, scan, volume)), volume.size * PLATE.views, peer)


def fan_rows() -> Iterator[Row]:
    set_up = SetUp(1800, 256, 2048, distance=4096)
    scan, volume = set_up.sinograms(), cupy.zeros((256, 2048, 2048), "f4")
    beams: dict[str, Row] = {"parallel": {}, "fan": {"beam": "fan", "source_distance": "4096px"}}
    for kernel in (None, "tensor"):
        took = {}
        for name, beam in beams.items():
            plan = sinoray.Reconstructor((1800, 2048), set_up.angles, set_up.center, kernel=kernel, **beam)
            took[name] = seconds(partial(plan, scan, volume))
        times = {f"{name}_ms_a_slice": 1e3 * time / 256 for name, time in took.items()}
        yield {"case": f"fans, {kernel or 'default'} kernel", "ratio": took["fan"] / took["parallel"]} | times


def file_rows(program: str, set_up: SetUp, folder: Path, cases: dict[str, list[str]]) -> Iterator[Row]:
    """The whole process, with the centre found. The middle slice must show the ball's density."""
    scan, output = folder / "scan.h5", folder / "volume"
    set_up.write(scan)
    beam = [f"--{name.replace('_', '-')}={value}" for name, value in set_up.options.items()]
    density = 0.5 / (0.4 * min(set_up.rows, set_up.columns)) * np.cos(np.radians(set_up.lamino))
    for case, flags in cases.items():
        start = time.perf_counter()
        command = [program, "recon", str(scan), "-o", f"{output}/", "--json", *beam, *flags]
        said = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        took = time.perf_counter() - start
        slices = sorted(output.glob("slice_*.tif"))
        value = float(np.median(tifffile.imread(slices[len(slices) // 2])[900:1150, 900:1150]) / density)
        errors = {"center_error": said["center"] - set_up.center, "density": value}
        yield row(case, took, len(slices) * set_up.columns**2 * set_up.views) | errors
        shutil.rmtree(output)


def main() -> None:
    depths = {f"plate from files, {n} slices": ["--depth", str(n)] for n in (256, 1024, 2560)}
    small = ["--gpu-memory", "4G", "--memory", "4G"]
    spooled = {f"plate from files, {n} slices in 4 GiB": ["--depth", str(n), *small] for n in (256, 1024)}
    from_files: dict[str, tuple[SetUp, dict[str, list[str]]]] = {
        "cone-files": (SetUp(2880, 2048, 2048, distance=4096), {"2048³ cone from files": []}),
        "plate-files": (PLATE, depths),
        "plate-spooled": (PLATE, spooled),
        "full-files": (
            SetUp(1800, 2048, 2048, lamino=20),
            {"2048³ laminography from files": ["--depth", "2048"]},
        ),
    }
    in_memory = {"cone": cone_rows, "plate": plate_rows, "fans": fan_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(in_memory | from_files)} (all)")
    parser.add_argument("--binaries", type=Path, help="a folder with sinoray (a fresh release build)")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--results", type=Path, default=HERE / "results/beams.json")
    arguments = parser.parse_args()
    program, rows = binary("sinoray", arguments.binaries), []
    for case in arguments.cases or in_memory | from_files:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            if case in in_memory:
                made = in_memory[case]()
            else:
                made = file_rows(program, from_files[case][0], Path(folder), from_files[case][1])
            for one in made:
                print(json.dumps(one, ensure_ascii=False), flush=True)
                rows.append(one)
        cupy.get_default_memory_pool().free_all_blocks()
        save(arguments.results, {"machine": machine(), "rows": rows})


if __name__ == "__main__":
    main()
