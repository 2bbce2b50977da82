"""Running the command, and a small scan that the tests save in every format."""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import tifffile

ROOT = Path(__file__).resolve().parents[2]
SINORAY = str(Path(os.environ.get("SINORAY_BIN", ROOT / "target/debug/sinoray")).resolve())
VIEWS, ROWS, COLUMNS, CENTER = 40, 21, 50, 24.2
DEGREES = np.arange(VIEWS) * 180 / VIEWS


def run(*arguments, status=0, **keywords):
    done = subprocess.run(
        [SINORAY, *map(str, arguments)], capture_output=True, text=True, timeout=300, **keywords
    )
    assert "panicked" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def answer(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def distance(made, expected):
    assert made.shape == expected.shape
    return np.linalg.norm(made.astype("f8") - expected) / np.linalg.norm(expected)


def integrals(degrees=DEGREES, rows=ROWS, columns=COLUMNS, center=CENTER):
    """Two discs, as views × rows × columns. Each row differs."""
    theta, u = np.radians(degrees)[:, None, None], (np.arange(columns) - center) / columns
    small = 0.06 + 0.04 * np.arange(rows)[:, None] / rows
    chord = lambda radius, offset: np.sqrt(np.maximum(radius**2 - (u - offset) ** 2, 0))  # noqa: E731
    return 2 * chord(0.4, 0 * theta) + 3 * chord(small, 0.2 * np.cos(theta) + 0.1 * np.sin(theta))


def raw_scan(**shape):
    """Projections, three flats and two darks, as uint16."""
    attenuation, random = integrals(**shape), np.random.default_rng(1)
    beam = random.uniform(20000, 30000, attenuation.shape[1:])
    flats = beam + 100 + random.normal(0, 50, (3, *beam.shape))
    darks = random.normal(100, 3, (2, *beam.shape))
    return tuple(frames.round().astype("u2") for frames in (beam * np.exp(-attenuation) + 100, flats, darks))


DATA, FLATS, DARKS = raw_scan()


def corrected(data=DATA, flats=FLATS, darks=DARKS):
    """Sinograms of line integrals."""
    dark = darks.mean(0)
    return -np.log((data - dark) / (np.median(flats, 0) - dark)).transpose(1, 0, 2)


def write_exchange(path, data=DATA, flats=FLATS, darks=DARKS, degrees=DEGREES, **storage):
    with h5py.File(path, "w") as file:
        for name, frames in {"data": data, "data_white": flats, "data_dark": darks}.items():
            if frames is not None:
                file.create_dataset(f"exchange/{name}", data=frames, **(storage if name == "data" else {}))
        if degrees is not None:
            file.create_dataset("exchange/theta", data=degrees).attrs["units"] = "degrees"
    return path


def write_nxtomo(path, series=((2, DARKS), (1, FLATS), (0, DATA)), key_type="i4", entry="entry"):
    keys = np.concatenate([np.full(len(frames), key) for key, frames in series])
    angles = np.zeros(len(keys))
    angles[keys == 0] = np.arange(np.sum(keys == 0)) * 180 / VIEWS
    with h5py.File(path, "a") as file:
        file[f"{entry}/definition"] = "NXtomo"
        file[f"{entry}/instrument/detector/data"] = np.concatenate([frames for _, frames in series])
        file[f"{entry}/instrument/detector/image_key"] = keys.astype(key_type)
        file.create_dataset(f"{entry}/sample/rotation_angle", data=angles).attrs["units"] = "degree"
    return path


def write_series(folder, pattern, frames, first=0, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        tifffile.imwrite(folder / pattern.format(number), frame, **options)
    return folder


def write_tiff_scan(folder, **options):
    write_series(folder, "flat_{}.tif", FLATS)
    write_series(folder, "dark_{}.tif", DARKS)
    return write_series(folder, "p_{}.tif", DATA, first=1, **options)


def read_level(path, level):
    import tensorstore

    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/{level}"}}
    return tensorstore.open(spec).result().read().result()


def read_volume(path):
    """The values of an output, as NumPy, tifffile, h5py and TensorStore read them."""
    if path.suffix == ".zarr":
        return read_level(path, 0)
    if path.is_dir():
        return np.stack([tifffile.imread(one) for one in sorted(path.glob("slice_*.tif"))])
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["entry/reconstruction/data"][()]
    return np.load(path) if path.suffix == ".npy" else tifffile.imread(path)


def read_record(path):
    """The JSON record of a finished output. A folder of shards gives that of the first."""
    if path.suffix == ".zarr":
        return json.loads((path / "zarr.json").read_text())["attributes"]["sinoray"]
    if path.is_dir():
        return json.loads(min(path.glob("sinoray*.json")).read_text())
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return json.loads(file["entry/sinoray/parameters/data"][()])
    if path.suffix == ".npy":
        return json.loads(path.with_name(path.name + ".json").read_text())
    with tifffile.TiffFile(path) as file:
        return json.loads(file.pages[0].description)
