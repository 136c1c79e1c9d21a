// Paint a map's picture on one canvas over a Leaflet map, which stays quick with thousands of targets.

import { multiples, roundStep } from "./elements.js";
import { STATION, colourOf, shapeOf } from "./map-symbols.js";

const EARTH_RADIUS_NM = 3440;
const REACH_PX = 16; // The pointer picks the nearest thing within this distance.
const MARGIN_PX = 20; // A symbol this far outside the view is not painted.
const CROWD = 300; // With more things than this in view, the targets are painted smaller.
const CELL_PX = 7; // Labels keep clear of each other and of symbols, on a grid of this size.
const LABEL_AREA_PX2 = 9000; // The view has one label at most for each such area.
const LABEL_LETTERS = 22;
const FORCED_LABELS = 12; // Among this many first labels, a station's may cover targets.
const FAINT = 0.4, UNMATCHED = 0.15; // the opacity of an old position, and of what a search leaves out
const FONT = "11px system-ui, sans-serif";
const RADIANS = Math.PI / 180;

// Shift a longitude by whole turns, to within half a turn of `near`.
export const unwrap = (lon, near) => lon - 360 * Math.round((lon - near) / 360);

// Return the place at a distance and a bearing from another, along a great circle.
function destination([lat, lon], nm, bearing) {
  const { sin, cos, asin, atan2 } = Math, arc = nm / EARTH_RADIUS_NM, from = lat * RADIANS;
  const to = asin(sin(from) * cos(arc) + cos(from) * sin(arc) * cos(bearing));
  return [to / RADIANS, lon + atan2(sin(bearing) * sin(arc) * cos(from), cos(arc) - sin(from) * sin(to)) / RADIANS];
}

// Return the numbers of the grid's cells that a rectangle touches.
function cells(left, top, width, height) {
  const found = [], cell = (px) => Math.floor(px / CELL_PX);
  for (let x = cell(left); x <= cell(left + width); x++)
    for (let y = cell(top); y <= cell(top + height); y++) found.push(4096 * x + y);
  return found;
}

export class MapCanvas {
  #map;
  #pen;
  #size;
  #centreLon;
  #token;
  #paths = new Map();
  #spots = []; // each thing in view with its pixel, the most important first
  #lines = []; // each line with its pixels

  constructor(map) {
    this.#map = map;
    this.#pen = L.DomUtil.create("canvas", "map-canvas", map.getContainer()).getContext("2d");
  }

  // Return the target or station at a pixel, or else the line there that has a text.
  at(pixel) {
    let nearest, least = REACH_PX;
    for (const { thing, at } of this.#spots)
      if (at.distanceTo(pixel) < least) [nearest, least] = [thing, at.distanceTo(pixel)];
    const touches = (at, n, all) => L.LineUtil.pointToSegmentDistance(pixel, at, all[n + 1] ?? at) < REACH_PX / 3;
    return nearest ?? this.#lines.findLast(({ line, pixels }) => line.text && pixels.some(touches))?.line;
  }

  // `things` are the stations and targets. `matches` is the set that a search found, if there is one.
  paint({ things, lines, rings, chosen, matches, labels }) {
    const pen = this.#pen, size = (this.#size = this.#map.getSize()), style = getComputedStyle(pen.canvas), known = {};
    this.#token = (name) => (known[name] ??= style.getPropertyValue(`--${name}`).trim());
    this.#centreLon = this.#map.getCenter().lng;
    [pen.canvas.width, pen.canvas.height] = [size.x * devicePixelRatio, size.y * devicePixelRatio];
    if (!(size.x && size.y)) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONT, lineJoin: "round", textBaseline: "middle" });
    this.#paintGrid();
    if (rings) this.#paintRings(rings);
    this.#lines = lines.map((line) => ({ line, pixels: this.#paintLine(line, line.closed ? 1.2 : 2) }));
    const view = L.bounds([-MARGIN_PX, -MARGIN_PX], size.add([MARGIN_PX, MARGIN_PX]));
    const rank = (thing) => [thing === chosen, thing.emergency, matches?.has(thing), thing.station, true].findIndex(Boolean);
    this.#spots = things
      .filter((thing) => thing.place)
      .map((thing) => ({ thing, at: this.#pixel(thing.place), rank: rank(thing) }))
      .filter(({ at }) => view.contains(at))
      .sort((a, b) => a.rank - b.rank);
    const leftOut = (thing) => matches && !matches.has(thing) && thing !== chosen && !thing.emergency;
    for (const { thing, at } of this.#spots.toReversed()) {
      pen.globalAlpha = leftOut(thing) ? UNMATCHED : thing.old && !thing.emergency ? FAINT : 1;
      this.#paintSymbol(thing, at, thing === chosen);
    }
    pen.globalAlpha = 1;
    const urgent = (thing) => thing === chosen || Boolean(thing.emergency);
    this.#paintLabels(this.#spots.filter(({ thing }) => !leftOut(thing)), urgent, labels);
  }

  #pixel([lat, lon], near = this.#centreLon) {
    return this.#map.latLngToContainerPoint([lat, unwrap(lon, near)]);
  }

  #stroke(pixels, colour, width) {
    const pen = Object.assign(this.#pen, { strokeStyle: this.#token(colour), lineWidth: width });
    pen.beginPath();
    for (const { x, y } of pixels) pen.lineTo(x, y);
    pen.stroke();
  }

  #text(text, x, y, colour) {
    const pen = Object.assign(this.#pen, { strokeStyle: this.#token("ground"), lineWidth: 3, fillStyle: this.#token(colour) });
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }

  #paintGrid() {
    const view = this.#map.getBounds(), { x: width, y: height } = this.#size;
    const degrees = (value, signs) => `${+Math.abs(value).toFixed(4)}°${signs[+(value < 0)]}`;
    const every = (low, high, px) => (low < high ? multiples(Math.min(roundStep(((high - low) * 90) / px), 60), low, high) : []);
    for (const lat of every(view.getSouth(), view.getNorth(), height)) {
      const { y } = this.#pixel([lat, 0]);
      this.#stroke([{ x: 0, y }, { x: width, y }], "rule", 1);
      this.#text(degrees(lat, "NS"), width - 44, y - 7, "dim");
    }
    for (const lon of every(view.getWest(), view.getEast(), width)) {
      const { x } = this.#pixel([0, lon], lon);
      this.#stroke([{ x, y: 0 }, { x, y: height }], "rule", 1);
      this.#text(degrees(unwrap(lon, 0), "EW"), x + 3, 9, "dim");
    }
  }

  #paintRings(centre) {
    const view = this.#map.getBounds(), stepNm = roundStep(((view.getNorth() - view.getSouth()) * 60) / 10);
    for (const nm of stepNm <= 200 ? multiples(stepNm, stepNm, 5.5 * stepNm) : []) {
      const points = multiples(5, 0, 355).map((bearing) => destination(centre, nm, bearing * RADIANS));
      const south = this.#paintLine({ points, colour: "hush", closed: true }, 0.7)[points.length / 2];
      this.#text(`${+nm.toPrecision(3)} NM`, south.x - 16, south.y + 8, "dim");
    }
  }

  // Each point is put within half a turn of the one before, so that a line can cross the date line.
  #paintLine({ points = [], colour = "plain", dashed, closed }, width) {
    let near = this.#centreLon;
    const pixels = points.map(([lat, lon]) => this.#pixel([lat, lon], (near = unwrap(lon, near))));
    if (pixels.length && (closed || pixels.length === 1)) pixels.push(pixels[0].add([0.1, 0]));
    this.#pen.lineCap = dashed ? "butt" : "round";
    this.#pen.setLineDash(dashed ? [5, 4] : []);
    this.#stroke(pixels, colour, width);
    this.#pen.setLineDash([]);
    return pixels;
  }

  #paintSymbol(thing, { x, y }, isChosen) {
    const pen = this.#pen, [shape, degrees] = thing.station ? [STATION, 0] : shapeOf(thing);
    const ring = (radius, colour) => {
      Object.assign(pen, { strokeStyle: this.#token(colour), lineWidth: 2 }).beginPath();
      pen.arc(x, y, radius, 0, 2 * Math.PI);
      pen.stroke();
    };
    if (thing.emergency) ring(14, "bad"), ring(18, "bad");
    if (isChosen) ring(thing.emergency ? 22 : 14, "ink");
    const scale = this.#spots.length > CROWD && !(isChosen || thing.emergency) ? 0.65 : 1;
    if (!this.#paths.has(shape)) this.#paths.set(shape, new Path2D(shape));
    pen.save();
    pen.translate(x, y);
    pen.rotate(degrees * RADIANS);
    pen.scale(scale, scale);
    pen.translate(-10, -10);
    pen.fillStyle = thing.station ? this.#token(thing.tone ?? "ink") : colourOf(thing, this.#token);
    Object.assign(pen, { strokeStyle: this.#token("ground"), lineWidth: 2 });
    if (scale === 1) pen.stroke(this.#paths.get(shape));
    pen.fill(this.#paths.get(shape));
    if (thing.station && ["warn", "bad"].includes(thing.tone)) {
      pen.fillStyle = this.#token("ground"); // An exclamation mark says what the colour says.
      pen.fillRect(9, 6, 2, 6);
      pen.fillRect(9, 13.5, 2, 2);
    }
    pen.restore();
  }

  // Label the things in order of importance, each on whichever side has room. An urgent thing is
  // always labelled.
  #paintLabels(spots, urgent, all) {
    const pen = this.#pen, symbols = new Set(spots.flatMap(({ at }) => cells(at.x - 3, at.y - 3, 6, 6))), taken = new Set();
    const most = all ? (this.#size.x * this.#size.y) / LABEL_AREA_PX2 : 0;
    let room = most;
    for (const { thing, at } of spots) {
      if (room <= 0 && !urgent(thing)) break;
      const name = thing.name.length > LABEL_LETTERS ? `${thing.name.slice(0, LABEL_LETTERS - 1)}…` : thing.name;
      const text = thing.emergency ? `${name}: ${thing.emergency}` : name, gap = thing.emergency ? 25 : urgent(thing) ? 18 : 12;
      pen.font = urgent(thing) || thing.station ? `bold ${FONT}` : FONT;
      const { width } = pen.measureText(text), covers = (x) => cells(x, at.y - 5, width, 10);
      const sides = [at.x + gap, at.x - gap - width].filter((x) => x > 0 && x + width < this.#size.x);
      const clearOf = (...sets) => sides.find((x) => !covers(x).some((cell) => sets.some((set) => set.has(cell))));
      let x = clearOf(taken, symbols);
      if ((thing.station && room > most - FORCED_LABELS) || urgent(thing)) x ??= clearOf(taken);
      if (urgent(thing)) x ??= sides[0] ?? Math.max(at.x - width / 2, 2);
      if (x === undefined) continue;
      for (const cell of covers(x)) taken.add(cell);
      this.#text(text, x, at.y, thing.emergency ? "bad" : "ink");
      room--;
    }
  }
}
