// The rows of the timeline. Each has bars `{start, end, …}` in order of time, which never overlap.

import { nodes, timeline } from "./data.js";
import { scopeChain, withinScope } from "./scopes.js";
import { percent, ratio } from "./units.js";

/** The heights of the strip that shows the whole step, and of the axis under it. */
export const OVERVIEW_HEIGHT = 22;
export const AXIS_HEIGHT = 26;

const MOST_SCOPE_TRACKS = 2;
const DEEPEST_SCOPE_TRACK = 8;

/** The last part of a scope. A number comes with the part before it, as "layers.0". */
function barName(chain) {
  const name = withinScope(chain.at(-2) ?? "", chain.at(-1));
  return /^\d+$/.test(name) ? withinScope(chain.at(-3) ?? "", chain.at(-1)) : name;
}

/** The runs of the critical path that stay in one scope of `depth` parts and in one phase. */
function scopeBars(depth) {
  const bars = [];
  let open = null;
  for (const node of timeline.criticalPath) {
    const chain = node.op === "host" ? [] : scopeChain(node.scope).slice(0, depth);
    const scope = chain[depth - 1] ?? null;
    if (scope === open?.scope && node.phase === open.phase) {
      open.end = node.end;
      continue;
    }
    const { start, end, phase } = node;
    open = scope === null ? null : { start, end, phase, scope, name: barName(chain) };
    if (open !== null) bars.push(open);
  }
  return bars;
}

function scopeTracks() {
  const isForward = (bar) => bar.phase === "forward";
  const lengthOf = (bars) => bars.reduce((sum, bar) => sum + bar.end - bar.start, 0);
  const found = [];
  for (let depth = 1; depth <= DEEPEST_SCOPE_TRACK && found.length < MOST_SCOPE_TRACKS; ++depth) {
    const bars = scopeBars(depth);
    if (lengthOf(bars) <= timeline.length / 10) break;
    // A scope that holds most of the forward pass tells little apart.
    const forward = bars.filter(isForward);
    const byScope = [...Map.groupBy(forward, (bar) => bar.scope).values()];
    const main = byScope.find((own) => lengthOf(own) > 0.75 * lengthOf(forward));
    const isInMain = (bar) => isForward(bar) && scopeChain(bar.scope).at(-2) === main[0].scope;
    if (main && lengthOf(scopeBars(depth + 1).filter(isInMain)) > lengthOf(main) / 2) continue;
    found.push({ kind: "scope", label: found.length === 0 ? "Scope" : "", height: 20, bars });
  }
  return found;
}

function laneTracks() {
  const height = Math.min(28, 420 / timeline.lanes.length);
  const byLane = Map.groupBy(nodes, (node) => node.lane);
  return timeline.lanes.map(({ lane, busy }) => ({
    kind: "lane",
    lane,
    label: height >= 14 ? `Lane ${lane}` : "",
    note: height >= 14 ? percent(ratio(busy, timeline.length)) : "",
    height,
    bars: byLane.get(lane).sort((left, right) => left.start - right.start || left.end - right.end),
  }));
}

export const tracks = scopeTracks();
if (timeline.lanes.length > 1) {
  tracks.push({
    kind: "critical",
    label: "Critical path",
    height: 28,
    bars: timeline.criticalPath,
  });
}
tracks.push(...laneTracks());
if (timeline.gaps.length > 0) {
  tracks.push({ kind: "idle", label: "Idle", height: 16, bars: timeline.gaps });
}

let tracksEnd = OVERVIEW_HEIGHT + AXIS_HEIGHT;
for (const [index, track] of tracks.entries()) {
  if (index > 0 && tracks[index - 1].kind !== track.kind) tracksEnd += 5;
  track.top = tracksEnd;
  tracksEnd += track.height;
}
export const timelineHeight = tracksEnd + 4;

export const lanes = tracks.filter((track) => track.kind === "lane");
const trackOfLane = new Map(lanes.map((track) => [track.lane, track]));
export const laneOf = (node) => trackOfLane.get(node.lane);

/** The index of the first bar that ends at `time` or later. */
export function firstEndingAfter(bars, time) {
  let [low, high] = [0, bars.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (bars[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The bar at `time`, or else the nearest that is within `reach` of it. */
export function barNear(bars, time, reach) {
  const index = firstEndingAfter(bars, time);
  const distance = (bar) => (bar ? Math.max(bar.start - time, time - bar.end, 0) : Infinity);
  const nearest = distance(bars[index - 1]) < distance(bars[index]) ? bars[index - 1] : bars[index];
  return distance(nearest) <= reach ? nearest : undefined;
}
