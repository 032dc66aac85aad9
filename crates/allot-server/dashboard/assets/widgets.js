// What several pages show.

import { now } from "./api.js";
import { element, h } from "./dom.js";
import * as format from "./format.js";

const RANGES = { "5m": 300, "15m": 900, "1h": 3600, "6h": 21_600, "24h": 86_400, "48h": 172_800 };

/** @param {string} page @param {Record<string, string | undefined | null>} [query] */
export function href(page, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${page}${given.length > 0 ? `?${new URLSearchParams(given)}` : ""}`;
}

/** @param {string} to @param {Child} text */
export const link = (to, text) => element("a", { href: to }, text);

/** @param {string} kind @param {string} name @param {string | null} [at] */
export const itemLink = (kind, name, at) => link(href("item", { kind, name, at }), name);

/** @param {"good" | "warn" | "bad" | "shadow" | "plain"} tone @param {Child} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** @param {Child} title @param {Child} about @param {Child[]} controls */
export const heading = (title, about, ...controls) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", about)), controls);

/** @param {Child} title @param {Child[]} content */
export const card = (title, ...content) => h("section.card", h("h2", title), content);

/** @param {string} what @param {Child} [advice] @param {string} [command] */
export const empty = (what, advice, command) =>
  h("div.empty", h("strong", what), advice && h("p", advice), command && h("code", command));

/** A column whose name begins with `>` holds numbers. @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const align = (/** @type {number} */ index) => (columns[index]?.startsWith(">") ? ".number" : "");
  const head = columns.map((name, index) =>
    element(`th${align(index)}`, { scope: "col" }, name.replace(/^>/, "")),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((cell, index) => h(`td${align(index)}`, cell)),
    ),
  );
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Links that set one parameter. @param {string} page @param {URLSearchParams} query @param {string} name @param {string[]} choices @param {string} chosen */
export function tabs(page, query, name, choices, chosen) {
  const tab = (/** @type {string} */ choice) =>
    element(
      "a",
      {
        href: href(page, { ...Object.fromEntries(query), [name]: choice }),
        "aria-current": choice === chosen && "true",
      },
      choice,
    );
  return element("nav.tabs", { "aria-label": name }, choices.map(tab));
}

/** @param {URLSearchParams} query */
export function range(query) {
  const [name, seconds] = Object.entries(RANGES).find(([name]) => name === query.get("range")) ?? [
    "15m",
    RANGES["15m"],
  ];
  return { name, window: `${seconds}s` };
}

/** @param {string} page @param {URLSearchParams} query */
export const rangeTabs = (page, query) => tabs(page, query, "range", Object.keys(RANGES), range(query).name);

/** @param {string} label @param {Record<string, string | number | false | undefined>} attributes */
export const field = (label, attributes) => h("label", h("span", label), element("input", attributes));

/** @param {string} label @param {URLSearchParams} query */
export const timeField = (label, query) =>
  field(`${label} (UTC)`, { type: "datetime-local", step: 1, name: "at", value: query.get("at") ?? "" });

/** The time that a `timeField` names. @param {URLSearchParams} query */
export function chosenTime(query) {
  const at = query.get("at");
  if (at && Number.isNaN(Date.parse(`${at}Z`)))
    throw new Error(`"${at}" is not a time. Pick one, or leave it empty.`);
  return at ? new Date(`${at}Z`).toISOString() : undefined;
}

/** The value of a `timeField` that comes just after this time. @param {Time} at */
export const fieldTime = (at) => new Date(Date.parse(at) + 999).toISOString().slice(0, 19);

/** Submitting it adds its fields to the page's address. @param {string} action @param {Child[]} fields */
export const form = (action, ...fields) => h("form", fields, element("button", { type: "submit" }, action));

/** The app keeps it running. @param {Time} until */
export const countdown = (until) =>
  element("span.countdown", { "data-until": until }, format.span(Date.parse(until) - now()));

/** @param {Time} at */
export const ago = (at) =>
  element("time", { datetime: at, title: format.time(at) }, `${format.span(now() - Date.parse(at))} ago`);

/** @param {Stamp} stamp */
export const stampText = ({ time, author, reason }) => [
  ago(time),
  " by ",
  h("bdi", author),
  reason && h("span.muted", `: ${reason}`),
];

/** @param {Coverage} coverage */
export const gaps = ({ gaps }) =>
  h(
    "div",
    gaps.length > 0 && h("div.notice.warn", h("strong", "The record is incomplete. "), gaps.join(" ")),
  );

/** @param {number} fraction */
export const shareBar = (fraction) =>
  h(
    "span.share",
    format.percent(fraction),
    element("progress", { value: fraction.toFixed(3), "aria-hidden": "true" }),
  );

/** @param {Item} item */
export function stateBadges({ enforced, shadow }) {
  if (!enforced && !shadow) return badge("plain", "deleted");
  return [
    enforced && badge("good", `v${enforced.number} enforced`),
    " ",
    shadow && badge("shadow", `v${shadow.number} in shadow`),
  ];
}

/** @param {BucketUsage} usage */
function keyLink({ key, overflow, last_throttled_at }) {
  if (key.length === 0) return h("span.muted", overflow ? "the overflow bucket" : "all callers");
  const parts = key.map(({ dimension, value }) => [
    h("span.muted", `${dimension}=`),
    value === undefined ? h("em", "missing") : h("bdi", value),
    " ",
  ]);
  const pairs = key.flatMap(({ dimension, value }) =>
    value === undefined ? [] : [/** @type {[string, string]} */ ([dimension, value])],
  );
  const isOld = last_throttled_at && now() - Date.parse(last_throttled_at) > 3_000_000;
  const at = isOld ? fieldTime(last_throttled_at) : undefined;
  return pairs.length > 0
    ? element("a.key", { href: href("why", { key: format.keyText(pairs), at }), title: "Why?" }, parts)
    : parts;
}

/** The most throttled keys of all these rules, or `undefined` if there are none. @param {RuleUsage[]} rules @param {number} most */
export function keyTable(rules, most) {
  const keys = rules.flatMap(({ rule, keys }) =>
    keys.filter((key) => key.counts.throttled > 0).map((key) => ({ rule, key })),
  );
  if (keys.length === 0) return undefined;
  keys.sort((one, other) => other.key.counts.throttled - one.key.counts.throttled);
  const rows = keys
    .slice(0, most)
    .map(({ rule, key }) => [
      keyLink(key),
      itemLink("rule", rule),
      key.limit && format.limit(key.limit),
      format.whole(key.counts.admitted),
      format.whole(key.counts.throttled),
      shareBar(key.throttled_share),
      key.last_throttled_at && ago(key.last_throttled_at),
    ]);
  const [admitted, throttled] = rules.some((rule) => rule.shadow)
    ? [">Would admit", ">Would throttle"]
    : [">Admitted", ">Throttled"];
  const slack = Math.max(...rules.map((rule) => rule.key_slack));
  return [
    table(["Key", "Rule", "Limit", admitted, throttled, ">Of its traffic", ">Last"], rows),
    slack > 0 &&
      h(
        "p.muted.note",
        `There were more keys than the record has room for. A key's count may be low by up to ${format.whole(slack)}.`,
      ),
  ];
}

/** @param {Override[]} overrides */
export function overrideTable(overrides) {
  const rows = overrides.map(({ id, rule, key, region, action, state, expires_at, replicated, events }) => {
    const [first, last] = [events[0]?.stamp, events.at(-1)?.stamp];
    const endedAt = format.word(state) === "cleared" && last ? last.time : expires_at;
    return [
      [rule ? itemLink("rule", rule) : "all rules", region && h("span.muted", ` in ${region}`)],
      Object.keys(key).length > 0 ? format.keyText(Object.entries(key)) : h("span.muted", "every key"),
      h(
        "strong",
        action.limit ? format.limit(action.limit) : action.multiply ? `× ${action.multiply}` : "disabled",
      ),
      [
        format.word(state) === "active"
          ? badge("warn", [countdown(expires_at), " left"])
          : [`${format.word(state)} `, ago(endedAt)],
        !replicated && [" ", badge("bad", "not replicated yet")],
      ],
      first && stampText(first),
      h("code", id),
    ];
  });
  return table(["Rule", "Key", "Limit", "Ends", "Set", "Id"], rows);
}
