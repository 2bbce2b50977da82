"""Time a scan from file to file on two cores beside algotom's CPU FBP, into benches/results/cpu-scan.json.

sinoray's time is that of the whole process: it reads 900 views × 1024 columns of counts, normalises them,
reconstructs and writes TIFF files. algotom gets one sinogram in memory. The two take turns, so that a
drifting machine affects both.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from run import rows_of

from common import HERE, Row, binary, machine, save

VIEWS = 900
COLUMNS = 1024
SLICES = 128
TURNS = 3
TARGET = 35
PEER = f"algotom:cpu:{COLUMNS}"


def two_cores() -> list[int]:
    """Two of the CPUs that this process may use, which are not threads of one core if that can be helped."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise SystemExit("it needs two cores")

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return [first, next((cpu for cpu in others if siblings(cpu) != siblings(first)), others[0])]


def reconstruct(sinoray: str, folder: Path, options: list[str]) -> Row:
    output = folder / "volume"
    command = [sinoray, "recon", str(folder / "scan.h5"), "-o", f"{output}/", "--backend", "cpu", *options]
    command += ["--center", str((COLUMNS - 1) / 2), "--json", "-q"]
    before = os.times()
    start = time.perf_counter()
    answer = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    after = os.times()
    shutil.rmtree(output)
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    summary = json.loads(answer)
    return {
        "ms_a_slice": 1e3 * seconds / SLICES,
        "cpu_ms_a_slice": 1e3 * cpu_seconds / SLICES,
        "kernel": summary["kernel"],
        "stage_seconds": summary["stage_seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results")
    parser.add_argument("--folder", type=Path, help="where the scan and the volume go; they take 0.8 GB")
    parser.add_argument("--kernel", help="such as cpu-avx2, in place of the fastest")
    arguments = parser.parse_args()
    sinoray = binary("sinoray", arguments.binaries)
    options = ["--kernel", arguments.kernel] if arguments.kernel else []
    own = []
    peer = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        scan = f"--views {VIEWS} --width {COLUMNS} --rows {SLICES} --photons 20000".split()
        subprocess.run([sinoray, "phantom", "-o", str(folder / "scan.h5"), "-q", *scan], check=True)
        np.save(folder / f"sinogram_{COLUMNS}.npy", np.random.default_rng(0).random((VIEWS, COLUMNS), "f4"))
        # Both programs inherit the cores. Numba is told as well, in case it counts those of the machine.
        cores = two_cores()
        os.sched_setaffinity(0, cores)
        os.environ["NUMBA_NUM_THREADS"] = "2"
        for _ in range(TURNS):
            own.append(reconstruct(sinoray, folder, options))
            peer.append(rows_of([sys.executable, str(HERE / "peers.py"), name], [PEER])[PEER])

    report: Row = {
        "machine": machine(),
        "cores": cores,
        "scan": " ".join(scan),
        "sinoray": own,
        "algotom": peer,
    }
    own_ms = statistics.median(row["ms_a_slice"] for row in own)
    print(f"sinoray, from file to file: {own_ms:.1f} ms a slice")
    if failures := [row["not_run"] for row in peer if "not_run" in row]:
        print(f"algotom: not run: {failures[0]}")
    else:
        peer_ms = statistics.median(row["ms_a_slice"] for row in peer)
        report |= {"speed_up": peer_ms / own_ms, "target": TARGET}
        print(f"algotom, in memory: {peer_ms:.0f} ms a slice: {peer_ms / own_ms:.1f}× (target {TARGET}×)")
    save(arguments.results / "cpu-scan.json", report)


if __name__ == "__main__":
    main()
