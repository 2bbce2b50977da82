"""The files of laboratory scanners: simulated in each vendor's form, and the real ones that there are."""

import re

import h5py
import numpy as np
import olefile
import pytest
import tifffile
from scipy.ndimage import binary_fill_holes, gaussian_filter

import sinoray
from beams import SetUp, counts, grains, turn
from compound_file import write_compound_file
from helpers import answer, distance, run, write_nxtomo, write_series

BALLS = [(0.3, (1, -2, 0), 21), *grains(14, 17, 12, (2, 5))]
CONE = SetUp(turn(120), 45, 70, 36.3, 22, "cone", 130)
#: With the source 13 mm from the axis, and 52 mm from a detector whose pitch is 0.4 mm.
VOXEL_CM = 0.01
SCAN = CONE.scan(BALLS)
FRAMES, FACTOR = counts(SCAN)
MIDDLE = np.s_[8:-8, 15:-15, 15:-15]

XTEKCT = """[XTekCT]
Name=rock
InputSeparator=_
SrcToObject=13
SrcToDetector=52.0
DetectorPixelsX=70
DetectorPixelsY=45
DetectorPixelSizeX=0.4
DetectorPixelSizeY=0.4
DetectorOffsetX=0
WhiteLevel=60000.0
Projections=120
InitialAngle=0.0
AngularStep={step}
[Xrays]
XraykV=80
"""
LOG = """[System]
Scanner=SkyScan1272
Camera Pixel Size (um)=200
CameraXYRatio=1.0000
[Acquisition]
Filename Prefix=bone_
Number Of Files= 121
Number Of Rows= 45
Number Of Columns= 70
Optical Axis (line)= 22
Object to Source (mm)=13.000
Camera to Source (mm)=52.000
Image Pixel Size (um)=100.0
Depth (bits)=16
Camera binning=2x2
Rotation Step (deg)=3.000
Rotation Direction={direction}
Flat Field Correction=ON
"""


def nikon(folder, step=3.0, text=XTEKCT):
    write_series(folder, "rock_{:04}.tif", FRAMES, first=1)
    (folder / "rock.xtekct").write_text(text.format(step=step), newline="\r\n")
    return folder / "rock.xtekct"


def skyscan(folder, direction="CC", frames=FRAMES):
    frames = np.minimum(frames * (65536 / 60000), 65535).round().astype("u2")
    write_series(folder, "bone_{:08}.tif", [*frames, frames[0]])
    tifffile.imwrite(folder / "bone_arc.tif", frames[0, :9])
    (folder / "bone_.log").write_text(LOG.format(direction=direction), newline="\r\n")
    return folder / "bone_.log"


def zeiss(path, frames=FRAMES, **more):
    integers = {"NoOfImages": 120, "ImageHeight": 45, "ImageWidth": 70, "DataType": 5, "XrayGeometry": 1}
    floats = {
        "Angles": np.degrees(CONE.angles),
        "PixelSize": [100],
        "StoRADistance": [-13] * 120,
        "DtoRADistance": [39] * 120,
    }
    streams = {f"ImageInfo/{name}": np.array([value], "<u4") for name, value in integers.items()}
    streams |= {f"ImageInfo/{name}": np.array(values, "<f4") for name, values in floats.items()}
    streams |= {f"ImageData{view // 100 + 1}/Image{view + 1}": frame for view, frame in enumerate(frames)}
    streams |= {
        "ReferenceData/Image": np.full((45, 70), 6e4, "<f4"),
        "ReferenceData/DataType": np.array([10], "<u4"),
    }
    write_compound_file(path, {name: array.tobytes() for name, array in (streams | more).items()})
    return path


def nexus(path):
    flat = np.full((1, 45, 70), 60000, "u2")
    write_nxtomo(path, ((1, flat), (0, FRAMES)))
    lengths = {"source/distance": -13, "detector/distance": 39, "detector/x_pixel_size": 0.4}
    with h5py.File(path, "a") as file:
        file["entry/sample/rotation_angle"][1:] = np.degrees(CONE.angles)
        for name, length in lengths.items():
            file.create_dataset(f"entry/instrument/{name}", data=float(length)).attrs["units"] = "mm"
    return path


@pytest.fixture(scope="module")
def truth():
    return gaussian_filter(CONE.reconstruct(SCAN), 1)[MIDDLE]


@pytest.fixture
def is_right(tmp_path, truth):
    """Reconstructs with no flag, and returns what was said."""

    def check(scan, limit=0.01):
        done = run("recon", scan, "-o", tmp_path / "v.npy", "--overwrite", "--strict")
        made = np.load(tmp_path / "v.npy") * VOXEL_CM / FACTOR
        assert distance(gaussian_filter(made, 1)[MIDDLE], truth) < limit
        assert "a cone, with its source 130.0 pixels" in done.stderr
        return done.stderr

    return check


@pytest.mark.parametrize("step", [3.0, -3.0])
def test_a_nikon_scan_needs_no_flag_whichever_way_it_turns(tmp_path, is_right, step):
    is_right(nikon(tmp_path / "scan", step))


@pytest.mark.parametrize("direction", ["CC", "CW"])
def test_a_skyscan_scan_needs_no_flag_whichever_way_it_turns(tmp_path, is_right, direction):
    is_right(skyscan(tmp_path / "scan", direction))


def test_a_zeiss_scan_and_a_nexus_cone_need_no_flag(tmp_path, is_right):
    is_right(zeiss(tmp_path / "scan.txrm"))
    is_right(nexus(tmp_path / "scan.nx"))
    with olefile.OleFileIO(tmp_path / "scan.txrm") as file:
        assert file.openstream("ImageData2/Image101").read() == FRAMES[100].tobytes()


@pytest.mark.parametrize("signs", [(1, 1), (-1, -1), (1, -1), (-1, 1)])
def test_stated_shifts_are_undone_whichever_sign_they_have(tmp_path, is_right, signs):
    shifts = np.random.default_rng(0).integers(-2, 3, (120, 2))
    frames = np.round(60000 * np.exp(-FACTOR * CONE.scan(BALLS, shifts=shifts))).astype("u2").swapaxes(0, 1)
    stated = {
        f"Alignment/{axis}-Shifts": signs[i] * shifts[:, i].astype("<f4") for i, axis in enumerate("XY")
    }
    is_right(zeiss(tmp_path / "scan.txrm", frames, **stated))
    log = skyscan(tmp_path / "scan", frames=frames)
    lines = [f"{view}, {2 * x}, {2 * y}" for view, (x, y) in enumerate(shifts * signs)]
    log.with_name("bone__TS.csv").write_text("\n".join(["Thermal shift", "", "N, X, Y", *lines]))
    is_right(log)


@pytest.mark.parametrize("line", ["7, 1,50, -2,25", "7, , 1.5"])
def test_a_line_of_shifts_that_cannot_be_read_is_refused(tmp_path, line):
    log = skyscan(tmp_path)
    log.with_name("bone__TS.csv").write_text(f"N, X, Y\n0, 0, 0\n{line}\n" + "1, 0, 0\n" * 120)
    assert "line 3 is not a view" in run("info", log, status=1).stderr


def test_a_skyscan_scan_may_lack_its_first_view(tmp_path):
    log = skyscan(tmp_path)
    log.with_name("bone_00000000.tif").unlink()
    with pytest.warns(sinoray.SinorayWarning, match="1 of the 120 views"):
        assert np.allclose(np.abs(sinoray.read_scan(log).angles), CONE.angles[1:])


def test_views_that_look_binned_are_warned_of(tmp_path):
    path = nikon(tmp_path, text=XTEKCT.replace("X=70", "X=140").replace("Y=45", "Y=90"))
    with pytest.warns(sinoray.SinorayWarning, match="detector_pixel=.?0.8mm"):
        sinoray.read_scan(path)


def test_laminography_does_not_drop_a_stated_cone_unasked(tmp_path):
    call = ["recon", nikon(tmp_path), "-o", tmp_path / "v.npy", "--lamino", 20]
    assert "--beam parallel" in run(*call, status=2).stderr
    run(*call, "--beam", "parallel", "--center", 36)


def test_nikons_measured_angles_are_used(tmp_path):
    path = nikon(tmp_path)
    degrees = 3.0 * np.arange(120) + 0.2 * np.sin(np.arange(120))
    lines = [f"{view + 1}: {angle:.5f}" for view, angle in enumerate(degrees)]
    path.with_suffix(".ang").write_text("\n".join(["Proj.  Angle(deg)", *lines]))
    assert np.allclose(np.abs(np.degrees(sinoray.read_scan(path).angles)), degrees, atol=1e-4)
    path.with_suffix(".ang").write_text("\n".join(lines[:50]))
    assert "50 angles for 120 views" in run("info", path, status=1).stderr


def test_python_gives_the_commands_volume(tmp_path):
    for path in (nikon(tmp_path / "a"), nikon(tmp_path / "b", -3.0), zeiss(tmp_path / "scan.txrm")):
        sinoray.reconstruct(path, tmp_path / "v.npy", backend="cpu", overwrite=True)
        scan = sinoray.read_scan(path)
        assert (scan.beam, scan.source_distance_pixels) == ("cone", pytest.approx(130))
        assert distance(sinoray.fbp(scan, backend="cpu"), np.load(tmp_path / "v.npy")) < 1e-5
        assert abs(sinoray.find_center(scan) - CONE.center) < 0.25


def test_a_vendors_file_beside_a_series_is_used_or_named(tmp_path, is_right):
    path = nikon(tmp_path / "scan")
    assert "rock.xtekct" in is_right(path.parent)
    by_pattern = run("info", path.parent / "rock_*.tif").stdout
    assert "rock.xtekct" in by_pattern and "is not used" in by_pattern
    path.rename(path.with_suffix(".pca"))
    assert "rock.pca describes a cone beam" in run("info", path.parent).stdout


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("SrcToObject=13", "", "SrcToObject is missing"),
        ("SrcToObject=13", "SrcToObject=-4", "SrcToObject is -4"),
        ("SrcToObject=13", "SrcToObject=far", "no number"),
        ("Projections=120", "Projections=1e18", "views"),
        ("Name=rock\nInputSeparator=_", "InputSeparator=-", "views are not there"),
        ("[XTekCT]", "[Other]", "lacks the heading"),
    ],
)
def test_a_bad_settings_file_is_refused_by_its_key(tmp_path, old, new, says):
    path = nikon(tmp_path, text=XTEKCT.replace(old, new))
    assert says in run("recon", path, "-o", tmp_path / "v.npy", status=1).stderr


def test_a_missing_view_keeps_the_angles_of_the_rest(tmp_path):
    path = nikon(tmp_path)
    path.with_name("rock_0031.tif").unlink()
    with pytest.warns(sinoray.SinorayWarning, match="1 of the 120 views"):
        angles = sinoray.read_scan(path).angles
    assert np.allclose(np.abs(angles), np.delete(CONE.angles, 30))


def test_a_damaged_zeiss_file_is_refused(tmp_path):
    whole = zeiss(tmp_path / "scan.txrm").read_bytes()
    (tmp_path / "cut.txrm").write_bytes(whole[: len(whole) // 2])
    zeiss(tmp_path / "short.txrm", **{"ImageData1/Image7": FRAMES[6, :40]})
    zeiss(tmp_path / "absurd.txrm", **{"ImageInfo/NoOfImages": np.array([2**32 - 1], "<u4")})
    for name in ("cut.txrm", "short.txrm", "absurd.txrm"):
        assert name in run("recon", tmp_path / name, "-o", tmp_path / "v.npy", status=1).stderr


def test_the_real_zeiss_file_gives_its_frames(real):
    path = real / "zeiss/txrm_test_chip_tomo.txrm"
    scan = sinoray.read_scan(path)
    with olefile.OleFileIO(path) as file:
        frames = [np.frombuffer(file.openstream(f"ImageData1/Image{n}").read(), "<u2") for n in range(1, 8)]
    assert np.array_equal(scan.projections, np.reshape(frames, (7, 256, 256)))
    assert np.allclose(np.degrees(scan.angles), np.linspace(-45, 45, 7), atol=0.05)


def test_the_measured_fan_is_within_a_hundredth_of_the_organisers_slice(real, tmp_path, backend):
    lengths = [
        "--source-distance",
        "410.66mm",
        "--detector-distance",
        "553.74mm",
        "--detector-pixel",
        "0.2mm",
    ]
    views = ["--range", 360, "--endpoint", "--values", "attenuation", "--size", 512]
    found = answer(
        "recon",
        real / "htc2022_fan/sinogram.npy",
        "-o",
        tmp_path / "v.npy",
        "--beam",
        "fan",
        *lengths,
        *views,
        *backend,
    )
    assert abs(found["center"] - 279.5) < 0.25
    made = np.load(tmp_path / "v.npy")[0] * 0.02 * 410.66 / 553.74
    theirs = np.load(real / "htc2022_fan/organisers_slice.npy")
    inside = np.hypot(*np.ogrid[-255.5:256, -255.5:256]) < 255
    assert distance(gaussian_filter(made, 1.5)[inside], gaussian_filter(theirs, 1.5)[inside]) < 0.01


def test_the_real_rock_is_round(real, tmp_path, backend):
    found = answer(
        "recon", real / "cil/Sinogram_Rock_sample_3D.nxs", "-o", tmp_path / "v.npy", "--rings", "vo", *backend
    )
    # Its strong stripes pull a plain match of opposite views to 198, so each column loses its mean.
    with h5py.File(real / "cil/Sinogram_Rock_sample_3D.nxs") as file:
        sinogram = file["entry1/tomo_entry/data/data"][2]
    first, opposite = np.split(sinogram - sinogram.mean(0), 2)
    misses = {shift: np.std(first - np.roll(opposite[:, ::-1], shift, 1)) for shift in range(-12, 13)}
    assert abs(found["center"] - (399 + min(misses, key=misses.get)) / 2) < 0.5
    middle = gaussian_filter(np.load(tmp_path / "v.npy")[2], 4)
    rows, columns = np.nonzero(binary_fill_holes(middle > 0.4 * np.median(middle[110:290, 110:290])))
    far = np.hypot(rows - rows.mean(), columns - columns.mean())
    assert np.quantile(far, 0.99) < 1.05 * np.sqrt(len(rows) / np.pi)


def test_the_nikon_view_gives_its_reference_section(real, tmp_path):
    """The specimen is axisymmetric, so the one view stands for all."""
    folder = real / "nikon_cone"
    text = re.sub("AngularStep=.*", "AngularStep=6", (folder / "radiogram.xtekct").read_text())
    (tmp_path / "radiogram.xtekct").write_text(text.replace("Projections=3142", "Projections=60"))
    for view in range(1, 61):
        (tmp_path / f"radiogram_{view:04}.tif").symlink_to(folder / "radiogram.tif")
    half_section = ["--bin", 4, "--roi", "250:350,250:251"]
    found = answer("recon", tmp_path / "radiogram.xtekct", "-o", tmp_path / "v.npy", *half_section)
    assert abs(found["center"] - 986.6) < 1
    # The reference counts its slices from the bottom, and has its own grey scale.
    theirs = tifffile.imread(folder / "recon_by_external_software.tif")[::-1].astype("f4")
    theirs = np.pad(theirs, ((0, 1), (0, 0)), "edge").reshape(500, 4, 100, 4).mean((1, 3))[25:-25]
    made = np.load(tmp_path / "v.npy")[25:-25, 0]
    radii = []
    for section in (made, theirs):
        rod, air = np.median(section[:, 20:40]), np.median(section[:, -3:])
        radii.append(10 + np.clip(2 * (section[:, 10:] - air) / (rod - air) - 0.5, 0, 1).sum(1))
    assert abs(4 * np.median(radii[0]) - 369) < 4
    assert np.abs(radii[0] - radii[1]).mean() < 0.5
    assert (
        np.corrcoef(gaussian_filter(made, 1)[:, 10:].ravel(), gaussian_filter(theirs, 1)[:, 10:].ravel())[
            0, 1
        ]
        > 0.99
    )
