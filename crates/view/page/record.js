// The side panel of a finished volume.

import { byId, make, setText } from "./dom.js";
import { choices, choose, onChange } from "./state.js";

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
