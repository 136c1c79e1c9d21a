// The shape and the colour of each thing on a map. A shape is an SVG path in a square of 20 units.

const ARROW = "M10 2l6 16-6-4-6 4z"; // for a target of an unknown kind that has a course
const DOT = "M10 6a4 4 0 100 8 4 4 0 000-8z"; // for a moving kind of target whose course is unknown
export const STATION = "M10 1l9 16H1z";
// These shapes point north, and are turned to the target's course.
const MOVING = {
  aircraft: "M10 1l1.4 2v4.5L19 12v2l-7.6-2.3V16l2.3 1.8V19L10 18l-3.7 1v-1.2L8.6 16v-4.3L1 14v-2l7.6-4.5V3z",
  ship: "M10 2l4 6v10H6V8z",
  "rescue aircraft": "M10 2q3 1 3 6t-2 5v4h3v2H6v-2h3v-4q-2 0-2-5t3-6zM3 1l15 12-1 1.4L2 2.4zM18 2.4l-15 12L2 13 17 1z",
};
const FIXED = {
  "aid to navigation": "M10 2l8 8-8 8-8-8zM10 7l-3 3 3 3 3-3z",
  "distress beacon": "M10 1a9 9 0 010 18 9 9 0 010-18zM7 5L5 7l3 3-3 3 2 2 3-3 3 3 2-2-3-3 3-3-2-2-3 3z",
  "base station": "M4 4h12v12H4zM8 8v4h4V8z",
};

export const TOP_FT = 40_000; // Every altitude above this has the same colour.
// The hues run from orange to violet. Red is kept for emergencies.
const LOWEST_HUE = 60, HIGHEST_HUE = 320;
const HUES = 32; // A browser parses each distinct colour once, so there are few.

// Return the shape that stands for a target's kind, whatever its course.
export const shapeOfKind = ({ kind, symbol }) =>
  symbol ?? [MOVING, FIXED].find((shapes) => Object.hasOwn(shapes, kind))?.[kind] ?? ARROW;

// Return a target's shape, and the angle in degrees by which the shape is turned.
export function shapeOf(target) {
  const shape = shapeOfKind(target);
  if (Object.hasOwn(FIXED, target.kind)) return [shape, 0];
  if (Number.isFinite(target.course_deg)) return [shape, target.course_deg];
  return [target.kind === "rescue aircraft" ? shape : DOT, 0];
}

// The square root spends more of the hues near the ground, where heights differ less.
export function altitudeColour(feet) {
  const share = Math.round(HUES * Math.sqrt(Math.min(Math.max(feet / TOP_FT, 0), 1))) / HUES;
  return `oklch(64% 0.16 ${LOWEST_HUE + share * (HIGHEST_HUE - LOWEST_HUE)})`;
}

// Return a target's colour. `token` turns the name of a colour in theme.css into that colour.
export function colourOf({ emergency, colour, altitude_ft }, token) {
  if (emergency) return token("bad");
  return Number.isFinite(altitude_ft) && !colour ? altitudeColour(altitude_ft) : token(colour ?? "dim");
}
