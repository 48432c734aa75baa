// Draws small SVG charts of recent samples, with the newest at the right.

import { html, svg } from "./dom.js";
import { SPAN_MS } from "./history.js";

const [WIDTH, HEIGHT] = [600, 100];

/** Samples further apart than this are not joined, since nothing is known of the time between. */
const GAP_MS = 4000;

/** The next round number, so that the scale seldom moves. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1.5, 2, 3, 5, 10].find((step) => step * power >= value);
}

/** Splits the samples that have `key` into unbroken runs. */
function runs(samples, key) {
  const all = [];
  samples.forEach((sample, at) => {
    if (sample[key] == null) return;
    const before = samples[at - 1];
    if (before?.[key] == null || sample.time - before.time > GAP_MS) all.push([]);
    all.at(-1).push(sample);
  });
  return all;
}

function paths(samples, { key, tone }, top) {
  const now = samples.at(-1).time;
  const x = (sample) => (WIDTH * (1 - (now - sample.time) / SPAN_MS)).toFixed(1);
  const y = (sample) => (HEIGHT * (1 - sample[key] / top)).toFixed(1);
  let [line, area] = ["", ""];
  for (const run of runs(samples, key)) {
    const points = run.map((sample) => `${x(sample)} ${y(sample)}`).join("L");
    // The empty last step makes a lone sample a dot.
    line += `M${points}h0`;
    area += `M${points}V${HEIGHT}H${x(run[0])}Z`;
  }
  return [svg("path", { class: `area ${tone}`, d: area }), svg("path", { class: `line ${tone}`, d: line })];
}

const FRAME = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };

/** It starts from zero. Each of `series` has the `key` of its value in a sample, a `label` and a `tone`. */
export function chart(title, samples, series, format) {
  const top = ceiling(1.05 * Math.max(...series.flatMap(({ key }) => samples.map((s) => s[key] ?? 0))));
  const isEmpty = series.every(({ key }) => samples.every((sample) => !sample[key]));
  const legend = series.map(({ key, label, tone }) =>
    html("span", { class: `toned ${tone}` }, html("b", {}, format(samples.at(-1)[key])), ` ${label}`),
  );
  return html("figure", {},
    html("figcaption", {}, html("p", { class: "quiet" }, title), html("p", {}, legend)),
    html("p", { class: "scale" },
      html("span", {}, isEmpty ? "" : format(top)),
      html("span", {}, `last ${SPAN_MS / 1000} s`)),
    svg("svg", FRAME, series.flatMap((one) => paths(samples, one, top))),
  );
}

/** For a number that holds until its next sample, such as a price. The scale spans only its range. */
export function stepChart(title, samples) {
  const now = performance.now();
  const [low, high] = [1, -1].map((sign) => samples.reduce((a, b) => (sign * (b.value - a.value) < 0 ? b : a), samples[0]));
  const x = ({ time }) => Math.max(WIDTH * (1 - (now - time) / SPAN_MS), 0).toFixed(1);
  const y = ({ value }) => (HEIGHT * (high.value > low.value ? 0.95 - (0.9 * (value - low.value)) / (high.value - low.value) : 0.5)).toFixed(1);
  const steps = samples.map((it, at) => (at === 0 ? `M${x(it)} ${y(it)}` : `H${x(it)}V${y(it)}`));
  return html("figure", {},
    html("figcaption", {},
      html("p", { class: "quiet" }, title),
      html("p", { class: "toned first" }, html("b", {}, samples.at(-1)?.text ?? "–"))),
    html("p", { class: "scale" }, html("span", {}, high?.text), html("span", {}, `last ${SPAN_MS / 1000} s`)),
    svg("svg", FRAME, samples.length > 0 && svg("path", { class: "line first", d: `${steps.join("")}H${WIDTH}` })),
    html("p", { class: "scale" }, html("span", {}, low?.text)),
  );
}
