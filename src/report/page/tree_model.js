// The breakdown's rows as a tree: grouped, sorted, unfolded and searched. It touches no element.

import { nodes, ranked } from "./data.js";
import { scopeChain, withinScope } from "./scopes.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;

let searchedTexts = null;

/** The nodes that have every word of `query`, in any case, or null if it has no words. */
export function search(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return null;
  searchedTexts ??= nodes.map((node) => {
    const kernels = (node.kernels ?? []).map((kernel) => kernel.name);
    const { name, op, phase, source, fused, reads, writes } = node;
    const slowPath = node.slow_path ? `slow path ${node.slow_path}` : "";
    const texts = [name, op, phase, source, fused, reads, writes, kernels, slowPath];
    return texts.flat().join("\n").toLowerCase();
  });
  return new Set(
    nodes.filter((node) => words.every((word) => searchedTexts[node.index].includes(word))),
  );
}

/** Entries are `{row, label, parent, depth}`. That of a group also has `children`. */
export class Tree {
  roots = [];
  #leaves = new Map();

  /** Has a leaf for each node of the set `only`, or for every node if that is null. */
  constructor(view, by, only) {
    const groups = new Map();
    const add = (entry, parent) => {
      Object.assign(entry, { parent, depth: parent ? parent.depth + 1 : 0 });
      (parent?.children ?? this.roots).push(entry);
      return entry;
    };
    for (const row of by === "node" ? [] : ranked[view][by].toSorted((a, b) => a.depth - b.depth)) {
      const outer = scopeChain(row.key).at(-2);
      const label = row.depth > 1 ? withinScope(outer, row.key) : row.key;
      const entry = { row, label: label === "" ? `(no ${by})` : label, children: [] };
      groups.set(row.key, add(entry, row.depth > 1 ? groups.get(outer) : undefined));
    }
    for (const row of ranked[view].node) {
      const { node } = row;
      if (only !== null && !only.has(node)) continue;
      const label = by === "scope" ? withinScope(node.scope, node.name) : node.name;
      this.#leaves.set(node, add({ row, label }, groups.get(node[by])));
    }
  }

  leafOf(node) {
    return this.#leaves.get(node);
  }

  /** The entries in sight, from the top. `unfolded` is a set of the keys of groups' rows. */
  flatten(unfolded, { field, descending }) {
    const sortedBy = (entry) => (field === "label" ? entry.label : entry.row[field]);
    const ascending = (left, right) => {
      const a = sortedBy(left);
      const b = sortedBy(right);
      return typeof a === "string" ? byName(a, b) : a - b;
    };
    const order = descending ? (left, right) => ascending(right, left) : ascending;
    const inSight = [];
    const visit = (entries) => {
      for (const entry of entries.toSorted(order)) {
        inSight.push(entry);
        if (entry.children && unfolded.has(entry.row.key)) visit(entry.children);
      }
    };
    visit(this.roots);
    return inSight;
  }
}
