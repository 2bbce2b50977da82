import math
import os
import re
import resource
import signal
import struct
import subprocess

import h5py
import numpy as np
import pytest
import tifffile
from test_outputs import OUTPUTS, load

from helpers import (
    CENTER,
    DARKS,
    DATA,
    FLATS,
    ROWS,
    SINORAY,
    answer,
    corrected,
    raw_scan,
    run,
    write_exchange,
    write_tiff_scan,
)

SLOW = ["--center", 63, "--size", 700, "--backend", "cpu", "--threads", 1, "--memory", "5M"]


@pytest.fixture(scope="module")
def long_scan(tmp_path_factory):
    """A scan that takes some seconds with SLOW, and its volume."""
    folder, degrees = tmp_path_factory.mktemp("long"), np.arange(180.0)
    scan = write_exchange(
        folder / "scan.h5", *raw_scan(degrees=degrees, rows=40, columns=128, center=63), degrees
    )
    run("recon", scan, "-o", folder / "whole.npy", *SLOW)
    return scan, np.load(folder / "whole.npy")


def start(scan, output, *options):
    """Returns once the first slices are safe."""
    process = subprocess.Popen(
        [SINORAY, "recon", *map(str, [scan, "-o", output, *SLOW, *options])],
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any(line.startswith("reconstructing") for line in process.stderr)
    return process


def interrupt(scan, output, how, *options):
    process = start(scan, output, *options)
    process.send_signal(how)
    assert process.wait() == (-how if how == signal.SIGKILL else 130)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_interrupted_run_resumes_to_the_same_volume(tmp_path, long_scan, name, how):
    (scan, whole), output = long_scan, f"{tmp_path}/{name}"
    interrupt(scan, output, how)
    assert not (tmp_path / name).exists()
    assert "--resume" in run("recon", scan, "-o", output, *SLOW, status=1).stderr
    changed = run("recon", scan, "-o", output, *SLOW, "--resume", "--filter", "hann", status=1)
    assert 'filter was "ramlak" and is now "hann"' in changed.stderr
    assert (
        0
        < answer("recon", scan, "-o", output, *SLOW, "--resume", "--threads", 2, "--memory", "1G")["resumed"]
        < 40
    )
    assert np.array_equal(load(tmp_path / name)[0], whole)
    assert {path.name for path in tmp_path.iterdir()} <= {name.strip("/"), "x.npy.json"}
    assert answer("recon", scan, "-o", output, *SLOW, "--resume")["resumed"] == 40


def test_a_changed_input_is_not_resumed(tmp_path, long_scan):
    scan = tmp_path / "scan.h5"
    scan.write_bytes(long_scan[0].read_bytes())
    interrupt(scan, tmp_path / "x.npy", signal.SIGTERM)
    with h5py.File(scan, "a") as file:
        file["exchange/data"][3, 3, 3] += 1
    assert (
        "input files have changed"
        in run("recon", scan, "-o", tmp_path / "x.npy", *SLOW, "--resume", status=1).stderr
    )
    assert answer("recon", scan, "-o", tmp_path / "x.npy", *SLOW, "--overwrite", "--rows", 0)["resumed"] == 0


@pytest.mark.parametrize("name", ["x.npy", "x.tif"])
def test_running_out_of_room_keeps_the_finished_slices(tmp_path, long_scan, name):
    whole, command = long_scan[1], ["recon", long_scan[0], "-o", tmp_path / name, *SLOW, "--rows", ":12"]
    full = run(
        *command, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, 10**7))
    )
    assert "--resume" in full.stderr and not (tmp_path / name).exists()
    assert answer(*command, "--resume")["resumed"] >= 4
    assert np.array_equal(load(tmp_path / name)[0], whole[:12])


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_full_disk_keeps_the_finished_slices(tmp_path, long_scan, name):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=10M", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        command = ["recon", long_scan[0], "-o", f"{tmp_path}/{name}", *SLOW, "--rows", ":12"]
        assert "No space left" in run(*command, status=1).stderr and not (tmp_path / name).exists()
        subprocess.run(["mount", "-o", "remount,size=50M", tmp_path], check=True)
        assert answer(*command, "--resume")["resumed"] >= 4
        assert np.array_equal(load(tmp_path / name)[0], long_scan[1][:12])
    finally:
        subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_existing_output_stays_whole_until_its_replacement_is(tmp_path, long_scan, name):
    (scan, whole), output = long_scan, f"{tmp_path}/{name}"
    run("recon", scan, "-o", output, *SLOW, "--rows", "30:")
    assert "--overwrite" in run("recon", scan, "-o", output, *SLOW, status=1).stderr
    assert "--overwrite" in run("recon", scan, "-o", output, *SLOW, "--resume", status=1).stderr
    interrupt(scan, output, signal.SIGKILL, "--overwrite", "--rows", ":32")
    assert np.array_equal(load(tmp_path / name)[0], whole[30:])
    assert answer("recon", scan, "-o", output, *SLOW, "--rows", ":32", "--resume")["resumed"] > 0
    assert np.array_equal(load(tmp_path / name)[0], whole[:32])


def test_overwriting_a_folder_spares_other_files(tmp_path):
    command = [
        "recon",
        write_exchange(tmp_path / "scan.h5"),
        "-o",
        tmp_path / "x",
        "--center",
        CENTER,
        "--overwrite",
    ]
    run(*command, "--rows", "0:3")
    for name in ("notes.txt", "slice_00009.tif"):
        (tmp_path / "x" / name).write_text("mine")
    run(*command, "--rows", "2:4")
    kept = ["notes.txt", "sinoray.json", "slice_00002.tif", "slice_00003.tif", "slice_00009.tif"]
    assert sorted(os.listdir(tmp_path / "x")) == kept
    assert "slice_00009.tif" in run(*command, status=1).stderr
    assert (
        sorted(os.listdir(tmp_path / "x")) == kept and (tmp_path / "x/slice_00009.tif").read_text() == "mine"
    )


def test_an_output_is_never_an_input(tmp_path):
    scan, folder = write_exchange(tmp_path / "scan.h5"), write_tiff_scan(tmp_path / "tiffs")
    np.save(tmp_path / "flat.npy", DATA[0])
    (tmp_path / "soft.h5").symlink_to(scan)
    (tmp_path / "hard.h5").hardlink_to(scan)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    cases = [(scan, name) for name in ("scan.h5", "soft.h5", "hard.h5", "tiffs/../scan.h5", "flat.npy")]
    for source, output in [
        *cases,
        (folder, "tiffs"),
        (folder, "tiffs/p_3.tif"),
        (folder, "tiffs/dark_0.tif"),
    ]:
        options = ["--overwrite", "--range", 180, "--center", CENTER, "--flats", tmp_path / "flat.npy"]
        assert "an input" in run("recon", source, "-o", tmp_path / output, *options, status=1).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_two_runs_cannot_share_an_output(tmp_path, long_scan):
    first = start(long_scan[0], tmp_path / "x.npy")
    first.send_signal(signal.SIGSTOP)
    second = run("recon", long_scan[0], "-o", tmp_path / "x.npy", *SLOW, "--overwrite", status=1)
    first.send_signal(signal.SIGCONT)
    assert "another run" in second.stderr and first.wait() == 0
    assert np.array_equal(np.load(tmp_path / "x.npy"), long_scan[1])


def test_the_volume_does_not_depend_on_the_memory_budget(tmp_path, recon, backend):
    scan = write_exchange(tmp_path / "scan.h5")
    assert np.allclose(
        recon(scan, *backend), recon(scan, "--memory", "40K", "--gpu-memory", "200K", *backend), 0, 1e-7
    )


def test_truncated_files(tmp_path, recon):
    np.save(tmp_path / "scan.npy", corrected())
    tifffile.imwrite(tmp_path / "scan.tif", corrected()[0])
    tifffile.imwrite(tmp_path / "stack.tif", corrected().astype("f4"), imagej=True)
    write_exchange(tmp_path / "scan.h5")
    write_exchange(tmp_path / "gzip.h5", chunks=(1, 21, 50), compression="gzip")
    for name in ("scan.npy", "scan.tif", "stack.tif", "scan.h5", "gzip.h5"):
        whole = (tmp_path / name).read_bytes()
        for kept in (0, 9, 100, len(whole) // 2):
            (tmp_path / f"cut_{name}").write_bytes(whole[:kept])
            recon.fails(
                tmp_path / f"cut_{name}", "--range", 180, "--layout", "projections", says=[f"cut_{name}"]
            )


def test_a_damaged_chunk_is_an_error(tmp_path, recon):
    with h5py.File(write_exchange(tmp_path / "scan.h5", chunks=(1, 21, 50), compression="gzip"), "a") as file:
        file["exchange/data"].id.write_direct_chunk((7, 0, 0), b"\x78\x9c" + bytes(range(200)))
    recon.fails(tmp_path / "scan.h5", says=["scan.h5", "damaged"])


def test_headers_that_claim_absurd_sizes(tmp_path):
    for index, shape in enumerate([(10**12, 10**12), (60000, 60000, 60000), (2**63, 2, 2)]):
        with open(tmp_path / f"huge{index}.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
    for index, shape in enumerate([(10**6, 60000, 60000), (10**10, 10**4, 10**4)]):
        with h5py.File(tmp_path / f"huge{index}.h5", "w") as file:
            file.create_dataset("exchange/data", shape, "f4", chunks=(1, 64, 64), compression="gzip")
    for side in (60000, 2**32 - 1):
        tifffile.imwrite(tmp_path / f"huge{side}.tif", np.zeros((8, 8), "f4"), compression="zlib")
        with tifffile.TiffFile(tmp_path / f"huge{side}.tif") as file:
            offsets = [file.pages[0].tags[tag].valueoffset for tag in (256, 257, 278)]
        with open(tmp_path / f"huge{side}.tif", "r+b") as file:
            for offset in offsets:
                os.pwrite(file.fileno(), struct.pack("<I", side), offset)
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))}
    for path in list(tmp_path.iterdir()):
        done = run(
            "recon", path, "-o", tmp_path / "x.npy", "--range", 180, "--backend", "cpu", status=1, **small
        )
        assert path.name in done.stderr and not list(tmp_path.glob("x.*"))


def test_resume_notices_a_lost_slice_and_a_foreign_sidecar_is_kept(tmp_path):
    command = ["recon", write_exchange(tmp_path / "scan.h5"), "--center", CENTER, "-o"]
    run(*command, tmp_path / "x")
    (tmp_path / "x/slice_00001.tif").unlink()
    assert "slice_00001.tif" in run(*command, tmp_path / "x", "--resume", status=1).stderr
    (tmp_path / "y.npy.json").write_text("mine")
    run(*command, tmp_path / "y.npy", status=1)
    assert (tmp_path / "y.npy.json").read_text() == "mine"


@pytest.mark.parametrize("role", ["flats", "darks"])
def test_another_dataset_of_the_same_file_is_neither_resumed_nor_merged(tmp_path, role):
    frames = {"flats": FLATS, "darks": DARKS}[role]
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file["a"] = frames
        file["b"] = frames * 1.5
    command = ["recon", write_exchange(tmp_path / "scan.h5"), "--center", CENTER, "--rows", "0:2"]

    def recon(source, *options, status=0):
        return run(*command, f"--{role}", source, *options, cwd=tmp_path, status=status).stderr

    difference = f'the dataset of the {role} was "/a" and is now "/b"'
    recon("frames.h5::/a", "-o", "x.npy")
    assert difference in recon("frames.h5::/b", "-o", "x.npy", "--resume", status=1)
    assert "complete already" in recon(f"{tmp_path}/frames.h5::a", "-o", "x.npy", "--resume")
    recon("frames.h5::/a", "-o", "y.npy", "--shard", "0/2")
    recon("frames.h5::/b", "-o", "y.npy", "--shard", "1/2")
    assert difference in run("merge", tmp_path / "y.npy", status=1).stderr


def test_flats_and_darks_that_have_changed_places_are_not_merged(tmp_path):
    # Each is the brighter on one half, so that either order makes a volume.
    on_top = np.arange(ROWS)[:, None] <= ROWS // 2
    np.save(tmp_path / "a.npy", np.where(on_top, FLATS[0], DARKS[0]))
    np.save(tmp_path / "b.npy", np.where(on_top, DARKS[0], FLATS[0]))
    command = ["recon", write_exchange(tmp_path / "scan.h5"), "--center", CENTER, "-o", "x.npy"]
    run(*command, "--flats", "a.npy", "--darks", "b.npy", "--shard", "0/2", cwd=tmp_path)
    run(*command, "--flats", "./b.npy", "--darks", "./a.npy", "--shard", "1/2", cwd=tmp_path)
    assert "changed places" in run("merge", tmp_path / "x.npy", status=1).stderr


def test_a_chunk_that_does_not_fit_the_budget_is_refused_with_one_that_serves(tmp_path, recon):
    tall = [np.tile(frames, (1, 50, 1)) for frames in (DATA, FLATS, DARKS)]
    scan = write_exchange(tmp_path / "scan.h5", *tall, chunks=tall[0].shape, compression="lzf")
    recon.fails(scan, "--rows", "0:2", "--memory", "8M", says=["--memory", "too little"], status=2)
    needed = float(re.search(r"needs about ([\d.]+) MiB", recon.stderr)[1])
    # The refusal comes before the rows are known, so it asks for three chunks in half of the memory.
    assert 6 * tall[0].nbytes < needed * 2**20 < 7 * tall[0].nbytes
    made = recon(scan, "--rows", "0:2", "--memory", f"{math.ceil(needed)}M")
    assert np.array_equal(made, recon(scan, "--rows", "0:2"))
