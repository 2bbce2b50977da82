"""`sinoray check`, and the faults that `recon` sees at a glance."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import sinoray
from flawed import FLAWS, Scan, sound, with_flaw
from helpers import answer, distance, run

SOUND = Scan(views=150, rows=32, width=160, offset=3.4, fill=0.8, sizes=(0.05, 0.2), spheres=30)
MENDED_BY = {
    "axis-tilted": "tilt",
    "drift": "shifts",
    "jitter": "shifts",
    "wrong-range": "range",
    "looks-like-half-tomo": "half-tomo",
    "fan-beam": "beam",
    "bad-views": "skip-views",
    "wider-than-field": None,
    "saturated": "flats",
    "beam-decay": "air",
    "rings": "rings",
    "spots": "outliers",
    "few-views": "bin",
    "few-photons": "bin",
}


def codes(found):
    return [finding["code"] for finding in found["findings"]]


@pytest.mark.parametrize("seed", range(4))
def test_a_sound_scan_has_no_findings_and_no_warnings(tmp_path, seed):
    scan = sound(seed)
    found = answer("check", scan.write(tmp_path / "scan.h5"))
    assert (
        found["findings"] == []
        and abs(found["center"] - scan.center) < 0.1
        and abs(found["tilt_degrees"]) < 0.03
    )
    assert (
        answer("recon", tmp_path / "scan.h5", "-o", tmp_path / "x.npy", "--rows", 15)["warning_codes"] == []
    )


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_found_and_its_option_mends_it(tmp_path, flaw):
    scan = with_flaw(SOUND, flaw)
    path = scan.write(tmp_path / "scan.h5")
    finding, *others = answer("check", path, "--save-config", tmp_path / "mended.toml")["findings"]
    # A saturated flat does not show the pixels' gains, so they stay in the data.
    assert [other["code"] for other in others] == (["rings"] if flaw == "saturated" else [])
    assert (finding["code"], finding["option"]) == (flaw, MENDED_BY[flaw])
    assert finding["confidence"] in ("sure", "likely")
    if finding["value"]:
        assert f"--{finding['option']}" in finding["message"]
        # A scan that stopped short stays short.
        left = ["missing-wedge"] if scan.range < 175 else []
        assert codes(answer("check", path, "--config", tmp_path / "mended.toml")) == left


@pytest.mark.parametrize(
    ("flaws", "code"),
    [
        (["--range", 360, "--stated-range", 180], "wrong-range"),
        (["--stated-range", 360], "wrong-range"),
        (["--range", 360, "--source-distance", 500, "--fill", 0.8], "fan-beam"),
        (["--jitter", 3], "jitter"),
    ],
)
def test_recon_and_python_warn_of_gross_faults(tmp_path, flaws, code):
    run("phantom", "-o", tmp_path / "scan.h5", "--photons", 10000, "--rows", 3, *flaws)
    found = answer("recon", tmp_path / "scan.h5", "-o", tmp_path / "x.npy", "--center", 127.5)
    assert found["warning_codes"] == [code]
    with pytest.warns(sinoray.SinorayWarning) as caught:
        sinoray.fbp(sinoray.read_scan(tmp_path / "scan.h5"), center=127.5)
    assert [warning.message.code for warning in caught] == [code]


def test_the_saved_configuration_mends_many_flaws_at_once(tmp_path, recon):
    clean = replace(SOUND, photons=40_000)
    flawed = replace(clean, tilt=-2, drift=(0, 4), decay=0.2, spots=1e-3, bad_views={30: "dark", 90: "torn"})
    path, config = flawed.write(tmp_path / "scan.h5"), tmp_path / "elsewhere/mended.toml"
    found = answer(
        "check", path, "--save-config", config, "--filter", "hann", "--skip-views", 5, "--clip-circle"
    )
    assert sorted(codes(found)) == ["axis-tilted", "bad-views", "beam-decay", "drift", "spots"]
    assert found["findings"][0]["value"] == "5,30,90"
    run("recon", path, "--config", config, "-o", tmp_path / "x.npy", "--rows", 16, "--strict")
    expected = recon(
        clean.write(tmp_path / "clean.h5"),
        "--center",
        clean.center,
        "--filter",
        "hann",
        "--rows",
        16,
        "--clip-circle",
    )
    assert distance(np.load(tmp_path / "x.npy"), expected) < 0.1


def test_a_wrong_centre_is_a_finding(tmp_path):
    [finding] = answer("check", SOUND.write(tmp_path / "scan.h5"), "--center", 80, "--strict")["findings"]
    assert finding["option"] == "center" and abs(float(finding["value"]) - SOUND.center) < 0.1


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path, backend):
    path = replace(SOUND, tilt=3).write(tmp_path / "<script>a&b.h5")
    found = answer("check", path, "--report", tmp_path / "report.html", *backend)
    page = Page(tmp_path / "report.html")
    assert "<script>a&b.h5" in page.text and found["findings"][0]["message"] in page.text
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"].partition("base64,")[2] for tag, attributes in page.tags if tag == "img"]
    before, after, *details = (np.array(Image.open(io.BytesIO(base64.b64decode(one)))) for one in sources)
    assert before.shape == after.shape == (160, 160) and (before != after).any() and len(details) == 2
    assert [tag for tag, _ in page.tags].count("polyline") == 4


def test_noise_and_resolution_follow_the_photons(tmp_path, recon):
    def measured(photons):
        path = replace(SOUND, views=400, rows=8, photons=photons, attenuation=0.5).write(
            tmp_path / f"{photons}.h5"
        )
        found = answer("check", path, "--report", path.with_suffix(".html"), "--rows", 4, "--bin", 1)
        return found, recon(path, "--center", found["center"], "--rows", 4)[0, 24:136, 24:136]

    (bright, exact), (dim, noisy) = measured(50_000), measured(200)
    assert dim["noise"] == pytest.approx((noisy - exact).std(), rel=0.3)
    assert dim["resolution"] > bright["resolution"] >= 2


def test_nothing_is_replaced_unasked(tmp_path):
    path, old = SOUND.write(tmp_path / "scan.h5"), tmp_path / "old.txt"
    old.write_text("mine")
    for flag in ("--report", "--save-config"):
        assert "--overwrite" in run("check", path, flag, old, status=1).stderr
        assert "an input" in run("check", path, flag, path, "--overwrite", status=1).stderr
    assert old.read_text() == "mine"


def test_python_gives_the_commands_findings(tmp_path):
    path = with_flaw(SOUND, "bad-views").write(tmp_path / "scan.h5")
    found, expected = sinoray.check(path, report=tmp_path / "x.html"), answer("check", path)
    [finding] = found.findings
    assert (finding.option, finding.value) == ("skip_views", expected["findings"][0]["value"])
    assert "skip_views=" in finding.message and found.center == expected["center"] and found.noise > 0


@pytest.mark.parametrize(
    ("flaws", "found"), [([], []), (["--tilt", 1.2], ["axis-tilted"]), (["--jitter", "2,1"], ["jitter"])]
)
def test_a_fit_stays_put_on_the_phantom_whose_noise_is_slight(tmp_path, flaws, found):
    shape = ["--views", 240, "--width", 768, "--rows", 64, "--center", 392.4, "--photons", 20000]
    run("phantom", "-o", tmp_path / "scan.h5", *shape, *flaws)
    diagnosis = answer("check", tmp_path / "scan.h5")
    assert codes(diagnosis) == found and abs(diagnosis["center"] - 392.4) < 0.25
