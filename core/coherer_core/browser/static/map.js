// Show all streams' targets on a map and in a table.

import { element, formatNumber, multiples, roundStep, svgElement } from "./elements.js";

export const METRES_PER_NM = 1852;
const STILL_SYMBOL = "M10 5l5 5-5 5-5-5z"; // for a target with no course
// A protocol's script can give each target other values for these.
const TARGET_DEFAULTS = {
  kind: "other", // a CSS class, which also keeps apart the ids of different protocols
  symbol: "M10 2l6 16-6-4-6 4z", // an SVG path in a square of 20 units, pointing north
  oldS: 60, // the age after which a position is drawn faint
  decimals: 0, // of the speed and the range
  altitude: "", // as text, with its unit
};
const TRAIL_POINTS = 300; // the most positions kept in a target's trail
const MAX_ROWS = 500; // The table lists only this many of the nearest targets, to stay quick.

export function rangeNm(receiver, place) {
  return receiver && place ? L.latLng(receiver).distanceTo(place) / METRES_PER_NM : undefined;
}

// Return the target for an entry of a map's file. `describe` comes from the protocol's script.
export function targetOf(
  entry,
  receiver,
  describe = ({ id, name, speed, course }) => ({ id, name, speed, course }),
) {
  const place = entry.lat === undefined ? undefined : [entry.lat, entry.lon],
    own = describe(entry);
  return {
    ...TARGET_DEFAULTS,
    ...own,
    id: String(own.id),
    name: own.name ?? String(own.id),
    place,
    seen: entry.seen,
    positionAgeS: entry.seen_pos,
    range: rangeNm(receiver, place),
  };
}

function cells({ name, id, altitude, speed, range, seen, decimals }) {
  return [
    name,
    id,
    altitude,
    formatNumber(speed, "kt", decimals),
    formatNumber(range, "NM", decimals),
    formatNumber(seen, "s ago"),
  ];
}

function textMarker(place, text, iconAnchor) {
  const icon = L.divIcon({
    className: "note",
    html: element("span", "", text),
    iconSize: null,
    iconAnchor,
  });
  return L.marker(place, { icon, interactive: false, keyboard: false, zIndexOffset: -1000 });
}

export class TargetMap {
  #map;
  #rows;
  #chosen;
  #receiver;
  #fitted = 0;
  #movedByUser = false;
  #shown = new Map();
  #grid = L.layerGroup();
  #outline = L.polygon([], { className: "outline", weight: 1, fill: false, interactive: false });
  #trail = L.polyline([], { className: "trail", weight: 2, interactive: false });

  constructor(root) {
    root.hidden = false;
    this.#rows = root.querySelector("tbody");
    const map = (this.#map = L.map("map", { minZoom: 2, maxZoom: 17, zoomSnap: 0.25 }).setView(
      [30, 0],
      2,
    ));
    const tiles = L.tileLayer("https://tile.openstreetmap.org/{z}/{x}/{y}.png", {
      attribution:
        '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors',
    });
    const layers = { "Grid and range rings": this.#grid, "Range outline": this.#outline };
    L.control.layers({}, { ...layers, "OpenStreetMap (needs internet)": tiles }).addTo(map);
    L.control.scale({ imperial: false }).addTo(map);
    for (const layer of [this.#grid, this.#outline, this.#trail]) layer.addTo(map);
    map.on("moveend", () => this.#drawGrid());
    for (const name of ["pointerdown", "wheel", "keydown"]) {
      root.addEventListener(name, () => (this.#movedByUser = true), {
        capture: true,
        passive: true,
      });
    }
    new ResizeObserver(() => map.invalidateSize()).observe(map.getContainer());
  }

  #drawGrid() {
    const view = this.#map.getBounds(),
      add = (layer) => this.#grid.addLayer(layer);
    const [south, west, north, east] = [
      view.getSouth(),
      view.getWest(),
      view.getNorth(),
      view.getEast(),
    ];
    const thin = (className) => ({ className, weight: 1, fill: false, interactive: false });
    const degrees = (value, signs) => `${+Math.abs(value).toFixed(4)}°${signs[+(value < 0)]}`;
    this.#grid.clearLayers();
    if (north <= south || east <= west) return;
    for (const lat of multiples(roundStep((north - south) / 6), south, north)) {
      add(
        L.polyline(
          [
            [lat, west],
            [lat, east],
          ],
          thin("graticule"),
        ),
      );
      add(textMarker([lat, east], degrees(lat, "NS"), [48, 15]));
    }
    for (const lon of multiples(roundStep((east - west) / 7), west, east)) {
      add(
        L.polyline(
          [
            [south, lon],
            [north, lon],
          ],
          thin("graticule"),
        ),
      );
      add(textMarker([north, lon], degrees(L.Util.wrapNum(lon, [-180, 180]), "EW"), [-3, 0]));
    }
    if (!this.#receiver) return;
    const step = Math.min(roundStep(((north - south) * 60) / 10), 100),
      [lat, lon] = this.#receiver;
    for (const nm of [1, 2, 3, 4, 5].map((n) => +(n * step).toPrecision(3))) {
      add(L.circle(this.#receiver, { radius: nm * METRES_PER_NM, ...thin("ring") }));
      add(textMarker([lat - nm / 60, lon], `${nm} NM`, [16, 0]));
    }
    add(
      L.circleMarker(this.#receiver, {
        ...thin("receiver"),
        radius: 3,
        fill: true,
        fillOpacity: 1,
      }),
    );
  }

  // Shift a position by whole turns of longitude, to the receiver's side of the date line.
  #unwrap([lat, lon]) {
    return [lat, lon - 360 * Math.round((lon - (this.#receiver?.[1] ?? lon)) / 360)];
  }

  #choose(key) {
    this.#chosen = key;
    this.#markChosen();
    const { marker } = this.#shown.get(key);
    if (marker) this.#map.panInside(marker.openTooltip().getLatLng(), { padding: [60, 60] });
  }

  #markChosen() {
    for (const [key, { row, marker }] of this.#shown) {
      for (const part of [row, marker?.getElement()])
        part?.classList.toggle("chosen", key === this.#chosen);
      if (key !== this.#chosen && !marker?.getElement().matches(":hover")) marker?.closeTooltip();
    }
    this.#trail.setLatLngs(this.#shown.get(this.#chosen)?.trail ?? []);
  }

  #place(key, entry, target) {
    const place = this.#unwrap(target.place);
    if (!entry.marker) {
      const html = svgElement("svg", { viewBox: "0 0 20 20" }, svgElement("path", {}));
      const icon = L.divIcon({ className: `target ${target.kind}`, html, iconSize: [20, 20] });
      entry.marker = L.marker(place, { icon, keyboard: false })
        .bindTooltip(entry.tip)
        .addTo(this.#map);
      entry.marker.on("click", () => this.#choose(key));
    }
    const icon = entry.marker.setLatLng(place).getElement(),
      path = icon.querySelector("path");
    Object.assign(icon.dataset, { id: target.id, place: target.place });
    icon.classList.toggle("old", target.positionAgeS > target.oldS);
    path.setAttribute("d", target.course === undefined ? STILL_SYMBOL : target.symbol);
    path.setAttribute("transform", `rotate(${target.course ?? 0} 10 10)`);
    if (String(entry.trail.at(-1)) !== String(place))
      entry.trail = [...entry.trail.slice(-TRAIL_POINTS), place];
  }

  show(targets, receiver, outline) {
    this.#receiver = receiver ?? this.#receiver;
    // If two streams report the same target, the newer position is shown.
    const byAge = [...targets].sort((a, b) => (b.positionAgeS ?? 1e9) - (a.positionAgeS ?? 1e9));
    const present = new Map(byAge.map((target) => [target.kind + target.id, target]));
    for (const [key, entry] of this.#shown) {
      if (!present.get(key)?.place) entry.marker = void entry.marker?.remove();
      if (!present.has(key)) this.#shown.delete(key);
    }
    for (const [key, target] of present) {
      if (!this.#shown.has(key)) {
        const row = element("tr", target.kind, ...cells(target).map(() => element("td")));
        row.addEventListener("pointerup", () => this.#choose(key));
        this.#shown.set(key, { row, tip: element("span"), trail: [] });
      }
      const entry = this.#shown.get(key),
        texts = cells(target);
      texts.forEach((text, n) => (entry.row.children[n].textContent = text));
      entry.tip.textContent = [texts[0], texts[2], texts[3]].filter(Boolean).join(", ");
      if (target.place) this.#place(key, entry, target);
    }
    const order = ([, a], [, b]) => (a.range ?? 1e9) - (b.range ?? 1e9) || a.id.localeCompare(b.id);
    const listed = [...present].sort(order).slice(0, MAX_ROWS);
    this.#rows.replaceChildren(...listed.map(([key]) => this.#shown.get(key).row));
    this.#outline.setLatLngs(outline.map((point) => this.#unwrap(point)));
    this.#markChosen();
    this.#fit([this.#receiver, ...targets.map((target) => target.place)].filter(Boolean));
  }

  // Until the user moves the map, fit the view again whenever the number of targets doubles.
  #fit(places) {
    if (this.#movedByUser || places.length <= 2 * this.#fitted) return;
    this.#fitted = places.length;
    const options = { padding: [24, 24], maxZoom: places.length > 2 ? 13 : 8, animate: false };
    this.#map.fitBounds(
      places.map((place) => this.#unwrap(place)),
      options,
    );
  }
}
