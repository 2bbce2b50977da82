"""The viewer, for a scan on disk or for frames as a detector gives them."""

from __future__ import annotations

import atexit
import ipaddress
import threading
from typing import TYPE_CHECKING, Literal

from . import _native
from ._arrays import Array, small
from ._notes import Listener
from ._options import PathLike, Tuning, encode, given

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Viewer:
    """What :func:`view` returns. It serves until it is closed, or until Python ends."""

    __module__ = "sinoray"

    def __init__(self, native: _native.Viewer) -> None:
        self._native = native
        self._closed = threading.Event()
        # This also keeps it serving if the caller keeps only its address.
        atexit.register(self.close)

    @property
    def url(self) -> str:
        """The page's address. It holds the token, with which anybody can use the viewer."""
        return self._native.url

    def feed(
        self,
        frame: Array,
        kind: Literal["projection", "flat", "dark"] = "projection",
        angle: float | None = None,
    ) -> None:
        """Adds a frame of ``rows × columns``, from any thread. It is copied, so its buffer may be used again.

        A projection's angle is in radians, and may be left out if the viewer has ``angles``, or
        ``range`` and ``planned``. Flats and darks may come at any time. After :meth:`finish`, a frame
        begins another scan, which needs its own.
        """
        samples = small(frame, "frame")
        if samples.ndim != 2:
            raise ValueError(f"expected a frame of rows × columns, but it has shape {samples.shape}")
        self._native.feed(samples, kind, angle)

    def finish(self) -> None:
        """Says that the scan has all its frames. The page goes on being served."""
        self._native.finish()

    def wait(self) -> None:
        """Returns when another thread closes the viewer. Ctrl-C interrupts it."""
        self._closed.wait()

    def close(self) -> None:
        """Stops serving, interrupts any volume that is being written, and frees the frames."""
        self._native.close()
        self._closed.set()
        atexit.unregister(self.close)

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def view(
    scan: PathLike | None = None,
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    follow: bool = False,
    planned: int | None = None,
    **options: Unpack[Tuning],
) -> Viewer:
    """Does what ``sinoray view`` does, and returns at once. Open the result's ``url`` in a browser.

    Without a ``scan``, it shows the frames that are given to :meth:`Viewer.feed`. Those are kept in
    nameless files in ``scratch``, or else in the working folder.
    """
    if not 0 <= port < 1 << 16:
        raise ValueError(f"port: expected 0 to 65535, but it is {port}")
    if planned is not None and planned < 1:
        raise ValueError(f"planned: expected at least one view, but it is {planned}")
    serving = (ipaddress.ip_address(host), port, follow, planned)
    return Viewer(_native.Viewer(scan, encode(given(options, Tuning)), serving, Listener()))
