// The breakdown's section. Only the rows in sight of its scroller have elements.

import { costView, hasCeilings, nodes, views } from "./data.js";
import { byId, choice, fill, leaveEmpty, make, meter, swatch, userText } from "./dom.js";
import { savingText, VIEW_NAMES } from "./labels.js";
import { matches, onKeys, onSelect, select, selected, setMatches } from "./selection.js";
import { search, Tree } from "./tree_model.js";
import { byteRate, clamp, count, duration, flopRate, percent } from "./units.js";

const ROW_HEIGHT = 28;
const SPARE_ROWS = 6;

const rateOrDash = (rate, format) => (rate > 0 ? format(rate) : "–");

/** `need` says how wide the tree must be to show a column: see tree.css. */
const COLUMNS = [
  { field: "label", title: "Name", isText: true },
  { field: "median", title: "Median", show: (row) => duration(row.median) },
  {
    field: "share",
    title: "Share",
    need: "medium",
    about: "Of the sum of all nodes’ medians",
    show: (row) => [meter(row.share, row.node?.phase), percent(row.share)],
  },
  {
    field: "p95",
    title: "p95",
    need: "wide",
    about: "For a group, the sum of its nodes’",
    show: (row) => duration(row.p95),
  },
  {
    field: "spread",
    title: "Spread",
    need: "widest",
    about: "From the first quartile to the third",
    show: (row) => duration(row.spread),
  },
  {
    field: "flopRate",
    title: "Compute",
    need: "wide",
    show: (row) => rateOrDash(row.flopRate, flopRate),
  },
  {
    field: "byteRate",
    title: "Memory",
    need: "wide",
    show: (row) => rateOrDash(row.byteRate, byteRate),
  },
  hasCeilings && {
    field: "bound",
    title: "Bound",
    need: "medium",
    isText: true,
    about: "What would limit it at the device’s ceilings",
    show: (row) => row.bound,
  },
  hasCeilings && {
    field: "saving",
    title: "Saving",
    about: "The time that reaching the ceiling would save",
    show: savingText,
  },
].filter(Boolean);

const grid = byId("tree");
const gridBody = byId("tree-body");

const shown = { view: costView, by: "scope" };
const sorting = { field: hasCeilings ? "saving" : "median", descending: true };
const unfolded = new Set();
let tree = null;
let entries = [];
/** The index in `entries` of the row that the keys act on. */
let cursor = 0;

const cellClasses = ({ field, need = "any" }) => `div.cell.${field}.needs-${need}`;

function nameCell({ row, label, depth, children }) {
  const cell = make(
    cellClasses(COLUMNS[0]),
    { role: "gridcell", title: row.node?.name ?? row.key },
    children ? make("span.twisty") : swatch(row.node.phase),
    userText(label),
    children
      ? make("span.quiet", {}, count(row.nodeCount, "node"))
      : row.node.fused.length > 0 && make("span.quiet", {}, `+${row.node.fused.length} fused`),
  );
  cell.style.setProperty("--depth", Math.min(depth, 10));
  return cell;
}

function rowElement(entry, index) {
  const { row } = entry;
  const element = make(
    "div.row",
    {
      id: `row-${index}`,
      role: "row",
      ariaRowIndex: index + 2,
      ariaLevel: entry.depth + 1,
      ariaExpanded: entry.children ? unfolded.has(row.key) : null,
      ariaSelected: row.node === selected,
    },
    nameCell(entry),
    COLUMNS.slice(1).map((column) =>
      make(cellClasses(column), { role: "gridcell" }, column.show(row)),
    ),
  );
  element.classList.toggle("cursor", index === cursor);
  element.style.top = `${index * ROW_HEIGHT}px`;
  element.addEventListener("click", () => {
    moveCursor(index);
    toggle();
  });
  return element;
}

function drawRows() {
  const first = Math.max(Math.floor(grid.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
  const amount = Math.ceil(grid.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
  const inSight = entries.slice(first, first + amount);
  fill(
    gridBody,
    inSight.map((entry, offset) => rowElement(entry, first + offset)),
  );
  grid.setAttribute("aria-activedescendant", byId(`row-${cursor}`)?.id ?? "");
}

function listEntries() {
  const atCursor = entries[cursor];
  entries = tree.flatten(unfolded, sorting);
  cursor = Math.max(entries.indexOf(atCursor), 0);
  grid.ariaRowCount = entries.length + 1;
  gridBody.style.height = `${entries.length * ROW_HEIGHT}px`;
}

/** Scrolls the tree alone: the page stays where the reader is. */
function scrollToCursor() {
  const top = cursor * ROW_HEIGHT;
  const height = grid.clientHeight - byId("tree-head").offsetHeight;
  const isFar = top < grid.scrollTop - ROW_HEIGHT || top > grid.scrollTop + height;
  grid.scrollTop = isFar ? top - height / 2 : clamp(grid.scrollTop, top + ROW_HEIGHT - height, top);
  drawRows();
}

function moveCursor(index) {
  if (entries.length === 0) return;
  cursor = clamp(index, 0, entries.length - 1);
  const { node } = entries[cursor].row;
  if (node) select(node);
  else scrollToCursor();
}

function toggle() {
  const entry = entries[cursor];
  if (!entry?.children) return;
  if (!unfolded.delete(entry.row.key)) unfolded.add(entry.row.key);
  listEntries();
  drawRows();
}

const isUnfolded = (entry) => entry?.children !== undefined && unfolded.has(entry.row.key);

function stepIn() {
  if (isUnfolded(entries[cursor])) moveCursor(cursor + 1);
  else toggle();
}

function stepOut() {
  const entry = entries[cursor];
  if (isUnfolded(entry)) toggle();
  else if (entry?.parent) moveCursor(entries.indexOf(entry.parent));
}

function revealSelection() {
  const leaf = tree.leafOf(selected);
  if (leaf === undefined) {
    drawRows();
    return;
  }
  if (!entries.includes(leaf)) {
    for (let group = leaf.parent; group; group = group.parent) unfolded.add(group.row.key);
    listEntries();
  }
  cursor = entries.indexOf(leaf);
  scrollToCursor();
}

function treeStatus() {
  const view = VIEW_NAMES[shown.view];
  const listed = [...(matches ?? nodes)];
  const sum = (field) => listed.reduce((total, node) => total + node.rows[shown.view][field], 0);
  const time = `${duration(sum("median"))} ${view}`;
  if (matches === null) return `${count(nodes.length, "node")}, whose medians add up to ${time}`;
  if (matches.size === 0) return "No node matches";
  return `${count(matches.size, "node")} found: ${time}, ${percent(sum("share"))} of all`;
}

/** Matches are listed with no groups, whose sums would count nodes that are not shown. */
function rebuildTree() {
  tree = new Tree(shown.view, matches === null ? shown.by : "node", matches);
  if (tree.roots.length === 1) unfolded.add(tree.roots[0].row.key);
  byId("tree-view").textContent = VIEW_NAMES[shown.view];
  byId("tree-status").textContent = treeStatus();
  for (const input of byId("group-by").querySelectorAll("input")) input.disabled = matches !== null;
  listEntries();
  grid.scrollTop = 0;
  drawRows();
}

function showTreeHead() {
  const markSorted = () => {
    for (const [index, head] of heads.entries()) {
      const direction = sorting.descending ? "descending" : "ascending";
      head.ariaSort = COLUMNS[index].field === sorting.field ? direction : null;
    }
  };
  const heads = COLUMNS.map((column) => {
    const button = make("button", { type: "button", title: column.about ?? "" }, column.title);
    button.addEventListener("click", () => {
      sorting.descending = sorting.field === column.field ? !sorting.descending : !column.isText;
      sorting.field = column.field;
      markSorted();
      listEntries();
      grid.scrollTop = 0;
      drawRows();
    });
    return make(cellClasses(column), { role: "columnheader" }, button);
  });
  fill(byId("tree-head"), heads);
  markSorted();
}

function listenToSearch() {
  const box = byId("search");
  box.addEventListener("input", () => {
    setMatches(search(box.value));
    rebuildTree();
    if (matches === null) revealSelection();
  });
  const enterTree = () => {
    grid.focus();
    moveCursor(0);
  };
  onKeys(box, { Enter: enterTree, ArrowDown: enterTree });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}

/** Brings the tree into sight, grouped by op, with `op` unfolded. */
export function showOp(op) {
  byId("search").value = "";
  setMatches(null);
  byId("group-by").querySelector("[value=op]").checked = true;
  shown.by = "op";
  unfolded.clear();
  unfolded.add(op);
  rebuildTree();
  moveCursor(entries.findIndex((entry) => entry.row.key === op));
  byId("breakdown").scrollIntoView();
  grid.focus({ preventScroll: true });
}

export function showTree() {
  if (nodes.length === 0) {
    leaveEmpty(byId("breakdown"), "This profile has no nodes.");
    return;
  }
  grid.style.setProperty("--row-height", `${ROW_HEIGHT}px`);
  showTreeHead();
  const groupings = ["scope", "op", "phase", "node"].map((by) => [by, by]);
  choice(byId("group-by"), groupings, shown.by, (by) => {
    shown.by = by;
    unfolded.clear();
    rebuildTree();
  });
  const viewOptions = views.map((view) => [view, VIEW_NAMES[view]]);
  choice(byId("view-choice"), viewOptions, shown.view, (view) => {
    shown.view = view;
    rebuildTree();
  });
  byId("view-choice").hidden = views.length < 2;
  listenToSearch();

  const rowsInPage = () => Math.floor(grid.clientHeight / ROW_HEIGHT) - 2;
  onKeys(grid, {
    ArrowDown: () => moveCursor(cursor + 1),
    ArrowUp: () => moveCursor(cursor - 1),
    PageDown: () => moveCursor(cursor + rowsInPage()),
    PageUp: () => moveCursor(cursor - rowsInPage()),
    Home: () => moveCursor(0),
    End: () => moveCursor(entries.length - 1),
    ArrowRight: stepIn,
    ArrowLeft: stepOut,
    Enter: () => (entries[cursor]?.children ? toggle() : moveCursor(cursor)),
  });
  grid.addEventListener("scroll", drawRows, { passive: true });
  new ResizeObserver(drawRows).observe(grid);
  onSelect(revealSelection);
  rebuildTree();
}
