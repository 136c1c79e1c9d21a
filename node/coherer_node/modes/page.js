// Aircraft and the range outline on the node's page.

import { formatNumber } from "../../elements.js";

const OLD_S = 30; // the age after which a position is drawn faint
const EMERGENCY_SQUAWKS = ["7500", "7600", "7700"];
// These are tar1090's names, where they are not plain words.
const EMERGENCIES = { lifeguard: "medical", minfuel: "minimum fuel", nordo: "no communication", unlawful: "unlawful interference" };
const SOURCES = { adsb: "ADS-B", adsr: "ADS-B, rebroadcast", tisb: "a ground station (TIS-B)", mlat: "multilateration", mode: "replies to radars" };

export const slowFiles = ["outline"];

function emergencyOf({ emergency = "none", squawk }) {
  if (emergency !== "none") return `emergency: ${EMERGENCIES[emergency] ?? emergency}`;
  return EMERGENCY_SQUAWKS.includes(squawk) ? `squawk ${squawk}` : "";
}

export function target(aircraft) {
  const altitude = aircraft.alt_baro ?? aircraft.alt_geom, onGround = altitude === "ground";
  const measure = (label, value, unit, decimals) => [label, value !== undefined && formatNumber(value, unit, decimals)];
  return {
    kind: "aircraft",
    oldS: OLD_S,
    id: aircraft.hex,
    name: aircraft.flight?.trim() || aircraft.hex,
    speed: aircraft.gs,
    course: aircraft.track ?? aircraft.true_heading ?? aircraft.mag_heading,
    ...(onGround ? { altitude } : { altitude_ft: altitude }),
    emergency: emergencyOf(aircraft),
    facts: [
      ["Squawk", aircraft.squawk],
      ["Category", aircraft.category],
      measure("Climb", aircraft.baro_rate ?? aircraft.geom_rate, "ft/min"),
      measure("Autopilot's altitude", aircraft.nav_altitude_mcp ?? aircraft.nav_altitude_fms, "ft"),
      measure("Autopilot's heading", aircraft.nav_heading, "degrees"),
      measure("Altimeter", aircraft.nav_qnh, "hPa"),
      measure("Airspeed", aircraft.ias, "kt"),
      measure("Mach", aircraft.mach, "", 2),
      measure("Signal", aircraft.rssi, "dBFS", 1),
      ["Source", SOURCES[aircraft.type?.split("_")[0]]],
    ],
  };
}

export function outline(files) {
  return files.outline?.actualRange.last24h.points ?? [];
}
