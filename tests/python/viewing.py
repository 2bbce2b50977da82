"""What the tests of `sinoray view` share."""

import time

import numpy as np

from helpers import SINORAY, run
from view_client import Served


def served(folder, *arguments):
    return Served(SINORAY, *arguments, folder=folder)


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def volume_of(folder, scan, *options):
    run("recon", scan, "-o", folder / "expected.npy", "--overwrite", *options, cwd=folder)
    return np.load(folder / "expected.npy")


def assert_shows(picture, expected, tolerance=2e-6):
    """Each value is within the encoding's rounding, and this share of the largest."""
    limit = picture.rounding + tolerance * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(picture.values, expected, rtol=0, atol=limit)


def eventually(look, holds=bool, seconds=90):
    deadline = time.monotonic() + seconds
    while not holds(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.03)
    return seen


def finished_job(viewer):
    return eventually(lambda: viewer.ask("status")["job"], lambda job: job["state"] != "running")


def place_of(ruler, index):
    return ruler["first"] + index * ruler["step"]
