// What `check` finds, and the warnings of the last picture and the last volume.

import { PAGE, Refusal, ask } from "./api.js";
import { settingsOfPictures } from "./control-list.js";
import { focusControl, hasControl } from "./controls.js";
import { byId, make, setText } from "./dom.js";
import { sentence } from "./format.js";
import { changed, choices, known, onChange, set } from "./state.js";

/** The first check waits this many milliseconds, so that the coarse vertical planes get in before it. */
const FIRST_CHECK_DELAY = 500;

/** @type {Finding[]} */
let findings = [];
let scanOfFindings = 0;
let progress = "";
/** @type {string | null} The scan that was last checked by itself, told by how much of it had arrived. */
let checkedByItself = null;
let listed = "";

async function check() {
  progress = "Examining the scan…";
  changed();
  try {
    ({ findings } = await ask("check", {
      channel: `${PAGE} check`,
      settings: settingsOfPictures(choices.settings),
    }));
    progress = findings.length === 0 ? "Nothing was found wrong." : "";
  } catch (error) {
    const refusal = Refusal.of(error);
    if (refusal.kind === "superseded") return;
    progress = `The scan could not be examined: ${refusal.withOption}`;
  }
  changed();
}

/** @param {Finding} finding */
function isApplied({ settings }) {
  const entries = Object.entries(settings);
  return entries.length > 0 && entries.every(([name, text]) => choices.settings[name] === text);
}

/** @param {string} text A line must not break at the hyphens of a flag. */
function withWholeFlags(text) {
  return text
    .split(/(--[a-z-]+)/)
    .map((piece, index) => (index % 2 ? make("span", { className: "flag" }, piece) : piece));
}

/** @param {Finding} finding */
function item(finding) {
  const { code, message, confidence, option, settings } = finding;
  const title = sentence(`${code.replaceAll("-", " ")} `) + (confidence === "likely" ? "(likely)" : "");
  const heading = make("div", {}, make("span", { title: message }, title));
  if (Object.keys(settings).length > 0) {
    const apply = make(
      "button",
      { disabled: isApplied(finding), ariaLabel: `Apply ${code}` },
      isApplied(finding) ? "Applied" : "Apply",
    );
    apply.addEventListener("click", () => set(settings, option ?? code));
    heading.append(apply);
  } else if (option !== null && hasControl(option)) {
    const show = make("button", { ariaLabel: `Go to ${option}` }, "Set…");
    show.addEventListener("click", () => focusControl(option));
    heading.append(show);
  }
  return make(
    "li",
    { className: isApplied(finding) ? "applied" : "" },
    heading,
    make("p", {}, ...withWholeFlags(sentence(message))),
  );
}

function update() {
  const { arrival, job } = known.status;
  if ((arrival?.scan ?? 0) !== scanOfFindings) {
    scanOfFindings = arrival?.scan ?? 0;
    findings = [];
    progress = "";
  }
  const scan = arrival ? String(arrival.generation) : "finished";
  // Nothing is examined until the options give a slice.
  if (known.facts?.method && (!arrival || arrival.is_complete) && checkedByItself !== scan) {
    checkedByItself = scan;
    setTimeout(check, FIRST_CHECK_DELAY);
  }
  const isNews = (/** @type {Warning} */ { code }) => !findings.some((finding) => finding.code === code);
  const ofPicture = (known.facts?.warnings ?? []).filter(isNews);
  const isUnsaid = (/** @type {string} */ text) =>
    ![...findings, ...ofPicture].some(({ message }) => message === text);
  const ofVolume = (job?.warnings ?? [])
    .filter(isUnsaid)
    .map((message) => ({ code: "in-the-volume", message }));
  const all = [
    ...findings,
    ...[...ofPicture, ...ofVolume].map((warning) => ({
      ...warning,
      confidence: "",
      option: null,
      settings: {},
    })),
  ];

  setText(byId("check-state"), all.length > 0 && progress.startsWith("Nothing") ? "" : progress);
  // A list that is built again loses the focus.
  const contents = JSON.stringify([all, all.map(isApplied)]);
  if (contents === listed) return;
  listed = contents;
  const list = byId("findings");
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...all.map(item));
  const next = list.querySelector("button:enabled");
  if (hadFocus) (next instanceof HTMLElement ? next : byId("check")).focus();
}

export function buildFindings() {
  byId("check").addEventListener("click", check);
  onChange(update);
}
