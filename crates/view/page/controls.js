// The side panel's controls. Each holds the text of an option, which only the server judges.

import { GROUPS, applies } from "./control-list.js";
import { byId, make, setText } from "./dom.js";
import { number, sentence } from "./format.js";
import { choices, choose, known, onChange, set } from "./state.js";

const LOG_STEPS = 200;

/** @type {Map<string, HTMLElement>} The first field of each option. */
const fields = new Map();

/**
 * The text that an option has if it is not set, as far as the last picture shows.
 * @param {string} name
 */
function implied(name) {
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
  const [, digits, unit] = /^([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(\p{L}*)$/u.exec(text) ?? [];
  return [Number(digits), unit || (control.unit ?? "")];
}

/**
 * @param {Control} control
 * @param {NonNullable<Control["scale"]>} scaleOf
 * @returns {[HTMLElement, () => void]}
 */
function slider(control, scaleOf) {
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
function textField(control) {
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
    input.title = text === "auto" ? `Found: ${implied(control.name) ?? "not yet"}` : "";
  }
  return [input, update];
}

/**
 * @param {Control} control
 * @param {string[]} values
 * @returns {[HTMLElement, () => void]}
 */
function menu(control, values) {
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
  select.addEventListener("change", () => enter(control, select.value));
  function update() {
    const text = choices.settings[control.name] ?? "";
    const usual = (text === "" ? implied(control.name) : known.facts?.stated[control.name]) ?? control.usual;
    setText(unset, usual === undefined ? "default" : `${names[usual] ?? usual} (default)`);
    if (select.value !== text) select.value = text;
    select.classList.toggle("unset", text === "");
  }
  return [select, update];
}

/**
 * The values of an option that has only a few; null for any other.
 * @param {Control} control
 * @param {Flag} flag
 */
function valuesOf(control, flag) {
  if (flag.is_switch) return ["true", "false"];
  const areNames = /^[a-z\d.-]+(\|[a-z\d.-]+)+$/.test(flag.value_name);
  return control.choices ?? flag.words ?? (areNames ? flag.value_name.split("|") : null);
}

/**
 * Unsets an option. If it is not set, it asks for it to be found.
 * @param {Control} control
 * @returns {[HTMLElement, () => void]}
 */
function resetButton(control) {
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

/**
 * @param {Control} control
 * @param {Flag} flag
 */
function row(control, flag) {
  const id = `option-${control.name}${control.part === undefined ? "" : `-${control.part}`}`;
  const values = valuesOf(control, flag);
  const [field, updateField] = values ? menu(control, values) : textField(control);
  const message = make("p", { id: `${id}-message`, className: "message", role: "alert" });
  const element = make(
    "div",
    { className: "control" },
    make("label", { htmlFor: id, title: `--${flag.name}: ${flag.help}` }, control.label),
  );
  const updates = [updateField];
  field.id = id;
  field.setAttribute("aria-describedby", message.id);
  if (control.scale) {
    const [range, updateRange] = slider(control, control.scale);
    const [reset, updateReset] = resetButton(control);
    element.append(range, make("span", { className: "field" }, field, reset), message);
    updates.push(updateRange, updateReset);
  } else {
    element.append(field, message);
  }
  if (!fields.has(control.name)) fields.set(control.name, field);

  onChange(() => {
    const fault =
      known.refusal?.option === control.name && !control.part ? sentence(known.refusal.message) : "";
    element.hidden = !applies(control.name, choices.settings) && !fault;
    field.ariaInvalid = String(fault !== "");
    const isNew = fault !== "" && fault !== message.textContent;
    setText(message, fault);
    if (isNew) reveal(element);
    for (const update of updates) update();
  });
  return element;
}

/** @param {HTMLElement} element */
function reveal(element) {
  const details = element.closest("details");
  if (details) details.open = true;
  element.scrollIntoView({ block: "nearest" });
}

/** @param {string | null} name */
export function hasControl(name) {
  return name !== null && fields.has(name);
}

/** @param {string} name */
export function focusControl(name) {
  const field = fields.get(name);
  if (field) reveal(field);
  field?.focus();
}

/** @param {number} pixels */
export function nudgeCenter(pixels) {
  const [center] = quantity({ name: "center", label: "" });
  if (Number.isFinite(center)) set({ center: String(Number((center + pixels).toFixed(3))) }, "center");
}

export function buildControls() {
  const { flags } = known.about;
  const sections = GROUPS.map(([title, controls]) => {
    const rows = controls.flatMap((control) =>
      flags.filter(({ name }) => name === control.name).map((flag) => row(control, flag)),
    );
    return make("section", {}, make("h2", {}, title), ...rows);
  });
  // The dialog for a volume has the first three. An option for a file is listed only if there is a choice.
  const isListed = (/** @type {Flag} */ { name, words }) =>
    !["output", "dtype", "window"].includes(name) &&
    !fields.has(name) &&
    (words?.length !== 0 || name in known.about.settings);
  const others = flags.filter(isListed).map((flag) => {
    return row(
      {
        name: flag.name,
        label: flag.name,
        usual: valuesOf({ name: flag.name, label: "" }, flag) ? undefined : flag.value_name,
      },
      flag,
    );
  });
  const reset = make(
    "button",
    { id: "reset-all", className: "quiet" },
    "Go back to the options of the start",
  );
  reset.addEventListener("click", () => choose({ settings: known.about.settings }, "reset"));
  byId("controls").append(
    ...sections,
    make("details", {}, make("summary", {}, "More options"), ...others),
    make("section", {}, reset),
  );
}

/**
 * In place of the controls, a volume has what its record says, and the volumes of a time series.
 * @param {NonNullable<About["volume"]>} volume
 */
export function buildRecord({ times, parameters }) {
  if (times > 1) {
    const time = make("input", {
      id: "time",
      type: "range",
      min: "0",
      max: String(times - 1),
      value: String(choices.time),
    });
    const shown = make("span");
    time.addEventListener("input", () => choose({ time: time.valueAsNumber }, "time"));
    onChange(() => setText(shown, `${choices.time} / ${times - 1}`));
    const control = make(
      "div",
      { className: "control" },
      make("label", { htmlFor: "time" }, "Time"),
      time,
      shown,
    );
    byId("controls").append(make("section", {}, control));
  }
  const entries = Object.entries(parameters).filter(([, value]) => value !== null);
  const lines = entries.flatMap(([name, value]) => [
    make("dt", {}, name),
    make("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
  ]);
  byId("controls").append(
    make("section", {}, make("h2", {}, "Made with"), make("dl", { id: "record" }, ...lines)),
  );
}
