// The options that have a control of their own, and which of them apply together.

import { choices, known } from "./state.js";

const FILTERS = [
  "ramlak",
  "shepp-logan",
  "cosine",
  "hamming",
  "hann",
  "tukey",
  "lanczos",
  "parzen",
  "sirt",
  "none",
];

/**
 * A stretch about the value, which is short enough for a drag to move by fractions of a pixel.
 * @param {number} value
 * @param {number} columns
 * @returns {Scale}
 */
function about(value, columns) {
  const reach = Math.max(10, Math.round(columns / 100));
  return [Math.round(value) - reach, Math.round(value) + reach, 0.05];
}

/** @type {[string, Control[]][]} */
export const GROUPS = [
  [
    "Axis",
    [
      { name: "center", label: "Centre", scale: about, usual: "auto" },
      { name: "tilt", label: "Tilt, °", scale: [-3, 3, 0.01], usual: "0", hasAuto: true, movesAxis: true },
      { name: "shifts", label: "Shifts", usual: "none" },
    ],
  ],
  [
    "Cleaning",
    [
      { name: "rings", label: "Rings", usual: "none" },
      { name: "vo", part: 0, label: "SNR", scale: [1.1, 10, 0.1] },
      { name: "vo", part: 1, label: "Large width", scale: [3, 151, 2] },
      { name: "vo", part: 2, label: "Small width", scale: [3, 81, 2] },
      { name: "munch", part: 0, label: "Levels", scale: [1, 8, 1] },
      { name: "munch", part: 1, label: "Order", scale: [1, 10, 1] },
      { name: "munch", part: 2, label: "Damping", scale: [0.2, 8, 0.1] },
      { name: "double-flat", label: "Width", scale: [3, 61, 2], usual: "7" },
      { name: "outliers", label: "Spots", scale: [0.005, 1], usual: "off", hasAuto: true },
      { name: "beam-hardening", label: "Hardening", scale: [0, 0.5, 0.005], usual: "off" },
    ],
  ],
  [
    "Phase",
    [
      { name: "paganin", label: "Paganin δ/β", scale: [1, 3000], usual: "off" },
      { name: "energy", label: "Energy", usual: "such as 20keV" },
      { name: "distance", label: "Distance", usual: "such as 10cm" },
      { name: "unsharp", label: "Unsharp", usual: "such as 1, 1.5" },
    ],
  ],
  [
    "Reconstruction",
    [
      { name: "method", label: "Method", usual: "fbp" },
      { name: "filter", label: "Filter", choices: FILTERS, usual: "ramlak" },
      { name: "cutoff", label: "Cutoff", scale: [0.1, 1, 0.01], usual: "1" },
      { name: "strength", label: "Strength", scale: [0.1, 10], usual: "1" },
      { name: "iterations", label: "Iterations", scale: [1, 200, 1] },
      { name: "bin", label: "Binning", choices: ["1", "2", "3", "4", "8"], usual: "1" },
      { name: "clip-circle", label: "Circle only", usual: "false" },
    ],
  ],
  [
    "Geometry",
    [
      { name: "beam", label: "Beam", usual: "parallel" },
      {
        name: "source-distance",
        label: "Source",
        scale: (value, columns) => [(value || 2 * columns) / 2, (value || 2 * columns) * 2],
        unit: "px",
        usual: "to the axis",
        movesAxis: true,
      },
      {
        name: "lamino",
        label: "Lamino, °",
        scale: [-60, 60, 0.05],
        usual: "off",
        hasAuto: true,
        movesAxis: true,
      },
      {
        name: "center-row",
        label: "Central row",
        scale: (value, columns) => about(value, 5 * columns),
        usual: "middle",
        movesAxis: true,
      },
      { name: "range", label: "Range, °", usual: "from the file" },
      { name: "half-tomo", label: "Half-tomo" },
      { name: "reverse", label: "Reversed", usual: "false" },
      { name: "pixel-size", label: "Pixel size", usual: "such as 1.3um" },
    ],
  ],
];

/** @type {Record<string, string[] | undefined>} */
const OTHER_CHOICES = {
  values: ["counts", "transmission", "attenuation"],
  layout: ["projections", "sinograms"],
  padding: ["edge", "zeros", "reflect", "symmetric", "wrap"],
  compat: ["nabu"],
};

/**
 * The control of any other option. Its help ends with its default.
 * @param {Flag} flag
 * @returns {Control}
 */
export function plainControl({ name, help, value_name: valueName, is_switch: isSwitch }) {
  const stated = /\(([^()]{1,16})\)$/.exec(help)?.[1];
  const values = OTHER_CHOICES[name];
  const form = /[:,]/.test(valueName) ? valueName : undefined;
  const usual =
    values || isSwitch || valueName.includes("|") ? stated : [stated, form].filter(Boolean).join("; or ");
  return { name, label: name, choices: values, usual: usual || undefined };
}

/**
 * Only backprojection takes rays that are not level and parallel.
 * @param {string} name
 * @param {string} value
 */
export function isRuledOut(name, value) {
  if (name !== "method") return false;
  const settings = settingsInForce();
  const isParallel =
    (settings.beam ?? known.facts?.stated.beam ?? "parallel") === "parallel" && !("lamino" in settings);
  return !isParallel && !["", "fbp", "auto"].includes(value);
}

/** @param {Settings} settings */
export function isIterative({ method }) {
  return ["tv", "sirt", "cgls"].includes(method);
}

/**
 * A length that is set while the beam is not may be meant for a beam that the file states.
 * @param {Settings} settings
 * @param {string} name
 */
function mayDiverge(settings, name) {
  const beam = settings.beam ?? known.facts?.stated.beam;
  return settings.beam !== "parallel" && (name in settings || beam === "fan" || beam === "cone");
}

/**
 * An option that does not apply is hidden and not sent, but keeps its value for when it applies again.
 * @type {Record<string, (settings: Settings) => boolean>}
 */
const NEEDS = {
  vo: ({ rings }) => rings === "vo",
  munch: ({ rings }) => rings === "munch",
  "double-flat": ({ rings }) => rings === "double-flat",
  "outlier-size": (settings) => "outliers" in settings,
  energy: (settings) => "paganin" in settings || "energy" in settings,
  distance: (settings) => "paganin" in settings || "distance" in settings,
  unsharp: (settings) => "paganin" in settings || "smooth" in settings || "unsharp" in settings,
  filter: (settings) => !isIterative(settings),
  cutoff: (settings) => !isIterative(settings),
  padding: (settings) => !isIterative(settings),
  strength: ({ method }) => method === "tv",
  positive: ({ method }) => method === "tv" || method === "sirt",
  extend: isIterative,
  iterations: (settings) => isIterative(settings) || settings.filter === "sirt",
  fill: (settings) => settings["clip-circle"] === "true",
  endpoint: (settings) => "range" in settings,
  angles: (settings) => !("range" in settings),
  "angle-column": (settings) => "angles" in settings && !("range" in settings),
  "source-distance": (settings) => mayDiverge(settings, "source-distance"),
  "center-row": (settings) =>
    "lamino" in settings || (settings.beam !== "fan" && mayDiverge(settings, "center-row")),
  lamino: ({ beam }) => beam !== "fan" && beam !== "cone",
  depth: (settings) => "lamino" in settings && applies("lamino", settings),
  window: ({ dtype }) => dtype === "u8" || dtype === "u16",
};

/**
 * @param {string} name
 * @param {Settings} settings
 * @returns {boolean}
 */
export function applies(name, settings) {
  return NEEDS[name]?.(settings) ?? true;
}

/** The settings that apply, in the order of their names. */
export function settingsInForce(settings = choices.settings) {
  const names = Object.keys(settings).filter((name) => applies(name, settings));
  return Object.fromEntries(names.sort().map((name) => [name, settings[name]]));
}

/**
 * The same without those that only say how a volume is stored.
 * @param {Settings} settings
 */
export function settingsOfPictures(settings) {
  const shown = settingsInForce(settings);
  for (const { name, section } of known.about.flags) {
    if (section === "Output") delete shown[name];
  }
  return shown;
}
