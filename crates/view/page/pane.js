// One picture on the screen, with its zoom and what the pointer does on it.

import { byId, cleared, contextOf, drag, make, setText } from "./dom.js";
import { length, number } from "./format.js";
import { CROSSHAIR_GAP, drawCrosshair, drawProfileLine, drawScaleBar } from "./overlay.js";
import { edges, greys, indexAt, isCoarse, nearest, placeOf, valueAt } from "./picture.js";
import { choices, choose } from "./state.js";

const MAX_ZOOM = 128;
/** A press that moves less than this many pixels is a click. */
const CLICK_REACH = 4;

export class Pane {
  /** @type {Picture | null} */
  picture = null;
  /** The picture as grey pixels, at its own size. */
  grey = make("canvas");
  /** @type {Pair} */
  window = [0, 1];
  /** Whether the picture is of other settings or another place than those that are chosen. */
  isStale = false;

  /** @type {{zoom: number, middle: Pair} | null} Without one, the picture fits the pane. */
  #camera = null;
  /** @type {Pair | null} */
  #pointer = null;
  #isPainted = false;
  /** The crosshair and the line that are drawn, as text. */
  #marks = "";
  #isFrameDue = false;
  #canvas = make("canvas", { role: "img" });
  #place = make("span", { className: "place" });
  #state = make("span", { className: "state" });
  #notice = make("p", { className: "notice", hidden: true });
  #slider = make("input", { type: "range", min: "0", step: "1" });

  /**
   * @param {PaneName} name
   * @param {string} title
   * @param {[AxisName, AxisName, AxisName]} axes The one that it cuts, and those that run down and across.
   */
  constructor(name, title, axes) {
    this.name = name;
    this.axes = axes;
    const enlarge = make("button", { className: "quiet", title: "Make this the large pane" }, title);
    const bar = make("div", { className: "bar" }, enlarge, this.#place, this.#state, this.#slider);
    this.element = make(
      "section",
      { id: `pane-${name}`, className: "pane", ariaLabel: title },
      bar,
      this.#canvas,
      this.#notice,
    );
    this.#canvas.ariaLabel = title;
    this.#slider.ariaLabel = axes[0];

    enlarge.addEventListener("click", () => choose({ main: name }));
    this.#slider.addEventListener("input", () => this.#moveTo(0, this.#slider.valueAsNumber));
    this.#canvas.addEventListener("pointerdown", (event) => this.#press(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#hover([event.offsetX, event.offsetY]));
    this.#canvas.addEventListener("pointerleave", () => this.#hover(null));
    this.#canvas.addEventListener("dblclick", () =>
      choices.main === name ? this.fit() : choose({ main: name }),
    );
    this.#canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
        this.zoomBy(Math.exp(-pixels / 400), [event.offsetX, event.offsetY]);
      },
      { passive: false },
    );
    new ResizeObserver(() => this.#redraw()).observe(this.#canvas);
  }

  /**
   * @param {Picture | null} picture
   * @param {Pair} window
   * @param {string} state A few words on what it shows.
   */
  show(picture, window, state) {
    this.#isPainted &&= picture === this.picture && window.every((end, index) => end === this.window[index]);
    this.picture = picture;
    this.window = window;
    setText(this.#state, [state, picture && isCoarse(picture) ? "coarse" : ""].filter(Boolean).join(", "));
    this.#slider.hidden = (picture?.rulers[0].count ?? 1) === 1;
    if (picture) {
      const [ruler] = picture.rulers;
      const degrees = picture.scan?.degrees ?? null;
      const angle = degrees === null ? "" : ` · ${number(degrees)}°`;
      setText(this.#place, `${this.axes[0]} ${picture.index} / ${ruler.count - 1}${angle}`);
      this.#slider.max = String(ruler.count - 1);
      this.#slider.valueAsNumber = this.#crosshairIndex(picture, 0);
    }
    const marks = JSON.stringify([picture && this.crosshair(picture), this.profileLine]);
    if (!this.#isPainted || marks !== this.#marks) this.#redraw();
    this.#marks = marks;
  }

  /**
   * @param {string} text
   * @param {boolean} isFault
   * @param {HTMLElement | null} button
   */
  notify(text, isFault, button) {
    this.#notice.hidden = text === "";
    this.#notice.classList.toggle("fault", isFault);
    if (this.#notice.firstChild?.textContent !== text) this.#notice.replaceChildren(text, button ?? "");
  }

  /**
   * Moves the crosshair by whole pixels.
   * @param {number} axis 0 for through the picture, 1 for down and 2 for across.
   * @param {number} pixels
   */
  step(axis, pixels) {
    if (this.picture) this.#moveTo(axis, this.#crosshairIndex(this.picture, axis) + pixels);
  }

  fit() {
    this.#camera = null;
    this.#redraw();
  }

  /**
   * @param {number} factor
   * @param {Pair} [at] The point of the canvas that stays; by default the crosshair.
   */
  zoomBy(factor, at) {
    if (!this.picture) return;
    const view = this.#view(this.picture);
    const fixed = at ? view.toPlace(at) : this.crosshair(this.picture);
    const zoom = Math.min(view.zoom * factor, MAX_ZOOM);
    const kept = view.zoom / zoom;
    const [down, across] = view.middle.map((middle, axis) => fixed[axis] + (middle - fixed[axis]) * kept);
    this.#camera = zoom <= view.fitting ? null : { zoom, middle: [down, across] };
    this.#redraw();
  }

  /** @param {Pair} shift In CSS pixels, to the right and down. */
  panBy([right, down]) {
    if (!this.picture) return;
    const view = this.#view(this.picture);
    const middle = view.toPlace([this.#canvas.clientWidth / 2 - right, this.#canvas.clientHeight / 2 - down]);
    // Some of the picture always stays in sight.
    for (const axis of [0, 1]) {
      const [low, high] = edges(this.picture.rulers[axis + 1]);
      middle[axis] = Math.min(Math.max(middle[axis], low), high);
    }
    this.#camera = { zoom: view.zoom, middle };
    this.#redraw();
  }

  /**
   * @param {Picture} picture
   * @returns {Pair}
   */
  crosshair(picture) {
    const [down, across] = [1, 2].map((axis) =>
      placeOf(picture.rulers[axis], this.#crosshairIndex(picture, axis)),
    );
    return [down, across];
  }

  /** @returns {Line | null} The line of the profile, if it is on this pane. */
  get profileLine() {
    const { picture } = this;
    if (!picture || choices.profile?.pane !== this.name) return null;
    const { along } = choices.profile;
    if (typeof along !== "string") return along;
    const [down, across] = this.crosshair(picture);
    const ruler = picture.rulers[along === "down" ? 1 : 2];
    const last = placeOf(ruler, ruler.count - 1);
    return along === "down"
      ? [
          [ruler.first, across],
          [last, across],
        ]
      : [
          [down, ruler.first],
          [down, last],
        ];
  }

  /** Brings `grey` up to date. */
  paint() {
    if (this.#isPainted || !this.picture) return;
    const image = greys(this.picture, this.window);
    this.grey.width = image.width;
    this.grey.height = image.height;
    contextOf(this.grey).putImageData(image, 0, 0);
    this.#isPainted = true;
  }

  /** Has the status bar tell of the crosshair, for those who use no pointer. */
  readCrosshair() {
    if (this.picture) this.#read(this.picture, this.crosshair(this.picture));
  }

  get isUnderPointer() {
    return this.#pointer !== null;
  }

  /**
   * @param {Picture} picture
   * @param {number} axis
   */
  #crosshairIndex(picture, axis) {
    return nearest(picture.rulers[axis], choices.place[this.axes[axis]]);
  }

  /**
   * @param {number} axis
   * @param {number} index
   */
  #moveTo(axis, index) {
    if (!this.picture) return;
    const ruler = this.picture.rulers[axis];
    const place = placeOf(ruler, Math.min(Math.max(index, 0), ruler.count - 1));
    choose({ place: { ...choices.place, [this.axes[axis]]: place } }, "place");
  }

  /**
   * How places map to the canvas.
   * @param {Picture} picture
   */
  #view(picture) {
    const width = this.#canvas.clientWidth;
    const height = this.#canvas.clientHeight;
    const [top, bottom] = edges(picture.rulers[1]);
    const [left, right] = edges(picture.rulers[2]);
    const fitsDown = Math.max(height - 12, 1) / (bottom - top);
    const fitsAcross = Math.max(width - 12, 1) / (right - left);
    // Views have no length, so a sinogram is stretched to fill the pane.
    const stretch = this.axes[1] === "view" ? fitsDown / fitsAcross : 1;
    const fitting = Math.min(fitsDown / stretch, fitsAcross);
    /** @type {{zoom: number, middle: Pair}} */
    const { zoom, middle } = this.#camera ?? {
      zoom: fitting,
      middle: [(top + bottom) / 2, (left + right) / 2],
    };
    /** @type {(place: Pair) => Pair} */
    const toCanvas = ([down, across]) => [
      width / 2 + (across - middle[1]) * zoom,
      height / 2 + (down - middle[0]) * zoom * stretch,
    ];
    /** @type {(point: Pair) => Pair} */
    const toPlace = ([x, y]) => [
      middle[0] + (y - height / 2) / zoom / stretch,
      middle[1] + (x - width / 2) / zoom,
    ];
    /** @type {Line} */
    const corners = [toCanvas([top, left]), toCanvas([bottom, right])];
    return { zoom, middle, fitting, stretch, corners, toCanvas, toPlace };
  }

  #redraw() {
    if (this.#isFrameDue) return;
    this.#isFrameDue = true;
    requestAnimationFrame(() => {
      this.#isFrameDue = false;
      if (!this.element.hidden) this.#draw();
    });
  }

  #draw() {
    const context = cleared(this.#canvas);
    const { picture } = this;
    if (!picture) return;
    this.paint();
    const { zoom, stretch, corners, toCanvas, toPlace } = this.#view(picture);
    const [rows, columns] = picture.pixels;
    context.save();
    context.translate(...toCanvas([placeOf(rows, -0.5), placeOf(columns, -0.5)]));
    context.scale(columns.step * zoom, rows.step * zoom * stretch);
    // Pixels that are large enough to be seen are shown as the squares that they are.
    context.imageSmoothingEnabled = isCoarse(picture) || columns.step * zoom * devicePixelRatio < 3;
    context.imageSmoothingQuality = "high";
    context.drawImage(this.grey, 0, 0);
    context.restore();

    drawCrosshair(context, toCanvas(this.crosshair(picture)), corners);
    const line = this.profileLine;
    if (line) drawProfileLine(context, [toCanvas(line[0]), toCanvas(line[1])]);
    drawScaleBar(context, [this.#canvas.clientWidth, this.#canvas.clientHeight], zoom, picture.pixel_size_cm);
    if (this.#pointer) this.#read(picture, toPlace(this.#pointer));
  }

  /** @param {Pair | null} point */
  #hover(point) {
    this.#pointer = point;
    if (this.picture)
      this.#read(
        this.picture,
        point ? this.#view(this.picture).toPlace(point) : this.crosshair(this.picture),
      );
  }

  /**
   * @param {Picture} picture
   * @param {Pair} place
   */
  #read(picture, [down, across]) {
    const indices = [picture.index, indexAt(picture.rulers[1], down), indexAt(picture.rulers[2], across)];
    const isInside = indices.every((index, axis) => index >= 0 && index < picture.rulers[axis].count);
    const where = this.axes
      .map((axis, at) => `${axis} ${indices[at]}`)
      .sort()
      .join("  ");
    const value = `${number(valueAt(picture, down, across))} ${picture.unit}`;
    const hasAxis = this.name === "xy" && picture.scan !== null;
    const radius = hasAxis
      ? `   ${length(Math.hypot(down, across), picture.pixel_size_cm)} from the axis`
      : "";
    setText(byId("readout"), isInside ? `${value}   ${where}${radius}` : "");
  }

  /** @param {PointerEvent} press */
  #press(press) {
    const { picture } = this;
    if (!picture || press.button > 1) return;
    /** @type {(event: PointerEvent) => Pair} */
    const placeUnder = (event) => this.#view(picture).toPlace([event.offsetX, event.offsetY]);
    const pointAt = (/** @type {PointerEvent} */ event) => {
      placeUnder(event).forEach((place, axis) =>
        this.#moveTo(axis + 1, nearest(picture.rulers[axis + 1], place)),
      );
    };
    const from = placeUnder(press);
    const [x, y] = this.#view(picture).toCanvas(this.crosshair(picture));
    const holdsCrosshair = Math.hypot(press.offsetX - x, press.offsetY - y) < 1.5 * CROSSHAIR_GAP;
    let last = press;
    /** @param {PointerEvent} event */
    const move = (event) => {
      if (
        last === press &&
        Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) < CLICK_REACH
      )
        return;
      if (press.shiftKey) choose({ profile: { pane: this.name, along: [from, placeUnder(event)] } });
      else if (holdsCrosshair) pointAt(event);
      else this.panBy([event.clientX - last.clientX, event.clientY - last.clientY]);
      last = event;
    };
    drag(this.#canvas, press, move, (event) => {
      if (last === press && event.type === "pointerup") pointAt(event);
    });
  }
}
