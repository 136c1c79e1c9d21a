// Show all streams' targets on the map and in a table.

import { duration, formatNumber } from "./elements.js";
import "./map.js";
import { Table } from "./table.js";

export const METRES_PER_NM = 1852;
const OLD_S = 60; // the age after which a position is drawn faint, unless the protocol gives `oldS`
const TRAIL_POINTS = 300; // the most positions kept in a target's trail

const COLUMNS = [
  { name: "Name", text: ({ name, emergency }) => (emergency ? `⚠ ${name}` : name), value: ({ name }) => name },
  { name: "Identity", className: "wide", text: ({ id }) => id },
  { name: "Kind", className: "wide", text: ({ kind }) => kind },
  {
    name: "Altitude",
    text: ({ altitude, altitude_ft }) => altitude ?? formatNumber(altitude_ft, "ft"),
    value: ({ altitude, altitude_ft }) => altitude_ft ?? parseFloat(altitude?.replaceAll(",", "")),
  },
  { name: "Speed", text: ({ speed, decimals }) => formatNumber(speed, "kt", decimals), value: ({ speed }) => speed },
  { name: "Range", text: ({ range, decimals }) => formatNumber(range, "NM", decimals), value: ({ range }) => range },
  { name: "Last heard", className: "wide", text: ({ seen }) => formatNumber(seen, "s ago"), value: ({ seen }) => seen },
];

export function rangeNm(receiver, place) {
  return receiver && place ? L.latLng(receiver).distanceTo(place) / METRES_PER_NM : undefined;
}

// Return the target for an entry of a map's file. `describe` comes from the protocol's script.
export function targetOf(entry, plural, receiver, describe = ({ id, name, speed, course }) => ({ id, name, speed, course })) {
  const place = entry.lat === undefined ? undefined : [entry.lat, entry.lon];
  const own = { kind: "other", oldS: OLD_S, decimals: 0, facts: [], ...describe(entry) }, range = rangeNm(receiver, place);
  return {
    ...own,
    key: `${plural} ${own.id}`,
    id: String(own.id),
    name: String(own.name ?? own.id),
    className: own.emergency ? `${own.kind} emergency` : own.kind,
    place,
    range,
    seen: entry.seen,
    speed_kt: own.speed,
    course_deg: own.course,
    age_s: entry.seen_pos,
    old: entry.seen_pos > own.oldS,
    facts: [
      ["Altitude", own.altitude_ft === undefined && own.altitude],
      ["Range", range && formatNumber(range, "NM", own.decimals)],
      ["Last heard", entry.seen >= 0 && `${duration(entry.seen)} ago`],
      ["Messages", entry.messages && formatNumber(entry.messages)],
      ...own.facts,
    ].filter(([, text]) => text),
  };
}

export class Targets {
  #map;
  #table = new Table(COLUMNS, { sortedBy: "Range", choose: (key) => (this.#map.chosen = key) });
  #targets = [];
  #trails = new Map();
  #receiver;

  constructor(root) {
    root.hidden = false;
    root.append(this.#table.root);
    this.#map = root.querySelector("coherer-map");
    this.#map.addEventListener("choose", () => this.#table.show(this.#targets, this.#map.chosen));
  }

  #trailOf({ key, place }) {
    const trail = this.#trails.get(key) ?? [];
    return place && String(place) !== String(trail.at(-1)) ? [...trail.slice(-TRAIL_POINTS), place] : trail;
  }

  show(targets, receiver, outline) {
    // If two streams report the same target, the newer position is shown.
    const byAge = targets.toSorted((a, b) => (b.age_s ?? 1e9) - (a.age_s ?? 1e9));
    this.#targets = [...new Map(byAge.map((target) => [target.key, target])).values()].sort((a, b) => (a.key < b.key ? -1 : 1));
    this.#trails = new Map(this.#targets.map((target) => [target.key, this.#trailOf(target)]));
    this.#receiver = receiver ?? this.#receiver;
    this.#map.picture = {
      targets: this.#targets,
      stations: this.#receiver ? [{ name: "This node", place: this.#receiver }] : [],
      lines: [
        { points: outline, colour: "pale", closed: true, text: "Range outline: the farthest positions of the last day" },
        ...[...this.#trails].map(([of, points]) => ({ of, points })),
      ],
      rings: this.#receiver,
    };
    this.#table.show(this.#targets, this.#map.chosen);
  }
}
