"""Draw the pictures of docs/tutorial.md by running its commands: figures.py PATH_TO_SINORAY"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import tifffile

DOCS = Path(__file__).resolve().parent
TITLES = {"raw": "as it is", "mended": "mended.toml", "vo": "+ --rings vo", "phase": "+ --paganin"}


def main(sinoray: str) -> None:
    commands = re.findall(
        r"^sinoray (.*)$", (DOCS / "tutorial.md").read_text().replace("\\\n", ""), re.MULTILINE
    )
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            subprocess.run([sinoray, *shlex.split(command)], cwd=folder, check=True)
        figure, plots = plt.subplots(1, len(TITLES), figsize=(12, 3.2), layout="constrained")
        for plot, (name, title) in zip(plots, TITLES.items(), strict=True):
            plot.imshow(tifffile.imread(f"{folder}/{name}.tif")[0], cmap="gray", vmin=-4, vmax=32)
            plot.set_title(title)
            plot.axis("off")
        figure.savefig(DOCS / "steps.png", dpi=90)
        shutil.copy(f"{folder}/trials/contact_sheet.png", DOCS)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
