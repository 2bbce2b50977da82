"""Draw the pictures of docs/tutorial.md by running its commands, and take that of the viewer.

Usage: figures.py PATH_TO_SINORAY
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import tifffile
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
TITLES = {"raw": "as it is", "mended": "mended.toml", "vo": "+ --rings vo", "phase": "+ --paganin"}


def photograph_viewer(sinoray: str, folder: str) -> None:
    """With what `check` finds applied."""
    shape = "--views 720 --width 512 --rows 400 --center 259.4 --photons 40000 --stripes 0.02 --spots 0.00006"
    subprocess.run([sinoray, "phantom", "-o", "beads.h5", *shape.split()], cwd=folder, check=True)
    command = [sinoray, "view", "beads.h5", "--pixel-size", "2um", "--clip-circle", "--filter", "hann"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            assert viewer.stdout
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                page.goto(viewer.stdout.readline())
                for finding in ("rings", "spots"):
                    page.get_by_role("button", name=f"Apply {finding}").click()
                page.click("#pane-xy canvas", position={"x": 415, "y": 505})
                page.locator(".pane:not([hidden])[aria-busy=true]").first.wait_for(state="detached")
                page.wait_for_timeout(500)
                page.screenshot(path=DOCS / "viewer.png")
        finally:
            viewer.terminate()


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
        photograph_viewer(sinoray, folder)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
