//! `ListEdges`: who is connected, and who went silent.

use allot_lease::EdgeId;
use allot_proto::v1;
use tonic::Status;

use super::reading::Reading;
use crate::admin::timestamp;
use crate::bounds::MAX_LISTED_EDGES;

pub fn answer(reading: &Reading, _: v1::ListEdgesRequest) -> Result<v1::ListEdgesResponse, Status> {
    let (window, coverage) = reading.window(reading.now_ms, reading.now_ms);
    let status = |id: &EdgeId, name: &str, heard_ms| v1::EdgeStatus {
        id: format!("{:016x}", id.0),
        name: name.to_owned(),
        heard_at: Some(timestamp(heard_ms)),
        ..v1::EdgeStatus::default()
    };
    let mut edges: Vec<_> =
        reading.silent_edges(&window).map(|(id, edge)| status(id, &edge.name, edge.heard_ms)).collect();
    let (silent_count, cursor) = (edges.len() as u64, reading.catalog.cursor());
    edges.extend(reading.connected.iter().map(|(id, edge)| v1::EdgeStatus {
        connected: true,
        rules_current: edge.health.as_ref().and_then(|health| health.rules) == Some(cursor.into()),
        health: edge.health.clone(),
        ..status(id, &edge.name, edge.heard_ms)
    }));
    edges.sort_by(|one, other| (one.connected, &one.name).cmp(&(other.connected, &other.name)));
    edges.truncate(MAX_LISTED_EDGES);
    let connected_count = reading.connected.len() as u64;
    Ok(v1::ListEdgesResponse { coverage: Some(coverage), edges, connected_count, silent_count })
}
