// The satellites' panel on the node's page: a waterfall of the band's last minute, on which each
// downlink and each decoded packet is marked, and a list of the downlinks.

import { element, formatNumber, multiples, roundStep, svgElement } from "../../elements.js";

const SPAN_MS = 60_000; // the time that the waterfall covers
const ROW_MS = 250; // the time that one row of pixels covers
const MAX_FILL_MS = 1000; // A gap between spectra that is shorter than this is filled with the later spectrum.
const RANGE_DB = 14; // the level above the noise that has the brightest colour
const MIN_MARK_PX = 5; // the least width of a packet's mark, in pixels
const NOISE_QUANTILE = 0.4; // below the median, since signals fill some of the band
const NAME_SPACING_PX = 11; // A name nearer than this to the previous name is left out.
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

function layout() {
  const keys = { packet: "decoded packet", locked: "locked", unlocked: "not locked" };
  const headings = (className, names) => names.map((name) => element("th", className, name));
  const marks = svgElement("svg", { role: "img", "aria-label": "Downlinks and packets" });
  const plot = element(
    "div",
    "plot",
    element("h3", "", "Waterfall ", element("small", "", "the last minute, against MHz")),
    element("div", "layers", element("canvas"), marks),
    element(
      "p",
      "key",
      ...Object.entries(keys).map(([className, words]) => element("span", className, words)),
    ),
  );
  const head = element(
    "tr",
    "",
    ...headings("", ["Satellite", "State", "Packets", "SNR"]),
    ...headings("wide", ["Offset", "MHz", "Mode"]),
  );
  return element(
    "div",
    "band",
    plot,
    element("table", "", element("thead", "", head), element("tbody")),
  );
}

export class Panel {
  #rows = [];
  #root = layout();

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
    let lastNameX = -Infinity;
    svg.replaceChildren(
      ...multiples(step, first + step / 4, first + rate_hz - step / 4).map((hz) =>
        text("hz", x(hz), height + 14, (hz / 1e6).toFixed(places)),
      ),
      ...[15, 30, 45].map((s) => text("ago", 3, y(now_ms - 1000 * s) + 4, `${s} s`)),
      ...downlinks.flatMap(({ name, frequency_hz, locked }) => {
        const at = x(frequency_hz || centre_hz),
          state = locked ? "locked" : "unlocked";
        const tick = svgElement(
          "path",
          { class: `downlink ${state}`, d: `M${at} 0l-4 -7h8z` },
          svgElement("title", {}, name),
        );
        if (at - lastNameX < NAME_SPACING_PX) return [tick];
        lastNameX = at;
        return [
          tick,
          svgElement(
            "text",
            { class: "name", transform: `translate(${at + 4} -10) rotate(-90)` },
            name.slice(0, 12),
          ),
        ];
      }),
      ...packets
        .filter(([at, hz]) => hz !== null && now_ms - at < SPAN_MS)
        .map(([at, hz, baud]) => {
          const wide = Math.max((WIDTH_HZ_PER_BAUD * baud * width) / rate_hz, MIN_MARK_PX);
          return svgElement("path", {
            class: "packet",
            d: `M${x(hz) - wide / 2} ${Math.max(y(at), 0)}h${wide}`,
          });
        }),
    );
  }

  #list({ now_ms, downlinks }) {
    const row = ({ name, frequency_hz, mode, packets, snr_db, offset_hz, locked, heard_ms }) => {
      const ago =
        heard_ms &&
        `lock lost, last packet ${formatNumber(Math.max(now_ms - heard_ms, 0) / 1000, "s")} ago`;
      const cells = [
        [name],
        [locked ? "locked" : ago || (packets ? "only late packets" : "no packets")],
        [formatNumber(packets)],
        [formatNumber(snr_db ?? NaN, "dB")],
        [formatNumber(offset_hz === null ? NaN : offset_hz / 1000, "kHz", 1), "wide"],
        [formatNumber(frequency_hz / 1e6 || NaN, "", 3), "wide"],
        [mode, "wide"],
      ];
      return element(
        "tr",
        locked ? "locked" : "",
        ...cells.map(([words, kind]) => element("td", kind, words)),
      );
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
