import { call, items, now, overrides } from "../api.js";
import { chartCard } from "../chart.js";
import { element, h } from "../dom.js";
import * as format from "../format.js";
import {
  card,
  empty,
  gaps,
  heading,
  href,
  itemLink,
  keyTable,
  overrideTable,
  range,
  rangeTabs,
  shareBar,
  table,
} from "../widgets.js";

const CHARTS = 6;
const KEYS = 10;
const OTHER_RULES = 50;
/** A key that was throttled this lately counts as being throttled now. */
const LATELY_MS = 15_000;

/** @param {string} page @param {string} label @param {string} value @param {string} detail @param {string} tone */
const tile = (page, label, value, detail, tone) =>
  element(
    `a.tile.${tone}`,
    { href: href(page) },
    h("span.muted", label),
    h("strong", value),
    h("span.muted", detail),
  );

/** @param {Usage} recent */
function throttlingTile({ coverage, rules }) {
  const throttling = rules.filter((rule) => !rule.shadow && rule.counts.throttled > 0);
  const seconds = Math.max(1, (Date.parse(coverage.until) - Date.parse(coverage.since)) / 1000);
  const rate = throttling.reduce((sum, rule) => sum + rule.counts.throttled, 0) / seconds;
  const keys = throttling.reduce((sum, rule) => sum + rule.throttled_keys, 0);
  const more = throttling.some((rule) => rule.key_slack > 0) ? "over " : "";
  const detail =
    rate > 0
      ? `${more}${format.count(keys, "key")}, by ${format.count(throttling.length, "rule")}`
      : "nobody";
  return tile(
    "why",
    "Throttled now",
    coverage.stale ? "unknown" : `${format.short(rate)}/s`,
    coverage.stale ? "no leader" : detail,
    rate > 0 || coverage.stale ? "warn" : "good",
  );
}

/** @type {Page} */
export default {
  title: "Overview",
  head: (query) =>
    heading(
      "Overview",
      "What each rule admits and throttles, across all the region's edges.",
      rangeTabs("", query),
    ),
  async body(query) {
    const [usage, recent, cluster, edges, active, inShadow] = await Promise.all([
      call("UsageService/GetUsage", { window: range(query).window, top_keys: KEYS, series: CHARTS }),
      call("UsageService/GetUsage", { window: `${LATELY_MS / 1000}s` }),
      call("ClusterService/GetStatus"),
      call("UsageService/ListEdges"),
      overrides({}),
      items({ in_shadow: true }),
    ]);
    const up = cluster.nodes.filter((node) => !node.error).length;
    const hasLeader = cluster.leader !== undefined;
    const ready = inShadow.filter(
      (item) => item.promotable_at && Date.parse(item.promotable_at) <= now(),
    ).length;
    const ends = Math.min(...active.map((override) => Date.parse(override.expires_at)));
    const tiles = [
      throttlingTile(recent),
      tile(
        "overrides",
        "Emergency overrides",
        format.whole(active.length),
        active.length > 0 ? `next ends in ${format.span(ends - now())}` : "none active",
        active.length > 0 ? "warn" : "good",
      ),
      tile(
        "shadow",
        "In shadow",
        format.whole(inShadow.length),
        `${format.whole(ready)} ready to promote`,
        inShadow.length > 0 ? "shadow" : "good",
      ),
      tile(
        "health",
        "Nodes up",
        `${up} of ${cluster.nodes.length}`,
        hasLeader ? `node ${cluster.leader} leads` : "no leader",
        !hasLeader ? "bad" : up < cluster.nodes.length ? "warn" : "good",
      ),
      edges.coverage.stale
        ? tile("health", "Edges connected", "unknown", "deciding by on_outage", "bad")
        : tile(
            "health",
            "Edges connected",
            format.whole(edges.connected_count),
            `${format.whole(edges.silent_count)} silent`,
            edges.silent_count > 0 ? "warn" : "good",
          ),
    ];
    const others = usage.rules
      .slice(CHARTS, CHARTS + OTHER_RULES)
      .map(({ rule, shadow, counts }) => [
        [itemLink("rule", rule), shadow && h("span.muted", " in shadow")],
        format.whole(counts.admitted),
        format.whole(counts.throttled),
        shareBar(format.throttledShare(counts)),
      ]);
    const period = `in the last ${range(query).name}`;
    const traffic = [
      h(
        "div.charts",
        usage.rules.slice(0, CHARTS).map((rule) => chartCard(usage, rule)),
      ),
      card(
        "Most throttled",
        keyTable(
          usage.rules.filter((rule) => !rule.shadow),
          KEYS,
        ) ?? empty(`No key was throttled ${period}.`),
      ),
      others.length > 0 &&
        card("Other rules", table(["Rule", ">Admitted", ">Throttled", ">Of its traffic"], others)),
    ];
    return [
      gaps(usage.coverage),
      h("div.tiles", tiles),
      usage.rules.length > 0
        ? traffic
        : h(
            "section.card",
            empty(
              `No request has matched a rule ${period}.`,
              "Traffic shows here within two seconds. To send some:",
              "allot load --service SERVICE --rate 200 --duration 1m tenant=NAME",
            ),
          ),
      active.length > 0 && card("Emergency overrides", overrideTable(active)),
    ];
  },
};
