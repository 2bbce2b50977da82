// When to ask for a picture, and how coarse. One request is under way at a time. While a control moves, pictures are
// as coarse as they must be to keep up, and the whole one follows once it rests.

import { PAGE, Refusal, askPicture } from "./api.js";
import { isCoarse } from "./picture.js";

/** In milliseconds: a picture that follows a control should take between these two. */
const TOO_QUICK = 25;
const TOO_SLOW = 100;
/** After a whole picture that took longer than this, a new kind of change begins with a coarse one. */
const VERY_SLOW = 750;
/** A request for settings that have changed since is given this long, since giving up on each would show nothing. */
const GRACE = 350;
/** A control rests once it has not changed for this long. */
const REST = 200;
const MAX_COARSENESS = 16;

/**
 * @typedef {object} Wanted
 * @property {Wish} wish
 * @property {string} key The wish as text.
 * @property {number} generation How much of the scan had arrived.
 * @property {string} cause
 */

/**
 * @typedef {object} Request
 * @property {Wanted} wanted
 * @property {boolean} isFirst Whether it is the first for its wish, and so the one that must keep up.
 * @property {number} coarseness
 * @property {number} began
 * @property {AbortController} abort
 */

/** @param {Wanted} wanted Changes of one kind take about the same time. */
function kindOf({ cause, wish: { cut, settings } }) {
  return [cause, cut, settings.method, settings.rings, settings.bin, "paganin" in settings].join();
}

export class Pacer {
  /** @type {Picture | null} The last good one. */
  picture = null;
  /** @type {Wanted | null} What it shows. */
  pictured = null;
  milliseconds = 0;
  /** Whether its requests may go before those of the other panes. */
  isUrgent = false;

  /** @type {Wanted | null} */
  #wanted = null;
  #mayAsk = false;
  #changedAt = 0;
  /** @type {Request | null} */
  #request = null;
  /** @type {{wanted: Wanted, refusal: Refusal} | null} */
  #failure = null;
  /** @type {Map<string, number>} The coarseness that has kept up with each kind of change. */
  #coarseness = new Map();
  /** Whether the last whole picture was very slow, which may be the network's doing. */
  #wasSlow = false;
  #timer = 0;
  #channel;
  #isPinned;
  #guess;
  #onAnswer;

  /**
   * @param {string} pane
   * @param {boolean} isPinned
   * @param {(wish: Wish) => number} guess The coarseness for a kind of change that has not been timed.
   * @param {() => void} onAnswer
   */
  constructor(pane, isPinned, guess, onAnswer) {
    this.#channel = `${PAGE} ${pane} ${isPinned}`;
    this.#isPinned = isPinned;
    this.#guess = guess;
    this.#onAnswer = onAnswer;
  }

  /**
   * @param {Wish} wish
   * @param {number} generation
   * @param {string} cause
   * @param {boolean} mayAsk If not, it only notes that its picture is out of date.
   */
  want(wish, generation, cause, mayAsk) {
    const key = JSON.stringify(wish);
    if (key !== this.#wanted?.key) {
      this.#changedAt = performance.now();
      this.#wanted = { wish, key, generation, cause };
    } else if (generation !== this.#wanted.generation) {
      this.#wanted = { ...this.#wanted, generation };
    }
    this.#mayAsk = mayAsk;
    this.#advance();
  }

  /** Whether its picture is of the wish, even if it is coarse or more views have arrived. */
  get isCurrent() {
    return this.pictured !== null && this.pictured.key === this.#wanted?.key && this.refusal === null;
  }

  get isWhole() {
    return this.isCurrent && this.picture !== null && !isCoarse(this.picture);
  }

  get isBusy() {
    return this.#request !== null;
  }

  /** Whether it has all that it will get. */
  get isDone() {
    return this.refusal !== null
      ? this.#isAnswered(this.#failure?.wanted)
      : this.isWhole && this.#isAnswered(this.pictured);
  }

  /** The milliseconds until the wish has rested. */
  get untilRested() {
    return this.#changedAt + REST - performance.now();
  }

  /** Why the wish has no picture. */
  get refusal() {
    return this.#failure !== null && this.#failure.wanted.key === this.#wanted?.key
      ? this.#failure.refusal
      : null;
  }

  /** @param {Pacer} other Its picture serves for the same wish, with no request. */
  adopt(other) {
    this.picture = other.picture;
    this.pictured = other.pictured;
  }

  /** Asks again if it was only the connection that failed. */
  retry() {
    if (this.#failure?.refusal.kind !== "lost") return;
    this.#failure = null;
    this.#onAnswer();
  }

  /** @param {Wanted | null | undefined} answered */
  #isAnswered(answered) {
    return answered?.key === this.#wanted?.key && answered?.generation === this.#wanted?.generation;
  }

  #advance() {
    clearTimeout(this.#timer);
    const wanted = this.#wanted;
    const request = this.#request;
    if (request) {
      if (this.#mayAsk && request.wanted.key === wanted?.key) return;
      const grace = request.isFirst && this.#mayAsk ? request.began + GRACE - performance.now() : 0;
      if (grace > 0) return this.#advanceIn(grace);
      if (request.isFirst && this.#mayAsk) this.#learn(request, GRACE);
      request.abort.abort();
      this.#request = null;
    }
    if (!wanted || !this.#mayAsk || this.isDone) return;
    if (!this.isCurrent || (!this.isWhole && !this.#isAnswered(this.pictured))) {
      void this.#ask(wanted, true);
    } else if (this.untilRested > 0) {
      this.#advanceIn(this.untilRested);
    } else {
      void this.#ask(wanted, false);
    }
  }

  /** @param {number} milliseconds */
  #advanceIn(milliseconds) {
    this.#timer = setTimeout(() => {
      this.#advance();
      this.#onAnswer();
    }, milliseconds);
  }

  /**
   * @param {Wanted} wanted
   * @param {boolean} isFirst
   */
  async #ask(wanted, isFirst) {
    const coarseness = isFirst
      ? (this.#coarseness.get(kindOf(wanted)) ?? Math.max(this.#guess(wanted.wish), this.#wasSlow ? 4 : 1))
      : 1;
    const request = { wanted, isFirst, coarseness, began: performance.now(), abort: new AbortController() };
    // A whole picture after a coarse one may be slow to stop, and a whole vertical plane may load the scan first.
    const isQuick = coarseness > 1 || ((isFirst || this.isWhole) && !["xz", "yz"].includes(wanted.wish.cut));
    const body = {
      ...wanted.wish,
      coarseness,
      channel: this.#channel,
      is_urgent: this.isUrgent && isQuick,
      is_pinned: this.#isPinned,
    };
    this.#request = request;
    const answer = await askPicture(body, request.abort.signal).catch(Refusal.of);
    if (this.#request !== request) return;
    this.#request = null;
    if (answer instanceof Refusal) {
      this.#failure = { wanted, refusal: answer };
    } else {
      this.milliseconds = performance.now() - request.began;
      this.picture = answer;
      this.pictured = wanted;
      this.#failure = null;
      this.#learn(request, this.milliseconds);
    }
    this.#advance();
    this.#onAnswer();
  }

  /**
   * @param {Request} request
   * @param {number} milliseconds
   */
  #learn({ wanted, isFirst, coarseness }, milliseconds) {
    // Each doubling takes about a quarter of the time.
    const doublings = Math.ceil(Math.log(milliseconds / TOO_SLOW) / Math.log(4));
    let next = Math.min(coarseness * 2 ** Math.max(doublings, 0), MAX_COARSENESS);
    if (milliseconds < TOO_QUICK) next = Math.max(coarseness / 2, 1);
    if (isFirst || next === 1) this.#coarseness.set(kindOf(wanted), next);
    if (coarseness === 1) this.#wasSlow = milliseconds > VERY_SLOW;
  }
}
