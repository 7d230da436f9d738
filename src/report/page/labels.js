// The words and small elements that several parts of the page use for one thing.

import { PHASES, timeline } from "./data.js";
import { make, swatch, userText } from "./dom.js";
import { linkTo, select } from "./selection.js";
import { duration } from "./units.js";

export const VIEW_NAMES = { alone: "alone", as_run: "as run" };

/** The view that the timeline's figures are from. */
export const timelineView = timeline.basis === "medians" ? "medians end to end" : timeline.basis;

export const viewTag = (name) => make("span.view", {}, name);

export const phaseLegend = PHASES.map((phase) => [phase, phase]);

export const savingText = (row) => (row.savingIsLimit ? "≤\u00a0" : "") + duration(row.saving);

export const boundText = (bound) => (bound === "unknown" ? "bound unknown" : `${bound}-bound`);

/** A name that may wrap after each of its slashes and dots. */
export function wrappingName(name) {
  const parts = name.split(/(?<=[./])/);
  return make(
    "bdi.name",
    {},
    parts.length > 64 ? name : parts.flatMap((part) => [part, make("wbr")]),
  );
}

/** A link that selects `node`. Opened elsewhere, it starts the page with that selection. */
export function nodeLink(selector, node, ...children) {
  const link = make(selector, { href: linkTo(node) }, ...children);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    select(node);
  });
  return link;
}

export const namedLink = (node) =>
  nodeLink("a.node", node, swatch(node.phase), userText(node.name));

/** A large figure with its title and a line of small print, for a `dl.figures`. */
export const headline = (title, value, ...smallPrint) =>
  make(
    "div",
    {},
    make("dt", {}, title),
    make("dd", {}, make("b", {}, value), make("span.quiet", {}, ...smallPrint)),
  );
