// Keeping what was tuned: the command, the configuration and the volume.

import { Refusal, ask } from "./api.js";
import { settingsInForce } from "./control-list.js";
import { byId, find, toast } from "./dom.js";
import { sentence } from "./format.js";
import { currentWindow } from "./histogram.js";
import { choices, choose, known, onChange, set, showsVolume } from "./state.js";
import { takeStatus } from "./status.js";

/** The command is fetched once the settings have not changed for this many milliseconds. */
const COMMAND_DELAY = 250;

/** The last one that the server gave, which outlasts the server. */
let command = { settings: "", text: "" };
let commandTimer = 0;
let commandAskedFor = "";

async function fetchCommand() {
  const settings = settingsInForce();
  command = { settings: JSON.stringify(settings), text: (await ask("command", { settings })).command };
}

function fetchCommandSoon() {
  const settings = JSON.stringify(settingsInForce());
  if (settings === commandAskedFor) return;
  commandAskedFor = settings;
  clearTimeout(commandTimer);
  // If it fails, the user hears of that when they ask for it.
  commandTimer = setTimeout(() => fetchCommand().catch(() => {}), COMMAND_DELAY);
}

/** What is kept is the current settings, so they are what must be on the screen. */
function showCurrent() {
  choose({ comparison: "current" });
}

function checkSettings() {
  if (known.refusal) throw known.refusal;
}

/** `recon` spreads the views that it finds over the whole range. */
function cautionOfMissingViews() {
  const { views = 0, planned = null } = known.status.arrival ?? {};
  return planned !== null && views < planned
    ? ` It is for all ${planned} views, and only ${views} are there.`
    : "";
}

export async function copyCommand() {
  showCurrent();
  let said = `The command is copied.${cautionOfMissingViews()}`;
  try {
    checkSettings();
    if (command.settings !== JSON.stringify(settingsInForce())) await fetchCommand();
  } catch (error) {
    const refusal = Refusal.of(error);
    if (refusal.kind !== "lost" || command.text === "")
      return toast(`There is no command: ${refusal.withOption}`);
    said = "The command is copied, without what was changed since the connection was lost.";
  }
  try {
    await navigator.clipboard.writeText(command.text);
    toast(said);
  } catch {
    const text = find("#command-text", HTMLTextAreaElement);
    text.value = command.text;
    find("#command-dialog", HTMLDialogElement).showModal();
    text.select();
  }
}

/** A dialog that writes something, and asks before it replaces anything. */
class WritingDialog {
  /**
   * @param {string} id
   * @param {(remedy: {overwrite: boolean, resume: boolean}) => Promise<void>} write
   */
  constructor(id, write) {
    this.element = find(`#${id}`, HTMLDialogElement);
    // Consent to replace one file does not hold for another name.
    this.element.addEventListener("input", () => this.refuse(null));
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      const pressed = event.submitter instanceof HTMLButtonElement ? event.submitter.value : "start";
      this.refuse(null);
      write({ overwrite: pressed === "overwrite", resume: pressed === "resume" }).catch((error) =>
        this.refuse(Refusal.of(error)),
      );
    });
  }

  open() {
    showCurrent();
    this.refuse(null);
    this.element.showModal();
  }

  /** @param {Refusal | null} refusal */
  refuse(refusal) {
    // The buttons stand for the flags that the message advises.
    const text = refusal?.remedies.length
      ? refusal.message.replace(/[;.] [^;.]*--(overwrite|resume).*$/, ".")
      : refusal?.withOption;
    find(".message", HTMLElement, this.element).textContent = sentence(text ?? "");
    for (const button of this.element.querySelectorAll("button")) {
      if (["overwrite", "resume"].includes(button.value))
        button.hidden = !refusal?.remedies.includes(button.value);
    }
  }
}

export const configDialog = new WritingDialog("config-dialog", async ({ overwrite }) => {
  checkSettings();
  const { value: path } = find("#config-path", HTMLInputElement);
  const saved = await ask("config", { settings: settingsInForce(), path, overwrite });
  configDialog.element.close();
  toast(`Saved ${saved.path}.${cautionOfMissingViews()}`);
});

const output = find("#volume-output", HTMLInputElement);
const dtype = find("#volume-dtype", HTMLSelectElement);
const usesWindow = find("#volume-window", HTMLInputElement);
/** @type {number | null} The volume whose start the dialog waits for, since its output may be in the way. */
let starting = null;

const volumeDialog = new WritingDialog("volume-dialog", async (remedy) => {
  checkSettings();
  const window =
    usesWindow.checked && showsVolume()
      ? currentWindow()
          .map((end) => Number(end.toPrecision(6)))
          .join(":")
      : known.about.settings.window;
  set({ output: output.value.trim(), dtype: dtype.value === "f32" ? "" : dtype.value, window: window ?? "" });
  /** @type {Status} */
  const status = await ask("volume", { settings: settingsInForce(), ...remedy });
  starting = status.job?.number ?? null;
  takeStatus(status);
  followStart();
});

function followStart() {
  const { job } = known.status;
  if (!job || job.number !== starting || (job.state === "running" && job.stage === "starting")) return;
  starting = null;
  if (job.refusal) volumeDialog.refuse(new Refusal(job.refusal));
  else volumeDialog.element.close();
}

function showWindowChoice() {
  byId("volume-window-row").hidden = !dtype.value.startsWith("u") || !showsVolume();
}

export function openVolumeDialog() {
  output.value = choices.settings.output ?? "volume/";
  dtype.value = choices.settings.dtype ?? "f32";
  showWindowChoice();
  volumeDialog.open();
}

export function buildKeeping() {
  for (const folder of document.querySelectorAll(".folder")) folder.textContent = known.about.folder;
  dtype.addEventListener("change", showWindowChoice);
  onChange(fetchCommandSoon);
  onChange(followStart);
}
