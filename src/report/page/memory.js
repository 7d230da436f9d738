// The memory section: live bytes over the step, places in the arena, and what is live at the peak.

import { memory, nodes, profile, temporaries, timeline } from "./data.js";
import { byId, choice, fill, leaveEmpty, legend, make, swatch, userText } from "./dom.js";
import { headline, namedLink, nodeLink, phaseLegend, timelineView } from "./labels.js";
import { makeFigure, nearest, Plot, plotText } from "./plot.js";
import { onSelect, selected } from "./selection.js";
import { colors } from "./theme.js";
import { clamp, count, duration, percent, ratio, size } from "./units.js";

const { arena_bytes: arenaBytes, external_bytes: externalBytes } = profile.memory;

/** The two horizontal axes. `from` and `to` place a node, and `levels` are the live bytes. */
const MEMORY_AXES = {
  order: {
    label: "Nodes in program order",
    length: nodes.length,
    format: (x) => (Number.isInteger(x) ? `${x}` : ""),
    from: (node) => node.index,
    to: (node) => node.index + 1,
    levels: { from: nodes.map((node) => node.index), bytes: memory.liveBytes },
  },
  time: {
    label: `Time in the typical step, ${timelineView}`,
    length: timeline.length,
    format: duration,
    from: (node) => node.start,
    to: (node) => node.end,
    levels: memory.overTime,
  },
};

let memoryAxis = MEMORY_AXES.order;
let memorySpan = { start: 0, end: memoryAxis.length };
/** The plots zoom together. They cannot share a range, since each is a document of its own. */
const linkedRanges = new Map();

const highestByte = temporaries.reduce(
  (most, { offset_bytes: offset, bytes }) => Math.max(most, offset + bytes),
  Math.max(arenaBytes, memory.peakBytes, 1),
);
// Plots are in this unit, so that their ticks are round in it.
const unitPower = Math.min(Math.floor(Math.log2(highestByte) / 10), 4);
const inUnits = (bytes) => bytes / 1024 ** unitPower;
const unitTick = (y) =>
  `${Number(y.toPrecision(6))} ${["B", "KiB", "MiB", "GiB", "TiB"][unitPower]}`;

function memoryFigure(name, { label, headroom, ticks, zoom }) {
  const range = new Bokeh.Range1d({ ...memorySpan, reset_start: 0, reset_end: memoryAxis.length });
  linkedRanges.set(name, range);
  range.change.connect(() => {
    memorySpan = { start: range.start, end: range.end };
    for (const other of linkedRanges.values()) other.setv(memorySpan);
  });
  const figure = makeFigure({
    x: { range, label, format: memoryAxis.format },
    y: { range: [0, inUnits(highestByte) * headroom], format: unitTick, ticks },
    zoom,
  });
  figure.xgrids[0].visible = false;
  return figure;
}

/** Adds outlines in the colour of the selection, and gives the function that moves them. */
function addOutlines(figure, style) {
  const sides = ["left", "right", "bottom", "top"];
  const columns = (boxes) =>
    Object.fromEntries(sides.map((side) => [side, boxes.map((box) => box[side])]));
  const source = new Bokeh.ColumnDataSource({ data: columns([]) });
  const fields = Object.fromEntries(sides.map((side) => [side, { field: side }]));
  figure.quad({
    source,
    ...fields,
    color: colors.selected,
    level: "overlay",
    name: "selection",
    ...style,
  });
  return (boxes) => {
    source.data = columns(boxes);
  };
}

function addSelectionBand(figure) {
  const move = addOutlines(figure, { fill_alpha: 0.2, line_alpha: 0.8 });
  const top = figure.y_range.end;
  const band = (node) => ({
    left: memoryAxis.from(node),
    right: memoryAxis.to(node),
    bottom: 0,
    top,
  });
  return () => move(selected === null ? [] : [band(selected)]);
}

function addPeakLine(figure) {
  const middle = (memoryAxis.from(memory.peakNode) + memoryAxis.to(memory.peakNode)) / 2;
  figure.line({
    x: [middle, middle],
    y: [0, figure.y_range.end],
    line_color: colors.ink,
    line_dash: [4, 3],
  });
}

function drawLivePlot() {
  const figure = memoryFigure("live", { headroom: 1.2, ticks: 3, zoom: "width" });
  const { from, bytes } = memoryAxis.levels;
  const x = from.flatMap((start, index) => [start, from[index + 1] ?? memoryAxis.length]);
  const y = bytes.flatMap((level) => [inUnits(level), inUnits(level)]);
  figure.varea({ x, y1: y.map(() => 0), y2: y, fill_color: colors.muted, fill_alpha: 0.2 });
  figure.line({ x, y, line_color: colors.muted, line_width: 1.25, line_join: "bevel" });
  const arena = inUnits(arenaBytes);
  figure.line({
    x: [0, memoryAxis.length],
    y: [arena, arena],
    line_color: colors.ink,
    line_alpha: 0.6,
  });
  figure.text({
    x: [0],
    y: [arena],
    x_offset: 6,
    y_offset: -2,
    text: [`arena ${size(arenaBytes)}`],
    ...plotText(),
  });
  addPeakLine(figure);

  const find = (pointer) => {
    const node = nodes.find(
      (each) => memoryAxis.from(each) <= pointer.x && pointer.x < memoryAxis.to(each),
    );
    const live = bytes[from.findLastIndex((start) => start <= pointer.x)] ?? 0;
    return (
      node && {
        node,
        tooltip: { kind: node.phase, title: node.name, rows: [["Live", size(live)]] },
      }
    );
  };
  return { figure, mark: addSelectionBand(figure), find };
}

const temporaryTooltip = ({ name, bytes, offset_bytes: offset, maker, lastUser }) => ({
  kind: maker.phase,
  title: name,
  rows: [
    ["Size", `${size(bytes)} at ${size(offset)}`],
    ["Made by", userText(maker.name)],
    maker.source !== "" && ["Line", userText(maker.source)],
    ["Last used by", userText(lastUser.name)],
  ],
});

function drawArenaPlot() {
  const figure = memoryFigure("arena", {
    label: memoryAxis.label,
    headroom: 1.02,
    ticks: 5,
    zoom: "auto",
  });
  const boxes = temporaries.map((temporary) => ({
    temporary,
    left: memoryAxis.from(temporary.maker),
    right: Math.max(memoryAxis.to(temporary.maker), memoryAxis.to(temporary.lastUser)),
    bottom: inUnits(temporary.offset_bytes),
    top: inUnits(temporary.offset_bytes + temporary.bytes),
  }));
  const fillColors = temporaries.map(({ maker }) => colors[maker.phase]);
  figure.quad({
    left: boxes.map((box) => box.left),
    right: boxes.map((box) => box.right),
    bottom: boxes.map((box) => box.bottom),
    top: boxes.map((box) => box.top),
    fill_color: fillColors,
    fill_alpha: 0.5,
    line_color: fillColors,
    line_width: 0.5,
  });
  addPeakLine(figure);

  const markBand = addSelectionBand(figure);
  const outline = addOutlines(figure, { fill_alpha: 0.5, line_width: 2 });
  const mark = () => {
    markBand();
    outline(boxes.filter(({ temporary }) => temporary.maker === selected));
  };
  const find = (pointer) => {
    const box = nearest(boxes, 4, ({ left, right, bottom, top }) =>
      pointer.pixelsTo(clamp(pointer.x, left, right), clamp(pointer.y, bottom, top)),
    );
    return box && { node: box.temporary.maker, tooltip: temporaryTooltip(box.temporary) };
  };
  return { figure, mark, find };
}

function peakRow({ name, bytes, maker, lastUser }) {
  const share = ratio(bytes, memory.peakBytes);
  return make(
    "tr",
    {},
    make("td", { title: name }, nodeLink("a.node", maker, swatch(maker.phase), userText(name))),
    make("td", { title: maker.source }, make("code", {}, userText(maker.source))),
    make("td.optional", { title: lastUser.name }, namedLink(lastUser)),
    make("td.number", {}, size(bytes)),
    make("td.number.optional", {}, percent(share)),
  );
}

function showPeak() {
  const live = memory.liveAtPeak;
  const [body, more] = [byId("peak-rows"), byId("peak-more")];
  const amount = `${live.length.toLocaleString("en")} ${live.length === 1 ? "temporary" : "temporaries"}`;
  fill(
    byId("peak-caption"),
    make("b", {}, "Live at the peak"),
    ` ${amount}, while this node runs:\u2002`,
    namedLink(memory.peakNode),
  );
  const markSelected = () => {
    for (const [index, row] of [...body.rows].entries())
      row.ariaCurrent = live[index].maker === selected;
  };
  const extend = (rows) => {
    body.append(...live.slice(body.rows.length, body.rows.length + rows).map(peakRow));
    const rest = live.slice(body.rows.length);
    more.hidden = rest.length === 0;
    more.textContent = `${rest.length} more, of ${size(rest.reduce((sum, { bytes }) => sum + bytes, 0))}`;
    markSelected();
  };
  more.addEventListener("click", () => extend(50));
  onSelect(markSelected);
  extend(8);
}

export function showMemory() {
  const outside = headline(
    "Outside the arena",
    size(externalBytes),
    "weights, state, inputs, outputs",
  );
  if (memory.peakBytes === 0) {
    fill(byId("memory-figures"), externalBytes > 0 && outside);
    leaveEmpty(byId("memory"), "This profile has no temporaries.");
    return;
  }
  fill(
    byId("memory-figures"),
    headline(
      "Live at the peak",
      size(memory.peakBytes),
      `${percent(ratio(memory.peakBytes, arenaBytes))} of the arena`,
    ),
    headline("Arena", size(arenaBytes), `for ${count(temporaries.length, "buffer")}`),
    headline("Saved by reuse", size(memory.savedBytes), `${size(memory.totalBytes)} without reuse`),
    outside,
  );
  fill(
    byId("memory-legend"),
    legend([...phaseLegend, ["peak", "peak"], ["selected", "selection and what it makes"]]),
  );
  showPeak();

  const plots = [
    new Plot(byId("live-plot"), nodes, drawLivePlot),
    new Plot(byId("arena-plot"), nodes, drawArenaPlot),
  ];
  byId("memory-view").textContent = "the plan";
  choice(
    byId("memory-axis"),
    [
      ["order", "program order"],
      ["time", "time"],
    ],
    "order",
    (axis) => {
      memoryAxis = MEMORY_AXES[axis];
      memorySpan = { start: 0, end: memoryAxis.length };
      linkedRanges.clear();

      for (const plot of plots) plot.redraw();
    },
  );
  byId("memory-axis").hidden = !(timeline.length > 0);
  byId("memory-reset").addEventListener("click", () => {
    for (const plot of plots) plot.resetZoom();
  });
}
