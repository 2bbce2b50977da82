"""Laminography, against exact projections, float64 and ASTRA."""

import warnings

import numpy as np
import pytest

import reference
import sinoray
from beams import UP, SetUp, grains, noisy, turn, uneven_turn
from helpers import answer, distance, read_volume, run

PLATE = grains(60, 24, 3, (1.5, 3.5))
ANGLES = [-60, -20, 7.5, 35, 60]


def inclined(degrees, angles=None, **changes):
    usual = {"rows": 64, "columns": 70, "center": 35.3, "center_row": 30.8}
    return SetUp(uneven_turn(120) if angles is None else angles, lamino=degrees, **usual | changes)


def reconstruct(set_up, scan, backend, **options):
    return sinoray.fbp(scan, set_up.angles, set_up.center, backend=backend[1], **set_up.options | options)


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    path = tmp_path_factory.mktemp("plate") / "scan.h5"
    shape = ["--views", 300, "--width", 128, "--rows", 80, "--center", 65.3]
    run("phantom", "-o", path, *shape, "--lamino", 25, "--photons", 20000)
    return path


@pytest.mark.parametrize("degrees", ANGLES)
def test_the_middle_of_a_ball_reads_the_cosine(degrees, backend):
    set_up = inclined(degrees)
    volume = reconstruct(set_up, set_up.scan([(1, (4.5, -3.5, 1), 18)]), backend, depth=9)
    assert volume[4:7, 30:33, 38:41].mean() == pytest.approx(np.cos(np.radians(degrees)), rel=5e-3)


@pytest.mark.parametrize("degrees", ANGLES)
def test_it_is_the_float64_backprojection(degrees, backend):
    set_up = inclined(degrees)
    scan = noisy(set_up.scan(PLATE[:20]), 0.02)
    expected = set_up.reconstruct(scan, 21)
    made = reconstruct(set_up, scan, backend, depth=21)
    assert distance(made, expected) < (2e-5 if "cpu" in backend else 2e-3)
    assert distance(reconstruct(set_up, scan, backend, depth=21, precision="f32"), expected) < 2e-5


def test_an_angle_of_zero_is_tomography(backend):
    scan = noisy(inclined(0, rows=9, center_row=4).scan(PLATE[:20]), 0.02)
    usual = {"angles": uneven_turn(120), "center": 35.3, "backend": backend[1], "precision": "f32"}
    assert np.array_equal(sinoray.fbp(scan, lamino=0, **usual), sinoray.fbp(scan, **usual))
    assert distance(sinoray.fbp(scan, lamino=0, depth=5, **usual), sinoray.fbp(scan, **usual)[2:7]) < 2e-5


@pytest.mark.gpu
@pytest.mark.parametrize("degrees", ANGLES)
def test_astra_gives_the_same_volume_and_views(degrees, gpu):
    astra = pytest.importorskip("astra")
    set_up, a = inclined(degrees, turn(120), center=34.5, center_row=31.5), np.radians(degrees)
    sin, cos = np.sin(set_up.angles), np.cos(set_up.angles)
    t, s = np.stack([cos, -sin, 0 * sin], 1), np.stack([sin, cos, 0 * sin], 1)
    vectors = np.hstack([np.cos(a) * s + np.sin(a) * UP, 0 * t, t, np.cos(a) * UP - np.sin(a) * s])
    views, grid = astra.create_proj_geom("parallel3d_vec", 64, 70, vectors), astra.create_vol_geom(70, 70, 21)
    scan = set_up.scan(PLATE)
    filtered = np.stack([reference.filter_rows(row, "ramlak", "edges", 1) for row in scan.astype("f8")])
    theirs = (
        astra.create_backprojection3d_gpu(filtered.astype("f4"), views, grid)[1] * np.cos(a) * np.pi / 120
    )
    assert distance(reconstruct(set_up, scan, ["", "cuda"], depth=21), theirs) < 0.01
    projected = sinoray.project(theirs, set_up.angles, height=64, lamino=degrees)
    assert distance(projected, astra.create_sino3d_gpu(theirs, views, grid)[1]) < 0.01


@pytest.mark.parametrize("degrees", [-55, 20])
def test_projection_gives_the_exact_line_integrals(degrees, backend):
    set_up = inclined(degrees, uneven_turn(24))
    x, y, z = set_up.voxels(41)
    volume = np.exp(-((x - 9) ** 2 + (y + 6) ** 2 + (z - 3) ** 2) / 32)
    made = sinoray.project(
        volume, set_up.angles, set_up.center, height=64, backend=backend[1], **set_up.options
    )
    for view, angle in enumerate(set_up.angles):
        point, direction = set_up.rays(angle, *set_up.pixels())
        miss_squared = (np.cross([9, -6, 3] - point, direction) ** 2).sum(-1)
        assert distance(made[:, view], np.sqrt(32 * np.pi) * np.exp(-miss_squared / 32)) < 0.01


@pytest.mark.parametrize("degrees", [-58, -31.4, 12.3, 20, 45])
def test_the_angle_and_the_centre_are_found_on_a_noisy_plate(degrees, tmp_path):
    path = tmp_path / "scan.h5"
    shape = ["--views", 360, "--width", 256, "--rows", 220, "--center", 131.3]
    run("phantom", "-o", path, *shape, f"--lamino={degrees}", "--photons", 2000)
    found = sinoray.find_alignment(path, lamino="auto", tilt=0)
    assert abs(found.lamino - degrees) < 0.2 and abs(found.center - 131.3) < 0.25


def test_a_plate_wider_than_the_field_shows_its_angle(tmp_path):
    path = tmp_path / "scan.h5"
    run(
        "phantom",
        "-o",
        path,
        "--views",
        360,
        "--width",
        384,
        "--rows",
        110,
        "--lamino",
        27,
        "--photons",
        5000,
    )
    found = sinoray.find_alignment(path, lamino="auto", tilt=0, columns=(70, 320))
    assert abs(found.lamino - 27) < 0.2 and abs(found.center - 191.5) < 0.25


def test_a_scan_that_shows_no_angle_is_warned_of():
    set_up = inclined(20, turn(120))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scan = noisy(set_up.scan([(1, (0, 0, 0), 20)]), 0.01)
        sinoray.fbp(scan, set_up.angles, "auto", lamino="auto", backend="cpu", depth=3)
    assert "lamino-unsure" in [warning.message.code for warning in caught]


def test_a_wrong_angle_or_sign_is_named(on_disk, recon):
    recon(on_disk, "--lamino=-25", "--center", 65.3, "--depth", 1)
    assert "--lamino 25" in recon.stderr
    [finding] = answer("check", on_disk, "--lamino", 28)["findings"]
    assert finding["code"] == "wrong-lamino" and abs(float(finding["value"]) - 25) < 0.2
    assert answer("check", on_disk, "--lamino", 25)["findings"] == []


def test_a_sweep_is_sharpest_at_the_true_angle(on_disk, tmp_path, backend):
    swept = answer(
        "sweep", on_disk, "--vary", "lamino=19,22,25,28,31", "-o", tmp_path / "s", "--center", 65.3, *backend
    )
    assert np.argmax([trial["sharpness"] for trial in swept["trials"]]) == 2


def test_rows_regions_shards_and_arrays_give_the_same_slices(on_disk, tmp_path, recon, backend):
    flags = ["--lamino", 25, "--depth", 40, "--center", 65.3, "--rings", "vo", "--precision", "f32", *backend]
    whole = recon(on_disk, *flags)
    assert whole.shape == (40, 128, 128)
    assert distance(recon(on_disk, *flags, "--rows", "30:38"), whole[30:38]) < 1e-5
    assert distance(recon(on_disk, *flags, "--roi", "5:31,90:126"), whole[:, 90:126, 5:31]) < 1e-5
    for shard in range(3):
        run("recon", on_disk, "-o", f"{tmp_path}/v/", "--shard", f"{shard}/3", *flags)
    run("merge", tmp_path / "v")
    assert distance(read_volume(tmp_path / "v"), whole) < 1e-5
    options = {"lamino": 25, "depth": 40, "rings": "vo", "precision": "f32", "backend": backend[1]}
    assert distance(sinoray.fbp(sinoray.read_scan(on_disk), center=65.3, **options), whole) < 1e-5
    with pytest.raises(ValueError, match="all rows"):
        sinoray.fbp(sinoray.read_scan(on_disk, rows=(3, 9)), center=65.3, **options)


def test_a_scan_larger_than_the_budgets_gives_the_same_volume(tmp_path, recon, backend):
    path = tmp_path / "scan.h5"
    run("phantom", "-o", path, "--views", 900, "--width", 160, "--rows", 180, "--lamino", 55)
    flags = ["--lamino", 55, "--depth", 30, "--center", 79.5, *backend, "--precision", "auto"]
    small = ["--memory", "64M"] if "cpu" in backend else ["--gpu-memory", "48M"]
    whole = recon(path, *flags)
    made = recon(path, *flags, *small, "--scratch", tmp_path)
    assert "temporary file" in recon.stderr
    assert distance(made, whole) < (1e-6 if "cpu" in backend else 5e-4)
    assert {one.suffix for one in tmp_path.iterdir()} == {".h5", ".npy", ".json"}


def test_a_tilt_is_found_and_undone(tmp_path, recon):
    shape = ["--views", 300, "--width", 192, "--rows", 130, "--lamino", 30]
    run("phantom", "-o", tmp_path / "upright.h5", *shape)
    run("phantom", "-o", tmp_path / "tilted.h5", *shape, "--tilt", 2)
    flags = ["--lamino", 30, "--depth", 5, "--center", 95.5, "--filter", "hann"]
    expected = recon(tmp_path / "upright.h5", *flags)[:, 40:-40, 40:-40]
    assert (
        distance(recon(tmp_path / "tilted.h5", *flags, "--tilt", "auto")[:, 40:-40, 40:-40], expected) < 0.05
    )
    assert distance(recon(tmp_path / "tilted.h5", *flags)[:, 40:-40, 40:-40], expected) > 0.1


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--lamino", "85"], "--lamino"),
        (["--lamino", "steep"], "--lamino"),
        (["--depth", "9"], "--lamino"),
        (["--lamino", "25", "--depth", "0"], "--depth"),
        (["--lamino", "25", "--depth", "9", "--rows", "20:30"], "--rows"),
        (["--lamino", "25", "--method", "sirt"], "only parallel"),
        (["--lamino", "25", "--half-tomo"], "opposite views differ"),
    ],
)
def test_an_impossible_geometry_is_refused_by_its_option(on_disk, recon, flags, says):
    recon.fails(on_disk, *flags, says=[says], status=2)
