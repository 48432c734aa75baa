// Formats counts, sizes and times as text for the status page. A missing value becomes a dash.

const WHOLE = new Intl.NumberFormat("en");
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const TWO_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

function scaled(value, step, units) {
  if (value == null) return "–";
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return ROUNDED.format(value) + units[unit];
}

export const count = (value) => (value == null ? "–" : WHOLE.format(value));
export const short = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const micros = (value) => scaled(value, 1000, [" µs", " ms", " s"]);
export const percent = (share) => `${Math.floor(share * 100)}%`;
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A slow rate keeps its decimals. */
export const rate = (value) => (value > 0 && value < 2 ? TWO_DIGITS.format(value) : count(value && Math.round(value)));

/** In the largest unit that gives at least 2. */
export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
