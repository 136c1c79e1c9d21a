// Ships on the node's page.

const SYMBOL = "M10 2l4 6v10H6V8z";
const OLD_S = 360; // A moored ship reports every 3 minutes, so it has missed two reports.

export function target(ship) {
  const id = String(ship.mmsi).padStart(9, "0");
  return {
    kind: "ship",
    symbol: SYMBOL,
    oldS: OLD_S,
    decimals: 1,
    id,
    name: ship.shipname?.trim() || id,
    speed: ship.speed,
    course: ship.heading ?? ship.course,
  };
}
