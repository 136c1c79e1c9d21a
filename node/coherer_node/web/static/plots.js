// Describe the charts of messages and of the spectrum, for <coherer-plot>.

// A bin's rate is taken over at least this time, so that a sliver of listening makes no spike.
const MIN_LISTENING_S = 1;
const LEAST_SPAN_S = 60; // A node that has just started is charted over this time.
const HEIGHT_PX = 140;
const MARKS = {
  command: { colour: "ink", label: "command" },
  effort: { colour: "hue3", label: "change of effort" },
  gain: { colour: "hue2", label: "change of gain" },
};

// Return the bins of the last `seconds`. A bin's `from` and `to` are in seconds from now.
export function binsOf(history, seconds) {
  const { bin_s, last_began_s_ago, covered_s, blind_s, messages, lost } = history;
  const edge = (n) => Math.min((n + 1 - covered_s.length) * bin_s - last_began_s_ago, 0);
  return covered_s
    .map((covered, n) => ({ from: edge(n), to: edge(n + 1), covered, blind: blind_s[n], heard: messages[n], lost: lost[n] }))
    .filter((bin) => bin.to > -seconds && bin.to > bin.from);
}

// Chart the message rates. A bin's time is first that with the node off, then listening, then blind.
export function historyPlot(history, seconds, nowS) {
  const bins = binsOf(history, seconds), shades = [], steps = [];
  const first = Math.max(-seconds, Math.min(bins[0]?.from ?? 0, -LEAST_SPAN_S));
  const shade = (from, to, colour, label) => {
    const last = shades.at(-1), [start, end] = [nowS + from, nowS + to];
    if (last?.label === label && start - last.end < MIN_LISTENING_S) last.end = end;
    else shades.push({ start, end, colour, label, text: label });
  };
  if (bins[0]?.from > first) shade(first, bins[0].from, "rule", "not running");
  for (const bin of bins) {
    const from = bin.to - bin.covered - bin.from > MIN_LISTENING_S ? bin.to - bin.covered : bin.from, to = bin.to - bin.blind;
    const listeningS = Math.max(bin.covered - bin.blind, MIN_LISTENING_S);
    if (from > bin.from) shade(bin.from, from, "rule", "not running");
    if (to - from > 0.02) steps.push({ from, to, heard: bin.heard / listeningS, lost: bin.lost / listeningS });
    if (bin.blind > 0) shade(to, bin.to, "blind", "blind");
  }
  const marks = history.marks.filter(({ s_ago }) => -s_ago >= first);
  const stacked = (label, colour, name) => ({ label, colour, kind: "stacked", values: steps.map((step) => step[name]) });
  return {
    title: "Messages a second",
    x: steps.map((step) => nowS + step.from),
    x_ends: steps.map((step) => nowS + step.to),
    series: [stacked("decoded", "plain", "heard"), stacked("lost", "bad", "lost")],
    shades: [...shades, ...marks.map(({ s_ago, kind, text }) => ({ start: nowS - s_ago, end: nowS - s_ago, text, ...MARKS[kind] }))],
    x_range: [nowS + first, nowS],
    time: "local",
    unit: "a second",
    height_px: HEIGHT_PX,
  };
}

export function spectrumPlot({ centre_hz, rate_hz, mean_dbfs, quiet_dbfs }, floor) {
  return {
    title: "Level in dBFS",
    x: mean_dbfs.map((_, n) => Math.round((centre_hz + (n / mean_dbfs.length - 0.5) * rate_hz) / 100) / 1e4),
    series: [
      { label: "mean", colour: "hush", values: mean_dbfs },
      { label: "between bursts", colour: "plain", values: quiet_dbfs },
      { label: "noise floor", colour: "ink", kind: "dashed", values: mean_dbfs.map(() => floor) },
    ],
    y_range: [10 * Math.floor(floor / 10 - 0.8), 10 * Math.ceil(Math.max(floor + 20, ...mean_dbfs) / 10)],
    x_unit: "MHz",
    unit: "dBFS",
    height_px: HEIGHT_PX,
  };
}
