"""Doubts become warnings, and what was found or assumed goes to the ``sinoray`` logger."""

import logging
import sys
import warnings
from collections.abc import Callable
from types import FrameType

log = logging.getLogger("sinoray")


class SinorayWarning(UserWarning):
    """Something that may make a result wrong."""

    __module__ = "sinoray"

    #: What it is about, such as ``"missing-wedge"``. Codes are stable, while messages may be reworded.
    code: str = ""


def warn(text: str, code: str) -> None:
    """Blames the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "sinoray":
        frame = frame.f_back
        level += 1
    warning = SinorayWarning(text)
    warning.code = code
    warnings.warn(warning, stacklevel=level)


class Listener:
    """Gets the events of native work."""

    def __init__(self, progress: Callable[[str, int, int], object] | None = None) -> None:
        if progress is not None and not callable(progress):
            raise TypeError("progress must be a function of (stage, done, total)")
        self.progress = progress or (lambda stage, done, total: None)

    def info(self, text: str) -> None:
        log.info("%s", text)

    def warning(self, text: str, code: str) -> None:
        warn(text, code)


class Recorder(Listener):
    """Holds events back, so that they can be told each time that the work is used."""

    def __init__(self) -> None:
        super().__init__()
        #: Each text with its code, if it is a warning.
        self.events: list[tuple[str, str | None]] = []

    def info(self, text: str) -> None:
        self.events.append((text, None))

    def warning(self, text: str, code: str) -> None:
        self.events.append((text, code))

    def replay(self) -> None:
        for text, code in self.events:
            if code is None:
                log.info("%s", text)
            else:
                warn(text, code)


class OfEstimates(Listener):
    """For a scan that is read again. What else there is to say of its files has been said."""

    def warning(self, text: str, code: str) -> None:
        if code in ("center-unsure", "axis-tilted", "alignment-unsure"):
            super().warning(text, code)


class Silent(Listener):
    """For work that is done again, since what there was to say has been said."""

    def info(self, text: str) -> None:
        pass

    def warning(self, text: str, code: str) -> None:
        pass
