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
  Object.assign(choices, chosen);
  known.cause = cause ?? known.cause;
  try {
    const saved = { version: STORAGE_VERSION, identity: known.about.identity, choices };
    localStorage.setItem(STORAGE_KEY, JSON.stringify(saved));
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
    const saved = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "{}");
    if (saved.version === STORAGE_VERSION && saved.identity === about.identity)
      Object.assign(choices, saved.choices);
  } catch {
    // As above.
  }
}

export function showsVolume() {
  return choices.main !== "projection" && choices.main !== "sinogram";
}
