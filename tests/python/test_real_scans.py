"""Public scans that are not part of the repository; docs/testing.md says where they come from."""

import shutil

import h5py
import numpy as np
import pytest
import tifffile

import reference
from helpers import answer, corrected, distance


def line_integrals(counts, flat, dark):
    """Sinograms from views × rows × columns, with dead pixels interpolated along their rows.

    What is no brighter than the dark counts as half a count.
    """
    signal = counts.astype("f8") - dark
    with np.errstate(all="ignore"):
        integrals = -np.log(np.where(signal > 0, signal, 0.5) / (flat - dark))
    usable = np.broadcast_to(flat > dark, counts.shape)
    columns = np.arange(counts.shape[2])
    for view, row in np.argwhere(~usable.all(2)):
        good = usable[view, row]
        integrals[view, row] = np.interp(columns, columns[good], integrals[view, row, good])
    return integrals.transpose(1, 0, 2)


def weighted_by_coverage(sinograms, degrees):
    """Trades the reference's one weight for half the gap to either neighbour, which repeated views share."""
    theta = np.radians(degrees)
    folded = np.round((theta - theta[0]) / np.pi, 9) % 1
    _, first, direction, repeats = np.unique(
        folded.round(7), return_index=True, return_inverse=True, return_counts=True
    )
    gaps = np.pi * np.diff(folded[first], append=1)
    weights = ((gaps + np.roll(gaps, 1)) / 2 / repeats)[direction]
    return sinograms * weights[:, None] / reference.angular_weight(theta, halftomo=False)


@pytest.fixture(scope="module")
def tooth(real, exact):
    with h5py.File(real / "aps_tooth/tooth.h5") as file:
        data, flats, darks, theta = (
            file[f"exchange/{name}"][()] for name in ("data", "data_white", "data_dark", "theta")
        )
    return real / "aps_tooth/tooth.h5", exact(
        corrected(*(frames.astype("f8") for frames in (data, flats, darks))), theta, 295.9
    )


def test_the_tooth_matches_float64(tooth, recon, backend):
    assert distance(recon(tooth[0], "--center", 295.9, *backend), tooth[1]) < 1e-5


@pytest.mark.gpu
def test_the_tooth_on_tensor_cores(gpu, tooth, tmp_path):
    options = ["--center", 295.9, "--kernel", "tensor", "--preview", tmp_path / "tooth.png"]
    result = answer("recon", tooth[0], "-o", tmp_path / "tooth.tif", *options)
    assert (result["backend"], result["kernel"]) == ("cuda", "tensor")
    assert distance(tifffile.imread(tmp_path / "tooth.tif"), tooth[1]) < 2e-4


def test_the_diamond_tiff_scan_and_its_nxtomo_copy(real, recon, exact, tmp_path):
    folder = real / "dls_tiff_scan"
    recon.fails(folder, "--angles", folder / "angles.txt", says=["111 angles", "91 views"])
    degrees = np.loadtxt(folder / "angles.txt")[10:101]
    np.savetxt(tmp_path / "angles.txt", degrees)
    volume = recon(folder / "tiffs", "--angles", tmp_path / "angles.txt", "--center", 85.8)
    assert np.isfinite(volume).all() and "91 samples" in recon.stderr
    counts = np.stack([tifffile.imread(path) for path in sorted(folder.glob("tiffs/raw_*"))])
    flat, dark = (tifffile.imread(folder / f"{name}_00001.tiff") for name in ("flat", "dark"))
    # Row 0 has the dead pixel.
    for row, sinogram in zip(range(0, 135, 30), line_integrals(counts, flat, dark)[::30], strict=True):
        expected = exact(weighted_by_coverage([sinogram], degrees), degrees, 85.8)[0]
        assert distance(volume[row], expected) < 1e-5
    assert distance(recon(real / "derived/nxtomo_vds/scan.nx", "--center", 85.8), volume[64:128]) < 2e-3
    shutil.copy(real / "derived/nxtomo_vds/scan.nx", tmp_path)
    recon.fails(tmp_path / "scan.nx", says=["scan.nx", ".h5", "missing"])


def test_nexus_with_dangling_links(real, recon, exact):
    info = answer("info", real / "dls_k11_nexus/k11-18014.nxs")
    assert (info["shape"], info["flats"], info["darks"]) == ([3001, 22, 26], 100, 100)
    assert info["angles_deg"]["span"] == pytest.approx(180, abs=0.01) and info["energy_kev"] is None
    volume = recon(real / "dls_k11_nexus/k11-18014.nxs", "--center", 12.5)
    assert np.isfinite(volume).all()

    with h5py.File(real / "dls_k11_nexus/k11-18014.nxs") as file:
        frames = file["entry/imaging/data"][()].astype("f8")
        degrees = file["entry/imaging/gts_theta_value"][100:3101]
    # There are 50 flats and 50 darks on either side of the views, and each view has its own mix of them.
    progress = ((np.arange(3001) + 0.5) / 3001)[:, None, None]
    flat = (1 - progress) * np.median(frames[:50], 0) + progress * np.median(frames[3101:3151], 0)
    dark = (1 - progress) * frames[50:100].mean(0) + progress * frames[3151:].mean(0)
    sinograms = line_integrals(frames[100:3101], flat, dark)[::7]
    assert distance(volume[::7], exact(weighted_by_coverage(sinograms, degrees), degrees, 12.5)) < 1e-5


def test_nxtomo_without_its_frames(real, recon):
    recon.fails(real / "dls_nxtomo_headers/112482.nxs", says=["112482.nxs", "pco1-112482.hdf", "missing"])


def test_the_neutron_scan(real):
    info = answer("info", real / "neutron_tiff_scan/rows_96_111")
    assert (info["shape"], info["flats"], info["darks"], info["warnings"]) == ([376, 16, 835], 10, 10, [])
    assert answer("info", real / "neutron_tiff_scan/originals/ob_00001.tif")["shape"] == [128, 1, 835]


def test_counts_without_flats(real, recon, exact):
    options = ["--range", 360, "--endpoint", "--center", 245, "--values", "counts", "--air", "0:30"]
    scan = real / "sinograms/sinogram_360_neutron_image.tif"
    volume = recon(scan, *options)
    assert "214 samples were at or below the dark" in recon.stderr

    # The air columns set the level of each view, so any flat will do.
    sinograms = line_integrals(tifffile.imread(scan)[:, None], flat=1.0, dark=0.0)
    sinograms -= sinograms[..., :30].mean(2, keepdims=True)
    degrees = np.linspace(0, 360, 459)
    assert distance(volume, exact(weighted_by_coverage(sinograms, degrees), degrees, 245)) < 1e-5


def test_half_tomo_agrees_with_the_full_width_scan(real, recon):
    full = recon(real / "sinograms/woodsino_0200.tif", "--range", 360, "--center", 283.72, "--size", 380)
    half = recon(
        real / "derived/wood_half_acquisition.tif",
        "--range",
        360,
        "--center",
        39.72,
        "--size",
        380,
        "--half-tomo",
    )
    assert np.corrcoef(full.ravel(), half.ravel())[0, 1] > 0.97


def test_removing_the_neutron_scans_bright_spots_clears_its_streaks(real, recon):
    options = [
        real / "neutron_tiff_scan/rows_96_111",
        "--range",
        360,
        "--endpoint",
        "--center",
        399.1,
        "--rows",
        8,
    ]
    spotted, cleaned = (
        recon(*options, "--clip-circle"),
        recon(*options, "--clip-circle", "--outliers", 0.2, "--outlier-size", 5),
    )
    air = np.abs(np.hypot(*(np.indices((835, 835)) - 417)) - 380) < 10
    print(spotted[0][air].std(), cleaned[0][air].std())
    assert cleaned[0][air].std() < 0.9 * spotted[0][air].std()
    assert cleaned.sum() == pytest.approx(spotted.sum(), rel=0.02)


@pytest.mark.parametrize(
    ("scan", "options", "center", "found"),
    [
        ("aps_tooth/tooth.h5", [], 295.9, ["rings"]),
        ("derived/nxtomo_vds/scan.nx", [], 85.8, []),
        ("derived/wood_half_acquisition.tif", ["--range", 360], 39.7, ["looks-like-half-tomo"]),
        ("sinograms/woodsino_0200.tif", ["--range", 180], 283.7, ["wrong-range"]),
        (
            "sinograms/sinogram_360_neutron_image.tif",
            ["--range", 360, "--endpoint", "--values", "counts"],
            245,
            ["rings"],
        ),
    ],
)
def test_check_finds_what_the_slices_show(real, scan, options, center, found):
    diagnosis = answer("check", real / scan, *options)
    assert [finding["code"] for finding in diagnosis["findings"]] == found
    assert abs(diagnosis["center"] - center) < 0.3
