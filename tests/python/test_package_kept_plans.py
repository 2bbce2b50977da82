"""One-call functions keep their plans, and nothing but the time shows it."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sinoray
from helpers import CENTER, DEGREES, VIEWS, corrected
from sinoray import _kept_plans

STACK = corrected().astype("f4")
ANGLES = np.radians(DEGREES)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def no_plans():
    sinoray.free_plans()


@pytest.fixture
def on(backend):
    return {"backend": backend[1]}


def kept():
    return list(_kept_plans.idle.plans)


@pytest.mark.parametrize(
    "call",
    [
        lambda data, on: sinoray.fbp(data, ANGLES, CENTER, **on),
        lambda data, on: sinoray.fbp(data, ANGLES, CENTER, method="fourier", **on),
        lambda data, on: sinoray.backproject(data, ANGLES, CENTER, **on),
        lambda data, on: sinoray.filter_sinogram(data, filter="hann", **on),
        lambda data, on: sinoray.project(data, ANGLES, **on),
    ],
    ids=["fbp", "fourier", "backproject", "filter_sinogram", "project"],
)
def test_a_loop_plans_once_and_gets_the_results_of_new_plans(call, on):
    first = call(STACK[0], on)
    plans = kept()
    second = call(STACK[1], on)
    assert len(plans) == 1 and kept() == plans
    assert sinoray.free_plans() == 1 and sinoray.free_plans() == 0
    assert np.array_equal(second, call(STACK[1], on)) and not np.array_equal(first, second)


@pytest.mark.parametrize(
    "change",
    [
        {"center": CENTER + 1e-3},
        {"filter": "hann"},
        {"size": (20, 30)},
        {"scale": 2},
        {"centered": False},
        {"pixel_size": "2um"},
        {"method": "fourier"},
    ],
    ids=str,
)
def test_another_option_gets_another_plan(change):
    usual = {"angles": ANGLES, "center": CENTER, "backend": "cpu"}
    sinoray.fbp(STACK[0], **usual)
    made = sinoray.fbp(STACK[0], **usual | change)
    assert len(kept()) == 2
    assert np.array_equal(made, sinoray.Reconstructor(STACK.shape[1:], **usual | change)(STACK[0]))


@pytest.mark.parametrize("name", ["angles", "axis_shifts", "filter"])
def test_an_array_that_is_changed_in_place_gets_another_plan(name):
    sinogram = STACK[0, :, :32]
    array = {"angles": ANGLES.copy(), "axis_shifts": np.zeros(VIEWS), "filter": np.ones(33)}[name]
    before = sinoray.fbp(sinogram, backend="cpu", **{name: array})
    array[5] += 0.01
    after = sinoray.fbp(sinogram, backend="cpu", **{name: array})
    assert not np.array_equal(before, after)
    assert np.array_equal(
        after, sinoray.Reconstructor(sinogram.shape, backend="cpu", **{name: array})(sinogram)
    )


def test_each_call_warns_and_blames_its_caller(on):
    for _ in range(3):
        with pytest.warns(sinoray.SinorayWarning) as caught:
            sinoray.fbp(STACK[0], ANGLES / 2, CENTER, **on)
        assert [(one.message.code, one.filename) for one in caught] == [("missing-wedge", __file__)]
        assert len(kept()) == 1


def test_a_kept_plan_still_refuses_a_nan(on):
    good = sinoray.fbp(STACK[0], **on)
    with pytest.raises(ValueError, match="view 0"):
        sinoray.fbp(np.full_like(STACK[0], np.nan), **on)
    assert np.array_equal(sinoray.fbp(STACK[0], **on), good)


def test_the_plan_that_was_used_longest_ago_goes_first():
    def plan_of(scale):
        sinoray.fbp(STACK[0], scale=scale, backend="cpu")
        return kept()[-1]

    one, _, three, four = map(plan_of, [1, 2, 3, 4])
    assert plan_of(1) is one
    five = plan_of(5)
    assert kept() == [three, four, one, five]


def test_plans_keep_within_the_memory_bound(on, monkeypatch):
    place = "host" if on["backend"] == "cpu" else "gpu"
    sinoray.fbp(STACK[0], **on)
    size = getattr(kept()[0], f"{place}_bytes")
    assert size >= 2 * STACK[0].nbytes
    monkeypatch.setattr(_kept_plans, f"MAX_{place.upper()}_BYTES", 2 * size)
    for scale in (2, 3, 4):
        sinoray.fbp(STACK[0], scale=scale, **on)
    plans = kept()
    assert len(plans) == 2
    sinoray.fbp(np.tile(STACK, (20, 1, 1)), **on)
    assert kept() == plans, "a plan that is too large to keep drives no other out"


class Scarce:
    """A native plan that runs out of memory whenever another is kept."""

    def __init__(self, stage):
        self.stage = stage
        self.real = sinoray._native.Plan

    def check(self, stage):
        if self.stage == "always" or (stage == self.stage and kept()):
            raise MemoryError("no room")

    def __call__(self, *arguments):
        self.check("plan")
        self.plan = self.real(*arguments)
        self.geometry, self.outputs_of = self.plan.geometry, self.plan.outputs_of
        return self

    def run(self, *arguments):
        self.check("run")
        return self.plan.run(*arguments)


@pytest.mark.parametrize("stage", ["plan", "run"])
def test_running_out_of_memory_frees_the_plans_and_tries_again(stage, monkeypatch):
    expected = sinoray.fbp(STACK[0], backend="cpu")
    old = kept()[0]
    monkeypatch.setattr(sinoray._native, "Plan", Scarce(stage))
    assert np.array_equal(sinoray.fbp(STACK[0], backend="cpu"), expected)
    assert old not in kept()
    monkeypatch.setattr(sinoray._native, "Plan", Scarce("always"))
    with pytest.raises(MemoryError, match="no room"):
        sinoray.fbp(STACK[0], backend="cpu")


@pytest.mark.gpu
def test_freeing_returns_the_gpus_memory(gpu):
    cupy = pytest.importorskip("cupy")
    sinogram = np.ones((1800, 2048), "f4")
    sinoray.fbp(sinogram, backend="cuda", method="fourier")
    counted = kept()[0].gpu_bytes
    before = cupy.cuda.runtime.memGetInfo()[0]
    assert sinoray.free_plans() == 1
    assert counted / 4 < cupy.cuda.runtime.memGetInfo()[0] - before < counted + (64 << 20)


def test_threads_get_their_own_results(on):
    expected = [sinoray.fbp(sinogram, **on) for sinogram in STACK]
    start = threading.Barrier(4)

    def loop(thread):
        start.wait()
        for turn in range(20):
            index = (thread + turn) % len(STACK)
            assert np.array_equal(sinoray.fbp(STACK[index], **on), expected[index])
            if turn == 5 * thread:
                sinoray.free_plans()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(loop, range(4)))
    assert 1 <= len(kept()) <= _kept_plans.MAX_PLANS


def test_a_forked_child_makes_its_own_plans(on):
    sinoray.fbp(STACK[0], **on)
    expected = sinoray.fbp(STACK[0], backend="cpu", threads=2)
    with warnings.catch_warnings():
        # Python warns of any fork beside threads, and so does JAX if an earlier test has used it.
        warnings.filterwarnings("ignore", ".*fork")
        child = os.fork()
    if child == 0:
        status = 1
        try:
            starts_empty = not kept()
            made = sinoray.fbp(STACK[0], backend="cpu", threads=2)
            status = int(not (starts_empty and np.array_equal(made, expected)))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert len(kept()) == 2
