// The values along a line.

import { byId, cleared, colour, find } from "./dom.js";
import { length, number } from "./format.js";
import { stroke } from "./overlay.js";
import { bulk, valueAt } from "./picture.js";
import { changed } from "./state.js";

const MAX_POINTS = 20_000;
const MARGIN = { left: 78, right: 14, top: 12, bottom: 24 };

const canvas = find("#profile-plot", HTMLCanvasElement);
new ResizeObserver(changed).observe(canvas);

/**
 * One for each pixel that the line passes.
 * @param {Picture} picture
 * @param {Line} line
 */
function valuesAlong(picture, [from, to]) {
  const steps = [0, 1].map((axis) => Math.abs((to[axis] - from[axis]) / picture.pixels[axis].step));
  const last = Math.min(Math.max(Math.round(Math.max(...steps)), 1), MAX_POINTS);
  return Float32Array.from({ length: last + 1 }, (_, point) => {
    const [down, across] = from.map((start, axis) => start + ((to[axis] - start) * point) / last);
    return valueAt(picture, down, across);
  });
}

/**
 * @param {import("./pane.js").Pane | null} pane
 * @param {Picture | null} pinned It is drawn behind.
 */
export function drawProfile(pane, pinned) {
  const line = pane?.profileLine;
  byId("profile").hidden = !line;
  if (!line || !pane.picture) return;
  const { picture } = pane;
  const own = valuesAlong(picture, line);
  const other = pinned ? valuesAlong(pinned, line) : new Float32Array();
  const [low, high] = bulk(
    Float32Array.from([...own, ...other])
      .filter(Number.isFinite)
      .sort(),
    0,
  );

  const context = cleared(canvas);
  const { left, top } = MARGIN;
  const right = canvas.clientWidth - MARGIN.right;
  const bottom = canvas.clientHeight - MARGIN.bottom;
  const heightOf = (/** @type {number} */ value) => bottom - ((value - low) / (high - low)) * (bottom - top);
  context.textAlign = "right";
  context.fillStyle = colour("dim");
  for (const value of [low, (low + high) / 2, high]) {
    const y = Math.round(heightOf(value)) + 0.5;
    stroke(
      context,
      [
        [
          [left, y],
          [right, y],
        ],
      ],
      colour("line"),
    );
    context.fillText(number(value, 3), left - 8, y + 4);
  }
  const [down, across] = [0, 1].map((axis) => line[1][axis] - line[0][axis]);
  const crossesViews = pane.axes[1] === "view" && down !== 0;
  const span = crossesViews
    ? `${Math.abs(Math.round(down))} views`
    : length(Math.hypot(down, across), picture.pixel_size_cm);
  context.fillText(span, right, bottom + 17);
  context.textAlign = "left";
  context.fillText(`${picture.unit}${pinned ? " · pinned in grey" : ""}`, left, bottom + 17);
  canvas.role = "img";
  canvas.ariaLabel = `From ${number(low)} to ${number(high)} ${picture.unit}, over ${span}`;

  for (const [values, name] of /** @type {const} */ ([
    [other, "dim"],
    [own, "caution"],
  ])) {
    context.beginPath();
    values.forEach((value, point) => {
      const x = left + (point / (values.length - 1)) * (right - left);
      if (Number.isFinite(values[point - 1])) context.lineTo(x, heightOf(value));
      else context.moveTo(x, heightOf(value));
    });
    context.strokeStyle = colour(name);
    context.stroke();
  }
}
