import { call } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { ago, badge, card, empty, heading, table } from "../widgets.js";

/** @param {NodeStatus} node */
function nodeRow({ id, address, role, error, version, term, applied_index, log_bytes, snapshot_bytes }) {
  if (error)
    return [String(id), address, [badge("bad", role), h("span.muted", ` ${error}`)], "", "", "", "", ""];
  const tone = role === "leader" ? "good" : role === "follower" ? "plain" : "warn";
  return [
    String(id),
    address,
    badge(tone, role),
    format.whole(term),
    format.whole(applied_index),
    format.bytes(log_bytes),
    format.bytes(snapshot_bytes),
    version,
  ];
}

/** @param {Edge} edge */
function edgeRow({ name, connected, heard_at, rules_current, health }) {
  const state = !connected
    ? badge("bad", "silent")
    : rules_current
      ? badge("good", "connected")
      : badge("warn", "rules behind");
  const counts = [health?.rule_decisions, health?.waited, health?.outage_decisions, health?.wallets];
  return [
    h("bdi", name),
    state,
    ago(heard_at),
    ...counts.map((count) => count !== undefined && format.whole(count)),
    health?.version,
  ];
}

/** @type {Page} */
export default {
  title: "Health",
  head: () => heading("Health", "The region's nodes, and the edges that lease from them."),
  async body() {
    const [cluster, { coverage, edges, connected_count, silent_count }] = await Promise.all([
      call("ClusterService/GetStatus"),
      call("UsageService/ListEdges"),
    ]);
    const none = coverage.stale
      ? empty("Only a leader knows the edges.", "Each edge's own /metrics says how it is doing meanwhile.")
      : empty("No edge is connected.", "Start one beside a service:", "allot edge --addr NODES");
    return [
      h(
        "div",
        cluster.leader === undefined &&
          h(
            "div.notice.bad",
            h("strong", "This node has no leader. "),
            "If no other has one, edges are deciding by each rule's on_outage until a majority of nodes can talk again.",
          ),
      ),
      card(
        "Nodes",
        table(
          ["Node", "Address", "Role", ">Term", ">Applied", ">Log", ">Snapshot", "Release"],
          cluster.nodes.map(nodeRow),
        ),
      ),
      card(
        [
          "Edges",
          !coverage.stale &&
            h(
              "span.muted",
              `${format.whole(connected_count)} connected, ${format.whole(silent_count)} silent`,
            ),
        ],
        edges.length > 0
          ? table(
              [
                "Edge",
                "State",
                "Heard",
                ">Rule decisions",
                ">Waited",
                ">Outage decisions",
                ">Wallets",
                "Release",
              ],
              edges.map(edgeRow),
            )
          : none,
        silent_count > 0 &&
          h("p.muted.note", "A silent edge was killed or is cut off. It is listed for an hour."),
      ),
    ];
  },
};
