"""Tilt and shifts, given and estimated, and the axis from all views."""

import warnings
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy import ndimage

import sinoray
from flawed import Scan, without_gauge
from helpers import answer, distance, read_record, run

SMALL = Scan(views=120, rows=40, width=128, offset=4.3, photons=40_000, sizes=(0.08, 0.25), spheres=25)
CROOKED = replace(SMALL, tilt=2.5, jitter=(3, 2))
GRAINS = {"sizes": (0.015, 0.03), "spheres": 300, "photons": 2000}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crooked")
    SMALL.write(folder / "upright.h5")
    CROOKED.write(folder / "scan.h5")
    np.savetxt(folder / "shifts.txt", CROOKED.shifts)
    return folder


@pytest.fixture
def given(folder):
    return ["--tilt", CROOKED.tilt, "--shifts", folder / "shifts.txt", "--center", CROOKED.center]


def rms(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


def straightened_by_scipy(scan, order):
    sinograms = scan.sinograms()
    middle, tilt = (scan.rows - 1) / 2, np.radians(scan.tilt)
    w, u = np.mgrid[: scan.rows, : scan.width] - np.reshape([middle, scan.center], (2, 1, 1))
    rows = middle + w * np.cos(tilt) - u * np.sin(tilt)
    columns = scan.center + u * np.cos(tilt) + w * np.sin(tilt)
    views = [
        ndimage.map_coordinates(
            sinograms[:, view], [rows + down, columns + across], order=order, mode="nearest"
        )
        for view, (across, down) in enumerate(scan.shifts)
    ]
    return np.stack(views, axis=1)


def test_a_given_tilt_and_shifts_restore_the_slices(folder, given, recon, backend):
    middle = ["--rows", "12:28", "--filter", "hann", "--clip-circle", *backend]
    upright = recon(folder / "upright.h5", "--center", SMALL.center, *middle)
    as_recorded = distance(recon(folder / "scan.h5", "--center", SMALL.center, *middle), upright)
    assert "jitter" in recon.stderr
    restored = recon(folder / "scan.h5", *given, *middle)
    assert "warning" not in recon.stderr
    linear, spline = (
        sinoray.fbp(
            straightened_by_scipy(CROOKED, order)[12:28], center=SMALL.center, filter="hann", clip_circle=True
        )
        for order in (1, 3)
    )
    # What is left is the noise and the aliasing of the two scans, which no interpolation removes.
    assert distance(restored, upright) < min(1.02 * distance(spline, upright), as_recorded / 3)
    assert distance(restored, spline) < distance(linear, spline) / 3


@pytest.mark.parametrize("steps", [[], ["--bin", 2, "--rings", "vo", "--outliers", 0.1]])
def test_slices_do_not_depend_on_rows_budgets_or_shards(folder, given, recon, backend, steps, tmp_path):
    options = [folder / "scan.h5", *given, *steps, *backend]
    whole = recon(*options)
    step = 2 if steps else 1
    assert np.array_equal(recon(*options, "--rows", "16:22"), whole[16 // step : 22 // step])
    assert np.array_equal(recon(*options, "--rows", "::18"), whole[:: 18 // step])
    assert np.array_equal(recon(*options, "--memory", "12M"), whole)
    for shard in ("0/2", "1/2"):
        run("recon", *options, "--precision", "f32", "-o", tmp_path / "shards.npy", "--shard", shard)
    run("merge", tmp_path / "shards.npy")
    assert np.array_equal(np.load(tmp_path / "shards.npy"), whole)


def test_estimates_give_the_same_slices_when_they_are_passed_back(folder, tmp_path):
    scan, saved = folder / "scan.h5", tmp_path / "saved.txt"
    common = ["--backend", "cpu", "--rows", "18:22", "--skip-views", "7"]
    found = answer(
        "recon",
        scan,
        "-o",
        tmp_path / "a.npy",
        "--tilt",
        "auto",
        "--shifts",
        "auto",
        "--save-shifts",
        saved,
        *common,
    )
    assert found["warning_codes"] == [] and abs(found["tilt_degrees"] - CROOKED.tilt) < 0.05
    run("recon", scan, "-o", tmp_path / "b.npy", "--tilt", found["tilt_degrees"], "--shifts", saved, *common)
    assert np.array_equal(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"))
    assert read_record(tmp_path / "a.npy")["parameters"] == read_record(tmp_path / "b.npy")["parameters"]
    assert np.loadtxt(saved).shape == (CROOKED.views, 2)


@pytest.mark.parametrize(
    "scan",
    [
        Scan(tilt=2.5, matrix=0, **GRAINS),
        Scan(tilt=5, range=360, **GRAINS),
        Scan(tilt=-5, photons=1000, offset=6),
        Scan(tilt=0.3, rows=24),
        Scan(tilt=1, fill=1.5),
        Scan(tilt=1, range=360, offset=90, fill=4.8),
    ],
)
def test_the_tilt_is_found(scan):
    found = sinoray.find_alignment(scan.sinograms(), scan.angles, shifts="none")
    assert (
        abs(found.tilt - scan.tilt) < 0.03 and abs(found.center - scan.center) < 0.15 and found.shifts is None
    )


@pytest.mark.parametrize(
    "scan",
    [
        Scan(jitter=(3, 3), rows=32),
        Scan(jitter=(3, 0), rows=1, spheres=20),
        Scan(jitter=(3, 3), rows=32, range=360, matrix=0, photons=2000),
        Scan(drift=(6, 4), rows=32, range=360, fill=1.5),
    ],
)
def test_shifts_are_found(scan):
    found = sinoray.find_alignment(scan.sinograms(), scan.angles, tilt=0)
    assert (rms(without_gauge(found.shifts - scan.shifts, scan.angles)) < 0.2).all()


def test_an_estimate_without_contrast_is_doubted():
    noise = np.random.default_rng(0).normal(size=(16, 60, 64))
    with pytest.warns(sinoray.SinorayWarning) as caught:
        sinoray.find_alignment(noise)
    assert "alignment-unsure" in [warning.message.code for warning in caught]


@pytest.mark.parametrize(
    ("flaws", "limit"),
    [({"attenuation": 0.03}, 0.5), ({"views": 24, "matrix": 0}, 0.1), ({"photons": 50}, 0.2)],
)
def test_the_axis_of_a_poor_half_turn_comes_from_all_views(flaws, limit):
    scans = [Scan(seed=seed, offset=7.7 * seed - 20, rows=9, spheres=20, **flaws) for seed in range(6)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sinoray.SinorayWarning)
        assert rms([sinoray.find_center(scan.sinograms()) - scan.center for scan in scans]) < limit


def test_stored_translations_are_used_where_they_describe_the_image(tmp_path):
    scan = replace(SMALL, jitter=(3, 2))

    def stored(name, across, down):
        with h5py.File(scan.write(tmp_path / name), "a") as file:
            file["measurement/instrument/acquisition/sample_image_shift_x"] = across
            file["measurement/instrument/acquisition/sample_image_shift_y"] = down
        return tmp_path / name

    # Files agree neither on signs nor on axes.
    path = stored("true.h5", scan.shifts[:, 1], -scan.shifts[:, 0])
    assert "--shifts stored" in answer("info", path)["warnings"][0]
    found = answer("center", path, "--shifts", "stored", "--strict", "--save-shifts", tmp_path / "shifts.txt")
    assert found["warning_codes"] == []
    assert np.allclose(np.loadtxt(tmp_path / "shifts.txt"), scan.shifts - scan.shifts.mean(0), atol=1e-3)
    unrelated = stored("unrelated.h5", *replace(scan, seed=1).shifts.T)
    assert (
        "no stored translation describes" in run("center", unrelated, "--shifts", "stored", status=2).stderr
    )


def test_mistakes_are_named_and_nothing_is_lost(folder, recon, tmp_path):
    scan, shifts = folder / "scan.h5", tmp_path / "shifts.txt"
    np.savetxt(shifts, CROOKED.shifts[:-1])
    recon.fails(scan, "--shifts", shifts, says=["119 views", "the scan has 120"], status=2)
    recon.fails(scan, "--shifts", tmp_path / "absent.txt", says=["absent.txt"])
    recon.fails(scan, "--shifts", "stored", says=["stores no translations"], status=2)
    recon.fails(scan, "--tilt", 90, says=["--tilt", "45°"], status=2)
    recon.fails(scan, "--tilt", "auto", "--memory", "2M", says=["--memory"], status=2)
    recon.fails(scan, "--save-shifts", scan, "--overwrite", says=["an input"])
    recon.fails(scan, "--save-shifts", shifts, says=["--overwrite"])
    np.savetxt(shifts.with_suffix(".npy"), CROOKED.shifts)
    clash = ["--shifts", shifts.with_suffix(".npy"), "-o", shifts.with_suffix(".npy"), "--overwrite"]
    assert "an input" in run("recon", scan, *clash, status=1).stderr


def test_other_shifts_do_not_resume(folder, given, tmp_path):
    command = [
        "recon",
        folder / "scan.h5",
        "-o",
        tmp_path / "x.npy",
        "--rows",
        20,
        "--backend",
        "cpu",
        "--resume",
    ]
    run(*command, *given)
    np.savetxt(tmp_path / "other.txt", CROOKED.shifts[::-1])
    assert "shifts was" in run(*command, *given, "--shifts", tmp_path / "other.txt", status=1).stderr


@pytest.mark.parametrize("rows", [slice(None), slice(17, 21)])
@pytest.mark.parametrize(
    "settings",
    [{"tilt": "auto", "shifts": "auto"}, {"tilt": 2.5, "outliers": "auto", "shifts": "shifts.txt"}],
)
def test_python_gives_the_commands_slices(folder, recon, rows, settings, monkeypatch):
    monkeypatch.chdir(folder)
    flags = [text for name, value in settings.items() for text in (f"--{name}", value)]
    expected = recon("scan.h5", "--center", "auto", "--columns", "2:127", *flags)[rows]
    scan = sinoray.read_scan("scan.h5", rows=rows, columns=(2, 127))
    assert distance(sinoray.fbp(scan, backend="cpu", precision="f32", **settings), expected) < 1e-3


def test_arrays_are_straightened(folder, given):
    scan = sinoray.read_scan(folder / "scan.h5")
    known = {"tilt": CROOKED.tilt, "center": CROOKED.center, "backend": "cpu"}
    made = sinoray.correct(scan.sinograms, scan.flats, scan.darks, shifts=CROOKED.shifts, **known)
    assert np.array_equal(made, scan.correct(shifts=folder / "shifts.txt", **known))
    with pytest.raises(ValueError, match="find_alignment"):
        sinoray.correct(made, tilt="auto")
    with pytest.raises(ValueError, match="shape"):
        sinoray.correct(made, shifts=CROOKED.shifts.T)


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
def test_arrays_on_a_gpu_give_the_same_estimates():
    import cupy

    sinograms = CROOKED.sinograms()
    on_host, on_gpu = (sinoray.find_alignment(stack) for stack in (sinograms, cupy.asarray(sinograms)))
    assert on_host.tilt == on_gpu.tilt and np.array_equal(on_host.shifts, on_gpu.shifts)


@pytest.mark.parametrize("suffix", [".h5", ".npy"])
def test_the_automatic_threshold_takes_spots_and_leaves_noise(tmp_path, recon, suffix):
    def slices(spots, *options):
        scan, path = replace(SMALL, rows=5, photons=5000, spots=spots), tmp_path / f"{spots}{suffix}"
        if suffix == ".h5":
            scan.write(path)
        else:
            np.save(path, scan.sinograms())
        return recon(path, "--range", 180, "--center", scan.center, "--rows", 2, *options)

    clean = slices(0)
    assert distance(slices(0, "--outliers", "auto"), clean) < 0.02
    assert distance(slices(0.002, "--outliers", "auto"), clean) < 0.25 * distance(slices(0.002), clean)


def test_the_phantoms_flaws_are_those_that_the_options_undo(tmp_path, recon):
    shape = ["--rows", 24, "--width", 128, "--views", 150, "--center", 66]
    flaws = ["--tilt", -3, "--jitter", "2,1", "--drift", "-3,2", "--save-shifts", tmp_path / "true.txt"]
    run("phantom", "-o", tmp_path / "upright.h5", *shape)
    run("phantom", "-o", tmp_path / "crooked.h5", *shape, *flaws)
    options = ["--center", 66, "--rows", 12, "--filter", "hann", "--clip-circle"]
    mended = recon(tmp_path / "crooked.h5", "--tilt", -3, "--shifts", tmp_path / "true.txt", *options)
    assert distance(mended, recon(tmp_path / "upright.h5", *options)) < 0.03
