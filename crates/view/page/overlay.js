// What is drawn over a picture. Places here are in CSS pixels.

import { colour } from "./dom.js";
import { length, roundBelow } from "./format.js";

/** The crosshair leaves this much clear, so that it hides nothing of what it points at. */
export const CROSSHAIR_GAP = 10;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Line[]} lines Each from x and y to x and y.
 * @param {string} style
 */
export function stroke(context, lines, style) {
  context.beginPath();
  for (const [from, to] of lines) {
    context.moveTo(...from);
    context.lineTo(...to);
  }
  context.strokeStyle = style;
  context.stroke();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Pair} middle
 * @param {Line} corners Of the picture.
 */
export function drawCrosshair(context, middle, [[left, top], [right, bottom]]) {
  const [x, y] = middle.map((place) => Math.round(place - 0.5) + 0.5);
  /** @type {Line[]} */
  const arms = [
    [
      [Math.min(left, x - CROSSHAIR_GAP), y],
      [x - CROSSHAIR_GAP, y],
    ],
    [
      [x + CROSSHAIR_GAP, y],
      [Math.max(right, x + CROSSHAIR_GAP), y],
    ],
    [
      [x, Math.min(top, y - CROSSHAIR_GAP)],
      [x, y - CROSSHAIR_GAP],
    ],
    [
      [x, y + CROSSHAIR_GAP],
      [x, Math.max(bottom, y + CROSSHAIR_GAP)],
    ],
  ];
  context.globalAlpha = 0.45;
  stroke(context, arms, colour("accent"));
  context.globalAlpha = 1;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Line} line
 */
export function drawProfileLine(context, line) {
  stroke(context, [line], colour("caution"));
  context.fillStyle = colour("caution");
  context.fillRect(line[0][0] - 2.5, line[0][1] - 2.5, 5, 5);
}

/**
 * A bar of a round length at the bottom left.
 * @param {CanvasRenderingContext2D} context
 * @param {Pair} size The width and the height of the canvas.
 * @param {number} zoom CSS pixels for one unbinned pixel.
 * @param {number | null} pixelSizeCm
 */
export function drawScaleBar(context, [width, height], zoom, pixelSizeCm) {
  const pixel = pixelSizeCm ?? 1;
  const pixels = roundBelow((Math.min(width / 4, 160) / zoom) * pixel) / pixel;
  const label = length(pixels, pixelSizeCm);
  context.fillStyle = "#000a";
  context.fillRect(6, height - 36, Math.max(pixels * zoom, context.measureText(label).width) + 12, 30);
  context.fillStyle = "#fff";
  context.fillRect(12, height - 14, pixels * zoom, 3);
  context.fillText(label, 12, height - 20);
}
