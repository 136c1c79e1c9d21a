// The element <coherer-plot>, which draws a chart with uPlot. plots.py describes the fields of a
// chart, which is given as JSON in the attribute `plot`, or as an object in the property `plot`.
// A drag sends a `zoom` event with the range. The chart zooms by itself unless that is cancelled.
// This file imports nothing, so that a report can hold it whole.

const HEIGHT_PX = 170;
const NEAR_PX = 6; // A mark or a dot this near the pointer is described.
const LEAST_SHADE_PX = 2; // so that a brief stretch can be seen
const LEAST_DRAG_PX = 8; // A shorter drag is a click.
const KEY_STEPS = 60; // the presses of an arrow key that cross the chart
const KEY_ZOOM = 0.25; // the share of the range that Enter zooms to
const STEP_SHARE = 0.999; // A step's last point lies here, since no two points may share an x.
const MARK_OPACITY = 0.35; // of the line under a mark, so that many marks do not hide the data
const FONT = "12px system-ui, sans-serif";
const DAY_S = 86400;

function part(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function swatch(colour, kind, ...children) {
  const made = part("span", `plot-swatch ${kind}`, ...children);
  made.style.setProperty("--swatch", `var(--${colour})`);
  return made;
}

const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
// An axis with a large value has all its labels in short form, such as 50K.
const tick = (value, _, all = [value]) =>
  (value + 0).toLocaleString("en", { maximumSignificantDigits: 7, notation: all.at(-1) >= 1e5 ? "compact" : "standard" });
const withUnit = (text, unit) => (unit ? `${text} ${unit}` : text);

function clock(seconds, zone, parts) {
  const timeZone = zone === "utc" ? "UTC" : undefined;
  return new Date(1000 * seconds).toLocaleString("en-GB", { timeZone, ...parts });
}
const DATE = { day: "numeric", month: "short" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const SECOND = { ...MINUTE, second: "2-digit" };

function timeTick(seconds, stepS, zone) {
  if (stepS >= 28 * DAY_S) return clock(seconds, zone, { month: "short", year: "numeric" });
  const text = clock(seconds, zone, stepS < 60 ? SECOND : MINUTE);
  return stepS >= DAY_S || text === "00:00" ? clock(seconds, zone, DATE) : text;
}

// Return the x and y of a series' points. A step has two points, and a null parts distant steps.
function points({ x = [], x_ends }, series, values) {
  if (series.x || !x_ends) return [series.x ?? x, values];
  const xs = [], ys = [];
  x.forEach((start, n) => {
    if (n && start > x_ends[n - 1]) xs.push(x_ends[n - 1]), ys.push(null);
    xs.push(start, start + STEP_SHARE * (x_ends[n] - start));
    ys.push(values[n], values[n]);
  });
  return [xs, ys];
}

// Return what uPlot draws, from the back to the front: a band has two lines, and a stack has sums.
function layers(plot) {
  const bands = [], stack = [], others = [];
  for (const series of plot.series ?? []) {
    const { kind = "line", values } = series;
    if (kind === "band") bands.push({ series, kind, values: series.highs }, { series, kind, values });
    else if (kind === "stacked") {
      const sums = values.map((value, n) => (value === null ? null : value + (stack[0]?.values[n] ?? 0)));
      stack.unshift({ series, kind, values: sums });
    } else others.push({ series, kind, values });
  }
  return [...stack, ...bands, ...others];
}

// Return the index of a series' value at `at`: that of its step, or of its nearest point.
function indexAt({ x = [], x_ends }, series, at, reach) {
  if (x_ends && !series.x) return x.findIndex((start, n) => start <= at && at < x_ends[n]);
  const distances = (series.x ?? x).map((each) => Math.abs(each - at));
  const least = distances.reduce((a, b) => Math.min(a, b), Infinity);
  return series.kind === "dots" && least > reach ? -1 : distances.indexOf(least);
}

class PlotElement extends HTMLElement {
  static observedAttributes = ["plot"];
  #plot;
  #chart;
  #shape; // what uPlot cannot change in a chart that it has made
  #zoom;
  #caption = part("div", "plot-caption");
  #area = part("div", "plot-area");
  #tip = part("div", "plot-tip");
  #whole = part("button", "plot-whole", "Show all");
  #resizes = new ResizeObserver(() => this.#draw());
  #theme = matchMedia("(prefers-color-scheme: dark)");
  #redraw = () => this.#chart?.redraw(false, true);

  constructor() {
    super();
    Object.assign(this.#area, { tabIndex: 0, role: "img" });
    Object.assign(this.#tip, { hidden: true, role: "status" });
    this.#whole.type = "button";
    this.#whole.addEventListener("click", () => this.#zoomTo(undefined));
    this.#area.addEventListener("dblclick", () => this.#zoomTo(undefined));
    this.#area.addEventListener("keydown", (event) => this.#press(event));
    this.#area.addEventListener("blur", () => this.#chart?.setCursor({ left: -10, top: -10 }));
  }

  connectedCallback() {
    this.replaceChildren(this.#caption, this.#area, this.#tip);
    this.#resizes.observe(this);
    this.#theme.addEventListener("change", this.#redraw);
    this.#draw();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    this.#theme.removeEventListener("change", this.#redraw);
    this.#chart = this.#shape = void this.#chart?.destroy();
  }

  attributeChangedCallback(_name, _before, text) {
    this.plot = JSON.parse(text);
  }

  get plot() {
    return this.#plot;
  }

  set plot(plot) {
    this.#plot = plot;
    this.#draw();
  }

  #colour(name, alpha = "") {
    return () => getComputedStyle(this).getPropertyValue(`--${name}`).trim() + alpha;
  }

  #drawCaption() {
    const { title, series = [], shades = [] } = this.#plot;
    const shaded = new Map(shades.filter((shade) => shade.label).map((shade) => [shade.label, shade]));
    const parts = [
      part("b", "", title),
      ...series.map(({ label, colour, kind = "line", note }) =>
        swatch(colour, kind, note ? `${label}: ${note}` : label),
      ),
      ...[...shaded].map(([label, { colour, start, end }]) => swatch(colour, start === end ? "mark" : "area", label)),
      this.#whole,
    ];
    this.#whole.hidden = !this.#zoom;
    if (parts.map((each) => each.textContent).join("") === this.#caption.textContent) return;
    this.#caption.replaceChildren(...parts);
    this.#caption.dispatchEvent(new Event("new-words", { bubbles: true })); // words.js listens
    this.#area.ariaLabel = `${title}. The arrow keys read its values, and Enter zooms in.`;
  }

  #draw() {
    if (!(this.#plot && this.#area.isConnected && this.clientWidth)) return;
    const plot = this.#plot, drawn = layers(plot);
    const size = { width: this.#area.clientWidth, height: plot.height_px ?? HEIGHT_PX };
    const shape = JSON.stringify([plot.time, plot.x_unit, drawn.map(({ kind, series }) => [kind, series.colour])]);
    const data = drawn.length ? uPlot.join(drawn.map(({ series, values }) => points(plot, series, values))) : [[], []];
    this.#drawCaption();
    if (shape !== this.#shape) {
      this.#chart?.destroy();
      [this.#shape, this.#chart] = [shape, new uPlot({ ...size, ...this.#options(drawn) }, data, this.#area)];
    } else {
      if (size.width !== this.#chart.width) this.#chart.setSize(size);
      this.#chart.setData(data);
    }
  }

  #options(drawn) {
    const { time, x_unit } = this.#plot, rule = { stroke: this.#colour("rule"), width: 1 };
    const axis = { stroke: this.#colour("dim"), font: FONT, labelFont: FONT, grid: rule, ticks: { ...rule, size: 4 } };
    const style = ({ kind, series: { colour } }) => ({
      stroke: this.#colour(colour),
      width: { band: 0, stacked: 0, dashed: 1 }[kind] ?? 1.6,
      dash: kind === "dashed" ? [5, 4] : undefined,
      fill: { stacked: this.#colour(colour), area: this.#colour(colour, "30") }[kind],
      paths: kind === "dots" ? () => null : undefined,
      points: { show: kind === "dots", size: 4, fill: this.#colour(colour) },
    });
    const bands = drawn.flatMap(({ kind, series, values }, n) =>
      kind === "band" && values === series.highs ? [{ series: [n + 1, n + 2], fill: this.#colour(series.colour, "48") }] : [],
    );
    const xRange = (_, low, high) =>
      this.#zoom ?? this.#plot.x_range ?? (low < high ? [low, high] : [low - 1, high + 1]);
    const yRange = (_, low, high) =>
      this.#plot.y_range ?? uPlot.rangeNum(Math.min(low ?? 0, 0), high > 0 ? high : +!low, 0.08, true);
    const xValues = (_, splits, _axis, _space, step) => splits.map((at) => (time ? timeTick(at, step, time) : tick(at)));
    return {
      legend: { show: false },
      padding: [8, drawn.length ? 16 : 26, 0, drawn.length ? 0 : 26],
      tzDate: time === "utc" ? (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC") : undefined,
      scales: { x: { time: Boolean(time), range: xRange }, y: { range: yRange } },
      axes: [
        { ...axis, size: 24, space: 72, values: xValues, label: x_unit, labelSize: 16 },
        { ...axis, show: drawn.length > 0, size: 54, space: 28, values: (_, splits) => splits.map(tick) },
      ],
      series: [{}, ...(drawn.length ? drawn.map(style) : [{}])],
      bands,
      cursor: { y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => null } },
      hooks: {
        drawAxes: [(chart) => this.#drawShades(chart)],
        setCursor: [(chart) => this.#describe(chart)],
        setSelect: [(chart) => this.#select(chart)],
      },
    };
  }

  #drawShades(chart) {
    const { ctx, bbox } = chart, colours = new Map(), ratio = devicePixelRatio;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
    ctx.clip();
    for (const { start, end, colour, low = 0, high = 1 } of this.#plot.shades ?? []) {
      const [left, right] = [start, end].map((at) => chart.valToPos(at, "x", true));
      if (!colours.has(colour)) colours.set(colour, this.#colour(colour)());
      ctx.fillStyle = colours.get(colour);
      const width = start === end ? ratio : Math.max(right - left, LEAST_SHADE_PX * ratio);
      ctx.globalAlpha = start === end ? MARK_OPACITY : 1;
      ctx.fillRect(left, bbox.top + (1 - high) * bbox.height, width, (high - low) * bbox.height);
      ctx.globalAlpha = 1;
      if (start === end) ctx.fill(new Path2D(`M${left} ${bbox.top}l${-4 * ratio} ${-7 * ratio}h${9 * ratio}z`));
    }
    ctx.restore();
  }

  #describe(chart) {
    const plot = this.#plot, { left } = chart.cursor, lines = [];
    const at = chart.posToVal(left, "x"), reach = chart.posToVal(left + NEAR_PX, "x") - at;
    let x = at;
    for (const series of left >= 0 ? (plot.series ?? []) : []) {
      const n = indexAt(plot, series, at, reach), value = series.values[n];
      if (!Number.isFinite(value)) continue;
      const text = series.kind === "band" ? `${number(value)} to ${number(series.highs[n])}` : number(value);
      lines.push(swatch(series.colour, series.kind ?? "line", `${series.label}: `, part("b", "", withUnit(text, plot.unit))));
      x = (series.x ?? plot.x)[n];
    }
    for (const { start, end, colour, text } of left >= 0 ? (plot.shades ?? []) : []) {
      const slack = end - start < reach ? reach : 0;
      if (start - slack <= at && at <= end + slack) lines.push(swatch(colour, "area", text));
    }
    this.#tip.hidden = !lines.length;
    if (!lines.length) return;
    const when = plot.time ? clock(x, plot.time, { ...DATE, ...SECOND }) : tick(x);
    const unit = plot.time ? plot.time === "utc" && "UTC" : plot.x_unit;
    this.#tip.replaceChildren(part("span", "", withUnit(when, unit)), ...lines.slice(0, 12));
    const pointer = chart.over.offsetLeft + left, width = this.#tip.offsetWidth;
    const beside = pointer > this.clientWidth / 2 ? pointer - width - 12 : pointer + 12;
    this.#tip.style.left = `${Math.max(Math.min(beside, this.clientWidth - width), 0)}px`;
    this.#tip.style.top = `${this.#area.offsetTop + 8}px`;
  }

  #press(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1, Enter: 0 }[event.key], chart = this.#chart;
    if (direction === undefined || !chart) return;
    event.preventDefault();
    const width = chart.over.clientWidth, within = (px, most) => Math.min(Math.max(px, 0), most);
    const from = chart.cursor.left < 0 ? ((1 - direction) * width) / 2 : chart.cursor.left, part = KEY_ZOOM * width;
    if (direction) chart.setCursor({ left: within(from + (direction * width) / KEY_STEPS, width - 1), top: 0 });
    else chart.setSelect({ left: within(from - part / 2, width - part), width: part });
  }

  #select(chart) {
    const { left, width } = chart.select, detail = [left, left + width].map((px) => chart.posToVal(px, "x"));
    chart.setSelect({ left: 0, width: 0 }, false);
    const event = new CustomEvent("zoom", { detail, bubbles: true, cancelable: true });
    if (width >= LEAST_DRAG_PX && this.dispatchEvent(event)) this.#zoomTo(detail);
  }

  #zoomTo(range) {
    this.#zoom = range;
    this.#draw();
  }
}

customElements.define("coherer-plot", PlotElement);
