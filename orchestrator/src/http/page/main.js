// The status page's entry point. It polls `status.json`, one request at a time, redraws the page,
// and shows an alert when the node stops answering.

import { patch } from "./dom.js";
import { extend } from "./history.js";
import { view } from "./view.js";

const PERIOD_MS = 1000;

/** This leaves the node time to give up on a hung worker. */
const ANSWER_MS = 3000;

const banner = document.getElementById("lost");
const filter = document.getElementById("filter");

let latest = null;
let history = new Map();

async function ask() {
  const response = await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(ANSWER_MS) });
  if (!response.ok) throw new Error(`it answered with HTTP status ${response.status}`);
  return response.json();
}

function reason(error) {
  if (error.name === "TimeoutError" || error.name === "AbortError") return "it did not answer in time";
  if (error.name === "SyntaxError") return "its answer could not be read";
  return error.name === "TypeError" ? "it cannot be reached" : error.message;
}

function draw() {
  if (!latest) return;
  const { main, title } = view(latest.status, history, filter.value);
  patch(document.querySelector("main"), main);
  if (banner.hidden) document.title = `${title} · tpo`;
}

function setLost(isLost) {
  banner.hidden = !isLost;
  document.body.classList.toggle("lost", isLost);
}

function showLoss(error) {
  const age = latest ? ` The figures below are from ${latest.at.toLocaleString()}.` : "";
  const text = `Lost the node: ${reason(error)}.${age} Still trying.`;
  // A screen reader announces every change to an alert.
  if (banner.textContent !== text) banner.textContent = text;
  document.title = "Lost the node · tpo";
  setLost(true);
}

async function poll() {
  const started = performance.now();
  try {
    const status = await ask();
    history = extend(history, status, performance.now());
    latest = { status, at: new Date() };
    setLost(false);
    draw();
  } catch (error) {
    showLoss(error);
  }
  setTimeout(poll, started + PERIOD_MS - performance.now());
}

document.getElementById("host").textContent = location.host;
filter.addEventListener("input", draw);
poll();
