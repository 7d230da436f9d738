import { byId, facts, fill, make, swatch } from "./dom.js";
import { wrappingName } from "./labels.js";
import { clamp } from "./units.js";

const tooltip = byId("tooltip");

/** Shows a title and the `facts` of `rows` beside the pointer. `kind` is that of its swatch. */
export function showTooltip(event, { kind, title, rows }) {
  fill(tooltip, make("p", {}, swatch(kind), wrappingName(title)), facts(rows));
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const x = clamp(event.clientX + 14, 8, document.documentElement.clientWidth - width - 8);
  const below = event.clientY + 18;
  const y = below + height > innerHeight ? event.clientY - height - 12 : below;
  tooltip.style.translate = `${Math.round(x)}px ${Math.round(y)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

addEventListener("scroll", hideTooltip, { passive: true });
