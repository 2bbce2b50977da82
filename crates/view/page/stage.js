// The panes together: which pictures each should have, in what order, and which of them it shows.

import { isIterative, settingsOfPictures } from "./control-list.js";
import { hasControl } from "./controls.js";
import { byId, make, setText } from "./dom.js";
import { sentence } from "./format.js";
import { currentWindow, measure } from "./histogram.js";
import { Pacer } from "./pacing.js";
import { Pane } from "./pane.js";
import { difference } from "./picture.js";
import { drawProfile } from "./profile.js";
import { changed, choices, known, showsVolume } from "./state.js";

/** A detector of up to this many columns is quick enough on any machine. */
const NARROW = 400;
/** Up to this many columns, a CPU solves a slice of an eighth of the width quickly enough. */
const MIDDLING = 1024;

/** @param {Wish} wish */
function guessCoarseness({ cut, settings }) {
  if (!known.facts || known.facts.shape[2] <= NARROW) return 1;
  if (isIterative(settings) && backend === "cuda") return 4;
  if (isIterative(settings)) return known.facts.shape[2] <= MIDDLING ? 8 : 16;
  if (backend !== "cuda" && "paganin" in settings) return 8;
  return backend === "cuda" && (cut === "xy" || cut === "sinogram") ? 1 : 4;
}

/** A pane, with the pictures of the present settings and of the pinned ones. */
class Slot {
  /** @type {string | null} The wish that the user has asked to be made, however long it takes. */
  #ordered = null;
  /** @type {{of: Picture[], picture: Picture} | null} */
  #difference = null;

  /** @param {Pane} pane */
  constructor(pane) {
    this.pane = pane;
    this.isVertical = pane.name === "xz" || pane.name === "yz";
    this.current = new Pacer(pane.name, false, guessCoarseness, changed);
    this.pinned = new Pacer(pane.name, true, guessCoarseness, changed);
    this.order = make("button", { className: "quiet" }, "Make it");
    this.order.addEventListener("click", () => {
      this.#ordered = JSON.stringify(this.wish(choices.settings));
      changed();
    });
  }

  get isOfVolume() {
    return this.isVertical || this.pane.name === "xy";
  }

  get isShown() {
    // A volume of one slice has no vertical planes to speak of.
    const isOneSlice = slice.current.picture?.rulers[0].count === 1;
    return this.isOfVolume === showsVolume() && !(this.isVertical && isOneSlice && !this.isMain);
  }

  get isMain() {
    return this.pane.name === choices.main;
  }

  /** An iterative method makes every slice for the sake of one vertical plane. */
  get awaitsOrder() {
    const isCostly =
      isIterative(choices.settings) ||
      (choices.comparison !== "current" && isIterative(choices.pinned ?? {}));
    return this.isVertical && isCostly && this.#ordered !== JSON.stringify(this.wish(choices.settings));
  }

  /** The pacers whose pictures it needs. */
  get needed() {
    return { current: [this.current], pinned: [this.pinned], difference: [this.current, this.pinned] }[
      choices.comparison
    ];
  }

  /**
   * @param {Settings} settings
   * @returns {Wish}
   */
  wish(settings) {
    const { name, axes } = this.pane;
    const cut = this.isOfVolume || choices.isCorrected ? name : `raw-${name}`;
    return {
      scan: known.status.arrival?.scan ?? 0,
      cut,
      place: choices.place[axes[0]] ?? null,
      time: choices.time,
      settings: settingsOfPictures(settings),
    };
  }

  /** @param {boolean} isItsTurn */
  ask(isItsTurn) {
    const generation = known.status.arrival?.generation ?? 0;
    // Only the slice tells whether the settings are sound, so it is made even while it is not shown.
    const mayAsk = (this.isShown || this === slice) && isItsTurn && !this.awaitsOrder;
    this.current.isUrgent = this.isMain;
    this.pinned.isUrgent = this.isMain;
    this.current.want(
      this.wish(choices.settings),
      generation,
      known.cause,
      mayAsk && this.needed.includes(this.current),
    );
    const isPinnedNext =
      choices.comparison === "pinned" || (choices.comparison === "difference" && !this.current.isBusy);
    const goesOn = choices.comparison === "difference" && this.pinned.isBusy;
    this.pinned.want(
      this.wish(choices.pinned ?? {}),
      generation,
      "place",
      mayAsk && this.isShown && (isPinnedNext || goesOn),
    );
  }

  /**
   * A raw picture cannot stand in for a corrected one, whose window differs.
   * @param {Pacer} pacer
   */
  pictureOf(pacer) {
    return pacer.pictured?.wish.cut === this.wish({}).cut ? pacer.picture : null;
  }

  /** @returns {Picture | null} */
  get picture() {
    const current = this.pictureOf(this.current);
    const pinned = this.pictureOf(this.pinned);
    if (choices.comparison !== "difference") return choices.comparison === "current" ? current : pinned;
    if (!current || !pinned || current.unit !== pinned.unit) return null;
    const isSamePlane = this.current.pictured?.wish.place === this.pinned.pictured?.wish.place;
    if (isSamePlane && (this.#difference?.of[0] !== current || this.#difference.of[1] !== pinned)) {
      this.#difference = { of: [current, pinned], picture: difference(current, pinned) };
    }
    return this.#difference?.picture ?? null;
  }

  show() {
    const { pane, needed, picture } = this;
    const refusal = needed.map((pacer) => pacer.refusal).find((refusal) => refusal !== null) ?? null;
    const isStale = !needed.every((pacer) => pacer.isCurrent);
    const comparison = { current: "", pinned: "pinned", difference: "current − pinned" }[choices.comparison];
    pane.element.classList.toggle(
      "stale",
      isStale && (known.refusal === null || known.status.arrival !== null),
    );
    pane.element.classList.toggle(
      "busy",
      needed.some((pacer) => pacer.isBusy),
    );
    // A pane is not asked for while the large one has no picture.
    const isHeldUp = this.awaitsOrder || (!this.isMain && mainSlot().needed.some((pacer) => pacer.refusal));
    pane.element.ariaBusy = String(!isHeldUp && !needed.every((pacer) => pacer.isDone));
    pane.isStale = isStale;
    pane.show(
      picture,
      currentWindow(picture?.unit),
      isStale && picture && known.refusal ? "the last good picture" : comparison,
    );

    const units = new Set(needed.map((pacer) => this.pictureOf(pacer)?.unit).filter(Boolean));
    if (refusal?.kind === "waiting") {
      pane.notify(
        `Waiting: ${known.status.arrival?.views ? refusal.message : (known.status.arrival?.waiting_for ?? refusal.message)}`,
        false,
        null,
      );
    } else if (
      refusal &&
      refusal.kind !== "lost" &&
      !(picture && refusal === known.refusal && hasControl(refusal.option))
    ) {
      pane.notify(sentence(refusal.withOption), true, null);
    } else if (this.awaitsOrder && isStale) {
      pane.notify("With an iterative method, this plane takes as long as the volume.", false, this.order);
    } else if (units.size > 1) {
      pane.notify(`There is no difference between ${[...units].join(" and ")}.`, true, null);
    } else {
      pane.notify(this.isMain ? (picture?.scan?.notes.join(" ") ?? "") : "", false, null);
    }
  }
}

const slice = new Slot(new Pane("xy", "XY", ["z", "y", "x"]));
const slots = [
  slice,
  new Slot(new Pane("xz", "XZ", ["y", "z", "x"])),
  new Slot(new Pane("yz", "YZ", ["x", "z", "y"])),
  new Slot(new Pane("projection", "Projection", ["view", "row", "column"])),
  new Slot(new Pane("sinogram", "Sinogram", ["row", "view", "column"])),
];
let backend = "";
let restTimer = 0;
/** @type {WeakSet<Picture>} Those whose facts have been taken. */
const learnt = new WeakSet();

function mainSlot() {
  return slots.find((slot) => slot.isMain) ?? slice;
}

export function mainPane() {
  return mainSlot().pane;
}

export function shownPanes() {
  return slots.filter((slot) => slot.isShown).map((slot) => slot.pane);
}

export function buildStage() {
  byId("panes").append(...slots.map((slot) => slot.pane.element));
}

/** The pictures on the screen become the pinned ones. */
export function pinPictures() {
  for (const slot of slots) slot.pinned.adopt(slot.current);
}

/** For whenever the server has answered. */
export function askAgain() {
  for (const slot of slots) {
    slot.current.retry();
    slot.pinned.retry();
  }
}

/** @param {Pacer} pacer */
function learnFacts({ picture, milliseconds }) {
  if (!picture?.scan || learnt.has(picture)) return;
  learnt.add(picture);
  // A raw picture is made without the settings, so it knows less.
  if (!known.facts || Object.keys(picture.scan.parameters).length > 0) known.facts = picture.scan;
  backend = picture.scan.backend ?? backend;
  const how = picture.scan.method
    ? `${picture.scan.method} on the ${backend === "cuda" ? "GPU" : "CPU"} · `
    : "";
  setText(byId("timing"), `${how}${Math.round(milliseconds)} ms`);
}

/** The large pane comes first. The others wait until it is whole and its controls rest, unless they only follow the crosshair. */
function askInTurn() {
  const main = mainSlot();
  main.ask(true);
  const untilRested = Math.max(...main.needed.map((pacer) => pacer.untilRested));
  const isMainSettled = main.awaitsOrder || (untilRested <= 0 && main.needed.every((pacer) => pacer.isWhole));
  for (const slot of slots.filter((slot) => slot !== main)) {
    const isFollowing =
      known.cause === "place" &&
      main.needed.every((pacer) => pacer.refusal === null && pacer.picture !== null);
    slot.ask(isMainSettled || isFollowing);
  }
  clearTimeout(restTimer);
  if (untilRested > 0) restTimer = setTimeout(changed, untilRested + 1);
  const refusal = main.current.refusal ?? slice.current.refusal;
  known.refusal = refusal?.kind === "failed" ? refusal : null;
}

export function updateStage() {
  learnFacts(slice.current);
  learnFacts(mainSlot().current);
  askInTurn();
  const main = mainSlot();
  // Both sides of a flip have one window, unless their units differ.
  const current = main.pictureOf(main.current);
  const isFlipped = choices.comparison === "pinned" && current?.unit === main.picture?.unit;
  measure(isFlipped ? current : main.picture, main.pane.name === "xy");
  byId("panes").dataset.count = String(shownPanes().length);
  for (const slot of slots) {
    slot.pane.element.hidden = !slot.isShown;
    slot.pane.element.classList.toggle("main", slot.isMain);
    if (slot.isShown) slot.show();
  }
  if (!shownPanes().some((pane) => pane.isUnderPointer)) main.pane.readCrosshair();

  const profiled = slots.find((slot) => slot.isShown && slot.pane.profileLine);
  const other =
    choices.comparison === "current" && profiled?.pinned.isCurrent && choices.pinned
      ? profiled.pictureOf(profiled.pinned)
      : null;
  drawProfile(profiled?.pane ?? null, other);
}
