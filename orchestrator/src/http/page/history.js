// The recent past of each stream. The node keeps none, so it starts when the page is opened.

export const SPAN_MS = 60_000;

/** Gives the samples of each stream in `streams`, with one added for `time` and the old dropped. */
export function extend(history, streams, time) {
  return new Map(
    streams.map((stream) => {
      const samples = (history.get(stream.name) ?? []).filter((old) => time - old.time <= SPAN_MS);
      const { p50Micros: p50, p99Micros: p99 } = stream.ackLatency;
      samples.push(stream.stale ? { time } : { time, rate: stream.messagesPerSecond, p50, p99 });
      return [stream.name, samples];
    }),
  );
}
