// Paints a span of the step. The work is bounded by the bars in that span, and by the pixels.

import { timeline } from "./data.js";
import { isDimmed, selected } from "./selection.js";
import { colors, fontFamily } from "./theme.js";
import {
  AXIS_HEIGHT,
  firstEndingAfter,
  laneOf,
  lanes,
  OVERVIEW_HEIGHT,
  timelineHeight,
  tracks,
} from "./timeline_tracks.js";
import { clamp } from "./units.js";

/** Maps the times of `span` to the pixels of a canvas, to the right of the tracks' labels. */
export function timeScale(span, width) {
  const left = width < 520 ? 72 : 92;
  const perPixel = (span.end - span.start) / Math.max(width - left, 1);
  return {
    ...span,
    left,
    right: width,
    perPixel,
    x: (time) => left + (time - span.start) / perPixel,
    time: (x) => span.start + (x - left) * perPixel,
  };
}

export const WHOLE_STEP = { start: 0, end: timeline.length };

/** Calls `paint(bar, x, width)` for each bar in sight, but for just one of those in any pixel. */
function forEachInSight(bars, scale, paint) {
  let paintedTo = -Infinity;
  for (let index = firstEndingAfter(bars, scale.start); index < bars.length; ++index) {
    const bar = bars[index];
    if (bar.start > scale.end) break;
    const from = Math.max(scale.x(bar.start), scale.left);
    const to = Math.min(scale.x(bar.end), scale.right);
    // A match must not be lost among the nodes around it.
    const isHidden = to < paintedTo && (isDimmed(bar) || !isDimmed(bars[index - 1]));
    if (isHidden) continue;
    paint(bar, from, to - from > 4 ? to - from - 1 : Math.max(to - from, 1));
    paintedTo = from + 1;
  }
}

/** Writes the first of `texts` that fits in `width`, or else the start of the last. */
function writeInside(context, texts, x, y, width) {
  if (width < 12) return;
  const inset = width < 30 ? 2 : 5;
  const fits = (text) => context.measureText(text).width <= width - inset - 2;
  let text = texts.find((candidate) => candidate.length < width && fits(candidate));
  if (text === undefined) {
    if (width < 40) return;
    const letters = [...texts.at(-1).slice(0, width / 4)];
    while (letters.length > 2 && !fits(`${letters.join("")}…`)) letters.pop();
    if (letters.length <= 2) return;
    text = `${letters.join("")}…`;
  }
  context.fillText(text, x + inset, y);
}

function paintScopes(context, scale, { bars, top, height }) {
  forEachInSight(bars, scale, (bar, x, width) => {
    context.globalAlpha = 0.2;
    context.fillStyle = colors[bar.phase];
    context.fillRect(x, top + 1, width, height - 2);
    context.globalAlpha = 1;
    context.fillStyle = colors.ink;
    writeInside(context, [bar.name], x, top + height / 2 + 0.5, width);
  });
}

function paintNodes(context, scale, { bars, top, height }) {
  forEachInSight(bars, scale, (node, x, width) => {
    context.globalAlpha = isDimmed(node) ? 0.16 : 1;
    context.fillStyle = colors[node.phase];
    context.fillRect(x, top + 1, width, Math.max(height - 3, 1));
    if (node.critical && height >= 14) {
      context.fillStyle = colors.ink;
      context.fillRect(x, top + height - 5, width, 3);
    }
    if (width >= 26 && height >= 18) {
      context.fillStyle = isDimmed(node) ? colors.ink : colors.label;
      const parts = node.name.split("/");
      writeInside(
        context,
        [node.name, parts.slice(-2).join("/"), parts.at(-1)],
        x,
        top + height / 2 - 1,
        width,
      );
    }
  });
  context.globalAlpha = 1;
}

/** A line shows through where the path waits. */
function paintCriticalPath(context, scale, track) {
  context.fillStyle = colors.muted;
  context.fillRect(scale.left, track.top + track.height - 4, scale.right - scale.left, 1);
  paintNodes(context, scale, track);
}

function paintGaps(context, scale, { bars, top, height }) {
  context.fillStyle = colors.idle;
  forEachInSight(bars, scale, (gap, x, width) => {
    // A gap of less than a pixel is as faint as it is short, or many would look like a long one.
    const pixels = Math.min((gap.end - gap.start) / scale.perPixel, 1);
    context.globalAlpha = Math.max(pixels, 0.2);
    context.fillRect(x, top + 3, width, height - 6);
    context.globalAlpha = 0.14 * pixels;
    context.fillRect(x, lanes[0].top, width, top + 3 - lanes[0].top);
  });
  context.globalAlpha = 1;
}

function paintAxis(context, scale) {
  const least = 90 * scale.perPixel;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
  const [unit, name] = step >= 100 && scale.end >= 1000 ? [1000, "ms"] : [1, "µs"];
  const digits = clamp(Math.ceil(-Math.log10(step / unit) - 1e-9), 0, 6);
  const top = OVERVIEW_HEIGHT + AXIS_HEIGHT;
  const first = Math.ceil(scale.start / step);
  for (let tick = 0; tick <= (scale.end - scale.start) / step; ++tick) {
    const time = (first + tick) * step;
    const x = Math.round(scale.x(time));
    context.fillStyle = colors.line;
    context.fillRect(x, top - 16, 1, timelineHeight - top + 16);
    context.fillStyle = colors.muted;
    const text = `${(time / unit).toFixed(digits)} ${name}`;
    if (x + 5 + context.measureText(text).width < scale.right)
      context.fillText(text, x + 5, top - 10);
  }
}

/** Sizes a canvas in CSS pixels, which also clears it, and gives its context. */
function freshContext(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

const miniature = { canvas: document.createElement("canvas"), paintedFor: "" };

/** The whole step in small, which is painted again only for another width or theme. */
function miniatureOfStep(whole) {
  const wanted = [whole.right, devicePixelRatio, colors.sunken].join();
  if (miniature.paintedFor === wanted) return miniature.canvas;
  miniature.paintedFor = wanted;
  const context = freshContext(miniature.canvas, whole.right, OVERVIEW_HEIGHT);
  context.fillStyle = colors.sunken;
  context.fillRect(whole.left, 0, whole.right - whole.left, OVERVIEW_HEIGHT);
  const height = (OVERVIEW_HEIGHT - 8) / lanes.length;
  context.globalAlpha = 0.55;
  for (const [row, lane] of lanes.entries()) {
    forEachInSight(lane.bars, whole, (node, x) => {
      context.fillStyle = colors[node.phase];
      context.fillRect(x, 4 + row * height, Math.max(whole.x(node.end) - x, 1), height);
    });
  }
  return miniature.canvas;
}

function paintOverview(context, scale) {
  const whole = timeScale(WHOLE_STEP, scale.right);
  context.drawImage(miniatureOfStep(whole), 0, 0, whole.right, OVERVIEW_HEIGHT);
  const from = Math.min(whole.x(scale.start), whole.right - 3);
  const to = Math.max(whole.x(scale.end), from + 3);
  context.globalAlpha = 0.65;
  context.fillStyle = colors.surface;
  context.fillRect(whole.left, 0, from - whole.left, OVERVIEW_HEIGHT);
  context.fillRect(to, 0, whole.right - to, OVERVIEW_HEIGHT);
  context.globalAlpha = 1;
  context.strokeStyle = colors.muted;
  context.strokeRect(from + 0.5, 0.5, to - from - 1, OVERVIEW_HEIGHT - 1);
  if (selected !== null) {
    context.fillStyle = colors.selected;
    context.fillRect(Math.min(whole.x(selected.start), whole.right - 2), 0, 2, OVERVIEW_HEIGHT);
  }
}

function paintDependence(context, scale, earlier, later) {
  const middle = (node) => laneOf(node).top + laneOf(node).height / 2;
  // Far beyond the edges a curve is costly, and looks no different.
  const place = (time) => clamp(scale.x(time), -2000, scale.right + 2000);
  const [x0, y0] = [place(earlier.end), middle(earlier)];
  const [x1, y1] = [place(later.start), middle(later)];
  const pull = Math.min(40, Math.max(x1 - x0, 0) / 2);
  // Within a lane it arches, so as not to strike through the nodes between.
  const lift = y0 === y1 ? Math.min(pull, 18) : 0;
  context.beginPath();
  context.moveTo(x0, y0);
  context.bezierCurveTo(x0 + pull, y0 - lift, x1 - pull, y1 - lift, x1, y1);
  context.stroke();
  for (const [x, y] of [
    [x0, y0],
    [x1, y1],
  ]) {
    context.beginPath();
    context.arc(x, y, 2.5, 0, 2 * Math.PI);
    context.fill();
  }
}

function paintSelection(context, scale) {
  const { top, height } = laneOf(selected);
  const from = Math.max(scale.x(selected.start), scale.left - 4);
  const to = Math.min(scale.x(selected.end), scale.right + 4);
  context.fillStyle = colors.selected;
  context.strokeStyle = colors.selected;
  context.lineWidth = 1.25;
  for (const node of selected.predecessors) paintDependence(context, scale, node, selected);
  for (const node of selected.successors) paintDependence(context, scale, selected, node);
  if (to < from) return;
  const width = Math.max(to - from, 2);
  context.globalAlpha = 0.12;
  context.globalCompositeOperation = "destination-over";
  context.fillRect(from, tracks[0].top, width, timelineHeight - tracks[0].top);
  context.globalCompositeOperation = "source-over";
  context.globalAlpha = 1;
  for (const [color, lineWidth] of [
    [colors.surface, 4],
    [colors.selected, 2],
  ]) {
    context.strokeStyle = color;
    context.lineWidth = lineWidth;
    context.strokeRect(from - 1, top, width + 1, height - 1);
  }
}

function paintLabels(context, scale) {
  context.fillStyle = colors.muted;
  context.fillText("Whole step", 0, OVERVIEW_HEIGHT / 2);
  for (const { label, top, height } of tracks) context.fillText(label, 0, top + height / 2);
  if (scale.left < 90) return;
  context.textAlign = "right";
  for (const { note, top, height } of lanes)
    context.fillText(note, scale.left - 10, top + height / 2);
}

export function paintTimeline(canvas, scale) {
  if (scale.right <= scale.left) return;
  const context = freshContext(canvas, scale.right, timelineHeight);
  context.font = `11px ${fontFamily}`;
  context.textBaseline = "middle";

  context.save();
  context.rect(scale.left, 0, scale.right - scale.left, timelineHeight);
  context.clip();
  paintOverview(context, scale);
  paintAxis(context, scale);
  const painters = {
    scope: paintScopes,
    critical: paintCriticalPath,
    lane: paintNodes,
    idle: paintGaps,
  };
  for (const track of tracks) painters[track.kind](context, scale, track);
  if (selected !== null) paintSelection(context, scale);
  context.restore();
  paintLabels(context, scale);
}
