import { call, STALE_IS_FINE } from "../api.js";
import { lines } from "../definition.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  chosenTime,
  empty,
  field,
  form,
  heading,
  href,
  itemLink,
  link,
  stampText,
  stateBadges,
  table,
  tabs,
  timeField,
} from "../widgets.js";

const KINDS = ["rules", "templates", "tenants"];
const ROWS = 200;

/** @param {URLSearchParams} query */
const kindOf = (query) => KINDS.find((kind) => kind === query.get("kind")) ?? "rules";

/** @type {Page} */
export default {
  title: "Rules",
  head: (query) => [
    heading(
      "Rules",
      "What is in force now, or was at any time. Pick a name for its traffic and history.",
      tabs("rules", query, "kind", KINDS, kindOf(query)),
    ),
    form(
      "Show",
      field("Name contains", { type: "search", name: "name", value: query.get("name") ?? "" }),
      timeField("As of", query),
    ),
  ],
  async body(query) {
    const [kind, at, name_contains] = [
      kindOf(query).slice(0, -1),
      chosenTime(query),
      query.get("name")?.trim() ?? "",
    ];
    const request = {
      options: STALE_IS_FINE,
      kind: `KIND_${kind.toUpperCase()}`,
      at,
      name_contains,
      page_size: ROWS,
    };
    const { items, next_page_token } = await call("AdminService/ListItems", request);
    const rows = items.map((item) => {
      const version = item.enforced ?? item.shadow;
      const rule = version?.rule;
      const what = rule
        ? [
            [rule.service, h("span.muted", ` ${rule.api.join(", ")}`)],
            [format.limit(rule.limit), rule.per.length > 0 && h("span.muted", ` per ${rule.per.join(", ")}`)],
          ]
        : [lines(version).join("; ")];
      return [itemLink(kind, item.name, query.get("at")), ...what, stateBadges(item), stampText(item.stamp)];
    });
    const columns = [
      "Name",
      ...(kind === "rule" ? ["Service", "Limit"] : ["Limits"]),
      "State",
      "Last change",
    ];
    const nothing = name_contains
      ? empty(`No ${kind} has "${name_contains}" in its name.`)
      : empty(
          `There ${at ? "were" : "are"} no ${kind}s.`,
          "Rules, templates and tenants come from a file:",
          "allot apply -f rules.yaml",
        );
    return [
      at &&
        h(
          "div.notice.shadow",
          `As it was at ${format.time(at)}. `,
          link(href("rules", { kind: kindOf(query) }), "Back to now"),
        ),
      h(
        "section.card",
        rows.length > 0 ? table(columns, rows) : nothing,
        next_page_token &&
          h("p.muted.note", `These are the first ${rows.length}. Search by name for others.`),
      ),
    ];
  },
};
