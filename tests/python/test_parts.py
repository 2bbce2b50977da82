"""HDF5 as a master file over parts, and one file on tmpfs: the two ways in which threads write at once."""

import os
import resource
import shutil
import stat
import subprocess

import h5py
import numpy as np
import pytest
import silx.io
import silx.io.nxdata

from helpers import CENTER, answer, raw_scan, read_record, read_volume, run, write_exchange

ROWS = 70


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_exchange(tmp_path_factory.mktemp("scan") / "scan.h5", *raw_scan(rows=ROWS))


def recon(scan, output, *options, **keywords):
    return run("recon", scan, "-o", output, "--center", CENTER, "--backend", "cpu", *options, **keywords)


def projected(volume, *options):
    output = volume.with_name("sinograms.h5")
    run("project", volume, "-o", output, "--overwrite", "--views", 3, "--range", 180, *options)
    with h5py.File(output) as file:
        return file["exchange/data"][()]


@pytest.fixture(scope="module")
def whole(scan):
    recon(scan, scan.with_name("whole.h5"))
    return scan.with_name("whole.h5")


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8"])
def test_parts_read_as_one_file_does_wherever_they_are_moved(tmp_path, scan, backend, dtype):
    recon(scan, tmp_path / "one.h5", "--dtype", dtype, *backend)
    recon(scan, tmp_path / "made/5%b.h5", "--dtype", dtype, *backend, "--parts")
    moved = (tmp_path / "made").rename(tmp_path / "moved") / "5%b.h5"
    expected = read_volume(tmp_path / "one.h5")
    assert names(moved.parent)[:2] == ["5%b.h5", "5%b.h5.parts"] and len(names(moved.parent)) == 34
    assert np.array_equal(read_volume(moved), expected)
    assert np.array_equal(read_volume(moved.parent / "5%b.h5.parts/part_05.h5"), expected[5::32])
    with silx.io.open(str(moved)) as file:
        assert np.array_equal(silx.io.nxdata.get_default(file).signal[30:40, 7], expected[30:40, 7])
    assert read_record(moved) == read_record(tmp_path / "one.h5") | {"part_files": 32}
    assert np.array_equal(projected(moved), projected(tmp_path / "one.h5"))
    described, whole = (answer("info", path) | {"input": 0} for path in (moved, tmp_path / "one.h5"))
    assert described.pop("record")["shape"] == whole.pop("record")["shape"] and described == whole


def test_sinograms_in_parts(whole):
    assert np.array_equal(projected(whole), projected(whole, "--parts"))
    assert len(names(whole.with_name("sinograms.h5.parts"))) == 32


def test_a_configuration_asks_for_parts_and_a_flag_undoes_that(tmp_path, scan):
    (tmp_path / "c.toml").write_text("parts = true\nrows = '0:2'\n")
    recon(scan, tmp_path / "out/v.h5", "--config", tmp_path / "c.toml", "--preview", tmp_path / "v.png")
    assert names(tmp_path / "out") == ["v.h5", "v.h5.parts", "v.h5.parts/part_00.h5", "v.h5.parts/part_01.h5"]
    recon(scan, tmp_path / "out/v.h5", "--config", tmp_path / "c.toml", "--parts=false", "--overwrite")
    assert names(tmp_path / "out") == ["v.h5"]


def test_the_python_keyword(tmp_path, scan, whole):
    import sinoray

    sinoray.reconstruct(scan, tmp_path / "v.h5", center=CENTER, backend="cpu", parts=True)
    assert read_record(tmp_path / "v.h5")["part_files"] == 32
    assert np.array_equal(read_volume(tmp_path / "v.h5"), read_volume(whole))


@pytest.mark.parametrize("name", ["v.npy", "v.tif", "v/"])
def test_other_formats_have_no_parts(tmp_path, scan, name):
    said = recon(scan, f"{tmp_path}/{name}", "--parts", status=2).stderr
    assert "--parts" in said and "HDF5" in said and names(tmp_path) == []


def test_overwriting_removes_old_parts_and_nothing_else(tmp_path, scan, whole):
    output = tmp_path / "v.h5"
    recon(scan, output, "--parts")
    recon(scan, output, "--parts", status=1)
    assert "complete already" in recon(scan, output, "--parts", "--resume").stderr
    assert "written with --parts" in recon(scan, output, "--resume", status=1).stderr
    (tmp_path / "v.h5.parts/notes.txt").write_text("mine")
    output.chmod(0o440)
    recon(scan, output, "--parts", "--overwrite", "--rows", "4")
    assert names(tmp_path / "v.h5.parts") == ["notes.txt", "part_00.h5"]
    assert np.allclose(read_volume(output), read_volume(whole)[4:5], 0, 1e-7)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.h5")} == {0o440}
    recon(scan, output, "--overwrite")
    assert names(tmp_path) == ["v.h5", "v.h5.parts", "v.h5.parts/notes.txt"]


def test_the_parts_of_a_renamed_master_are_kept(tmp_path, scan, whole):
    recon(scan, tmp_path / "v.h5", "--parts")
    renamed = (tmp_path / "v.h5").rename(tmp_path / "renamed.h5")
    for options in ([], ["--parts"], ["--parts", "--resume"]):
        assert "another volume's parts" in recon(scan, tmp_path / "v.h5", *options, status=1).stderr
    recon(scan, tmp_path / "v.h5", "--shard", "0/1")
    assert "another volume's parts" in run("merge", tmp_path / "v.h5", status=1).stderr
    assert np.array_equal(projected(renamed), projected(whole))


def test_no_part_replaces_an_input_and_none_is_replaced(tmp_path, scan):
    for folder in ("v.h5.parts", "v.h5.partial.parts"):
        (tmp_path / folder).mkdir()
        inside = shutil.copy(scan, tmp_path / folder / "part_03.h5")
        for options in ([], ["--parts"]):
            assert "an input" in recon(inside, tmp_path / "v.h5", "--overwrite", *options, status=1).stderr
        assert inside.read_bytes() == scan.read_bytes()
    recon(scan, tmp_path / "w.h5", "--parts")
    onto_part = ["-o", tmp_path / "w.h5.parts/part_00.h5", "--overwrite", "--views", 3, "--range", 180]
    assert "an input" in run("project", tmp_path / "w.h5", *onto_part, status=1).stderr
    (tmp_path / "x.h5.parts").write_text("mine")
    assert "a file or a link" in recon(scan, tmp_path / "x.h5", "--parts", "--overwrite", status=1).stderr


@pytest.mark.parametrize("harm", ["removed", "shortened", "foreign"])
def test_a_lost_part_is_named(tmp_path, scan, harm):
    recon(scan, tmp_path / "v.h5", "--parts")
    part = tmp_path / "v.h5.parts/part_07.h5"
    if harm == "removed":
        part.unlink()
    elif harm == "shortened":
        os.truncate(part, part.stat().st_size - 15_000)
    else:
        shutil.copy(part.with_name("part_08.h5"), part)
    project = ["project", tmp_path / "v.h5", "-o", tmp_path / "s.npy", "--views", 3, "--range", 180]
    assert "part_07.h5" in run(*project, status=1).stderr
    assert "part_07.h5" in recon(scan, tmp_path / "v.h5", "--parts", "--resume", status=1).stderr
    recon(scan, tmp_path / "v.h5", "--parts", "--resume", "--overwrite")
    run(*project)


def test_shards_in_parts_merge_with_any_others(tmp_path, scan, whole):
    output = tmp_path / "made/v.h5"
    recon(scan, output, "--parts", "--filter", "hann")
    for index, options in enumerate([["--parts"], [], ["--parts"]]):
        recon(scan, output, "--shard", f"{index}/3", "--overwrite", *options)
    assert "another volume" in run("merge", output, status=1).stderr
    run("merge", output, "--overwrite")
    output = output.parent.rename(tmp_path / "moved") / "v.h5"
    assert sorted(os.listdir(output.parent)) == ["v.h5", "v.h5.shards"]
    assert np.allclose(read_volume(output), read_volume(whole), 0, 1e-7)
    assert np.allclose(projected(output), projected(whole), 0, 1e-5)
    assert "complete already" in recon(scan, output, "--resume").stderr
    (output.parent / "v.h5.shards/2-of-3.h5.parts/part_01.h5").unlink()
    assert "shard 2 is without a whole part_01.h5" in run("merge", output, status=1).stderr


def test_a_file_size_limit_leaves_no_parts(tmp_path, scan):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "too large" in recon(scan, tmp_path / "v.h5", "--parts", status=1, preexec_fn=limit).stderr
    assert names(tmp_path) == []


@pytest.fixture
def small_tmpfs(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=13M", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize("output", [["v.h5", "--parts"], ["v.h5"], ["v.npy"], ["v.tif"]])
def test_a_full_tmpfs_is_an_error_and_the_run_resumes(small_tmpfs, scan, output):
    path = small_tmpfs / output[0]
    options = ["--size", 601, "--rows", ":20", "--memory", "8M"]
    said = recon(scan, path, *output[1:], *options, status=1).stderr
    assert "No space left" in said and not path.exists()
    subprocess.run(["mount", "-o", "remount,size=50M", small_tmpfs], check=True)
    assert "resuming after" in recon(scan, path, *output[1:], *options, "--resume").stderr
    recon(scan, scan.with_name("large.npy"), *options, "--overwrite")
    assert np.array_equal(read_volume(path), np.load(scan.with_name("large.npy")))
