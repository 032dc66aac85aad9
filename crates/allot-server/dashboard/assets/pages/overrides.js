import { overrides } from "../api.js";
import { card, empty, heading, overrideTable } from "../widgets.js";

const ENDED_SHOWN = 50;

/** @type {Page} */
export default {
  title: "Overrides",
  head: () =>
    heading(
      "Emergency overrides",
      "They outrank every other limit, and end by themselves, even on an edge that is cut off.",
    ),
  async body() {
    const all = (await overrides({ include_ended: true })).reverse();
    const active = all.filter((override) => override.state === "STATE_ACTIVE");
    const ended = all.filter((override) => override.state !== "STATE_ACTIVE").slice(0, ENDED_SHOWN);
    const none = empty(
      "No override is active.",
      "To give one tenant twice its limits for half an hour:",
      "allot override set --all-rules --multiply 2 --key tenant=NAME --ttl 30m --reason TEXT",
    );
    return [
      card("Active", active.length > 0 ? overrideTable(active) : none),
      ended.length > 0 && card("Ended", overrideTable(ended)),
    ];
  },
};
