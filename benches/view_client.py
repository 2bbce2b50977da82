"""Starting `sinoray view`, and asking it for what its page does. The tests use this too."""

import http.client
import json
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]


class Refused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(status, body.decode())
        self.status = status
        self.json: Json = json.loads(body) if body.startswith(b"{") else {}


@dataclass
class Picture:
    header: Json
    values: NDArray[np.float32]
    #: How far a value may be from what was made.
    rounding: float

    @classmethod
    def decode(cls, body: bytes) -> "Picture":
        start = 4 + int.from_bytes(body[:4], "little")
        header = json.loads(body[4:start])
        shape = [ruler["count"] for ruler in header["pixels"]]
        if header["levels"] is None:
            return cls(header, np.frombuffer(body, "<f4", offset=start).reshape(shape), 0.0)
        offset, step = header["levels"]["offset"], header["levels"]["step"]
        levels = np.frombuffer(body, "<u2", offset=start).reshape(shape)
        values = np.where(levels == 0xFFFF, np.nan, offset + step * levels)
        return cls(header, values.astype(np.float32), 0.52 * step)


class Client:
    #: When the last answer began to arrive. A picture is sent only once all of it is encoded.
    answered_at = 0.0

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url
        self.address = parts.netloc
        self.token = parse_qs(parts.query)["token"][0]
        self.settings: dict[str, str] = self.ask("about")["settings"]

    def send(self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
        connection = http.client.HTTPConnection(self.address, timeout=240)
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Content-Type": "application/json"} | (headers or {}))
            response = connection.getresponse()
            self.answered_at = time.perf_counter()
            answer = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise Refused(response.status, answer)
        return answer

    def call(self, name: str, request: Json | None = None) -> bytes:
        return self.send(
            f"/{self.token}/api/{name}", None if request is None else json.dumps(request).encode()
        )

    def ask(self, name: str, request: Json | None = None) -> Json:
        answer: Json = json.loads(self.call(name, request))
        return answer

    def changed(self, changes: Json | None) -> dict[str, str]:
        """The settings that it was started with, and these. None unsets one."""
        merged = self.settings | (changes or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def encoded(
        self, cut: str, place: float | None = None, changes: Json | None = None, **more: Any
    ) -> bytes:
        request = {"channel": cut, "cut": cut, "place": place, "settings": self.changed(changes)}
        return self.call("picture", request | {"is_urgent": cut == "xy"} | more)

    def picture(
        self, cut: str, place: float | None = None, changes: Json | None = None, **more: Any
    ) -> Picture:
        return Picture.decode(self.encoded(cut, place, changes, **more))


class Served(Client):
    """The command in a process of its own, which a `with` block interrupts at its end."""

    def __init__(self, sinoray: str, *arguments: object, folder: Path) -> None:
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [sinoray, "view", *map(str, arguments), "--port", "0", "--json"]
        self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=self.errors)
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"status {self.process.wait()}: {self.stderr()}")
        super().__init__(json.loads(line)["url"])

    def stderr(self) -> str:
        self.errors.seek(0)
        return self.errors.read()

    def peak_memory(self) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))

    def stop(self) -> int:
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
