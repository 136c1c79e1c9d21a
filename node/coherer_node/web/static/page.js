// Fetch the node's files while the page is in view, and show them.
// A protocol adds its own parts with a script, whose exports stream.js lists.

import { duration, element } from "./elements.js";
import { Stream, say } from "./stream.js";
import { Targets } from "./targets.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 5000; // the timeout for each request
const STALE_S = 4; // After this long with no answer, the page no longer calls itself live.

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

let streams = [],
  listed,
  map,
  answeredAt;

function conditionOf({ title, verdict }) {
  if (!verdict) return ["unreachable", `${title}: The node has not answered for this stream.`];
  const { condition, cause, input, replay, stopped_ms } = verdict;
  const from = input ? `, ${replay ? "replaying" : "from"} ${input}` : "";
  const when = stopped_ms ? ` That was at ${new Date(stopped_ms).toLocaleString()}.` : "";
  const onPurpose = stopped_ms && condition === "unreachable"; // A stream that failed is "deaf".
  return [onPurpose ? "stopped" : condition, `${title}${from}: ${cause}${when}`];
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
  const line = ([word, text]) => element("p", "", element("b", word.split(" ")[0], word), text);
  say(document.querySelector("#conditions"), ...lines.map(line));
  document.title = `coherer: ${(lines.find(([word]) => word !== "healthy") ?? lines[0])[0]}`;
}

// This runs on a timer of its own, so that it goes on counting while a request hangs.
function showFreshness() {
  const ageS = (Date.now() - answeredAt) / 1000, live = ageS < STALE_S;
  const past = answeredAt ? `Last updated ${duration(ageS)} ago` : "Not updated yet";
  const textContent = live ? `Live, updated at ${answeredAt.toLocaleTimeString("en-GB")}` : past;
  Object.assign(document.querySelector("#freshness"), { textContent, className: live ? "" : "stale" });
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
      map ??= new Targets(document.querySelector("#targets"));
  }
  if (described) {
    await Promise.all(streams.map((stream) => stream.refresh(read)));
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
  showFreshness();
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

setInterval(showFreshness, REFRESH_MS);
for (;;) {
  await inView();
  await Promise.all([
    refresh().catch(reportError),
    new Promise((resolve) => setTimeout(resolve, REFRESH_MS)),
  ]);
}
