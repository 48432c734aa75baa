// The status page's entry point. It polls `status.json`, one request at a time, redraws the page,
// and shows an alert when the node stops answering. The view and its choices are in the page's address.

import { patch } from "./dom.js";
import { extend } from "./history.js";
import { LiveStream } from "./live.js";
import { ask, reason } from "./node.js";
import { view } from "./view.js";

const PERIOD_MS = 1000;

/** This leaves the node time to give up on a hung worker. */
const ANSWER_MS = 3000;

const banner = document.getElementById("lost");
const filter = document.getElementById("filter");

const choices = Object.fromEntries(new URLSearchParams(location.search));
const live = choices.stream ? new LiveStream(choices, draw) : null;

let latest = null;
let history = new Map();

function draw() {
  if (!latest) return;
  const { main, title } = view(latest.status, history, choices, live);
  const isFirst = !document.getElementById("summary");
  patch(document.querySelector("main"), main);
  if (isFirst) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  if (banner.hidden) document.title = `${title} · tpo`;
}

function choose(changes) {
  Object.assign(choices, changes);
  const query = new URLSearchParams(Object.entries(choices).filter(([, value]) => value));
  window.history.replaceState(null, "", `?${query}`);
  live?.handleChoices();
  draw();
}

function setLost(isLost) {
  banner.hidden = !isLost;
  document.body.classList.toggle("lost", isLost);
}

function showLoss(error) {
  const age = latest ? ` The figures below are from ${latest.at.toLocaleString()}.` : "";
  const [title, text] = error.status === 401
    ? ["Sign in again", `The node no longer accepts your token.${age} Reload the page to sign in again.`]
    : ["Lost the node", `Lost the node: ${reason(error)}.${age} Still trying.`];
  // A screen reader announces every change to an alert.
  if (banner.textContent !== text) banner.textContent = text;
  document.title = `${title} · tpo`;
  setLost(true);
}

async function poll() {
  const started = performance.now();
  try {
    const status = await ask("status.json", ANSWER_MS);
    history = extend(history, status, performance.now());
    latest = { status, at: new Date() };
    setLost(false);
  } catch (error) {
    showLoss(error);
  }
  setTimeout(poll, started + PERIOD_MS - performance.now());
  if (banner.hidden) draw();
}

document.getElementById("host").textContent = location.host;
filter.value = choices.filter ?? "";
if (live) filter.placeholder = filter.ariaLabel = "Search topics";
filter.addEventListener("input", () => choose({ filter: filter.value }));
document.addEventListener("click", ({ target }) => {
  const { topic, field } = target.closest("[data-field]")?.dataset ?? {};
  if (topic) choose({ topic, field });
});
poll();
