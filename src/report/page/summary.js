// The top of the page: the three largest savings, and the figures of a whole step.

import {
  costView,
  hasCeilings,
  nodes,
  PHASES,
  profile,
  ranked,
  stepView,
  timeline,
} from "./data.js";
import { byId, fill, leaveEmpty, make, meter, swatch, userText } from "./dom.js";
import {
  boundText,
  headline,
  nodeLink,
  savingText,
  timelineView,
  VIEW_NAMES,
  viewTag,
  wrappingName,
} from "./labels.js";
import { onSelect, selected } from "./selection.js";
import { showOp } from "./tree.js";
import { byteRate, count, duration, flopRate, percent, ratio } from "./units.js";

function showHeading() {
  const device = profile.device_name || profile.device || "An unnamed device";
  document.title = `${device} · Reprise profile`;
  fill(byId("device"), userText(device));
  const parts = [
    profile.device,
    count(nodes.length, "node"),
    `${count(profile.steps, "step")} timed`,
    profile.inputs && `for ${profile.inputs}`,
  ];
  const shown = parts.filter(Boolean).map(userText);
  fill(byId("context"), shown.flatMap((part) => [" · ", part]).slice(1));
}

function distanceFromCeiling(row) {
  const { node } = row;
  switch (row.bound) {
    case "compute":
      return `${flopRate(row.flopRate)} of ${flopRate(node.flopCeiling)}`;
    case "bandwidth":
      return `${byteRate(row.byteRate)} of ${byteRate(profile.ceilings.bytes_per_second)}`;
    case "launch":
      return "less work than a launch";
    default:
      return "the saving is an upper limit";
  }
}

function savingCard(row) {
  const { node } = row;
  const least = row.median - row.saving;
  const amount = hasCeilings
    ? [make("b", {}, savingText(row)), `${duration(row.median)} → ${duration(least)}`]
    : [make("b", {}, duration(row.median)), `${percent(row.share)} of all nodes`];
  return nodeLink(
    "a.card",
    node,
    make("span.amount", {}, amount[0], make("span.quiet", {}, amount[1])),
    meter(hasCeilings ? ratio(least, row.median) : row.share, node.phase),
    wrappingName(node.name),
    make(
      "span.quiet",
      {},
      swatch(node.phase),
      userText(node.op),
      node.source !== "" && [" · ", userText(node.source)],
    ),
    hasCeilings &&
      make("span.verdict", {}, make("b", {}, `${boundText(row.bound)}:`), distanceFromCeiling(row)),
  );
}

/** A model that repeats a layer repeats its savings, so their sums are shown too. */
function opTotal(row) {
  const button = make(
    "button.total",
    { type: "button", title: "Show these nodes" },
    make("b", {}, hasCeilings ? savingText(row) : duration(row.median)),
    make("span", {}, userText(row.key), `, ${count(row.nodeCount, "node")}`),
  );
  button.addEventListener("click", () => showOp(row.key));
  return button;
}

function showSavings() {
  const largest = (by) => ranked[costView][by].slice(0, 3).filter((row) => row.saving > 0);
  const rows = largest("node");
  if (rows.length === 0) {
    const timed = ranked[costView].node.some((row) => row.median > 0);
    leaveEmpty(
      byId("savings"),
      timed ? "No node is slower than the ceilings allow." : "No node was timed.",
    );
    return;
  }
  byId("savings-view").textContent = VIEW_NAMES[costView];
  if (!hasCeilings) byId("savings-title").textContent = "Slowest nodes";
  byId("savings-about").textContent = hasCeilings
    ? "The time that a node would save by reaching this device’s measured ceiling."
    : "This profile has no ceilings, so it cannot say how much of a node’s time could be saved.";

  const cards = rows.map(savingCard);
  fill(
    byId("savings-list"),
    cards.map((card) => make("li", {}, card)),
  );
  onSelect(() => {
    for (const [rank, card] of cards.entries()) card.ariaCurrent = rows[rank].node === selected;
  });

  fill(byId("savings-by-op"), make("span.quiet", {}, "Added up by op"), largest("op").map(opTotal));
}

function stepFigures() {
  const step = profile.views[stepView];
  const { between_steps: between, input_wait: input } = profile;
  const ofStep = (time) => `${percent(ratio(time, timeline.length))} of the step`;

  const timed = timeline.length > 0 && timeline.basis !== "medians";
  const overlaps = timed && timeline.basis === "as run";
  const slowest = profile.ranks?.length > 1 && profile.ranks[profile.rank];
  const waiting = timeline.idle + timeline.betweenSegments;
  const segments = `${duration(timeline.betweenSegments)} between ${timeline.segmentCount} segments ${timelineView}`;
  return [
    step.calls > 0 &&
      headline(
        ["Step", viewTag(VIEW_NAMES[stepView])],
        duration(step.median_us),
        `p95 ${duration(step.p95_us)} · spread\u00a0${duration(step.spread_us)}`,
      ),
    overlaps &&
      headline(
        "Critical path",
        duration(timeline.criticalTime),
        `${count(timeline.criticalPath.length, "node")} ${timelineView}`,
      ),
    overlaps &&
      headline("Overlap", duration(timeline.overlapped), `${ofStep(timeline.overlapped)} as run`),
    timed &&
      headline(
        "Idle",
        duration(waiting),
        timeline.segmentCount > 1 ? segments : `${ofStep(waiting)} ${timelineView}`,
      ),
    timed &&
      timeline.communication > 0 &&
      headline(
        "Exposed communication",
        duration(timeline.exposed),
        `${ofStep(timeline.exposed)} · ${duration(timeline.communication)} in all`,
      ),
    slowest &&
      headline(
        "Slowest rank",
        `${profile.rank} of ${profile.ranks.length}`,
        `${duration(slowest.work_us)} of work · shown here`,
      ),
    between.calls > 0 &&
      headline(
        "Between steps",
        duration(between.median_us),
        input.median_us > 0
          ? `${duration(input.median_us)} waiting for input`
          : `p95 ${duration(between.p95_us)}`,
      ),
  ];
}

function showPhases() {
  const rows = PHASES.flatMap((phase) =>
    ranked[costView].phase.filter((row) => row.key === phase && row.median > 0),
  );
  if (rows.length === 0) return;
  const part = (row) => {
    const element = make(`span.${row.key}`);
    element.style.flexGrow = row.share;
    return element;
  };
  const entry = (row) =>
    make(
      "li",
      {},
      swatch(row.key),
      `${row.key} `,
      make("b", {}, duration(row.median)),
      ` ${percent(row.share)}`,
    );
  fill(
    byId("phases"),
    make("div.stack", { ariaHidden: "true" }, rows.map(part)),
    make(
      "ul.legend",
      {},
      rows.map(entry),
      make("li", {}, `the sums of the nodes ${VIEW_NAMES[costView]}`),
    ),
  );
}

function showNotes() {
  const notes = profile.notes.map(userText);
  const wait = profile.input_wait.median_us;
  if (wait > (ranked[costView].node[0]?.saving ?? 0)) {
    notes.unshift(
      make(
        "b",
        {},
        `The device waits ${duration(wait)} for input before each step: more than any one node could save.`,
      ),
    );
  }
  fill(
    byId("notes"),
    notes.map((note) => make("li", {}, note)),
  );
}

export function showSummary() {
  showHeading();
  showSavings();
  fill(byId("step-figures"), stepFigures());
  showPhases();
  showNotes();
  byId("step").hidden = byId("step").textContent.trim() === "";
}
