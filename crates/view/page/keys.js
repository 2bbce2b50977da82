// The keyboard. One table gives both what the keys do and the list of them.

import { byId, make } from "./dom.js";
import { savePicture } from "./export.js";
import { toggleAutomaticWindow, widenWindow } from "./histogram.js";
import { configDialog, copyCommand, openVolumeDialog } from "./keep.js";
import { mainPane, shownPanes } from "./stage.js";
import { choose, known } from "./state.js";
import { nextProfile, nextTab, pin, restore, showKeys, toggleComparison } from "./toolbar.js";
import { nudgeCenter } from "./widgets.js";

const PAN_PIXELS = 60;

/** @typedef {[keys: string, meaning: string, actions: Record<string, (event: KeyboardEvent) => unknown>]} Binding */

/**
 * @param {number} right
 * @param {number} down
 */
function arrow(right, down) {
  return (/** @type {KeyboardEvent} */ event) => {
    if (event.shiftKey) mainPane().panBy([-right * PAN_PIXELS, -down * PAN_PIXELS]);
    else mainPane().step(right ? 2 : 1, right + down);
  };
}

/** @param {number} planes */
function leaf(planes) {
  return () => mainPane().step(0, planes);
}

/** @param {number} index */
function enlarge(index) {
  return () => choose({ main: (shownPanes()[index] ?? mainPane()).name });
}

/** @type {Binding[]} */
const FOR_LOOKING = [
  [
    "Click, arrows",
    "Move the crosshair; it can be dragged too",
    { ArrowLeft: arrow(-1, 0), ArrowRight: arrow(1, 0), ArrowUp: arrow(0, -1), ArrowDown: arrow(0, 1) },
  ],
  ["Drag, Shift and arrows", "Pan", {}],
  [
    "Wheel, + − 0",
    "Zoom in, zoom out, and fit",
    {
      "+": () => mainPane().zoomBy(1.5),
      "=": () => mainPane().zoomBy(1.5),
      "-": () => mainPane().zoomBy(1 / 1.5),
      0: () => mainPane().fit(),
    },
  ],
  [
    ", .  Page Up, Page Down",
    "One plane back or on, and ten",
    { ",": leaf(-1), ".": leaf(1), PageUp: leaf(-10), PageDown: leaf(10) },
  ],
  ["1 2 3", "Choose the large pane", { 1: enlarge(0), 2: enlarge(1), 3: enlarge(2) }],
  [
    "A, N, M",
    "An automatic window; narrower; wider",
    { a: toggleAutomaticWindow, n: () => widenWindow(0.8), m: () => widenWindow(1.25) },
  ],
  ["L, Shift and drag", "A profile across, down or none; along any line", { l: nextProfile }],
  ["I", "Save the picture", { i: () => savePicture(mainPane()) }],
  ["?", "This list", { "?": showKeys }],
];

/** @type {Binding[]} */
const FOR_TUNING = [
  ["V", "The volume, the raw scan or the corrected scan", { v: nextTab }],
  [
    "[ ]  { }",
    "Move the centre by a quarter of a pixel, and by two",
    {
      "[": () => nudgeCenter(-0.25),
      "]": () => nudgeCenter(0.25),
      "{": () => nudgeCenter(-2),
      "}": () => nudgeCenter(2),
    },
  ],
  ["P, U", "Pin the settings; go back to them", { p: pin, u: restore }],
  [
    "F, D",
    "Flip to the pinned picture; show the difference",
    { f: () => toggleComparison("pinned"), d: () => toggleComparison("difference") },
  ],
  [
    "C, S, W",
    "Copy the command; save the configuration; write the volume",
    { c: copyCommand, s: () => configDialog.open(), w: openVolumeDialog },
  ],
  ["Tab, Escape", "Go through the controls; leave a field", {}],
];

/** @param {KeyboardEvent} event Whether the element with the focus has a use for the key. */
function belongsToFocus({ target, key }) {
  if (document.querySelector("dialog[open]")) return true;
  if (target instanceof HTMLInputElement && target.type !== "range") return true;
  // A menu that was reached by the keyboard is searched by its letters. One that was clicked just keeps the focus.
  if (target instanceof HTMLSelectElement && !target.dataset.wasClicked) return true;
  const isForMoving = /^(Arrow|Page)/.test(key);
  return isForMoving && (target instanceof HTMLInputElement || target instanceof HTMLSelectElement);
}

export function bindKeys() {
  const bindings = known.about.volume ? FOR_LOOKING : [...FOR_LOOKING, ...FOR_TUNING];
  const actions = new Map(bindings.flatMap(([, , actions]) => Object.entries(actions)));
  byId("keys").append(
    ...bindings.flatMap(([keys, meaning]) => [make("dt", {}, keys), make("dd", {}, meaning)]),
  );
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target instanceof HTMLElement && !event.target.closest("dialog"))
      event.target.blur();
    const action = actions.get(event.key) ?? actions.get(event.key.toLowerCase());
    // Many keyboards need AltGr or Option for brackets.
    const isBrowsers =
      event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && !/^[[\]{}]$/.test(event.key));
    if (!action || isBrowsers || belongsToFocus(event)) return;
    event.preventDefault();
    action(event);
  });
}
