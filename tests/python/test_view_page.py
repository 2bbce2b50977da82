"""The page of `sinoray view`, in a headless Chromium."""

import contextlib
import re
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import sinoray
from helpers import DARKS, DATA, DEGREES, FLATS, read_record, run, write_exchange
from viewing import eventually, served, volume_of

CPU = ["--backend", "cpu"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "beads.h5"
    shape = ["--views", 200, "--width", 128, "--rows", 24, "--center", 65.3]
    run("phantom", "-o", path, *shape, "--photons", 30000, "--stripes", 0.08)
    return path


@contextlib.contextmanager
def opened(browser, url):
    """Fails if the page has an error of its own, or asks for anything from elsewhere."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport={"width": 1366, "height": 768}, permissions=permissions) as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        faults = []
        own = url.split("?")[0]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: own not in request.url and faults.append(request.url))
        page.goto(url)
        yield settled(page)
        assert faults == []


@pytest.fixture
def viewer(scan, tmp_path):
    with served(tmp_path, scan, *CPU, "--pixel-size", "2um") as viewer:
        yield viewer


@pytest.fixture
def page(browser, viewer):
    with opened(browser, viewer.url) as page:
        yield page


@pytest.fixture
def volume(scan, tmp_path):
    return lambda *options: volume_of(tmp_path, scan, *CPU, "--pixel-size", "2um", *options)


def settled(page):
    page.locator(".pane.main[aria-busy]").wait_for()
    page.locator(".pane:not([hidden])[aria-busy=true]").first.wait_for(state="detached")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    settled(page)


def enter(page, option, text):
    page.fill(f"#option-{option}", str(text))
    press(page, "Enter", "Escape")


def readout(page):
    """The value, and the number along each axis."""
    text = page.inner_text("#readout")
    return float(text.split()[0]), {
        axis: int(index) for axis, index in re.findall(r"\b([a-z]+) (\d+)(?= |$)", text)
    }


def assert_reads(page, volume):
    value, at = readout(page)
    assert value == pytest.approx(
        float(volume[at["z"], at["y"], at["x"]]), abs=2e-4 * float(np.abs(volume).max())
    )
    return at


def saved_picture(page):
    with page.expect_download() as download:
        page.keyboard.press("i")
    return np.asarray(Image.open(download.value.path()).convert("L")).astype(
        int
    ), download.value.suggested_filename


def test_the_planes_are_linked_and_tell_the_value_under_the_pointer(page, volume):
    expected = volume()
    box = page.locator("#pane-xy canvas").bounding_box()
    page.mouse.click(box["x"] + 0.3 * box["width"], box["y"] + 0.7 * box["height"])
    at = assert_reads(settled(page), expected)
    assert at["x"] < 50 < 80 < at["y"]
    assert page.inner_text("#pane-xz .place") == f"y {at['y']} / 127"
    assert page.inner_text("#pane-yz .place") == f"x {at['x']} / 127"

    # Zooming keeps the voxel under the pointer, and a drag takes it along.
    page.mouse.wheel(0, -600)
    page.mouse.down()
    page.mouse.up()
    assert assert_reads(settled(page), expected) == at
    page.mouse.move(box["x"] + 0.3 * box["width"] + 100, box["y"] + 0.7 * box["height"])
    beside = assert_reads(page, expected)
    assert 3 <= beside["x"] - at["x"] <= 7
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 0.2 * box["height"], steps=3)
    page.mouse.up()
    eventually(lambda: readout(page)[1] == beside)

    page.hover(
        "#pane-yz canvas",
        position={"x": 100, "y": page.locator("#pane-yz canvas").bounding_box()["height"] / 2},
    )
    assert assert_reads(page, expected)["x"] == at["x"]


def test_the_keyboard_does_what_the_pointer_does(page, volume):
    press(page, "ArrowRight", "ArrowRight", "ArrowUp", ".", "PageUp")
    assert assert_reads(page, volume()) == {"x": 66, "y": 63, "z": 3}
    center = float(page.get_attribute("#option-center", "placeholder"))
    press(page, "]", "]", "{", "2", "ArrowDown")
    assert float(page.input_value("#option-center")) == pytest.approx(center - 1.5)
    assert page.get_attribute(".pane.main", "id") == "pane-xz"
    assert assert_reads(page, volume("--center", center - 1.5)) == {"x": 66, "y": 63, "z": 4}
    press(page, "l")
    assert "over 254 µm" in page.get_attribute("#profile-plot", "aria-label")
    press(page, "l", "l", "?")
    assert page.is_hidden("#profile")
    assert page.is_visible("#keys-dialog")


def test_projections_and_sinograms_are_shown_raw_and_corrected(page, scan):
    with h5py.File(scan) as file:
        data, flats, darks = (file[f"exchange/{name}"][()] for name in ("data", "data_white", "data_dark"))
    press(page, ".", "v")
    counts, at = readout(page)
    assert (at, counts) == ({"column": 64, "row": 13, "view": 100}, data[100, 13, 64])
    assert "90°" in page.inner_text("#pane-projection .place")
    press(page, "v", "2")
    dark = darks[:, 13, 64].mean()
    expected = -np.log((counts - dark) / (np.median(flats[:, 13, 64]) - dark))
    assert readout(page) == (pytest.approx(expected, abs=1e-3), at)


def test_the_window_needs_no_request_and_the_saved_picture_has_it(page, volume):
    page.get_by_role("button", name="Apply rings").wait_for()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    box = page.locator("#histogram").bounding_box()
    before = float(page.input_value("#window-low"))
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + 30, box["y"] + 20)
    page.mouse.up()
    assert float(page.input_value("#window-low")) > before
    for end, value in {"low": 20, "high": 120}.items():
        page.fill(f"#window-{end}", str(value))
        press(page, "Enter", "Escape")
    picture, name = saved_picture(page)
    assert name == "beads_xy_12.png"
    expected = np.clip((volume()[12] - 20) / 100 * 255, 0, 255)
    # The scale bar is at the bottom.
    assert np.abs(picture - expected)[:90].max() <= 1
    assert (picture[114:117, 14:30] == 255).all()
    assert not any(url.endswith("picture") for url in requests)


def test_the_slice_follows_a_drag_and_ends_at_its_last_value(page, volume):
    box = page.get_by_label("Centre slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 9, steps=30)
    center = page.input_value("#option-center")
    assert float(center) > 70
    assert_reads(settled(page), volume("--center", center))
    page.mouse.up()
    assert page.input_value("#option-center") == center


def test_a_slow_picture_is_preceded_by_a_coarse_one(browser, tmp_path):
    run("phantom", "-o", tmp_path / "wide.h5", "--views", 400, "--width", 512, "--rows", 8)
    with served(tmp_path, "wide.h5", *CPU) as viewer, opened(browser, viewer.url) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.post_data_json or {}))
        page.select_option("#option-method", "cgls")
        settled(page)
        assert [request["coarseness"] for request in asked if "cut" in request] == [8, 1]
        assert page.inner_text("#pane-xy .state") == ""
        page.locator("#pane-xz").get_by_role("button", name="Make it").click()
        settled(page)
        assert {request["cut"] for request in asked if "cut" in request} == {"xy", "xz"}


def test_a_finding_is_applied_and_compared_with_the_pinned_state(page, volume):
    plain = volume()
    press(page, "p")
    page.get_by_role("button", name="Apply rings").click()
    cleaned = volume("--rings", page.input_value("#option-rings"))
    assert_reads(settled(page), cleaned)
    press(page, "f")
    assert_reads(page, plain)
    press(page, "d", ".", "ArrowLeft")
    assert_reads(page, cleaned - plain)
    press(page, "u")
    assert page.input_value("#option-rings") == ""
    assert_reads(page, plain)


def test_a_bad_value_is_explained_beside_its_control_and_the_picture_stays(page, volume):
    enter(page, "center", "sixty")
    assert "sixty" in page.inner_text("#option-center-message")
    assert page.inner_text("#pane-xy .state") == "the last good picture"
    assert_reads(page, volume())
    press(page, "c")
    page.get_by_text("There is no command").wait_for()
    enter(page, "center", 9999)
    press(page, "v")
    page.get_by_text("far outside").first.wait_for()
    press(page, "v", "v")
    page.get_by_role("button", name="Reset Centre").click()
    enter(page, "paganin", 100)
    assert (page.inner_text("#option-center-message"), page.is_visible("#option-energy-message")) == (
        "",
        True,
    )
    enter(page, "energy", "20keV")
    enter(page, "distance", "5cm")
    assert_reads(page, volume("--paganin", 100, "--energy", "20keV", "--distance", "5cm"))


def test_an_option_that_no_longer_applies_is_left_out_and_comes_back(page, volume):
    page.select_option("#option-rings", "vo")
    settled(page)
    enter(page, "vo-2", 9)
    assert_reads(page, volume("--rings", "vo", "--vo", f"3,{page.input_value('#option-vo-1')},9"))
    page.select_option("#option-rings", "munch")
    assert_reads(settled(page), volume("--rings", "munch"))
    page.select_option("#option-rings", "vo")
    assert page.input_value("#option-vo-2") == "9"


def test_what_was_tuned_is_kept(page, volume, tmp_path):
    enter(page, "center", 64.5)
    press(page, "c")
    page.get_by_text("The command is copied").wait_for()
    assert "--center 64.5" in page.evaluate("navigator.clipboard.readText()")

    (tmp_path / "sinoray.toml").write_text("mine")
    press(page, "s", "Enter")
    replace = page.locator("#config-dialog").get_by_role("button", name="Replace it")
    replace.wait_for()
    assert (tmp_path / "sinoray.toml").read_text() == "mine"
    replace.click()
    page.get_by_text("Saved ").wait_for()
    assert "center = 64.5" in (tmp_path / "sinoray.toml").read_text()

    press(page, "w")
    page.fill("#volume-output", "../v.npy")
    page.keyboard.press("Enter")
    page.get_by_text("writes only below").wait_for()
    page.fill("#volume-output", "v.npy")
    page.keyboard.press("Enter")
    page.get_by_text("v.npy is written: 24 × 128 × 128").wait_for()
    assert_reads(page, np.load(tmp_path / "v.npy"))

    press(page, "w")
    page.select_option("#volume-dtype", "u8")
    page.check("#volume-window")
    page.get_by_role("button", name="Start", exact=True).click()
    page.locator("#volume-dialog").get_by_role("button", name="Replace it").click()
    page.locator("#volume-dialog").wait_for(state="hidden")
    page.get_by_text("v.npy is written").wait_for()
    window = [float(page.input_value(f"#window-{end}")) for end in ("low", "high")]
    assert read_record(tmp_path / "v.npy")["window"] == pytest.approx(window, rel=1e-3)


def test_a_volume_shows_its_progress_and_is_cancelled_while_the_page_is_used(page, volume, tmp_path):
    page.select_option("#option-method", "sirt")
    page.fill("#option-iterations", "10000")
    for key in ("Enter", "Escape", "w", "Enter"):
        page.keyboard.press(key)
    page.get_by_text("reconstructing 0 of 24").wait_for()
    page.select_option("#option-method", "")
    assert_reads(settled(page), volume())
    page.click("#job-cancel")
    page.get_by_text("was cancelled").wait_for()
    assert not (tmp_path / "volume").exists()


def test_settings_survive_a_reload_and_a_lost_server_is_said(page, viewer, volume):
    enter(page, "center", 64.5)
    press(page, "p", ".", "]")
    page.reload()
    assert settled(page).input_value("#option-center") == "64.75"
    assert assert_reads(page, volume("--center", 64.75))["z"] == 13
    press(page, "f")
    assert_reads(page, volume("--center", 64.5))

    page.context.set_offline(True)
    page.get_by_text("The connection is lost").wait_for()
    press(page, "]")
    page.context.set_offline(False)
    page.locator("#lost").wait_for(state="hidden")
    page.wait_for_timeout(1000)
    assert_reads(settled(page), volume("--center", 65))

    viewer.stop()
    page.get_by_text("The connection is lost").wait_for()
    press(page, "c")
    page.get_by_text("The command is copied").wait_for()
    assert "--center 65" in page.evaluate("navigator.clipboard.readText()")


def test_each_tab_keeps_its_own_settings(page, viewer):
    enter(page, "center", "64,5")
    other = page.context.new_page()
    other.goto(viewer.url)
    press(settled(other), "]")
    assert other.input_value("#option-center") == "64.75"
    page.reload()
    assert settled(page).input_value("#option-center") == "64,5"


def test_a_window_is_not_carried_to_another_unit_and_keeping_shows_what_is_kept(page):
    press(page, "n", "p")
    narrowed = page.input_value("#window-high")
    enter(page, "pixel-size", "none")
    assert float(page.input_value("#window-high")) < 1 < float(narrowed)
    press(page, "f")
    assert page.input_value("#window-high") == narrowed
    press(page, "c")
    assert page.inner_text("#pane-xy .state") == ""
    press(page, "d")
    page.locator("#pane-xy").get_by_text("There is no difference between").wait_for()


def test_names_and_metadata_stay_text(browser, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    folder = tmp_path / f"<b>{markup}"
    folder.mkdir()
    path = write_exchange(folder / f"{markup}.h5")
    with h5py.File(path, "a") as file:
        file.create_dataset("measurement/instrument/detector/pixel_size", data=6.5).attrs["units"] = "um"
        file["measurement/instrument/objective/magnification"] = "<i>wide</i>"
    with served(folder, path.name, *CPU) as viewer, opened(browser, viewer.url) as page:
        assert page.inner_text("h1") == path.name
        page.get_by_text("<i>wide</i>").first.wait_for()
        press(page, "s")
        assert markup in page.inner_text("#config-dialog")
        assert (page.locator("img").count(), page.locator("b, i").count()) == (1, 0)


def test_a_stored_volume_has_its_record_in_place_of_controls(browser, volume, tmp_path):
    expected = volume("--filter", "hann")
    with served(tmp_path, "expected.npy") as viewer, opened(browser, viewer.url) as page:
        press(page, "3", ".", "ArrowUp", "v", "w")
        assert assert_reads(page, expected) == {"x": 65, "y": 64, "z": 11}
        assert "hann" in page.inner_text("#record")
        assert page.is_hidden("#make-volume")


def test_the_page_follows_a_scan_to_its_end(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sinoray.view(backend="cpu", planned=len(DATA)) as viewer, opened(browser, viewer.url) as page:
        page.get_by_text("Waiting for the scan").wait_for()
        for kind, frames in {"dark": DARKS, "flat": FLATS}.items():
            for frame in frames:
                viewer.feed(frame, kind)
        for view, (frame, angle) in enumerate(zip(DATA, np.radians(DEGREES), strict=True), 1):
            viewer.feed(frame, angle=angle)
            if view == 12:
                page.get_by_text("Following: 12 of 40 views").wait_for()
                page.get_by_text("the middle column stands in").wait_for()
        viewer.finish()
        page.get_by_text("The scan has ended").wait_for()
        assert_reads(settled(page), volume_of(tmp_path, write_exchange(tmp_path / "same.h5"), *CPU))

        # The next scan has no flats, and its pane must not pass off the last one's slice for its own.
        viewer.feed(DATA[0], angle=0)
        page.get_by_text("Following: 1 of 40 views").wait_for()
        page.locator("#pane-xy.stale").wait_for()
