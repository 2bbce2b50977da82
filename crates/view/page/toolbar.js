// The buttons at the top, whose actions the keys share.

import { byId, find } from "./dom.js";
import { savePicture } from "./export.js";
import { configDialog, copyCommand, openVolumeDialog } from "./keep.js";
import { mainPane, pinPictures } from "./stage.js";
import { choices, choose, onChange, showsVolume } from "./state.js";

const TABS = /** @type {const} */ (["volume", "raw", "corrected"]);
const COMPARISONS = /** @type {const} */ (["current", "pinned", "difference"]);

function currentTab() {
  if (showsVolume()) return "volume";
  return choices.isCorrected ? "corrected" : "raw";
}

/** @param {(typeof TABS)[number]} tab */
function showTab(tab) {
  const place = { ...choices.place };
  const isVolume = tab === "volume";
  if (isVolume !== showsVolume() && !("lamino" in choices.settings)) {
    // A slice lies at its detector row.
    if (isVolume) place.z = place.row;
    else place.row = place.z;
  }
  const usualMain = isVolume ? "xy" : "projection";
  choose(
    { main: isVolume === showsVolume() ? choices.main : usualMain, isCorrected: tab === "corrected", place },
    "tab",
  );
}

export function nextTab() {
  showTab(TABS[(TABS.indexOf(currentTab()) + 1) % TABS.length]);
}

export function pin() {
  pinPictures();
  choose({ pinned: choices.settings, comparison: "current" });
}

export function restore() {
  if (choices.pinned) choose({ settings: choices.pinned, comparison: "current" }, "restore");
}

/** @param {Comparison} comparison It goes back to the current picture if it is there already. */
export function toggleComparison(comparison) {
  if (choices.pinned) choose({ comparison: choices.comparison === comparison ? "current" : comparison });
}

/** Across, then down, then none. */
export function nextProfile() {
  const along = choices.profile?.pane === choices.main ? choices.profile.along : null;
  if (along === null) choose({ profile: { pane: choices.main, along: "across" } });
  else choose({ profile: along === "across" ? { pane: choices.main, along: "down" } : null });
}

export function showKeys() {
  find("#keys-dialog", HTMLDialogElement).showModal();
}

function update() {
  for (const tab of TABS) byId(`show-${tab}`).ariaPressed = String(tab === currentTab());
  for (const one of COMPARISONS) byId(`compare-${one}`).ariaPressed = String(one === choices.comparison);
  byId("comparisons").hidden = choices.pinned === null;
  byId("toggle-profile").ariaPressed = String(!byId("profile").hidden);
}

export function buildToolbar() {
  /** @type {Record<string, () => unknown>} */
  const actions = {
    pin,
    restore,
    "toggle-profile": () =>
      choose({ profile: byId("profile").hidden ? { pane: choices.main, along: "across" } : null }),
    "copy-command": copyCommand,
    "save-config": () => configDialog.open(),
    "save-picture": () => savePicture(mainPane()),
    "make-volume": openVolumeDialog,
    "show-keys": showKeys,
  };
  for (const tab of TABS) actions[`show-${tab}`] = () => showTab(tab);
  for (const comparison of COMPARISONS) actions[`compare-${comparison}`] = () => choose({ comparison });
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  for (const button of document.querySelectorAll("dialog .close")) {
    button.addEventListener("click", () => button.closest("dialog")?.close());
  }
  onChange(update);
}
