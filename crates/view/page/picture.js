// The values of a picture, and what is worked out from them.

const NO_VALUE = 0xffff;
const SAMPLES = 60_000;

/**
 * src/encode.rs describes the bytes.
 * @param {ArrayBuffer} bytes
 * @returns {Picture}
 */
export function decode(bytes) {
  const start = 4 + new DataView(bytes).getUint32(0, true);
  /** @type {Header} */
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(bytes, 4, start - 4)));
  if (!header.levels) return { ...header, values: new Float32Array(bytes, start) };
  const { offset, step } = header.levels;
  const levels = new Uint16Array(bytes, start);
  const values = new Float32Array(levels.length);
  for (let at = 0; at < levels.length; at++) {
    values[at] = levels[at] === NO_VALUE ? NaN : offset + step * levels[at];
  }
  return { ...header, values };
}

/**
 * @param {Ruler} ruler
 * @param {number} index
 */
export function placeOf(ruler, index) {
  return ruler.first + index * ruler.step;
}

/**
 * The pixel at a place, which may lie beyond the ends.
 * @param {Ruler} ruler
 * @param {number} place
 */
export function indexAt(ruler, place) {
  return Math.round((place - ruler.first) / ruler.step) + 0;
}

/**
 * The pixel that the server takes for a place.
 * @param {Ruler} ruler
 * @param {number | undefined} place
 */
export function nearest(ruler, place) {
  if (place === undefined) return Math.floor(ruler.count / 2);
  return Math.min(Math.max(indexAt(ruler, place), 0), ruler.count - 1);
}

/**
 * The outer edges of the first pixel and the last, the lower one first.
 * @param {Ruler} ruler
 * @returns {Pair}
 */
export function edges(ruler) {
  const ends = [placeOf(ruler, -0.5), placeOf(ruler, ruler.count - 0.5)];
  return [Math.min(...ends), Math.max(...ends)];
}

/** @param {Picture} picture */
export function isCoarse({ rulers, pixels }) {
  return pixels[1].step !== rulers[2].step;
}

/**
 * NaN beyond the picture.
 * @param {Picture} picture
 * @param {number} down
 * @param {number} across
 */
export function valueAt({ pixels: [rows, columns], values }, down, across) {
  const row = indexAt(rows, down);
  const column = indexAt(columns, across);
  const isInside = row >= 0 && row < rows.count && column >= 0 && column < columns.count;
  return isInside ? values[row * columns.count + column] : NaN;
}

/**
 * They are matched by place, since other settings may give another grid.
 * @param {Picture} picture
 * @param {Picture} subtracted
 * @returns {Picture}
 */
export function difference(picture, subtracted) {
  const [rows, columns] = picture.pixels;
  const values = new Float32Array(picture.values.length);
  for (let row = 0, at = 0; row < rows.count; row++) {
    const down = placeOf(rows, row);
    for (let column = 0; column < columns.count; column++, at++) {
      values[at] = picture.values[at] - valueAt(subtracted, down, placeOf(columns, column));
    }
  }
  return { ...picture, values };
}

/**
 * Some thousands of its finite values, in order. The corners of a whole slice hold only artefacts, and can be left out.
 * @param {Picture} picture
 * @param {boolean} isSlice
 */
export function sortedSample({ pixels: [rows, columns], values }, isSlice) {
  const isWholeSlice =
    isSlice &&
    rows.count === columns.count &&
    rows.count > 8 &&
    Math.abs(placeOf(rows, (rows.count - 1) / 2)) <= rows.step;
  const radius = isWholeSlice ? rows.count / 2 : Infinity;
  const step = Math.floor(values.length / SAMPLES) | 1;
  const sample = [];
  for (let at = 0; at < values.length; at += step) {
    const down = at / columns.count - rows.count / 2;
    const across = (at % columns.count) - columns.count / 2;
    if (Number.isFinite(values[at]) && down * down + across * across <= radius * radius)
      sample.push(values[at]);
  }
  return Float32Array.from(sample).sort();
}

/**
 * The values between two equal shares at the ends. Its ends always differ.
 * @param {Float32Array} sorted
 * @param {number} share
 * @returns {Pair}
 */
export function bulk(sorted, share) {
  if (sorted.length === 0) return [0, 1];
  for (const skipped of [Math.floor(share * sorted.length), 0]) {
    const low = sorted[skipped];
    const high = sorted[sorted.length - 1 - skipped];
    if (low < high) return [low, high];
  }
  const margin = Math.abs(sorted[0]) || 1;
  return [sorted[0] - margin, sorted[0] + margin];
}

/**
 * Grey from black to white across a window, and clear where there is no value.
 * @param {Picture} picture
 * @param {Pair} window
 */
export function greys({ pixels: [rows, columns], values }, [low, high]) {
  const image = new ImageData(columns.count, rows.count);
  const pixels = new Uint32Array(image.data.buffer);
  const gain = 255 / (high - low);
  for (let at = 0; at < values.length; at++) {
    const level = (values[at] - low) * gain + 0.5;
    const grey = level < 0 ? 0 : level > 255 ? 255 : level | 0;
    pixels[at] = Number.isNaN(level) ? 0 : 0xff000000 | (grey * 0x010101);
  }
  return image;
}
