// One stream's files, and its section of the page.
//
// A protocol's page.js is a module with any of these exports:
//
//   target(entry)   Returns the id, name, speed and course of an entry, and any of the keys below.
//   slowFiles       More of the map's files to fetch every 10 s, named without ".json".
//   outline(files)  Returns the last day's range outline, as pairs of latitude and longitude.
//   Panel           A class, made with an empty element. Its show(files) is called each second.
//
//   kind         A word for the map's key, and the class of the target's row.
//   symbol       An SVG path in a square of 20 units, pointing north.
//   colour       The name of a CSS variable without its dashes, from page.css or theme.css.
//   altitude_ft  A number, which colours the symbol. `altitude` is a text with its unit.
//   facts        Pairs of a label and a text, which the panel shows and the search finds.
//   emergency    A text that marks the target as being in an emergency.
//   oldS         The age in seconds at which a position is drawn faint.
//   decimals     The decimal places of the speed and the range.

import { backlogFigures, lossNotes } from "./backlog.js";
import { duration, element, formatNumber, update } from "./elements.js";
import "./plot.js";
import { binsOf, historyPlot, spectrumPlot } from "./plots.js";
import { METRES_PER_NM, rangeNm, targetOf } from "./targets.js";
import { explain } from "./words.js";

const SLOW_EVERY = 10; // Files that change slowly are fetched once in this many refreshes.
const RATE_S = 10; // the time over which the message rate is averaged
const NO_SAMPLES_S = 5; // After this long with no samples, the radio's readings are hidden.
const ADVICE_REFRESHES = 10; // Advice on the gain is shown once it has lasted this many refreshes.
const BURST_DB = 3; // A noise reading this far above the spectrum's median is taken to include a signal.

// Give `parent` these children, with their words explained.
export function say(parent, ...children) {
  const draft = element("div", "", ...children);
  explain(draft);
  update(parent, [...draft.childNodes]);
}

const sum = (bins, name) => bins.reduce((total, bin) => total + bin[name], 0);
const farthest = (ranges) => Math.max(...ranges.filter(Number.isFinite));

function describeSums(bins) {
  const lost = sum(bins, "lost") < 0.5 ? "none" : `about ${formatNumber(sum(bins, "lost"))}`;
  return (
    `In ${duration(sum(bins, "covered"))}, the node decoded ${formatNumber(sum(bins, "heard"))} messages, ` +
    `lost ${lost}, and was blind for ${duration(sum(bins, "blind"))}.`
  );
}

export class Stream {
  #about;
  #script;
  #refreshes = 0;
  #advice;
  #advisedAt = 0;
  #panel;
  files = {};
  verdict; // the latest condition.json, which is kept after the stream has stopped
  section = document.querySelector("#stream").content.firstElementChild.cloneNode(true);

  constructor(about, script) {
    [this.#about, this.#script] = [about, script];
    this.title = about.name ? `${about.name} (${about.title})` : about.title;
    this.#part("h2").textContent = this.title;
    this.section.dataset.name = about.name;
    explain(this.section);
    if (script.Panel) this.#panel = new script.Panel(this.#part(".panel"));
    this.#part("select").addEventListener("change", () => this.show());
  }

  #part(selector) {
    return this.section.querySelector(selector);
  }

  // `read(path)` returns the content of one of the node's data files.
  async refresh(read) {
    const { name, targets, band } = this.#about,
      folder = name ? `${encodeURIComponent(name)}/` : "";
    const slow = this.#refreshes++ % SLOW_EVERY === 0 || !this.files.condition;
    const wanted = [
      "condition",
      "history",
      "spectrum",
      targets,
      band && "band",
      ...(slow ? [targets && "stats", ...(this.#script.slowFiles ?? [])] : []),
    ].filter(Boolean);
    const found = await Promise.all(
      wanted.map(async (file) => [file, await read(`${folder}${file}.json`)]),
    );
    Object.assign(this.files, Object.fromEntries(found));
    const { condition } = this.files;
    if (condition || !this.verdict?.stopped_ms) this.verdict = condition;
    if (!condition?.health || condition.stopped_ms) this.files = {};
    if (this.#radio?.advice !== this.#advice)
      [this.#advice, this.#advisedAt] = [this.#radio?.advice, this.#refreshes];
  }

  get receiver() {
    return this.files.condition?.receiver ?? undefined;
  }

  get targets() {
    const name = this.#about.targets,
      entries = this.files[name]?.[name] ?? [];
    return entries.map((entry) => targetOf(entry, name, this.receiver, this.#script.target));
  }

  get outline() {
    return this.#script.outline?.(this.files) ?? [];
  }

  // The radio's latest readings, or undefined if the radio has stopped giving samples.
  get #radio() {
    const health = this.files.condition?.health;
    const working = health?.radio && !health.radio.trouble && !health.source;
    return working && health.no_samples_s < NO_SAMPLES_S ? health.radio : undefined;
  }

  // The noise floor. A carrier, or a burst as long as a block, raises the radio's reading but not
  // the spectrum's median, so the median replaces such a reading.
  get #noise() {
    const levels = [...(this.files.spectrum?.quiet_dbfs ?? [])].sort((a, b) => a - b);
    const median = levels[levels.length >> 1],
      reading = this.#radio?.noise_dbfs;
    return reading > median + BURST_DB ? median : reading;
  }

  #figures() {
    const { condition, history, stats } = this.files,
      { targets } = this.#about,
      radio = this.#radio;
    const recent = history ? binsOf(history, RATE_S) : [];
    const rate = sum(recent, "heard") / (sum(recent, "covered") - sum(recent, "blind"));
    const gain = radio?.gain_db == null ? "not known" : formatNumber(radio.gain_db, "dB", 1);
    const figures = {
      "Messages/s": formatNumber(radio && rate, "", rate < 100 ? 1 : 0),
      "Noise floor": formatNumber(this.#noise, "dBFS", 1),
      [radio?.auto_gain ? "Gain (auto)" : "Gain"]: radio ? gain : "–",
      [condition?.auto_effort ? "Effort (auto)" : "Effort"]: condition?.effort || "–",
    };
    if (!targets) return figures;
    const best = farthest(this.outline.map((point) => rangeNm(this.receiver, point)));
    const range = (metres) => formatNumber(metres / METRES_PER_NM || undefined, "NM");
    return {
      ...figures,
      [targets[0].toUpperCase() + targets.slice(1)]: formatNumber(condition && this.targets.length),
      "Range, 1 min": range(stats?.last1min.max_distance),
      ...(this.#script.outline
        ? { "Range, 24 h": formatNumber(best, "NM") }
        : { "Range, best": range(stats?.total.max_distance) }),
    };
  }

  // Show a chart, or else the reason why there is none.
  #chart(selector, plot, reason) {
    const [chart, absent] = this.#part(selector).children;
    [chart.hidden, absent.textContent] = [!plot, plot ? "" : reason];
    if (plot) chart.plot = plot;
  }

  show() {
    const { condition, history, spectrum } = this.files,
      seconds = +this.#part("select").value;
    this.#panel?.show(this.files);
    const figure = ([name, value, detail]) =>
      element("div", "", element("dt", "", name), element("dd", "", value), element("small", "", detail ?? ""));
    say(this.#part(".readings"), ...Object.entries(this.#figures()).map(figure));
    say(this.#part(".backlog"), ...backlogFigures(condition).map(figure));
    say(this.#part(".loss"), condition ? lossNotes(condition).join("\n") : "");
    const absent = this.verdict?.stopped_ms ? "Stopped" : "No answer";
    const lacksPosition = condition && !this.receiver && this.#about.targets;
    const advice = [
      this.#radio?.advice &&
        this.#refreshes - this.#advisedAt >= ADVICE_REFRESHES &&
        `Radio: ${this.#radio.advice}.`,
      ...(condition?.uplinks ?? []).map(
        ({ name, trouble }) => trouble && `The uplink to ${name} is failing: ${trouble}.`,
      ),
      lacksPosition && "To see ranges, start the node with --lat and --lon.",
    ];
    say(this.#part(".advice"), advice.filter(Boolean).join("\n"));
    this.#chart(".history", history && historyPlot(history, seconds, Date.now() / 1000), absent);
    say(this.#part(".sums"), history ? describeSums(binsOf(history, seconds)) : "");
    const reason = condition?.audio ? "Audio has no radio spectrum" : this.#radio ? "Waiting for a spectrum" : "No samples";
    this.#chart(".spectrum", spectrum && this.#radio && spectrumPlot(spectrum, this.#noise), condition ? reason : absent);
  }
}
