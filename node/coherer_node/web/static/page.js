// Fetch the node's files while the page is in view, and show them.
// A protocol adds its own parts with a script, whose exports docs/protocols.md lists.

import { backlogFigures, lossNotes } from "./backlog.js";
import { binsOf, drawHistory, drawSpectrum, showPlaceholder } from "./charts.js";
import { duration, element, formatNumber } from "./elements.js";
import { METRES_PER_NM, TargetMap, rangeNm, targetOf } from "./map.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 5000; // the timeout for each request
const SLOW_EVERY = 10; // Files that change slowly are fetched once in this many refreshes.
const RATE_S = 10; // the time over which the message rate is averaged
const NO_SAMPLES_S = 5; // After this long with no samples, the radio's readings are hidden.
const ADVICE_REFRESHES = 10; // Advice on the gain is shown once it has lasted this many refreshes.
const BURST_DB = 3; // A noise reading this far above the spectrum's median is taken to include a signal.

let timedOut = false; // whether the latest request that failed was accepted and never answered

// Return a data file's content, or undefined if the node does not answer.
async function read(path) {
  try {
    const answer = await fetch(`data/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return answer.ok ? await answer.json() : undefined;
  } catch (error) {
    timedOut = error.name === "TimeoutError";
    return undefined;
  }
}

// Return the exports of a stream's own script. A script that fails costs only its own parts.
async function loadScript({ script, style }) {
  if (style && !document.querySelector(`link[href="${style}"]`)) {
    document.head.append(Object.assign(element("link"), { rel: "stylesheet", href: style }));
  }
  return (script && (await import(`./${script}`).catch(reportError))) || {};
}

const sum = (bins, name) => bins.reduce((total, bin) => total + bin[name], 0);
const farthest = (ranges) => Math.max(...ranges.filter(Number.isFinite));

class Stream {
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
    if (script.Panel) this.#panel = new script.Panel(this.#part(".panel"));
    this.#part("select").addEventListener("change", () => this.show());
  }

  #part(selector) {
    return this.section.querySelector(selector);
  }

  async refresh() {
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
    return entries.map((entry) => targetOf(entry, this.receiver, this.#script.target));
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
    const gain = radio?.gain_db == null ? "unknown" : formatNumber(radio.gain_db, "dB", 1);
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

  show() {
    const { condition, history, spectrum } = this.files,
      seconds = +this.#part("select").value;
    this.#panel?.show(this.files);
    const pair = ([name, value]) =>
      element("div", "", element("dt", "", name), element("dd", "", value));
    this.#part(".readings").replaceChildren(...Object.entries(this.#figures()).map(pair));
    this.#part(".backlog").replaceChildren(
      ...backlogFigures(condition).map(([name, value, detail]) =>
        element("div", "", ...pair([name, value]).children, element("small", "", detail)),
      ),
    );
    this.#part(".loss").textContent = condition ? lossNotes(condition).join("\n") : "";
    const absent = this.verdict?.stopped_ms ? "Stopped" : "No answer";
    const lacksPosition = condition && !this.receiver && this.#about.targets;
    const lost = history ? sum(binsOf(history, seconds), "lost") : 0;
    this.#part(".advice").textContent = [
      this.#radio?.advice &&
        this.#refreshes - this.#advisedAt >= ADVICE_REFRESHES &&
        `Radio: ${this.#radio.advice}.`,
      ...(condition?.uplinks ?? []).map(
        ({ name, trouble }) => trouble && `The uplink to ${name} is failing: ${trouble}.`,
      ),
      lacksPosition && "To see ranges, start the node with --lat and --lon.",
    ]
      .filter(Boolean)
      .join("\n");
    if (history) {
      const bins = binsOf(history, seconds);
      drawHistory(this.#part(".history"), history, seconds);
      this.#part(".sums").textContent =
        `In ${duration(sum(bins, "covered"))}, the node decoded ` +
        `${formatNumber(sum(bins, "heard"))} messages, ` +
        `lost ${lost < 0.5 ? "none" : `about ${formatNumber(lost)}`}, ` +
        `and was blind for ${duration(sum(bins, "blind"))}.`;
    } else {
      showPlaceholder(this.#part(".history"), absent);
      this.#part(".sums").textContent = "";
    }
    if (spectrum && this.#radio)
      return drawSpectrum(this.#part(".spectrum"), spectrum, this.#noise);
    const reason = condition?.audio
      ? "Audio has no radio spectrum"
      : this.#radio
        ? "Waiting for a spectrum"
        : "No samples";
    showPlaceholder(this.#part(".spectrum"), condition ? reason : absent);
  }
}

let streams = [],
  listed,
  map,
  answeredAt,
  shownConditions;

function conditionOf({ title, verdict }) {
  if (!verdict) return ["unreachable", `${title}: The node has not answered for this stream.`];
  const { condition, cause, input, replay, stopped_ms } = verdict;
  const from = input ? `, ${replay ? "replaying" : "from"} ${input}` : "";
  const when = stopped_ms ? ` That was at ${new Date(stopped_ms).toLocaleString()}.` : "";
  return [condition, `${title}${from}: ${cause}${when}`];
}

// The supervisor keeps the port open while a decoder is away, so only then do requests time out.
function silenceOfNode() {
  const why = timedOut
    ? "Its decoder has stalled or is starting, or the network is down."
    : "It has exited, or the network is down.";
  const since = answeredAt ? ` Its last answer was at ${answeredAt.toLocaleString()}.` : "";
  return ["unreachable", `The node does not answer. ${why}${since}`];
}

function showConditions(lines) {
  if (shownConditions === JSON.stringify(lines)) return;
  shownConditions = JSON.stringify(lines);
  const line = ([word, text]) => element("p", "", element("b", word.split(" ")[0], word), text);
  document.querySelector("#conditions").replaceChildren(...lines.map(line));
  document.title = `coherer: ${(lines.find(([word]) => word !== "healthy") ?? lines[0])[0]}`;
}

async function refresh() {
  const described = await read("streams.json");
  if (described && JSON.stringify(described) !== listed) {
    listed = JSON.stringify(described);
    streams = await Promise.all(
      described.map(async (about) => new Stream(about, await loadScript(about))),
    );
    document.querySelector("#streams").replaceChildren(...streams.map((stream) => stream.section));
    if (described.some((about) => about.targets))
      map ??= new TargetMap(document.querySelector("#targets"));
  }
  if (described) {
    await Promise.all(streams.map((stream) => stream.refresh()));
    answeredAt = new Date();
    showConditions(streams.map(conditionOf));
  } else {
    for (const stream of streams) stream.files = {};
    const stopped = streams.filter((stream) => stream.verdict?.stopped_ms);
    const explained = stopped.length > 0 && stopped.length === streams.length && !timedOut;
    showConditions([...(explained ? [] : [silenceOfNode()]), ...stopped.map(conditionOf)]);
  }
  show();
}

function show() {
  for (const stream of streams) stream.show();
  const receiver = streams.find((stream) => stream.receiver)?.receiver;
  const outline = streams.find((stream) => stream.outline.length)?.outline ?? [];
  map?.show(
    streams.flatMap((stream) => stream.targets),
    receiver,
    outline,
  );
}

// Wait until the page is in view. A hidden page fetches nothing, and drops its figures so that it
// cannot show stale ones later.
async function inView() {
  if (!document.hidden) return;
  for (const stream of streams) [stream.files, stream.verdict] = [{}, undefined];
  showConditions([["starting", "Waiting for the node's answer."]]);
  show();
  document.title = "coherer";
  await new Promise((resolve) =>
    document.addEventListener("visibilitychange", resolve, { once: true }),
  );
}

for (;;) {
  await inView();
  await Promise.all([
    refresh().catch(reportError),
    new Promise((resolve) => setTimeout(resolve, REFRESH_MS)),
  ]);
}
