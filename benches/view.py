"""Time what `sinoray view` takes to answer its page, beside a command for the same picture.

A time runs from sending a request on the loopback until the picture is encoded, and `received_seconds`
until this script has all of it. The scan is the standard one of scan.py, or with --width 1024 the one
for two cores.
"""

import argparse
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from common import HERE, Row
from scan import BAND, Bench, report
from view_client import Picture, Served

#: What the page asks for while a control is dragged, if the whole picture would take too long.
COARSENESS = 4
#: Sets a control, and gives the seconds until the frame after the slice is no longer marked as out of date.
CHANGE_AND_WAIT = """async ([name, value]) => {
    const field = document.getElementById(`option-${name}`);
    const frame = () => new Promise(requestAnimationFrame);
    const start = performance.now();
    field.value = value;
    field.dispatchEvent(new Event("change"));
    do await frame(); while (document.getElementById("pane-xy").classList.contains("stale"));
    await frame();
    return (performance.now() - start) / 1000;
}"""


def timed(viewer: Served, cut: str, requests: Iterable[tuple[float | None, Row]], **more: Any) -> Row:
    seconds = []
    received = []
    for place, changes in requests:
        start = time.perf_counter()
        body = viewer.encoded(cut, place, changes, **more)
        received.append(time.perf_counter() - start)
        seconds.append(viewer.answered_at - start)
    medians = {"seconds": statistics.median(seconds), "received_seconds": statistics.median(received)}
    return medians | {"all_seconds": seconds, "bytes": len(body)}


def first_slice(bench: Bench) -> Row:
    """From starting the process, with the centre to be found."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        with Served(bench.sinoray, bench.scan, folder=bench.folder) as viewer:
            body = viewer.encoded("xy")
            seconds.append(time.perf_counter() - start)
    backend = Picture.decode(body).header["scan"]["backend"]
    return {"seconds": statistics.median(seconds), "all_seconds": seconds, "backend": backend}


def by_command(bench: Bench, *options: str) -> tuple[Row, np.ndarray[Any, Any]]:
    path = bench.folder / "picture.npy"
    command = [bench.sinoray, "recon", "-q", str(bench.scan), "-o", str(path), "--overwrite"]
    row = bench.timed([*command, "--center", str(bench.center), *options])
    return row, np.load(path)[0]


def beside_command(row: Row, picture: Picture, bench: Bench, *options: str) -> Row:
    command, expected = by_command(bench, *options)
    error = float(np.linalg.norm(picture.values - expected) / np.linalg.norm(expected))
    if not error < 1e-3:
        return {"not_run": f"wrong result: error {error}"}
    return row | {"command_seconds": command["seconds"], "error": error}


def tuning(bench: Bench, viewer: Served, repeats: int) -> Iterable[tuple[str, Row]]:
    row = bench.width // 2 + 5
    one_row = ("--rows", str(row))
    steps = range(1, repeats + 1)
    centers = [(row, {"center": bench.center + step / 4}) for step in steps]
    viewer.encoded("xy", row)
    yield "center", beside_command(timed(viewer, "xy", centers), viewer.picture("xy", row), bench, *one_row)
    yield "another-slice", timed(viewer, "xy", [(row + BAND * step, {}) for step in steps])

    # Each has another margin, so nothing that was read or planned for one serves the next.
    cleaned = [
        (row, {"rings": "vo", "vo": f"{3 + step / 10},51,21", "paganin": 60 + 10 * step}) for step in steps
    ]
    times = timed(viewer, "xy", cleaned)
    picture = viewer.picture("xy", row, {"rings": "vo", "paganin": 100})
    yield (
        "rings-and-paganin",
        beside_command(times, picture, bench, *one_row, "--rings", "vo", "--paganin", "100"),
    )

    controls: dict[str, list[tuple[float | None, Row]]] = {
        "center": list(centers),
        "tilt": [(row, {"tilt": step / 10}) for step in steps],
        "rings-and-paganin": list(cleaned),
        "tv": [(row, {"method": "tv", "strength": step}) for step in steps[:3]],
    }
    yield "tilt", timed(viewer, "xy", controls["tilt"])
    for name, requests in controls.items():
        yield (
            f"coarse-{name}",
            timed(viewer, "xy", requests, coarseness=COARSENESS * (2 if name == "tv" else 1)),
        )


def vertical_planes(bench: Bench, viewer: Served, repeats: int) -> Iterable[tuple[str, Row]]:
    places: list[tuple[float | None, Row]] = [(8.0 * step - 0.5, {}) for step in range(1, repeats + 1)]
    yield "coarse-vertical-plane", timed(viewer, "xz", places[:3], coarseness=COARSENESS)
    yield "first-vertical-plane", timed(viewer, "xz", [(None, {})])
    for cut in ("xz", "yz"):
        times = timed(viewer, cut, places)
        picture = viewer.picture(cut)
        yield cut, beside_command(times, picture, bench, "--plane", f"{cut}={picture.header['index']}")


def in_the_page(bench: Bench, viewer: Served, repeats: int) -> Iterable[tuple[str, Row]]:
    """From a change of a control until the slice is painted, while vertical planes are being made."""
    if not shutil.which("chromium"):
        yield "page", {"not_run": "it needs chromium"}
        return
    from playwright.sync_api import sync_playwright

    steps = range(1, repeats + 1)
    changes = {
        "center": [bench.center + step / 4 for step in steps],
        "filter": ["hann", "cosine", "parzen"],
        "tilt": [step / 10 for step in steps],
        "outliers": [step / 50 for step in steps],
        "rings": ["munch", "double-flat", "vo"],
        "paganin": [60 + 10 * step for step in steps],
        "method": ["fourier", "tv"],
        "strength": [1 + step / 2 for step in steps],
    }
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(viewer.url)
        page.locator("#pane-xy[aria-busy=false]").wait_for()
        for name, values in changes.items():
            seconds = []
            for value in values:
                page.wait_for_timeout(1000)
                seconds.append(page.evaluate(CHANGE_AND_WAIT, [name, str(value)]))
            yield f"page-{name}", {"seconds": statistics.median(seconds), "all_seconds": seconds}
            # Each is timed by itself, but Paganin's filter with Vo's, and the strength with its method.
            if name not in ("center", "rings", "method"):
                page.evaluate(CHANGE_AND_WAIT, [name, ""])
            if name == "paganin":
                page.evaluate(CHANGE_AND_WAIT, ["rings", ""])


@contextlib.contextmanager
def gpu_memory_in_use() -> Iterator[list[int]]:
    """The bytes in use on the first GPU every 20 ms, with those of CUDA. They are there after the block."""
    samples: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = [
        "nvidia-smi",
        "-i",
        "0",
        "--query-gpu=memory.used",
        "--format=csv,noheader,nounits",
        "-lms",
        "20",
    ]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield samples
        finally:
            process.terminate()
        samples += [int(line) << 20 for line in process.communicate()[0].split()]


def within_budgets(bench: Bench) -> Row:
    """Every kind of picture with ring removal, and a volume beside them."""
    budgets = ("--memory", "1G", "--gpu-memory", "8G", "--center", str(bench.center), "--rings", "munch")
    with Served(bench.sinoray, bench.scan, *budgets, folder=bench.folder) as viewer:
        viewer.ask("volume", {"settings": viewer.changed({"output": "part.npy", "rows": ":128"})})
        cuts = ("xy", "xz", "raw-projection", "projection", "sinogram")
        row: Row = {cut: timed(viewer, cut, [(None, {})])["seconds"] for cut in cuts}
        while (job := viewer.ask("status")["job"])["state"] == "running":
            time.sleep(0.1)
        return row | {"volume": job["state"], "peak_host_memory": viewer.peak_memory()}


def measure(bench: Bench, repeats: int) -> Iterable[tuple[str, Row]]:
    # The driver compiles the kernels once and caches them, as after any user's first run.
    warm_up = ["--rows", ":2", "--rings", "vo", "--paganin", "100", "--tilt", "1"]
    for more in (
        warm_up,
        ["--rows", ":256", "--roi", "0:8,0:8"],
        ["--rows", "0", "--method", "tv", "--bin", "16"],
    ):
        by_command(bench, *more)
    yield "first-slice", first_slice(bench)
    one_slice = f"start_z = {bench.width // 2}\nend_z = {bench.width // 2}"
    # It compiles and caches its kernels too.
    bench.nabu(only=one_slice)
    yield "nabu-one-slice", bench.nabu(only=one_slice)
    with Served(bench.sinoray, bench.scan, "--center", bench.center, folder=bench.folder) as viewer:
        yield from tuning(bench, viewer, repeats)
        yield from vertical_planes(bench, viewer, repeats)
        yield from in_the_page(bench, viewer, repeats)
        yield "memory", {"peak_host_memory": viewer.peak_memory()}
    with gpu_memory_in_use() as samples:
        row = within_budgets(bench)
    yield "within-budgets", row | {"peak_gpu_memory": max(samples, default=None)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--width", type=int, default=2048, help="a multiple of 256")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "view.json")
    arguments = parser.parse_args()
    arguments.patience = 3600
    arguments.disk = None
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        bench = Bench(arguments, Path(folder))
        return report(measure(bench, arguments.repeats), bench.width, arguments.results)


if __name__ == "__main__":
    sys.exit(main())
