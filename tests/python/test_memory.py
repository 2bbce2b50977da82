"""The peak of resident memory stays within --memory, beyond what the program itself takes."""

import subprocess
import sys

import numpy as np
import pytest

from helpers import SINORAY, answer, raw_scan, write_exchange

MIB = 2**20
# A child's peak starts from its parent's, so a small process stands between pytest and the command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak(scan, *options, status=0):
    output = ["-o", scan.with_suffix(".npy"), "--overwrite", "--size", 16]
    command = [SINORAY, "recon", scan, *output, "--center", 24, "--backend", "cpu", "--threads", 2, *options]
    measuring = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
    done = subprocess.run(measuring, capture_output=True, text=True, check=True)
    ended_with, size = map(int, done.stdout.split()[-2:])
    assert ended_with == status, done.stderr
    return size


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return peak(write_exchange(tmp_path_factory.mktemp("small") / "scan.h5"))


def noisy_scan(path, views, rows, columns, **storage):
    frames = np.random.default_rng(0).integers(9000, 9300, (views, rows, columns), "u2")
    return write_exchange(path, frames, frames[:1] + 500, None, np.arange(views) * 180 / views, **storage)


def test_a_large_chunk_is_refused_before_it_is_decoded(tmp_path, base):
    scan = noisy_scan(tmp_path / "scan.h5", 100, 128, 1024, compression="lzf", chunks=(100, 128, 1024))
    assert peak(scan, "--memory", "32M", status=2) < base + 4 * MIB


def test_the_rows_that_are_checked_fit_too(tmp_path, base):
    scan = noisy_scan(tmp_path / "scan.h5", 1800, 3, 2048)
    assert peak(scan, "--memory", "48M") < base + 48 * MIB


def test_the_buffers_of_decoding_are_given_back(tmp_path, base):
    scan = noisy_scan(tmp_path / "scan.h5", 300, 128, 1024, compression="lzf", chunks=(1, 128, 1024))
    assert peak(scan, "--memory", "32M", "--rows", "0:8") < base + 36 * MIB


def test_thinned_rows_give_the_same_warning(tmp_path):
    data, flats, darks = raw_scan(rows=3, columns=600, center=300)
    scan = write_exchange(tmp_path / "scan.h5", data, flats // 2 + 50, darks)
    command = ["recon", scan, "-o", tmp_path / "x.npy", "--overwrite", "--center", 300, "--size", 16]
    whole = answer(*command, "--backend", "cpu")
    thinned = answer(*command, "--backend", "cpu", "--memory", "600K")
    for made in (whole, thinned):
        assert made["warning_codes"] == ["air-not-one"] and "air transmits 2.00 " in made["warnings"][0]
