"""How an output takes its name: under a kill at every step, on NFS, and over an older one."""

import itertools
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import CENTER, DATA, SINORAY, answer, read_record, read_volume, run, write_exchange, write_series

FORMATS = ["v.npy", "v.tif", "v.h5", "v/"]
SMALL = ["--center", CENTER, "--backend", "cpu", "--size", 16, "--dtype", "u16"]
# The windows differ, so values that are read with the other volume's record are neither volume's.
OLD = [*SMALL, "--rows", "0:3", "--window", "-1:1", "--filter", "hann"]
NEW = [*SMALL, "--rows", "1:4", "--window", "-2:2"]
OLD_OF_SAME_ROWS = [*OLD, "--rows", "1:4"]


@pytest.fixture(scope="module")
def preloading(tmp_path_factory):
    """An environment that loads file_system.c."""
    library = tmp_path_factory.mktemp("library") / "file_system.so"
    source = Path(__file__).with_name("file_system.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


class Output:
    """An output that is alone in a folder."""

    def __init__(self, root, name, preloading):
        self.root = root
        self.folder = root / "out"
        self.path = self.folder / name
        self.argument = f"{self.folder}/{name}"
        self.preloading = preloading
        self.recon = ["recon", write_exchange(root / "scan.h5"), "-o", self.argument]
        self.merge = ["merge", self.argument]
        self.folder.mkdir()

    def clear(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def names(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*"))

    def contents(self):
        return read_volume(self.path).tobytes(), read_record(self.path), self.names()

    def as_read(self):
        """What sinoray makes of it, or None if it refuses."""
        sinograms = self.root / "sinograms.npy"
        command = [SINORAY, "project", self.argument, "-o", sinograms, "--overwrite", "--backend", "cpu"]
        done = subprocess.run([*command, "--views", "3", "--range", "180"], capture_output=True)
        assert done.returncode in (0, 1), done.stderr
        return np.load(sinograms).tobytes() if done.returncode == 0 else None

    def kills(self, *command):
        """Runs the command from the present state again and again, and kills it one step later each time."""
        start = shutil.copytree(self.folder, self.root / "start")
        for step in itertools.count(1):
            shutil.rmtree(self.folder)
            shutil.copytree(start, self.folder)
            environment = self.preloading | {"KILL_AT_CHANGE": str(step)}
            done = subprocess.run([SINORAY, *map(str, command)], env=environment, capture_output=True)
            if done.returncode == 0:
                assert step > 2, "the library did not see the output being published"
                return
            assert done.returncode == -signal.SIGKILL, done.stderr
            yield step

    def make_shards(self, *options):
        for index in range(2):
            run(*self.recon, *options, "--shard", f"{index}/2")


@pytest.fixture
def output(tmp_path, name, preloading):
    return Output(tmp_path, name, preloading)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_killed_run_leaves_no_mix_and_resumes(output, overwrite):
    run(*output.recon, *NEW)
    expected = output.contents()
    allowed = [None, output.as_read()]
    output.clear()
    if overwrite:
        run(*output.recon, *OLD)
        allowed.append(output.as_read())
    for step in output.kills(*output.recon, *NEW, *["--overwrite"] * overwrite):
        assert output.as_read() in allowed, step
        run(*output.recon, *NEW, "--resume")
        assert output.contents() == expected, step


@pytest.mark.parametrize("name", ["v.h5"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(None, ["--parts"]), ([], ["--parts"]), (["--parts", "--rows", ":5"], ["--parts"]), (["--parts"], [])],
)
def test_a_killed_run_never_mixes_parts_and_resumes(output, old, new):
    run(*output.recon, *NEW, *new)
    expected = output.contents()
    allowed = [expected[0]]
    output.clear()
    if old is not None:
        run(*output.recon, *OLD, *old)
        allowed.append(output.contents()[0])
    for step in output.kills(*output.recon, *NEW, *new, *["--overwrite"] * (old is not None)):
        # h5py checks nothing, so this shows any mix that is left under the name.
        assert not output.path.exists() or read_volume(output.path).tobytes() in allowed, step
        is_unstarted = "replaces" not in "".join(path.read_text() for path in output.folder.glob("*.resume"))
        run(*output.recon, *NEW, *new, "--resume", *["--overwrite"] * (old is not None and is_unstarted))
        assert output.contents() == expected, step


@pytest.mark.parametrize("name", ["v/"])
@pytest.mark.parametrize("before", ["nothing", "volume", "shards"])
def test_a_killed_run_in_a_users_folder_can_be_replaced_by_another(output, before):
    output.path.mkdir()
    (output.path / "notes.txt").write_text("mine")
    if before == "volume":
        run(*output.recon, *OLD, "--overwrite")
    elif before == "shards":
        output.make_shards(*OLD)
    for step in output.kills(*output.recon, *NEW, "--overwrite"):
        if not list(output.path.glob("sinoray*.json")):
            run("info", output.path, status=1)
            run("info", output.path / "*.tif", status=1)
        run(*output.recon, *NEW, "--rows", "3:5", "--overwrite")
        expected = ["notes.txt", "sinoray.json", "slice_00003.tif", "slice_00004.tif"]
        assert sorted(os.listdir(output.path)) == expected, step


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_killed_shard_is_never_merged_as_a_mix_and_resumes(output, overwrite):
    output.make_shards(*NEW)
    run(*output.merge)
    expected = output.contents()
    allowed = [None, output.as_read()]
    output.clear()
    if overwrite:
        output.make_shards(*OLD_OF_SAME_ROWS)
        run(*output.merge)
        allowed.append(output.as_read())
    replacing = ["--overwrite"] * overwrite
    run(*output.recon, *NEW, "--shard", "0/2", *replacing)
    for step in output.kills(*output.recon, *NEW, "--shard", "1/2", *replacing):
        subprocess.run([SINORAY, *output.merge, "--overwrite"], capture_output=True)
        assert output.as_read() in allowed, step
        run(*output.recon, *NEW, "--shard", "1/2", "--resume")
        run(*output.merge, *replacing)
        assert output.contents() == expected, step


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["v.npy", "v.tif", "v.h5"])
def test_a_killed_merge_leaves_no_mix_and_can_be_repeated(output, overwrite):
    output.make_shards(*NEW)
    run(*output.merge)
    expected = output.contents()
    allowed = [None, output.as_read()]
    output.clear()
    if overwrite:
        run(*output.recon, *OLD)
        allowed.append(output.as_read())
    replacing = ["--overwrite"] * overwrite
    output.make_shards(*NEW, *replacing)
    for step in output.kills(*output.merge, *replacing):
        assert output.as_read() in allowed, step
        run(*output.merge, *replacing)
        assert output.contents()[:2] == expected[:2], step
        assert not list(output.folder.rglob("*partial*")), step


@pytest.mark.parametrize("name", ["v/"])
def test_an_old_slice_never_stands_in_for_a_lost_one(output):
    run(*output.recon, *NEW, "--window", "-1:1")
    for _ in output.kills(*output.recon, *NEW, "--overwrite"):
        if (output.path / ".sinoray.partial/sinoray.json").exists():
            break
    (output.path / ".sinoray.partial/slice_00002.tif").unlink()
    assert "slice_00002.tif" in run(*output.recon, *NEW, "--resume", status=1).stderr
    assert answer(*output.recon, *NEW, "--resume", "--overwrite")["resumed"] == 0
    replaced = output.contents()
    output.clear()
    run(*output.recon, *NEW)
    assert replaced == output.contents()


@pytest.mark.parametrize("name", ["v.npy"])
def test_a_run_that_was_allowed_to_replace_a_foreign_sidecar_resumes(output):
    (output.folder / "v.npy.json").write_text("mine")
    for step in output.kills(*output.recon, *NEW, "--overwrite"):
        if (output.folder / "v.npy.partial.json").exists():
            assert answer(*output.recon, *NEW, "--resume")["resumed"] == 3, step
        else:
            run(*output.recon, *NEW, "--resume", "--overwrite")
        assert read_record(output.path)["window"] == [-2, 2]


@pytest.mark.parametrize("options", [[], ["--resume"], ["--shard", "0/1"]])
def test_unpacking_into_a_folder_on_nfs(tmp_path, preloading, recon, options):
    scan = write_exchange(tmp_path / "scan.h5", compression="gzip", chunks=(1, *DATA.shape[1:]))
    (tmp_path / "v").mkdir()
    command = ["recon", scan, "-o", tmp_path / "v", "--center", CENTER, "--backend", "cpu", *options]
    run(*command, "--memory", "100K", env=preloading | {"LIKE_NFS": "1"})
    assert list((tmp_path / "v").glob(".nfs*"))
    assert np.allclose(read_volume(tmp_path / "v"), recon(scan), 0, 1e-7)


@pytest.mark.parametrize(("given", "within"), [(".", "v"), ("./", "v"), ("..", "v/below"), ("new/..", "v")])
def test_a_folder_may_be_named_by_dots(tmp_path, given, within):
    (tmp_path / within).mkdir(parents=True)
    command = ["recon", write_exchange(tmp_path / "scan.h5"), "-o", given]
    run(*command, *OLD, *["--overwrite"] * (given == ".."), cwd=tmp_path / within)
    run(*command, *NEW, cwd=tmp_path / within, status=1)
    run(*command, *NEW, "--overwrite", cwd=tmp_path / within)
    assert "complete already" in run(*command, *NEW, "--resume", cwd=tmp_path / within).stderr
    names = set(os.listdir(tmp_path / "v")) - {"below"}
    assert names == {"sinoray.json", "slice_00001.tif", "slice_00002.tif", "slice_00003.tif"}


@pytest.mark.parametrize("mode", [0o600, 0o444])
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_replaced_output_keeps_its_permissions(output, merged, mode):
    def make(*options):
        if merged:
            output.make_shards(*options, "--overwrite")
            run(*output.merge, "--overwrite")
        else:
            run(*output.recon, *options, "--overwrite", "--preview", output.folder / "v.png")

    make(*OLD_OF_SAME_ROWS)
    if merged and output.path.suffix == ".h5":
        # A virtual volume goes with its shards, so merge is given a plain one to replace.
        run(*output.recon, *OLD, "--overwrite")
    files = [path for path in output.folder.rglob("*") if path.is_file()]
    for path in files:
        path.chmod(mode)
    make(*NEW)
    assert read_record(output.path)["window"] == [-2, 2]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {mode}


def test_the_work_on_files_grows_as_their_number(tmp_path, preloading):
    def lookups(*command):
        run(*command, env=preloading | {"COUNT_LOOKUPS": str(tmp_path / "count")})
        return int((tmp_path / "count").read_text())

    def costs(files):
        """With so many inputs and slices, and an eighth as many shards."""
        root = tmp_path / str(files)
        scan = write_series(root / "scan", "p_{}.tif", np.full((files, files, 4), 0.1, "f4"))
        recon = ["recon", scan, "--range", 180, "--center", 1.5, "--backend", "cpu", "-o"]
        counts = [lookups(*recon, root / "v", *flag) for flag in ([], ["--overwrite"], ["--resume"])]
        for name in ("shards", "shards.npy"):
            for index in range(files // 8):
                last_shard = lookups(*recon, root / name, "--shard", f"{index}/{files // 8}")
            counts += [last_shard, lookups("merge", root / name)]
        return np.array(counts)

    few = costs(24)
    many = costs(96)
    assert (few < many).all() and (many < 5 * few).all(), (few, many)


def test_a_simulated_scan_replaces_nothing_by_another_name(tmp_path):
    phantom = ["phantom", "--views", 4, "--width", 8, "--rows", 1, "-o"]
    assert "new folder" in run(*phantom, ".", cwd=tmp_path, status=1).stderr
    (tmp_path / "x.h5").write_text("mine")
    assert "--overwrite" in run(*phantom, tmp_path / "missing/../x.h5", status=1).stderr
    assert os.listdir(tmp_path) == ["x.h5"] and (tmp_path / "x.h5").read_text() == "mine"
