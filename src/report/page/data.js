// What html.cpp put in the page: the profile file, and its analyses. Times are in microseconds.

import { byId } from "./dom.js";

const data = JSON.parse(byId("data").textContent);

/** Records, from an object that has an array for each of their fields. */
function records(table) {
  const fields = Object.keys(table);
  return table[fields[0]].map((_, index) => {
    const record = {};
    for (const field of fields) record[field] = table[field][index];
    return record;
  });
}

export const { profile, costView, stepView, hasCeilings } = data;

export const PHASES = ["forward", "backward", "update"];

/** Those in which any step was timed. */
export const views = ["alone", "as_run"].filter((view) => profile.views[view].calls > 0);

/** The file's nodes, with their places in the timeline, and with nodes in the place of indices. */
export const nodes = records(data.nodes).map((analysis, index) => ({
  ...profile.nodes[index],
  ...analysis,
  index,
  critical: false,
  successors: [],
  temporaries: [],
  rows: {},
}));
for (const node of nodes) {
  node.forward = nodes[node.forward];
  node.predecessors = node.predecessors.map((index) => nodes[index]);
  for (const predecessor of node.predecessors) predecessor.successors.push(node);
}

/** `ranked[view][by]` has the rows of a report, from the largest saving. */
export const ranked = {};
for (const [view, tables] of Object.entries(data.rows)) {
  ranked[view] = {};
  for (const [by, table] of Object.entries(tables)) ranked[view][by] = records(table);
  for (const row of ranked[view].node) {
    row.node = nodes[row.key];
    row.node.rows[view] = row;
  }
}

export const timeline = {
  ...data.timeline,
  criticalPath: data.timeline.criticalPath.map((index) => nodes[index]),
  gaps: records(data.timeline.gaps),
  lanes: records(data.timeline.lanes),
};
for (const node of timeline.criticalPath) node.critical = true;

export const temporaries = profile.memory.temporaries.map((temporary) => ({
  ...temporary,
  maker: nodes[temporary.first_node],
  lastUser: nodes[temporary.last_node],
}));
for (const temporary of temporaries) temporary.maker.temporaries.push(temporary);

export const memory = {
  ...data.memory,
  peakNode: nodes[data.memory.peakNode],
  liveAtPeak: data.memory.liveAtPeak.map((index) => temporaries[index]),
};
