// Keeps recent samples of each stream's and the bus's stats, for the charts. The node stores no
// history, so this starts when the page is opened.

export const SPAN_MS = 60_000;

/** The key of the bus's samples. No stream can have it as its name. */
export const BUS = "@bus";

/** Gives the samples of each stream and of the bus, with one added for `time` and the old dropped. */
export function extend(history, { streams, bus }, time) {
  return new Map(
    [...streams, ...(bus ? [{ ...bus, name: BUS }] : [])].map((it) => {
      const samples = (history.get(it.name) ?? []).filter((old) => time - old.time <= SPAN_MS);
      const { p50Micros: p50, p99Micros: p99 } = it.ackLatency ?? {};
      samples.push(it.stale ? { time } : { time, rate: it.rate ?? it.messagesPerSecond, p50, p99 });
      return [it.name, samples];
    }),
  );
}
