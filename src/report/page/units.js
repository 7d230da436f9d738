// Numbers as text, to three figures.

const threeFigures = new Intl.NumberFormat("en", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const whole = new Intl.NumberFormat("en");

function scaled(value, step, units) {
  if (value === 0) return `0\u00a0${units[0]}`;
  let unit = 0;
  let rest = value;
  for (; unit < units.length - 1 && Math.abs(rest) >= 999.5; ++unit) rest /= step;
  return `${threeFigures.format(rest)}\u00a0${units[unit]}`;
}

const decimal = (value, unit) =>
  scaled(
    value,
    1000,
    ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit),
  );

export const figure = (value) => threeFigures.format(value);

export function duration(microseconds) {
  if (microseconds !== 0 && Math.abs(microseconds) < 1) return `${microseconds.toFixed(2)}\u00a0µs`;
  return scaled(microseconds, 1000, ["µs", "ms", "s"]);
}

export function size(bytes) {
  if (bytes < 1000) return `${Math.round(bytes)}\u00a0B`;
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

export const flopCount = (flops) => decimal(flops, "FLOP");
export const flopRate = (flopsPerSecond) => decimal(flopsPerSecond, "FLOP/s");
export const byteRate = (bytesPerSecond) => decimal(bytesPerSecond, "B/s");

export function percent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  return `${(100 * fraction).toFixed(fraction < 0.0995 && fraction > 0 ? 1 : 0)}%`;
}

/** `part / all`, or 0 if there is nothing at all. */
export const ratio = (part, all) => (all > 0 ? part / all : 0);

export const count = (number, noun) => `${whole.format(number)} ${noun}${number === 1 ? "" : "s"}`;

export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
