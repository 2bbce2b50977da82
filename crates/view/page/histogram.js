// The window, and the histogram that it is set on. The server knows of neither.

import { byId, cleared, colour, drag, find } from "./dom.js";
import { number } from "./format.js";
import { stroke } from "./overlay.js";
import { bulk, isCoarse, sortedSample } from "./picture.js";
import { choices, choose, onChange, showsVolume } from "./state.js";

const BINS = 128;
/** The share of the values that an automatic window leaves black, and the same white. */
const CLIPPED = 0.005;
/** An end of the window is taken hold of within so many pixels. */
const GRIP = 12;

const canvas = find("#histogram", HTMLCanvasElement);
const ends = ["#window-low", "#window-high"].map((id) => find(id, HTMLInputElement));

/** @type {Record<string, {picture: Picture, sorted: Float32Array} | undefined>} For each kind. */
const measured = {};
/** That of the large pane. */
let shownUnit = "";
/** @type {Pair | null} The histogram's own ends, while the window is dragged on it. */
let heldRange = null;

/** Pictures of one kind share a window. */
function kind(unit = shownUnit) {
  if (choices.comparison === "difference") return `difference ${unit}`;
  return `${showsVolume() || choices.isCorrected ? "made" : "raw"} ${unit}`;
}

/**
 * A coarse picture has less noise, so a window that followed it would flicker.
 * @param {Picture | null} picture
 * @param {boolean} isSlice
 */
export function measure(picture, isSlice) {
  shownUnit = picture?.unit ?? shownUnit;
  const last = measured[kind()]?.picture;
  if (!picture || picture === last || (last && isCoarse(picture) && !isCoarse(last))) return;
  measured[kind()] = { picture, sorted: sortedSample(picture, isSlice) };
}

/** @returns {Pair} */
export function currentWindow(unit = shownUnit) {
  const [low, high] = bulk(measured[kind(unit)]?.sorted ?? new Float32Array(), CLIPPED);
  const reach = Math.max(-low, high);
  return choices.windows[kind(unit)] ?? (choices.comparison === "difference" ? [-reach, reach] : [low, high]);
}

/** @param {Pair | undefined} window Without one, it is chosen from the picture. */
function setWindow(window) {
  if (window && !(window[0] < window[1] && window.every(Number.isFinite))) return;
  choose({ windows: { ...choices.windows, [kind()]: window } });
}

export function toggleAutomaticWindow() {
  setWindow(choices.windows[kind()] ? undefined : currentWindow());
}

/** @param {number} factor On its width. */
export function widenWindow(factor) {
  const [low, high] = currentWindow();
  const margin = ((high - low) * (factor - 1)) / 2;
  setWindow([low - margin, high + margin]);
}

/** @returns {Pair} */
function range() {
  const [least, greatest] = bulk(measured[kind()]?.sorted ?? new Float32Array(), CLIPPED / 10);
  const [low, high] = currentWindow();
  const from = Math.min(least, low);
  const to = Math.max(greatest, high);
  return heldRange ?? [from - (to - from) * 0.08, to + (to - from) * 0.08];
}

function draw() {
  const context = cleared(canvas);
  const { clientWidth: width, clientHeight: height } = canvas;
  const [from, to] = range();
  const window = currentWindow();
  const [left, right] = window.map((end) => ((end - from) / (to - from)) * width);
  context.fillStyle = colour("raised");
  context.fillRect(left, 0, right - left, height);

  const counts = new Uint32Array(BINS);
  for (const value of measured[kind()]?.sorted ?? []) {
    const bin = Math.floor(((value - from) / (to - from)) * BINS);
    if (bin >= 0 && bin < BINS) counts[bin]++;
  }
  // The root keeps a small feature visible beside the air.
  const tallest = Math.sqrt(Math.max(1, ...counts));
  context.fillStyle = colour("dim");
  context.beginPath();
  counts.forEach((count, bin) =>
    context.rect((bin * width) / BINS, height, width / BINS, (-Math.sqrt(count) / tallest) * (height - 6)),
  );
  context.fill();
  context.lineWidth = 2;
  stroke(
    context,
    [
      [
        [left, 0],
        [left, height],
      ],
      [
        [right, 0],
        [right, height],
      ],
    ],
    colour("accent"),
  );

  ends.forEach((input, end) => {
    if (document.activeElement !== input) input.value = number(window[end], 4);
  });
  byId("window-auto").ariaPressed = String(!choices.windows[kind()]);
}

/** @param {PointerEvent} press */
function dragWindow(press) {
  const [from, to] = range();
  const start = currentWindow();
  const perPixel = (to - from) / canvas.clientWidth;
  const pressed = from + press.offsetX * perPixel;
  const nearer = pressed - start[0] < start[1] - pressed ? 0 : 1;
  const movesBoth = pressed > start[0] + GRIP * perPixel && pressed < start[1] - GRIP * perPixel;
  heldRange = [from, to];
  /** @param {PointerEvent} event */
  const move = (event) => {
    const shift = (event.clientX - press.clientX) * perPixel;
    /** @type {Pair} */
    const window = movesBoth ? [start[0] + shift, start[1] + shift] : [...start];
    if (!movesBoth) window[nearer] = pressed + shift;
    setWindow(window);
  };
  drag(canvas, press, move, () => {
    heldRange = null;
    draw();
  });
}

export function buildHistogram() {
  canvas.addEventListener("pointerdown", dragWindow);
  byId("window-auto").addEventListener("click", toggleAutomaticWindow);
  ends.forEach((input, end) => {
    input.addEventListener("change", () => {
      /** @type {Pair} */
      const window = [...currentWindow()];
      window[end] = input.value.trim() === "" ? NaN : Number(input.value);
      setWindow(window);
      input.value = number(currentWindow()[end], 4);
    });
  });
  new ResizeObserver(draw).observe(canvas);
  onChange(draw);
}
