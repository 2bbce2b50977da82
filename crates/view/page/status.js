// What the server is doing, which is asked for a few times a second. That also shows when it is gone.

import { Refusal, ask } from "./api.js";
import { byId, find, setText, toast } from "./dom.js";
import { number, sentence } from "./format.js";
import { askAgain } from "./stage.js";
import { changed, known, onChange } from "./state.js";

const PAUSE = 300;
/** A tunnel can hang without closing. */
const TIMEOUT = 8000;

/** @param {string} reason */
export function showLost(reason) {
  const lost = byId("lost");
  setText(
    lost,
    `The connection is lost. ${sentence(reason)}. The pictures are no longer updated, but Copy command still works.`,
  );
  lost.hidden = false;
}

/** @param {Status} status */
export function takeStatus(status) {
  if (JSON.stringify(status) === JSON.stringify(known.status)) return;
  known.status = status;
  changed();
}

async function poll() {
  try {
    takeStatus(await ask("status", undefined, AbortSignal.timeout(TIMEOUT)));
    byId("lost").hidden = true;
    askAgain();
  } catch (error) {
    showLost(Refusal.of(error).message);
  }
  setTimeout(poll, PAUSE);
}

/** @param {Arrival} arrival */
function arrivalText({ views, planned, is_complete: isComplete }) {
  if (isComplete) return `The scan has ended, with ${views} views`;
  if (views === 0) return "Waiting for the scan";
  return planned === null ? `Following: ${views} views` : `Following: ${views} of ${planned} views`;
}

/** @param {Job} job */
function jobText({ output, state, stage, done, total, shape, seconds, warnings, refusal }) {
  if (state === "running") return `${output}: ${stage}${total > 0 ? ` ${done} of ${total}` : ""}`;
  if (state === "cancelled") return `${output} was cancelled`;
  if (state === "failed") return `${output} failed: ${new Refusal(refusal ?? {}).withOption}`;
  const doubts = warnings.length > 0 ? "; see its warnings under Findings" : "";
  return `${output} is written: ${shape?.join(" × ")} in ${number(seconds ?? 0, 2)} s${doubts}`;
}

function update() {
  const { arrival, job } = known.status;
  byId("arrival").hidden = !arrival;
  if (arrival) {
    const holdUp = arrival.views > 0 && arrival.waiting_for ? ` (held up: ${arrival.waiting_for})` : "";
    setText(byId("arrival"), arrivalText(arrival) + holdUp);
    byId("arrival").title = arrival.waiting_for ?? "";
  }
  byId("job").hidden = !job;
  if (!job) return;
  const progress = find("#job-progress", HTMLProgressElement);
  byId("job").classList.toggle("failed", job.state === "failed");
  byId("job").title = jobText(job);
  setText(byId("job-text"), jobText(job));
  progress.hidden = job.state !== "running";
  progress.value = job.total > 0 ? job.done / job.total : 0;
  byId("job-cancel").hidden = job.state !== "running";
}

export function watchStatus() {
  byId("job-cancel").addEventListener("click", () =>
    ask("cancel", {}).then(takeStatus, (error) => toast(Refusal.of(error).message)),
  );
  onChange(update);
  void poll();
}
