"""The layouts of the ALS, NSLS-II FXI and Elettra, and a series of HDF5 files."""

import resource

import h5py
import numpy as np
import pytest
import tifffile

import sinoray
from helpers import (
    DARKS,
    DATA,
    DEGREES,
    FLATS,
    VIEWS,
    answer,
    run,
    write_exchange,
    write_nxtomo,
    write_tiff_scan,
)

ALS_SETTINGS = {"nangles": VIEWS, "arange": DEGREES[-1], "i0cycle": 0, "pxsize": 0.0013, "senergy": 24000}


def als_frames(name, flats_at=(0, VIEWS - 1)):
    frames = {f"{name}_0000_{view:04}.tif": frame for view, frame in enumerate(DATA)}
    frames |= {f"{name}bak_{n:04}_{view:04}.tif": frame for n, frame in enumerate(FLATS) for view in flats_at}
    return frames | {f"{name}drk_{n:04}_{VIEWS - 1:04}.tif": frame for n, frame in enumerate(DARKS)}


def test_als_hdf5(tmp_path, matches):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        group = file.create_group("2020_bone")
        group.attrs.update({key: np.bytes_(f"{value}\r") for key, value in ALS_SETTINGS.items()})
        for name, frame in als_frames("2020_bone", flats_at=(0, 20, 39)).items():
            group[name] = frame[None]
    matches(tmp_path / "scan.h5", "--pixel-size", "none")
    scan = sinoray.read_scan(tmp_path / "scan.h5")
    assert [position for position, _ in scan._flat_series] == [-0.5, 19.5, 39.5]
    assert (scan.pixel_size_cm, scan.energy_kev) == pytest.approx((1.3e-4, 24))


def test_als_tiff_folder(tmp_path, matches):
    for name, frame in als_frames("bone").items():
        tifffile.imwrite(tmp_path / name, frame)
    matches(tmp_path, "--range", 180)
    (tmp_path / "bone.sct").write_text("".join(f"-{key} {value}\r\n" for key, value in ALS_SETTINGS.items()))
    matches(tmp_path, "--pixel-size", "none")
    info = answer("info", tmp_path)
    assert (info["flats"], info["flat_series"], info["darks"], info["warnings"]) == (6, 2, 2, [])


def test_the_real_als_file_gives_its_frames_and_names_its_black_flats(real, tmp_path):
    path = real / "als/20200521_160002_heartbeat_test.h5"
    with h5py.File(path) as file:
        [group] = file.values()
        stored = {name: group[name][0] for name in sorted(group)}
    scan = sinoray.read_scan(path)
    assert np.array_equal(scan.sinograms.transpose(1, 0, 2), list(stored.values())[:64])
    assert [len(frames) for _, frames in [*scan._flat_series, *scan._dark_series]] == [6, 6, 4]
    assert "--skip-flats 6,7,8,9,10,11" in run("recon", path, "-o", tmp_path / "bad.npy").stderr
    made = answer("recon", path, "-o", tmp_path / "v.npy", "--skip-flats", "6,7,8,9,10,11")
    assert abs(made["center"] - 24.1) < 1


def test_fxi(tmp_path, matches):
    with h5py.File(tmp_path / "fly_scan.h5", "w") as file:
        file.update(img_tomo=DATA, img_bkg=FLATS, img_dark=DARKS, angle=DEGREES, X_eng=8.9)
        file.update({"img_bkg_avg": FLATS.mean(0)[None], "Pixel Size": "20.0nm"})
    matches(tmp_path / "fly_scan.h5", "--pixel-size", "none")
    info = answer("info", tmp_path / "fly_scan.h5")
    assert (info["energy_kev"], info["pixel_size_cm"]) == pytest.approx((8.9, 2e-6))


@pytest.mark.parametrize("axes", [None, "y:theta:x", "theta:y:x"])
def test_elettra(tmp_path, matches, axes):
    stacks = [one if axes == "theta:y:x" else one.transpose(1, 0, 2) for one in (DATA, FLATS, DARKS)]
    path = write_exchange(tmp_path / "scan.tdf", *stacks, None)
    with h5py.File(path, "a") as file:
        file["measurement/instrument/monochromator/energy"] = 22000.0
        for dataset in file["exchange"].values() if axes else ():
            dataset.attrs["axes"] = axes
    matches(path, "--range", 180)
    assert answer("info", path)["energy_kev"] == 22


@pytest.mark.parametrize("frames_in_a_file", [1, 10])
def test_a_series_of_bare_hdf5_files(tmp_path, matches, frames_in_a_file):
    stacks = {f"proj_{n}": part for n, part in enumerate(np.split(DATA, VIEWS // frames_in_a_file))}
    for name, frames in (stacks | {"flat_0": FLATS, "dark_0": DARKS}).items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["entry/data/data"] = frames.squeeze()
    matches(tmp_path, "--range", 180)
    matches(tmp_path / "proj_*.h5", "--range", 180, "--dataset", "entry/data/data")


def test_a_series_has_more_files_than_may_be_open(tmp_path):
    for view in range(150):
        with h5py.File(tmp_path / f"p_{view}.h5", "w") as file:
            file["frame"] = np.ones((2, 16), "f4")
    few = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    options = ["--range", 180, "--center", 7.5, "--backend", "cpu", "--threads", 2]
    run("recon", tmp_path, "-o", tmp_path / "v.npy", *options, preexec_fn=few)


def test_the_files_of_a_series_bring_their_angles_and_references(tmp_path, matches):
    for number, views in enumerate(np.split(np.arange(VIEWS), 4)):
        references = (FLATS, DARKS) if number == 0 else (None, None)
        write_exchange(tmp_path / f"part_{number}.h5", DATA[views], *references, DEGREES[views])
    matches(tmp_path)


@pytest.mark.parametrize(
    "write", [write_exchange, write_nxtomo, lambda path: write_exchange(path, degrees=None)]
)
def test_separate_scans_are_no_series(tmp_path, write):
    for number in range(3):
        write(tmp_path / f"scan_{number}.h5")
    assert "sinoray batch" in run("info", tmp_path, status=1).stderr


def test_hdf5_files_beside_a_tiff_scan_change_nothing(tmp_path, matches):
    write_tiff_scan(tmp_path / "frames")
    for folder in (tmp_path, tmp_path / "frames", tmp_path / "results"):
        folder.mkdir(exist_ok=True)
        for name in ("scan_1.h5", "scan_2.h5", "flat.h5"):
            write_exchange(folder / name)
    assert answer("info", tmp_path)["warnings"] == []
    matches(tmp_path, "--range", 180)


def test_sinorays_own_results_are_no_frames(tmp_path, matches):
    write_tiff_scan(tmp_path / "scan/frames")
    for name in [*(f"try_{number}.h5" for number in range(9)), "slice.tif", "results/volume.tif"]:
        run(
            "recon",
            tmp_path / "scan",
            "-o",
            tmp_path / "scan" / name,
            "--range",
            180,
            "--rows",
            ":2",
            "--center",
            24,
        )
    matches(tmp_path / "scan", "--range", 180)
