import { ApiError, call } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, heading, itemLink, shareBar, stampText, table } from "../widgets.js";

/** The busiest buckets, which are asked whether they are global. */
const BUCKETS = 12;

/** @type {Record<string, "good" | "warn" | "bad" | "shadow">} */
const TONES = {
  active: "good",
  complete: "good",
  rolling: "shadow",
  joining: "warn",
  paused: "warn",
  away: "bad",
  halted: "bad",
};

/** @param {string} state */
const stateBadge = (state) => badge(TONES[format.word(state)] ?? "plain", format.word(state));

/** @param {string} duration As in `1.5s`. */
const span = (duration) => format.span(parseFloat(duration) * 1000);

/** @param {Rollout} rollout */
function rolloutRow({
  revision,
  state,
  stamp,
  change_count,
  first_change,
  wave,
  waves,
  bake_remaining,
  note,
  regions,
}) {
  const progress = regions.map(({ region, released, arrived }) => [
    arrived
      ? badge("good", `${region} has it`)
      : released
        ? badge("warn", `${region} on its way`)
        : badge("plain", `${region} waits`),
    " ",
  ]);
  return [
    String(revision),
    [first_change, change_count > 1 && h("span.muted", ` and ${format.whole(change_count - 1)} more`)],
    [
      stateBadge(state),
      ` wave ${wave} of ${waves}`,
      bake_remaining && `, next in ${span(bake_remaining)}`,
      note && h("p.muted", note),
    ],
    progress,
    stampText(stamp),
  ];
}

/** @param {Region} region */
const regionRow = ({ name, state, problem, heard_ago, wave, even_share, revision, revisions_behind }) => [
  name,
  [stateBadge(state), problem && h("span.muted", ` ${problem}`)],
  heard_ago ? `${span(heard_ago)} ago` : "never",
  String(wave),
  format.percent(even_share),
  [String(revision), revisions_behind > 0 && [" ", badge("warn", `${revisions_behind} behind`)]],
];

async function shareRows() {
  const { rules } = await call("UsageService/GetUsage", { top_keys: BUCKETS });
  const buckets = rules
    .filter((rule) => !rule.shadow)
    .flatMap(({ rule, keys }) => keys.map((usage) => ({ rule, ...usage })));
  const requests = (/** @type {BucketUsage} */ { counts }) => counts.admitted + counts.throttled;
  const named = buckets.filter(
    ({ key, overflow }) => !overflow && key.every((part) => part.value !== undefined),
  );
  const busiest = named.sort((one, other) => requests(other) - requests(one)).slice(0, BUCKETS);
  const answers = await Promise.allSettled(
    busiest.map(({ rule, key }) =>
      call("AdminService/GetBucket", {
        rule,
        key: Object.fromEntries(key.map((part) => [part.dimension, part.value])),
      }),
    ),
  );
  // A bucket whose rule has just been deleted is no longer of interest.
  const found = answers.flatMap((answer) => (answer.status === "fulfilled" ? [answer.value] : []));
  return found.flatMap(({ rule, key, enforced }) =>
    (enforced?.regions ?? []).map(({ region, problem, share, demand_per_second, throttling }, index) => [
      index === 0 && [itemLink("rule", rule), " ", format.keyText(Object.entries(key))],
      index === 0 && enforced && format.limit(enforced.limit.limit),
      [region, " ", problem ? badge("bad", "no answer") : throttling && badge("bad", "throttling")],
      !problem && `${format.short(demand_per_second)}/s`,
      !problem && shareBar(share),
    ]),
  );
}

/** @type {Page} */
export default {
  title: "Regions",
  head: () =>
    heading("Regions", "How changes reach the regions, and how global limits are divided among them."),
  async body() {
    const roster = await call("RegionService/ListRegions").catch((/** @type {Error} */ error) => error);
    if (roster instanceof ApiError && roster.status === 400) {
      return h(
        "section.card",
        empty(
          "This region has no coordinator.",
          "Changes take effect at once, and it has the whole of each global limit. To try several:",
          "allot dev --regions 3",
        ),
      );
    }
    const shares = await shareRows();
    const sharesCard = card(
      "Shares of global limits",
      shares.length > 0
        ? table(["Bucket", "Limit", "Region", ">Demand", ">Share"], shares)
        : empty(
            "None of this region's busiest buckets has a global limit.",
            "For any one bucket:",
            "allot bucket get RULE KEY=VALUE",
          ),
    );
    if (roster instanceof Error) {
      return [
        h(
          "div.notice.bad",
          h("strong", "The coordinator does not answer, so each region keeps its shares. "),
          roster.message,
        ),
        sharesCard,
      ];
    }
    const { rollouts } = await call("RegionService/ListRollouts");
    return [
      card(
        "Rollouts",
        rollouts.length > 0
          ? table(["Revision", "Changes", "State", "Regions", "Made"], rollouts.map(rolloutRow))
          : empty("No change has been rolled out yet."),
      ),
      sharesCard,
      card(
        "Regions",
        table(
          ["Region", "State", "Heard", ">Wave", ">Even share", ">Revision"],
          roster.regions.map(regionRow),
        ),
      ),
    ];
  },
};
