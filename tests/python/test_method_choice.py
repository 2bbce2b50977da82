"""`--method auto`, and the hint that the Fourier method would be faster."""

import json

import numpy as np
import pytest

import sinoray
from helpers import answer, run, write_exchange


def record_of(volume):
    return json.loads(volume.with_name(volume.name + ".json").read_text())


@pytest.fixture
def wide(tmp_path):
    """Many views of few columns, onto large slices: the work that suits the Fourier method."""
    np.save(tmp_path / "wide.npy", np.random.default_rng(1).random((8, 1500, 64), "f4"))
    return [
        tmp_path / "wide.npy",
        "--layout",
        "sinograms",
        "--range",
        180,
        "--center",
        31.5,
        "--size",
        512,
        "--backend",
        "cpu",
    ]


def test_auto_gives_the_volume_of_the_method_that_it_records(tmp_path, wide):
    few = [*wide, "--skip-views", "4:1500"]
    for options, method in [(wide, "fourier"), (few, "fbp")]:
        auto, named = tmp_path / f"auto_{method}.npy", tmp_path / f"{method}.npy"
        assert answer("recon", *options, "-o", auto, "--method", "auto")["method"] == method
        run("recon", *options, "-o", named, "--method", method)
        assert np.array_equal(np.load(auto), np.load(named))
        assert record_of(auto)["parameters"] == record_of(named)["parameters"]
        assert record_of(auto)["parameters"]["method"] == method


def test_shards_choose_for_the_whole_volume(tmp_path, wide):
    output = tmp_path / "volume.h5"
    shards = [["--shard", f"{index}/8", "--method", "auto"] for index in range(8)]
    assert {answer("recon", *wide, "-o", output, *shard)["method"] for shard in shards} == {"fourier"}
    run("merge", output)


def test_a_kernel_or_a_small_budget_settles_it(tmp_path, wide):
    for index, option in enumerate([["--kernel", "cpu-portable"], ["--memory", "16M"]]):
        said = answer("recon", *wide, "-o", tmp_path / f"{index}.npy", "--method", "auto", *option)
        assert said["method"] == "fbp"


def test_auto_runs_on_either_back_end(tmp_path, recon, backend):
    scan = write_exchange(tmp_path / "scan.h5")
    method = answer("recon", scan, "-o", tmp_path / "out.npy", *backend, "--method", "auto")["method"]
    assert np.array_equal(
        recon(scan, *backend, "--method", "auto"), recon(scan, *backend, "--method", method)
    )


def test_a_slow_default_is_pointed_out_once(tmp_path, wide):
    def hints(name, *options):
        lines = run("recon", *wide, "-o", tmp_path / name, "--threads", 1, *options).stderr.splitlines()
        return [line for line in lines if "--method fourier" in line]

    assert len(hints("large.npy", "--size", 1200)) == 1
    assert not hints("chosen.npy", "--size", 1200, "--method", "fbp")
    assert not hints("small.npy", "--size", 64)


def test_the_package_chooses_too():
    stack = np.random.default_rng(2).random((8, 700, 512), "f4")
    plan = sinoray.Reconstructor(stack.shape[1:], method="auto", backend="cpu")
    assert plan.method == "fourier"
    assert sinoray.Reconstructor((4, 512), method="auto", backend="cpu").method == "fbp"
    assert np.array_equal(sinoray.fbp(stack, method="auto", backend="cpu"), plan(stack))
