"""What a file says about itself is used, and so are the options that say it instead."""

import os
import resource
import subprocess
import time

import h5py
import numpy as np
import pytest
import tifffile

from helpers import (
    CENTER,
    DARKS,
    DATA,
    DEGREES,
    FLATS,
    SINORAY,
    VIEWS,
    answer,
    corrected,
    distance,
    read_record,
    run,
    write_exchange,
    write_nxtomo,
    write_series,
    write_tiff_scan,
)

DETECTOR = "entry/instrument/detector"
INSTRUMENT = "measurement/instrument"
DARK = DARKS.mean(0)
STACKS = (DATA, FLATS, DARKS)
HALF_TURN = ("--range", 180)


def with_fields(path, fields):
    with h5py.File(path, "a") as file:
        file.update(fields)
    return path


def exposed(frames, factors):
    return DARK + (frames - DARK) * np.reshape(factors, (-1, 1, 1))


def test_a_file_that_nxtomo_writes(tmp_path, matches):
    import pint
    from nxtomo import NXtomo

    units = pint.get_application_registry()
    seconds = np.r_[1, 1, 0.5, 0.5, 0.5, np.ones(VIEWS)]
    current = np.r_[0, 0, 200, 200, 200, np.linspace(200, 150, VIEWS)]
    frames = np.concatenate([DARKS, exposed(np.concatenate([FLATS, DATA]), (seconds * current / 200)[2:])])
    scan = NXtomo()
    detector = scan.instrument.detector
    detector.data = frames[:, :, ::-1]
    detector.image_key_control = np.repeat([2, 1, 0], [2, 3, VIEWS])
    detector.count_time = seconds * units.second
    detector.half_acquisition = True
    detector.set_transformation_from_lr_flipped(True)
    scan.control.data = current * units.milliampere
    scan.sample.rotation_angle = np.r_[np.zeros(5), DEGREES] * units.degree
    scan.save(str(tmp_path / "scan.nx"), "entry")
    info = answer("info", tmp_path / "scan.nx")
    assert (info["half_tomo"], info["flip"], info["exposure_range"]) == (True, "lr", [1.5, 2])
    matches(tmp_path / "scan.nx", "--half-tomo=false")


@pytest.mark.parametrize(
    ("version", "vector", "flip"),
    [(2.0, (0, 1, 0), "lr"), (2.0, (1, 0, 0), "ud"), (1.4, (0, 0, 1), "lr"), (1.4, (0, 1, 0), "ud")],
)
def test_a_half_turn_of_the_detector_is_a_flip(tmp_path, version, vector, flip):
    with h5py.File(write_nxtomo(tmp_path / "scan.nx"), "a") as file:
        file["entry"].attrs["version"] = version
        turn = file.create_dataset(f"{DETECTOR}/transformations/r", data=180)
        turn.attrs.update(transformation_type="rotation", vector=vector)
    assert answer("info", tmp_path / "scan.nx")["flip"] == flip


def test_a_flip_is_recorded_and_can_be_overridden(tmp_path):
    scan = with_fields(write_nxtomo(tmp_path / "scan.nx"), {f"{DETECTOR}/y_flipped": True})
    run("recon", scan, "-o", tmp_path / "x.npy", "--center", CENTER, "--backend", "cpu")
    assert read_record(tmp_path / "x.npy")["parameters"]["flip"] == "ud"
    assert answer("info", scan, "--flip", "none")["flip"] == "none"


def test_a_sample_that_moves_gets_a_warning(tmp_path):
    scan = with_fields(write_nxtomo(tmp_path / "scan.nx"), {"entry/sample/z_translation": np.arange(45.0)})
    assert answer("info", scan)["warning_codes"] == ["metadata-ignored"]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (lambda frames: frames[:, ::-1, ::-1], ["--flip", "both"]),
        (lambda frames: frames.swapaxes(1, 2)[:, ::-1], ["--flip", "ud", "--transpose"]),
        (lambda frames: frames[:, None], []),
        (lambda frames: frames.swapaxes(0, 1)[::-1], ["--layout", "sinograms", "--flip", "ud"]),
        (lambda frames: (2 * frames).view("i2"), ["--unsigned"]),
    ],
)
def test_frames_however_they_are_stored(tmp_path, matches, stored, options):
    matches(write_exchange(tmp_path / "scan.h5", *map(stored, STACKS)), *options)


def test_named_axes_and_matlab(tmp_path, recon, matches, expected):
    with h5py.File(write_exchange(tmp_path / "scan.h5", *(stack.T for stack in STACKS)), "a") as file:
        file["exchange/data"].attrs["axes"] = "x:y:theta"
    matches(tmp_path / "scan.h5")
    with h5py.File(tmp_path / "one.mat", "w") as file:
        file.create_dataset("sinogram", data=corrected()[0].T).attrs["MATLAB_class"] = "double"
    assert distance(recon(tmp_path / "one.mat", *HALF_TURN), expected[:1]) < 1e-5


def test_columns_and_skipped_views(tmp_path, recon):
    scan = write_exchange(tmp_path / "scan.h5")
    kept = np.delete(np.arange(VIEWS), [3, 10, 11])
    parts = (frames[..., 2:48] for frames in (DATA[kept], FLATS, DARKS))
    right = recon(write_exchange(tmp_path / "cut.h5", *parts, DEGREES[kept]), "--center", CENTER - 2)
    assert distance(recon(scan, "--columns", "2:48", "--skip-views", "3,10:12"), right) < 1e-5
    assert answer("center", scan, "--columns", "2:48")["center"] == pytest.approx(CENTER, abs=0.5)
    recon.fails(scan, "--columns", "2:51", says=["--columns", "50"], status=2)
    recon.fails(scan, "--skip-views", "40", says=["--skip-views", "40"], status=2)


def test_messages_number_views_as_the_option_that_skips_them(tmp_path, recon):
    data = DATA.copy()
    data[20], data[30] = DARKS[0], 0
    scan = write_exchange(tmp_path / "scan.h5", data)
    recon.fails(scan, "--skip-views", "2:5", says=["view 30 of 40"])
    recon(scan, "--skip-views", "2:5,30")
    assert "view 20 is without beam" in recon.stderr


def test_a_constant_dark(tmp_path, recon, exact):
    right = exact(corrected(darks=np.full(DARKS.shape, 100)))
    assert distance(recon(write_exchange(tmp_path / "scan.h5"), "--dark-value", 100), right) < 1e-5
    for darks in (None, 0 * DARKS[:1]):
        scan = write_exchange(tmp_path / "scan.h5", darks=darks)
        with_fields(scan, {"process/acquisition/dark_fields/dark_field_value": [100.0]})
        assert distance(recon(scan), right) < 1e-5


def test_flats_of_another_exposure(tmp_path, matches):
    scan = write_exchange(tmp_path / "scan.h5", flats=exposed(FLATS, 0.25))
    matches(scan, "--flat-scale", 4, "--strict")
    times = {"measurement/instrument/detector/exposure_time": 0.4}
    matches(with_fields(scan, times | {"process/acquisition/flat_fields/flat_exposure_time": 0.1}))


@pytest.mark.parametrize("name", ["flat_field_value", "value"])
def test_a_constant_flat(tmp_path, recon, exact, name):
    right = exact(corrected(flats=np.full(FLATS.shape, 30000)))
    for flats in (None, 0 * FLATS[:1]):
        scan = write_exchange(tmp_path / "scan.h5", flats=flats)
        with_fields(scan, {f"process/acquisition/flat_fields/{name}": [30000.0]})
        assert distance(recon(scan), right) < 1e-5


@pytest.mark.parametrize("name", ["flat_field_mode", "mode"])
def test_flats_of_both_ends(tmp_path, name):
    scan = write_exchange(tmp_path / "scan.h5", flats=FLATS[:2])
    assert answer("info", scan)["flat_series"] == 1
    with_fields(scan, {f"process/acquisition/flat_fields/{name}": [b"Both"]})
    assert answer("info", scan)["flat_series"] == 2


@pytest.mark.parametrize("name", ["exposure_time_flat", "brightfield_exposure_time"])
def test_the_exposure_of_flats_in_older_files(tmp_path, matches, name):
    times = {f"{INSTRUMENT}/detector/exposure_time": 0.4, f"{INSTRUMENT}/detector/{name}": 0.1}
    matches(with_fields(write_exchange(tmp_path / "scan.h5", flats=exposed(FLATS, 0.25)), times))
    same = {f"{INSTRUMENT}/detector/different_flat_exposure": [b"Same"]}
    matches(with_fields(write_exchange(tmp_path / "scan.h5"), times | same))


@pytest.mark.parametrize(
    "fields",
    [
        {"process/acquisition/rotation/start": 0, "process/acquisition/rotation/step": 4.5},
        {f"{INSTRUMENT}/acquisition/rotation_start_angle": 0, f"{INSTRUMENT}/acquisition/angular_step": 4.5},
        {f"{INSTRUMENT}/acquisition/image_theta": DEGREES},
    ],
)
def test_angles_in_place_of_theta(tmp_path, matches, fields):
    matches(with_fields(write_exchange(tmp_path / "scan.h5", degrees=None), fields))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("detection_system/resolution", "pixel_size_cm"),
        ("sample_motor_stack/detector_distance", "distance_cm"),
        ("camera/setup/camera_distance", "distance_cm"),
    ],
)
def test_lengths_wherever_a_beamline_keeps_them(tmp_path, name, key):
    with h5py.File(write_exchange(tmp_path / "scan.h5"), "a") as file:
        file.create_dataset(f"{INSTRUMENT}/{name}", data=[3.0]).attrs["units"] = "mm"
    assert answer("info", tmp_path / "scan.h5")[key] == pytest.approx(0.3)


@pytest.mark.parametrize(("stored", "is_half"), [([b"Yes"], True), ([b"No"], False), (1, True)])
def test_flip_stitch_is_half_tomo(tmp_path, stored, is_half):
    scan = with_fields(write_exchange(tmp_path / "scan.h5"), {"process/acquisition/flip_stitch": stored})
    assert answer("info", scan)["half_tomo"] == is_half


RAMP = np.linspace(0, 1, VIEWS)


@pytest.mark.parametrize(
    ("name", "harmless", "stated", "says"),
    [
        ("acquisition/scan_type", "Single", "Helical", "helical"),
        ("acquisition/sample_position_y", 0 * RAMP + 2, RAMP, "changes by 1 "),
        ("acquisition/sample_image_shift_x", 0.4 * RAMP, 3 * RAMP, "changes by 3 "),
        ("acquisition/image_exposure_time", 100 + RAMP, 100 + 100 * RAMP, "varies by 50%"),
        ("acquisition/image_is_complete", RAMP >= 0, RAMP > 0, "lack pixels"),
        ("source/current", 102 - RAMP, 100 - 20 * RAMP, "varies by 20%"),
        ("setup/interferometer/number_of_grid_steps", 1, 5, "a view of its own"),
        ("detector/binning_y", 1, 2, "square"),
    ],
)
def test_what_data_exchange_states_in_vain(tmp_path, name, harmless, stated, says):
    def info(value):
        fields = {f"{INSTRUMENT}/{name}": value, f"{INSTRUMENT}/detector/binning_x": 1}
        return answer("info", with_fields(write_exchange(tmp_path / "scan.h5"), fields))

    assert info(harmless)["warning_codes"] == []
    assert_is_not_applied(info(stated), says)


def assert_is_not_applied(info, says):
    assert info["warning_codes"] == ["metadata-ignored"] and says in info["warnings"][0], info["warnings"]


def test_a_cone_beam_is_taken_and_a_binned_camera_gets_a_warning(tmp_path):
    scan = tmp_path / "scan.h5"
    with h5py.File(write_exchange(scan), "a") as file:
        file["exchange/data"].attrs["geometry"] = "cone"
    assert answer("info", scan)["beam"] == "cone"
    assert "--source-distance" in run("recon", scan, "-o", tmp_path / "v.npy", status=2).stderr
    with h5py.File(write_exchange(scan), "a") as file:
        file.create_dataset(f"{INSTRUMENT}/detector/pixel_size", data=6.5).attrs["units"] = "um"
        file[f"{INSTRUMENT}/detector/binning_x"] = 2
    assert_is_not_applied(answer("info", scan), "binning_x is 2")


def test_what_nxtomo_states_in_vain(tmp_path):
    with h5py.File(write_nxtomo(tmp_path / "turned.nx"), "a") as file:
        turn = file.create_dataset(f"{DETECTOR}/transformations/r", data=90)
        turn.attrs.update(transformation_type="rotation", vector=(0, 0, 1))
    assert_is_not_applied(answer("info", tmp_path / "turned.nx"), "by 90°")
    with h5py.File(write_nxtomo(tmp_path / "oblong.nx"), "a") as file:
        for axis, size in {"x": 1.0, "y": 2.0}.items():
            file.create_dataset(f"{DETECTOR}/{axis}_pixel_size", data=size).attrs["units"] = "um"
    assert_is_not_applied(answer("info", tmp_path / "oblong.nx"), "square")
    times = {f"{DETECTOR}/count_time": np.r_[5, 5, np.ones(3 + VIEWS)]}
    assert_is_not_applied(answer("info", with_fields(write_nxtomo(tmp_path / "darks.nx"), times)), "darks")


def test_one_row_in_nexus_has_keys_and_angles(tmp_path, recon, expected):
    series = [(key, frames[:, 0]) for key, frames in ((2, DARKS), (1, FLATS), (0, DATA))]
    assert distance(recon(write_nxtomo(tmp_path / "keys.nx", series)), expected[:1]) < 1e-5
    # Uneven angles cannot have been guessed.
    order = np.random.default_rng(0).permutation(VIEWS)
    fields = {f"{DETECTOR}/data": corrected()[0, order], "entry/sample/rotation_angle": DEGREES[order]}
    assert distance(recon(with_fields(tmp_path / "angles.nx", fields)), expected[:1]) < 1e-5


def test_two_series_of_flats(tmp_path, matches):
    late = exposed(FLATS, 0.7)
    both = np.concatenate([FLATS, late])
    scan = write_exchange(tmp_path / "scan.h5", exposed(DATA, np.linspace(1, 0.7, VIEWS)), both)
    assert answer("info", scan)["flat_series"] == 2
    matches(with_fields(scan, {"exchange/theta_white": np.repeat([0, 180], 3)}))
    scan = write_exchange(tmp_path / "post.h5", exposed(DATA, 1 - 0.3 * (np.arange(VIEWS) + 0.5) / VIEWS))
    matches(with_fields(scan, {"exchange/data_white_post": late}))


def test_a_start_a_step_and_a_magnification_as_text(tmp_path, matches):
    with h5py.File(write_exchange(tmp_path / "scan.h5", degrees=None), "a") as file:
        file.create_group("process/acquisition/rotation").update(rotation_start=0, rotation_step=4.5)
        file.create_dataset("measurement/instrument/detector/pixel_size", data=6.5).attrs["units"] = "um"
        file["measurement/instrument/objective/magnification"] = [b"5x"]
    matches(tmp_path / "scan.h5", "--pixel-size", "none")
    assert answer("info", tmp_path / "scan.h5")["pixel_size_cm"] == pytest.approx(1.3e-4)


@pytest.mark.parametrize("storage", [{}, {"chunks": (20, 21, 50)}, {"fillvalue": 7}])
def test_a_view_that_was_never_written(tmp_path, recon, storage):
    with h5py.File(write_exchange(tmp_path / "scan.h5", None), "a") as file:
        data = file.create_dataset("exchange/data", DATA.shape, "u2", **storage)
        data[:7], data[8:] = DATA[:7], DATA[8:]
    recon.fails(tmp_path / "scan.h5", says=["view 7", "never written"])


def test_a_file_left_open_in_swmr_mode(tmp_path, matches):
    with h5py.File(tmp_path / "open.h5", "w", libver="latest") as file:
        file.update({"exchange/data_white": FLATS, "exchange/data_dark": DARKS, "exchange/theta": DEGREES})
        data = file.create_dataset("exchange/data", DATA.shape, ">u2", chunks=(1, 21, 50))
        file.swmr_mode = True
        data[:] = DATA
        data.flush()
        matches(tmp_path / "open.h5")


def test_a_virtual_dataset_of_more_files_than_can_be_open(tmp_path):
    frames = np.tile(DATA, (3, 1, 1))
    layout = h5py.VirtualLayout(frames.shape, "u2")
    for view, frame in enumerate(frames):
        with_fields(tmp_path / f"{view}.h5", {"frame": frame[None]})
        layout[view : view + 1] = h5py.VirtualSource(f"{view}.h5", "frame", frame[None].shape)
    with h5py.File(write_exchange(tmp_path / "many.h5", None, degrees=None), "a") as file:
        file.create_virtual_dataset("exchange/data", layout)
    write_exchange(tmp_path / "one.h5", frames, degrees=None)
    for name in ("many", "one"):
        options = ["-o", tmp_path / f"{name}.npy", "--range", 540, "--center", CENTER, "--backend", "cpu"]
        run(
            "recon",
            tmp_path / f"{name}.h5",
            *options,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80)),
        )
    assert np.array_equal(np.load(tmp_path / "many.npy"), np.load(tmp_path / "one.npy"))


def test_external_storage_is_an_input(tmp_path, recon, matches):
    raw = tmp_path / "raw.npy"
    np.save(raw, DATA)
    with h5py.File(write_exchange(tmp_path / "scan.h5", None), "a") as file:
        file.create_dataset("exchange/data", DATA.shape, "u2", external=[(str(raw), 128, DATA.nbytes)])
    matches(tmp_path / "scan.h5")
    run("recon", tmp_path / "scan.h5", "-o", raw, "--overwrite", status=1)
    assert np.array_equal(np.load(raw), DATA)
    os.truncate(raw, 9000)
    recon.fails(tmp_path / "scan.h5", says=["raw.npy", "truncated"])


def test_a_file_that_becomes_shorter_during_the_run(tmp_path):
    scan = write_exchange(tmp_path / "scan.h5", np.ones((100, 400, 64), "f4"), None, None, None)
    command = [SINORAY, "recon", scan, "-o", tmp_path / "x.npy", "--range", "180", "--center", "32"]
    slowly = ["--backend", "cpu", "--memory", "2M", "--threads", "1"]
    process = subprocess.Popen(command + slowly, stderr=subprocess.PIPE, text=True)
    while not (tmp_path / "x.npy.partial").exists() and process.poll() is None:
        time.sleep(0.001)
    os.truncate(scan, 5_000_000)
    assert "has become shorter" in process.communicate()[1] and process.returncode == 1


def test_a_dataset_in_a_folder_with_brackets(tmp_path, matches):
    (tmp_path / "s[1]").mkdir()
    flats = write_exchange(tmp_path / "s[1]/flats.h5")
    matches(write_exchange(tmp_path / "scan.h5", flats=None), "--flats", f"{flats}::/exchange/data_white")


def test_time_stamps_in_names_are_no_gaps(tmp_path, recon, matches):
    write_series(tmp_path / "scan", "dark_{}.tif", DARKS)
    folder = write_series(tmp_path / "scan", "flat_{}.tif", FLATS)
    for view, frame in enumerate(DATA):
        tifffile.imwrite(folder / f"p_{1_700_000_000 + view + view // 9}.tif", frame)
    matches(folder, *HALF_TURN)
    assert "warning" not in recon.stderr


def test_angle_tables(tmp_path, recon, matches):
    scan = write_exchange(tmp_path / "scan.h5", degrees=None)
    table = tmp_path / "angles.csv"
    rows = "".join(f"p{view}.tif,{2 * angle},{angle}\n" for view, angle in enumerate(DEGREES))
    table.write_text("file,set,read (deg)\n" + rows)
    for column in ("read", 2):
        matches(scan, "--angles", table, "--angle-column", column)
    table.write_text("file,set,angle\np.tif,1,n/a\n" + rows)
    recon.fails(scan, "--angles", table, says=["line 2"])
    table.write_text("Views,Frames,Time\n40,1,500\nfile,set,angle\n" + rows)
    matches(scan, "--angles", table)


@pytest.mark.parametrize("pattern", ["s_{:.3f}deg.tif", "s_{:08.4f}.tif", "s_{:g}.tif"])
@pytest.mark.parametrize("step", [0.25, 0.997])
def test_files_named_by_a_decimal_angle(tmp_path, recon, matches, pattern, step):
    write_series(tmp_path / "scan", "dark_{}.tif", DARKS)
    folder = write_series(tmp_path / "scan", "flat_{}.tif", FLATS)
    for view, frame in enumerate(DATA):
        tifffile.imwrite(folder / pattern.format((view - 5) * step), frame)
    matches(folder, *HALF_TURN)
    assert "warning" not in recon.stderr


@pytest.mark.parametrize("missing", [range(5), range(1, 32, 2)])
def test_views_keep_their_angles_whichever_files_are_missing(tmp_path, recon, missing):
    write_series(tmp_path / "scan", "dark_{}.tif", DARKS)
    write_series(tmp_path / "scan", "flat_{}.tif", FLATS)
    folder = write_series(tmp_path / "scan", "p_{}.tif", DATA)
    right = recon(folder, *HALF_TURN, "--skip-views", ",".join(map(str, missing)))
    for view in missing:
        (folder / f"p_{view}.tif").unlink()
    assert np.array_equal(recon(folder, *HALF_TURN), right) and "missing" in recon.stderr


def test_a_file_with_two_pages_among_single_ones(tmp_path, recon):
    folder = write_tiff_scan(tmp_path / "scan")
    tifffile.imwrite(folder / "p_7.tif", DATA[6:8])
    recon.fails(folder, *HALF_TURN, says=["p_7.tif", "2 pages"])


def test_unusual_tiff_files(tmp_path, recon, matches):
    path = tmp_path / "stack.tif"
    for options in ({}, {"imagej": True, "metadata": {"unit": "Xm"}}):
        tifffile.imwrite(path, corrected().astype("f4"), truncate=True, photometric="minisblack", **options)
        # This gives it a unit in Latin-1, and another tag in place of the photometric one.
        stored = path.read_bytes().replace(b"unit=Xm", b"unit=\xb5m", 1)
        path.write_bytes(stored.replace(b"\x06\x01\x03\x00", b"\x07\x01\x03\x00", 1))
        matches(path, *HALF_TURN, "--layout", "sinograms")
    made = []
    for bits in (12, 16):
        tifffile.imwrite(path, DATA[:, 0, :49] // 16, bitspersample=bits)
        made.append(recon(path, *HALF_TURN, "--values", "counts"))
    assert np.array_equal(*made)
