"""The Python package, on arrays in host memory."""

import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sinoray
from helpers import (
    CENTER,
    COLUMNS,
    DARKS,
    DATA,
    DEGREES,
    FLATS,
    VIEWS,
    corrected,
    distance,
    integrals,
    write_exchange,
)

STACK = corrected().astype("f4")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def on(backend):
    return {"backend": backend[1]}


@pytest.fixture
def plan(on):
    return sinoray.Reconstructor((VIEWS, COLUMNS), center=CENTER, precision="f32", **on)


def test_fbp_matches_float64(expected, on):
    assert distance(sinoray.fbp(STACK, np.radians(DEGREES), CENTER, precision="f32", **on), expected) < 1e-5
    assert distance(sinoray.fbp(STACK, DEGREES, CENTER, angle_unit="deg", **on), expected) < 5e-4
    one = sinoray.fbp(STACK[3].tolist(), center=CENTER, range=180, **on)
    assert one.dtype == "f4" and distance(one, expected[3]) < 1e-5


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"filter": "hann", "cutoff": 0.8, "padding": "zeros"}, "--filter hann --cutoff 0.8 --padding zeros"),
        ({"size": np.int64(61), "roi": ((3, -4), (10, None))}, "--size 61 --roi 3:-4,10:"),
        ({"clip_circle": True, "fill": -2, "pixel_size": "2um"}, "--clip-circle --fill -2 --pixel-size 2um"),
        ({"method": "fourier", "compat": "nabu", "threads": 1}, "--method fourier --compat nabu"),
    ],
)
def test_options_mean_what_the_flags_mean(tmp_path, recon, options, flags):
    np.save(tmp_path / "stack.npy", STACK)
    made = sinoray.fbp(STACK, center=CENTER, backend="cpu", **options)
    assert distance(made, recon(tmp_path / "stack.npy", "--range", 180, *flags.split())) < 1e-6


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", ">u2", "i2", "u4", ">i4", "u8", "i8", "f2", ">f4", "f8", "g"]
)
def test_any_real_type_is_read_and_left_alone(plan, dtype):
    stack = (STACK[:2] * 60).clip(0).astype("u1").astype(dtype)
    before = stack.copy()
    assert np.array_equal(plan(stack), plan(stack.astype("f4"))) and np.array_equal(stack, before)


def test_any_strides_are_read_and_written(plan, expected, on):
    unaligned = np.frombuffer(b"x" + STACK.tobytes(), "f4", offset=1).reshape(STACK.shape)
    backwards = STACK[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    for stack in [np.asfortranarray(STACK), np.repeat(STACK, 2, 2)[..., ::2], backwards, unaligned]:
        assert distance(plan(stack), expected) < 1e-5
    assert distance(plan(np.broadcast_to(STACK[0], STACK.shape))[5], expected[0]) < 1e-5
    assert (
        distance(
            sinoray.fbp(STACK.swapaxes(0, 1).copy(), center=CENTER, layout="projections", **on), expected
        )
        < 5e-4
    )
    room = np.full((COLUMNS, 2 * COLUMNS, len(STACK)), 7, "f4")
    out = room.transpose(2, 0, 1)[..., ::-2]
    assert plan(STACK, out=out) is out and distance(out, expected) < 1e-5 and (room[:, ::2] == 7).all()


def test_the_filter_and_the_backprojector_make_fbp(expected, on):
    filtered = sinoray.filter_sinogram(STACK, **on)
    assert distance(sinoray.backproject(filtered, center=CENTER, precision="f32", **on), expected) < 1e-5
    assert (
        distance(sinoray.filter_sinogram(STACK[0], filter=np.full(COLUMNS + 1, 2), **on), 2 * STACK[0]) < 1e-5
    )


def test_projection_and_reconstruction_undo_each_other(on):
    y, x = np.mgrid[-20:20, -25:25] + 0.5
    blob, scan = np.exp(-((x - 3) ** 2 + y**2) / 40), {"center": 33.3, "pixel_size": "1mm", "range": 360}
    sinogram = sinoray.project(blob, views=101, width=70, **scan, **on)
    assert sinogram.shape == (101, 70) and sinogram.sum(1) == pytest.approx(0.1 * blob.sum(), 1e-3)
    assert distance(sinoray.fbp(sinogram, size=(40, 50), **scan, **on), blob) < 0.02
    assert sinoray.Projector((40, 50), [0.0, 1.0], **on)(np.stack([blob] * 3)).shape == (3, 2, 50)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
def test_the_nufft_agrees_with_finufft(on, tolerance):
    import finufft

    random = np.random.default_rng(0)
    positions, weights = random.uniform(-0.5, 0.5, (3000, 2)), random.random(3000)
    images, (v, u) = random.normal(size=(3, 45, 64, 2)) @ [1, 1j], 2 * np.pi * positions.T.copy()
    nufft, samples = (
        sinoray.Nufft((45, 64), positions, tolerance=tolerance, weights=weights, **on),
        finufft.nufft2d2(v, u, images, eps=1e-12),
    )
    assert np.linalg.norm(nufft.forward(images) - samples) < tolerance * np.linalg.norm(samples)
    back = finufft.nufft2d1(v, u, samples[0] * weights, (45, 64), eps=1e-12)
    assert np.linalg.norm(nufft.adjoint(samples[0]) - back) < tolerance * np.linalg.norm(back)


def test_the_centre_is_found(on):
    stack = integrals(np.arange(200) * 0.9, 3, 128, 58.3).swapaxes(0, 1)
    center = sinoray.find_center(stack)
    assert center == pytest.approx(58.3, abs=0.25)
    assert sinoray.find_center(
        stack[1, ::-1], 179.1 - np.arange(200) * 0.9, angle_unit="deg"
    ) == pytest.approx(58.3, abs=0.25)
    assert np.array_equal(sinoray.fbp(stack, center="auto", **on), sinoray.fbp(stack, center=center, **on))
    with pytest.warns(sinoray.SinorayWarning, match="unsure"):
        sinoray.find_center(np.random.default_rng(0).random((90, 64)))


def test_corrections_are_those_of_the_command(tmp_path, recon, on):
    assert distance(sinoray.correct(DATA, FLATS, DARKS, layout="projections", **on), STACK) < 1e-5
    assert distance(sinoray.correct(DATA[:, 4], FLATS[:, 4], DARKS[:, 4].mean(0), **on), STACK[4]) < 1e-5
    steps = {
        "outliers": 0.1,
        "rings": "munch",
        "paganin": 50,
        "energy": "20keV",
        "distance": "1cm",
        "pixel_size": "3um",
    }
    clean = sinoray.correct(DATA.swapaxes(0, 1), FLATS, DARKS, unsharp=(1, 1.5), **steps, **on)
    flags = [text for name, value in steps.items() for text in ("--" + name.replace("_", "-"), value)]
    expected = recon(write_exchange(tmp_path / "scan.h5"), "--unsharp", "1,1.5", *flags)
    assert distance(sinoray.fbp(clean, center=CENTER, pixel_size="3um", **on), expected) < 1e-3


def test_a_tall_stack_is_corrected_in_batches_without_seams(on):
    from scipy.ndimage import gaussian_filter

    stack = np.random.default_rng(0).random((2500, 2, 20), "f4")
    assert (
        distance(sinoray.correct(stack, smooth=1, **on), gaussian_filter(stack, (1, 0, 1), mode="nearest"))
        < 1e-5
    )


def with_nan():
    stack = STACK.copy()
    stack[2, 3, 4] = np.nan
    return stack


@pytest.mark.parametrize(
    ("call", "exception", "says"),
    [
        (lambda: sinoray.fbp(STACK[0, 0]), ValueError, "dimensions"),
        (lambda: sinoray.fbp(STACK[:0]), ValueError, "empty"),
        (lambda: sinoray.fbp(STACK * 1j), TypeError, "real"),
        (lambda: sinoray.fbp("scan.h5"), TypeError, "numbers"),
        (lambda: sinoray.fbp(with_nan()), ValueError, "slice 2, view 3, column 4"),
        (lambda: sinoray.fbp(np.ma.masked_greater(STACK, 1)), ValueError, "NaN"),
        (lambda: sinoray.fbp(STACK, [0, 1]), ValueError, "40 angles"),
        (lambda: sinoray.fbp(STACK, np.full(VIEWS, np.nan)), ValueError, "angle 0"),
        (lambda: sinoray.fbp(STACK, np.radians(DEGREES), range=180), ValueError, "not both"),
        (lambda: sinoray.fbp(STACK, center=np.inf), ValueError, "center"),
        (lambda: sinoray.fbp(STACK, filter="sharp"), ValueError, "shepp-logan"),
        (lambda: sinoray.fbp(STACK, filtre="hann"), TypeError, "filtre"),
        (lambda: sinoray.fbp(STACK, roi=np.s_[:9, :5]), TypeError, "columns first"),
        (lambda: sinoray.fbp(STACK, centered="false"), TypeError, "centered"),
        (lambda: sinoray.fbp(STACK, pixel_size=1.3), ValueError, "unit"),
        (lambda: sinoray.fbp(STACK, size=(-1, 5)), ValueError, "size"),
        (lambda: sinoray.fbp(np.broadcast_to(1, (10**6, 1, 1)), size=131072), MemoryError, "allocate"),
        (lambda: sinoray.fbp(STACK, memory=10, gpu_memory=10), MemoryError, "budget"),
        (lambda: sinoray.fbp(STACK, threads=10**6), ValueError, "threads"),
        (lambda: sinoray.fbp(STACK, out=np.zeros((21, 50, 50))), TypeError, "float32"),
        (lambda: sinoray.fbp(STACK, out=np.zeros((50, 50), "f4")), ValueError, "shape"),
        (
            lambda: sinoray.fbp(STACK, out=np.broadcast_to(np.float32(0), (21, 50, 50))),
            ValueError,
            "writeable",
        ),
        (lambda: sinoray.filter_sinogram(STACK, out=STACK), ValueError, "share memory"),
        (lambda: sinoray.backproject(STACK, filter="hann"), TypeError, "filter"),
        (lambda: sinoray.Reconstructor((10**15, 5)), ValueError, "views"),
        (lambda: sinoray.Reconstructor((9, 9))(STACK), ValueError, r"\(9, 9\)"),
        (lambda: sinoray.project(STACK), TypeError, "views"),
        (lambda: sinoray.project(with_nan(), views=5), ValueError, "slice 2, row 3, column 4"),
        (lambda: sinoray.Nufft((8, 8), [[0, 0.6]]), ValueError, "sample 0"),
        (lambda: sinoray.Nufft((8, 8), [[0, 0]], tolerance=1e-9), ValueError, "tolerance"),
        (lambda: sinoray.correct(DATA, FLATS), ValueError, "flats"),
        (lambda: sinoray.correct(STACK, paganin=100), ValueError, "energy"),
    ],
)
def test_bad_input_raises_a_builtin_exception(call, exception, says):
    with pytest.raises(exception, match=says):
        call()


def test_a_nan_is_repaired_on_request(plan, on):
    assert distance(sinoray.fbp(with_nan(), center=CENTER, repair=True, **on), plan(STACK)) < 0.01


def test_doubts_are_warnings_that_blame_the_caller():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sinoray.fbp(STACK[0], DEGREES)
        sinoray.fbp(STACK[0], range=120)
    assert "radians" in str(caught[0].message) and "63.0°" in str(caught[-1].message)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("method", ["fbp", "fourier"])
def test_threads_share_a_plan(on, method):
    plan = sinoray.Reconstructor((VIEWS, COLUMNS), method=method, precision="f32", **on)
    expected, out = plan(STACK), np.empty((len(STACK), COLUMNS, COLUMNS), "f4")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: plan(STACK[index], out=out[index]), range(len(STACK))))
    assert distance(out, expected) < 1e-5


@pytest.fixture
def ctrl_c():
    """A background job inherits SIGINT as ignored, and then Python sets no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_long_call_lets_other_threads_run_and_answers_ctrl_c(ctrl_c):
    stack, out = (
        np.broadcast_to(np.ones((2000, 256), "f4"), (2000, 2000, 256)),
        np.zeros((2000, 256, 256), "f4"),
    )

    def interrupt():
        while not out[0, 100, 100]:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        sinoray.backproject(stack, backend="cpu", out=out)
    assert not out[-1].any()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_go_on(tmp_path, expected):
    plans = [
        sinoray.Reconstructor((VIEWS, COLUMNS), center=CENTER, backend="cpu", threads=n) for n in (None, 2)
    ]
    scan, _ = write_exchange(tmp_path / "scan.h5", compression="gzip"), [plan(STACK) for plan in plans]
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            sinoray.reconstruct(scan, tmp_path / "v.npy", center=CENTER, backend="cpu")
            os._exit(
                int(
                    max(
                        distance(made, expected)
                        for made in [np.load(tmp_path / "v.npy"), *(p(STACK) for p in plans)]
                    )
                    > 1e-5
                )
            )
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_threads_write_interleaved_parts_of_one_array(plan, expected):
    stack, out = np.tile(STACK, (20, 1, 1)), np.empty((20 * len(STACK), COLUMNS, COLUMNS), "f4")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda first: plan(stack[first::3], out[first::3]), range(3)))
    assert distance(out[-len(STACK) :], expected) < 1e-5
    both = np.stack([STACK, STACK * 0], 1)
    assert np.array_equal(sinoray.correct(both[:, 0], out=both[:, 1]), STACK)


def test_plans_can_be_pickled(plan, on):
    nufft, projector = (
        sinoray.Nufft(STACK.shape[1:], [[0.1, 0.2]], **on),
        sinoray.Projector(STACK.shape[1:], views=5, **on),
    )
    for call in (plan, projector, nufft.forward, sinoray.nabu.Backprojector(STACK.shape[1:])):
        assert np.array_equal(pickle.loads(pickle.dumps(call))(STACK), call(STACK))
