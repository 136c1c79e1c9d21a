// Make a part of the page equal to a fresh copy, and keep every element that is in both. So the
// focus, a click in progress and an open menu all outlast an update.

const KEPT_ATTRIBUTES = { DETAILS: "open" }; // These hold the operator's choice.

const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

// The operator or a script has charge of these, so an update leaves them alone.
function isLeftAlone(element) {
  const isInUse = element.matches("form") && element.querySelector(":is(input, select):focus");
  return isInUse || element.matches("[data-own], [data-edited]");
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === KEPT_ATTRIBUTES[old.nodeName] || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (isLeftAlone(old)) return;
  copyAttributes(old, fresh);
  if (old.nodeName.includes("-")) return; // A chart or a map draws its own children.
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const child of [...spare.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    // Moving an element would interrupt it, so the text before it gives way.
    while (kept && next !== kept && next?.nodeType === Node.TEXT_NODE && kept.nodeType !== Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

export function morph(old, fresh) {
  const focused = document.activeElement;
  update(old, fresh);
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}
