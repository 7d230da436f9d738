// A BokehJS plot in the page's theme. Tooltips and selection are the page's own, so the library is
// given no name of a node or a temporary.

import { onKeys, onMatches, onSelect, select, selectAlong } from "./selection.js";
import { colors, fontFamily, onThemeChange } from "./theme.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

Bokeh.logger.set_level("warn");

/** A plot of more than this is slow to paint, so it waits until it is in sight. */
const MANY_NODES = 3000;

export const plotText = () => ({
  text_font: fontFamily,
  text_font_size: "11px",
  text_color: colors.muted,
});

/** The library's own way to format ticks evaluates a string, which the page's policy forbids. */
function tickFormatter(format) {
  class Formatter extends Bokeh.BasicTickFormatter {
    doFormat(ticks) {
      return ticks.map((tick) => format(tick, ticks.length));
    }
  }
  return new Formatter();
}

function styleAxis(axis, grid, { label, format, ticks = 6 }) {
  axis.setv({
    axis_label: label ?? null,
    axis_label_text_font: fontFamily,
    axis_label_text_font_size: "11px",
    axis_label_text_font_style: "normal",
    axis_label_text_color: colors.muted,
    axis_line_color: null,
    major_tick_line_color: null,
    minor_tick_line_color: null,
    major_tick_out: 0,
    major_label_standoff: 7,
    major_label_text_font: fontFamily,
    major_label_text_font_size: "11px",
    major_label_text_color: colors.muted,
    formatter: tickFormatter(format),
  });
  axis.ticker.desired_num_ticks = ticks;
  grid.setv({ grid_line_color: colors.line, grid_line_alpha: 0.7 });
}

/**
 * Each axis is `{range, type, label, format, ticks}`, where `format(value, tickCount)` gives a tick's
 * text. `zoom` says which of them a drag zooms.
 */
export function makeFigure({ x, y, zoom }) {
  // A finger that is dragged must go on scrolling the page.
  const tools = matchMedia("(pointer: coarse)").matches
    ? []
    : [new Bokeh.BoxZoomTool({ dimensions: zoom })];
  const figure = Bokeh.Plotting.figure({
    x_range: x.range,
    y_range: y.range,
    x_axis_type: x.type ?? "linear",
    y_axis_type: y.type ?? "linear",
    sizing_mode: "stretch_both",
    tools,
    toolbar_location: null,
    context_menu: null,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: colors.line,
    min_border_left: 68,
    min_border_right: 22,
    lod_threshold: null,
  });
  styleAxis(figure.xaxes[0], figure.xgrids[0], x);
  styleAxis(figure.yaxes[0], figure.ygrids[0], y);
  return figure;
}

/** The first of `marks` with the least `distance`, if that is under `reach`. */
export function nearest(marks, reach, distance) {
  let best = { pixels: reach };
  for (const mark of marks) {
    const pixels = distance(mark);
    if (pixels < best.pixels) best = { pixels, mark };
  }
  return best.mark;
}

export class Plot {
  #host;
  #draw;
  #drawing = null;
  #view = null;
  #due = new Set();
  #mayPaint = true;
  #isWorking = false;

  /**
   * `draw()` makes `{figure, mark, dim, find}`. `mark()` shows the selection, the optional `dim()`
   * shows the search's matches, and `find(pointer)` gives the `{node, tooltip}` under the pointer,
   * if any. The arrow keys walk the nodes of `order`.
   */
  constructor(host, order, draw) {
    this.#host = host;
    this.#draw = draw;
    this.#listenToPointer();
    onKeys(host, {
      ArrowLeft: () => selectAlong(order, -1),
      ArrowRight: () => selectAlong(order, 1),
      0: () => this.resetZoom(),
    });
    onSelect(() => this.#putOff("mark"));
    onMatches(() => this.#putOff("dim"));
    onThemeChange(() => this.redraw());
    if (order.length > MANY_NODES) this.#waitWhileOutOfSight();
    this.redraw();
  }

  redraw() {
    this.#putOff("draw");
  }

  #waitWhileOutOfSight() {
    this.#mayPaint = false;
    const observer = new IntersectionObserver((changes) => {
      this.#mayPaint = changes.at(-1).isIntersecting;
      this.#catchUp();
    });
    observer.observe(this.#host);
  }

  #putOff(task) {
    this.#due.add(task);
    this.#host.ariaBusy = "true";
    this.#catchUp();
  }

  async #catchUp() {
    if (this.#isWorking) return;
    this.#isWorking = true;
    while (this.#mayPaint && this.#due.size > 0) {
      // The rest of the page is painted first.
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      const due = this.#due;
      this.#due = new Set();
      if (due.has("draw")) await this.#drawAnew();
      else for (const task of due) this.#drawing[task]?.();
    }
    this.#isWorking = false;
    this.#host.ariaBusy = this.#due.size > 0;
  }

  async #drawAnew() {
    this.#view?.model.document.clear();
    this.#view = null;
    this.#drawing = this.#draw();
    this.#drawing.mark();
    const plotDocument = new Bokeh.Document({ roots: [this.#drawing.figure] });
    // It would add an element for them, and leave that behind when it is cleared.
    plotDocument.config.notifications = null;
    [this.#view] = await Bokeh.Plotting.show(plotDocument, this.#host);
  }

  resetZoom() {
    if (this.#view === null) return;
    for (const range of [this.#view.model.x_range, this.#view.model.y_range]) range.reset();
  }

  #find(event) {
    if (this.#view === null) return undefined;
    const { bbox, x_scale: xScale, y_scale: yScale } = this.#view.frame;
    const corner = this.#host.getBoundingClientRect();
    const [left, top] = [event.clientX - corner.left, event.clientY - corner.top];
    if (!bbox.contains(left, top)) return undefined;
    return this.#drawing.find({
      x: xScale.invert(left),
      y: yScale.invert(top),
      pixelsTo: (x, y) => Math.hypot(xScale.compute(x) - left, yScale.compute(y) - top),
    });
  }

  #listenToPointer() {
    const listen = (type, listener) =>
      this.#host.addEventListener(type, listener, { capture: true });
    let pressed = null;
    listen("pointerdown", (event) => {
      pressed = event;
      hideTooltip();
    });
    listen("pointerup", (event) => {
      const isClick =
        pressed?.button === 0 && Math.hypot(event.x - pressed.x, event.y - pressed.y) < 4;
      const found = isClick && this.#find(event);
      if (found) select(found.node);
    });
    listen("pointermove", (event) => {
      const found = event.buttons === 0 && this.#find(event);
      if (found) showTooltip(event, found.tooltip);
      else hideTooltip();
    });
    listen("dblclick", () => this.resetZoom());
    this.#host.addEventListener("pointerleave", hideTooltip);
  }
}
