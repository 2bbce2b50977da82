// A pane's picture as a PNG file, which the browser saves on the user's own computer.

import { contextOf, make, toast } from "./dom.js";
import { drawScaleBar } from "./overlay.js";
import { isCoarse } from "./picture.js";
import { choices, known } from "./state.js";

/** A scale bar would hide too much of a picture with a shorter side. */
const MIN_SIDE_FOR_BAR = 128;

/** @param {import("./pane.js").Pane} pane It is saved whole, with its window, at a pixel for each voxel. */
export function savePicture(pane) {
  const { picture } = pane;
  if (!picture || isCoarse(picture) || pane.isStale)
    return toast("There is no picture of these settings yet.");
  pane.paint();
  const [rows, columns] = picture.pixels;
  // Slices that lie far apart are drawn so, and the lowest row comes first, as on the screen.
  const stretch = pane.axes[1] === "view" ? 1 : rows.step / columns.step;
  const canvas = make("canvas", { width: columns.count, height: Math.round(rows.count * Math.abs(stretch)) });
  const context = contextOf(canvas);
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingEnabled = false;
  context.setTransform(1, 0, 0, stretch, 0, stretch < 0 ? canvas.height : 0);
  context.drawImage(pane.grey, 0, 0);
  if (Math.min(canvas.width, canvas.height) >= MIN_SIDE_FOR_BAR) {
    const size = Math.max(1, canvas.width / 700);
    context.setTransform(size, 0, 0, size, 0, 0);
    context.font = "12px system-ui, sans-serif";
    drawScaleBar(
      context,
      [canvas.width / size, canvas.height / size],
      1 / columns.step / size,
      picture.pixel_size_cm,
    );
  }

  const stem = (known.about.name.split("/").findLast(Boolean) ?? "")
    .replace(/\.\w+$/, "")
    .replace(/[^\p{L}\p{N}-]+/gu, "_");
  const side = choices.comparison === "current" ? "" : `_${choices.comparison}`;
  canvas.toBlob((blob) => {
    if (!blob) return toast("The picture is too large for the browser to save.");
    const link = make("a", {
      href: URL.createObjectURL(blob),
      download: `${stem}_${pane.name}_${picture.index}${side}.png`,
    });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}
