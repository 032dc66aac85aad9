import { call, items, now } from "../api.js";
import { chart } from "../chart.js";
import { diff } from "../definition.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, countdown, empty, heading, itemLink, keyTable, stampText } from "../widgets.js";

const SHOWN = 20;
const KEYS = 5;

/** The rules whose limits the shadow version changes. @param {Item} item */
function rulesOf({ name, enforced, shadow }) {
  if (shadow?.rule) return [name];
  const [before = {}, after = {}] = [enforced, shadow].map(
    (version) => version?.template?.limits ?? version?.tenant?.overrides,
  );
  return Object.keys({ ...before, ...after }).filter(
    (rule) => JSON.stringify(before[rule]) !== JSON.stringify(after[rule]),
  );
}

/** @param {Item} item */
function readiness({ promotable_at }) {
  if (!promotable_at) return badge("plain", "stays in shadow");
  return Date.parse(promotable_at) <= now()
    ? badge("good", "ready to promote")
    : badge("shadow", [countdown(promotable_at), " left"]);
}

/** @param {RuleUsage} rule */
function blastRadius({ rule, counts, throttled_keys, key_slack }) {
  const requests = format.count(counts.admitted + counts.throttled, "request");
  if (counts.throttled === 0) return h("p.radius", `${rule} would have throttled none of ${requests}.`);
  const keys =
    throttled_keys > 0 && `, for ${key_slack > 0 ? "more than " : ""}${format.count(throttled_keys, "key")}`;
  const missing =
    counts.missing_dimension > 0 && ` ${format.whole(counts.missing_dimension)} of them lack a dimension.`;
  return h(
    "p.radius",
    `${rule} would have throttled `,
    h("strong", format.whole(counts.throttled)),
    ` of ${requests} (`,
    h("strong", format.percent(format.throttledShare(counts))),
    ")",
    keys,
    ".",
    missing,
  );
}

/** @param {Item} item */
async function shadowCard(item) {
  const kind = format.word(item.kind);
  const key = kind === "tenant" ? { tenant: item.name } : {};
  const request = {
    rules: rulesOf(item),
    since: item.shadow?.since,
    current_versions: true,
    top_keys: KEYS,
    key,
    series: 2,
  };
  const usage = await call("UsageService/GetUsage", request);
  const rules = usage.rules.filter((rule) => rule.shadow);
  const charted = rules.find((rule) => rule.points.length > 0);
  return h(
    "section.card.shadow-item",
    h(
      "h2",
      h(
        "span",
        h("span.muted", `${kind} `),
        itemLink(kind, item.name),
        h("span.muted", ` v${item.shadow?.number}`),
      ),
      readiness(item),
    ),
    h(
      "div.columns",
      h(
        "div",
        h("p.muted", "Changed ", stampText(item.stamp)),
        diff(item.enforced, item.shadow),
        item.promotable_at && h("p", h("code", `allot ${kind} promote ${format.shellWord(item.name)}`)),
      ),
      h(
        "div",
        rules.length > 0
          ? rules.map(blastRadius)
          : empty("Untried.", "No request has met a limit that this changes."),
        charted && chart(usage, charted, `${kind} ${item.name}`),
      ),
    ),
    keyTable(rules, KEYS),
    usage.coverage.gaps.length > 0 &&
      h("p.muted.note", `The record is incomplete. ${usage.coverage.gaps.join(" ")}`),
  );
}

/** @type {Page} */
export default {
  title: "Shadow",
  head: () =>
    heading("In shadow", "Changes that are counted but not enforced, and whom they would have throttled."),
  async body() {
    const inShadow = await items({ in_shadow: true });
    if (inShadow.length === 0) {
      return h(
        "section.card",
        empty(
          "Nothing is in shadow.",
          "A new or changed rule starts here, and so does an edit that lowers a limit:",
          "allot apply -f rules.yaml",
        ),
      );
    }
    const cards = await Promise.all(inShadow.slice(0, SHOWN).map(shadowCard));
    return [
      cards,
      inShadow.length > SHOWN &&
        h("p.muted", `And ${format.whole(inShadow.length - SHOWN)} more. Find each under Rules.`),
    ];
  },
};
