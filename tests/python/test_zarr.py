"""OME-Zarr, as zarr-python, TensorStore and a validator see it."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest

from helpers import answer, distance, read_level, read_record, read_volume, run

SHAPE = (141, 150, 150)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("zarr") / "scan.h5"
    run("phantom", "-o", path, "--views", 40, "--width", 150, "--rows", 141, "--photons", 5000)
    return path


def make(scan, output, *options, **keywords):
    usual = ["--center", 74.5, "--backend", "cpu", "--pixel-size", "2um"]
    return run("recon", scan, "-o", output, *usual, *options, **keywords)


@pytest.fixture(scope="module")
def plain(scan):
    make(scan, scan.with_name("plain.npy"))
    return np.load(scan.with_name("plain.npy"))


def halved(volume):
    even = np.pad(volume.astype("f8"), [(0, length % 2) for length in volume.shape], "edge")
    return even.reshape(np.ravel([(length // 2, 2) for length in even.shape])).mean((1, 3, 5))


def assert_is_pyramid_of(path, volume, rounding=1e-6, unit=0):
    levels = [read_level(path, level) for level in range(3)]
    assert np.array_equal(levels[0], volume) and not (path / "3").exists()
    for finer, coarser in zip(levels, levels[1:], strict=False):
        assert np.abs(coarser - halved(finer)).max() <= rounding * np.abs(finer).max() + unit / 2


@pytest.mark.parametrize("compress", ["none", "zstd"])
@pytest.mark.parametrize("version", ["0.5", "0.4"])
def test_every_reader_finds_the_volume_at_its_true_scale(scan, plain, tmp_path, version, compress):
    import zarr
    from ome_zarr_models import v04, v05

    path = tmp_path / "v.ome.zarr"
    make(scan, path, "--zarr-version", version, "--compress", compress)
    assert [one.name for one in tmp_path.iterdir()] == [path.name]
    assert_is_pyramid_of(path, plain)
    group = zarr.open_group(path, mode="r")
    assert np.array_equal(group["0"][:], plain) and np.array_equal(group["2"][:], read_level(path, 2))
    assert (group["0"].shards is not None) == (version == "0.5")
    (v05 if version == "0.5" else v04).Image.from_zarr(group)

    ome = group.attrs["ome"] if version == "0.5" else group.attrs
    [image] = ome["multiscales"]
    assert [(axis["name"], axis["unit"]) for axis in image["axes"]] == [
        (name, "micrometer") for name in "zyx"
    ]
    places = [[step[step["type"]] for step in one["coordinateTransformations"]] for one in image["datasets"]]
    assert places == [[[2] * 3, [0] * 3], [[4] * 3, [1] * 3], [[8] * 3, [3] * 3]]
    window = ome["omero"]["channels"][0]["window"]
    assert window["min"] <= window["start"] < window["end"] <= window["max"]
    assert 0.95 < np.mean((window["start"] <= plain) & (plain <= window["end"])) < 1
    assert group.attrs["sinoray"]["shape"] == list(SHAPE) == answer("info", f"{path}/")["shape"]


@pytest.mark.parametrize("dtype", ["u8", "u16", "f16"])
def test_other_types_and_chunks(scan, tmp_path, dtype):
    options = ["--dtype", dtype, "--roi", "3:140,0:77"]
    make(scan, tmp_path / "v.npy", *options)
    said = make(scan, tmp_path / "v.zarr", *options, "--compress", "zstd", "--chunks", "7,33,20").stderr
    assert ("Neuroglancer" in said) == (dtype == "f16")
    stored = np.load(tmp_path / "v.npy")
    assert_is_pyramid_of(tmp_path / "v.zarr", stored, *((1e-3, 0) if dtype == "f16" else (0, 1)))
    size = sum(file.stat().st_size for file in (tmp_path / "v.zarr/0").rglob("*") if file.is_file())
    assert size < stored.nbytes


def test_rows_keep_their_height_and_one_slice_its_thickness(scan, tmp_path):
    def places(*options):
        make(scan, tmp_path / "v.zarr", "--overwrite", *options)
        image = json.loads((tmp_path / "v.zarr/zarr.json").read_text())["attributes"]["ome"]["multiscales"][0]
        return [
            [step[step["type"]][0] for step in one["coordinateTransformations"]] for one in image["datasets"]
        ]

    assert places("--rows", "10:100:3") == [[6, 20], [12, 23], [24, 29]]
    assert places("--rows", "10") == [[2, 20]] * 3
    assert places("--rows", "10:", "--bin", 2) == [[4, 20], [8, 22]]


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_a_run_that_fills_the_disk_resumes_to_the_same_pyramid(scan, plain, tmp_path, compress):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (12 << 20, 12 << 20))

    options = [scan, tmp_path / "v.zarr", "--compress", compress, "--memory", "3M", "--threads", 1]
    make(*options, status=1, preexec_fn=limit)
    assert not (tmp_path / "v.zarr").exists()
    assert "compress" in make(*options, "--resume", "--chunks", 32, status=1).stderr
    assert "resuming after" in make(*options, "--resume").stderr
    assert_is_pyramid_of(tmp_path / "v.zarr", read_volume(tmp_path / "v.zarr"))
    assert distance(read_volume(tmp_path / "v.zarr"), plain) < 1e-5
    assert "complete already" in make(*options, "--resume").stderr


def test_a_run_that_was_stopped_while_it_compressed_goes_on(scan, plain, tmp_path):
    options = [scan, tmp_path / "v.zarr", "--compress", "zstd"]
    make(*options)
    record = read_record(tmp_path / "v.zarr")
    (tmp_path / "v.zarr").rename(tmp_path / "v.zarr.partial")
    (tmp_path / "v.zarr.resume").write_text(f"{json.dumps(record)}\n\n\n141\n")
    make(*options, "--resume", "--preview", tmp_path / "v.png")
    assert_is_pyramid_of(tmp_path / "v.zarr", plain)


def test_shards_merge_into_one_pyramid(scan, plain, tmp_path, backend):
    for shard in range(3):
        make(scan, tmp_path / "v.zarr", "--shard", f"{shard}/3", "--compress", "zstd", *backend)
    assert not (tmp_path / "v.zarr").exists()
    run("merge", tmp_path / "v.zarr")
    shutil.rmtree(tmp_path / "v.zarr.shards")
    merged = read_volume(tmp_path / "v.zarr")
    assert distance(merged, plain) < (1e-5 if "cpu" in backend else 1e-3)
    assert_is_pyramid_of(tmp_path / "v.zarr", merged)


@pytest.mark.parametrize(
    "options", [[], ["--compress", "zstd"], ["--zarr-version", "0.4", "--compress", "zstd"]]
)
def test_project_reads_it(scan, tmp_path, options):
    for name, own in {"v.zarr": options, "v.npy": []}.items():
        make(scan, tmp_path / name, "--dtype", "u16", "--rows", ":70", *own)
        run(
            "project",
            tmp_path / name,
            "-o",
            tmp_path / f"{name}.npy",
            "--views",
            5,
            "--range",
            180,
            "--backend",
            "cpu",
        )
    assert np.array_equal(np.load(tmp_path / "v.zarr.npy"), np.load(tmp_path / "v.npy.npy"))


def test_a_lost_file_is_named(scan, tmp_path):
    make(scan, tmp_path / "v.zarr", "--zarr-version", "0.4")
    (tmp_path / "v.zarr/0/1/0/1").unlink()
    assert "0/1/0/1" in run("info", tmp_path / "v.zarr", status=1).stderr
    assert "0/1/0/1" in make(scan, tmp_path / "v.zarr", "--zarr-version", "0.4", "--resume", status=1).stderr


def test_only_sinorays_own_store_is_replaced(scan, tmp_path):
    path = tmp_path / "v.zarr"
    make(scan, path, "--rows", ":2")
    assert "exists" in make(scan, path, status=1).stderr
    (path / "labels").mkdir()
    assert "labels" in make(scan, path, "--overwrite", status=1).stderr
    (path / "labels").rmdir()
    make(scan, path, "--rows", ":3", "--overwrite")
    assert read_volume(path).shape[0] == 3 and [one.name for one in tmp_path.iterdir()] == ["v.zarr"]
    (path / "zarr.json").write_text("{}")
    assert "did not write" in make(scan, path, "--overwrite", status=1).stderr


def test_with_a_slash_it_is_a_folder_of_slices(scan, tmp_path):
    make(scan, f"{tmp_path}/v.zarr/", "--rows", ":2")
    make(scan, tmp_path / "v.zarr", "--rows", ":3", "--overwrite")
    assert len(list((tmp_path / "v.zarr").glob("slice_*.tif"))) == 3


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("v.tif", ["--compress", "zstd"], "--compress"),
        ("v.h5", ["--zarr-version", "0.4"], "--zarr-version"),
        ("v.h5", ["--parts", "--compress", "zstd"], "--parts"),
        ("v.zarr", ["--chunks", "2"], "--chunks"),
        ("v.zarr", ["--chunks", "1000"], "--chunks"),
        ("v.ome.tif", ["--dtype", "f16"], "--dtype"),
    ],
)
def test_what_a_format_lacks_is_refused(scan, tmp_path, name, options, says):
    assert says in make(scan, tmp_path / name, *options, status=2).stderr
    assert not list(tmp_path.iterdir())
