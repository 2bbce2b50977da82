// The parts of a control. Each comes with a function that brings it up to date. All hold the text of an option, which
// only the server judges.

import { isRuledOut } from "./control-list.js";
import { make, setText } from "./dom.js";
import { number } from "./format.js";
import { choices, known, set } from "./state.js";

const LOG_STEPS = 200;

/**
 * The text that an option has if it is not set, as far as the last picture shows.
 * @param {string} name
 */
export function implied(name) {
  const { facts } = known;
  const recorded = facts?.parameters[name.replaceAll("-", "_")];
  if (name === "pixel-size") {
    const size = facts?.parameters.pixel_size_cm;
    return typeof size === "number" ? `${number(size * 1e4)}um` : undefined;
  }
  const isTaken =
    ["vo", "munch", "iterations", "center-row"].includes(name) && recorded !== null && recorded !== undefined;
  return facts?.found[name] ?? facts?.stated[name] ?? (isTaken ? String(recorded) : undefined);
}

/**
 * @param {Control} control
 * @param {string | undefined} text
 */
function ownPart({ part }, text) {
  return part === undefined ? text : text?.split(",")[part]?.trim();
}

/** @param {string} name What was found of the axis, but for the option that is being changed. */
function heldAxis(name) {
  const { facts } = known;
  // A note says that a value only stands in.
  if (!facts || facts.notes.length > 0) return {};
  const isOpen = (/** @type {string} */ other) =>
    other !== name && (choices.settings[other] ?? "auto") === "auto";
  const open = ["center", "tilt", "lamino", "reverse"].filter(
    (other) => isOpen(other) && other in facts.found,
  );
  // An option that was only just unset is still among the last picture's.
  const held = open.filter(
    (other) =>
      other === "center" || other in choices.settings || (other !== "lamino" && "beam" in facts.stated),
  );
  return Object.fromEntries(held.map((other) => [other, facts.found[other]]));
}

/**
 * @param {Control} control
 * @param {string} text
 * @param {boolean} isDragged
 */
function enter({ name, part, movesAxis }, text, isDragged = false) {
  let whole = text.trim();
  if (part !== undefined && whole !== "") {
    const parts = (choices.settings[name] ?? implied(name) ?? ",,").split(",").map((one) => one.trim());
    parts[part] = whole;
    whole = parts.join(", ");
  }
  set({ ...(movesAxis && isDragged && heldAxis(name)), [name]: whole }, name);
}

/**
 * @param {Control} control
 * @returns {[number, string]} The number that is in force, which is NaN if there is none, and its unit.
 */
function quantity(control) {
  const given = choices.settings[control.name];
  const middleRow =
    control.name === "center-row" && known.facts ? String((known.facts.shape[0] - 1) / 2) : undefined;
  const text =
    ownPart(control, given === undefined || given === "auto" ? implied(control.name) : given) ??
    middleRow ??
    control.usual ??
    "";
  const [, digits, unit] = /^([-+]?[\d.,]+(?:e[-+]?\d+)?)\s*(\p{L}*)$/u.exec(text) ?? [];
  return [Number(digits?.replace(",", ".")), unit || (control.unit ?? "")];
}

/**
 * @param {Control} control
 * @param {NonNullable<Control["scale"]>} scaleOf
 * @returns {[HTMLElement, () => void]}
 */
export function slider(control, scaleOf) {
  const input = make("input", { type: "range", ariaLabel: `${control.label} slider` });
  /** @type {Scale} */
  let scale = [0, 1, 1];
  let isHeld = false;
  input.addEventListener("pointerdown", () => (isHeld = true));
  for (const name of ["pointerup", "pointercancel"]) {
    input.addEventListener(name, () => {
      isHeld = false;
      // The last input event may come after this one.
      setTimeout(update);
    });
  }
  input.addEventListener("input", () => {
    const [low, high, step] = scale;
    const value = step
      ? input.valueAsNumber
      : Number((low * (high / low) ** (input.valueAsNumber / LOG_STEPS)).toPrecision(3));
    enter(control, `${value}${quantity(control)[1]}`, true);
  });
  function update() {
    const [value] = quantity(control);
    input.classList.toggle("unset", !(control.name in choices.settings));
    if (isHeld) return;
    const columns = known.facts?.shape[2] ?? 1000;
    scale = typeof scaleOf === "function" ? scaleOf(value || 0, columns) : scaleOf;
    const [low, high, step] = scale;
    Object.assign(input, step ? { min: low, max: high, step } : { min: 0, max: LOG_STEPS, step: 1 });
    const position = step ? value : (LOG_STEPS * Math.log(value / low)) / Math.log(high / low);
    input.valueAsNumber = Number.isFinite(position) ? position : Math.max(Number(input.min), 0);
    input.ariaValueText = Number.isFinite(value) ? String(value) : (control.usual ?? "");
  }
  return [input, update];
}

/**
 * @param {Control} control
 * @returns {[HTMLElement, () => void]}
 */
export function textField(control) {
  const input = make("input", { spellcheck: false, autocomplete: "off" });
  let shown = "";
  input.addEventListener("change", () => enter(control, input.value));
  function update() {
    const text = ownPart(control, choices.settings[control.name]) ?? "";
    // What is being typed stays, unless the setting itself has changed.
    if (text !== shown || document.activeElement !== input) input.value = text;
    shown = text;
    const isOff = control.usual === "off";
    input.placeholder = (isOff ? undefined : ownPart(control, implied(control.name))) ?? control.usual ?? "";
    input.title = text || input.placeholder;
  }
  return [input, update];
}

/**
 * @param {Control} control
 * @param {string[]} values
 * @returns {[HTMLElement, () => void]}
 */
export function menu(control, values) {
  const unset = make("option", { value: "" });
  const given = known.about.settings[control.name];
  const all = new Set(given === undefined ? values : [...values, given]);
  const names = /** @type {Settings} */ ({ true: "on", false: "off" });
  const select = make(
    "select",
    {},
    unset,
    ...[...all].map((value) => make("option", { value }, names[value] ?? value)),
  );
  select.addEventListener("pointerdown", () => (select.dataset.wasClicked = "true"));
  select.addEventListener("blur", () => delete select.dataset.wasClicked);
  select.addEventListener("change", () => enter(control, select.value));
  function update() {
    const text = choices.settings[control.name] ?? "";
    const usual = (text === "" ? implied(control.name) : known.facts?.stated[control.name]) ?? control.usual;
    setText(unset, usual === undefined ? "default" : `${names[usual] ?? usual} (default)`);
    if (select.value !== text) select.value = text;
    for (const option of select.options) option.disabled = isRuledOut(control.name, option.value);
    select.classList.toggle("unset", text === "");
  }
  return [select, update];
}

/**
 * Unsets an option. If it is not set, it asks for it to be found.
 * @param {Control} control
 * @returns {[HTMLElement, () => void]}
 */
export function resetButton(control) {
  const button = make("button", { className: "quiet" });
  const isSet = () => control.name in choices.settings;
  button.addEventListener("click", () => enter(control, isSet() ? "" : "auto"));
  function update() {
    button.hidden = !isSet() && !control.hasAuto;
    button.title = isSet() ? `Reset ${control.label}` : `Find ${control.label} from the scan`;
    button.ariaLabel = button.title;
    setText(button, isSet() ? "×" : "auto");
  }
  return [button, update];
}

/** @param {number} pixels */
export function nudgeCenter(pixels) {
  const [center] = quantity({ name: "center", label: "" });
  if (Number.isFinite(center)) set({ center: String(Number((center + pixels).toFixed(3))) }, "center");
}
