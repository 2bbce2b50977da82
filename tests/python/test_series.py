"""A volume for each window of views of a continuous rotation."""

import json

import numpy as np
import pytest

import sinoray
from helpers import answer, distance, integrals, read_record, read_volume, run, write_exchange

DEGREES = np.arange(200) * 4.5


@pytest.fixture
def scan(tmp_path):
    """Two and a half turns of a sample that grows denser, with angles that start again at each turn."""
    attenuation = (
        integrals(DEGREES, rows=6, columns=70, center=36.3) * (1 + np.arange(200) // 40 / 50)[:, None, None]
    )
    flats = np.full((1, 6, 70), 50000, "u2")
    frames = (50000 * np.exp(-attenuation)).round().astype("u2")
    return write_exchange(tmp_path / "scan.h5", frames, flats, None, DEGREES % 360)


def test_all_volumes_have_one_centre_and_one_orientation(scan, tmp_path, backend):
    made = answer("recon", scan, "-o", tmp_path / "v_{index}.npy", "--series", 40, "--clip-circle", *backend)
    assert made["volumes"] == 5 and abs(made["center"] - 36.3) < 0.1 and not made["warnings"]
    paths = sorted(tmp_path.glob("v_*.npy"))
    assert [read_record(path)["parameters"]["center"] for path in paths] == [made["center"]] * 5
    first = np.load(paths[0])
    for index, path in enumerate(paths):
        assert distance(np.load(path) / (1 + index / 50), first) < 0.08
    assert distance(first[:, ::-1, ::-1], first) > 0.2


def test_windows_overlap_and_follow_the_chosen_views(scan, tmp_path):
    chosen = ["--center", 36.3, "--views", "190:9:-2", "--skip-views", "3,31"]
    said = run("recon", scan, "-o", f"{tmp_path}/v{{index}}/", "--series", "20:6", *chosen).stderr
    assert "12 volumes of 20 views; the last 3" in said and (tmp_path / "v00").is_dir()
    run(
        "recon",
        scan,
        "-o",
        tmp_path / "alone.npy",
        "--center",
        36.3,
        "--views",
        "140:98:-2",
        "--skip-views",
        6,
    )
    assert np.array_equal(read_volume(tmp_path / "v04"), np.load(tmp_path / "alone.npy"))


@pytest.mark.parametrize("version", ["0.5", "0.4"])
def test_zarr_gets_a_time_axis_and_integers_one_window(scan, tmp_path, version):
    import zarr
    from ome_zarr_models import v04, v05

    options = {"series": (40, 80), "dtype": "u16", "backend": "cpu"}
    summary = sinoray.reconstruct(scan, tmp_path / "v.zarr", zarr_version=version, compress="zstd", **options)
    sinoray.reconstruct(scan, tmp_path / "v{index}.npy", **options)
    paths = sorted(tmp_path.glob("v?.npy"))
    assert (summary.volumes, summary.shape) == (3, (6, 70, 70))
    assert {tuple(read_record(path)["window"]) for path in paths} == {summary.window}
    assert np.array_equal(read_volume(tmp_path / "v.zarr"), [np.load(path) for path in paths])
    group = zarr.open_group(tmp_path / "v.zarr", mode="r")
    (v05 if version == "0.5" else v04).Image.from_zarr(group)
    assert group["1"].shape == (3, 3, 35, 35) and answer("info", tmp_path / "v.zarr")["time_points"] == 3
    options = ["-o", tmp_path / "p.npy", "--views", 4, "--range", 180]
    assert "time series" in run("project", tmp_path / "v.zarr", *options, status=1).stderr


def test_a_time_axis_resumes_within_any_volume(scan, tmp_path):
    options = ["recon", scan, "--series", 40, "--backend", "cpu", "-o"]
    run(*options, tmp_path / "whole.zarr")
    (tmp_path / "whole.zarr").rename(tmp_path / "v.zarr.partial")
    record = json.loads((tmp_path / "v.zarr.partial/zarr.json").read_text())["attributes"]["sinoray"]
    for lost in ("zarr.json", "0/c/3/0/0/0", "1/c/4/0/0/0"):
        (tmp_path / "v.zarr.partial" / lost).unlink()
    (tmp_path / "v.zarr.resume").write_text(f"{json.dumps(record)}\n\n\n15\n")
    assert answer(*options, tmp_path / "v.zarr", "--resume")["resumed"] == 15
    run(*options, tmp_path / "whole.zarr")
    for file in (tmp_path / "whole.zarr").glob("?/c/*/0/0/0"):
        again = np.frombuffer(
            (tmp_path / "v.zarr" / file.relative_to(tmp_path / "whole.zarr")).read_bytes(), "f4"
        )
        assert np.allclose(again, np.frombuffer(file.read_bytes(), "f4"), atol=1e-6, equal_nan=True)
    assert "complete already" in run(*options, tmp_path / "v.zarr", "--resume").stderr


def test_several_turns_without_it_are_said(scan, tmp_path):
    made = answer("recon", scan, "-o", tmp_path / "v.npy", "--center", 36.3)
    assert made["warning_codes"] == ["several-turns"] and "2.5 turns" in made["warnings"][0]
    assert "--series 40" in made["warnings"][0]
    assert not answer("recon", scan, "-o", tmp_path / "w.npy", "--center", 36.3, "--views", ":81")["warnings"]


def test_mistakes(scan, tmp_path):
    cases = [(["v.h5", 40], "{index}"), (["v{index}.h5", 201], "1 to 200"), (["v.zarr", "0:3"], "VIEWS")]
    for (output, series), says in cases:
        assert says in run("recon", scan, "-o", tmp_path / output, "--series", series, status=2).stderr
    assert list(tmp_path.iterdir()) == [scan]
