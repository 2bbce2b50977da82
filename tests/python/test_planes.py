"""Vertical planes, and the picture of three."""

import numpy as np
import pytest
from PIL import Image

import sinoray
from helpers import CENTER, answer, distance, read_record, read_volume, run, write_exchange

USUAL = ["--center", CENTER, "--precision", "f32"]


@pytest.fixture
def scan(tmp_path):
    return write_exchange(tmp_path / "scan.h5")


@pytest.mark.parametrize(
    "options", [[], ["--lamino", 10, "--depth", 9], ["--beam", "cone", "--source-distance", "200px"]]
)
def test_a_plane_is_that_of_the_volume(scan, tmp_path, recon, backend, options):
    volume = recon(scan, *options, *backend)
    for plane, expected in {"xz=17": volume[:, 17], "yz=31": volume[:, :, 31]}.items():
        run("recon", scan, "-o", tmp_path / f"{plane}.tif", "--plane", plane, *USUAL, *options, *backend)
        assert distance(read_volume(tmp_path / f"{plane}.tif"), expected[None]) < 1e-5


def test_a_plane_takes_rows_a_region_and_integers(scan, tmp_path, expected):
    options = {"rows": slice(3, 15), "roi": "10:40,:", "dtype": "u16", "center": CENTER, "backend": "cpu"}
    summary = sinoray.reconstruct(scan, tmp_path / "p.npy", plane="xz=20", **options)
    low, high = read_record(tmp_path / "p.npy")["window"]
    assert summary.shape == (1, 12, 30)
    assert (
        distance(low + np.load(tmp_path / "p.npy")[0] / 65535 * (high - low), expected[3:15, 20, 10:40])
        < 1e-4
    )


@pytest.mark.parametrize("plane", ["xz=50", "xy=3", "xz=-1", "7"])
def test_a_plane_that_is_none_is_refused(scan, recon, plane):
    recon.fails(scan, "--plane", plane, says=["--plane"], status=2)


@pytest.mark.parametrize("output", [[], ["-o", "v.npy"], ["-o", "v.zarr"]])
def test_the_preview_has_three_planes_in_one_window(scan, tmp_path, expected, output, backend):
    run("recon", scan, *output, "--preview", "p.png", *USUAL, *backend, cwd=tmp_path)
    assert {path.name.split(".")[0] for path in tmp_path.iterdir()} == {"scan", "p", *("v" if output else "")}
    picture = np.asarray(Image.open(tmp_path / "p.png"))
    planes = [expected[10], expected[:, 25], expected[:, :, 25].T]
    low, high = np.quantile(
        np.concatenate([plane.ravel() for plane in planes]), [0.005, 0.995], method="nearest"
    )
    for plane, shown in zip(
        planes, [picture[:50, :50], picture[58:79, :50], picture[:50, 58:79]], strict=True
    ):
        assert np.abs(shown - np.clip(255 * (plane - low) / (high - low), 0, 255)).max() < 1
    # The bar is 10 pixels long, and text follows it.
    assert list(picture[91, :14]) == [0] * 2 + [255] * 10 + [0] * 2 and picture[103:].any()


def test_a_preview_alone_replaces_nothing_unasked(scan, tmp_path):
    (tmp_path / "p.png").write_text("mine")
    assert "exists" in run("recon", scan, "--preview", tmp_path / "p.png", status=1).stderr
    made = answer(
        "recon", scan, "--preview", tmp_path / "p.png", "--overwrite", "--rows", "::4", "--roi", "5:25,:"
    )
    assert made["shape"] == [6, 50, 20] and Image.open(tmp_path / "p.png").height == 50 + 8 + 24 + 48
