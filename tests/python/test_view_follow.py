"""Scans that are shown as they arrive, from another process or from Python."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import sinoray
from helpers import (
    CENTER,
    DARKS,
    DATA,
    DEGREES,
    FLATS,
    VIEWS,
    run,
    write_exchange,
    write_nxtomo,
    write_series,
    write_tiff_scan,
)
from view_client import Client, Refused
from viewing import assert_shows, eventually, finished_job, served, volume_of

RANGE = ["--range", 180]
#: What `view` and `recon` are told of the angles, and how many views are known to be planned.
WRITERS = {
    "folder": (RANGE, VIEWS),
    "folder-reserved": (["--angles", "angles.txt"], VIEWS),
    "exchange": (RANGE, VIEWS),
    "exchange-stated": ([], VIEWS),
    "exchange-reserved": ([], VIEWS),
    "nxtomo": ([], None),
    "nxtomo-planned": ([], VIEWS),
}


def arrival_of(viewer, views):
    return eventually(lambda: viewer.ask("status")["arrival"], lambda arrival: arrival["views"] >= views)


def end_of(viewer):
    return eventually(lambda: viewer.ask("status")["arrival"], lambda arrival: arrival["is_complete"])


@pytest.mark.parametrize("kind", WRITERS)
def test_only_whole_frames_are_shown_and_at_the_end_the_volume(tmp_path, backend, kind):
    angles, planned = WRITERS[kind]
    np.savetxt(tmp_path / "angles.txt", DEGREES)
    finished = write_exchange(tmp_path / "finished.h5")
    name = "scan" if kind.startswith("folder") else "scan.h5"
    plan = ["--planned", VIEWS] if angles is RANGE else []
    tolerance = 1e-3 if "cuda" in backend else 2e-6
    camera = [sys.executable, "-B", Path(__file__).with_name("slow_writer.py"), kind, tmp_path / name]
    # The viewer is there first.
    with (
        served(tmp_path, name, "--follow", *angles, *plan, *backend) as viewer,
        subprocess.Popen(camera, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer,
    ):
        for line in writer.stdout:
            views = int(line)
            arrival_of(viewer, views)
            # This gives it several looks in which to take the frame that is half written.
            time.sleep(1)
            arrival = viewer.ask("status")["arrival"]
            assert (arrival["views"], arrival["is_complete"]) == (views, False)
            if views == 0:
                with pytest.raises(Refused, match="waiting"):
                    viewer.picture("xy")
            else:
                assert arrival["planned"] == planned
                assert np.array_equal(viewer.picture("raw-sinogram", 20).values, DATA[:views, 20])
                so_far = volume_of(tmp_path, finished, "--views", f":{views}", "--center", CENTER, *backend)
                assert_shows(viewer.picture("xy", 20, {"center": CENTER}), so_far[20], tolerance)
                assert_shows(viewer.picture("yz", None, {"center": CENTER}), so_far[:, :, 25], tolerance)
                assert "middle column" in viewer.picture("xy").header["scan"]["notes"][0]
            print(file=writer.stdin, flush=True)
        assert writer.wait() == 0
        assert end_of(viewer)["views"] == VIEWS
        volume = volume_of(tmp_path, name, *angles, *backend, "--rings", "vo")
        assert_shows(viewer.picture("xy", 7, {"rings": "vo"}), volume[7], tolerance)
        assert_shows(viewer.picture("xz", None, {"rings": "vo"}), volume[:, 25], tolerance)
        assert "panicked" not in viewer.stderr()


def test_options_count_the_planned_views_and_the_volume_waits_for_them(tmp_path):
    folder = write_tiff_scan(tmp_path / "scan")
    for view in range(26, VIEWS + 1):
        (folder / f"p_{view}.tif").unlink()
    np.savetxt(tmp_path / "shifts.txt", np.linspace(0, 1, VIEWS))
    options = ["--shifts", "shifts.txt", "--center", CENTER, "--backend", "cpu"]
    with served(tmp_path, "scan", "--follow", *RANGE, "--planned", VIEWS, *options) as viewer:
        arrival_of(viewer, 25)
        chosen = {"views": "2:-2", "skip-views": "3,30"}
        finished = write_exchange(tmp_path / "finished.h5")
        expected = volume_of(tmp_path, finished, *options, "--views", "2:25", "--skip-views", 3)
        assert_shows(viewer.picture("xy", 9, chosen), expected[9])
        with pytest.raises(Refused, match="only 25 of the 40 views"):
            viewer.ask("volume", {"settings": viewer.changed({"output": "v.npy"})})
        write_series(folder, "p_{}.tif", DATA[25:], first=26)
        generation = end_of(viewer)["generation"]

        # Flats that follow the last view change the picture, as they do the volume.
        write_series(folder, "flat_after_{}.tif", FLATS // 10 * 9)
        eventually(lambda: viewer.ask("status")["arrival"]["generation"] > generation)
        volume = volume_of(tmp_path, "scan", *RANGE, *options)
        eventually(lambda: np.abs(viewer.picture("xy", 9).values - volume[9]).max() < 1e-5)
        viewer.ask("volume", {"settings": viewer.changed({"output": "v.npy"})})
        assert finished_job(viewer)["state"] == "done"
        assert np.array_equal(np.load(tmp_path / "v.npy"), volume)


def test_a_scan_that_was_cut_short_keeps_its_angles_and_gives_a_volume(tmp_path):
    options = ["--center", CENTER, "--backend", "cpu"]
    expected = volume_of(tmp_path, write_exchange(tmp_path / "finished.h5"), *options, "--views", ":30")
    write_exchange(tmp_path / "short.h5", DATA[:30], degrees=None)
    write_exchange(tmp_path / "reserved.h5", np.concatenate([DATA[:30], 0 * DATA[30:]]))
    for name, plan in {"short.h5": [*RANGE, "--planned", VIEWS], "reserved.h5": []}.items():
        with served(tmp_path, name, "--follow", *plan, *options) as viewer:
            arrival = arrival_of(viewer, 30)
            assert (arrival["planned"], arrival["is_complete"]) == (VIEWS, False)
            assert "closed" in arrival["waiting_for"]
            viewer.ask("volume", {"settings": viewer.changed({"output": f"{name}.npy", "views": ":30"})})
            assert finished_job(viewer)["state"] == "done"
            assert_shows(viewer.picture("xy", 4), expected[4])
            assert np.allclose(np.load(tmp_path / f"{name}.npy"), expected, atol=1e-6)


def test_no_command_or_configuration_spreads_a_short_scan_over_the_range(tmp_path):
    write_exchange(tmp_path / "short.h5", DATA[:30], degrees=None)
    with served(tmp_path, "short.h5", "--follow", *RANGE, "--planned", VIEWS, "--backend", "cpu") as viewer:
        arrival_of(viewer, 30)
        cut_short = {"settings": viewer.changed({"views": ":30"})}
        for route, request in [("command", cut_short), ("config", cut_short | {"path": "short.toml"})]:
            with pytest.raises(Refused, match=f"only 30 of the {VIEWS} views have arrived, and recon"):
                viewer.ask(route, request)
        assert not (tmp_path / "short.toml").exists()
        # This one is for the scan once it has ended.
        assert "--range 180" in viewer.ask("command", {"settings": viewer.settings})["command"]


def test_a_lost_frame_is_named_and_can_be_left_out(tmp_path):
    folder = write_tiff_scan(tmp_path / "scan")
    tifffile.imwrite(folder / "p_11.tif", 0 * DATA[10])
    (folder / "p_31.tif").write_bytes(b"II*\0")
    with served(tmp_path, "scan", "--follow", *RANGE, "--planned", VIEWS, "--backend", "cpu") as viewer:
        reason = lambda: viewer.ask("status")["arrival"]["waiting_for"] or ""  # noqa: E731
        eventually(lambda: "view 10 is blank" in reason())
        viewer.picture("xy", 4, {"skip-views": 10})
        eventually(lambda: "p_31.tif is not whole" in reason())
        (folder / "p_31.tif").unlink()
        end_of(viewer)
        expected = volume_of(tmp_path, "scan", *RANGE, "--backend", "cpu", "--skip-views", 10)
        assert_shows(viewer.picture("xy", 4, {"skip-views": 10}), expected[4])


def test_darks_of_mostly_zeros_count_and_a_half_written_flat_does_not(tmp_path):
    folder = write_tiff_scan(tmp_path / "scan")
    sparse = 0 * DARKS
    sparse[1, 4, 20] = 9000
    write_series(folder, "dark_{}.tif", sparse)
    expected = volume_of(tmp_path, "scan", *RANGE, "--backend", "cpu")
    tifffile.imwrite(folder / "flat_3.tif", np.concatenate([FLATS[0, :10] // 2, 0 * FLATS[0, 10:]]))
    with served(tmp_path, "scan", "--follow", *RANGE, "--planned", VIEWS, "--backend", "cpu") as viewer:
        assert not arrival_of(viewer, VIEWS)["is_complete"]
        assert_shows(viewer.picture("xy", 4), expected[4])


def test_a_view_waits_for_its_angle(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w", libver="latest") as file:
        file["exchange/data_white"] = FLATS
        file.create_dataset("exchange/data", data=DATA[:30], chunks=(1, *DATA.shape[1:]))
        theta = file.create_dataset("exchange/theta", data=np.zeros(VIEWS), chunks=(8,))
        theta.attrs["units"] = "degrees"
        file.swmr_mode = True
        with served(tmp_path, "scan.h5", "--follow", "--backend", "cpu") as viewer:
            assert "no angles" in arrival_of(viewer, 1)["waiting_for"]
            theta[:20] = DEGREES[:20]
            theta.flush()
            assert arrival_of(viewer, 20)["views"] == 20


def test_a_detector_with_a_blank_edge_is_followed(tmp_path):
    folder = tmp_path / "scan"
    for name, frames in {"flat": FLATS, "dark": 0 * DARKS, "p": DATA}.items():
        write_series(folder, name + "_{}.tif", np.pad(frames, ((0, 0), (1, 1), (0, 0))))
    with served(tmp_path, "scan", "--follow", *RANGE, "--planned", VIEWS, "--backend", "cpu") as viewer:
        eventually(lambda: viewer.ask("status")["arrival"]["is_complete"], seconds=20)
        assert_shows(viewer.picture("xy", 5), volume_of(tmp_path, "scan", *RANGE, "--backend", "cpu")[5])


def test_a_scanners_file_says_how_many_views_will_come(tmp_path):
    lines = {"Name": "part", "SrcToObject": 80, "SrcToDetector": 160, "DetectorPixelSizeX": 0.2}
    lines |= {"AngularStep": 9, "Projections": VIEWS, "WhiteLevel": 30000}
    text = "[XTekCT]\n" + "".join(f"{key}={value}\n" for key, value in lines.items())
    (tmp_path / "part.xtekct").write_text(text)
    write_series(tmp_path, "part_{:04}.tif", DATA[:12], first=1)
    (tmp_path / "part_0013.tif").write_bytes(b"II*\0")
    with served(tmp_path, "part.xtekct", "--follow", "--backend", "cpu") as viewer:
        assert arrival_of(viewer, 12)["planned"] == VIEWS
        assert viewer.picture("xy").header["scan"]["stated"]["beam"] == "cone"
        for view in range(12, VIEWS):
            tifffile.imwrite(tmp_path / f"part_{view + 1:04}.tif", DATA[view])
        end_of(viewer)
        assert_shows(viewer.picture("xy", 8), volume_of(tmp_path, "part.xtekct", "--backend", "cpu")[8], 1e-5)


@pytest.mark.parametrize(
    "options",
    [{"half_tomo": True}, {"beam": "cone", "source_distance": "400px"}, {"lamino": 20}, {"method": "tv"}],
)
def test_every_geometry_has_a_picture_from_its_first_view_on(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    with sinoray.view(backend="cpu", range=360, planned=VIEWS, tilt="auto", rings="vo", **options) as viewer:
        client = Client(viewer.url)
        viewer.feed(FLATS[0], "flat")
        for view, frame in enumerate(DATA[:25], 1):
            viewer.feed(frame)
            if view in (1, 2, 9, 25):
                arrival_of(client, view)
                assert np.isfinite(client.picture("xy").values).all()


def test_fed_frames_give_the_volume_of_the_same_scan_on_disk(tmp_path, monkeypatch, backend):
    monkeypatch.chdir(tmp_path)
    late_flats = FLATS // 10 * 9
    series = ((2, DARKS), (1, FLATS), (0, DATA[:15]), (1, late_flats), (0, DATA[15:]))
    scan = write_nxtomo(tmp_path / "same.nx", series)
    tolerance = 1e-3 if "cuda" in backend else 2e-6
    angles = iter(np.radians(DEGREES))
    with sinoray.view(backend=backend[1], rings="munch") as viewer:
        client = Client(viewer.url)
        buffer = np.empty_like(DATA[0], order="F")

        def detector(series):
            for key, frames in series:
                for frame in frames:
                    buffer[:] = frame
                    viewer.feed(buffer, ["projection", "flat", "dark"][key], None if key else next(angles))

        detector(series[:3])
        assert not arrival_of(client, 15)["is_complete"]
        assert np.array_equal(client.picture("raw-projection", 14).values, DATA[14])
        with pytest.raises(Refused, match="middle column"):
            client.ask("volume", {"settings": client.changed({"output": "early.npy"})})
        thread = threading.Thread(target=detector, args=[series[3:]])
        thread.start()
        thread.join()
        viewer.finish()
        volume = volume_of(tmp_path, scan, *backend, "--rings", "munch")
        assert client.ask("status")["arrival"]["is_complete"]
        assert_shows(client.picture("xy", 11), volume[11], tolerance)
        assert " SCAN " in client.ask("command", {"settings": client.settings})["command"]
        client.ask("volume", {"settings": client.changed({"output": "fed.npy"})})
        assert finished_job(client)["state"] == "done"
        assert_shows(client.picture("xz"), np.load("fed.npy")[:, 25], tolerance)

        viewer.feed(np.ones((4, 6), ">f4"), angle=0.0)
        eventually(lambda: client.ask("status")["arrival"]["views"] == 1)
        assert client.picture("raw-projection").values.shape == (4, 6)
    with pytest.raises(ConnectionError):
        client.ask("status")
    assert {path.name.split(".")[0] for path in tmp_path.iterdir()} == {"same", "expected", "fed"}


def test_a_wrong_frame_is_refused_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sinoray.view(backend="cpu", dark_value=100) as viewer:
        viewer.feed(FLATS.mean(0), "flat")
        viewer.feed(DATA[0], angle=0)
        for arguments, says in [
            ((DATA[1],), "angle"),
            ((DATA[1], "projection", np.nan), "finite"),
            ((DATA[1, 1:], "dark"), "shape"),
            ((DATA[1].astype("f4"), "projection", 1), "u16"),
            ((DATA, "flat"), "rows × columns"),
            ((DATA[1], "white"), "kind"),
        ]:
            with pytest.raises(ValueError, match=says):
                viewer.feed(*arguments)
        viewer.feed(DATA[1], angle=1)
        viewer.finish()
        assert np.array_equal(Client(viewer.url).picture("raw-sinogram", 2).values, DATA[:2, 2])
    with pytest.raises(ValueError, match="closed"):
        viewer.feed(DATA[0], "dark")
    with (
        sinoray.view(write_exchange(tmp_path / "scan.h5")) as viewer,
        pytest.raises(ValueError, match="on disk"),
    ):
        viewer.feed(DATA[0], "dark")
    with pytest.raises(ValueError, match="planned"):
        sinoray.view(range=180)


def test_python_ends_with_a_viewer_open(tmp_path):
    run("phantom", "-o", tmp_path / "scan.h5")
    program = "import os, sinoray; print(sinoray.view('scan.h5').url, flush=True); os.fork() and os.wait()"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout.startswith("http://127.0.0.1:")) == (0, True), done.stderr
