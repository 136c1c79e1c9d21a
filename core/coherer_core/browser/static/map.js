// The element <coherer-map>, which needs Leaflet, theme.css and map.css. Its picture is given as
// JSON in the attribute `picture`, or as an object in the property `picture`. Every key is optional.
//
//   targets   [{key, id, name, kind, place: [lat, lon], altitude_ft, speed_kt, course_deg, age_s,
//               old, emergency, facts: [[label, text]], link, symbol, colour}]
//   stations  [{name, place, tone: "good" | "warn" | "bad" | "dim", facts, link}]
//   lines     [{points: [[lat, lon]], colour, dashed, closed, text, of}]
//   rings     [lat, lon], the centre of the range rings
//
// A colour is the name of one in theme.css. A target's `symbol` replaces the shape of its kind. A
// line with `of` is shown only while the target with that key is chosen. The attribute or property
// `chosen` is the key of the chosen target, and the event `choose` says that it has changed.

import { element } from "./elements.js";
import { MapCanvas, unwrap } from "./map-canvas.js";
import { button, search, showEmergencies, showKey, showPanel, showResults } from "./map-panels.js";

const TILES = "https://tile.openstreetmap.org/{z}/{x}/{y}.png";
const TILE_OPTIONS = {
  attribution: '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors',
  referrerPolicy: "origin", // OpenStreetMap requires a Referer. This one names no page.
};
const HINT = matchMedia("(pointer: coarse)").matches ? "Two fingers move the map." : "Click the map to zoom with the wheel.";

// Return a checkbox whose state the browser remembers, if it allows storage.
function remembered(name, text, byDefault, onChange) {
  const box = Object.assign(element("input"), { type: "checkbox", checked: byDefault });
  box.addEventListener("change", onChange);
  try {
    box.checked = JSON.parse(localStorage.getItem(name)) ?? byDefault;
    box.addEventListener("change", () => localStorage.setItem(name, box.checked));
  } catch {
    // The choice then lasts as long as the page.
  }
  return element("label", "", box, text);
}

// Return the narrowest bounds of some places, which may lie across the date line.
function boundsOf(places) {
  const lons = places.map(([, lon]) => unwrap(lon, 0)).sort((a, b) => a - b);
  const gaps = lons.map((lon, n) => lon - (lons[n - 1] ?? lons.at(-1) - 360));
  const widest = gaps.reduce((best, gap, n) => (gap > gaps[best] ? n : best), 0);
  const middle = lons[widest] + (360 - gaps[widest]) / 2;
  return L.latLngBounds(places.map(([lat, lon]) => [lat, unwrap(lon, middle)]));
}

class MapElement extends HTMLElement {
  static observedAttributes = ["picture", "chosen"];
  #picture = {};
  #things = []; // the stations and the targets
  #key; // of the chosen thing
  #chosen; // the chosen thing as it was last known
  #matches;
  #map;
  #canvas;
  #tiles;
  #fitted = 0; // the number of places that the view was last fitted to
  #movedByUser = false;
  #frame;
  #search = Object.assign(element("input"), { type: "search", placeholder: "Name, call sign, squawk…", ariaLabel: "Search the map" });
  #results = element("div", "map-results");
  #emergencies = Object.assign(element("div", "map-emergencies"), { role: "status" });
  #view = Object.assign(element("div", "map-view"), { role: "application", ariaLabel: "Map. The arrow keys move it, and + and - zoom." });
  #tip = Object.assign(element("div", "map-tip"), { hidden: true });
  #panel = Object.assign(element("div", "map-panel"), { tabIndex: -1, role: "group", ariaLabel: "Details" });
  #legend = element("div", "map-key");
  #labels = remembered("coherer-labels", "Labels", true, () => this.#paint());
  #streets = remembered("coherer-tiles", "OpenStreetMap (uses the internet)", false, () => this.#showTiles());

  connectedCallback() {
    if (this.#map) return;
    const showAll = button("", () => this.#fit(true), "Show all");
    this.replaceChildren(
      element("div", "map-bar", element("div", "map-search", this.#search, this.#results), showAll, this.#labels, this.#streets),
      this.#emergencies,
      element("div", "map-stage", this.#view, this.#tip, this.#panel),
      element("div", "map-foot", this.#legend, element("span", "", HINT)),
    );
    // One finger scrolls the page. The canvas is painted at each step, so zooms are not animated.
    const options = { minZoom: 0, maxZoom: 17, zoomSnap: 0.25, zoomAnimation: false, scrollWheelZoom: false };
    this.#map = L.map(this.#view, { ...options, dragging: !matchMedia("(pointer: coarse)").matches }).setView([30, 0], 2);
    this.#map.attributionControl.setPrefix(false);
    L.control.scale({ imperial: false }).addTo(this.#map);
    [this.#canvas, this.#tiles] = [new MapCanvas(this.#map), L.tileLayer(TILES, TILE_OPTIONS)];
    this.#listenToMap();
    this.#listenToSearch();
    this.#showTiles();
    this.#show();
  }

  attributeChangedCallback(name, before, text) {
    if (text !== before) this[name] = name === "picture" ? JSON.parse(text ?? "{}") : text;
  }

  get picture() {
    return this.#picture;
  }

  set picture(picture) {
    const { stations = [], targets = [] } = (this.#picture = picture);
    this.#things = [
      ...stations.map((station) => ({ key: `station ${station.name}`, kind: "station", ...station, name: station.name ?? "", station: true })),
      ...targets.map((target) => ({ ...target, key: String(target.key ?? target.id), name: String(target.name || (target.id ?? "")) })),
    ];
    this.#show();
  }

  get chosen() {
    return this.#key;
  }

  set chosen(key) {
    [this.#key, this.#chosen] = [key ?? undefined, undefined];
    this.#show();
    if (this.#chosen?.place) {
      const [lat, lon] = this.#chosen.place, beside = getComputedStyle(this.#panel).position === "absolute";
      const padding = { paddingTopLeft: [50, 50], paddingBottomRight: [50 + beside * this.#panel.offsetWidth, 50] };
      this.#map.panInside([lat, unwrap(lon, this.#map.getCenter().lng)], { ...padding, animate: false });
    }
    this.dispatchEvent(new Event("choose"));
  }

  // Return where a place is shown, in pixels from the top left corner of the view.
  pixelOf([lat, lon]) {
    return this.#map.latLngToContainerPoint([lat, unwrap(lon, this.#map.getCenter().lng)]);
  }

  #listenToMap() {
    const map = this.#map;
    map.on("move resize", () => this.#paint());
    map.on("click", ({ containerPoint }) => {
      const found = this.#canvas.at(containerPoint);
      map.scrollWheelZoom.enable();
      if (found?.key || !found) this.chosen = found?.key;
      this.#point(containerPoint); // A finger cannot hover.
    });
    map.on("mousemove", ({ containerPoint }) => this.#point(containerPoint));
    this.#view.addEventListener("mouseleave", () => {
      map.scrollWheelZoom.disable();
      this.#tip.hidden = true;
    });
    map.on("dragstart keydown", () => (this.#movedByUser = true));
    for (const name of ["click", "touchmove"]) this.#view.addEventListener(name, () => (this.#movedByUser = true), { capture: true, passive: true });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#paint());
    new ResizeObserver(() => {
      map.invalidateSize({ animate: false });
      if (!this.#movedByUser) this.#fit(true);
    }).observe(this.#view);
  }

  #listenToSearch() {
    this.#search.addEventListener("input", () => this.#show());
    this.addEventListener("keydown", (event) => {
      const stops = [this.#search, ...this.#results.querySelectorAll("button")], at = stops.indexOf(event.target);
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "Escape" && at !== 0) this.#close();
      else if (event.key === "Enter" && at === 0) stops[1]?.click();
      else if (step && at >= 0) stops[at + step]?.focus();
      else return;
      event.preventDefault();
    });
  }

  #point(pixel) {
    const found = this.#canvas.at(pixel), right = pixel.x > this.#view.clientWidth / 2;
    Object.assign(this.#tip, { hidden: !found || found === this.#chosen, textContent: found?.name ?? found?.text ?? "" });
    Object.assign(this.#tip.style, { left: `${pixel.x}px`, top: `${pixel.y}px`, translate: right ? "calc(-100% - 12px)" : "12px" });
    this.#view.style.cursor = found?.key ? "pointer" : "";
  }

  #close() {
    if (this.#panel.contains(document.activeElement)) this.#search.focus({ preventScroll: true });
    this.chosen = undefined;
  }

  #showTiles() {
    if (this.#streets.control.checked) this.#tiles.addTo(this.#map);
    else this.#tiles.remove();
  }

  #show() {
    if (!this.#map) return;
    const present = this.#things.find(({ key }) => key === this.#key);
    const choose = (key) => {
      [this.#movedByUser, this.chosen] = [true, key];
      this.#panel.focus();
    };
    this.#chosen = present ?? this.#chosen;
    this.#matches = search(this.#things, this.#search.value);
    showResults(this.#results, this.#matches, choose);
    showEmergencies(this.#emergencies, this.#things, choose);
    showPanel(this.#panel, this.#chosen, !present, () => this.#close());
    showKey(this.#legend, this.#things);
    this.#fit(false);
    this.#paint();
  }

  #paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      const { lines = [], rings } = this.#picture, shown = lines.filter(({ of }) => !of || of === this.#key);
      const state = { chosen: this.#chosen, matches: this.#matches, labels: this.#labels.control.checked };
      this.#canvas.paint({ things: this.#things, lines: shown, rings, ...state });
    });
  }

  // Until the user moves the map, the view is fitted again whenever the number of places doubles.
  #fit(now) {
    const { lines = [], rings } = this.#picture;
    const places = [rings, ...this.#things.map(({ place }) => place), ...lines.flatMap(({ points, of }) => (of ? [] : points))].filter(Boolean);
    if (!(places.length && this.#view.clientWidth && (now || (!this.#movedByUser && places.length > 2 * this.#fitted)))) return;
    this.#fitted = places.length;
    this.#map.fitBounds(boundsOf(places), { padding: [30, 30], maxZoom: places.length > 2 ? 13 : 8, animate: false });
  }
}

customElements.define("coherer-map", MapElement);
