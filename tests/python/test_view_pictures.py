"""What `sinoray view` shows is what `recon` and `correct` write."""

import numpy as np
import pytest

from helpers import CENTER, DATA, distance, read_volume, run, write_exchange, write_tiff_scan
from view_client import Refused
from viewing import assert_shows, finished_job, flags, place_of, served, volume_of

PLANES = ["xy", "xz", "yz"]
PHASE = {"paganin": 200, "energy": "20keV", "distance": "10cm", "pixel-size": "2um"}
BEAMS = {
    "parallel": ["--center", 49.3, "--tilt", 1, "--stripes", 0.05, "--spots", 0.001],
    "half-tomo": ["--center", 20.6, "--half-tomo"],
    "cone": ["--center", 49.3, "--beam", "cone", "--source-distance", "400px"],
    "plate": ["--center", 49.3, "--lamino", 25],
}
CONE = {"beam": "cone", "source-distance": "400px"}
CASES = {
    "plain": ("parallel", {}),
    "margins": ("parallel", PHASE | {"outliers": "auto", "rings": "vo", "tilt": "auto", "unsharp": "1,1.5"}),
    "shifts": ("parallel", {"shifts": "auto", "rings": "munch", "filter": "hann"}),
    "part": ("parallel", {"bin": 2, "rows": "4:36", "roi": "5:40,11:", "columns": "3:95", "smooth": 1}),
    "falling-rows": ("parallel", {"rows": "30:2:-3", "clip-circle": "true", "fill": "nan", "smooth": 0.7}),
    "size": ("parallel", {"size": 81}),
    "auto": ("parallel", {"method": "auto", "skip-views": "3,9"}),
    "cgls": ("parallel", {"method": "cgls", "iterations": 3, "rows": ":9"}),
    "half-tomo": ("half-tomo", {"half-tomo": "true", "rings": "double-flat"}),
    "fan": ("cone", {"beam": "fan", "source-distance": "400px"}),
    "cone": ("cone", CONE | PHASE),
    "part-of-a-cone": ("cone", CONE | {"rows": "22:38:2", "center": 49, "center-row": 21}),
    "plate": ("plate", {"lamino": 25, "depth": 17, "rings": "munch"}),
}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    shape = ["--views", 120, "--width", 100, "--rows", 40, "--photons", 20000]
    for name, options in BEAMS.items():
        run("phantom", "-o", folder / f"{name}.h5", *shape, *options)
    return folder


def assert_planes_equal(viewer, volume, settings, tolerance):
    for axis, cut in enumerate(PLANES):
        middle = viewer.picture(cut, None, settings)
        ruler = middle.header["rulers"][0]
        assert (ruler["count"], middle.header["index"]) == (volume.shape[axis], volume.shape[axis] // 2)
        for index in (0, 3, volume.shape[axis] // 2, volume.shape[axis] - 1):
            picture = viewer.picture(cut, place_of(ruler, index), settings)
            assert picture.header["index"] == index
            expected = volume.take(index, axis)
            limit = picture.rounding + tolerance * np.nanmax(np.abs(volume))
            np.testing.assert_allclose(picture.values, expected, rtol=0, atol=limit, err_msg=f"{cut} {index}")


@pytest.mark.parametrize("case", CASES)
def test_every_plane_is_that_of_the_volume(scans, tmp_path, backend, case):
    beam, settings = CASES[case]
    scan = scans / f"{beam}.h5"
    volume = volume_of(tmp_path, scan, *backend, *flags(settings))
    # On a GPU, one slice is made in f32 and a volume with f16 operands.
    tolerance = 1e-3 if "cuda" in backend else 1e-5
    with served(tmp_path, scan, *backend) as viewer:
        assert_planes_equal(viewer, volume, settings, tolerance)
        # By now a GPU holds the corrected scan, and slices come from there.
        assert_planes_equal(viewer, volume, settings, tolerance)


def test_fourier_planes_are_those_of_the_volume(scans, tmp_path, backend):
    settings = {"method": "fourier", "center": 49.3}
    volume = volume_of(tmp_path, scans / "parallel.h5", *backend, *flags(settings))
    with served(tmp_path, scans / "parallel.h5", *backend) as viewer:
        assert_shows(viewer.picture("xy", 7, settings), volume[7], 1e-5)
        # A vertical plane has a grid of its own, so it agrees within the method's accuracy.
        assert distance(viewer.picture("xz", None, settings).values, volume[:, 50]) < 1e-3
        assert distance(viewer.picture("yz", -29.5, settings).values, volume[:, :, 20]) < 1e-3


def test_a_compressed_scan_gives_the_same_slices(tmp_path):
    scan = write_exchange(tmp_path / "scan.h5", compression="gzip", chunks=(1, *DATA.shape[1:]))
    volume = volume_of(tmp_path, scan, "--backend", "cpu", "--smooth", 0.5)
    with served(tmp_path, scan, "--backend", "cpu", "--smooth", 0.5, "--memory", "1500K") as viewer:
        for row in (10, 11, 0, 20, 13):
            assert_shows(viewer.picture("xy", row), volume[row], 1e-5)


def test_a_tv_slice_is_that_of_the_volume(scans, tmp_path, backend):
    settings = {"method": "tv", "strength": 2, "iterations": 8, "center": 49.3}
    volume = volume_of(tmp_path, scans / "parallel.h5", *backend, *flags(settings))
    with served(tmp_path, scans / "parallel.h5", *backend) as viewer:
        for index in (0, 17):
            assert distance(viewer.picture("xy", index, settings).values, volume[index]) < 1e-3
        assert distance(viewer.picture("xz", None, settings).values, volume[:, 50]) < 1e-3


def test_a_coarse_tv_slice_is_that_of_a_binned_volume(tmp_path, backend):
    run("phantom", "-o", tmp_path / "scan.h5", "--views", 200, "--width", 200, "--rows", 96, "--photons", 300)
    settings = {"method": "tv", "center": 99.5, "pixel-size": "2um"}
    volume = volume_of(tmp_path, "scan.h5", *backend, *flags(settings), "--bin", 4, "--views", "::4")
    with served(tmp_path, "scan.h5", *backend) as viewer:
        for index in (0, 1, 12, 23):
            coarse = viewer.picture("xy", 4 * index + 1, settings, coarseness=4)
            # Its halo is thinner, so it has a little of the noise that tells the slices apart.
            assert distance(coarse.values, volume[index]) < 0.5 * distance(volume[index - 1], volume[index])
        whole = volume_of(tmp_path, "scan.h5", *backend, *flags(settings), "--rows", 49)
        assert distance(viewer.picture("xy", 49, settings).values, whole[0]) < 1e-3


def test_the_volume_that_the_page_starts_holds_what_was_shown(scans, tmp_path, backend):
    settings = CASES["margins"][1]
    with served(tmp_path, scans / "parallel.h5", *backend) as viewer:
        viewer.picture("xz", None, settings)
        viewer.ask("volume", {"settings": viewer.changed(settings | {"output": "made/volume.h5"})})
        assert finished_job(viewer)["shape"] == [40, 100, 100]
        volume = read_volume(tmp_path / "made/volume.h5")
        assert_planes_equal(viewer, volume, settings, 1e-3 if "cuda" in backend else 1e-5)


def test_a_scan_beyond_the_budgets_gives_the_same(tmp_path, backend):
    run("phantom", "-o", tmp_path / "tall.h5", "--views", 200, "--width", 128, "--rows", 600)
    settings = {"center": 63.5, "rings": "munch", "smooth": 1}
    volume = volume_of(tmp_path, "tall.h5", *backend, *flags(settings))
    # Corrected, it has 61 MB.
    with served(tmp_path, "tall.h5", *backend, "--memory", "24M", "--gpu-memory", "100M") as viewer:
        assert_planes_equal(viewer, volume, settings, 1e-3 if "cuda" in backend else 1e-5)
        assert "cuda" in backend or viewer.peak_memory() < (24 + 30) << 20
        with pytest.raises(Refused, match="--memory.*3 times as much"):
            viewer.picture("xy", None, {"size": 20000})


@pytest.mark.parametrize(
    "settings",
    [
        {"bin": 2, "columns": "4:100", "air": "0:4"},
        PHASE | {"tilt": 1, "outliers": 0.1},
        {"rings": "vo", "smooth": 1},
    ],
    ids=["binned", "margins", "rings"],
)
def test_corrected_pictures_are_what_correct_writes(scans, tmp_path, backend, settings):
    settings = settings | {"center": 49.3}
    options = ["-o", tmp_path / "p.npy", *backend, *flags(settings)]
    run("correct", scans / "parallel.h5", *options)
    projections = np.load(tmp_path / "p.npy")
    tolerance = 1e-3 if "cuda" in backend else 1e-5
    with served(tmp_path, scans / "parallel.h5", *backend) as viewer:
        for _ in ("read", "loaded"):
            view = viewer.picture("projection", 77, settings)
            assert_shows(view, projections[77], tolerance)
            assert view.header["scan"]["degrees"] == pytest.approx(77 * 1.5)
            sinogram = viewer.picture("sinogram", place_of(view.header["rulers"][1], 5), settings)
            assert_shows(sinogram, projections[:, 5], tolerance)
            viewer.picture("xz", None, settings)


def test_raw_pictures_are_exact_and_need_no_angles(tmp_path):
    with served(tmp_path, write_tiff_scan(tmp_path / "scan")) as viewer:
        assert np.array_equal(viewer.picture("raw-projection", 7).values, DATA[7])
        assert np.array_equal(viewer.picture("raw-sinogram", 3, {"flip": "lr"}).values, DATA[:, 3, ::-1])
        with pytest.raises(Refused) as refusal:
            viewer.picture("xy")
        assert refusal.value.json["option"] == "range"
        volume = volume_of(tmp_path, "scan", "--range", 180, "--backend", "cpu")
        assert_shows(viewer.picture("xy", 4, {"range": 180}), volume[4], 1e-3)


def test_an_option_of_the_start_can_be_unset(tmp_path):
    scan = write_exchange(tmp_path / "scan.h5")
    volume = volume_of(tmp_path, scan, "--center", CENTER, "--backend", "cpu")
    given = {"bin": 2, "rows": "2:8", "pixel-size": "1um", "views": "::2", "rings": "vo"}
    with served(tmp_path, scan, "--center", CENTER, "--backend", "cpu", *flags(given)) as viewer:
        assert viewer.picture("xy").values.shape == (25, 25)
        assert_shows(viewer.picture("xy", 15, dict.fromkeys(given)), volume[15])


@pytest.mark.parametrize("case", ["margins", "shifts", "half-tomo", "cone", "plate"])
def test_a_coarse_picture_lies_where_the_whole_one_does(scans, tmp_path, backend, case):
    beam, settings = CASES[case]
    settings = settings | {"smooth": 2, "depth": 18 if beam == "plate" else None, "unsharp": None}
    with served(tmp_path, scans / f"{beam}.h5", *backend) as viewer:
        for cut, place in [("xz", 4.5), ("xy", 20.5 if beam != "plate" else 0.5), ("sinogram", 20.5)]:
            coarse = viewer.picture(cut, place, settings, coarseness=2)
            whole = viewer.picture(cut, place, settings)
            assert coarse.header["rulers"] == whole.header["rulers"]
            assert (coarse.header["pixels"][1]["step"], coarse.header["unit"]) == (2, whole.header["unit"])
            assert coarse.values.std() == pytest.approx(whole.values.std(), rel=0.2)
            nearest = [
                np.round((place_of(own, np.arange(own["count"])) - other["first"]) / other["step"] - 0.01)
                .astype(int)
                .clip(0, other["count"] - 1)
                for own, other in zip(coarse.header["pixels"], whole.header["pixels"], strict=True)
            ]
            assert np.corrcoef(coarse.values.ravel(), whole.values[np.ix_(*nearest)].ravel())[0, 1] > 0.9, cut


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v/", []),
        ("v.tif", ["--dtype", "f16"]),
        ("v.npy", ["--rows", "::3"]),
        ("v.h5", ["--compress", "zstd", "--chunks", "4,32,32"]),
        ("v.h5", ["--parts"]),
        ("v.zarr", ["--compress", "zstd", "--chunks", "16,16,16", "--pixel-size", "3um"]),
    ],
)
def test_a_volume_that_was_written_opens(scans, tmp_path, name, options):
    run("recon", scans / "parallel.h5", "-o", name, "--roi", "10:90,20:", *options, cwd=tmp_path)
    import hdf5plugin  # noqa: F401

    volume = read_volume(tmp_path / name).astype("f4")
    with served(tmp_path, name, "--memory", "1M") as viewer:
        assert viewer.ask("about")["volume"]["parameters"]["filter"] == "ramlak"
        assert_planes_equal(viewer, volume, {}, 1e-6)
        header = viewer.picture("xy").header
        assert header["rulers"][0]["step"] == (3 if "::3" in options else 1)
        assert header["pixel_size_cm"] == (pytest.approx(3e-4) if "3um" in options else None)


def test_integers_show_their_values_and_a_series_each_of_its_volumes(tmp_path):
    run("phantom", "-o", tmp_path / "turns.h5", "--views", 120, "--width", 64, "--rows", 6, "--range", 360)
    options = ["--center", 31, "--dtype", "u16", "--window", "-0.1:0.2", "--series", 60]
    run("recon", "turns.h5", "-o", "series.zarr", *options, cwd=tmp_path)
    levels = read_volume(tmp_path / "series.zarr")
    with served(tmp_path, "series.zarr") as viewer:
        assert viewer.ask("about")["volume"]["times"] == 2
        for time in (1, 0):
            values = -0.1 + 0.3 * levels[time] / 65535
            assert_shows(viewer.picture("xy", 2, time=time), values[2])
            assert_shows(viewer.picture("yz", 9, time=time), values[:, :, 9])


def test_a_real_scan_shows_its_volume(real, tmp_path, backend):
    scan = real / "aps_tooth/tooth.h5"
    volume = volume_of(tmp_path, scan, *backend, "--rings", "vo")
    with served(tmp_path, scan, *backend) as viewer:
        assert_shows(viewer.picture("xy", 1, {"rings": "vo"}), volume[1], 1e-3)
