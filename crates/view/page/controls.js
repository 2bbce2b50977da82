// The side panel's controls. Each has the message for its option beside it.

import { GROUPS, applies, plainControl } from "./control-list.js";
import { byId, make, setText } from "./dom.js";
import { sentence } from "./format.js";
import { choices, choose, known, onChange } from "./state.js";
import { implied, menu, resetButton, slider, textField } from "./widgets.js";

/** @type {Map<string, HTMLElement>} The first field of each option. */
const fields = new Map();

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
  const hint = make("p", { className: "hint" });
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
  element.append(hint);
  if (!fields.has(control.name)) fields.set(control.name, field);

  onChange(() => {
    const fault =
      known.refusal?.option === control.name && !control.part ? sentence(known.refusal.message) : "";
    element.hidden = !applies(control.name, choices.settings) && !fault;
    field.ariaInvalid = String(fault !== "");
    const isNew = fault !== "" && fault !== message.textContent;
    setText(message, fault);
    // Nothing may move under a slider that is being dragged.
    if (isNew && !document.querySelector("input[type=range]:active")) reveal(element);
    const found = choices.settings[control.name] === "auto" ? implied(control.name) : undefined;
    setText(hint, found === undefined ? "" : `found ${found}`);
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
  const others = flags.filter(isListed).map((flag) => row(plainControl(flag), flag));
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
