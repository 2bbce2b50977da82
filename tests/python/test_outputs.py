import json

import h5py
import numpy as np
import pytest
import tifffile

from helpers import CENTER, ROOT, answer, distance, run, write_exchange

OUTPUTS = ["x.npy", "x.tif", "x.h5", "x/"]


def load(path):
    """The values and the record of a volume, as NumPy, tifffile and h5py read them."""
    if path.is_dir():
        volume = np.stack([tifffile.imread(one) for one in sorted(path.glob("slice_*.tif"))])
        return volume, json.loads((path / "sinoray.json").read_text())
    if path.suffix == ".npy":
        return np.load(path), json.loads(path.with_name(path.name + ".json").read_text())
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            assert np.array_equal(file.pages[-1].asarray(), file.asarray()[-1])
            return file.asarray(), json.loads(file.pages[0].description)
    with h5py.File(path) as file:
        group = file[file.attrs["default"]]["reconstruction"]
        assert (group.attrs["NX_class"], group.attrs["signal"]) == ("NXdata", "data")
        assert tuple(len(group[axis]) for axis in group.attrs["axes"]) == group["data"].shape
        record = json.loads(file["entry/sinoray/parameters/data"][()])
        assert group["data"].attrs["units"] == record["unit"]
        return group["data"][()], record


@pytest.mark.parametrize("dtype", ["f32", "f16", "u16", "u8"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_every_format_and_type(tmp_path, expected, name, dtype):
    scan = write_exchange(tmp_path / 'sc"an é\n.h5')
    options = ["--center", CENTER, "--dtype", dtype, "--pixel-size", "2mm", "--backend", "cpu"]
    result = answer("recon", scan, "-o", f"{tmp_path}/new/{name}", *options)
    volume, record = load(tmp_path / "new" / name)
    assert volume.dtype == {"f32": "f4", "f16": "f2", "u16": "u2", "u8": "u1"}[dtype]
    assert (record["unit"], record["voxel_size_cm"], record["version"]) == (
        "1/cm",
        0.2,
        run("--version").stdout.split()[1],
    )
    assert record["parameters"]["center"] == CENTER and record["run"]["input"] == str(scan)
    assert record["window"] == result["window"] and record["format_version"] == 1
    if record["window"]:
        low, high = record["window"]
        step = (high - low) / np.iinfo(volume.dtype).max
        assert np.abs(low + step * volume - expected / 0.2).max() <= 0.5 * step + 1e-6
        assert np.ptp(volume) > 0.7 * np.iinfo(volume.dtype).max
    else:
        assert distance(volume, expected / 0.2) < {"f32": 1e-5, "f16": 5e-4}[dtype]
    assert {path.name for path in (tmp_path / "new").iterdir()} <= {name.strip("/"), "x.npy.json"}


@pytest.mark.parametrize("name", OUTPUTS)
def test_one_pixel_of_one_slice_is_still_three_dimensional(tmp_path, name):
    options = ["--center", CENTER, "--rows", 3, "--size", 1, "--dtype", "u8", "--window", "0:0.01"]
    result = answer("recon", write_exchange(tmp_path / "scan.h5"), "-o", f"{tmp_path}/{name}", *options)
    assert load(tmp_path / name)[0].tolist() == [[[255]]] and result["clamped"] == 1


def test_a_folder_is_numbered_by_detector_row_and_knows_its_scale(tmp_path):
    options = ["--center", CENTER, "--rows", "4::8", "--pixel-size", "1.3um"]
    run("recon", write_exchange(tmp_path / "scan.h5"), "-o", tmp_path / "x", *options)
    assert sorted(path.name for path in (tmp_path / "x").glob("*.tif")) == [
        f"slice_{row:05}.tif" for row in (4, 12, 20)
    ]
    with tifffile.TiffFile(tmp_path / "x/slice_00012.tif") as file:
        assert file.pages[0].resolution[0] == pytest.approx(1e4 / 1.3) and file.pages[0].resolutionunit == 3
        assert json.loads(file.pages[0].description)["unit"] == "1/cm"


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_phantom_in_each_format_reconstructs_to_its_density(tmp_path, recon, name):
    made = answer(
        "phantom", "-o", f"{tmp_path}/{name}", "--views", 200, "--width", 101, "--rows", 3, "--center", 47
    )
    options = ["--range", 180, "--center", 47] + (["--layout", "sinograms"] if name == "x.tif" else [])
    assert np.median(recon(tmp_path / name, *options)[:, 30:70, 30:70]) == pytest.approx(
        made["density"], rel=0.01
    )
    run("phantom", "-o", f"{tmp_path}/{name}", status=1)


@pytest.mark.parametrize("name", ["volume.npy", "volume.tif", "volume.h5", "volume"])
def test_outputs_whose_records_predate_the_cleaning_steps_are_complete_already(tmp_path, name):
    """Their records have no `rings`, which counts as none."""
    command = ["recon", ROOT / "data/beads.h5", "--center", 98.3, "--size", 8, "--rows", "1:3", "-o"]
    run(*command, tmp_path / "fresh.npy", "--backend", "cpu")
    fresh, new_record = load(tmp_path / "fresh.npy")
    volume, old_record = load(ROOT / "data/format-1" / name)
    assert "rings" not in old_record["parameters"] and distance(volume, fresh) < 1e-5

    # The time that beads.h5 had is not known, so the copies get the fingerprint of this checkout's.
    old, new = (record["input_fingerprint"].encode() for record in (old_record, new_record))
    copies = {}
    for path in ROOT.glob("data/format-1/volume*"):
        for file in path.iterdir() if path.is_dir() else [path]:
            copy = tmp_path / file.relative_to(path.parent)
            copies[copy] = file.read_bytes().replace(old, new)
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(copies[copy])

    assert "complete already" in run(*command, tmp_path / name, "--resume").stderr
    assert all(copy.read_bytes() == contents for copy, contents in copies.items())
