"""Repeating a run from its volume, describing a volume, saving corrected projections, and completions."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest

import sinoray
from helpers import (
    CENTER,
    DEGREES,
    ROOT,
    answer,
    corrected,
    distance,
    read_record,
    read_volume,
    run,
    write_exchange,
    write_tiff_scan,
)

RECIPE = [
    "--rings",
    "vo",
    "--bin",
    2,
    "--filter",
    "hann",
    "--pixel-size",
    "3um",
    "--dtype",
    "u16",
    "--rows",
    "2:",
]


@pytest.mark.parametrize("name", ["v.h5", "v.tif", "v.ome.tif", "v.npy", "v", "v.zarr"])
def test_a_volume_repeats_its_run_and_describes_itself(tmp_path, name):
    scan = write_exchange(tmp_path / "scan.h5", degrees=None)
    np.savetxt(tmp_path / "angles.txt", DEGREES)
    run("recon", "scan.h5", "-o", name, *RECIPE, "--angles", "angles.txt", "--backend", "cpu", cwd=tmp_path)
    run("recon", scan, "-o", tmp_path / "again.npy", "--config", tmp_path / name, "--backend", "cpu")
    assert np.array_equal(np.load(tmp_path / "again.npy"), read_volume(tmp_path / name))
    info = answer("info", tmp_path / name)
    assert info["record"]["parameters"] == read_record(tmp_path / "again.npy")["parameters"]
    assert (info["kind"], info["shape"], info["dtype"], info["unit"]) == (
        "volume",
        [9, 25, 25],
        "u16",
        "1/cm",
    )
    assert "6 × 6 × 6 µm" in run("info", tmp_path / name).stdout


def test_flags_win_over_a_record_and_its_json_serves_too(tmp_path):
    scan = write_exchange(tmp_path / "scan.h5")
    run("recon", scan, "-o", tmp_path / "v.npy", *RECIPE)
    run(
        "recon",
        scan,
        "-o",
        tmp_path / "w.npy",
        "--config",
        tmp_path / "v.npy.json",
        "--dtype",
        "f32",
        "--rings",
        "none",
    )
    parameters = read_record(tmp_path / "w.npy")["parameters"]
    assert [parameters[key] for key in ("dtype", "rings", "filter")] == ["f32", "none", "hann"]


def test_a_released_volume_repeats_its_run(tmp_path):
    released = ROOT / "data/format-1/volume.h5"
    run("recon", ROOT / "data/beads.h5", "-o", tmp_path / "v.npy", "--config", released, "--backend", "cpu")
    assert distance(np.load(tmp_path / "v.npy"), read_volume(released)) < 1e-5


def test_a_record_without_its_options_gives_them_from_its_parameters(tmp_path):
    scan = write_tiff_scan(tmp_path / "scan")
    steps = ["--paganin", 20, "--energy", "20keV", "--distance", "1cm", "--outliers", 0.3, "--air", "0:2"]
    others = [
        "--range",
        180,
        "--skip-flats",
        1,
        "--clip-circle",
        "--fill",
        2,
        "--roi",
        "1:20,3:",
        "--window",
        "-5:90",
    ]
    run("recon", scan, "-o", tmp_path / "v.npy", *RECIPE, *steps, *others)
    record = tmp_path / "v.npy.json"
    record.write_text(record.read_text().replace('"config"', '"other"'))
    run("recon", scan, "-o", tmp_path / "w.npy", "--config", record)
    assert read_record(tmp_path / "w.npy")["parameters"] == read_record(tmp_path / "v.npy")["parameters"]


@pytest.mark.parametrize("name", ["p.h5", "p.tif", "p.npy", "p", "p.zarr"])
def test_corrected_projections_are_saved_and_read_back(tmp_path, matches, name, backend):
    scan, path = write_exchange(tmp_path / "scan.h5"), tmp_path / name
    assert answer("correct", scan, "-o", path, *backend)["shape"] == [40, 21, 50]
    saved = h5py.File(path)["exchange/data"][()] if name == "p.h5" else read_volume(path)
    assert distance(saved, corrected().transpose(1, 0, 2)) < 1e-5
    matches(path, *([] if name == "p.h5" else ["--range", 180]))


def test_saved_sinograms_have_the_steps(tmp_path):
    scan = write_exchange(tmp_path / "scan.h5")
    options = {"rings": "vo", "smooth": 1, "tilt": 1.5, "center": CENTER, "backend": "cpu"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    run("correct", scan, "-o", tmp_path / "s.npy", "--sinograms", "--rows", "3::4", "--memory", "2M", *flags)
    assert distance(np.load(tmp_path / "s.npy"), sinoray.read_scan(scan).correct(**options)[3::4]) < 1e-5


def test_completions(tmp_path):
    assert all("zarr-version" in run("completions", shell).stdout for shell in ("zsh", "fish"))
    (tmp_path / "script").write_text(run("completions", "bash").stdout)
    asks = "source ./script; COMP_WORDS=(sinoray recon --comp); COMP_CWORD=2; _sinoray sinoray --comp recon"
    asks += "; echo ${COMPREPLY[@]}"
    done = subprocess.run(
        [shutil.which("bash"), "-c", asks], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert sorted(done.stdout.split()) == ["--compat", "--compress"]


def test_saved_projections_keep_their_cone(tmp_path):
    beam = ["--beam", "cone", "--source-distance", "200px"]
    run("phantom", "-o", tmp_path / "scan.h5", "--views", 90, "--width", 64, "--rows", 40, *beam)
    options = [*beam, "--center-row", 21, "--bin", 2, "--pixel-size", "3um"]
    run("correct", tmp_path / "scan.h5", "-o", tmp_path / "p.h5", *options, "--rows", "4:")
    run(
        "recon",
        tmp_path / "scan.h5",
        "-o",
        tmp_path / "v.npy",
        *options,
        "--center",
        31.5,
        "--backend",
        "cpu",
    )
    run("recon", tmp_path / "p.h5", "-o", tmp_path / "w.npy", "--center", 15.5, "--backend", "cpu")
    assert distance(np.load(tmp_path / "w.npy")[5:], np.load(tmp_path / "v.npy")[7:]) < 1e-4
