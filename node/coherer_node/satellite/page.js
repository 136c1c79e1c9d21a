// The satellites' panel on the node's page: a waterfall of the band's last minute, on which each
// downlink and each decoded packet is marked, and a list of the downlinks.

import { element, figure, multiples, roundStep, shape } from "../../elements.js";

const SPAN_MS = 60_000;
const ROW_MS = 250;
const JOINED_MS = 1000; // between two spectra, within which the later fills the time between
const RANGE_DB = 14; // above the noise, at which the colour is brightest
const LEAST_MARK = 5; // pixels wide

function colour(db) {
  const level = Math.min(Math.max(db / RANGE_DB, 0), 1) ** 0.7;
  return [16 + 239 * level ** 2, 24 + 216 * level, 48 + 330 * level * (1 - level) + 100 * level, 255];
}

// The colours of one spectrum, against its own noise.
function pixels(levels) {
  const noise = [...levels].sort((a, b) => a - b)[Math.floor(levels.length * 0.4)];
  return new ImageData(Uint8ClampedArray.from(levels.flatMap((db) => colour(db - noise))), levels.length);
}

function layout() {
  const keys = { packet: "decoded packet", locked: "locked", unlocked: "not locked" };
  const headings = (className, names) => names.map((name) => element("th", className, name));
  const marks = shape("svg", { role: "img", "aria-label": "Downlinks and packets" });
  const plot = element("div", "plot",
    element("h3", "", "Waterfall ", element("small", "", "the last minute, against MHz")),
    element("div", "layers", element("canvas"), marks),
    element("p", "key", ...Object.entries(keys).map(([className, words]) => element("span", className, words))));
  const head = element("tr", "",
    ...headings("", ["Satellite", "State", "Packets", "SNR"]), ...headings("wide", ["Offset", "MHz", "Mode"]));
  return element("div", "band", plot, element("table", "", element("thead", "", head), element("tbody")));
}

export class Panel {
  #rows = []; #root = layout();

  constructor(parent) {
    parent.append(this.#root);
  }

  // The node sends only its last few spectra, so the older ones are kept here.
  #addSpectra(band) {
    const newest = this.#rows.at(-1)?.at ?? 0;
    const fresh = band.spectra.filter(([at]) => at > newest).map(([at, levels]) => ({ at, image: pixels(levels) }));
    this.#rows = [...this.#rows, ...fresh].filter(({ at }) => Math.abs(band.now_ms - at) < SPAN_MS);
  }

  #paint(now) {
    const canvas = this.#root.querySelector("canvas"), y = (at) => Math.round((now - at) / ROW_MS);
    [canvas.width, canvas.height] = [this.#rows[0]?.image.width ?? 1, SPAN_MS / ROW_MS];
    const context = canvas.getContext("2d");
    this.#rows.forEach(({ at, image }, n) => {
      const before = this.#rows[n - 1]?.at ?? 0, end = at - before < JOINED_MS ? y(before) : y(at) + 1;
      for (let row = y(at); row < end; row++) context.putImageData(image, 0, row);
    });
  }

  #mark({ centre_hz, rate_hz, now_ms, downlinks, packets }) {
    const svg = this.#root.querySelector("svg"), { width, height } = svg.getBoundingClientRect();
    const first = centre_hz - rate_hz / 2, x = (hz) => ((hz - first) / rate_hz) * width;
    const y = (at) => ((now_ms - at) / SPAN_MS) * height, step = roundStep((rate_hz * 48) / width);
    const places = Math.max(0, 6 - Math.floor(Math.log10(step)));
    const text = (className, at, top, words) => shape("text", { class: className, x: at, y: top }, words);
    let named = -Infinity;
    svg.replaceChildren(
      ...multiples(step, first + step / 4, first + rate_hz - step / 4).map((hz) =>
        text("hz", x(hz), height + 14, (hz / 1e6).toFixed(places))),
      ...[15, 30, 45].map((s) => text("ago", 3, y(now_ms - 1000 * s) + 4, `${s} s`)),
      ...downlinks.flatMap(({ name, frequency_hz, locked }) => {
        const at = x(frequency_hz || centre_hz), state = locked ? "locked" : "unlocked";
        const tick = shape("path", { class: `downlink ${state}`, d: `M${at} 0l-4 -7h8z` }, shape("title", {}, name));
        if (at - named < 11) return [tick];
        named = at;
        return [tick, shape("text", { class: "name", transform: `translate(${at + 4} -10) rotate(-90)` }, name.slice(0, 12))];
      }),
      ...packets.filter(([at, hz]) => hz !== null && now_ms - at < SPAN_MS).map(([at, hz, baud]) => {
        const wide = Math.max((1.6 * baud * width) / rate_hz, LEAST_MARK);
        return shape("path", { class: "packet", d: `M${x(hz) - wide / 2} ${Math.max(y(at), 0)}h${wide}` });
      }),
    );
  }

  #list({ now_ms, downlinks }) {
    const row = ({ name, frequency_hz, mode, packets, snr_db, offset_hz, locked, heard_ms }) => {
      const ago = heard_ms && `lost: last ${figure(Math.max(now_ms - heard_ms, 0) / 1000, "s")} ago`;
      const cells = [
        [name], [locked ? "locked" : ago || (packets ? "heard late" : "not heard")], [figure(packets)],
        [figure(snr_db ?? NaN, "dB")], [figure(offset_hz === null ? NaN : offset_hz / 1000, "kHz", 1), "wide"],
        [figure(frequency_hz / 1e6 || NaN, "", 3), "wide"], [mode, "wide"],
      ];
      return element("tr", locked ? "locked" : "", ...cells.map(([words, kind]) => element("td", kind, words)));
    };
    this.#root.querySelector("tbody").replaceChildren(...downlinks.map(row));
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
