// The satellites' panel on the node's page: a waterfall of the band's last minute, on which each
// downlink and each decoded packet is marked, and a list of the downlinks.

import { element, formatNumber, multiples, roundStep, svgElement } from "../../elements.js";
import { Table } from "../../table.js";
import { explain } from "../../words.js";

const SPAN_MS = 60_000; // the time that the waterfall covers
const ROW_MS = 250; // the time that one row of pixels covers
const MAX_FILL_MS = 1000; // A gap between spectra that is shorter than this is filled with the later spectrum.
const RANGE_DB = 14; // the level above the noise that has the brightest colour
const MIN_MARK_PX = 5; // the least width of a packet's mark, in pixels
const NOISE_QUANTILE = 0.4; // below the median, since signals fill some of the band
const NAME_SPACING_PX = 12; // Names are moved apart to this distance.
const NAME_LETTERS = 12; // A longer name loses its middle, since a fleet's names differ at the end.
const WIDTH_HZ_PER_BAUD = 1.6; // a rough bandwidth, for the width of a packet's mark

function colour(db) {
  const level = Math.min(Math.max(db / RANGE_DB, 0), 1) ** 0.7;
  return [
    16 + 239 * level ** 2,
    24 + 216 * level,
    48 + 330 * level * (1 - level) + 100 * level,
    255,
  ];
}

// Return one spectrum as a row of pixels, coloured by level above the spectrum's own noise.
function pixels(levels) {
  const noise = [...levels].sort((a, b) => a - b)[Math.floor(levels.length * NOISE_QUANTILE)];
  return new ImageData(
    Uint8ClampedArray.from(levels.flatMap((db) => colour(db - noise))),
    levels.length,
  );
}

const STATES = ["unlocked", "shared", "locked"]; // from the least important to the most
const stateOf = ({ locked, shared_as }) => (locked ? "locked" : shared_as ? "shared" : "unlocked");
const importance = (downlink) => STATES.indexOf(stateOf(downlink));
const shortName = (name) =>
  name.length > NAME_LETTERS ? `${name.slice(0, NAME_LETTERS - 5)}…${name.slice(-4)}` : name;

// Return a place for each name, as near to its rising `wanted` place as the spacing allows.
function spread(wanted, width) {
  const groups = []; // runs of names that touch, each centred on its names' wanted places
  const start = ({ sum, count }) => {
    const length = (count - 1) * NAME_SPACING_PX;
    return Math.max(Math.min(sum / count - length / 2, width - length), 0);
  };
  for (const at of wanted) {
    let group = { sum: at, count: 1 };
    while (groups.length) {
      const last = groups.at(-1);
      if (start(last) + last.count * NAME_SPACING_PX <= start(group)) break;
      group = { sum: last.sum + group.sum, count: groups.pop().count + group.count };
    }
    groups.push(group);
  }
  return groups.flatMap((group) =>
    Array.from({ length: group.count }, (_, n) => start(group) + n * NAME_SPACING_PX),
  );
}

// Return a tick at each downlink's frequency, and its name with a line to that tick. If the names
// do not all fit, those of the downlinks that are being heard are kept.
function downlinkMarks(downlinks, place, width) {
  const ranked = [...downlinks].sort((a, b) => importance(a) - importance(b));
  const fitting = new Set(ranked.slice(-Math.floor(width / NAME_SPACING_PX)));
  const named = downlinks.filter((downlink) => fitting.has(downlink));
  const names = spread(named.map(place), width).flatMap((at, n) => {
    const state = stateOf(named[n]),
      transform = `translate(${at + 4} -20) rotate(-90)`;
    return [
      svgElement("path", { class: `leader ${state}`, d: `M${place(named[n])} -7L${at} -18` }),
      svgElement("text", { class: `name ${state}`, transform }, shortName(named[n].name)),
    ];
  });
  const ticks = ranked.map((downlink) =>
    svgElement(
      "path",
      { class: `downlink ${stateOf(downlink)}`, d: `M${place(downlink)} 0l-4 -7h8z` },
      svgElement("title", {}, downlink.name),
    ),
  );
  return [...names, ...ticks];
}

function describeState({ locked, shared_as, packets, shared_packets, silent_s }) {
  if (locked || shared_as) return locked ? "locked" : `hearing ${shared_as}`;
  if (silent_s !== undefined) return `lock lost, last packet ${formatNumber(silent_s, "s")} ago`;
  return packets ? "only late packets" : shared_packets ? "only shared packets" : "no packets";
}

const measure = (name, className, value, ...format) => ({ name, className, value, text: (row) => formatNumber(value(row), ...format) });
const COLUMNS = [
  { name: "Satellite", text: ({ name }) => name },
  { name: "State", text: describeState },
  {
    name: "Packets",
    className: "count",
    text: ({ packets, shared_packets }) => formatNumber(packets) + (shared_packets ? ` + ${formatNumber(shared_packets)} shared` : ""),
    value: ({ packets }) => packets,
  },
  measure("SNR", "", ({ snr_db }) => snr_db, "dB"),
  measure("Offset", "wide", ({ offset_hz }) => (offset_hz ?? NaN) / 1000, "kHz", 1),
  measure("MHz", "wide", ({ frequency_hz }) => frequency_hz / 1e6 || NaN, "", 3),
  { name: "Mode", className: "wide", text: ({ mode }) => mode },
];

function layout() {
  const keys = { packet: "decoded packet", locked: "locked", shared: "this or another satellite", unlocked: "not locked" };
  const marks = svgElement("svg", { role: "img", "aria-label": "Downlinks and packets" });
  const plot = element(
    "div",
    "plot",
    element("h3", "", element("span", "", "Waterfall"), element("small", "", "the last minute, against MHz")),
    element("div", "layers", element("canvas"), marks),
    element(
      "p",
      "key",
      ...Object.entries(keys).map(([className, words]) => element("span", className, words)),
    ),
  );
  explain(plot);
  return plot;
}

export class Panel {
  #rows = [];
  #table = new Table(COLUMNS);
  #root = element("div", "band", layout(), this.#table.root);

  constructor(parent) {
    parent.append(this.#root);
  }

  // The node sends only its last few spectra, so the older ones are kept here.
  #addSpectra(band) {
    const newest = this.#rows.at(-1)?.at ?? 0;
    const fresh = band.spectra
      .filter(([at]) => at > newest)
      .map(([at, levels]) => ({ at, image: pixels(levels) }));
    this.#rows = [...this.#rows, ...fresh].filter(({ at }) => Math.abs(band.now_ms - at) < SPAN_MS);
  }

  #paint(now) {
    const canvas = this.#root.querySelector("canvas"),
      y = (at) => Math.round((now - at) / ROW_MS);
    [canvas.width, canvas.height] = [this.#rows[0]?.image.width ?? 1, SPAN_MS / ROW_MS];
    const context = canvas.getContext("2d");
    this.#rows.forEach(({ at, image }, n) => {
      const before = this.#rows[n - 1]?.at ?? 0,
        end = at - before < MAX_FILL_MS ? y(before) : y(at) + 1;
      for (let row = y(at); row < end; row++) context.putImageData(image, 0, row);
    });
  }

  #mark({ centre_hz, rate_hz, now_ms, downlinks, packets }) {
    const svg = this.#root.querySelector("svg"),
      { width, height } = svg.getBoundingClientRect();
    const first = centre_hz - rate_hz / 2,
      x = (hz) => ((hz - first) / rate_hz) * width;
    const y = (at) => ((now_ms - at) / SPAN_MS) * height,
      step = roundStep((rate_hz * 48) / width);
    const places = Math.max(0, 6 - Math.floor(Math.log10(step)));
    const text = (className, at, top, words) =>
      svgElement("text", { class: className, x: at, y: top }, words);
    svg.replaceChildren(
      ...multiples(step, first + step / 4, first + rate_hz - step / 4).map((hz) =>
        text("hz", x(hz), height + 14, (hz / 1e6).toFixed(places)),
      ),
      ...[15, 30, 45].map((s) => text("ago", 3, y(now_ms - 1000 * s) + 4, `${s} s`)),
      ...downlinkMarks(downlinks, ({ frequency_hz }) => x(frequency_hz || centre_hz), width),
      ...packets
        .filter(([at, hz]) => hz !== null && now_ms - at < SPAN_MS)
        .map(([at, hz, baud, name]) => {
          const wide = Math.max((WIDTH_HZ_PER_BAUD * baud * width) / rate_hz, MIN_MARK_PX);
          const d = `M${x(hz) - wide / 2} ${Math.max(y(at), 0)}h${wide}`;
          return svgElement("path", { class: "packet", d }, svgElement("title", {}, name));
        }),
    );
  }

  #list({ now_ms, downlinks }) {
    const silence = ({ heard_ms }) => (heard_ms ? Math.max(now_ms - heard_ms, 0) / 1000 : undefined);
    this.#table.show(downlinks.map((downlink) => ({ ...downlink, className: stateOf(downlink), silent_s: silence(downlink) })));
  }

  show({ band }) {
    const plot = this.#root.querySelector(".plot");
    if (band) this.#addSpectra(band);
    plot.hidden = !band?.rate_hz;
    this.#list(band ?? { downlinks: [] });
    if (plot.hidden) return;
    this.#paint(band.now_ms);
    this.#mark(band);
  }
}
