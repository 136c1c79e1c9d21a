// Make elements and format numbers. Elements are made from text and never from markup, so that a
// name received over the air cannot inject HTML.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function replaceChanged(parent, children) {
  children.forEach((child, n) => {
    const old = parent.childNodes[n];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.cloneNode().isEqualNode(child.cloneNode())) replaceChanged(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// Give `parent` these children, but keep the nodes that are unchanged, so that a click, a selection
// and the focus survive. If the focused element has to go, one with the same `data-key` takes over.
export function update(parent, children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  replaceChanged(parent, children);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

// Return a number with its unit, or a dash if the number is not known.
export function formatNumber(value, unit = "", decimals = 0) {
  if (!Number.isFinite(value)) return "–";
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return `${value.toLocaleString("en", digits)} ${unit}`.trim();
}

// Return a duration in seconds, minutes or hours, with `decimals` places below ten seconds.
export function duration(seconds, decimals = 0) {
  if (seconds >= 7200) return formatNumber(seconds / 3600, "h", 1);
  if (seconds >= 120) return formatNumber(seconds / 60, "min");
  return formatNumber(seconds, "s", seconds < 10 ? decimals : 0);
}

// Return the smallest of 1, 2 or 5 times a power of ten that is at least `least`.
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

// Return the multiples of `step` from `low` to `high`.
export function multiples(step, low, high) {
  const first = Math.ceil(low / step),
    count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, n) => (first + n) * step);
}
