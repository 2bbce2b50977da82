"""What the benchmark scripts share."""

import json
import os
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Row = dict[str, Any]


def binary(name: str, folder: Path | None) -> str:
    """A program from `folder`, or else a fresh release build."""
    if folder is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=HERE.parent, check=True)
        folder = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")) / "release"
    return str((folder / name).resolve())


def machine() -> Row:
    """The hardware, and the versions of the peers that are installed."""
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    names = [line.partition(": ")[2] for line in cpuinfo if line.startswith("model name")]
    facts: Row = {"cpu": names[0] if names else platform.machine(), "cores": os.cpu_count()}
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        facts["gpu"] = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    installed = {(package.name or "").lower(): package.version for package in metadata.distributions()}
    return facts | {
        peer: installed[peer]
        for peer in ("nabu", "tomobar", "algotom", "finufft", "astra-toolbox")
        if peer in installed
    }


def save(path: Path, report: Row) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n")
