// One rule, template or tenant: what it says, what it does, and how it came to be so.

import { ApiError, call, pages, STALE_IS_FINE } from "../api.js";
import { chartCard } from "../chart.js";
import { diff } from "../definition.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import * as widgets from "../widgets.js";

const { card, empty, href, itemLink, link, table } = widgets;

const RECORDS = 100;
const KEYS = 10;

/** @param {Item} record @param {Item | undefined} before */
function historyEntry(record, before) {
  const action = format.word(record.action);
  const old = action === "promote" ? before?.enforced : (before?.shadow ?? before?.enforced);
  const then = href("item", {
    kind: format.word(record.kind),
    name: record.name,
    at: widgets.fieldTime(record.stamp.time),
  });
  return h(
    "li",
    h(
      "div",
      h("strong", record.rolled_back_to ? `rollback to v${record.rolled_back_to}` : action),
      " ",
      widgets.stateBadges(record),
      " ",
      record.forced && widgets.badge("warn", "skipped shadow"),
    ),
    h(
      "div.muted",
      link(then, format.time(record.stamp.time)),
      " by ",
      h("bdi", record.stamp.author),
      `, revision ${record.revision}`,
      record.stamp.reason && `: ${record.stamp.reason}`,
    ),
    diff(old, record.shadow ?? record.enforced),
  );
}

/** @param {Api["AdminService/GetItem"]} answer @param {string | null} at */
function inForce({ item, template_limits, tenant_overrides, tenant_override_count }, at) {
  const layer = (/** @type {string} */ kind, /** @type {Record<string, LimitSpec>} */ limits) =>
    Object.entries(limits).map(([name, limit]) => [kind, itemLink(kind, name, at), format.limit(limit)]);
  const rows = [...layer("template", template_limits), ...layer("tenant", tenant_overrides)];
  const more = tenant_override_count - Object.keys(tenant_overrides).length;
  return [
    h("p", widgets.stateBadges(item)),
    diff(item.enforced ?? item.shadow, item.shadow ?? item.enforced),
    rows.length > 0 && table(["Replaced for", "Name", "Limit"], rows),
    more > 0 && h("p.muted.note", `And ${format.count(more, "more tenant")}.`),
  ];
}

/** @param {string} name @param {URLSearchParams} query */
async function traffic(name, query) {
  const request = {
    rules: [name],
    until: widgets.chosenTime(query),
    window: widgets.range(query).window,
    top_keys: KEYS,
    series: 2,
  };
  const usage = await call("UsageService/GetUsage", request);
  const rules = usage.rules.toSorted((one, other) => Number(one.shadow) - Number(other.shadow));
  return [
    widgets.gaps(usage.coverage),
    h(
      "div.charts",
      rules.map((rule) => chartCard(usage, rule)),
      rules.length === 0 &&
        h("section.card", empty(`No request matched it in these ${widgets.range(query).name}.`)),
    ),
    rules.map((rule) => {
      const keys = widgets.keyTable([rule], KEYS);
      return keys && card(rule.shadow ? "Would be throttled most" : "Most throttled", keys);
    }),
  ];
}

/** @type {Page} */
export default {
  title: "History",
  head(query) {
    const [kind, name] = [query.get("kind") ?? "rule", query.get("name") ?? ""];
    const why = kind === "tenant" && [
      " · ",
      link(href("why", { key: format.keyText([["tenant", name]]) }), "Was it throttled?"),
    ];
    const about = [link(href("rules", { kind: `${kind}s` }), `All ${kind}s`), why];
    return widgets.heading(
      h("bdi", name),
      about,
      widgets.form("Show", widgets.timeField("As of", query)),
      kind === "rule" && widgets.rangeTabs("item", query),
    );
  },
  async body(query) {
    const [kind, name, at] = [
      query.get("kind") ?? "rule",
      query.get("name") ?? "",
      widgets.chosenTime(query),
    ];
    const subject = { kind: `KIND_${kind.toUpperCase()}`, name };
    const records = (await pages("AdminService/GetHistory", { subject })).flatMap((page) => page.records);
    const answer = await call("AdminService/GetItem", { options: STALE_IS_FINE, subject, at }).catch(
      (error) => {
        if (!(error instanceof ApiError && error.status === 404)) throw error;
        return undefined;
      },
    );
    const entries = records
      .map((record, index) => ({ record, before: records[index - 1] }))
      .slice(-RECORDS)
      .reverse();
    return [
      at &&
        h(
          "div.notice.shadow",
          `As it was at ${format.time(at)}. `,
          link(href("item", { kind, name }), "Back to now"),
        ),
      answer &&
        answer.emergency_overrides.length > 0 &&
        card("Emergency overrides", widgets.overrideTable(answer.emergency_overrides)),
      kind === "rule" && (await traffic(name, query)),
      h(
        "div.columns",
        card(
          at ? "In force then" : "In force",
          answer
            ? inForce(answer, query.get("at"))
            : empty(at ? "It did not exist then." : "It has been deleted."),
        ),
        card(
          "History",
          h(
            "ol.history",
            entries.map(({ record, before }) => historyEntry(record, before)),
          ),
          records.length > RECORDS && h("p.muted.note", `These are the last ${RECORDS} changes.`),
        ),
      ),
    ];
  },
};
