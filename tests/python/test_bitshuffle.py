"""Bitshuffle with LZ4 is read block by block, straight from the file, however that lists its chunks."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from helpers import DATA, run, write_exchange

FRAME = (1, *DATA.shape[1:])


def slices(scan, *options, is_direct=True):
    """Any compressed scan that is not read directly says that it is unpacked, since the memory is small."""
    output = scan.with_suffix(".npy")
    small = ["--size", 8, "--center", 5, "--backend", "cpu", "--range", 180, "--values", "counts"]
    said = run("recon", scan, "-o", output, "--overwrite", *small, *options).stderr
    assert ("unpack" not in said) == is_direct, said
    return np.load(output)


def noise(shape, dtype="u2"):
    return np.random.default_rng(0).integers(100, 250, shape).astype(dtype)


def write(path, frames, file_options=None, members=0, **storage):
    with h5py.File(path, "w", **(file_options or {})) as file:
        group = file.create_group("exchange", track_order=members % 2 == 1)
        data = group.create_dataset("data", data=frames, **storage)
        for index in range(members):
            group[f"{'az'[index % 2]}{index}"] = index
            data.attrs[f"note{index % 20}"] = np.arange(index % 20)
        group["data_white"] = np.full((1, *frames.shape[1:]), 255, "u1")
    return path


def assert_same_slices(tmp_path, frames, *options, is_direct=True, **storage):
    options = ["--memory", max(frames.nbytes, 100_000), *options]
    right = slices(write(tmp_path / "plain.h5", frames), *options)
    made = slices(write(tmp_path / "packed.h5", frames, **storage), *options, is_direct=is_direct)
    assert np.allclose(made, right, 0, 1e-6 * np.abs(right).max())


@pytest.mark.parametrize("members", [0, 300, 301])
@pytest.mark.parametrize(
    ("version", "frames"), [("earliest", 5000), ("latest", 700), ("latest", 2500), ("growing", 2500)]
)
def test_every_kind_of_group_and_of_index(tmp_path, version, frames, members):
    storage = {"maxshape": (None, 40, 11)} if version == "growing" else {}
    file_options = {"libver": "earliest" if version == "earliest" else "latest"}
    storage |= {"chunks": (1, 40, 11), "members": members, "file_options": file_options}
    assert_same_slices(tmp_path, noise((frames, 40, 11)), **storage, **hdf5plugin.Bitshuffle())


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", ">f4", "<f8"])
@pytest.mark.parametrize(("chunks", "block"), [((1, 83, 101), 0), ((7, 30, 101), 128), ((1, 83, 101), 8)])
def test_rows_that_begin_and_end_within_blocks(tmp_path, dtype, chunks, block):
    for rows in (":", "80:2:-7"):
        storage = {"chunks": chunks, **hdf5plugin.Bitshuffle(block)}
        assert_same_slices(tmp_path, noise((30, 83, 101), dtype), "--rows", rows, **storage)


@pytest.mark.parametrize(
    "storage",
    [
        {"chunks": (1, 400, 50), **hdf5plugin.Bitshuffle()},
        {"chunks": (1, 400, 100), **hdf5plugin.Bitshuffle(40_000)},
        {"chunks": (1, 400, 100), **hdf5plugin.Bitshuffle(cname="zstd")},
        {"chunks": (1, 400, 100), **hdf5plugin.Bitshuffle(), "fletcher32": True},
        {"chunks": (1, 400, 100), **hdf5plugin.Bitshuffle(), "file_options": {"userblock_size": 512}},
    ],
)
def test_unusual_storage_is_unpacked(tmp_path, storage):
    assert_same_slices(tmp_path, noise((20, 400, 100)), is_direct=False, **storage)


@pytest.mark.parametrize("last", [hdf5plugin.Bitshuffle(), {}, {"compression": "gzip"}])
def test_the_sources_of_a_virtual_dataset(tmp_path, last):
    frames = noise((30, 83, 101))
    layout = h5py.VirtualLayout(frames.shape, "u2")
    for index, storage in enumerate([hdf5plugin.Bitshuffle(), hdf5plugin.Bitshuffle(), last]):
        own = slice(10 * index, 10 * index + 10)
        padded = np.concatenate([frames[:2], frames[own]])
        write(tmp_path / f"{index}.h5", padded, chunks=(1, 83, 101), **storage)
        layout[own] = h5py.VirtualSource(f"{index}.h5", "exchange/data", padded.shape)[2:]
    right = slices(write(tmp_path / "scan.h5", frames), "--memory", frames.nbytes)
    with h5py.File(tmp_path / "scan.h5", "a") as file:
        del file["exchange/data"]
        file.create_virtual_dataset("exchange/data", layout)
    made = slices(tmp_path / "scan.h5", "--memory", frames.nbytes, is_direct="gzip" not in last.values())
    assert np.allclose(made, right, 0, 1e-6 * np.abs(right).max())


def rewritten(path, change, skipped_filters=0):
    with h5py.File(write_exchange(path, chunks=FRAME, **hdf5plugin.Bitshuffle(256)), "a") as file:
        data = file["exchange/data"]
        data.id.write_direct_chunk(
            (9, 0, 0), change(data.id.read_direct_chunk((9, 0, 0))[1]), skipped_filters
        )
    return path


def test_a_chunk_without_its_filter(tmp_path, matches):
    matches(rewritten(tmp_path / "scan.h5", lambda _: DATA[9].tobytes(), skipped_filters=1))


@pytest.mark.parametrize(
    "change",
    [
        lambda chunk: chunk[:-40],
        lambda chunk: chunk[:7],
        lambda chunk: b"\1" + chunk[1:],
        lambda chunk: chunk[:8] + bytes(4) + chunk[12:],
        lambda chunk: chunk[:12] + b"\xff" * 4 + chunk[16:],
        lambda chunk: chunk[:16] + b"\xff" * 100 + chunk[116:],
    ],
)
def test_a_damaged_chunk_is_named(tmp_path, recon, change):
    recon.fails(rewritten(tmp_path / "scan.h5", change), says=["/exchange/data", "damaged at frame 9"])


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_a_chunk_that_was_never_written(tmp_path, recon, matches, version):
    with h5py.File(write_exchange(tmp_path / "scan.h5", None), "a", libver=version) as file:
        data = file.create_dataset("exchange/data", DATA.shape, "u2", chunks=FRAME, **hdf5plugin.Bitshuffle())
        data[:7], data[8:] = DATA[:7], DATA[8:]
    recon.fails(tmp_path / "scan.h5", says=["no data for frame 7"])
