"""The cleaning steps through the command, against SciPy, PyWavelets, algotom and nabu."""

import h5py
import numpy as np
import pytest
from scipy import ndimage

from helpers import corrected, distance, run, write_exchange

DEGREES, CENTER = np.arange(240) * 0.75, 97.2
PHASE = ["--paganin", 100, "--energy", "20keV", "--distance", "5cm", "--pixel-size", "2um"]


def simulate(path, *flaws, rows=2, views=240, width=200, center=CENTER):
    """A scan, and its transmission as rows × views × columns."""
    shape = ["--views", views, "--width", width, "--rows", rows]
    run("phantom", "-o", path, *shape, "--center", center, "--photons", 40000, *flaws)
    with h5py.File(path) as file:
        return path, np.exp(
            -corrected(*(file[f"exchange/{name}"][()] for name in ("data", "data_white", "data_dark")))
        )


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("striped") / "scan.h5", "--stripes", 0.08)


@pytest.fixture(scope="module")
def spotted(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("spotted") / "scan.h5", "--spots", 0.002, rows=60)


@pytest.fixture
def slices(exact):
    return lambda transmission, **options: exact(-np.log(transmission), DEGREES, CENTER, **options)


def test_vo_equals_algotom(striped, recon, slices, backend):
    from algotom.prep import removal

    for parameters in [(3, 51, 21), (2, 31, 5)]:
        theirs = np.stack([removal.remove_all_stripe(one.astype("f4"), *parameters) for one in striped[1]])
        ours = recon(
            striped[0], "--center", CENTER, "--rings", "vo", "--vo", ",".join(map(str, parameters)), *backend
        )
        # Counts repeat, and algotom's sort puts equal values in no fixed order.
        assert distance(ours, slices(theirs)) < 5e-3


def test_munch_equals_the_method_written_with_pywavelets(striped, recon, slices, backend):
    import pywt

    def damped(sinogram, levels):
        if levels == 0:
            return sinogram
        smooth, (horizontal, vertical, diagonal) = pywt.dwt2(sinogram, "db6")
        cycles = np.fft.fftfreq(len(vertical), 1 / len(vertical))[:, None]
        vertical = np.fft.ifft(
            np.fft.fft(vertical, axis=0) * (1 - np.exp(-(cycles**2) / (2 * 1.5**2))), axis=0
        ).real
        whole = pywt.idwt2((damped(smooth, levels - 1), (horizontal, vertical, diagonal)), "db6")
        return whole[: sinogram.shape[0], : sinogram.shape[1]]

    theirs = np.exp(-np.stack([damped(one, 3) for one in -np.log(striped[1])]))
    assert (
        distance(
            recon(striped[0], "--center", CENTER, "--rings", "munch", "--munch", "3,6,1.5", *backend),
            slices(theirs),
        )
        < 1e-4
    )


@pytest.mark.parametrize("method", ["vo", "munch"])
def test_rings_fall_by_two_and_a_half_as_with_algotom(recon, tmp_path, method):
    from algotom.prep import removal

    shape, center = {"views": 720, "width": 768, "center": 380.2}, ["--center", 380.2]
    clean = recon(simulate(tmp_path / "clean.h5", **shape)[0], *center)
    scan, transmission = simulate(tmp_path / "striped.h5", "--stripes", 0.08, **shape)
    peer = {"vo": removal.remove_all_stripe, "munch": removal.remove_stripe_based_wavelet_fft}[method]
    np.save(tmp_path / "peer.npy", -np.log([peer(one.astype("f4")) for one in transmission]))
    inside = np.hypot(*(np.indices((768, 768)) - 383.5)) < 307
    before, theirs, ours = (
        np.linalg.norm((recon(*options, *center) - clean)[:, inside])
        for options in ([scan], [tmp_path / "peer.npy", "--range", 180], [scan, "--rings", method])
    )
    print(f"{method}: {before / ours:.2f} times less; algotom {before / theirs:.2f}")
    assert before / ours >= 2.5 and ours <= 1.05 * theirs


@pytest.mark.parametrize(("method", "wide"), [("vo", "3,51,21"), ("munch", "4,8,1")])
def test_the_defaults_harm_a_narrow_scan_less_than_those_of_a_wide_one(tmp_path, recon, method, wide):
    scan = simulate(tmp_path / "clean.h5")[0]
    inside = np.hypot(*(np.indices((200, 200)) - 99.5)) < 80
    narrowed, published = (
        distance(recon(scan, "--rings", method, *more)[:, inside], recon(scan)[:, inside])
        for more in ([], [f"--{method}", wide])
    )
    assert narrowed < 0.5 * published


@pytest.mark.parametrize("width", [None, 15])
def test_the_double_flat_takes_the_fine_part_of_the_mean(striped, recon, slices, backend, width):
    integrals = -np.log(striped[1])
    mean = integrals.mean(axis=1, keepdims=True)
    cleaned = integrals - mean + ndimage.median_filter(mean, (1, 1, width or 7), mode="reflect")
    options = ["--rings", "double-flat", *(["--double-flat", width] if width else [])]
    assert (
        distance(recon(striped[0], "--center", CENTER, *options, *backend), slices(np.exp(-cleaned))) < 1e-4
    )


def test_the_double_flat_keeps_the_wall_of_a_capillary(tmp_path, recon):
    random, u = np.random.default_rng(0), np.arange(512) - 255.5
    outer, inner = (2 * np.sqrt(np.maximum(radius**2 - u**2, 0)) for radius in (200, 194))
    stripes = random.normal(0, 0.003, 512) + (random.random(512) < 0.04) * random.normal(0, 0.03, 512)
    for name, row in {"clean": 0.01 * (outer - inner), "striped": 0.01 * (outer - inner) + stripes}.items():
        np.save(tmp_path / f"{name}.npy", np.tile(row.astype("f4"), (360, 1)))
    clean, striped, cleaned, by_vo = (
        recon(tmp_path / f"{name}.npy", "--center", 255.5, "--range", 180, "--rings", rings).squeeze()
        for name, rings in [
            ("clean", "none"),
            ("striped", "none"),
            ("striped", "double-flat"),
            ("striped", "vo"),
        ]
    )
    radii = np.hypot(u, u[:, None])
    wall, inside = (radii > 195) & (radii < 199), radii < 180
    lost, lost_by_vo = (1 - image[wall].mean() / clean[wall].mean() for image in (cleaned, by_vo))
    assert lost < min(0.12, lost_by_vo / 2)
    assert np.linalg.norm((cleaned - clean)[inside]) < 0.5 * np.linalg.norm((striped - clean)[inside])


@pytest.mark.parametrize(("given", "square", "cube"), [("0.2", 0.2, 0), ("-0.1,0.05", -0.1, 0.05)])
def test_beam_hardening_is_a_polynomial_after_the_rings(striped, recon, slices, backend, given, square, cube):
    p = -np.log(striped[1])
    mean = p.mean(axis=1, keepdims=True)
    p = p - mean + ndimage.median_filter(mean, (1, 1, 7), mode="reflect")
    made = recon(
        striped[0], "--center", CENTER, "--beam-hardening", given, "--rings", "double-flat", *backend
    )
    assert distance(made, slices(np.exp(-(p + square * p**2 + cube * p**3)))) < 1e-4


@pytest.mark.parametrize("size", [3, 5])
def test_outliers_equal_a_thresholded_median(spotted, recon, slices, size, backend):
    median = ndimage.median_filter(spotted[1], (size, 1, size), mode="nearest")
    theirs = np.where(spotted[1] - median > 0.2, median, spotted[1])
    ours = recon(
        spotted[0], "--center", CENTER, "--outliers", 0.2, "--outlier-size", size, "--rows", "::59", *backend
    )
    assert distance(ours, slices(theirs[::59])) < 1e-5 < 0.1 < distance(slices(spotted[1][::59]), ours)


def test_unsharp_and_smoothing_equal_scipy(spotted, recon, slices, backend):
    blur = lambda sigma: ndimage.gaussian_filter(spotted[1], (sigma, 0, sigma), mode="nearest")  # noqa: E731
    options = ["--center", CENTER, "--rows", "1::29", *backend]
    assert distance(recon(spotted[0], "--smooth", 1.7, *options), slices(blur(1.7)[1::29])) < 1e-5
    assert (
        distance(
            recon(spotted[0], "--unsharp", "0.1,2", *options),
            slices((1.1 * spotted[1] - 0.1 * blur(2))[1::29]),
        )
        < 1e-5
    )


def test_paganin_equals_nabu(spotted, recon, slices, backend):
    from nabu.preproc import phase

    retrieval = phase.PaganinPhaseRetrieval(
        (60, 200), distance=0.05, energy=20, delta_beta=100, pixel_size=2e-6
    )
    theirs = np.stack(
        [retrieval.apply_filter(view.astype("f4")) for view in spotted[1].transpose(1, 0, 2)], 1
    )
    ours = recon(spotted[0], "--center", CENTER, *PHASE, "--rows", "::29", *backend)
    print(f"paganin: {distance(ours, slices(theirs[::29], pixel_size_cm=2e-4)):.1e}")
    assert distance(ours, slices(theirs[::29], pixel_size_cm=2e-4)) < 1e-3


@pytest.mark.parametrize(
    ("steps", "limit"),
    [(["--outliers", 0.2, "--unsharp", "1,1", "--rings", "munch", "--bin", 2], 1e-5), (PHASE, 1e-3)],
)
def test_the_volume_does_not_depend_on_rows_or_memory(spotted, recon, steps, limit, backend):
    options, bin_size = [spotted[0], "--center", CENTER, *steps, *backend], 2 if "--bin" in steps else 1
    whole = recon(*options)
    assert distance(recon(*options, "--rows", "2:8"), whole[2 // bin_size : 8 // bin_size]) < limit
    assert (
        distance(
            recon(*options, "--memory", "20M" if steps is PHASE else "10M", "--gpu-memory", "200M"), whole
        )
        < limit
    )


def test_paganin_takes_its_numbers_from_the_file_and_names_what_is_missing(tmp_path, recon):
    scan = write_exchange(tmp_path / "scan.h5")
    for missing in (2, 4, 6):
        recon.fails(scan, *PHASE[:missing], *PHASE[missing + 2 :], says=[PHASE[missing]], status=2)
    given = recon(scan, *PHASE)
    known = {
        "monochromator/energy": (20, "keV"),
        "sample/detector_distance": (50, "mm"),
        "detector/actual_pixel_size_x": (2, "um"),
    }
    with h5py.File(scan, "a") as file:
        for name, (value, units) in known.items():
            file.create_dataset(f"measurement/instrument/{name}", data=value).attrs["units"] = units
    assert distance(recon(scan, "--paganin", 100), given) < 1e-6


WRONG = [
    "outliers -1",
    "outlier-size 4 --outliers 1",
    "outlier-size 3",
    "rings x",
    "vo 3,50,21 --rings vo",
    "vo 3,5,5",
    "double-flat 7",
    "double-flat 8 --rings double-flat",
    "beam-hardening 1,2,3",
    "beam-hardening 1000",
]
WRONG += ["munch 0,8,1 --rings munch", "unsharp 1", "unsharp 1,0", "smooth -2", "energy 20", "distance -1cm"]
WRONG += ["paganin 0 --energy 1keV --distance 1m --pixel-size 1um"]


@pytest.mark.parametrize("option", WRONG)
def test_a_wrong_parameter_names_its_flag(tmp_path, recon, option):
    recon.fails(
        write_exchange(tmp_path / "scan.h5"),
        *f"--{option}".split(),
        says=[f"--{option.split()[0]}:"],
        status=2,
    )
