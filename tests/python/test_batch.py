"""Many scans in one process."""

import csv
import json
import os

import numpy as np
import pytest

import sinoray
from helpers import DATA, answer, raw_scan, read_record, read_volume, run, write_exchange, write_tiff_scan


@pytest.fixture
def scans(tmp_path):
    centers = {"a": 24.2, "b": 24.4, "c": 24.0, "d": 28.5}
    return [
        write_exchange(tmp_path / f"{name}.h5", *raw_scan(center=center)) for name, center in centers.items()
    ]


def batch(*arguments, status=0):
    return json.loads(run("batch", *arguments, "--json", status=status).stdout)


def statuses(made):
    return [scan["status"] for scan in made["scans"]]


def test_each_volume_is_that_of_recon_and_a_stray_centre_is_marked(scans, tmp_path, backend):
    made = batch(*scans, "-o", tmp_path / "out/{name}.h5", "--rings", "vo", *backend)
    for scan, row in zip(scans, made["scans"], strict=True):
        alone = answer("recon", scan, "-o", tmp_path / "alone.npy", "--overwrite", "--rings", "vo", *backend)
        assert row["center"] == alone["center"] and row["warning_codes"] == alone["warning_codes"]
        assert np.array_equal(read_volume(tmp_path / "out" / scan.name), np.load(tmp_path / "alone.npy"))
    assert [any("centre" in why for why in row["stands_out"]) for row in made["scans"]] == [
        False,
        False,
        False,
        True,
    ]
    with open(tmp_path / "out/batch.csv") as file:
        assert [float(row["center"]) for row in csv.DictReader(file)] == [
            row["center"] for row in made["scans"]
        ]
    page = (tmp_path / "out/batch.html").read_text()
    assert page.count("data:image/png") == 4 and "<script" not in page and "http" not in page


def test_scans_that_share_a_plan_keep_apart(scans, tmp_path, backend):
    batch(*scans, "-o", tmp_path / "{name}.npy", "--center", 24.2, *backend)
    run("recon", scans[-1], "-o", tmp_path / "alone.npy", "--center", 24.2, *backend)
    assert np.array_equal(np.load(tmp_path / "d.npy"), np.load(tmp_path / "alone.npy"))


def test_a_bad_scan_stops_no_other_and_a_second_run_does_what_is_missing(scans, tmp_path):
    whole = scans[1].read_bytes()
    scans[1].write_bytes(whole[:5000])
    arguments = [*scans, tmp_path / "absent.h5", "-o", tmp_path / "out/{name}.zarr"]
    made = batch(*arguments, status=1)
    assert (
        statuses(made) == ["made", "failed", "made", "made", "failed"] and "b.h5" in made["scans"][1]["error"]
    )
    assert "failed" in run("batch", *arguments, "-q", status=1).stdout
    written = (tmp_path / "out/a.zarr/zarr.json").stat().st_mtime_ns
    scans[1].write_bytes(whole)
    del arguments[4]
    assert statuses(batch(*arguments)) == ["kept", "made", "kept", "kept"]
    assert (tmp_path / "out/a.zarr/zarr.json").stat().st_mtime_ns == written
    assert "--overwrite" in batch(*arguments, "--filter", "hann", status=1)["scans"][0]["error"]
    assert statuses(batch(*arguments, "--filter", "hann", "--overwrite")) == ["made"] * 4


def test_integers_share_one_window_also_with_scans_that_come_later(scans, tmp_path):
    denser = write_exchange(tmp_path / "dense.h5", (DATA.astype("f8") ** 2 / 30000 + 100).astype("u2"))
    own = batch(scans[0], denser, "-o", tmp_path / "own/{name}.npy", "--dtype", "u16")
    lows, highs = zip(*(row["window"] for row in own["scans"]), strict=True)
    options = ["-o", tmp_path / "{name}.npy", "--dtype", "u16", "--shared-window"]
    batch(scans[0], denser, *options)
    assert statuses(batch(scans[1], scans[0], denser, *options)) == ["made", "kept", "kept"]
    windows = [read_record(tmp_path / f"{name}.npy")["window"] for name in ("a", "b", "dense")]
    assert highs[0] != highs[1] and windows == [[min(lows), max(highs)]] * 3


def test_names_stay_text(tmp_path):
    names = ["=1+2", "<img src=x onerror=alert(1)>", 'a,"b"\nc', "{name}", os.fsdecode(b"\xff")]
    for name in names:
        write_exchange(tmp_path / "scan").rename(tmp_path / f"{name}.h5")
    made = run("batch", *(f"{name}.h5" for name in names), "-o", "out/{name}.npy", cwd=tmp_path)
    assert len(made.stdout.splitlines()) == 8 and all(
        (tmp_path / f"out/{name}.npy").exists() for name in names
    )
    with open(tmp_path / "out/batch.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:4]] == ["'=1+2", *names[1:4]] and rows[0]["input"] == "'=1+2.h5"
    assert "<img src=x" not in (tmp_path / "out/batch.html").read_text()


def test_folders_previews_and_shards(tmp_path):
    folders = [write_tiff_scan(tmp_path / name) for name in ("at_1.5", "at_2.5", "at_3.5")]
    options = ["-o", tmp_path / "out/{name}", "--preview", tmp_path / "out/{name}.png", "--range", 180]
    assert [len(batch(*folders, *options, "--shard", f"{shard}/2")["scans"]) for shard in range(2)] == [2, 1]
    for folder in folders:
        assert (
            len(read_volume(tmp_path / "out" / folder.name)) == 21
            and (tmp_path / f"out/{folder.name}.png").exists()
        )
    assert (tmp_path / "out/batch.1-of-2.csv").exists()


def test_what_would_lose_something_is_refused_before_any_work(scans, tmp_path):
    (tmp_path / "other").mkdir()
    twin = write_exchange(tmp_path / "other/a.h5")
    (tmp_path / "other/batch.csv").write_text("mine")
    cases = [
        ([*scans, "-o", tmp_path / "v.npy"], 2, "{name}"),
        ([*scans, twin, "-o", tmp_path / "{name}.npy"], 1, "same name"),
        ([*scans, "-o", tmp_path / "{name}.h5", "--overwrite"], 1, "input"),
        ([*scans, "-o", tmp_path / "other/{name}.npy"], 1, "batch.csv"),
        ([*scans, "-o", tmp_path / "{name}.npy", "--shared-window"], 2, "--shared-window"),
    ]
    for arguments, status, says in cases:
        assert says in run("batch", *arguments, status=status).stderr
    assert not list(tmp_path.rglob("*.npy"))


def test_python(scans, tmp_path):
    made = sinoray.batch([scans[0], tmp_path / "absent.h5"], tmp_path / "{name}.npy", bin=2, backend="cpu")
    good, bad = made.scans
    assert good.summary.shape == np.load(good.output).shape == (10, 25, 25) and made.table.exists()
    assert (bad.status, bad.summary) == ("failed", None) and "absent.h5" in bad.error


def test_a_kept_volume_keeps_its_warnings(scans, tmp_path):
    arguments = [scans[0], "-o", tmp_path / "{name}.npy", "--dtype", "u8", "--window", "0:0.01"]
    first, second = (batch(*arguments)["scans"][0] for _ in range(2))
    assert (
        second["status"] == "kept" and "outside-window" in second["warning_codes"] == first["warning_codes"]
    )
