// The style sheet's colours, for what is drawn on a canvas.

import { byId } from "./dom.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const themeListeners = [];

/** By the name of its CSS property: `colors.forward` is `--forward`. */
export const colors = {};

export const fontFamily = getComputedStyle(document.body).fontFamily;

export function onThemeChange(listener) {
  themeListeners.push(listener);
}

function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  const style = getComputedStyle(document.documentElement);
  const names = "surface sunken line ink muted label selected idle forward backward update";
  for (const name of names.split(" ")) colors[name] = style.getPropertyValue(`--${name}`);
  for (const listener of themeListeners) listener();
}

/** Follows the system's theme, and the button that overrides it. */
export function startTheme() {
  const followSystem = () => applyTheme(prefersDark.matches ? "dark" : "light");
  prefersDark.addEventListener("change", followSystem);
  byId("theme").addEventListener("click", () => {
    applyTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  });
  followSystem();
}
