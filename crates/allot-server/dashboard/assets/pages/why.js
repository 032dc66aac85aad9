import { call } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import {
  badge,
  card,
  chosenTime,
  empty,
  field,
  fieldTime,
  form,
  gaps,
  heading,
  href,
  keyTable,
  link,
  timeField,
} from "../widgets.js";

/** @param {Episode} episode */
function episodeCard({ rule, shadow, shared, usage, began_at, explanation: [title, ...details] }) {
  const kind = shadow
    ? badge("shadow", "in shadow")
    : shared
      ? badge("warn", "shared limit")
      : badge("bad", "throttled");
  const then = href("item", { kind: "rule", name: rule, at: fieldTime(usage.last_throttled_at ?? began_at) });
  return h(
    "section.card.episode",
    h("h2", h("span", title), kind),
    h(
      "ul",
      details.map((line) => h("li", line)),
    ),
    link(then, "See the rule as it was then"),
  );
}

/** @type {Page} */
export default {
  title: "Why",
  head: (query) => [
    heading("Why was I throttled?", "Looks at the last hour, or at five minutes on each side of a time."),
    form(
      "Look up",
      field("Who", {
        type: "search",
        name: "key",
        placeholder: "tenant=contoso",
        value: query.get("key") ?? "",
        spellcheck: "false",
      }),
      timeField("Around", query),
    ),
  ],
  async body(query) {
    const key = query.get("key")?.trim();
    if (!key) {
      const { rules } = await call("UsageService/GetUsage", { window: "3600s", top_keys: 20 });
      const throttled = keyTable(
        rules.filter((rule) => !rule.shadow),
        20,
      );
      return card(
        "Throttled in the last hour",
        throttled ??
          empty(
            "Nobody.",
            "Type a tenant's name above, or any dimension and its value, such as ip=192.0.2.7.",
          ),
      );
    }
    const answer = await call("UsageService/Why", { key: format.parseKey(key), at: chosenTime(query) });
    const more = answer.episode_count - answer.episodes.length;
    return [
      h(
        `div.notice.verdict.${answer.throttled > 0 ? "bad" : answer.episodes.length > 0 ? "warn" : "good"}`,
        answer.summary,
      ),
      gaps(answer.coverage),
      answer.episodes.map(episodeCard),
      more > 0 &&
        h("p.muted", `And ${format.count(more, "more episode")}. Pick a time to narrow the search.`),
    ];
  },
};
