// The behaviour that all of central's pages share. Each page also works without it.

import { refresh } from "./live.js";
import { explain } from "./words.js";

explain(document.querySelector("main"));

// An edited form keeps its values through updates. Central sends each field that was touched,
// which it knows by the absence of the field's earlier value.
addEventListener("input", ({ target }) => {
  target.form?.toggleAttribute("data-edited", true);
  target.form?.elements[`was_${target.name}`]?.remove();
});

addEventListener("click", async (event) => {
  // The second click of a double click could press a button of the next page.
  if (event.detail > 1 && event.target.matches("form button")) event.preventDefault();
  for (const menu of document.querySelectorAll(".bar details[open]")) menu.open = menu.contains(event.target);
  // A table sorts and pages in place, so that the operator keeps the scroll and the focus.
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  if (!(await refresh())) location.reload();
});

addEventListener("keydown", ({ key, target }) => {
  const menu = key === "Escape" && target.closest(".bar details[open]");
  if (menu) Object.assign(menu, { open: false }).querySelector("summary").focus();
});

// A drag over a chart of time sets the range of the whole page.
addEventListener("zoom", (event) => {
  if (!event.target.plot.time || event.target.closest("[data-own-zoom]")) return;
  event.preventDefault();
  const query = new URLSearchParams(location.search), [from, to] = event.detail;
  const text = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19);
  for (const name of ["last", "page"]) query.delete(name);
  query.set("start", text(5 * Math.floor(from / 5)));
  query.set("end", text(5 * Math.ceil(to / 5)));
  location.search = query;
});
