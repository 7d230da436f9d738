// Two plots of how far each node is from the hardware. The second has the nodes that do no
// arithmetic too, and shows which are too small to hide their launch.

import { costView, hasCeilings, profile, ranked } from "./data.js";
import { byId, fill, leaveEmpty, legend, make } from "./dom.js";
import { boundText, phaseLegend, savingText, VIEW_NAMES } from "./labels.js";
import { makeFigure, nearest, Plot, plotText } from "./plot.js";
import { isDimmed, selected } from "./selection.js";
import { colors } from "./theme.js";
import { byteRate, count, duration, flopRate } from "./units.js";

const bandwidth = profile.ceilings.bytes_per_second;

/** 1, 10, 100, 1k and so on. */
function powerTick(value, unit = "") {
  const power = Math.max(Math.min(Math.floor(Math.log10(value) / 3 + 1e-9), 5), 0);
  const number = Number((value / 1000 ** power).toPrecision(3));
  return `${number}${unit && " "}${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

/** Of many ticks, which would run together, only 1 B, 1 kB and so on are named. */
const byteTick = (bytes, tickCount) =>
  tickCount > 6 && Math.round(Math.log10(bytes)) % 3 !== 0 ? "" : powerTick(bytes, "B");

/** A logarithmic range with room around `values`. */
function rangeAround(values) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const margin = Math.max((most / least) ** 0.07, Math.sqrt((10 * least) / most), 1.6);
  return [least / margin, most * margin];
}

const rowTooltip = (row) => ({
  kind: row.node.phase,
  title: row.node.name,
  rows: [
    ["Time", `${duration(row.median)} ${VIEW_NAMES[costView]}`],
    row.flopRate > 0 && ["Compute", flopRate(row.flopRate)],
    ["Memory", byteRate(row.byteRate)],
    hasCeilings && ["Saving", `${savingText(row)}, ${boundText(row.bound)}`],
  ],
});

/** Adds a dot for each `{row, x, y}`, whose area follows its time, and gives what `Plot` needs. */
function addDots(figure, points) {
  const longest = points.reduce((most, { row }) => Math.max(most, row.median), 0);
  const diameter = ({ row }) => 4 + 12 * Math.sqrt(row.median / longest);
  // The small ones come last, to lie on top.
  const layered = points.toSorted((left, right) => right.row.median - left.row.median);
  const opacities = () => layered.map(({ row }) => (isDimmed(row.node) ? 0.04 : 0.6));
  const { data_source: dots } = figure.scatter({
    x: layered.map((point) => point.x),
    y: layered.map((point) => point.y),
    size: layered.map(diameter),
    fill_color: layered.map(({ row }) => colors[row.node.phase]),
    fill_alpha: opacities(),
    line_color: null,
  });
  const ring = new Bokeh.ColumnDataSource({ data: { x: [], y: [], size: [] } });
  figure.scatter({
    source: ring,
    x: { field: "x" },
    y: { field: "y" },
    size: { field: "size" },
    fill_color: null,
    line_color: colors.selected,
    line_width: 2.5,
    level: "overlay",
    name: "selection",
  });
  const mark = () => {
    const marked = points.filter(({ row }) => row.node === selected);
    const size = marked.map((point) => diameter(point) + 8);
    ring.data = { x: marked.map(({ x }) => x), y: marked.map(({ y }) => y), size };
  };
  const find = (pointer) => {
    const lit = points.filter(({ row }) => !isDimmed(row.node));
    const point = nearest(lit, 12, ({ x, y }) => pointer.pixelsTo(x, y));
    return point && { node: point.row.node, tooltip: rowTooltip(point.row) };
  };
  const dim = () => {
    dots.data = { ...dots.data, fill_alpha: opacities() };
  };
  return { figure, mark, dim, find };
}

function addCeiling(figure, x, y) {
  figure.line({ x, y, line_color: colors.ink, line_alpha: 0.75, line_width: 1.25 });
}

/** Carries a ceiling back to the axis as a dashed line, since no dot is there to cover its name. */
function nameCeiling(figure, [from, to], rate, name) {
  figure.line({
    x: [from, to],
    y: [rate, rate],
    line_color: colors.muted,
    line_alpha: 0.7,
    line_dash: [3, 3],
  });
  // A text glyph is painted as it is, where a label would take "$$" for mathematics.
  figure.text({ x: [from], y: [rate], x_offset: 6, y_offset: -2, text: [name], ...plotText() });
}

/** The ceilings that any of `points` is under, as `[arithmetic, rate]`, from the highest. */
function computeCeilings(points) {
  const used = new Map(points.map(({ row }) => [row.node.arithmetic, row.node.flopCeiling]));
  return [...used].filter(([, rate]) => rate > 0).sort(([, left], [, right]) => right - left);
}

function drawComputePlot(points) {
  const ceilings = computeCeilings(points);
  const rates = ceilings.map(([, rate]) => rate);
  const ridges = bandwidth > 0 ? rates.map((rate) => rate / bandwidth) : [];
  const xRange = rangeAround([...points.map(({ x }) => x), ...ridges.map((ridge) => 2 * ridge)]);
  const yRange = rangeAround([...points.map(({ y }) => y), ...rates.map((rate) => 1.5 * rate)]);
  const figure = makeFigure({
    x: { range: xRange, type: "log", label: "FLOP for each byte", format: (x) => powerTick(x) },
    y: { range: yRange, type: "log", format: (y) => powerTick(y, "FLOP/s") },
    zoom: "both",
  });
  if (bandwidth > 0) {
    const slope = [xRange[0], ridges[0] ?? xRange[1]];
    addCeiling(
      figure,
      slope,
      slope.map((x) => x * bandwidth),
    );
  }
  let lastLabelled = Infinity;
  for (const [index, [name, rate]] of ceilings.entries()) {
    const ridge = ridges[index] ?? xRange[0];
    addCeiling(figure, [ridge, xRange[1]], [rate, rate]);
    if (Math.log(lastLabelled / rate) < 0.04 * Math.log(yRange[1] / yRange[0])) continue;
    lastLabelled = rate;
    const shortName = name.slice(0, 16).replace(/\s/g, " ");
    nameCeiling(figure, [xRange[0], ridge], rate, `${shortName} ${flopRate(rate)}`);
  }
  return addDots(figure, points);
}

function drawBandwidthPlot(points) {
  const xRange = rangeAround(points.map(({ x }) => x));
  const top = bandwidth > 0 ? [1.5 * bandwidth] : [];
  const figure = makeFigure({
    x: {
      range: xRange,
      type: "log",
      label: "Bytes read and written",
      format: byteTick,
      ticks: 12,
    },
    y: {
      range: rangeAround([...points.map(({ y }) => y), ...top]),
      type: "log",
      format: (y) => powerTick(y, "B/s"),
    },
    zoom: "both",
  });
  if (bandwidth > 0) {
    const sizes = Array.from(
      { length: 65 },
      (_, step) => xRange[0] * (xRange[1] / xRange[0]) ** (step / 64),
    );
    const afterLaunch = (bytes) => bytes / (profile.launch_gap_us / 1e6 + bytes / bandwidth);
    addCeiling(figure, sizes, sizes.map(afterLaunch));
    nameCeiling(figure, xRange, bandwidth, byteRate(bandwidth));
  }
  return addDots(figure, points);
}

function aboutRoofline() {
  const dots = "A dot’s area follows its node’s time.";
  if (!hasCeilings) return `${dots} This profile has no ceilings to draw.`;
  const curve = profile.launch_gap_us > 0 ? ", and the curve adds the launch gap" : "";
  return `${dots} Lines are measured ceilings${curve}. Cached data can beat them.`;
}

export function showRoofline() {
  const rows = ranked[costView].node;
  const plottable = ({ x, y }) => x > 0 && y > 0 && Number.isFinite(x);
  const computing = rows
    .map((row) => ({ row, x: row.node.flops / row.node.bytes, y: row.flopRate }))
    .filter(plottable);
  const moving = rows.map((row) => ({ row, x: row.node.bytes, y: row.byteRate })).filter(plottable);
  if (moving.length === 0) {
    leaveEmpty(byId("roofline"), "No timed node says how many bytes it moves.");
    return;
  }
  byId("roofline-view").textContent = VIEW_NAMES[costView];
  byId("roofline-about").textContent = aboutRoofline();
  fill(byId("roofline-legend"), legend([...phaseLegend, ["selected", "selection"]]));

  const plots = [];
  const add = (name, title, points, draw) => {
    const host = byId(`${name}-plot`);
    host.parentElement.hidden = points.length === 0;
    if (points.length === 0) return;
    fill(
      byId(`${name}-caption`),
      make("b", {}, title),
      ` ${count(points.length, "node")}`,
      name === "compute" ? " with arithmetic" : "",
    );
    const order = points.map(({ row }) => row.node);
    plots.push(new Plot(host, order, () => draw(points)));
  };
  add("compute", "Compute", computing, drawComputePlot);
  add("bandwidth", "Bandwidth", moving, drawBandwidthPlot);

  byId("roofline-reset").addEventListener("click", () => {
    for (const plot of plots) plot.resetZoom();
  });
}
