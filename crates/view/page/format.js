// Numbers as people read them.

/**
 * @param {number} value
 * @param {number} digits
 */
export function number(value, digits = 5) {
  if (!Number.isFinite(value)) return "no value";
  if (Number.isInteger(value) && Math.abs(value) < 1e7) return String(value);
  const size = Math.abs(value);
  return size < 1e-3 || size >= 1e7
    ? value.toExponential(digits - 1)
    : String(Number(value.toPrecision(digits)));
}

/** @type {[number, string][]} */
const UNITS = [
  [100, "m"],
  [0.1, "mm"],
  [1e-4, "µm"],
  [1e-7, "nm"],
];

/**
 * @param {number} pixels
 * @param {number | null} pixelSizeCm
 */
export function length(pixels, pixelSizeCm) {
  if (pixelSizeCm === null) return `${number(pixels, 4)} px`;
  const centimetres = pixels * pixelSizeCm;
  // A round length may have come out a little below itself.
  const [size, unit] = UNITS.find(([size]) => Math.abs(centimetres) >= 0.9999 * size) ?? [1e-4, "µm"];
  return `${number(centimetres / size, 4)} ${unit}`;
}

/** @param {number} limit The largest of 1, 2, 5, 10 and so on that is within it. */
export function roundBelow(limit) {
  const decade = 10 ** Math.floor(Math.log10(limit));
  return decade * ([5, 2].find((factor) => factor * decade <= limit) ?? 1);
}

/** @param {string} text */
export function sentence(text) {
  // A path or a flag keeps its case.
  return /^[a-z]+[ ,]/.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
}
