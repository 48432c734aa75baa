// Keeps what the view of one stream shows up to date: its topics, tables and days, which it polls, and
// the last values of only those topics that are on the board, which it follows as events.

import { MAX_ROWS } from "./components.js";
import { SPAN_MS } from "./history.js";
import { address, ask, reason } from "./node.js";

const ANSWER_MS = 30_000;
const DRAW_MS = 150;
const TYPING_MS = 200;

/** The list of topics is fetched less often the longer it is. */
const POLL_MS = 3000;
const POLL_MS_PER_TOPIC = 0.5;
const REFUSED_MS = 300_000;

/** A request has room for only so many filters. */
const MAX_QUERY_CHARS = 24_000;

/** A search with a wildcard is a filter, which the node applies. */
const isFilter = (search) => /(^|\.)[*>](\.|$)/.test(search);

/** A whole number that a double cannot hold stays as its text. */
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

export function fieldsOf({ payload, payloadBase64 }) {
  if (payload === undefined) return new Map([["payloadBase64", payloadBase64]]);
  return new Map(typeof payload === "object" ? Object.entries(payload) : [["payload", payload]]);
}

/** Decimals come as text. */
export const isNumeric = (value) => typeof value === "number" || (typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value));

export class LiveStream {
  tables = [];
  days = [];
  /** It is null until the first list has come. */
  topics = null;
  /** How many topics match the search, and the first of them. */
  found = 0;
  shown = [];
  /** The newest message of each topic that is followed, with its fields and those of the one before. */
  values = new Map();
  /** Those of the number that is charted. */
  samples = [];
  problem = null;
  isLive = false;

  #choices;
  #draw;
  #listed = { filter: null, round: 0 };
  #followed = null;
  #charted = "";
  #timers = {};

  constructor(choices, draw) {
    [this.#choices, this.#draw] = [choices, draw];
    // A browser allows a site only a few connections, which hidden tabs must not use up.
    document.addEventListener("visibilitychange", () => this.#follow());
    this.#poll();
  }

  handleChoices() {
    this.#search();
    const isListed = this.#filter() === this.#listed.filter;
    this.#later("follow", TYPING_MS, () => (isListed ? this.#follow() : this.#poll()));
  }

  #later(name, delay, action) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(action, delay);
  }

  #path = (route) => `streams/${encodeURIComponent(this.#choices.stream)}/${route}`;
  #text = () => (this.#choices.filter ?? "").trim();
  #filter = () => (isFilter(this.#text()) ? this.#text() : ">");

  async #poll() {
    const [filter, round] = [this.#filter(), this.#listed.round + 1];
    this.#listed = { filter, round };
    const routes = [`topics?${new URLSearchParams({ filter })}`, "tables", "days"];
    const answers = document.hidden ? null : await Promise.allSettled(routes.map((it) => ask(this.#path(it), ANSWER_MS)));
    if (round !== this.#listed.round) return;
    if (answers) {
      const [topics, tables, days] = answers;
      this.problem = topics.reason ? reason(topics.reason) : null;
      // Old values stay while the stream is away, but not once they are refused.
      this.topics = topics.value?.topics.map((it) => it.topic) ?? (topics.reason.status < 500 ? [] : this.topics);
      [this.tables, this.days] = [tables.value?.tables ?? this.tables, days.value?.days ?? this.days];
      this.#search();
      this.#follow();
      this.#draw();
    }
    const isTooMany = answers?.[0].reason?.status === 400;
    const pause = isTooMany ? REFUSED_MS : Math.max(POLL_MS, POLL_MS_PER_TOPIC * (this.topics?.length ?? 0));
    this.#later("poll", pause, () => this.#poll());
  }

  #search() {
    const needle = isFilter(this.#text()) ? "" : this.#text().toLowerCase();
    const found = (this.topics ?? []).filter((topic) => topic.toLowerCase().includes(needle));
    let room = MAX_QUERY_CHARS;
    const fits = (filter) => (room -= `&${new URLSearchParams({ filter })}`.length) > 0;
    [this.found, this.shown] = [found.length, found.slice(0, MAX_ROWS).filter(fits)];
    const { topic, field } = this.#choices;
    if (this.#charted !== JSON.stringify([topic, field])) {
      [this.#charted, this.samples] = [JSON.stringify([topic, field]), []];
      if (this.values.has(topic)) this.#sample(this.values.get(topic));
    }
  }

  #follow() {
    const { topic } = this.#choices;
    const wanted = new Set(document.hidden ? [] : [...this.shown, ...(this.topics?.length && topic ? [topic] : [])]);
    const query = `${new URLSearchParams([...wanted].map((it) => ["filter", it]))}`;
    if (this.#followed?.query === query && this.#followed.events.readyState !== EventSource.CLOSED) return;
    this.#followed?.events.close();
    [this.#followed, this.isLive] = [null, false];
    this.values = new Map([...this.values].filter(([name]) => wanted.has(name)));
    if (wanted.size === 0) return;
    const events = new EventSource(address(this.#path(`events?${query}`)));
    const on = (name, handle) => events.addEventListener(name, (event) => {
      handle(event);
      this.#timers.draw ??= setTimeout(() => {
        this.#timers.draw = null;
        this.#draw();
      }, DRAW_MS);
    });
    on("message", ({ data }) => this.#take(JSON.parse(data, keepDigits)));
    on("caughtUp", () => (this.isLive = true));
    on("reset", () => this.values.clear());
    on("error", () => {
      this.isLive = false;
      events.close();
      this.#later("follow", POLL_MS, () => this.#follow());
    });
    this.#followed = { query, events };
  }

  #take(message) {
    const before = this.values.get(message.topic);
    if (before?.position === message.position && before.logged === message.logged) return;
    const value = { ...message, fields: fieldsOf(message), before: before?.fields };
    this.values.set(message.topic, value);
    if (message.topic === this.#choices.topic) this.#sample(value);
  }

  #sample({ fields }) {
    const [value, time] = [fields.get(this.#choices.field), performance.now()];
    if (isNumeric(value)) this.samples.push({ time, value: Number(value), text: `${value}` });
    while (this.samples[1]?.time < time - SPAN_MS) this.samples.shift();
  }
}
