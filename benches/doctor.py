"""Measure the estimates on random simulated scans, into benches/results/doctor.json.

`check` counts the flaws that `sinoray check` finds and its false alarms. `center` sets the axis finder beside
algotom's `find_center_vo`, which gets the mean of the rows. `alignment` gives the errors of tilt and shifts.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from common import HERE, Row, binary, machine, save
from flawed import FLAWS, Scan, sound, with_flaw, without_gauge

#: The thresholds were chosen on scans with lower seeds.
FIRST_SEED = 10_000
SOUND_SCANS = 100
SCANS_OF_A_FLAW = 10
SCANS_OF_A_CASE = 12
NINE_ROWS = Scan(rows=9, spheres=20)
ONE_ROW = Scan(rows=1, spheres=15)
CENTER_CASES = {
    "ordinary": NINE_ROWS,
    "3% absorption": replace(NINE_ROWS, attenuation=0.03),
    "3% absorption, one row of 1024": replace(ONE_ROW, attenuation=0.03, width=1024, views=600),
    "50 photons": replace(NINE_ROWS, photons=50),
    "striped": replace(NINE_ROWS, stripes=0.2, attenuation=0.2),
    "wider than the field": replace(NINE_ROWS, fill=1.6, photons=2000, attenuation=0.5),
    "24 views": replace(NINE_ROWS, views=24, matrix=0),
}
ALIGNMENT_CASES = {
    "tilt": Scan(tilt=5, photons=2000),
    "tilt, small grains": Scan(tilt=5, photons=2000, sizes=(0.015, 0.03), spheres=300, matrix=0),
    "jitter": Scan(jitter=(3, 3), photons=2000),
    "jitter, wider than the field": Scan(jitter=(3, 3), photons=2000, fill=1.5),
    "jitter, half-tomo": Scan(jitter=(3, 3), photons=2000, range=360, offset=90, fill=4.8),
    "drift": Scan(drift=(6, 4), photons=2000, range=360),
}


class Bench:
    def __init__(self, sinoray: str, folder: Path) -> None:
        self.sinoray, self.folder = sinoray, folder

    def answer(self, command: str, scan: Scan, *options: str) -> Any:
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            arguments = [self.sinoray, command, str(scan.write(Path(name) / "scan.h5")), "--json", *options]
            answer = json.loads(subprocess.run(arguments, cwd=name, capture_output=True, check=True).stdout)
            saved = Path(name) / "shifts.txt"
            return answer | {"shifts": np.loadtxt(saved) if saved.exists() else None}

    def check(self) -> Row:
        def codes(scan: Scan) -> list[str]:
            return [finding["code"] for finding in self.answer("check", scan)["findings"]]

        seeds = iter(range(FIRST_SEED, 2 * FIRST_SEED))
        scans = [(None, sound(next(seeds))) for _ in range(SOUND_SCANS)]
        flawed = [
            (flaw, with_flaw(sound(next(seeds)), flaw)) for flaw in FLAWS for _ in range(SCANS_OF_A_FLAW)
        ]
        with ThreadPoolExecutor(2) as pool:
            found: list[Row] = [
                {"flaw": flaw, "seed": scan.seed, "found": codes_of_scan}
                for (flaw, scan), codes_of_scan in zip(
                    [*scans, *flawed], pool.map(codes, [scan for _, scan in [*scans, *flawed]]), strict=True
                )
            ]
        return {
            "sound_scans": len(scans),
            "flawed_scans": len(flawed),
            "false_alarms": [row for row in found if not row["flaw"] and row["found"]],
            "missed": [row for row in found if row["flaw"] and row["flaw"] not in row["found"]],
            "with_other_findings": [
                row for row in found if row["flaw"] in row["found"] and len(row["found"]) > 1
            ],
        }

    def center(self) -> Row:
        from algotom.prep.calculation import find_center_vo

        warnings.simplefilter("ignore", UserWarning)
        rows = {}
        for name, case in CENTER_CASES.items():
            scans = [
                replace(scan, offset=np.random.default_rng(scan.seed).uniform(-20, 20))
                for scan in repeats(case)
            ]
            own = [self.answer("center", scan)["center"] - scan.center for scan in scans]
            peer = [find_center_vo(scan.sinograms().mean(0), ncore=1) - scan.center for scan in scans]
            rows[name] = {"sinoray_rms": rms(own), "algotom_rms": rms(peer)}
        return rows

    def alignment(self) -> Row:
        def tilt_error(scan: Scan) -> float:
            scan = replace(scan, tilt=np.random.default_rng(scan.seed).uniform(-scan.tilt, scan.tilt))
            return abs(float(self.answer("center", scan, "--tilt", "auto")["tilt_degrees"] or 0) - scan.tilt)

        def shift_error(scan: Scan) -> float:
            found = self.answer("center", scan, "--shifts", "auto", "--save-shifts", "shifts.txt")["shifts"]
            return rms(without_gauge(found - scan.shifts, scan.angles))

        rows = {}
        for name, case in ALIGNMENT_CASES.items():
            with ThreadPoolExecutor(2) as pool:
                errors = list(pool.map(tilt_error if case.tilt else shift_error, repeats(case)))
            rows[name] = {"rms": rms(errors), "worst": round(max(errors), 4)}
        return rows


def repeats(case: Scan) -> list[Scan]:
    return [replace(case, seed=FIRST_SEED + index) for index in range(SCANS_OF_A_CASE)]


def rms(errors: Any) -> float:
    return round(float(np.sqrt(np.mean(np.square(errors)))), 4)


PARTS: dict[str, Callable[[Bench], Row]] = {
    "check": Bench.check,
    "center": Bench.center,
    "alignment": Bench.alignment,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "doctor.json")
    arguments = parser.parse_args()
    report = {"machine": machine()}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(binary("sinoray", arguments.binaries), Path(folder))
        for part in arguments.parts:
            report[part] = PARTS[part](bench)
            print(part, json.dumps(report[part], ensure_ascii=False), flush=True)
    save(arguments.results, report)


if __name__ == "__main__":
    main()
