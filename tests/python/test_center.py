import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import answer, corrected, distance, integrals, run


def phantom(path, *options, photons=2000):
    run("phantom", "-o", path, "--views", 300, "--width", 256, "--rows", 6, "--photons", photons, *options)
    return path


def test_counts_and_line_integrals_give_one_centre(tmp_path):
    scan = phantom(tmp_path / "scan.h5", "--center", 170, "--stripes", 0.03, "--spots", 0.002)
    with h5py.File(scan) as file:
        np.save(
            tmp_path / "integrals.npy",
            corrected(*(file[f"exchange/{name}"][()] for name in ("data", "data_white", "data_dark"))),
        )
    found = answer("center", scan)["center"]
    assert found == pytest.approx(170, abs=0.25)
    assert answer("center", tmp_path / "integrals.npy", "--range", 180)["center"] == found
    assert float(run("center", scan).stdout) == found
    made = answer("recon", scan, "-o", tmp_path / "auto.npy", "--rows", "1:3", "--bin", 2)
    run("recon", scan, "-o", tmp_path / "given.npy", "--rows", "1:3", "--bin", 2, "--center", made["center"])
    assert made["center"] == found and np.array_equal(
        np.load(tmp_path / "auto.npy"), np.load(tmp_path / "given.npy")
    )


@pytest.mark.parametrize("center", [12.3, 242.7])
def test_half_tomo_is_found_and_suggested(tmp_path, center):
    noisy = phantom(tmp_path / "noisy.h5", "--half-tomo", "--center", center)
    # The 25 columns of overlap hold as much noise as contrast here, so a warning is a right answer too.
    found = answer("center", noisy)
    assert found["doubt"] or found["center"] == pytest.approx(center, abs=0.25)
    scan = phantom(tmp_path / "scan.h5", "--half-tomo", "--center", center, photons=20000)
    assert "--half-tomo" in run("recon", scan, "-o", tmp_path / "wrong.npy").stderr
    done = run("recon", scan, "-o", tmp_path / "right.npy", "--half-tomo")
    assert "warning" not in done.stderr
    assert answer("center", scan)["center"] == pytest.approx(center, abs=0.25)


def test_a_tilt_is_given_in_degrees_and_noise_is_doubted(tmp_path):
    centers = 63 + (np.arange(32) - 15.5) * np.tan(np.radians(2))
    np.save(
        tmp_path / "tilted.npy",
        np.stack([integrals(np.arange(180.0), 1, 128, center)[:, 0] for center in centers]),
    )
    assert answer("center", tmp_path / "tilted.npy", "--range", 180)["tilt_degrees"] == pytest.approx(
        2, abs=0.1
    )
    assert (
        "tilted by" in run("recon", tmp_path / "tilted.npy", "--range", 180, "-o", tmp_path / "x.npy").stderr
    )
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=(90, 64)))
    assert "unsure" in run("center", tmp_path / "noise.npy", "--range", 180).stderr


def test_a_label_passed_back_reproduces_its_slice(tmp_path, backend):
    scan, options = phantom(tmp_path / "scan.h5", "--center", 137.4), ["--bin", 2, "--rings", "vo", *backend]
    result = answer("center", scan, "--try", "136.9:138:0.275", "-o", tmp_path / "trials", *options)
    labels = [path.stem.removeprefix("center_") for path in sorted((tmp_path / "trials").glob("*.tif"))]
    assert labels == ["136.900", "137.175", "137.450", "137.725", "138.000"]
    run("recon", scan, "-o", tmp_path / "again.npy", "--center", labels[1], "--rows", 2, *options)
    assert (
        distance(tifffile.imread(tmp_path / "trials/center_137.175.tif"), np.load(tmp_path / "again.npy"))
        == 0
    )
    assert Image.open(result["contact_sheet"]).size[0] >= 3 * 128
    run("center", scan, "--try", "136.9:138:0.275", "-o", tmp_path / "trials", status=1)
    assert "--try" in run("center", scan, "--try", "5:1:1", "-o", tmp_path / "other", status=2).stderr


def test_slits_in_view_do_not_draw_the_axis_to_their_middle(tmp_path):
    columns = np.arange(128)
    beam = 2000 / (1 + np.exp(5 - columns)) / (1 + np.exp(columns - 123))
    sample = integrals(np.arange(360.0), 1, 80, 38.3)[:, 0]
    counts = np.random.default_rng(1).poisson(100 + beam * np.exp(-np.pad(sample, [(0, 0), (20, 28)])))
    for degrees in (180, 360):
        np.save(tmp_path / "slits.npy", counts[:degrees].astype("u2"))
        found = answer("center", tmp_path / "slits.npy", "--values", "counts", "--range", degrees)
        assert found["center"] == pytest.approx(58.3, abs=0.3) and found["doubt"] is None


def test_one_saturated_frame_does_not_move_the_axis(tmp_path):
    scan = phantom(tmp_path / "scan.h5", "--center", 131.2, photons=30000)
    with h5py.File(scan, "a") as file:
        file["exchange/data"][0] = 65535
    found = answer("center", scan)
    assert found["center"] == pytest.approx(131.2, abs=0.25) and found["doubt"] is None


def test_the_axis_does_not_depend_on_the_memory(tmp_path):
    scan = tmp_path / "scan.h5"
    run(
        "phantom", "-o", scan, "--views", 90, "--width", 96, "--rows", 36, "--center", 50.4, "--photons", 2000
    )
    assert answer("center", scan, "--memory", "100K")["center"] == answer("center", scan)["center"]


KNOWN = [
    ("aps_tooth/tooth.h5", "", 295.9),
    ("dls_tiff_scan", "--range 180 --endpoint", 85.8),
    ("neutron_tiff_scan/rows_96_111", "--range 360 --endpoint", 399.1),
    ("sinograms/sinogram_360_neutron_image.tif", "--range 360 --endpoint --values counts", 245.0),
    ("sinograms/woodsino_0200.tif", "--range 360", 283.7),
    ("derived/wood_half_acquisition.tif", "--range 360 --half-tomo", 39.7),
    ("derived/nxtomo_vds/scan.nx", "", 85.8),
]


@pytest.mark.parametrize(("scan", "options", "center"), KNOWN)
def test_the_known_centres_of_real_scans(real, scan, options, center):
    found = answer("center", real / scan, *options.split())
    print(scan, found)
    assert found["center"] == pytest.approx(center, abs=1) and found["doubt"] is None


@pytest.mark.parametrize("flaw", ["borders", "stuck"])
@pytest.mark.parametrize(("scan", "degrees"), [("woodsino_0200.tif", 360), ("sino_0010.tif", 180)])
def test_real_scans_with_dark_borders_or_stuck_columns(real, tmp_path, scan, degrees, flaw):
    center = answer("center", real / "sinograms" / scan, "--range", degrees)["center"]
    sinogram = tifffile.imread(real / "sinograms" / scan)
    if flaw == "borders":
        sinogram = np.pad(sinogram, [(0, 0), (25, 90)])
        dark = np.random.default_rng(0).normal(5, 0.5, sinogram.shape)
        sinogram[:, :25] = dark[:, :25]
        sinogram[:, -90:] = dark[:, -90:]
        center += 25
    else:
        sinogram[:, 400:408] = 10
    np.save(tmp_path / "flawed.npy", sinogram)
    assert answer("center", tmp_path / "flawed.npy", "--range", degrees)["center"] == pytest.approx(
        center, abs=1
    )
