// Aircraft and the range outline on the node's page.

import { formatNumber } from "../../elements.js";

const SYMBOL =
  "M10 1l1.4 2v4.5L19 12v2l-7.6-2.3V16l2.3 1.8V19L10 18l-3.7 1v-1.2L8.6 16v-4.3L1 14v-2l7.6-4.5V3z";
const OLD_S = 30; // the age after which a position is drawn faint

export const slowFiles = ["outline"];

export function target(aircraft) {
  const altitude = aircraft.alt_baro ?? aircraft.alt_geom;
  return {
    kind: "aircraft",
    symbol: SYMBOL,
    oldS: OLD_S,
    id: aircraft.hex,
    name: aircraft.flight?.trim() || aircraft.hex,
    speed: aircraft.gs,
    course: aircraft.track ?? aircraft.true_heading ?? aircraft.mag_heading,
    altitude: altitude === "ground" ? altitude : formatNumber(altitude, "ft"),
  };
}

export function outline(files) {
  return files.outline?.actualRange.last24h.points ?? [];
}
