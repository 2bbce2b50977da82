"""The Python package on files, its command, and the examples of its page."""

import json
import re
import subprocess
import sys
import threading
import typing

import numpy as np
import pytest

import sinoray
from helpers import (
    CENTER,
    DARKS,
    DATA,
    DEGREES,
    FLATS,
    ROOT,
    answer,
    corrected,
    distance,
    write_exchange,
    write_nxtomo,
)


@pytest.fixture
def scan(tmp_path):
    return write_exchange(tmp_path / "scan.h5")


def test_a_scan_is_read_as_it_is_stored(scan, tmp_path):
    read = sinoray.read_scan(scan, rows=slice(2, 9, 3), views=(1, None))
    assert read.projections.dtype == "u2" and np.array_equal(read.projections, DATA[1:, 2:9:3])
    assert np.array_equal(read.flats, FLATS[:, 2:9:3]) and np.array_equal(read.darks, DARKS[:, 2:9:3])
    assert np.allclose(np.degrees(read.angles), DEGREES[1:]) and (read.values, read.energy_kev) == (
        "counts",
        None,
    )
    assert distance(read.correct(), corrected()[2:9:3, 1:]) < 1e-5
    np.save(tmp_path / "stack.npy", corrected())
    plain = sinoray.read_scan(str(tmp_path / "stack.npy"))
    assert np.array_equal(plain.sinograms, corrected()) and plain.flats is None
    with pytest.raises(ValueError, match="no angles"):
        sinoray.fbp(plain.sinograms, plain.angles)
    assert np.array_equal(
        sinoray.read_scan(scan, rows=range(3, -1, -1), skip_flats=[]).projections, DATA[:, 3::-1]
    )


def test_flats_before_and_after_are_interpolated_as_by_the_command(tmp_path, recon):
    scan = write_nxtomo(tmp_path / "scan.nx", ((2, DARKS), (1, FLATS), (0, DATA), (1, FLATS + 3000)))
    assert (
        distance(sinoray.fbp(sinoray.read_scan(scan).correct(), center=CENTER, backend="cpu"), recon(scan))
        < 1e-5
    )


def test_reconstruct_is_the_command(tmp_path, scan, recon):
    heard = []
    summary = sinoray.reconstruct(
        scan,
        tmp_path / "v.npy",
        center=CENTER,
        rows=range(2, 20),
        dtype=np.uint16,
        window=(-0.01, 0.1),
        skip_flats=[0, 2],
        backend="cpu",
        progress=lambda *event: heard.append((*event, threading.current_thread())),
    )
    flags = ["--rows", "2:20", "--dtype", "u16", "--window", "-0.01:0.1", "--skip-flats", "0,2"]
    assert np.array_equal(np.load(tmp_path / "v.npy"), recon(scan, *flags))
    assert (summary.shape, summary.center, summary.window) == ((18, 50, 50), CENTER, (-0.01, 0.1))
    assert heard[-1] == ("reconstructing", 18, 18, threading.main_thread())
    assert sinoray.find_center(scan) == answer("center", scan)["center"]


def test_every_flag_is_an_option():
    usage = subprocess.run(
        [sys.executable, "-m", "sinoray", "recon", "--help"], capture_output=True, text=True
    ).stdout
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +(?:-\w, )?--([a-z-]+)", usage, re.M)}
    assert flags - {"json", "quiet", "help", "output"} == set(sinoray._options.FileToFile.__annotations__)


@pytest.mark.parametrize(
    ("call", "keywords", "beside_the_table", "positional"),
    [
        ("recon", "FileToFile", {"config"}, {"output"}),
        ("read_scan", "Reading", {"config"}, set()),
        ("find_center", "Finding", {"config"}, {"angles"}),
        ("correct", "Correcting", set(), set()),
        ("filter_sinogram", "FilteringAlone", {"repair"}, set()),
        ("reconstructor", "Reconstructing", {"repair", "axis_shifts", "centered", "scale", "vectors"}, set()),
        ("projector", "Projecting", {"axis_shifts", "views", "width", "height", "vectors"}, set()),
        ("nufft", "Running", set(), set()),
    ],
)
def test_each_call_has_the_keywords_that_the_table_gives_it(call, keywords, beside_the_table, positional):
    table = {name: row for name, row in sinoray._options.TABLE.items() if call in row.calls}
    hints = typing.get_type_hints(getattr(sinoray._options, keywords))
    assert hints.keys() - beside_the_table == table.keys() - positional
    for name, row in table.items():
        if (
            re.fullmatch(r"\w+(\|\w+)+", row.value_name)
            and "Literal" in str(hints[name])
            and not re.search("[A-Z]", row.value_name)
        ):
            assert set(typing.get_args(typing.get_args(hints[name])[0])) == set(row.value_name.split("|")), (
                name
            )


def test_errors_and_warnings_name_keywords_and_no_flags(tmp_path, scan):
    output = tmp_path / "v.npy"
    mistakes = [
        (lambda: sinoray.fbp(np.ones((9, 9)), endpoint=True), "endpoint: it needs range"),
        (lambda: sinoray.fbp(np.ones((9, 9)), fill=1), "fill: it needs clip_circle=True"),
        (lambda: sinoray.correct(np.ones((9, 9)), vo=(3, 5, 3)), 'vo: it needs rings="vo"'),
        (
            lambda: sinoray.reconstruct(scan, output, paganin=9, energy="9keV", distance="1m"),
            "pixel_size: paganin",
        ),
        (lambda: sinoray.reconstruct(scan, output, values="transmission", flats=scan), "and values says"),
        (lambda: sinoray.reconstruct(scan, scan.with_name("old.tif")), "replace it with overwrite=True"),
    ]
    scan.with_name("old.tif").touch()
    for call, says in mistakes:
        with pytest.raises((ValueError, OSError)) as caught:
            call()
        assert says in str(caught.value) and "--" not in str(caught.value)
    exposed = write_exchange(tmp_path / "exposed.h5", darks=np.stack([*DARKS, FLATS[0], *DARKS]))
    with pytest.warns(sinoray.SinorayWarning, match="skip_darks=2") as warned:
        sinoray.reconstruct(exposed, output, center=CENTER, backend="cpu")
    assert [warning.message.code for warning in warned] == ["odd-dark"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"range": 90, "center": CENTER}, "missing-wedge"),
        ({"range": 180, "center": -3}, "center-off-detector"),
        ({"range": 360, "center": 6}, "looks-like-half-tomo"),
    ],
)
def test_an_array_gets_the_warnings_of_a_file(tmp_path, options, code):
    np.save(tmp_path / "in.npy", corrected())
    with pytest.warns(sinoray.SinorayWarning) as of_file:
        sinoray.reconstruct(tmp_path / "in.npy", tmp_path / "v.npy", backend="cpu", **options)
    with pytest.warns(sinoray.SinorayWarning) as of_array:
        sinoray.fbp(corrected(), backend="cpu", **options)
    [said_of_file, said_of_array] = (
        [(one.message.code, str(one.message)) for one in warned] for warned in (of_file, of_array)
    )
    assert said_of_file == said_of_array and [found for found, _ in said_of_file] == [code]


def test_flats_and_darks_in_arrays_are_checked_like_those_in_files():
    with pytest.raises(ValueError, match="swapped"):
        sinoray.correct(DATA, DARKS, FLATS, layout="projections")
    with pytest.warns(sinoray.SinorayWarning, match="dark 2"):
        sinoray.correct(DATA, FLATS, np.stack([*DARKS, FLATS[0], *DARKS]), layout="projections")


def test_an_exception_in_progress_stops_a_run_that_then_resumes(tmp_path):
    np.save(tmp_path / "in.npy", np.random.default_rng(0).random((300, 200, 128), "f4"))
    run = {
        "scan": tmp_path / "in.npy",
        "output": tmp_path / "v.h5",
        "range": 180,
        "center": 60,
        "kernel": "cpu-portable",
        "size": 256,
        "memory": "2M",
    }
    with pytest.raises(ZeroDivisionError):
        sinoray.reconstruct(**run, progress=lambda stage, done, total: 1 / (done == 0))
    assert not (tmp_path / "v.h5").exists() and 0 < sinoray.reconstruct(**run, resume=True).resumed < 300


def test_shards_are_made_and_merged(tmp_path, scan, expected):
    (tmp_path / "options.toml").write_text(f"center = {CENTER}\nbackend = 'cpu'\n")
    for index in range(2):
        assert sinoray.reconstruct(
            scan, tmp_path / "v.npy", shard=(index, 2), config=tmp_path / "options.toml"
        ).shard == (index, 2)
    assert (
        sinoray.merge(tmp_path / "v.npy") == expected.shape
        and distance(np.load(tmp_path / "v.npy"), expected) < 1e-5
    )


def test_errors_of_files_are_builtin_exceptions(tmp_path, scan):
    with pytest.raises(FileNotFoundError, match="absent.h5"):
        sinoray.read_scan(tmp_path / "absent.h5")
    with pytest.raises(OSError, match="input"):
        sinoray.reconstruct(scan, scan, overwrite=True)
    with pytest.raises(ValueError, match="rows"):
        sinoray.reconstruct(scan, tmp_path / "v.npy", rows=(50, 60))
    with pytest.raises(TypeError, match="list of indices"):
        sinoray.read_scan(scan, rows=[2, 5])
    with pytest.raises(TypeError, match="path"):
        sinoray.reconstruct(scan, tmp_path / "v.npy", angles=DEGREES)


def test_the_package_brings_the_command(tmp_path, scan):
    command = [sys.executable, "-m", "sinoray", "info", scan, "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["views"] == len(DATA)
    assert subprocess.run([*command, "--bin", "0"], capture_output=True).returncode == 2


@pytest.mark.parametrize("needs_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_examples_of_the_page_run(tmp_path, monkeypatch, request, needs_gpu):
    if needs_gpu:
        request.getfixturevalue("gpu")
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S), {}
    assert len(examples) > 5
    for example in examples:
        if ("skimage" if needs_gpu else "cupy") not in example:
            exec(example, names)
