//! A cluster's status in words.

use allot_proto::v1::{ClusterStatus, NodeStatus};

use crate::output::{Clean, count, table};

pub fn describe(status: &ClusterStatus) -> String {
    let voters = status.nodes.iter().filter(|node| node.voter);
    let (all, answering) = (voters.clone().count(), voters.filter(|node| node.error.is_empty()).count());
    let leader = status.leader.map_or("there is no leader".to_owned(), |id| format!("node {id} leads"));
    let margin = match answering.checked_sub(all / 2 + 1) {
        None => "which is no majority: edges are deciding by on_outage".to_owned(),
        Some(0) => "and none can be lost".to_owned(),
        Some(spare) => format!("and {spare} can be lost"),
    };
    let header = ["NODE", "ADDRESS", "ROLE", "TERM", "APPLIED", "LOG", "SNAPSHOT", "VERSION"];
    let mut text = format!(
        "Region {}: {leader} in term {}. {answering} of {} answering, {margin}.\n\n{}",
        Clean(&status.region),
        status.term,
        count(all, "voter"),
        table(header, status.nodes.iter().map(|node| row(node, status.leader))),
    );
    for node in status.nodes.iter().filter(|node| !node.error.is_empty()) {
        text += &format!("\n\nNode {}: {}", node.id, Clean(&node.error));
    }
    text
}

fn row(node: &NodeStatus, leader: Option<u64>) -> [String; 8] {
    // A leader that has lost its majority goes on calling itself one.
    let doubt = if node.role == "leader" && leader != Some(node.id) { " (unconfirmed)" } else { "" };
    let known = |text: String| if node.error.is_empty() { text } else { "-".to_owned() };
    [
        node.id.to_string(),
        node.address.clone(),
        format!("{}{doubt}", node.role),
        known(node.term.to_string()),
        known(node.applied_index.to_string()),
        known(size(node.log_bytes)),
        known(size(node.snapshot_bytes)),
        known(node.version.clone()),
    ]
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_048_576 => format!("{} KiB", bytes.div_ceil(1024)),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_with_no_majority_is_not_shown_as_leading() {
        let node = NodeStatus { id: 3, role: "leader".into(), ..NodeStatus::default() };
        assert_eq!(
            [Some(3), None].map(|leader| row(&node, leader)[2].clone()),
            ["leader", "leader (unconfirmed)"]
        );
    }
}
