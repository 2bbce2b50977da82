"""Draw docs/performance.png from benches/results/engine.json."""

import json

import matplotlib.pyplot as plt
from run import DEPTHS, SIZES, WAYS

from common import HERE


def main() -> None:
    report = json.loads((HERE / "results/engine.json").read_text())
    times = {row["case"]: row["ms_a_slice"] for row in report["rows"] if "ms_a_slice" in row}
    figure, (by_size, by_depth) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    stacks = [f"device:{size}:{64 if size > 4096 else 128}" for size in SIZES]
    lines = {
        "nabu FBP": [f"nabu:device:{size}" for size in SIZES],
        "ToMoBAR Fourier, stack": [f"tomobar:device:{size}" for size in SIZES],
        "sinoray FBP, one slice": [f"device:{size}:1" for size in SIZES],
        "sinoray FBP, stack": stacks,
        "sinoray Fourier, one slice": [f"device:{size}:1:fourier" for size in SIZES],
        "sinoray Fourier, stack": [f"{case}:fourier" for case in stacks],
    }
    for colour, (name, cases) in enumerate(lines.items()):
        ran = [(size, times[case]) for size, case in zip(SIZES, cases, strict=True) if case in times]
        if ran:
            by_size.loglog(*zip(*ran, strict=True), "o-", color=f"C{colour}", label=name)
        if colour < 2 and cases[2] in times:
            by_depth.axhline(times[cases[2]], color=f"C{colour}")
    for way, colour in zip(WAYS, (3, 5), strict=True):
        by_depth.loglog(
            DEPTHS, [times[f"device:2048:{depth}{way}"] for depth in DEPTHS], "o-", color=f"C{colour}"
        )
    axes = [
        (by_size, SIZES, "detector columns"),
        (by_depth, [1, 4, 16, 64, 256, 1024], "slices of 1800 × 2048"),
    ]
    for plot, ticks, label in axes:
        plot.minorticks_off()
        plot.set_xticks(ticks, [str(tick) for tick in ticks])
        plot.set(xlabel=label, ylabel="ms per slice, on the device")
        plot.grid(alpha=0.3)
    by_depth.set_yticks([0.2, 0.5, 1, 3, 10], ["0.2", "0.5", "1", "3", "10"])
    by_size.legend(fontsize="small")
    figure.suptitle(report["machine"]["gpu"].split(",")[0])
    figure.savefig(HERE.parent / "docs/performance.png", dpi=100)


if __name__ == "__main__":
    main()
