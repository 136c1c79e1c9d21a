// Fetch the page again while it shows the present, update it in place, and say how fresh it is.

import { duration } from "./elements.js";
import { morph } from "./morph.js";
import { explain } from "./words.js";

const EVERY_MS = 5000;
const LEAST_REST = 10; // A slow page rests for this many times its cost, to spare central.
const TIMEOUT_MS = 30000;
const TICK_MS = 500;

const main = document.querySelector("main"), freshness = document.querySelector("#freshness");
let updatedMs = Date.now(), dueMs = updatedMs + EVERY_MS;
let trouble = "", isPaused = false, isPressed = false, requests = 0;

// Return the page at an address, or throw an error whose message says why there is none.
async function fetchPage(address) {
  const answer = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("central does not answer");
  });
  if (answer.status === 401) throw new Error("your login has ended, so reload the page");
  if (!answer.ok) throw new Error(`central answers with the error ${answer.status}`);
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

// Show the present address's page in place of this one. Return whether central gave it.
export async function refresh() {
  const request = ++requests, beganMs = Date.now();
  dueMs = Infinity;
  try {
    const fresh = await fetchPage(location.href);
    dueMs = Date.now() + Math.max(EVERY_MS, LEAST_REST * (Date.now() - beganMs));
    while (isPressed) await new Promise((resolve) => setTimeout(resolve, TICK_MS));
    if (request !== requests) return true;
    explain(fresh.querySelector("main"));
    morph(main, fresh.querySelector("main"));
    [updatedMs, trouble] = [beganMs, ""];
  } catch (error) {
    [trouble, dueMs] = [error.message, Date.now() + EVERY_MS];
  }
  tick();
  return !trouble;
}

function tick() {
  const isLive = "data-live" in main.attributes, age = duration((Date.now() - updatedMs) / 1000);
  if (isLive && !isPaused && !document.hidden && Date.now() >= dueMs) refresh();
  if (!freshness) return;
  const [text, button] = freshness.children;
  const state = !isLive ? "fixed" : isPaused ? "paused" : trouble ? "stale" : "live";
  text.textContent = {
    fixed: `A past period, read ${age} ago`,
    paused: `Paused, updated ${age} ago`,
    stale: `Not updated for ${age}: ${trouble}`,
    live: `Live, updated ${age} ago`,
  }[state];
  Object.assign(freshness, { hidden: false, className: state });
  Object.assign(button, { hidden: !isLive, textContent: isPaused ? "Resume" : "Pause" });
}

freshness?.querySelector("button").addEventListener("click", () => {
  [isPaused, dueMs] = [!isPaused, 0];
  tick();
});
// An update waits while a button is held, so that nothing moves between the press and the release.
addEventListener("pointerdown", ({ target }) => (isPressed = !target.closest?.("select")), true);
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"])
  addEventListener(name, () => (isPressed = false), name !== "blur");
setInterval(tick, TICK_MS);
tick();
