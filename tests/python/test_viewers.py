"""TIFF and HDF5 volumes, as ImageJ, OME's readers, silx and tomoscan open them."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile

from helpers import CENTER, ROWS, answer, read_record, read_volume, run, write_exchange

IMAGEJ = Path("/usr/share/java/ij.jar")


@pytest.fixture
def make(tmp_path):
    scan = write_exchange(tmp_path / "a]]><b.h5")

    def make(name, *options):
        usual = ["--center", CENTER, "--backend", "cpu", "--pixel-size", "2um"]
        make.said = run("recon", scan, "-o", f"{tmp_path}/{name}", *usual, *options).stderr
        return tmp_path / name

    return make


@pytest.mark.skipif(not IMAGEJ.exists() or not shutil.which("javac"), reason="ImageJ or a JDK is missing")
def test_imagej_shows_true_lengths_and_values(make):
    volume = np.load(make("v.npy"))
    cases = {
        make("f32.tif"): (ROWS, 2, 2),
        make("u16.tif", "--dtype", "u16"): (ROWS, 2, 2),
        make("u8.ome.tif", "--dtype", "u8"): (ROWS, 2, 2),
        make("sparse.tif", "--rows", "::5"): (5, 10, 2),
        make("coarse.tif", "--pixel-size", "1mm"): (ROWS, 1000, 1000),
        make("v/", "--dtype", "u16") / "slice_00020.tif": (1, 2, 2),
    }
    command = [
        "java",
        "-Djava.awt.headless=true",
        "-cp",
        IMAGEJ,
        Path(__file__).with_name("OpenInImageJ.java"),
    ]
    lines = subprocess.run([*command, *cases], capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (path, (slices, depth, side)) in zip(lines, cases.items(), strict=True):
        count, *voxel, value, unit, value_unit = line.split(maxsplit=6)
        micrometres = {"um": 1, "cm": 1e4}[unit] * np.array(voxel, float)
        assert int(count) == slices and micrometres == pytest.approx([depth, side, side], rel=1e-4), line
        assert float(value) * side / 2 == pytest.approx(
            volume[-1, 30, 20], abs=float(np.ptp(volume)) / 200
        ), line
        assert (value_unit == "1/cm") == (tifffile.imread(path).dtype.kind == "u")


def test_the_record_stays_the_first_description(make):
    path = make("v.tif", "--dtype", "u16")
    assert read_record(path)["shape"] == list(tifffile.imread(path).shape)
    with tifffile.TiffFile(path) as file:
        assert file.imagej_metadata["spacing"] == pytest.approx(2e-4)
    with tifffile.TiffFile(make("plain.tif", "--pixel-size", "none")) as file:
        assert not file.pages[0].description1


def test_what_imagej_cannot_open_is_said(make):
    make("v.tif")
    assert "ImageJ" not in make.said
    for name in ("f16.tif", "f16/"):
        make(name, "--dtype", "f16")
        assert "ImageJ cannot open f16; use --dtype u16" in make.said


def test_an_ome_name_gives_valid_ome_tiff(make):
    import ome_types

    path = make("v.ome.tif", "--rows", "::2")
    with tifffile.TiffFile(path) as file:
        assert file.is_ome and file.series[0].kind == "ome" and file.series[0].axes == "ZYX"
        assert np.array_equal(file.asarray(), np.load(make("v.npy"))[::2])
        ome = ome_types.from_xml(file.ome_metadata, validate=True)
    pixels = ome.images[0].pixels
    assert (pixels.physical_size_z, pixels.physical_size_x, pixels.physical_size_x_unit.value) == (4, 2, "µm")
    record = json.loads(ome.structured_annotations.comment_annotations[0].value)
    assert record["run"]["input"].endswith("a]]><b.h5") and record == answer("info", path)["record"]
    make("v.ome.tif", "--rows", "::2", "--resume")
    assert "complete already" in make.said


@pytest.mark.parametrize("options", [[], ["--parts"], ["--compress", "zstd"], ["--chunks", "8,24,24"]])
def test_tomoscan_and_silx_open_hdf5(make, options):
    import silx.io.nxdata
    from tomoscan.esrf.volume.utils import guess_volumes

    expected, path = np.load(make("v.npy")), make("v.h5", *options)
    [volume] = guess_volumes(str(path))
    assert np.array_equal(volume.load_data(), expected) and volume.voxel_size == pytest.approx([2e-6] * 3)
    with h5py.File(path) as file:
        assert np.array_equal(silx.io.nxdata.get_default(file).signal, expected)
        data = file["entry/reconstruction/data"]
        assert data.chunks == {"--compress": (4, 50, 50), "--chunks": (8, 24, 24)}.get("".join(options[:1]))
        assert (str(hdf5plugin.ZSTD_ID) in data._filters) == ("zstd" in options)


def test_compressed_hdf5_is_smaller_and_takes_shards_and_projection(make, tmp_path):
    options = ["--dtype", "u8", "--clip-circle", "--size", 200]
    plain = make("plain.h5", *options)
    for shard in range(2):
        path = make("v.h5", *options, "--compress", "zstd", "--shard", f"{shard}/2")
    run("merge", path)
    assert np.array_equal(read_volume(path), read_volume(plain))
    shards = sorted((tmp_path / "v.h5.shards").iterdir())
    assert len(shards) == 2 and sum(one.stat().st_size for one in shards) < plain.stat().st_size / 4
    for one in (path, plain):
        run("project", one, "-o", one.with_suffix(".npy"), "--views", 5, "--range", 180, "--backend", "cpu")
    assert np.array_equal(np.load(path.with_suffix(".npy")), np.load(plain.with_suffix(".npy")))
