// Puts the page together.

import { Refusal, ask } from "./api.js";
import { buildControls } from "./controls.js";
import { byId } from "./dom.js";
import { buildFindings } from "./findings.js";
import { buildHistogram } from "./histogram.js";
import { buildKeeping } from "./keep.js";
import { bindKeys } from "./keys.js";
import { buildRecord } from "./record.js";
import { buildStage, updateStage } from "./stage.js";
import { begin, changed, known, onChange } from "./state.js";
import { showLost, watchStatus } from "./status.js";
import { buildToolbar } from "./toolbar.js";

/** @param {[About, Status]} answers */
function build([about, status]) {
  begin(about);
  known.status = status;
  const shortName = about.name.split("/").findLast(Boolean) ?? about.name;
  document.title = `${shortName} · sinoray`;
  byId("name").textContent = shortName;
  byId("name").title = about.name;
  document.body.classList.toggle("of-volume", about.volume !== null);

  // The rest shows what the stage has learnt, so that goes first.
  buildStage();
  onChange(updateStage);
  buildHistogram();
  buildToolbar();
  if (about.volume) {
    buildRecord(about.volume);
  } else {
    buildControls();
    buildFindings();
    buildKeeping();
  }
  bindKeys();
  watchStatus();
  changed();
}

Promise.all([ask("about"), ask("status")]).then(build, (error) => showLost(Refusal.of(error).message));
