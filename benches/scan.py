"""Time the whole `sinoray recon` process on a raw scan, beside the `nabu` command.

The standard scan is 1800 views of 2048 × 2048 uint16 in one contiguous HDF5 dataset, with 10 flats
and 10 darks. It and the outputs go to --folder, which should be a tmpfs with 70 GB free.

The case `disk` needs --disk, a folder on a real disk. It reads a copy of the scan there from a cold
cache, and is timed until its output is synced. If the disk is too small, it has fewer rows and says so.
"""

import argparse
import copy
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import tifffile
from numpy.typing import NDArray

from common import HERE, Row, binary, machine, save

Frames = NDArray[np.uint16]
REFERENCES = 10
# Only this many rows are simulated. They repeat down the detector.
BAND = 16
METADATA = {
    "instrument/detector/x_pixel_size": (1.3e-6, "m"),
    "instrument/detector/y_pixel_size": (1.3e-6, "m"),
    "instrument/detector/distance": (0.1, "m"),
    "instrument/beam/incident_energy": (20.0, "keV"),
}

NABU_CONFIG = """
[dataset]
location = {scan}
[preproc]
flatfield = 1
{preproc}
[phase]
{phase}
[reconstruction]
rotation_axis_position = {center}
enable_halftomo = 0
{only}
[output]
location = {output}
file_format = tiff
"""


def drop_from_cache(path: Path) -> None:
    """Only pages that are on the disk can be dropped."""
    os.sync()
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_copy(source: Path, target: Path, written: int) -> float:
    """Seconds to read one file while another of `written` bytes is written and synced."""
    piece = os.urandom(16 << 20)

    def read() -> None:
        buffer = bytearray(len(piece))
        with source.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    start = time.perf_counter()
    with ThreadPoolExecutor() as pool, target.open("wb") as file:
        reading = pool.submit(read)
        for offset in range(0, written, len(piece)):
            file.write(piece[: written - offset])
        file.flush()
        os.sync()
        reading.result()
    return time.perf_counter() - start


class Bench:
    waits_for_disk = False

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.sinoray, self.folder = binary("sinoray", arguments.binaries), folder
        self.width: int = arguments.width
        self.patience: float = arguments.patience
        self.disk: Path | None = arguments.disk
        self.views, self.center = self.width * 1800 // 2048, self.width / 2 + 3.25
        self.scan, self.output = folder / "scan.nx", folder / "volume"
        band = folder / "band.h5"
        shape = ["--views", str(self.views), "--width", str(self.width), "--rows", str(BAND)]
        flaws = ["--center", str(self.center), "--photons", "20000"]
        subprocess.run([self.sinoray, "phantom", "-q", "-o", band, *shape, *flaws], check=True)
        with h5py.File(band) as file:
            dark, flat, data = (file[f"exchange/{name}"][()] for name in ("data_dark", "data_white", "data"))
        references = [np.resize(frames, (REFERENCES, BAND, self.width)) for frames in (dark, flat)]
        self.band: Frames = np.concatenate([*references, data])
        # The slices that every volume is checked against: made on the CPU, from the band alone.
        options = ["--center", str(self.center), "--backend", "cpu", "--pixel-size", "1.3um", "--rows", "5"]
        self.expected = {}
        for method in ("fbp", "fourier"):
            five = folder / f"{method}.npy"
            subprocess.run(
                [self.sinoray, "recon", "-q", band, "-o", five, "--method", method, *options], check=True
            )
            self.expected[method] = np.load(five)[0]
        self.write_scan(self.scan, {}, self.fill_contiguous)

    def frame(self, index: int) -> Frames:
        return np.tile(self.band[index], (self.width // BAND, 1))

    def write_scan(
        self, path: Path, storage: Row, fill: Callable[[h5py.Dataset], None], rows: int | None = None
    ) -> None:
        """NXtomo, which both programs read."""
        with h5py.File(path, "w") as file:
            entry = file.create_group("entry")
            entry.attrs.update(NX_class="NXentry", definition="NXtomo")
            entry["definition"] = "NXtomo"
            keys = np.repeat([2, 1, 0], [REFERENCES, REFERENCES, self.views])
            entry["instrument/detector/image_key"] = entry["instrument/detector/image_key_control"] = keys
            entry["instrument/detector/count_time"] = np.ones(len(keys))
            entry["instrument/detector/field_of_view"] = "Full"
            angles = np.r_[np.zeros(2 * REFERENCES), np.arange(self.views) * 180 / self.views]
            for name, (value, units) in (METADATA | {"sample/rotation_angle": (angles, "degree")}).items():
                entry.create_dataset(name, data=value).attrs["units"] = units
            shape = (len(keys), rows or self.width, self.width)
            fill(entry.create_dataset("instrument/detector/data", shape, "u2", **storage))

    def fill_contiguous(self, data: h5py.Dataset) -> None:
        data[-1] = self.frame(-1)
        data.file.flush()
        pixels = np.memmap(data.file.filename, "u2", "r+", data.id.get_offset(), data.shape)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda index: np.copyto(pixels[index], self.frame(index)), range(len(data))))

    def compressed_scan(self) -> Path:
        """Bitshuffle and LZ4, a frame a chunk. Blocks are compressed alone, so a band's repeat."""
        import hdf5plugin

        def fill(data: h5py.Dataset) -> None:
            with h5py.File("band", "w", driver="core", backing_store=False) as file:
                chunks = (1, BAND, self.width)
                band = file.create_dataset("band", data=self.band, chunks=chunks, **hdf5plugin.Bitshuffle())
                for index in range(len(data)):
                    chunk = band.id.read_direct_chunk((index, 0, 0))[1]
                    header = (2 * self.width**2).to_bytes(8, "big") + chunk[8:12]
                    data.id.write_direct_chunk((index, 0, 0), header + chunk[12:] * (self.width // BAND))

        path = self.folder / "bitshuffle.nx"
        self.write_scan(path, {"chunks": (1, self.width, self.width), **hdf5plugin.Bitshuffle()}, fill)
        return path

    def on_disk(self) -> Row:
        """The scan and its folder of slices on a disk, beside a plain copy of as many bytes."""
        if self.disk is None:
            return {"not_run": "it needs --disk"}
        row_bytes = 2 * len(self.band) * self.width + 4 * self.width**2
        fitting = int(0.9 * shutil.disk_usage(self.disk).free / row_bytes)
        rows = min(self.width, fitting // BAND * BAND)
        if rows == 0:
            return {"not_run": f"{self.disk} is full"}

        def fill(data: h5py.Dataset) -> None:
            for index in range(len(data)):
                data[index] = self.frame(index)[:rows]

        with tempfile.TemporaryDirectory(dir=self.disk) as name:
            there = copy.copy(self)
            there.scan = Path(name) / "scan.nx"
            there.output = Path(name) / "volume"
            there.waits_for_disk = True
            self.write_scan(there.scan, {}, fill, rows)
            drop_from_cache(there.scan)
            row = there.recon()
            drop_from_cache(there.scan)
            written = 4 * rows * self.width**2
            return row | {
                "rows": rows,
                "rows_of_the_standard_scan": self.width,
                "bytes_read": there.scan.stat().st_size,
                "bytes_written": written,
                "copy_seconds": plain_copy(there.scan, Path(name) / "copy", written),
            }

    def timed(self, command: list[str], check: Callable[[str], float] | None = None) -> Row:
        """Wall time and peak resident memory."""
        with tempfile.TemporaryFile("a+") as out:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT)
            peak = 0
            status = Path(f"/proc/{process.pid}/status")
            while process.poll() is None:
                lines = [line for line in status.read_text().splitlines() if line.startswith("VmHWM")]
                peak = int(lines[0].split()[1]) << 10 if lines else peak
                time.sleep(0.01)
                if time.perf_counter() - start > self.patience:
                    process.kill()
                    process.wait()
                    written = len(list(self.output.rglob("*.tif*")))
                    print(
                        f"stopped after {self.patience:g} s, with {written} slices written",
                        file=out,
                        flush=True,
                    )
            if self.waits_for_disk:
                os.sync()
            row: Row = {"seconds": time.perf_counter() - start, "peak_host_memory": peak}
            out.seek(0)
            last = (out.read().strip().splitlines() or [""])[-1]
        if process.returncode:
            row = {"not_run": f"status {process.returncode}: {last[:300]}"}
        elif '"findings"' in last:
            row["findings"] = [finding["code"] for finding in json.loads(last)["findings"]]
        elif last.startswith("{"):
            row |= {key: json.loads(last)[key] for key in ("kernel", "center", "stage_seconds", "gpu_memory")}
            if check:
                row["error"] = check(json.loads(last)["method"])
                if not row["error"] < 3e-4:
                    row = {"not_run": f"wrong result: error {row['error']}"}
        self.clear_outputs()
        return row

    def clear_outputs(self) -> None:
        for folder in (self.output, self.output.with_suffix(".h5.parts"), self.output.with_suffix(".zarr")):
            with ThreadPoolExecutor() as pool:
                list(pool.map(os.remove, [path for path in folder.rglob("*") if path.is_file()]))
            shutil.rmtree(folder, ignore_errors=True)
        self.output.with_suffix(".h5").unlink(missing_ok=True)
        (self.folder / "bitshuffle.nx").unlink(missing_ok=True)

    def error(self, method: str) -> float:
        """Of the last repeat of row 5, against the CPU's."""
        if self.output.is_dir():
            made = tifffile.imread(sorted(self.output.glob("slice_*.tif"))[5 - BAND])
        elif self.output.with_suffix(".zarr").exists():
            import tensorstore

            store = {"driver": "file", "path": str(self.output.with_suffix(".zarr") / "0")}
            array = tensorstore.open({"driver": "zarr3", "kvstore": store}).result()
            made = array[self.width + 5 - BAND].read().result()
        else:
            with h5py.File(self.output.with_suffix(".h5")) as file:
                made = file["entry/reconstruction/data"][5 - BAND]
        return float(np.linalg.norm(made - self.expected[method]) / np.linalg.norm(self.expected[method]))

    def recon(self, *options: str, scan: Path | None = None, suffix: str = "/", plain: bool = True) -> Row:
        command = [self.sinoray, "recon", str(scan or self.scan), "-o", f"{self.output}{suffix}", "--json"]
        return self.timed([*command, "--center", str(self.center), *options], self.error if plain else None)

    def median_of_three(self, *options: str, suffix: str = "/", plain: bool = True) -> Row:
        rows = [self.recon(*options, suffix=suffix, plain=plain) for _ in range(3)]
        rows.sort(key=lambda row: row.get("seconds", 0))
        return rows[0] if "not_run" in rows[0] else rows[1] | {"all_seconds": [r["seconds"] for r in rows]}

    def check(self, *options: str) -> Row:
        command = [self.sinoray, "check", str(self.scan), "--json", "--overwrite", *options]
        rows = sorted((self.timed(command) for _ in range(3)), key=lambda row: row.get("seconds", 0))
        return rows[1] | {"all_seconds": [row.get("seconds") for row in rows]}

    def batch(self) -> Row:
        """Twenty scans of 400 views × 64 × 256, each with another centre, beside a command for each."""
        scans = [str(self.folder / f"small_{number}.h5") for number in range(20)]
        for number, scan in enumerate(scans):
            shape = ["--views", "400", "--width", "256", "--rows", "64", "--center", str(126 + number / 7)]
            subprocess.run([self.sinoray, "phantom", "-o", scan, *shape], capture_output=True, check=True)
        apart = [self.timed([self.sinoray, "recon", scan, "-o", f"{self.output}.h5"]) for scan in scans]
        row = self.timed([self.sinoray, "batch", *scans, "-o", f"{self.output}/{{name}}.h5"])
        return row | {"commands_seconds": sum(one["seconds"] for one in apart)}

    def aligned(self) -> Row:
        """With a tilt of 1° and shifts of ±3 pixels, in turns with the plain run."""
        shifts = self.folder / "shifts.txt"
        np.savetxt(shifts, np.random.default_rng(0).uniform(-3, 3, (self.views, 2)))
        turns = [
            (self.recon(), self.recon("--tilt", "1", "--shifts", str(shifts), plain=False)) for _ in range(3)
        ]
        plain, aligned = ([row.get("seconds") for row in rows] for rows in zip(*turns, strict=True))
        middle = sorted((row for _, row in turns), key=lambda row: row.get("seconds", 0))[1]
        return middle | {"all_seconds": aligned, "plain_seconds": plain}

    def nabu(self, preproc: str = "", phase: str = "method = none", only: str = "") -> Row:
        self.output.mkdir()
        config = self.folder / "nabu.conf"
        places = {"scan": self.scan, "output": self.output, "center": self.center}
        config.write_text(NABU_CONFIG.format(preproc=preproc, phase=phase, only=only, **places))
        os.environ.setdefault("NABU_FFT_BACKEND", "cupy")
        program = "from nabu.app.reconstruct import main; main()"
        # Left to itself, nabu sizes its chunks without counting the tmpfs, and can run out of memory.
        return self.timed([sys.executable, "-c", program, str(config), "--max_chunk_size", "512"])


ALL_STEPS = ("--outliers", "0.04", "--rings", "vo", "--paganin", "100")
CASES: dict[str, Callable[[Bench], Row]] = {
    "tiff": lambda bench: bench.median_of_three(),
    "fourier": lambda bench: bench.median_of_three("--method", "fourier"),
    "two-workers": lambda bench: bench.recon("--gpus", "0,0"),
    "tenth-of-the-rows": lambda bench: bench.recon("--rows", f":{bench.width // 10 // BAND * BAND}"),
    "small-memory": lambda bench: bench.recon("--memory", "256M", "--gpu-memory", "2G"),
    "hdf5": lambda bench: bench.recon(suffix=".h5"),
    "hdf5-parts": lambda bench: bench.recon("--parts", suffix=".h5"),
    "zarr": lambda bench: bench.median_of_three(suffix=".zarr"),
    "zarr-zstd": lambda bench: bench.recon("--compress", "zstd", suffix=".zarr"),
    "hdf5-zstd": lambda bench: bench.recon("--compress", "zstd", suffix=".h5", plain=False),
    "batch": lambda bench: bench.batch(),
    "disk": lambda bench: bench.on_disk(),
    "bitshuffle": lambda bench: bench.recon(scan=bench.compressed_scan()),
    "auto-center": lambda bench: bench.median_of_three("--center", "auto", plain=False),
    "all-steps": lambda bench: bench.recon(*ALL_STEPS, plain=False),
    "all-steps-70G": lambda bench: bench.recon(*ALL_STEPS, "--gpu-memory", "70G", plain=False),
    "tilt-and-shifts": lambda bench: bench.aligned(),
    "auto-tilt-and-shifts": lambda bench: bench.recon("--tilt", "auto", "--shifts", "auto", plain=False),
    "check": lambda bench: bench.check(),
    "check-report": lambda bench: bench.check("--report", str(bench.folder / "report.html")),
    "tv": lambda bench: bench.recon("--method", "tv", plain=False),
    "munch-and-unsharp": lambda bench: bench.recon("--rings", "munch", "--unsharp", "1,1", plain=False),
    "nabu": lambda bench: bench.nabu(),
    "nabu-all-steps": lambda bench: bench.nabu(
        "ccd_filter_enabled = 1\nsino_rings_correction = vo", "method = paganin\ndelta_beta = 100"
    ),
}


def measure(bench: Bench, cases: list[str]) -> Iterable[tuple[str, Row]]:
    for name in cases:
        try:
            row = CASES[name](bench)
        except ImportError as missing:
            row = {"not_run": str(missing)}
        yield name, row


def report(measured: Iterable[tuple[str, Row]], width: int, results: Path) -> int:
    """Prints and saves each case as it comes. The exit status says whether any result was wrong."""
    rows = []
    for name, row in measured:
        rows.append({"case": name} | row)
        rounded = json.loads(json.dumps(rows[-1]), parse_float=lambda text: float(f"{float(text):.3g}"))
        print(json.dumps(rounded))
        save(results, {"machine": machine(), "width": width, "rows": rows})
    return int(any("wrong result" in row.get("not_run", "") for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--disk", type=Path, help="a folder on a real disk, for the case disk")
    parser.add_argument("--width", type=int, default=2048, help="a multiple of 256")
    parser.add_argument("--patience", type=float, default=3600, help="seconds before a run is stopped")
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "scan.json")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        bench = Bench(arguments, Path(folder))
        # The driver compiles the kernels once and caches them, as after any user's first run.
        bench.recon("--rows", f":{min(256, bench.width)}")
        bench.recon("--rows", ":16", "--method", "fourier")
        bench.recon("--rows", ":2", "--outliers", "1", "--rings", "vo", "--paganin", "100", plain=False)
        bench.recon("--rows", ":2", "--tilt", "1", plain=False)
        return report(measure(bench, arguments.cases), bench.width, arguments.results)


if __name__ == "__main__":
    sys.exit(main())
