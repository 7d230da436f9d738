// The panel that says all that is known of the selected node.

import { costView, hasCeilings, profile, timeline, views } from "./data.js";
import { byId, facts, fill, make, meter, swatch, userText } from "./dom.js";
import {
  boundText,
  namedLink,
  savingText,
  timelineView,
  VIEW_NAMES,
  viewTag,
  wrappingName,
} from "./labels.js";
import { onSelect, select, selected } from "./selection.js";
import { byteRate, count, duration, figure, flopCount, flopRate, percent, size } from "./units.js";

const FIRST_LISTED = 6;
const MORE_LISTED = 100;

const part = (title, ...children) => make("div.part", {}, make("h3", {}, title), ...children);

/** A titled list, of which a long one shows only its start until more is asked for. */
function listPart(title, items, show) {
  if (items.length === 0) return null;
  const list = make("ul.items");
  const more = make("button.more", { type: "button" });
  const extend = (amount) => {
    const next = items.slice(list.children.length, list.children.length + amount);
    list.append(...next.map((item) => make("li", {}, show(item))));
    more.hidden = list.children.length === items.length;
    more.textContent = `${items.length - list.children.length} more`;
  };
  more.addEventListener("click", () => extend(MORE_LISTED));
  extend(FIRST_LISTED);
  return part(title, list, more);
}

const sideBySide = (left, right) => [left, make("span.quiet", {}, right)];

function timesPart(node) {
  if (views.length === 0) return null;
  const line = (name, timing) =>
    make(
      "tr",
      {},
      make("th", { scope: "row" }, name),
      [timing.median_us, timing.p95_us, timing.spread_us].map((time) =>
        make("td.number", {}, duration(time)),
      ),
      make("td.number", {}, timing.calls),
    );
  const head = ["median", "p95", "spread", "calls"].map((name) =>
    make("th.number", { scope: "col" }, name),
  );
  return make(
    "div.part",
    {},
    make(
      "table.times",
      {},
      make("tr", {}, make("th", { scope: "col" }, make("h3", {}, "Time")), head),
      views.map((view) => line(VIEW_NAMES[view], node.views[view])),
      node.kernel_time !== undefined && line("kernels", node.kernel_time),
    ),
    profile.launch_gap_us > 0 &&
      make(
        "p.quiet",
        {},
        `A node’s time includes a launch gap of ${duration(profile.launch_gap_us)}.`,
      ),
  );
}

function hardwarePart(node) {
  const row = node.rows[costView];
  const against = (rate, ceiling, format) => [
    format(rate),
    ceiling > 0 && make("span.quiet", {}, ` · ${percent(rate / ceiling)} of ${format(ceiling)}`),
    ceiling > 0 && meter(rate / ceiling, node.phase),
  ];
  return part(
    ["Against the hardware", viewTag(VIEW_NAMES[costView])],
    facts([
      hasCeilings && [
        "Saving",
        make("b", {}, savingText(row)),
        make("span.quiet", {}, ` · ${boundText(row.bound)}`),
      ],
      node.flops > 0 && ["Compute", against(row.flopRate, node.flopCeiling, flopRate)],
      node.bytes > 0 && [
        "Memory",
        against(row.byteRate, profile.ceilings.bytes_per_second, byteRate),
      ],
      node.flops > 0 && [
        "Work",
        flopCount(node.flops),
        node.arithmetic !== "" && [" in ", userText(node.arithmetic)],
      ],
      [
        "Traffic",
        size(node.bytes),
        node.flops > 0 &&
          node.bytes > 0 &&
          make("span.quiet", {}, ` · ${figure(node.flops / node.bytes)} FLOP a byte`),
      ],
    ]),
  );
}

function schedulePart(node) {
  const segment = timeline.segmentCount > 1 ? `, segment ${node.segment}` : "";
  return part(
    ["In the step", viewTag(timelineView)],
    facts([
      ["Runs", `from ${duration(node.start)} for ${duration(node.end - node.start)}`],
      ["Lane", `${node.lane}${segment}`],
      ["Slack", node.critical ? make("b", {}, "none: on the critical path") : duration(node.slack)],
    ]),
  );
}

function describeNode(node) {
  const close = make("button.close", { type: "button", ariaLabel: "Clear the selection" }, "×");
  close.addEventListener("click", () => select(null));
  const code = (text) => make("code", {}, userText(text));
  return [
    make(
      "header",
      {},
      make("h2", {}, wrappingName(node.name)),
      close,
      make("p.quiet", {}, swatch(node.phase), userText(node.op), ` · ${node.phase}`),
      node.source !== "" && make("p", {}, code(node.source)),
    ),
    Boolean(node.slow_path) && part("Slow path", make("p", {}, userText(node.slow_path))),
    node.forward !== undefined && listPart("Gradient of", [node.forward], namedLink),
    listPart("Fused with", node.fused_ops ?? [], (op) =>
      sideBySide(userText(op.name), code(op.source)),
    ),
    timesPart(node),
    hardwarePart(node),
    timeline.length > 0 && schedulePart(node),

    listPart(["Kernels", viewTag(VIEW_NAMES.alone)], node.kernels ?? [], (kernel) =>
      sideBySide(
        make("code.kernel", { title: kernel.name }, userText(kernel.name)),
        duration(kernel.median_us),
      ),
    ),
    listPart("Reads", node.reads, code),
    listPart("Writes", node.writes, code),
    listPart("Temporaries that it makes", node.temporaries, (temporary) =>
      sideBySide(userText(temporary.name), size(temporary.bytes)),
    ),
    listPart(`Waits for ${count(node.predecessors.length, "node")}`, node.predecessors, namedLink),
    listPart(`Waited for by ${count(node.successors.length, "node")}`, node.successors, namedLink),
  ];
}

export function showDetail() {
  const panel = byId("detail");
  const update = () => {
    const hadFocus = panel.contains(document.activeElement);
    panel.classList.toggle("open", selected !== null);
    fill(
      panel,
      selected === null
        ? make("p.empty", {}, "Select a node anywhere to see it here.")
        : describeNode(selected),
    );
    panel.scrollTop = 0;
    // The link that was followed is gone, and focus would fall back to the top of the page.
    if (hadFocus) panel.focus({ preventScroll: true });
    byId("announcement").textContent = selected === null ? "" : `Selected ${selected.name}`;
  };
  onSelect(update);
  update();
}
