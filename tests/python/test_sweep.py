"""`sinoray sweep`."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import sinoray
from helpers import answer, distance, run


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "scan.h5"
    run(
        "phantom", "-o", path, "--rows", 9, "--width", 128, "--views", 200, "--center", 66, "--photons", 30000
    )
    return path


@pytest.mark.parametrize(
    ("name", "values", "sharpest"),
    [
        ("center", "63:69:1.5", "66"),
        ("range", "174,180,186", "180"),
        ("filter", "hann,ramlak", "ramlak"),
        ("smooth", "2,0.5,1", "0.5"),
        ("unsharp", "0.1,1;2,1", "2,1"),
    ],
)
def test_each_trial_is_recons_slice_and_the_right_one_is_sharpest(
    scan, recon, tmp_path, backend, name, values, sharpest
):
    common = ["--center", 66, "--precision", "f32", *backend]
    made = answer("sweep", scan, "--vary", f"{name}={values}", "-o", tmp_path / "trials", *common)
    assert max(made["trials"], key=lambda trial: trial["sharpness"])["value"] == sharpest
    last = made["trials"][-1]
    assert (
        distance(tifffile.imread(last["path"]), recon(scan, *common, "--rows", 4, f"--{name}", last["value"]))
        < 1e-5
    )
    assert Image.open(made["contact_sheet"]).width > 2 * 128 and Image.open(made["crops"]).width > 2 * 128


def test_each_tilt_turns_about_the_centre_that_recon_finds(scan, recon, tmp_path):
    made = answer("sweep", scan, "--vary", "tilt=-4:4:4", "-o", tmp_path, "--backend", "cpu")
    for trial in made["trials"]:
        expected = recon(scan, "--center", "auto", "--rows", 4, "--tilt", trial["value"])
        assert np.array_equal(tifffile.imread(trial["path"]), expected)


def test_what_the_option_does_not_affect_is_done_once(scan, tmp_path):
    said = run("sweep", scan, "--vary", "rings=none,vo,munch", "-o", tmp_path, "--outliers", "auto").stderr
    assert said.count("the centre is at") == said.count("the threshold for outliers") == 1


def test_mistakes_come_before_any_file(scan, tmp_path):
    for vary in (
        "center",
        "centre=1,2",
        "dtype=u8,u16",
        "filter=hann,hen",
        "center=0:1e9:1",
        "vo=3,5,3;2,5,3",
    ):
        run("sweep", scan, "--vary", vary, "-o", tmp_path / "trials", status=2)
    assert not (tmp_path / "trials").exists()
    command = ["sweep", scan, "--vary", "bin=1,2", "-o", tmp_path / "trials"]
    run(*command)
    assert "--overwrite" in run(*command, status=1).stderr
    run(*command, "--overwrite")


def test_python_takes_values_or_text(scan, tmp_path):
    listed = sinoray.sweep(scan, "center", np.arange(65, 68), tmp_path / "a")
    stepped = sinoray.sweep(scan, "center", "65:67:1", tmp_path / "b")
    assert [trial.sharpness for trial in listed.trials] == [trial.sharpness for trial in stepped.trials]
    assert listed.trials[1].path == tmp_path / "a/center_66.tif" and listed.crops.exists()
