"""FITS, EDF and MRC give the frames that astropy, fabio and mrcfile give."""

import numpy as np
import pytest

import sinoray
from helpers import CENTER, DARKS, DATA, DEGREES, FLATS, answer, run, write_series


def frames_of(path, **options):
    return sinoray.read_scan(path, layout="projections", **options).sinograms.transpose(1, 0, 2)


def samples(dtype, shape=(3, 4, 5)):
    ends = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else np.finfo("f2")
    return np.random.default_rng(0).uniform(0.9 * float(ends.min), 0.9 * float(ends.max), shape).astype(dtype)


def write_fits(path, frames):
    from astropy.io import fits

    fits.writeto(path, frames)


def write_edf(path, frame, **header):
    import fabio

    fabio.edfimage.EdfImage(frame, header).write(str(path))


def write_mrc(path, frames, voxel_size=0):
    import mrcfile

    mrcfile.write(path, frames, voxel_size=voxel_size)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
def test_fits_of_every_type(tmp_path, dtype):
    write_fits(tmp_path / "x.fits", samples(dtype))
    made = frames_of(tmp_path / "x.fits")
    assert made.dtype == dtype and np.array_equal(made, samples(dtype))


def test_fits_that_is_scaled_or_in_an_extension_or_has_a_cameras_cards(tmp_path):
    from astropy.io import fits

    image = fits.ImageHDU(samples("i2").astype("f8") / 8 + 100)
    image.scale("int16", bscale=0.125, bzero=100)
    image.header["TEMP"] = (-60.5, "in XC")
    image.header["HISTORY"] = "long " * 100
    fits.HDUList([fits.PrimaryHDU(), image]).writeto(tmp_path / "x.fit")
    expected = fits.getdata(tmp_path / "x.fit")
    (tmp_path / "x.fit").write_bytes((tmp_path / "x.fit").read_bytes().replace(b"in XC", b"in \xb0C"))
    assert np.array_equal(frames_of(tmp_path / "x.fit"), expected)
    fits.CompImageHDU(samples("i2")).writeto(tmp_path / "packed.fits")
    assert "funpack" in run("info", tmp_path / "packed.fits", status=1).stderr


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_edf_of_every_type_with_several_frames(tmp_path, dtype):
    import fabio

    first, *others = samples(dtype)
    image = fabio.edfimage.EdfImage(first)
    for frame in others:
        image.append_frame(data=frame)
    image.write(str(tmp_path / "x.edf"))
    made = frames_of(tmp_path / "x.edf")
    assert made.dtype == dtype and np.array_equal(made, samples(dtype))


def test_edf_with_the_high_byte_first_and_a_long_header(tmp_path):
    header = "{\r\nbyteorder = HighByteFirst ;\r\nDATATYPE = UnsignedLong ;\r\nDim_1 = 5 ;\r\nDim_2 = 4 ;\r\n"
    (tmp_path / "x.edf").write_bytes(f"{header:8190}}}\n".encode() + samples("u4")[0].astype(">u4").tobytes())
    assert np.array_equal(sinoray.read_scan(tmp_path / "x.edf").sinograms[0], samples("u4")[0])


@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "f2", "f4", ">i2", ">f4"])
def test_mrc_of_every_mode(tmp_path, dtype):
    import mrcfile

    with mrcfile.new(tmp_path / "x.mrc", samples(dtype)) as file:
        file.set_extended_header(np.zeros(300, "V1"))
    assert np.array_equal(frames_of(tmp_path / "x.mrc"), mrcfile.read(tmp_path / "x.mrc"))


@pytest.mark.parametrize("name", ["x.tlt", "x.rawtlt", "x.mrc.tlt"])
def test_mrc_takes_its_angle_file_and_its_pixel(tmp_path, name):
    write_mrc(tmp_path / "x.mrc", samples("f4"), voxel_size=5)
    assert "--range" in run("recon", tmp_path / "x.mrc", "-o", tmp_path / "v.npy", status=2).stderr
    (tmp_path / name).write_text(" -20.00\n   0.00\n  25.00\n")
    scan = sinoray.read_scan(tmp_path / "x.mrc")
    assert np.degrees(scan.angles) == pytest.approx([-20, 0, 25]) and scan.pixel_size_cm == pytest.approx(
        5e-8
    )


@pytest.mark.parametrize(("extension", "write"), [("fits", write_fits), ("edf", write_edf)])
def test_a_folder_of_frames_with_flats_and_darks(tmp_path, matches, extension, write):
    for prefix, frames in {"proj": DATA, "ob": FLATS, "dc": DARKS}.items():
        for number, frame in enumerate(frames):
            write(tmp_path / f"{prefix}_{number:03}.{extension}", frame)
    matches(tmp_path, "--range", 180)
    (tmp_path / f"proj_007.{extension}").write_bytes(
        (tmp_path / f"proj_007.{extension}").read_bytes()[:4000][:-1200]
    )
    assert "proj_007" in run("info", tmp_path, status=1).stderr


def esrf_scan(folder, has_motors=False, darks="dark"):
    folder.mkdir()
    settings = "TOMO_N= 40\nScanRange= 180\nREF_N= 3\nREF_ON= 40\nDARK_N= 2\n"
    settings += "PixelSize= 0.7\nDistance= 35\nEnergy= 19\n"
    (folder / "rock_2_.info").write_text(settings)
    for number, frame in enumerate([*DATA, DATA[0], DATA[20]]):
        motors = {"motor_mne": "sx somega sz", "motor_pos": f"1 {number * 4.5 + 10} 2"} if has_motors else {}
        write_edf(folder / f"rock_2_{number:04}.edf", frame, **motors)
    for view in (0, 40):
        for number, frame in enumerate(FLATS):
            write_edf(folder / f"ref{number:04}_{view:04}.edf", frame)
    write_edf(folder / f"{darks}.edf", (DARKS.mean(0) if darks == "dark" else DARKS.sum(0)).astype("f4"))
    return folder


@pytest.mark.parametrize("darks", ["dark", "darkend0000"])
def test_an_esrf_scan_needs_no_flag(tmp_path, matches, darks):
    folder = esrf_scan(tmp_path / "rock_2_", darks=darks)
    info = answer("info", folder / "rock_2_.info")
    assert (info["views"], info["flats"], info["flat_series"], info["darks"]) == (40, 6, 2, 1)
    assert [info[key] for key in ("pixel_size_cm", "distance_cm", "energy_kev")] == pytest.approx(
        [7e-5, 3.5, 19]
    )
    assert "2 files numbered from 40 on are return views" in info["notes"][0] and not info["warnings"]
    matches(folder, "--pixel-size", "none")
    for view in (0, 40):
        write_edf(folder / f"refHST{view:04}.edf", np.median(FLATS, 0).astype("f4"))
    assert answer("info", folder)["flats"] == 2
    matches(folder, "--pixel-size", "none")


def test_an_esrf_scan_has_its_motors_angles_and_names_missing_views(tmp_path):
    folder = esrf_scan(tmp_path / "scan", has_motors=True)
    (folder / "rock_2_0005.edf").unlink()
    with pytest.warns(sinoray.SinorayWarning, match="1 of the 40 views"):
        assert np.degrees(sinoray.read_scan(folder).angles) == pytest.approx(np.delete(DEGREES, 5) + 10)
    (folder / "rock_2_.info").write_text("TOMO_N= many\n")
    assert "TOMO_N" in run("info", folder, status=1).stderr


def test_absurd_and_truncated_files_are_refused(tmp_path):
    write_fits(tmp_path / "x.fits", samples("i2"))
    write_edf(tmp_path / "x.edf", samples("i2")[0])
    write_mrc(tmp_path / "x.mrc", samples("i2"))
    fits, edf, mrc = ((tmp_path / f"x.{extension}").read_bytes() for extension in ("fits", "edf", "mrc"))
    cases = [
        (fits[:2900], "truncated"),
        (fits.replace(b"NAXIS1  =" + b"5".rjust(21), b"NAXIS1  =" + (b"9" * 18).rjust(21)), "limits"),
        (fits[:80] + b"COMMENT".ljust(80) * 100000, "damaged"),
        (edf[:-9], "truncated"),
        (edf.replace(b"Dim_1 = 5", b"Dim_1 = 99999999999"), "limits"),
        (edf.replace(b"SignedShort", b"Complex"), "DataType"),
        (b"{\n" + b" " * 3_000_000, "no whole EDF header"),
        (mrc[:-9], "truncated"),
        (b"\xff\xff\xff\x7f" + mrc[4:], "limits"),
        (b"\xff\xff\xff\xff" + mrc[4:], "negative"),
    ]
    for content, says in cases:
        (tmp_path / "bad").write_bytes(content)
        options = ["-o", tmp_path / "v.npy", "--center", CENTER]
        assert says in run("recon", tmp_path / "bad", *options, status=1).stderr


def test_the_real_files(real):
    import fabio
    from astropy.io import fits

    folder = real / "esrf_edf"
    scan = sinoray.read_scan(folder / "data.edf")
    assert np.array_equal(scan.sinograms[0], fabio.open(str(folder / "data.edf")).data)
    path = real / "cil/sino_0_sum.fits"
    assert np.array_equal(sinoray.read_scan(path).sinograms[0], fits.getdata(path))
    assert abs(answer("center", path, "--values", "counts", "--range", 180)["center"] - 280) < 2


def test_fits_views_with_tiff_references(tmp_path, matches):
    for number, frame in enumerate(DATA):
        write_fits(tmp_path / f"p_{number}.fits", frame)
    write_series(tmp_path, "ob_{}.tif", FLATS)
    matches(write_series(tmp_path, "dc_{}.tif", DARKS), "--range", 180)


def test_further_images_of_a_fits_file_are_said(tmp_path):
    from astropy.io import fits

    fits.HDUList([fits.PrimaryHDU(), *map(fits.ImageHDU, DATA)]).writeto(tmp_path / "x.fits")
    assert "further images" in answer("info", tmp_path / "x.fits")["warnings"][0]
