// Admitted against throttled, over time.

import { element, h } from "./dom.js";
import * as format from "./format.js";
import { badge, itemLink } from "./widgets.js";

const HEIGHT = 170;
/** A last point that is shorter says little, and would make the line jump. */
const SHORTEST_POINT_SECONDS = 3;

/** @typedef {{ holder: HTMLElement, plot: import("uplot"), watcher: ResizeObserver }} Chart */

/** @type {Map<string, Chart>} */
const charts = new Map();

/** @param {string} name */
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Requests a second, at the middle of each step. @param {Usage} usage @param {RuleUsage} rule @returns {import("uplot").AlignedData} */
function rates({ coverage, step_seconds }, { points }) {
  const [since, until] = [Date.parse(coverage.since) / 1000, Date.parse(coverage.until) / 1000];
  const steps = points
    .map((point, index) => {
      const start = since + index * step_seconds;
      return { ...point, start, seconds: Math.min(step_seconds, until - start) };
    })
    .filter(({ seconds }) => seconds >= SHORTEST_POINT_SECONDS);
  return [
    steps.map(({ start, seconds }) => start + seconds / 2),
    steps.map(({ admitted, seconds }) => admitted / seconds),
    steps.map(({ throttled, seconds }) => throttled / seconds),
  ];
}

/** @param {boolean} shadow @returns {Chart} */
function create(shadow) {
  const holder = h("div.chart");
  const line = (/** @type {string} */ label, /** @type {string} */ tone) =>
    /** @type {import("uplot").Series} */ ({
      label,
      stroke: () => color(tone),
      fill: () => `${color(tone)}22`,
      width: 2,
      points: { show: false },
      value: (plot, value, series) => `${format.short(value ?? plot.data[series]?.at(-1) ?? 0)}/s`,
    });
  /** @type {import("uplot").Axis} */
  const axis = {
    stroke: () => color("muted"),
    font: "11px system-ui, sans-serif",
    grid: { stroke: () => color("line"), width: 1 },
    ticks: { show: false },
  };
  const clock = (/** @type {number} */ seconds, end = 19) => format.time(seconds * 1000).slice(11, end);
  /** @type {import("uplot").Options} */
  const options = {
    width: 300,
    height: HEIGHT,
    padding: [8, 16, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: "usage" } },
    scales: { y: { range: (_plot, _least, most) => [0, most * 1.15 || 1] } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 55,
        grid: { show: false },
        values: (_plot, ticks, _axis, _space, step) => ticks.map((tick) => clock(tick, step < 60 ? 19 : 16)),
      },
      { ...axis, size: 46, values: (_plot, ticks) => ticks.map(format.short) },
    ],
    series: [
      { label: "At", value: (_plot, seconds) => (seconds ? clock(seconds) : "latest") },
      line(shadow ? "Would admit" : "Admitted", "admitted"),
      line(shadow ? "Would throttle" : "Throttled", shadow ? "shadow" : "throttled"),
    ],
  };
  const plot = new uPlot(options, [[], [], []], holder);
  const watcher = new ResizeObserver(
    () => holder.clientWidth > 0 && plot.setSize({ width: holder.clientWidth, height: HEIGHT }),
  );
  watcher.observe(holder);
  return { holder, plot, watcher };
}

/**
 * The chart is made once for each `place`, and from then on only its data changes.
 * @param {Usage} usage @param {RuleUsage} rule @param {string} [place]
 */
export function chart(usage, rule, place = "") {
  const id = JSON.stringify([place, rule.rule, rule.shadow]);
  const made = charts.get(id) ?? create(rule.shadow);
  charts.set(id, made);
  made.plot.setData(rates(usage, rule));
  return element("figure", { "data-chart": id, "aria-label": `Requests a second for ${rule.rule}` });
}

/** Puts each chart in the place that `chart` left for it, and frees those that have none. */
export function placeCharts() {
  const places = new Map(
    [...document.querySelectorAll("[data-chart]")].map((place) => [place.getAttribute("data-chart"), place]),
  );
  for (const [id, { holder, plot, watcher }] of charts) {
    const place = places.get(id);
    if (place && holder.parentNode !== place) place.replaceChildren(holder);
    if (place) continue;
    watcher.disconnect();
    plot.destroy();
    holder.remove();
    charts.delete(id);
  }
}

/** @param {Usage} usage @param {RuleUsage} rule */
export function chartCard(usage, rule) {
  const { admitted, throttled } = rule.counts;
  const [did, tone] = rule.shadow
    ? /** @type {const} */ (["would throttle", "shadow"])
    : /** @type {const} */ (["throttled", "bad"]);
  return h(
    "section.card.rule-chart",
    h(
      "h2",
      h(
        "span",
        itemLink("rule", rule.rule),
        h("span.muted", ` v${rule.version}${rule.shadow ? " in shadow" : ""}`),
      ),
      throttled > 0 && badge(tone, `${did} ${format.percent(format.throttledShare(rule.counts))}`),
    ),
    h(
      "p.muted.totals",
      `${format.whole(admitted)} ${rule.shadow ? "would pass" : "admitted"}, ${format.whole(throttled)} ${rule.shadow ? "would not" : "throttled"}`,
    ),
    chart(usage, rule),
  );
}
