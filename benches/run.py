"""Time sinoray beside nabu, ToMoBAR and algotom in one run, and write a table and JSON.

    python benches/run.py                    everything, into benches/results/engine.json
    python benches/run.py --cpu              only the CPU rows, into benches/results/cpu.json
    python benches/run.py --quick            only the rows that have a target

docs/performance.md says how to install the peers. One that cannot run is reported as not run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, Row, binary, machine, save

PEERS = ("nabu", "tomobar", "algotom")
SIZES = [512, 1024, 2048, 4096, 8192]
DEPTHS = [1, 2, 4, 8, 9, 16, 32, 33, 64, 128, 129, 256, 1024]
WAYS = ("", ":fourier")
CPU_CASES = ["cpu:1024:1", "cpu:1024:16"]
CPU_CROSSING = [f"cpu:{size}:{depth}{way}" for size in SIZES[:4] for depth in (1, 16) for way in WAYS]

# What is timed, its case, the peer's case, and the speed-up or the milliseconds aimed for.
TARGETS: list[tuple[str, str, str | None, float]] = [
    ("Stack on the device", "device:2048:1024", "nabu:device:2048", 17),
    ("The same in milliseconds", "device:2048:1024", None, 0.26),
    ("The same, portable kernel", "device:2048:256:tensor", None, 0.45),
    ("Stack of 3600 × 4096 on the device", "device:4096:128", "nabu:device:4096", 17),
    ("One slice on the device", "device:2048:1", "nabu:device:2048", 3),
    ("One slice, host to host", "host:2048:1", "nabu:host:2048", 3),
    ("Stack of 1024, pinned both ways", "pinned:2048:1024", None, 0.70),
    ("Stack of 1024, ordinary arrays", "host:2048:1024", None, 1.1),
    ("CPU, one slice of 900 × 1024", CPU_CASES[0], "algotom:cpu:1024", 15),
    ("CPU, stack of 900 × 1024", CPU_CASES[1], "algotom:cpu:1024", 15),
    ("Fourier method, stack on the device", "device:2048:128:fourier", None, 0.21),
    ("The same at 3600 × 4096", "device:4096:128:fourier", None, 0.80),
    ("The same at 7200 × 8192, against FBP", "device:8192:64:fourier", "device:8192:64", 1),
    ("The same in 12 GiB", "device:8192:64:fourier:12G", "device:8192:64", 1),
    ("CPU, Fourier method against FBP, one slice", "cpu:2048:1:fourier", "cpu:2048:1", 1),
    ("The same, a stack", "cpu:2048:16:fourier", "cpu:2048:16", 1),
]


def cases(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """sinoray's cases and the peers'."""
    if arguments.cpu:
        return CPU_CROSSING, ["algotom:cpu:1024"]
    named = [case for _, *pair, _ in TARGETS for case in pair if case]
    own = [case for case in named if not case.startswith(PEERS)]
    peers = [case for case in named if case.startswith(PEERS)] + [
        "tomobar:device:2048",
        "tomobar:device:4096",
    ]
    if not arguments.quick:
        own += [f"device:{size}:{64 if size > 4096 else 128}{way}" for size in SIZES for way in WAYS]
        own += [f"device:{size}:1{way}" for size in SIZES for way in WAYS]
        own += [f"device:2048:{depth}{way}" for depth in DEPTHS for way in WAYS]
        own += ["device:2048:128:clip", "device:2048:1:texture", "host:2048:1:fourier"]
        peers += [f"{peer}:device:{size}" for peer in ("nabu", "tomobar") for size in SIZES]
    return list(dict.fromkeys(own)), list(dict.fromkeys(peers))


def rows_of(command: list[str], wanted: list[str]) -> dict[str, Row]:
    """Run a program that prints one JSON row a case. Cases that it did not reach are not run."""
    done = subprocess.run([*command, *wanted], capture_output=True, text=True, check=False)
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    reason = (done.stderr.strip().splitlines() or ["no output"])[-1]
    return {case: {"case": case, "not_run": reason} for case in wanted} | {row["case"]: row for row in rows}


def verdicts(rows: dict[str, Row]) -> list[Row]:
    found = []
    for name, case, peer, target in (target for target in TARGETS if target[1] in rows):
        own = rows[case].get("ms_a_slice")
        other = rows[peer].get("ms_a_slice") if peer else None
        if own is None or (peer and other is None):
            measured = "not run"
            met = None
        elif other:
            measured = f"{other / own:.1f}× ({own:.3f} ms against {other:.2f})"
            met = other / own >= target
        else:
            measured = f"{own:.3f} ms"
            met = own <= target
        aim = (
            f"{target:g}× {peer.split(':')[0] if peer.startswith(PEERS) else 'FBP'}"
            if peer
            else f"{target:g} ms"
        )
        found.append({"name": name, "target": aim, "measured": measured, "met": met})
    return found


def table(rows: dict[str, Row], targets: list[Row]) -> str:
    lines = [
        "| Case | ms per slice | Updates a second | Error | Peak GPU MiB | Kernel | Stages (ms) |",
        "|---|---|---|---|---|---|---|",
    ]
    for case, row in rows.items():
        if "not_run" in row:
            lines.append(f"| {case} | not run: {row['not_run']} | | | | | |")
            continue
        error = f"{row['error']:.1e}" if "error" in row else ""
        stages = ", ".join(f"{name} {ms:.3f}" for name, ms in row.get("stage_ms", {}).items() if ms)
        lines.append(
            f"| {case} | {row['ms_a_slice']:.3f} | {row['updates_a_second']:.2e} | {error} "
            f"| {row.get('gpu_memory', 0) >> 20} | {'+'.join(row.get('kernels', []))} | {stages} |"
        )
    lines += ["", "| | Target | Measured | Met |", "|---|---|---|---|"]
    for target in targets:
        met = {True: "yes", False: "NO", None: ""}[target["met"]]
        lines.append(f"| {target['name']} | {target['target']} | {target['measured']} | {met} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--binaries", type=Path, help="a folder from scripts/gpu-tests build")
    parser.add_argument("--results", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    own, peers = cases(arguments)
    with tempfile.TemporaryDirectory() as shared:
        rows = rows_of([binary("sinoray-bench", arguments.binaries), "--share", shared], own)
        # Each peer has a process of its own, so that one's failure or memory cannot affect another.
        for peer in dict.fromkeys(case.split(":")[0] for case in peers):
            command = [sys.executable, str(HERE / "peers.py"), shared]
            rows |= rows_of(command, [case for case in peers if case.startswith(peer)])
    targets = verdicts(rows)
    report = {"machine": machine(), "rows": list(rows.values()), "targets": targets}
    save(arguments.results / ("cpu.json" if arguments.cpu else "engine.json"), report)
    print(table(rows, targets))
    return int(any("wrong result" in row.get("not_run", "") for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
