// Ships and the other AIS stations on the node's page.

const OLD_S = 360; // A moored ship reports every 3 minutes, so it has missed two reports.
const METRES_PER_FOOT = 0.3048;
const LABELS = {
  callsign: "Call sign", imo: "IMO", type: "Type", status: "Status", destination: "Destination", size: "Size", draught: "Draught",
};

export function target(ship) {
  const id = String(ship.mmsi).padStart(9, "0");
  return {
    kind: ship.kind,
    oldS: OLD_S,
    decimals: 1,
    id,
    name: ship.shipname?.trim() || id,
    speed: ship.speed,
    course: ship.heading ?? ship.course,
    altitude_ft: ship.alt && ship.alt / METRES_PER_FOOT,
    emergency: ship.emergency,
    facts: Object.entries(LABELS).map(([name, label]) => [label, ship.details[name]]),
  };
}
