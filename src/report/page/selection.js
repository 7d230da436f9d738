// What the parts of the page share: the selected node, and the nodes that the search matches.

import { nodes } from "./data.js";
import { clamp } from "./units.js";

const selectListeners = [];
const matchListeners = [];

/** A node, or null. */
export let selected = null;

/** A set of nodes, or null while nothing is searched for. */
export let matches = null;

export function onSelect(listener) {
  selectListeners.push(listener);
}

export function select(node) {
  selected = node;
  for (const listener of selectListeners) listener();
}

export function onMatches(listener) {
  matchListeners.push(listener);
}

export function setMatches(found) {
  matches = found;
  for (const listener of matchListeners) listener();
}

export const isDimmed = (node) => matches !== null && !matches.has(node);

/** Selects the node `steps` on from the selected one in `order`, or the first if that has none. */
export function selectAlong(order, steps) {
  if (order.length === 0) return;
  const place = order.indexOf(selected);
  select(order[place < 0 ? 0 : clamp(place + steps, 0, order.length - 1)]);
}

/** The node that the address names, as in `profile.html#node-12`. */
export const linkedNode = () => nodes[/^#node-(\d+)$/.exec(location.hash)?.[1]];

export const linkTo = (node) => `#node-${node.index}`;

/** Calls the member of `actions` that has a key's name, in the place of the browser's own action. */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}
