// A live table that sorts by any column, and whose rows can be chosen by pointer or keyboard.

import { element, formatNumber, update } from "./elements.js";
import { explain } from "./words.js";

const PAGE_ROWS = 100; // More rows are listed only on request, so that the page stays quick.

// Order two values. An unknown one comes last in either direction.
function compare(a, b, direction) {
  const unknown = (value) => value == null || value === "" || Number.isNaN(value);
  if (unknown(a) || unknown(b)) return unknown(a) - unknown(b);
  return direction * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
}

export class Table {
  root;
  #columns;
  #choose;
  #sorted; // the column
  #direction = 1;
  #limit = PAGE_ROWS;
  #rows = [];
  #chosen;
  #body = element("tbody");
  #more = Object.assign(element("button", "more"), { type: "button", hidden: true });

  // A column has a `name` and `text(row)`, and may have a `className` and `value(row)` to sort by.
  // A row may have a `className`. If the table is given `choose(key)`, each row needs a `key`.
  constructor(columns, { sortedBy, choose } = {}) {
    [this.#columns, this.#choose, this.#sorted] = [columns, choose, columns.find(({ name }) => name === sortedBy)];
    const headings = columns.map((column) => {
      const button = Object.assign(element("button", "sort"), { type: "button", ariaLabel: `Sort by ${column.name}` });
      const heading = element("th", column.className, column.name, button);
      heading.addEventListener("click", ({ target }) => target.matches(".term") || this.#sortBy(column));
      return heading;
    });
    this.root = element("div", "table", element("table", "", element("thead", "", element("tr", "", ...headings)), this.#body), this.#more);
    explain(this.root);
    this.#more.addEventListener("click", () => ((this.#limit += PAGE_ROWS), this.#draw()));
    if (choose) this.#listenToRows();
  }

  // An update may replace a row in the middle of a click, so the pointer's release chooses.
  #listenToRows() {
    const choose = ({ target }) => this.#choose(target.closest("tr")?.querySelector("button").dataset.key);
    this.#body.addEventListener("pointerup", choose);
    this.#body.addEventListener("click", (event) => event.detail || choose(event));
    this.#body.addEventListener("keydown", (event) => {
      const side = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
      if (!side) return;
      event.preventDefault();
      event.target.closest("tr")[side]?.querySelector("button").focus();
      this.#draw();
    });
  }

  #sortBy(column) {
    [this.#direction, this.#sorted] = [column === this.#sorted ? -this.#direction : 1, column];
    this.#draw();
  }

  show(rows, chosen) {
    [this.#rows, this.#chosen] = [rows, chosen];
    this.#draw();
  }

  #draw() {
    const value = this.#sorted?.value ?? this.#sorted?.text ?? (() => 0);
    const rows = this.#rows.toSorted((a, b) => compare(value(a), value(b), this.#direction)).slice(0, this.#limit);
    // The Tab key stops at one row, and the arrow keys lead to the others.
    const stop = rows.find(({ key }) => key === (document.activeElement.dataset.key ?? this.#chosen)) ?? rows[0];
    const line = (row) => {
      const cells = this.#columns.map(({ text, className }) => element("td", className, text(row)));
      if (this.#choose) {
        const button = Object.assign(element("button", "", ...cells[0].childNodes), { type: "button", tabIndex: row === stop ? 0 : -1 });
        button.dataset.key = row.key;
        cells[0].append(button);
      }
      return element("tr", `${row.className ?? ""}${row.key && row.key === this.#chosen ? " chosen" : ""}`, ...cells);
    };
    update(this.#body, rows.map(line));
    this.root.querySelectorAll("th").forEach((heading, n) => {
      heading.ariaSort = this.#columns[n] !== this.#sorted ? null : this.#direction > 0 ? "ascending" : "descending";
    });
    this.#more.hidden = rows.length === this.#rows.length;
    this.#more.textContent = `Show more of the ${formatNumber(this.#rows.length)}`;
  }
}
