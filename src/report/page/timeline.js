// The timeline's section: which span of the step is in sight, and what the pointer and keys do.

import { nodes, profile, timeline } from "./data.js";
import { byId, fill, leaveEmpty, legend, userText } from "./dom.js";
import { phaseLegend, timelineView } from "./labels.js";
import { onKeys, onMatches, onSelect, select, selectAlong, selected } from "./selection.js";
import { onThemeChange } from "./theme.js";
import { paintTimeline, timeScale, WHOLE_STEP } from "./timeline_painter.js";
import {
  barNear,
  laneOf,
  lanes,
  OVERVIEW_HEIGHT,
  timelineHeight,
  tracks,
} from "./timeline_tracks.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { clamp, duration } from "./units.js";

const canvas = byId("timeline-canvas");
const shortestSpan = Math.min(timeline.length, Math.max(0.5, timeline.length / 1e7));

let span = WHOLE_STEP;
let paintIsDue = false;

const currentScale = () => timeScale(span, canvas.clientWidth);
const spanLength = () => span.end - span.start;

function repaint() {
  if (paintIsDue) return;
  paintIsDue = true;
  requestAnimationFrame(() => {
    paintIsDue = false;
    paintTimeline(canvas, currentScale());
  });
}

function showSpan(from, wanted) {
  const length = clamp(wanted, shortestSpan, timeline.length);
  const start = clamp(from, 0, timeline.length - length);
  span = { start, end: start + length };
  byId("timeline-range").textContent =
    length === timeline.length ? duration(length) : `${duration(length)} from ${duration(start)}`;
  repaint();
}

const showWholeStep = () => showSpan(0, timeline.length);
const pan = (fraction) => showSpan(span.start + fraction * spanLength(), spanLength());
const middleOf = (bar) => (bar.start + bar.end) / 2;

/** The time `fixed` stays where it is. By default that is the selection, if it is in sight. */
function zoom(factor, fixed) {
  const inSight = selected && middleOf(selected) >= span.start && middleOf(selected) <= span.end;
  const time = fixed ?? middleOf(inSight ? selected : span);
  const length = clamp(spanLength() / factor, shortestSpan, timeline.length);
  showSpan(time - ((time - span.start) * length) / spanLength(), length);
}

function zoomTo(bar, margin) {
  const length = Math.max((bar.end - bar.start) * margin, shortestSpan);
  showSpan(middleOf(bar) - length / 2, length);
}

const zoomToSelection = () => selected && zoomTo(selected, 6);

function followSelection() {
  byId("zoom-selection").disabled = selected === null;
  if (selected !== null && (selected.end < span.start || selected.start > span.end)) {
    showSpan(middleOf(selected) - spanLength() / 2, spanLength());
  }
  repaint();
}

function selectInLane(steps) {
  const lane = selected ? lanes[lanes.indexOf(laneOf(selected)) + steps] : lanes[0];
  if (lane) select(barNear(lane.bars, middleOf(selected ?? span), Infinity));
}

function barUnder({ offsetX: x, offsetY: y }) {
  const scale = currentScale();
  const track = tracks.find(({ top, height }) => y >= top && y < top + height);
  const bar = x >= scale.left && track && barNear(track.bars, scale.time(x), 3 * scale.perPixel);
  return bar ? { bar, kind: track.kind } : undefined;
}

function describeBar({ bar, kind }) {
  const time = ["Time", `${duration(bar.end - bar.start)} ${timelineView}`];
  if (kind === "scope") {
    return { kind: bar.phase, title: bar.scope, rows: [time, ["Phase", bar.phase]] };
  }
  if (kind === "idle") {
    const title = bar.betweenSegments ? "Between two segments" : "No node runs";
    return { kind, title, rows: [time, ["Before", userText(nodes[bar.before].name)]] };
  }
  const slack = bar.critical ? "none: on the critical path" : duration(bar.slack);
  const rows = [time, ["Slack", slack], bar.source !== "" && ["Line", userText(bar.source)]];
  return { kind: bar.phase, title: bar.name, rows };
}

function clickBar({ bar, kind }) {
  if (kind === "scope") zoomTo(bar, 1.1);
  else select(kind === "idle" ? nodes[bar.before] : bar);
}

/** In the strip of the whole step, a drag marks the span to show. Elsewhere it pans. */
function drag(press, x) {
  if (!press.inOverview) {
    showSpan(press.scale.start - (x - press.x) * press.scale.perPixel, spanLength());
    return;
  }
  const whole = timeScale(WHOLE_STEP, canvas.clientWidth);
  const [from, to] = [press.x, x].map((edge) => clamp(whole.time(edge), 0, timeline.length));
  showSpan(Math.min(from, to), Math.abs(to - from));
}

function listenToTimelinePointer() {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const inOverview = event.offsetY < OVERVIEW_HEIGHT;
    press = { x: event.offsetX, scale: currentScale(), inOverview, dragged: false };
    canvas.setPointerCapture(event.pointerId);
    hideTooltip();
  });
  canvas.addEventListener("pointermove", (event) => {
    if (press !== null) {
      press.dragged ||= Math.abs(event.offsetX - press.x) > 3;
      if (press.dragged) drag(press, event.offsetX);
      return;
    }
    const found = barUnder(event);
    if (found) showTooltip(event, describeBar(found));
    else hideTooltip();
    const background = event.offsetY < OVERVIEW_HEIGHT ? "col-resize" : "grab";
    canvas.style.cursor = found ? "pointer" : background;
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press === null || press.dragged) return;
    const found = barUnder(event);
    if (found) clickBar(found);
    if (press.inOverview) {
      const time = timeScale(WHOLE_STEP, canvas.clientWidth).time(event.offsetX);
      showSpan(time - spanLength() / 2, spanLength());
    }
  });
  canvas.addEventListener("lostpointercapture", () => {
    press = null;
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("dblclick", (event) => {
    const found = barUnder(event);
    if (found === undefined) showWholeStep();
    else if (found.kind !== "scope") zoomTo(found.bar, 6);
  });
  canvas.addEventListener("wheel", turnWheel, { passive: false });
}

/** A pinch on a touch pad comes as a wheel with Ctrl. A plain wheel goes on scrolling the page. */
function turnWheel(event) {
  const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
  if (event.ctrlKey || event.metaKey) {
    const time = clamp(currentScale().time(event.offsetX), span.start, span.end);
    zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 100), time);
  } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    pan(sideways / canvas.clientWidth);
  } else {
    return;
  }
  event.preventDefault();
  hideTooltip();
}

function aboutTimeline() {
  if (timeline.basis === "medians") {
    return "This profile has no typical step, so starts are inferred: the nodes’ medians are put end to end.";
  }
  const step = "The step of median length, or in a profile of PyTorch the mean step.";
  return profile.starts_measured
    ? `${step} Starts and ends are measured.`
    : `${step} Ends are measured, and starts are inferred: a node starts when the last thing that it waits for ends.`;
}

export function showTimeline() {
  if (!(timeline.length > 0)) {
    leaveEmpty(byId("timeline"), "No node was timed.");
    return;
  }
  byId("timeline-view").textContent = timelineView;
  byId("timeline-about").textContent = aboutTimeline();
  const marks = [
    ["critical", "critical path"],
    ["idle", "idle"],
    ["selected", "selection and its dependences"],
  ];
  fill(byId("timeline-legend"), legend([...phaseLegend, ...marks]));
  canvas.style.height = `${timelineHeight}px`;

  const zoomIn = () => zoom(2);
  const zoomOut = () => zoom(0.5);
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-selection").addEventListener("click", zoomToSelection);
  byId("zoom-all").addEventListener("click", showWholeStep);
  const inLane = () => (selected ? laneOf(selected) : lanes[0]).bars;
  onKeys(canvas, {
    w: zoomIn,
    "+": zoomIn,
    s: zoomOut,
    "-": zoomOut,
    a: () => pan(-0.2),
    d: () => pan(0.2),
    f: zoomToSelection,
    0: showWholeStep,
    ArrowLeft: () => selectAlong(inLane(), -1),
    ArrowRight: () => selectAlong(inLane(), 1),
    ArrowUp: () => selectInLane(-1),
    ArrowDown: () => selectInLane(1),
    "[": () => selectAlong(timeline.criticalPath, -1),
    "]": () => selectAlong(timeline.criticalPath, 1),
  });
  listenToTimelinePointer();

  onSelect(followSelection);
  onMatches(repaint);
  onThemeChange(repaint);
  new ResizeObserver(repaint).observe(canvas);
  showWholeStep();
  followSelection();
}
