"""Time a stack through the Python package beside the Rust call, into benches/results/package-BACKEND.json.

With a GPU it is 128 standard slices, as CuPy and as NumPy arrays; without one, 16 slices of 900 × 1024.
The two take turns, so that a drifting machine affects both.

It also times `sinoray.fbp` called in a loop on one host slice, beside a `Reconstructor` and a kept nabu plan.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from peers import median, nabu
from run import rows_of

import sinoray
from common import HERE, Row, binary, machine, save

Method = Literal["fbp", "fourier"]

TURNS = 5
LOOP_TARGET_MS = 4.0


def compare(bench: str, case: str) -> Row:
    place, columns, slices = case.split(":")
    rust = []
    python = []
    with tempfile.TemporaryDirectory() as shared:
        for _ in range(TURNS):
            row = rows_of([bench, "--share", shared], [case])[case]
            if "not_run" in row:
                return row
            arrays = __import__("cupy") if place == "device" else np
            sinogram = arrays.asarray(np.load(Path(shared, f"sinogram_{columns}.npy")))
            stack = arrays.stack([sinogram] * int(slices))
            plan = sinoray.Reconstructor(sinogram.shape, backend="cpu" if place == "cpu" else "cuda")
            out = arrays.zeros((int(slices), *plan.slice_shape), "f4")
            rust.append(row["ms_a_slice"])
            python.append(1e3 * median(partial(plan, stack, out)) / int(slices))
    ratio = statistics.median(python) / statistics.median(rust)
    return {
        "case": case,
        "rust_ms_a_slice": rust,
        "python_ms_a_slice": python,
        "ratio": ratio,
        "target": 1.05,
    }


def loop(backend: str) -> list[Row]:
    """One host slice a call. Like nabu, the `out` cases write into an array that is there already."""
    views, columns = (1800, 2048) if backend == "cuda" else (900, 1024)
    sinogram = np.random.default_rng(0).random((views, columns), np.float32)
    angles = np.arange(views) * np.pi / views
    out = np.ones((columns, columns), np.float32)

    def first_call(method: Method) -> None:
        sinoray.free_plans()
        sinoray.fbp(sinogram, angles, out=out, method=method)

    rows = []
    for method in get_args(Method):
        calls: dict[str, Callable[[], object]] = {
            "fbp_ms": partial(sinoray.fbp, sinogram, angles, method=method),
            "fbp_out_ms": partial(sinoray.fbp, sinogram, angles, out=out, method=method),
            "reconstructor_out_ms": partial(
                sinoray.Reconstructor((views, columns), angles, method=method), sinogram, out
            ),
            "first_call_out_ms": partial(first_call, method),
        }
        turns = [{name: 1e3 * median(call) for name, call in calls.items()} for _ in range(TURNS)]
        row: Row = {"case": f"loop:{columns}:{method}"}
        row |= {name: statistics.median(turn[name] for turn in turns) for name in calls}
        rows.append(row)
    if backend == "cuda":
        rows[0]["target_ms"] = LOOP_TARGET_MS
        peer: Row = {"case": f"loop:{columns}:nabu"}
        try:
            peer["kept_plan_out_ms"] = 1e3 * nabu(sinogram, "host")[0]
        except Exception as failure:  # whatever stops a peer is reported as not run
            peer["not_run"] = f"{type(failure).__name__}: {failure}"[:200]
        rows.append(peer)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    backend = sinoray.Reconstructor((1, 1)).backend
    cases = ["device:2048:128", "host:2048:128"] if backend == "cuda" else ["cpu:1024:16"]
    rows = [compare(binary("sinoray-bench", arguments.binaries), case) for case in cases]
    rows += loop(backend)
    save(arguments.results / f"package-{backend}.json", {"machine": machine(), "rows": rows})
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
