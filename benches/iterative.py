"""Time the iterative methods beside ASTRA and ToMoBAR on a GPU, into benches/results/iterative.json.

`iterations` times one iteration and a finished slice, on the device. `errors` gives each peer its best of
some settings on a phantom, and times the fewest iterations of `tv` that reach the same error.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy

import sinoray
from common import HERE, Row, machine, save
from discs import discs, half_turn

WIDTH = 2048
#: Three batches of `tv`, with their halos.
TV_SLICES = 336
#: The phantoms' width and slices, and each one's views and noise, as a share of the greatest line integral.
PHANTOM = (1024, 8)
PHANTOMS = {"few views": (100, 0.004), "low dose": (900, 0.04)}
#: The subsets and the steps of denoising that httomo gives ToMoBAR by default.
SUBSETS = 6
TV_STEPS = 50


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    result = work()
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start, result


def warm(work: Callable[[], Any]) -> tuple[float, Any]:
    work()
    return timed(work)


def noisy_stack(sinogram: Any, slices: int, noise: float) -> Any:
    stack = cupy.random.default_rng(0).standard_normal((slices, *sinogram.shape), dtype="f4")
    stack *= noise * float(sinogram.max())
    stack += cupy.asarray(sinogram)
    return stack


def astra_solver(name: str, sinogram: Any, options: Row) -> tuple[Callable[[int], None], Callable[[], Any]]:
    """A function that runs further iterations, and one that fetches the slice."""
    import astra

    views, width = sinogram.shape
    scan = astra.create_proj_geom("parallel", 1, width, half_turn(views))
    config = astra.astra_dict(f"{name.upper()}_CUDA") | {"option": options}
    config["ProjectionDataId"] = astra.data2d.create("-sino", scan, sinogram.get())
    config["ReconstructionDataId"] = astra.data2d.create("-vol", astra.create_vol_geom(width, width))
    run = partial(astra.algorithm.run, astra.algorithm.create(config))
    return run, partial(astra.data2d.get, config["ReconstructionDataId"])


def tomobar_solver(stack: Any, subsets: int | None, steps: int) -> Callable[[int, float], Any]:
    """FISTA with total variation, for a number of iterations and a weight on the scale of sinoray's."""
    from tomobar.methodsIR_CuPy import RecToolsIRCuPy

    slices, views, width = stack.shape
    tools = RecToolsIRCuPy(width, 0, slices, 0.0, half_turn(views).astype("f4"), width, OS_number=subsets)
    lipschitz = float(views * width / (subsets or 1))

    def solve(iterations: int, weight: float) -> Any:
        algorithm = {"iterations": iterations, "lipschitz_const": lipschitz, "nonnegativity": True}
        penalty = {"method": "PD_TV", "regul_param": weight / (views * width), "iterations": steps}
        return tools.FISTA({"projection_data": stack}, algorithm, penalty)

    return solve


def iteration_rows() -> Iterator[Row]:
    for views in (1800, 200):
        sinogram = discs(WIDTH, half_turn(views), fineness=1)[1]
        stack = noisy_stack(sinogram, 32, 0.01)
        for method in ("sirt", "cgls"):
            plan = sinoray.Reconstructor(sinogram.shape, method=method, iterations=40)
            own = warm(partial(plan, stack))[0] / 32 / 40
            peer = warm(partial(astra_solver(method, stack[0], {})[0], 40))[0] / 40
            yield {
                "case": f"{method}, {views} views",
                "ms": 1e3 * own,
                "astra_ms": 1e3 * peer,
                "speed_up": peer / own,
            }
        peer = warm(partial(tomobar_solver(stack[:16], None, 20), 2, 1.0))[0] / 16 / 2
        plan = sinoray.Reconstructor(sinogram.shape, method="tv")
        stack = noisy_stack(sinogram, TV_SLICES, 0.01)
        slices = cupy.empty((TV_SLICES, WIDTH, WIDTH), "f4")
        plan(stack[:8], out=slices[:8])
        own = timed(partial(plan, stack, out=slices))[0] / TV_SLICES
        yield {"case": f"tv, {views} views", "ms_in_all": 1e3 * own, "tomobar_ms_an_iteration": 1e3 * peer}
        del plan, stack, slices
        cupy.get_default_memory_pool().free_all_blocks()


def error_of(image: Any, truth: Any) -> float:
    """Programs differ in which way is up."""
    image = cupy.asarray(image)
    return min(
        float(cupy.linalg.norm(turned - truth) / cupy.linalg.norm(truth)) for turned in (image, image[::-1])
    )


def tv_trials(stack: Any, truth: Any) -> Iterator[Row]:
    for iterations in (1, 2, 5, 10, 20, 40):
        for strength in (1, 1.5, 2):
            plan = sinoray.Reconstructor(
                stack.shape[1:], method="tv", iterations=iterations, strength=strength
            )
            seconds, slices = warm(partial(plan, stack))
            settings = {"iterations": iterations, "strength": strength}
            yield settings | {"ms": 1e3 * seconds / len(stack), "error": error_of(slices[4], truth)}


def astra_trials(stack: Any, truth: Any) -> Iterator[Row]:
    run, fetch = astra_solver("sirt", stack[4], {"MinConstraint": 0})
    seconds = 0.0
    for iterations in range(25, 401, 25):
        seconds += timed(partial(run, 25))[0]
        yield {"iterations": iterations, "ms": 1e3 * seconds, "error": error_of(fetch(), truth)}


def tomobar_trials(stack: Any, truth: Any, deviation: float) -> Iterator[Row]:
    solve = tomobar_solver(stack, SUBSETS, TV_STEPS)
    solve(1, 1.0)
    for iterations in (10, 20):
        for strength in (0.5, 1, 2):
            seconds, slices = timed(partial(solve, iterations, strength * deviation * stack.shape[1] ** 0.5))
            settings = {"iterations": iterations, "strength": strength}
            yield settings | {"ms": 1e3 * seconds / len(stack), "error": error_of(slices[4], truth)}


def error_rows() -> Iterator[Row]:
    width, slices = PHANTOM
    for name, (views, noise) in PHANTOMS.items():
        image, sinogram = discs(width, half_turn(views), fineness=2)
        truth = cupy.asarray(image)
        stack = noisy_stack(sinogram, slices, noise)
        own = list(tv_trials(stack, truth))
        hann = error_of(sinoray.fbp(stack[4], filter="hann", clip_circle=True), truth)
        row: Row = {"case": name, "hann_error": hann, "tv": own}
        peers = {
            "astra": astra_trials(stack, truth),
            "tomobar": tomobar_trials(stack, truth, noise * sinogram.max()),
        }
        for peer, trials in peers.items():
            best = min(trials, key=lambda trial: trial["error"])
            as_good = next((trial for trial in own if trial["error"] <= best["error"]), None)
            row[peer] = best | {"tv_as_good": as_good}
        yield row


PARTS: dict[str, Callable[[], Iterator[Row]]] = {"iterations": iteration_rows, "errors": error_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--results", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sinoray.SinorayWarning)
    report: Row = {"machine": machine()}
    for part in arguments.parts:
        for row in PARTS[part]():
            print(json.dumps(row), flush=True)
            report.setdefault(part, []).append(row)
            save(arguments.results / "iterative.json", report)


if __name__ == "__main__":
    main()
