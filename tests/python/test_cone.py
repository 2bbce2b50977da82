"""Fan and cone beams, against exact projections, float64 and ASTRA."""

import re

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sinoray
from beams import SetUp, counts, grains, noisy, turn, uneven_turn
from helpers import ROOT, answer, distance, read_record, read_volume, run, write_exchange

BALLS = [(0.3, (1, -2, 0), 21), *grains(14, 17, 12, (2, 5))]
SCANS = {"full": turn(150), "uneven": uneven_turn(150), "short": turn(110, 230) + 2}


def cone(angles=SCANS["full"], beam="cone", **changes):
    usual = {"rows": 45, "columns": 70, "center": 35.3, "center_row": 20.6, "distance": 130}
    return SetUp(angles, beam=beam, **usual | changes)


def reconstruct(set_up, scan, backend, **options):
    return sinoray.fbp(scan, set_up.angles, set_up.center, backend=backend[1], **set_up.options | options)


def save(path, set_up, scan):
    """A raw scan, and the factor that its values have."""
    frames, factor = counts(scan)
    flats = np.full((1, *frames.shape[1:]), 60000, "u2")
    return write_exchange(path, frames, flats, None, np.degrees(set_up.angles)), factor


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    return save(tmp_path_factory.mktemp("cone") / "scan.h5", cone(), cone().scan(BALLS))[0]


@pytest.mark.parametrize("beam", ["fan", "cone"])
@pytest.mark.parametrize("kind", [*SCANS, "gaps", "offset left", "offset right"])
def test_a_ball_in_the_mid_plane_reads_one(kind, beam, backend):
    center = {"offset left": 20.3, "offset right": 107.1}.get(kind, 63.8)
    angles = (
        np.delete(turn(300), np.r_[60:70, 110:118, 160:167]) if kind == "gaps" else SCANS.get(kind, turn(300))
    )
    set_up = cone(angles, beam, rows=5, columns=128, center=center, center_row=2, distance=240)
    x, y, radius = (20, -12, 60) if "offset" in kind else (14, -9, 35)
    volume = reconstruct(set_up, set_up.scan([(1, (x, y, 0), radius)]), backend, half_tomo="offset" in kind)
    across = np.arange(volume.shape[2]) - (volume.shape[2] - 1) / 2
    inside = np.hypot(across - x, across[:, None] - y) < 0.7 * radius
    assert abs(volume[2][inside].mean() - 1) < 1e-3
    assert np.abs(gaussian_filter(volume[2], 2)[inside] - 1).max() < 5e-3


@pytest.mark.parametrize("beam", ["fan", "cone"])
@pytest.mark.parametrize("kind", SCANS)
def test_it_is_the_float64_fdk(kind, beam, backend):
    set_up = cone(SCANS[kind], beam)
    scan = noisy(set_up.scan(BALLS), 0.02)
    expected = set_up.reconstruct(scan)
    assert distance(reconstruct(set_up, scan, backend), expected) < (2e-5 if "cpu" in backend else 2e-3)
    assert distance(reconstruct(set_up, scan, backend, precision="f32"), expected) < 2e-5


def test_vectors_give_the_same_cone_and_follow_each_view(backend):
    set_up = cone(SCANS["uneven"])
    scan = set_up.scan(BALLS)
    expected = set_up.reconstruct(scan)
    options = {"backend": backend[1], "precision": "f32"}
    assert distance(sinoray.fbp(scan, vectors=set_up.vectors(), **options), expected) < 2e-5
    assert distance(sinoray.fbp(scan, vectors=set_up.vectors(), depth=15, **options), expected[15:30]) < 2e-5

    # Whole pixels move the samples and change none.
    shifts = np.random.default_rng(0).integers(-3, 4, (len(set_up.angles), 2))
    moved = set_up.vectors()
    moved[:, 3:6] -= shifts[:, :1] * moved[:, 6:9] + shifts[:, 1:] * moved[:, 9:]
    made = sinoray.fbp(set_up.scan(BALLS, shifts=shifts), vectors=moved, backend=backend[1])
    middle = np.s_[8:-8, 15:-15, 15:-15]
    assert distance(made[middle], expected[middle]) < 2e-3


def test_vectors_may_turn_the_detector(backend):
    set_up = cone(center_row=22)
    turned, sin, cos = set_up.vectors(), np.sin(np.radians(3)), np.cos(np.radians(3))
    across, down = turned[:, 6:9].copy(), turned[:, 9:].copy()
    turned[:, 6:9], turned[:, 9:] = cos * across + sin * down, cos * down - sin * across
    turned[:, 3:6] += (34.5 - set_up.center) * (turned[:, 6:9] - across)
    made = sinoray.fbp(set_up.scan(BALLS, tilt=3), vectors=turned, backend=backend[1])
    expected = set_up.reconstruct(set_up.scan(BALLS))
    middle = np.s_[8:-8, 15:-15, 15:-15]
    assert distance(gaussian_filter(made, 1)[middle], gaussian_filter(expected, 1)[middle]) < 0.015


def test_a_helix_is_warned_of():
    vectors = cone().vectors()
    vectors[:, [2, 5]] += np.linspace(-20, 20, len(vectors))[:, None]
    with pytest.warns(sinoray.SinorayWarning, match="moves along the axis"):
        sinoray.Reconstructor((45, 150, 70), vectors=vectors, backend="cpu")


@pytest.mark.gpu
def test_astra_gives_the_same_volume_and_views(gpu):
    astra = pytest.importorskip("astra")
    set_up = cone(turn(240), center=34.5, center_row=22)
    scan, vectors = set_up.scan(BALLS), set_up.vectors()
    views = astra.create_proj_geom("cone_vec", 45, 70, vectors)
    grid = astra.create_vol_geom(70, 70, 45)
    config = astra.astra_dict("FDK_CUDA")
    config["ProjectionDataId"] = astra.data3d.create("-sino", views, scan)
    config["ReconstructionDataId"] = astra.data3d.create("-vol", grid)
    astra.algorithm.run(astra.algorithm.create(config))
    theirs = astra.data3d.get(config["ReconstructionDataId"])
    middle = np.s_[6:-6, 13:-13, 13:-13]
    assert distance(sinoray.fbp(scan, vectors=vectors)[middle], theirs[middle]) < 0.01
    projected = astra.create_sino3d_gpu(theirs, views, grid)[1]
    assert distance(sinoray.project(theirs, vectors=vectors), projected) < 0.01


@pytest.mark.parametrize("beam", ["fan", "cone"])
def test_projection_gives_the_exact_line_integrals(beam, backend):
    set_up = cone(uneven_turn(24), beam)
    x, y, z = set_up.voxels()
    # A Gaussian's integral along a line is known, and its samples are faithful.
    middle, sigma = np.array([9, -6, 3]), 4
    volume = np.exp(-((x - 9) ** 2 + (y + 6) ** 2 + (z - 3) ** 2) / (2 * sigma**2))
    made = sinoray.project(volume, set_up.angles, set_up.center, backend=backend[1], **set_up.options)
    for view, angle in enumerate(set_up.angles):
        point, direction = set_up.rays(angle, *set_up.pixels())
        miss_squared = (np.cross(middle - point, direction) ** 2).sum(-1)
        exact = np.sqrt(2 * np.pi) * sigma * np.exp(-miss_squared / (2 * sigma**2))
        assert distance(made[:, view], exact) < 0.01


@pytest.mark.parametrize("beam", ["fan", "cone"])
@pytest.mark.parametrize("kind", [*SCANS, "offset"])
def test_the_axis_is_found_to_a_quarter_pixel(kind, beam):
    center = 14.7 if kind == "offset" else 38.35
    set_up = cone(SCANS.get(kind, turn(200)), beam, center=center)
    scan = noisy(set_up.scan(BALLS), 0.02)
    found = sinoray.find_center(scan, set_up.angles, half_tomo=kind == "offset", **set_up.options)
    assert abs(found - center) < 0.25


def test_a_wrong_sense_is_named_and_reverse_mends_it(tmp_path, recon):
    set_up = cone()
    scan = set_up.scan(BALLS)
    path, factor = save(tmp_path / "scan.h5", cone(-set_up.angles), scan)
    recon(path, *set_up.flags, "--center", set_up.center)
    assert "turns the other way" in recon.stderr and "--reverse" in recon.stderr
    assert "wrong-sense" in [one["code"] for one in answer("check", path, *set_up.flags)["findings"]]
    made = recon(path, *set_up.flags, "--center", set_up.center, "--reverse")
    assert "warning" not in recon.stderr
    assert distance(made / factor, set_up.reconstruct(scan)) < 1e-3


def test_tilt_and_shifts_are_undone(tmp_path, recon):
    set_up = cone(rows=60, center_row=27.2)
    shifts = np.random.default_rng(2).uniform(-2, 2, (150, 2))
    np.savetxt(tmp_path / "shifts.txt", shifts)
    path, factor = save(tmp_path / "scan.h5", set_up, set_up.scan(BALLS, 2.5, shifts))
    flags = [*set_up.flags, "--center", "auto", "--tilt", "auto", "--shifts", tmp_path / "shifts.txt"]
    made = answer("recon", path, "-o", tmp_path / "v.npy", "--backend", "cpu", *flags)
    assert abs(made["center"] - set_up.center) < 0.25 and abs(made["tilt_degrees"] - 2.5) < 0.2
    volume, expected = np.load(tmp_path / "v.npy") / factor, set_up.reconstruct(set_up.scan(BALLS))
    middle = np.s_[12:-12, 15:-15, 15:-15]
    assert distance(gaussian_filter(volume, 1)[middle], gaussian_filter(expected, 1)[middle]) < 0.02


STEPS = ["--rings", "vo", "--outliers", "0.2", "--paganin", "5", "--energy", "30keV", "--distance", "2cm"]


def test_slabs_rows_and_regions_have_no_seams(on_disk, recon, backend):
    flags = [*cone().flags, "--center", 35.3, *backend, *STEPS, "--pixel-size", "5um"]
    whole = recon(on_disk, *flags)
    # A GPU's Paganin filter rounds by the batch, and Vo's sorting magnifies that, in a parallel beam too.
    limit = 1e-5 if "cpu" in backend else 1e-3
    assert distance(recon(on_disk, *flags, "--rows", "30:41"), whole[30:41]) < limit
    assert distance(recon(on_disk, *flags, "--rows", "1:44:7"), whole[1:44:7]) < limit
    assert distance(recon(on_disk, *flags, "--roi", "5:31,40:66"), whole[:, 40:66, 5:31]) < limit
    plain = [*cone().flags, "--center", 35.3, *backend]
    assert distance(recon(on_disk, *plain, "--rows", "30:41"), recon(on_disk, *plain)[30:41]) < 1e-5


def test_a_volume_larger_than_the_budgets_is_the_same(tmp_path, recon, backend):
    path = tmp_path / "scan.h5"
    beam = ["--beam", "cone", "--source-distance", "400px"]
    run("phantom", "-o", path, "--views", 400, "--width", 128, "--rows", 300, *beam)
    flags = [*beam, "--center", 63.5, *backend, "--precision", "auto"]
    small = ["--memory", "48M"] if "cpu" in backend else ["--gpu-memory", "40M"]
    assert distance(recon(path, *flags, *small), recon(path, *flags)) < (1e-6 if "cpu" in backend else 5e-4)


def test_shards_make_the_whole_volume(on_disk, tmp_path, recon, backend):
    flags = [*cone().flags, *backend, "--precision", "f32"]
    for shard in range(3):
        run("recon", on_disk, "-o", f"{tmp_path}/v/", "--shard", f"{shard}/3", *flags)
    run("merge", tmp_path / "v")
    assert distance(read_volume(tmp_path / "v"), recon(on_disk, *flags, "--center", "auto")) < 1e-5
    for shard, source in enumerate(("130px", "140px")):
        run(
            "recon",
            on_disk,
            "-o",
            f"{tmp_path}/w/",
            "--shard",
            f"{shard}/2",
            *flags,
            "--source-distance",
            source,
        )
    assert "source_distance" in run("merge", tmp_path / "w", status=1).stderr


def test_binning_keeps_the_geometry(tmp_path, recon, backend):
    fine = cone(rows=90, columns=140, center=71.1, center_row=41.7, distance=260)
    path, factor = save(
        tmp_path / "scan.h5", fine, fine.scan([(d / 2, 2 * np.array(m), 2 * r) for d, m, r in BALLS])
    )
    made = recon(path, *fine.flags, "--center", fine.center, "--bin", 2, *backend) / factor
    expected = cone().reconstruct(cone().scan(BALLS))
    middle = np.s_[6:-6, 13:-13, 13:-13]
    assert distance(gaussian_filter(made, 1)[middle], gaussian_filter(expected, 1)[middle]) < 0.015


def test_lengths_in_any_form_give_one_volume(on_disk, recon, tmp_path):
    usual = ["--beam", "cone", "--center-row", 20.6, "--center", 35.3, "--rows", "20:23"]
    per_pixel = recon(on_disk, *usual, "--source-distance", "130px")
    by_voxel = recon(on_disk, *usual, "--source-distance", "13mm", "--pixel-size", "100um")
    detector = ["--source-distance", "13mm", "--detector-distance", "52mm", "--detector-pixel", "0.4mm"]
    assert distance(by_voxel, 100 * per_pixel) < 1e-5
    assert distance(recon(on_disk, *usual, *detector), by_voxel) < 1e-5
    run("recon", on_disk, "-o", tmp_path / "v.npy", *usual, *detector)
    run("check", on_disk, *usual, *detector, "--save-config", tmp_path / "c.toml")
    assert "source_distance_pixels" in str(read_record(tmp_path / "v.npy"))
    assert (
        distance(recon(on_disk, "--config", tmp_path / "c.toml", "--center", 35.3, "--bin", 1), by_voxel)
        < 1e-5
    )


def test_paganin_uses_the_effective_distance():
    scan = np.exp(-0.02 * cone().scan(BALLS))
    options = {
        "values": "transmission",
        "paganin": 50,
        "energy": "20keV",
        "pixel_size": "10um",
        "backend": "cpu",
    }
    made = sinoray.correct(scan, beam="cone", source_distance="10cm", detector_distance="50cm", **options)
    assert distance(made, sinoray.correct(scan, distance="8cm", **options)) < 1e-6
    assert distance(made, sinoray.correct(scan, distance="40cm", **options)) > 1e-2


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--beam", "cone"], "--source-distance"),
        (["--source-distance", "130px"], "--beam"),
        (["--beam", "cone", "--source-distance", "30px"], "--source-distance"),
        (["--beam", "fan", "--source-distance", "30px"], "--source-distance"),
        (["--beam", "cone", "--source-distance", "13mm"], "--pixel-size"),
        (["--beam", "cone", "--source-distance", "130"], "80mm or 4000px"),
        (["--beam", "cone", "--source-distance", "9cm", "--detector-distance", "5cm"], "--detector-distance"),
        (["--beam", "cone", "--source-distance", "130px", "--method", "tv"], "only parallel"),
        (["--beam", "fan", "--source-distance", "130px", "--method", "fourier"], "only parallel"),
        (["--beam", "cone", "--source-distance", "130px", "--lamino", "20"], "parallel beam"),
        (["--beam", "cone", "--source-distance", "130px", "--shifts", "auto"], "give a file"),
        (["--center-row", "3"], "--beam"),
    ],
)
def test_an_impossible_geometry_is_refused_by_its_option(on_disk, recon, flags, says):
    recon.fails(on_disk, *flags, says=[says], status=2)


def test_arrays_that_do_not_suit_a_cone_are_refused():
    set_up, options = cone(), cone().options | {"backend": "cpu"}
    scan = np.zeros((45, 150, 70), "f4")
    broken = set_up.vectors()
    broken[7, 6:9] = 0
    mistakes = [
        (lambda: sinoray.Reconstructor((150, 70), **options), "rows, views, columns"),
        (lambda: sinoray.Reconstructor(scan.shape, **options)(scan[:9]), "45"),
        (lambda: sinoray.fbp(scan, vectors=set_up.vectors()[:, :9]), r"\(views, 12\)"),
        (lambda: sinoray.fbp(scan, vectors=set_up.vectors()[:9]), "150"),
        (lambda: sinoray.fbp(scan, vectors=broken), "view 7"),
        (lambda: sinoray.fbp(scan, center=30, vectors=set_up.vectors()), "whole geometry"),
        (lambda: sinoray.Projector((45, 70, 70), views=150, **options).adjoint(scan), "parallel"),
        (
            lambda: sinoray.Projector((70, 70), views=150, beam="fan", source_distance="99px").adjoint(scan),
            "parallel",
        ),
    ]
    for call, says in mistakes:
        with pytest.raises(ValueError, match=says):
            call()


def test_phantom_project_check_and_sweep_serve_a_cone(tmp_path, backend):
    beam = ["--beam", "cone", "--source-distance", "200px"]
    scan, volume, again = (tmp_path / name for name in ("scan.h5", "v.npy", "again.h5"))
    shape = ["--views", 240, "--width", 96, "--rows", 40, "--center", 49.3]
    density = answer("phantom", "-o", scan, *shape, *beam)["density"]
    assert abs(answer("recon", scan, "-o", volume, "--clip-circle", *beam, *backend)["center"] - 49.3) < 0.25
    made = np.load(volume)
    assert abs(np.median(made[20, 30:66, 30:66]) / density - 1) < 0.01
    found = answer("check", scan, *beam, "--report", tmp_path / "report.html", *backend)
    assert found["findings"] == [] and abs(found["center"] - 49.3) < 0.25
    swept = answer(
        "sweep", scan, "--vary", "center=47.3,49.3,51.3", "-o", tmp_path / "sweep", *beam, *backend
    )
    assert np.argmax([trial["sharpness"] for trial in swept["trials"]]) == 1
    run("project", volume, "-o", again, "--views", 240, "--range", 360, "--center", 49.3, *beam, *backend)
    options = {"beam": "cone", "source_distance": "200px", "backend": "cpu"}
    first, second = (sinoray.read_scan(path).correct(**options)[16:24] for path in (scan, again))
    assert distance(second, first) < 0.02


def test_the_examples_of_the_page_run():
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/beams.md").read_text(), re.S), {}
    assert len(examples) == 2
    for example in examples:
        exec(example, names)
