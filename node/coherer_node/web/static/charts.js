// Draw the charts of messages and of the spectrum.

import { formatNumber, multiples, roundStep, svgElement } from "./elements.js";

const LEFT = 40,
  RIGHT = 14,
  TOP = 8,
  BOTTOM = 18; // the margins, in pixels
// A bin's rate is taken over at least this time, so that a sliver of listening makes no spike.
const MIN_LISTENING_S = 1;

// Clear the chart, draw its axes, and return the functions that turn x and y into pixels.
function drawAxes(svg, [x0, x1], [y0, y1], xStep, xLabel) {
  const { width, height } = svg.getBoundingClientRect();
  const x = (value) => LEFT + ((value - x0) / (x1 - x0)) * (width - LEFT - RIGHT);
  const y = (value) => TOP + ((y1 - value) / (y1 - y0)) * (height - TOP - BOTTOM);
  const label = (text, x, y, anchor) => svgElement("text", { x, y, "text-anchor": anchor }, text);
  const yStep = roundStep((y1 - y0) / 4);
  svg.replaceChildren(
    ...multiples(yStep, y0, y1).flatMap((value) => [
      svgElement("path", { class: "rule", d: `M${x(x0)} ${y(value)}H${x(x1)}` }),
      label(formatNumber(value + 0, "", yStep < 1 ? 1 : 0), LEFT - 5, y(value) + 4, "end"),
    ]),
    ...multiples(xStep, x0, x1).map((at) => label(xLabel(at), x(at), height - 3, "middle")),
  );
  return [x, y];
}

export function showPlaceholder(svg, reason) {
  svg.replaceChildren(svgElement("text", { x: "50%", y: "50%", "text-anchor": "middle" }, reason));
}

// Return the bins of the last `seconds`. A bin's `from` is its start, in seconds from now.
export function binsOf(history, seconds) {
  const { bin_s, last_began_s_ago, covered_s, blind_s, messages, lost } = history;
  return covered_s
    .map((covered, n) => ({
      from: (n + 1 - covered_s.length) * bin_s - last_began_s_ago,
      covered,
      blind: blind_s[n],
      heard: messages[n],
      lost: lost[n],
    }))
    .filter((bin) => bin.from + bin_s > -seconds);
}

// Draw the message rates. Each bin's width is divided into uncovered, listening and blind time.
export function drawHistory(svg, history, seconds) {
  const bins = binsOf(history, seconds);
  const rate = (count, bin) => count / Math.max(bin.covered - bin.blind, MIN_LISTENING_S);
  const top = 1.1 * Math.max(1, ...bins.map((bin) => rate(bin.heard + bin.lost, bin)));
  const minutes = (at) => (at ? `${-at / 60} min` : "now");
  const [x, y] = drawAxes(svg, [-seconds, 0], [0, top], seconds > 600 ? 900 : 60, minutes);
  const paths = { uncovered: "", heard: "", lost: "", blind: "" };
  const bar = (kind, from, to, low = 0, high = top) => {
    from = Math.max(from, -seconds);
    if (to - from < 0.02 || high <= low) return;
    paths[kind] += `M${x(from)} ${y(low)}V${y(high)}H${x(to)}V${y(low)}Z`;
  };
  bar("uncovered", -seconds, bins[0]?.from ?? 0);
  for (const bin of bins) {
    const end = Math.min(bin.from + history.bin_s, 0),
      start = end - bin.covered;
    const heard = rate(bin.heard, bin);
    if (start - bin.from > MIN_LISTENING_S) bar("uncovered", bin.from, start);
    const from = start - bin.from > MIN_LISTENING_S ? start : bin.from;
    bar("heard", from, end - bin.blind, 0, heard);
    bar("lost", from, end - bin.blind, heard, heard + rate(bin.lost, bin));
    bar("blind", end - bin.blind, end);
  }
  for (const [kind, d] of Object.entries(paths))
    if (d) svg.append(svgElement("path", { class: kind, d }));
}

export function drawSpectrum(svg, { centre_hz, rate_hz, mean_dbfs, quiet_dbfs }, floor) {
  const low = 10 * Math.floor(floor / 10 - 0.8);
  const high = 10 * Math.ceil(Math.max(floor + 20, ...mean_dbfs) / 10);
  const first = centre_hz - rate_hz / 2,
    step = roundStep(rate_hz / 6);
  const megahertz = (hz) => (hz / 1e6).toFixed(Math.max(0, 6 - Math.floor(Math.log10(step))));
  const [x, y] = drawAxes(svg, [first, first + rate_hz], [low, high], step, megahertz);
  const trace = (kind, levels) => {
    const at = (level, n) =>
      `${x(first + (n * rate_hz) / levels.length)} ${y(Math.max(level, low))}`;
    svg.append(svgElement("path", { class: kind, d: `M${levels.map(at).join("L")}` }));
  };
  trace("mean", mean_dbfs);
  trace("quiet", quiet_dbfs);
  svg.append(
    svgElement("path", { class: "floor", d: `M${x(first)} ${y(floor)}H${x(first + rate_hz)}` }),
  );
}
