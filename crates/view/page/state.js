// What the user has chosen and what the server has said. Each change has the whole page brought up to date.

const STORAGE_KEY = "sinoray-view";
const STORAGE_VERSION = 1;

/** @type {Choices} */
export const choices = {
  settings: {},
  pinned: null,
  comparison: "current",
  main: "xy",
  isCorrected: false,
  place: {},
  time: 0,
  windows: {},
  profile: null,
};

export const known = {
  /** @type {About} */
  about: { identity: "", name: "", folder: "", settings: {}, flags: [], volume: null },
  /** @type {Status} */
  status: { arrival: null, job: null },
  /** @type {ScanFacts | null} Of the last picture that was reconstructed or corrected, or else of any. */
  facts: null,
  /** @type {import("./api.js").Refusal | null} Why the present settings give no picture. */
  refusal: null,
  /** What the user changed last, which says how long the next picture may take. */
  cause: "",
};

/** @type {(() => void)[]} */
const listeners = [];
let isDue = false;

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** Changes that are made together are acted on once. */
export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

/**
 * @param {Partial<Choices>} chosen
 * @param {string} [cause]
 */
export function choose(chosen, cause) {
  if (chosen.settings && "lamino" in chosen.settings !== "lamino" in choices.settings) {
    // A slice lies at its height in laminography, and otherwise at its detector row.
    choices.place = { ...choices.place, z: undefined };
  }
  Object.assign(choices, chosen);
  known.cause = cause ?? known.cause;
  try {
    // Each tab has its own choices, and a new one begins with the last that were made.
    const saved = JSON.stringify({ version: STORAGE_VERSION, identity: known.about.identity, choices });
    for (const storage of [sessionStorage, localStorage]) storage.setItem(STORAGE_KEY, saved);
  } catch {
    // A browser that stores nothing only forgets the settings at a reload.
  }
  changed();
}

/**
 * An empty text unsets an option.
 * @param {Settings} changes
 * @param {string} [cause]
 */
export function set(changes, cause) {
  const entries = Object.entries({ ...choices.settings, ...changes }).filter(([, text]) => text !== "");
  // Nobody tunes a picture that they cannot see.
  const comparison = choices.comparison === "pinned" ? "current" : choices.comparison;
  choose({ settings: Object.fromEntries(entries), comparison }, cause);
}

/**
 * Another viewer on the same port starts from its own options, and not from what was saved.
 * @param {About} about
 */
export function begin(about) {
  known.about = about;
  choices.settings = about.settings;
  try {
    const saved = [sessionStorage, localStorage]
      .map((storage) => JSON.parse(storage.getItem(STORAGE_KEY) ?? "{}"))
      .find(({ version, identity }) => version === STORAGE_VERSION && identity === about.identity);
    Object.assign(choices, saved?.choices);
  } catch {
    // As above.
  }
}

export function showsVolume() {
  return choices.main !== "projection" && choices.main !== "sinogram";
}
