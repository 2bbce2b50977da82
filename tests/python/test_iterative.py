"""The iterative methods and the matched pair, through the package and the command."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import tifffile
from scipy.sparse.linalg import lsqr

import sinoray
from discs import discs, half_turn
from flawed import Scan
from helpers import ROOT, answer, distance, read_record, run

SCAN = Scan(views=40, rows=36, width=64, photons=2000, spheres=30, sizes=(0.1, 0.25))
EXACT = 1e12


@pytest.fixture
def where(backend):
    return {"backend": backend[1]}


def noisy(sinogram, deviation):
    return (sinogram + np.random.default_rng(0).normal(0, deviation, sinogram.shape)).astype("f4")


def truth_of(scan):
    """FBP of many exact views."""
    ideal = replace(scan, views=8 * scan.width, photons=EXACT)
    return sinoray.fbp(ideal.sinograms(), ideal.angles, scan.center, clip_circle=True, backend="cpu")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return SCAN.write(tmp_path_factory.mktemp("iterative") / "scan.h5")


def volume(folder, path, *options):
    summary = answer("recon", path, "-o", folder / "x.npy", "--overwrite", "--center", SCAN.center, *options)
    return np.load(folder / "x.npy"), summary


def test_the_adjoint_is_the_transpose(where):
    random = np.random.default_rng(0)
    options = {"width": 70, "axis_shifts": random.uniform(-2, 2, 33), "pixel_size": "3um"} | where
    projector = sinoray.Projector((41, 58), random.uniform(0, 6, 33), 30.7, **options)
    x, y = random.normal(size=(3, 41, 58)), random.normal(size=(3, 33, 70))
    assert np.vdot(projector(x), y) == pytest.approx(np.vdot(x, projector.adjoint(y)), rel=1e-5)
    assert projector.adjoint(y[0]).shape == projector.slice_shape
    with pytest.raises(ValueError, match="expected each sinogram"):
        projector.adjoint(x)


def test_the_adjoint_takes_a_scan(path):
    scan = sinoray.read_scan(path, rows=3)
    projector = sinoray.Projector((64, 64), scan.angles, backend="cpu")
    assert np.array_equal(projector.adjoint(scan), projector.adjoint(scan.correct()))


def test_scipys_least_squares_on_the_operator_is_cgls(where):
    angles = half_turn(30)
    sinogram = discs(48, angles)[1]
    operator = sinoray.Projector((48, 48), angles, **where).as_linear_operator()
    expected = lsqr(operator, sinogram.ravel().astype("f8"), iter_lim=4, atol=0, btol=0)[0].reshape(48, 48)
    with pytest.warns(sinoray.SinorayWarning, match="iterations=10"):
        assert distance(sinoray.fbp(sinogram, angles, method="cgls", iterations=4, **where), expected) < 1e-4
    columns = np.random.default_rng(0).random((48 * 48, 3))
    assert distance((operator @ columns)[:, 2], operator @ columns[:, 2]) < 1e-5


@pytest.mark.filterwarnings("ignore::sinoray.SinorayWarning")
@pytest.mark.parametrize("name", ["sirt_5", "sirt_50", "cgls_3", "cgls_6"])
def test_sirt_and_cgls_are_astras(name, where):
    """Projectors differ, so the measure is how far ASTRA's strip and line projectors are from each other."""
    stored = np.load(ROOT / "data/astra/results.npz")
    method, iterations = name.split("_")
    options = {"method": method, "iterations": iterations, "positive": name == "sirt_50"} | where
    strip, line = stored[name]
    assert distance(sinoray.fbp(stored["sinogram"], **options), strip) < distance(line, strip)


def test_the_sirt_filter_is_near_sirt(where):
    sinogram = discs(128, half_turn(180))[1]
    options = {"clip_circle": True, "iterations": 30} | where
    expected = sinoray.fbp(sinogram, method="sirt", **options)
    assert distance(sinoray.fbp(sinogram, filter="sirt", padding="zeros", **options), expected) < 0.03
    assert distance(sinoray.fbp(sinogram, clip_circle=True, **where), expected) > 0.08


@pytest.mark.parametrize(
    ("views", "deviation", "limit"), [(40, 1, 0.02604), (360, 10, 0.05058), (360, 0.3, 0.00881)]
)
def test_tv_is_as_accurate_as_the_plain_method_in_numpy(views, deviation, limit, where):
    """That has a weight of 2σ·√views, an unpadded ramp and 20 iterations."""
    truth, sinogram = discs(256, half_turn(views))
    assert distance(sinoray.fbp(noisy(sinogram, deviation), method="tv", **where), truth) <= limit


def test_tv_needs_no_noise_to_fill_in_views(where):
    truth, sinogram = discs(128, half_turn(24))
    hann = distance(sinoray.fbp(sinogram, filter="hann", clip_circle=True), truth)
    assert distance(sinoray.fbp(sinogram, method="tv", **where), truth) < hann / 2


def test_tv_mends_a_limited_angle(where):
    angles = np.radians(np.arange(130.0))
    truth, sinogram = discs(128, angles)
    with pytest.warns(sinoray.SinorayWarning, match="no views"):
        plain, made = (
            sinoray.fbp(noisy(sinogram, 1), angles, method=name, **where) for name in ("fbp", "tv")
        )
    assert distance(made, truth) < distance(plain, truth) / 2.5


def test_a_stack_is_better_than_its_slices_alone(where):
    sinograms, truth = SCAN.sinograms(), truth_of(SCAN)
    plan = sinoray.Reconstructor(sinograms.shape[1:], method="tv", **where)
    alone = np.stack([plan(sinogram) for sinogram in sinograms])
    assert distance(plan(sinograms), truth) < 0.9 * distance(alone, truth)


def test_strength_smooths_and_positivity_can_be_turned_off(where):
    sinogram = noisy(discs(96, half_turn(60))[1], 3)
    made = [sinoray.fbp(sinogram, method="tv", strength=strength, **where) for strength in (0.3, 1, 3)]
    variations = [np.abs(np.diff(image)).sum() for image in made]
    assert variations == sorted(variations, reverse=True) and made[1].min() == 0
    free = sinoray.fbp(sinogram, method="tv", positive=False, **where)
    assert distance(sinoray.fbp(-sinogram, method="tv", positive=False, **where), -free) < 1e-4


@pytest.mark.parametrize("method", ["tv", "sirt"])
def test_a_region_a_unit_and_a_clip_are_cut_from_the_whole_slice(method, where):
    sinogram = noisy(discs(64, half_turn(50))[1], 1)
    made = lambda **options: sinoray.fbp(sinogram, method=method, **options, **where)  # noqa: E731
    whole = made()
    assert distance(made(roi=((5, 30), (20, 64))), whole[20:, 5:30]) < 1e-5
    assert distance(made(size=40, pixel_size="0.5cm", scale=3), 6 * whole[12:52, 12:52]) < 1e-5
    outside = np.isnan(sinoray.fbp(sinogram, clip_circle=True, fill=np.nan))
    assert distance(made(clip_circle=True, fill=7), np.where(outside, 7, whole)) < 1e-5


@pytest.mark.parametrize("method", ["tv", "sirt", "cgls"])
def test_half_tomo(method, where):
    angles = 2 * half_turn(240)
    truth, sinogram = discs(96, angles)
    made = sinoray.fbp(
        noisy(sinogram[:, 38:], 0.5), angles, 9.5, half_tomo=True, size=96, method=method, **where
    )
    whole = sinoray.fbp(noisy(sinogram[:120], 0.5), method=method, **where)
    assert distance(made, truth) < 1.3 * distance(whole, truth)


@pytest.mark.filterwarnings("ignore::sinoray.SinorayWarning")
@pytest.mark.parametrize("method", ["tv", "sirt", "cgls"])
def test_an_extended_grid_has_no_bright_rim(method, where):
    truth, sinogram = discs(128, half_turn(120))
    inside = np.hypot(*np.mgrid[-39.5:40, -39.5:40]) < 39
    errors = [
        distance(
            sinoray.fbp(noisy(sinogram[:, 24:104], 0.5), method=method, extend=extend, **where)[inside],
            truth[24:104, 24:104][inside],
        )
        for extend in (1, 0.85 * 128 / 80)
    ]
    assert errors[1] < 0.1 and errors[1] < errors[0] / 2


def test_the_summary_gives_the_residuals_and_the_weight(tmp_path, path, backend):
    made, summary = volume(tmp_path, path, "--method", "cgls", *backend)
    sinograms = sinoray.read_scan(path).correct()
    assert summary["residuals"][0] == 1 and summary["weight"] is None and summary["warning_codes"] == []
    longer = sinoray.reconstruct(path, tmp_path / "y.npy", method="cgls", iterations=21, center=SCAN.center)
    assert longer.residuals[20] == pytest.approx(
        distance(sinoray.project(made, SCAN.angles), sinograms), rel=0.01
    )
    weights = [
        volume(tmp_path, path, "--method", "tv", "--strength", factor, *backend)[1]["weight"]
        for factor in (1, 2)
    ]
    assert weights[1] == pytest.approx(2 * weights[0])
    text = run("recon", path, "-o", tmp_path / "z.npy", "--method", "tv", "--rows", 5, *backend).stdout
    assert "weight " in text and " 20: " in text


def test_stopping_early_is_a_warning_and_with_strict_a_failure(tmp_path, path):
    options = ["--method", "tv", "--iterations", 2, "--rows", 5]
    assert volume(tmp_path, path, *options)[1]["warning_codes"] == ["not-converged"]
    run("recon", path, "-o", tmp_path / "strict.npy", *options, "--strict", status=1)
    assert not list(tmp_path.glob("strict*"))


@pytest.mark.parametrize(
    ("text", "rows"),
    [("17", [17]), ("3:30:4", range(3, 30, 4)), ("::30", [0, 30]), ("20:17:-1", [20, 19, 18])],
)
def test_a_slice_hardly_depends_on_the_rows(tmp_path, path, backend, text, rows):
    options = ["--method", "tv", "--smooth", 0.5, *backend]
    whole, of_whole = volume(tmp_path, path, *options)
    part, of_part = volume(tmp_path, path, *options, f"--rows={text}")
    assert of_part["weight"] == of_whole["weight"]
    assert distance(part.reshape(-1, 64, 64), whole[list(rows)]) < 1e-3


def test_shards_leave_no_seam(tmp_path, path, backend):
    options = ["--method", "tv", "--center", SCAN.center, *backend]
    whole, _ = volume(tmp_path, path, *options)
    for shard in range(3):
        run("recon", path, "-o", f"{tmp_path}/slices/", *options, "--shard", f"{shard}/3")
    run("merge", f"{tmp_path}/slices/")
    joined = [tifffile.imread(file) for file in sorted((tmp_path / "slices").glob("slice_*.tif"))]
    assert max(distance(made, expected) for made, expected in zip(joined, whole, strict=True)) < 1e-3
    parameters = read_record(tmp_path / "slices")["parameters"]
    assert [parameters[key] for key in ("method", "iterations", "positive", "halo")] == ["tv", 20, True, 8]


def test_an_interrupted_run_is_resumed(tmp_path, path, where):
    options = {"method": "tv", "center": SCAN.center, "memory": "4M", "gpu_memory": "6M"} | where

    def interrupt(stage, done, _total):
        if stage == "reconstructing" and done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sinoray.reconstruct(path, tmp_path / "y.npy", progress=interrupt, **options)
    with pytest.raises((ValueError, OSError), match="strength"):
        sinoray.reconstruct(path, tmp_path / "y.npy", resume=True, strength=2, **options)
    assert 0 < sinoray.reconstruct(path, tmp_path / "y.npy", resume=True, **options).resumed < SCAN.rows
    assert distance(np.load(tmp_path / "y.npy"), volume(tmp_path, path, "--method", "tv")[0]) < 1e-3


@pytest.mark.parametrize("rows", [slice(None), slice(16, 20), slice(2, None, 28)])
def test_a_scan_in_python_gives_the_commands_slices(tmp_path, path, rows):
    expected, _ = volume(tmp_path, path, "--method", "tv", "--bin", 2, "--smooth", 0.5)
    made = sinoray.fbp(sinoray.read_scan(path, rows=rows), center=SCAN.center, method="tv", bin=2, smooth=0.5)
    assert distance(made, expected[np.unique(np.arange(SCAN.rows)[rows] // 2)]) < 1e-3


def test_counts_weight_the_rays(tmp_path, backend):
    truth, sinogram = discs(192, half_turn(200))
    scale = 4 / sinogram.max()
    transmission = np.random.default_rng(0).poisson(1000 * np.exp(-scale * sinogram)).astype("f4") / 1000
    np.save(tmp_path / "dark.npy", transmission)
    options = ["--range", 180, "--center", 95.5, "--values", "transmission", "--method", "tv", *backend]
    run("recon", tmp_path / "dark.npy", "-o", tmp_path / "x.npy", *options)
    even = sinoray.fbp(-np.log(transmission), method="tv")
    assert distance(np.load(tmp_path / "x.npy").squeeze(), scale * truth) < 0.95 * distance(
        even, scale * truth
    )


@pytest.mark.parametrize(
    "steps",
    [
        {},
        {"bin": 2},
        {"smooth": 1.5},
        {"unsharp": "1,1"},
        {"paganin": 100, "energy": "20keV", "distance": "5cm", "pixel_size": "1um"},
    ],
)
@pytest.mark.filterwarnings("error::sinoray.SinorayWarning")
def test_the_noise_is_that_of_the_corrected_scan(tmp_path, steps):
    random = np.random.default_rng(0)
    np.save(tmp_path / "air.npy", 1 + random.normal(0, 0.02, (96, 16, 192)).astype("f4"))
    options = {"range": 180, "values": "transmission"}
    actual = sinoray.read_scan(tmp_path / "air.npy", **options).correct(**steps)[20:-16].std()
    options |= {"center": 95.5, "method": "tv", "rows": 0, "backend": "cpu"}
    weight = sinoray.reconstruct(tmp_path / "air.npy", tmp_path / "x.npy", **options, **steps).weight
    assert weight / (1.2 * 16**0.5) == pytest.approx(actual, rel=0.15)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--iterations 5", "--iterations: it needs --method tv"),
        ("--method sirt --strength 2", "--strength: it needs --method tv"),
        ("--method cgls --positive", "--positive: it needs"),
        ("--extend 1.5", "--extend: it needs"),
        ("--method tv --filter hann", "has no filter"),
        ("--method tv --compat nabu", "no iterative method"),
        ("--method tv --kernel cpu-portable", "--kernel"),
        ("--method tv --strength 0", "--strength"),
        ("--method tv --extend 0.5", "--extend"),
        ("--method tv --iterations 10001", "--iterations"),
        ("--filter sirt --iterations 10001", "--iterations"),
    ],
)
def test_options_that_do_not_apply_are_refused(tmp_path, path, options, says):
    assert says in run("recon", path, "-o", tmp_path / "x.npy", *options.split(), status=2).stderr


def test_rows_outside_the_beam_do_not_change_the_weight(tmp_path):
    scan = replace(SCAN, rows=64)
    _, lit = volume(tmp_path, scan.write(tmp_path / "scan.h5"), "--method", "tv", "--rows", 32)
    with h5py.File(tmp_path / "scan.h5", "r+") as file:
        for name in ("data", "data_white"):
            frames = file[f"exchange/{name}"][()]
            dark = np.random.default_rng(0).normal(102, 4, frames.shape)
            frames[:, :20], frames[:, 44:] = dark[:, :20], dark[:, 44:]
            file[f"exchange/{name}"][()] = frames
    _, slit = volume(tmp_path, tmp_path / "scan.h5", "--method", "tv", "--rows", 32)
    assert slit["weight"] == pytest.approx(lit["weight"], rel=0.2)


def test_negative_data_are_not_zeroed_in_silence():
    with pytest.warns(sinoray.SinorayWarning, match="positive=False"):
        sinoray.fbp(-discs(64, half_turn(50))[1], method="tv")


@pytest.mark.parametrize("scale", [1e-20, 1e12])
def test_tv_has_no_scale_of_its_own(scale, where):
    sinogram = noisy(discs(64, half_turn(50))[1], 1)
    expected = sinoray.fbp(sinogram, method="tv", **where)
    assert distance(sinoray.fbp(scale * sinogram, method="tv", **where) / scale, expected) < 1e-4


@pytest.mark.parametrize("method", [["tv"], ["sirt"], ["cgls", "--extend", 3]])
def test_the_memory_that_a_refusal_names_is_enough(tmp_path, path, method):
    command = [
        "recon",
        path,
        "-o",
        tmp_path / "x.npy",
        "--center",
        SCAN.center,
        "--rows",
        20,
        "--backend",
        "cpu",
    ]
    refusal = run(*command, "--method", *method, "--memory", "100K", status=2).stderr
    run(*command, "--method", *method, "--memory", refusal.split("about")[1].strip())


def test_sweeps_and_reports_take_an_iterative_method(tmp_path, path):
    trials = answer("sweep", path, "--method", "tv", "--vary", "strength=0.3,3", "-o", tmp_path / "trials")[
        "trials"
    ]
    assert trials[0]["sharpness"] != trials[1]["sharpness"]
    refused = run("sweep", path, "--method", "tv", "--vary", "filter=hann", "-o", tmp_path / "no", status=2)
    assert "has no filter" in refused.stderr
    noises = [
        answer("check", path, "--report", tmp_path / f"{method}.html", "--method", method)["noise"]
        for method in ("fbp", "tv")
    ]
    assert noises[0] == noises[1]


@pytest.mark.parametrize(
    ("scan", "options"),
    [
        ("aps_tooth/tooth.h5", ["--center", 295.8]),
        ("neutron_tiff_scan/rows_96_111", ["--range", 360, "--endpoint", "--outliers", "auto", "--bin", 2]),
    ],
)
def test_a_quarter_of_a_real_scans_views(tmp_path, real, scan, options):
    def made(*more):
        run("recon", real / scan, "-o", tmp_path / "x.npy", "--overwrite", "--clip-circle", *options, *more)
        return np.load(tmp_path / "x.npy")

    full = made("--filter", "hann")
    plain = distance(made("--views", "::4", "--filter", "hann"), full)
    assert distance(made("--views", "::4", "--method", "tv"), full) < 0.7 * plain
