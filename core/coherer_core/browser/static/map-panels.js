// The parts of a map that are text: the search, the emergencies, the chosen thing's panel and the key.

import { duration, element, formatNumber, svgElement, update } from "./elements.js";
import { STATION, TOP_FT, altitudeColour, colourOf, shapeOfKind } from "./map-symbols.js";

const MAX_RESULTS = 8;

const squeeze = (text) => String(text ?? "").toLowerCase().replace(/\s+/g, "");

// Return the things that a search finds, with exact matches first. A fact may be typed with its
// label, as in "IMO 9074729".
export function search(things, typed) {
  const wanted = squeeze(typed), exact = [], partial = [];
  if (!wanted) return undefined;
  for (const thing of things) {
    const facts = thing.facts ?? [], labelled = facts.filter(([label]) => wanted.startsWith(squeeze(label)));
    const texts = [thing.name, thing.id, thing.kind, thing.emergency, ...facts.map(([, text]) => text)]
      .concat(labelled.map((fact) => fact.join("")))
      .map(squeeze);
    if (texts.includes(wanted)) exact.push(thing);
    else if (texts.some((text) => text.includes(wanted))) partial.push(thing);
  }
  return new Set([...exact, ...partial]);
}

export function button(className, onClick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick: onClick });
}

export function symbol(thing) {
  const path = svgElement("path", { d: thing.station ? STATION : shapeOfKind(thing) }), token = (name) => `var(--${name})`;
  path.style.fill = thing.station ? token(thing.tone ?? "ink") : colourOf(thing, token);
  return svgElement("svg", { class: "map-symbol", viewBox: "0 0 20 20", "aria-hidden": true }, path);
}

function choice({ key }, choose, ...children) {
  const made = button("", () => choose(key), ...children);
  made.dataset.key = key;
  return made;
}

export function showResults(parent, matches, choose) {
  const found = [...(matches ?? [])], more = found.length - MAX_RESULTS;
  const note = !found.length ? "Nothing on the map matches." : more > 0 && `and ${formatNumber(more)} more`;
  const result = (thing) => choice(thing, choose, symbol(thing), thing.name, element("small", "", thing.kind ?? ""));
  update(parent, matches ? [...found.slice(0, MAX_RESULTS).map(result), ...(note ? [element("small", "", note)] : [])] : []);
}

export function showEmergencies(parent, things, choose) {
  const alarm = (thing) => choice(thing, choose, element("b", "", `⚠ ${thing.name}`), ` ${thing.emergency}`);
  update(parent, things.filter((thing) => thing.emergency).map(alarm));
}

function factsOf({ id, name, place, altitude_ft, speed_kt, course_deg, age_s, facts = [] }) {
  const known = (value, format) => Number.isFinite(value) && format(value);
  const degrees = (value, signs) => `${Math.abs(value).toFixed(4)}°${signs[+(value < 0)]}`;
  return [
    ["Identity", id !== name && id],
    ["Altitude", known(altitude_ft, (feet) => formatNumber(feet, "ft"))],
    ["Speed", known(speed_kt, (knots) => formatNumber(knots, "kt", +(knots < 50)))],
    ["Course", known(course_deg, (course) => `${Math.round(course) % 360}°`)],
    ["Position", place ? `${degrees(place[0], "NS")} ${degrees(place[1], "EW")}` : "not known"],
    ["Position's age", place && known(age_s, duration)],
    ...facts,
  ].filter(([, text]) => text || text === 0);
}

// `gone` says that the thing has left the picture since it was chosen.
export function showPanel(parent, thing, gone, close) {
  parent.hidden = !thing;
  if (!thing) return;
  const closer = Object.assign(button("map-close", close, "×"), { ariaLabel: "Close" });
  const link = thing.link && Object.assign(element("a", "", `Open ${thing.name}`), { href: thing.link });
  for (const [key, part] of Object.entries({ closer, link })) if (part) part.dataset.key = key;
  update(parent, [
    closer,
    element("p", "map-name", symbol(thing), element("b", "", thing.name), element("small", "", thing.kind ?? "")),
    element("p", "map-alarm", thing.emergency ? `⚠ ${thing.emergency}` : ""),
    element("p", "", gone ? "It has left the map. This is what was last known." : ""),
    link || element("p"),
    ...factsOf(thing).map(([label, text]) => element("p", "map-fact", element("span", "", label), element("span", "", text))),
  ]);
}

// Show a symbol for each kind on the map, and the colours of altitudes if any target has one.
export function showKey(parent, things) {
  const kinds = new Map(things.filter(({ kind, place }) => kind && place).map((thing) => [thing.kind, thing]));
  const entries = [...kinds.keys()].sort().map((kind) => {
    const { station, symbol: shape, colour } = kinds.get(kind);
    return element("span", "", symbol({ kind, station, symbol: shape, colour }), kind);
  });
  if (things.some(({ altitude_ft }) => Number.isFinite(altitude_ft))) {
    const ramp = (heights) => {
      const made = element("i", "map-ramp");
      made.style.background = `linear-gradient(to right in oklch, ${heights.map(altitudeColour)})`;
      return made;
    };
    const middle = TOP_FT / 4; // which has the middle hue
    entries.push(element("span", "", "0", ramp([0, middle]), formatNumber(middle), ramp([middle, TOP_FT]), formatNumber(TOP_FT, "ft")));
  }
  update(parent, entries);
}
