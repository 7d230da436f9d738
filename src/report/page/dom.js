// Every piece of the page is made here, from elements and text nodes. Nothing parses markup, so a
// name from a profile stays text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(3).filter((child) => child !== null && child !== false);

/** `make("td.number", {title: "…"}, "text", child)`. A child that is null or false is left out. */
export function make(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** A user's text, kept from turning the direction of what follows it. */
export const userText = (text) => make("bdi", {}, text);

/** A `dl` of the `[term, ...description]` rows that are not false. */
export function facts(rows) {
  const pair = ([term, ...description]) => [make("dt", {}, term), make("dd", {}, ...description)];
  return make("dl.facts", {}, rows.filter(Boolean).map(pair));
}

export const swatch = (kind) => make(`span.swatch.${kind}`);

/** The entries of a legend, from `[kind, text]` pairs. */
export const legend = (entries) =>
  entries.map(([kind, text]) => make("li", {}, swatch(kind), text));

/** A bar that is filled to `fraction`. It repeats a figure beside it, so it is not read aloud. */
export function meter(fraction, kind = "neutral") {
  const level = make(`span.${kind}`);
  level.style.width = `${100 * Math.min(fraction, 1)}%`;
  return make("span.meter", { ariaHidden: "true" }, level);
}

/** Radio buttons for the `[value, text]` pairs of `options`. */
export function choice(element, options, chosen, onChoose) {
  const option = ([value, text]) => {
    const input = make("input", { type: "radio", name: element.id, value });
    input.checked = value === chosen;
    input.addEventListener("change", () => onChoose(value));
    return make("label", {}, input, make("span", {}, text));
  };
  fill(element, options.map(option));
}

/** Puts `reason` in the place of a section's content. */
export function leaveEmpty(section, reason) {
  for (const part of section.querySelectorAll(".tools, .content")) part.hidden = true;
  section.append(make("p.empty", {}, reason));
}
