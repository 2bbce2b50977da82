"""A cone and laminography go in slabs, which may be stopped between or shared among GPUs."""

import numpy as np
import pytest

import sinoray
from helpers import distance, run

BEAMS = {"cone": {"beam": "cone", "source_distance": "300px"}, "lamino": {"lamino": 30}}


@pytest.fixture(scope="module", params=BEAMS)
def options(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("slabs") / "scan.h5"
    beam = BEAMS[request.param]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in beam.items()]
    run("phantom", "-o", path, "--views", 90, "--width", 128, "--rows", 400, *flags)
    return {"scan": path, "center": 63.5, "precision": "f32", "overwrite": True} | beam


def test_an_interrupted_run_is_resumed(options, tmp_path, backend):
    options = options | {"backend": backend[1], "overwrite": False}
    sinoray.reconstruct(output=tmp_path / "whole.npy", **options)
    whole = np.load(tmp_path / "whole.npy")

    def interrupt(stage, done, _total):
        if stage == "reconstructing" and done > 0:
            raise KeyboardInterrupt

    options |= {"output": tmp_path / "v.npy", "memory": "24M", "gpu_memory": "24M"}
    with pytest.raises(KeyboardInterrupt):
        sinoray.reconstruct(progress=interrupt, **options)
    with pytest.raises((ValueError, OSError), match="center_row"):
        sinoray.reconstruct(resume=True, center_row=190, **options)
    assert 0 < sinoray.reconstruct(resume=True, **options).resumed < len(whole)
    assert distance(np.load(tmp_path / "v.npy"), whole) < 1e-5


@pytest.mark.gpu
def test_several_workers_make_the_same_volume(options, tmp_path, gpu):
    sinoray.reconstruct(output=tmp_path / "one.npy", gpus=[0], **options)
    sinoray.reconstruct(output=tmp_path / "three.npy", gpus=[0, 0, 0], **options)
    assert distance(np.load(tmp_path / "three.npy"), np.load(tmp_path / "one.npy")) < 1e-5
