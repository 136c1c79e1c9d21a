// Describe the work that waits in a stream, and the stream's losses, from its condition.json.

import { duration, formatNumber } from "./elements.js";

const BLIND_REPORT_S = 3; // An absent radio's blind time is reported more often than this.

const size = (bytes) =>
  bytes < 1e6 ? formatNumber(bytes / 1e3, "kB") : formatNumber(bytes / 1e6, "MB", 1);

// Return the name, the value and a detail for each place where work can wait.
export function backlogFigures(condition) {
  if (!condition) return ["Behind", "Queue", "Spill", "Outbox"].map((name) => [name, "–", ""]);
  const { gauges, health, outbox, uplinks } = condition;
  const oldest = (seconds) => (seconds ? `, oldest ${duration(seconds)}` : "");
  const spilled = gauges.spill_frames > 0;
  const figures = [
    [
      "Behind",
      duration(Math.max(health.behind_s, health.spill_behind_s), 1),
      spilled ? `live frames ${duration(health.behind_s, 1)}` : "the oldest work's wait",
    ],
    ["Queue", formatNumber(gauges.depth_frames), `of ${formatNumber(gauges.capacity_frames)} frames`],
    [
      "Spill",
      formatNumber(gauges.spill_frames),
      spilled ? `frames, ${size(gauges.spill_bytes)}` : "frames",
    ],
  ];
  const waiting = `of ${size(outbox.capacity_bytes)}${oldest(outbox.oldest_s)}`;
  return [...figures, ["Outbox", size(outbox.nbytes), uplinks.length ? waiting : "no uplink is set"]];
}

// Return lines on how messages were lost before or after decoding, and on what to do about it.
export function lossNotes(condition) {
  const { health, past_loss, advice, unwritten_messages, feeds, outbox } = condition;
  const lasts = health.losing_s || (health.radio?.trouble && health.loss?.ago_s < BLIND_REPORT_S);
  const missed = (reader, count) =>
    count > 0 && `${reader} was too slow or away, and missed ${formatNumber(count)} messages.`;
  const givenUp = Object.values(outbox.lost).reduce((total, count) => total + count, 0);
  return [
    past_loss,
    health.loss && `${lasts ? "Lost so far" : "The last loss"}: ${health.loss.ways}.`,
    advice && `${lasts || health.spill_cause ? "What to do" : "If it recurs"}: ${advice}`,
    missed("The reader of standard output", unwritten_messages),
    ...feeds.map(({ name, lost_messages }) => missed(`A consumer of ${name}`, lost_messages)),
    givenUp > 0 && `The outbox has given up ${formatNumber(givenUp)} items.`,
  ].filter(Boolean);
}
