"""What `sinoray view` keeps, and what it refuses."""

import http.client
import json
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import CENTER, DEGREES, SINORAY, answer, read_volume, run, write_exchange
from view_client import Refused
from viewing import assert_shows, eventually, finished_job, served, volume_of

CPU = ["--backend", "cpu"]
#: A volume of this takes minutes.
ENDLESS = {"method": "sirt", "iterations": 10000, "size": 50}


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    write_exchange(folder / "scan.h5")
    return folder


@pytest.fixture
def viewer(work):
    with served(work, "scan.h5", *CPU, "--center", CENTER) as viewer:
        yield viewer
        assert "panicked" not in viewer.stderr()


def refusal_of(call, *arguments, **keywords):
    with pytest.raises(Refused) as refusal:
        call(*arguments, **keywords)
    return refusal.value


def test_it_prints_one_line_listens_on_the_loopback_and_ends_on_an_interrupt(work):
    with served(work, "scan.h5") as first, served(work, "scan.h5") as second:
        assert first.address.startswith("127.0.0.1:")
        assert first.token != second.token
        assert len(first.token) == 32
        port = first.address.split(":")[1]
        with open("/proc/net/tcp") as sockets:
            listening = [line.split()[1] for line in sockets if line.split()[3] == "0A"]
        assert [address for address in listening if address.endswith(f":{int(port):04X}")] == [
            f"0100007F:{int(port):04X}"
        ]
        assert "--port" in run("view", work / "scan.h5", "--port", port, status=2).stderr
        assert first.stop() == 0
        assert first.process.stdout.read() == b""


@pytest.mark.parametrize(
    ("arguments", "says", "status"),
    [
        (["missing.h5"], "missing.h5", 1),
        (["scan.h5", "--planned", 5], "--follow", 2),
        (["scan.h5", "--follow", "--range", 180], "--planned", 2),
        (["scan.h5", "--follow", "--planned", 0], "--planned", 2),
        (["scan.h5", "--strength", 2], "--method tv", 2),
        (["scan.h5", "--shard", "0/2"], "--shard", 2),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(work, arguments, says, status):
    assert says in run("view", *arguments, status=status, cwd=work).stderr


def test_every_route_needs_the_token(viewer):
    routes = ["page/main.js", "page/style.css", "api/about", "api/status", "nothing"]
    posts = ["api/picture", "api/check", "api/command", "api/config", "api/volume", "api/cancel"]
    for prefix in ["", "/", "/" + "0" * 32, "/" + viewer.token[:-1], f"/x/{viewer.token}"]:
        for route in routes + posts:
            body = b"{}" if route in posts else None
            assert refusal_of(viewer.send, f"{prefix}/{route}", body).status == 403
    for query in ["", "?token=", "?token=" + viewer.token[1:], f"?a{viewer.token}"]:
        assert viewer.token not in str(refusal_of(viewer.send, f"/{query}"))
    assert b"<title>" in viewer.send(f"/?token={viewer.token}")
    for name in ["../Cargo.toml", "..%2Fsrc%2Flib.rs", "types.d.ts"]:
        assert refusal_of(viewer.send, f"/{viewer.token}/page/{name}").status == 404


def test_other_hosts_and_origins_are_refused_but_a_tunnel_is_not(viewer):
    path = f"/{viewer.token}/api/cancel"
    assert viewer.send(path, b"{}", {"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    for headers in [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9001"},
    ]:
        assert refusal_of(viewer.send, path, b"{}", headers).status == 403


def test_large_and_malformed_requests_are_refused(viewer):
    path = f"/{viewer.token}/api/picture"
    assert refusal_of(viewer.send, path, b" " * 70_000 + b"{}").status == 413
    for body in [b"", b"{", b"[]", b'{"channel": "a", "cut": "xy", "place": "x"}', b"[" * 5000]:
        assert refusal_of(viewer.send, path, body).status in (400, 422)
    assert "diagonal" in refusal_of(viewer.picture, "diagonal").json["message"]
    assert viewer.picture("xy", 1e300, coarseness=1 << 62, time=1 << 62).header["index"] == 20


def test_the_page_may_load_nothing_from_elsewhere(viewer):
    connection = http.client.HTTPConnection(viewer.address)
    connection.request("GET", f"/?token={viewer.token}")
    policy = connection.getresponse().headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "http" not in policy
    assert "unsafe" not in policy


def test_no_other_file_is_read_and_no_budget_raised(work):
    np.savetxt(work / "angles.txt", DEGREES)
    np.savetxt(work / "other.txt", DEGREES)
    with served(work, "scan.h5", *CPU, "--angles", "angles.txt", "--memory", "1G") as viewer:
        assert viewer.picture("xy", None, {"darks": "none", "shifts": "none"})
        assert viewer.picture("xy", None, {"angles": None})
        others = dict.fromkeys(["angles", "flats", "darks", "shifts", "scratch", "config"], "other.txt")
        others |= {"preview": "a.png", "save-shifts": "a.txt", "save_shifts": "a.txt", "overwrite": "true"}
        others |= {"dataset": "/exchange/data_white", "threads": "1", "gpu_memory": "9G"}
        for name, text in others.items():
            for route in ("picture", "check", "command", "config", "volume"):
                request = {"channel": "a", "cut": "xy", "path": "a.toml"}
                settings = viewer.changed({"output": "a.npy", name: text})
                assert refusal_of(viewer.ask, route, request | {"settings": settings}).status == 422
        assert "page can set" in refusal_of(viewer.picture, "xy", None, {"memory": "9G"}).json["message"]
    assert sorted(path.name for path in work.iterdir()) == ["angles.txt", "other.txt", "scan.h5"]


def test_nothing_is_written_outside_the_folder(viewer, work):
    (work / "link").symlink_to(work.parent)
    for path in ["../out.npy", str(work.parent / "out.npy"), "link/out.npy", "a/../../out.npy", "./"]:
        for route, request in [("config", {"path": path}), ("volume", {})]:
            request |= {"settings": viewer.changed({"output": path}), "overwrite": True}
            assert "only below" in refusal_of(viewer.ask, route, request).json["message"]
    assert [path.name for path in work.parent.iterdir()] == ["work"]


def test_nothing_is_replaced_without_asking_and_the_scan_never(viewer, work):
    scan = (work / "scan.h5").read_bytes()
    (work / "taken.npy").write_text("mine")
    config = {"settings": viewer.settings, "path": "taken.npy"}
    assert refusal_of(viewer.ask, "config", config).json["remedies"] == ["overwrite"]
    viewer.ask("volume", {"settings": viewer.changed({"output": "taken.npy"})})
    assert finished_job(viewer)["refusal"]["remedies"] == ["overwrite"]
    assert (work / "taken.npy").read_text() == "mine"

    assert (
        "input"
        in refusal_of(viewer.ask, "config", config | {"path": "scan.h5", "overwrite": True}).json["message"]
    )
    viewer.ask("volume", {"settings": viewer.changed({"output": "scan.h5"}), "overwrite": True})
    assert "input" in finished_job(viewer)["refusal"]["message"]
    assert (work / "scan.h5").read_bytes() == scan

    viewer.ask("volume", {"settings": viewer.changed({"output": "taken.npy"}), "overwrite": True})
    assert finished_job(viewer)["state"] == "done"
    assert_shows(viewer.picture("xy", 3), np.load(work / "taken.npy")[3])


def test_the_command_and_the_configuration_make_what_is_shown(work):
    name = "it's a $(touch x) `scan`; *.h5"
    (work / "scan.h5").rename(work / name)
    np.savetxt(work / "my angles.txt", DEGREES + 10)
    settings = {"center": 24.5, "rings": "vo", "vo": "2, 11, 5", "clip-circle": "true", "half-tomo": "false"}
    settings |= {"tilt": -0.5, "pixel-size": "1.3um", "output": "-my volume.npy"}
    with served(work, name, *CPU, "--angles", "my angles.txt", "--filter", "hann") as viewer:
        shown = viewer.picture("xy", 6, settings)
        command = viewer.ask("command", {"settings": viewer.changed(settings)})["command"]
        viewer.ask("config", {"settings": viewer.changed(settings), "path": "saved/tuned.toml"})
        assert refusal_of(viewer.ask, "command", {"settings": {"output": "a\nb"}}).json["option"] == "output"
    assert "--pixel-size 1.3um" in command
    subprocess.run(command.replace("sinoray", shlex.quote(SINORAY), 1), shell=True, cwd=work, check=True)
    assert not (work / "x").exists()
    assert_shows(shown, np.load(work / "-my volume.npy")[6])
    assert_shows(shown, volume_of(work, name, "--config", "saved/tuned.toml")[6])


def test_a_bad_value_names_its_option(viewer):
    for name, text in {"center": "abc", "tilt": 80, "paganin": 50, "cutoff": -1, "vo": "3,5,3"}.items():
        fault = refusal_of(viewer.picture, "xy", None, {name: text}).json
        assert fault["option"] == ("energy" if name == "paganin" else name), fault


def test_only_the_newest_request_is_answered(viewer):
    with ThreadPoolExecutor() as pool:
        older = pool.submit(refusal_of, viewer.picture, "xy", None, ENDLESS | {"size": 400})
        # Until the slow request has arrived, there is nothing to take the place of.
        eventually(lambda: pool.submit(viewer.picture, "xy").exception() is None and older.done())
        assert older.result().json["kind"] == "superseded"


def test_work_stops_when_its_page_goes_away(viewer):
    request = {"channel": "gone", "cut": "xz", "settings": viewer.changed(ENDLESS | {"size": 400})}
    body = json.dumps(request)
    head = f"POST /{viewer.token}/api/picture HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    host, port = viewer.address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        assert viewer.picture("xy")
    assert viewer.picture("xz")


def test_a_volume_runs_beside_pictures_and_can_be_cancelled(viewer, work):
    settings = viewer.changed(ENDLESS | {"output": "slow.h5", "size": 400})
    viewer.ask("volume", {"settings": settings})
    eventually(lambda: viewer.ask("status")["job"]["total"] == 21)
    assert viewer.picture("xy").values.shape == (50, 50)
    assert "still being written" in refusal_of(viewer.ask, "volume", {"settings": settings}).json["message"]
    viewer.ask("cancel", {})
    assert finished_job(viewer)["state"] == "cancelled"
    assert not (work / "slow.h5").exists()
    viewer.ask("volume", {"settings": settings})
    assert viewer.stop() == 130
    assert not (work / "slow.h5").exists()


def test_findings_are_those_of_check_and_their_settings_mend_the_scan(work):
    flaws = ["--stated-range", 180, "--range", 200, "--endpoint", "--stripes", 0.05, "--bad-views", 7]
    run("phantom", "-o", work / "flawed.h5", "--rows", 16, "--photons", 20000, *flaws)
    with served(work, "flawed.h5", *CPU) as viewer:
        findings = viewer.ask("check", {"channel": "a", "settings": {}})["findings"]
        codes = [finding["code"] for finding in findings]
        assert codes == [finding["code"] for finding in answer("check", work / "flawed.h5")["findings"]]
        assert {"wrong-range", "bad-views", "rings"} <= set(codes)
        mended = {name: text for finding in findings for name, text in finding["settings"].items()}
        assert "endpoint" in mended
        assert viewer.ask("check", {"channel": "a", "settings": mended})["findings"] == []
        viewer.ask("volume", {"settings": mended | {"output": "mended/"}})
        assert finished_job(viewer)["state"] == "done"
        assert_shows(viewer.picture("xy", 5, mended), read_volume(work / "mended")[5])
