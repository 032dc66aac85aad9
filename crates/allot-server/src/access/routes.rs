//! The one table of routes and the roles that may use them.

use super::Role::{self, Admin, Edge, OnCall, Owner, Peer, Viewer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Anyone who can connect. The route must give nothing away.
    Public,
    /// Callers that have at least one of these.
    Roles(&'static [Role]),
}

use Audience::{Public, Roles};

const READERS: Audience = Roles(&[Viewer, Owner, OnCall, Admin]);
/// For what a node asks another in its own name.
const READERS_AND_PEERS: Audience = Roles(&[Viewer, Owner, OnCall, Admin, Peer]);
/// The handler also checks that an owner changes only the rules of its own services.
const RULE_WRITERS: Audience = Roles(&[Owner, Admin]);
const RESPONDERS: Audience = Roles(&[OnCall, Admin]);
const ADMINS: Audience = Roles(&[Admin]);
/// A follower relays an edge's stream in its own name.
const EDGES: Audience = Roles(&[Edge, Peer]);
const PEERS: Audience = Roles(&[Peer]);

/// What a path gets that has no row, so that a forgotten one is never open.
pub const UNLISTED: Audience = ADMINS;

/// A path that ends in `*` stands for all that begin with it.
const ROUTES: &[(&str, Audience)] = &[
    ("/allot.peer.v1.PeerService/*", PEERS),
    ("/allot.link.v1.LinkService/*", PEERS),
    ("/allot.v1.RegionService/ListRegions", READERS),
    ("/allot.v1.RegionService/AddRegion", ADMINS),
    ("/allot.v1.RegionService/EvictRegions", ADMINS),
    ("/allot.v1.RegionService/ListRollouts", READERS),
    ("/allot.v1.RegionService/ControlRollout", ADMINS),
    ("/allot.v1.LeaseService/Lease", EDGES),
    ("/allot.v1.LeaseService/Acquire", EDGES),
    ("/allot.v1.AdminService/Apply", RULE_WRITERS),
    ("/allot.v1.AdminService/Promote", RULE_WRITERS),
    ("/allot.v1.AdminService/Rollback", RULE_WRITERS),
    ("/allot.v1.AdminService/Delete", RULE_WRITERS),
    ("/allot.v1.AdminService/SetTenant", ADMINS),
    ("/allot.v1.AdminService/GetTenant", READERS),
    ("/allot.v1.AdminService/GetRevision", READERS),
    ("/allot.v1.AdminService/GetItem", READERS),
    ("/allot.v1.AdminService/GetVersion", READERS),
    ("/allot.v1.AdminService/ListItems", READERS),
    ("/allot.v1.AdminService/GetHistory", READERS),
    ("/allot.v1.AdminService/SetOverride", RESPONDERS),
    ("/allot.v1.AdminService/ExtendOverride", RESPONDERS),
    ("/allot.v1.AdminService/ClearOverride", RESPONDERS),
    ("/allot.v1.AdminService/ListOverrides", READERS),
    ("/allot.v1.AdminService/GetBucket", READERS),
    ("/allot.v1.AdminService/ResetBucket", RESPONDERS),
    ("/allot.v1.ClusterService/GetStatus", READERS_AND_PEERS),
    ("/allot.v1.ClusterService/AddNode", ADMINS),
    ("/allot.v1.ClusterService/RemoveNode", ADMINS),
    ("/allot.v1.ClusterService/TransferLeader", ADMINS),
    ("/allot.v1.ClusterService/Backup", ADMINS),
    ("/allot.v1.UsageService/GetUsage", READERS_AND_PEERS),
    ("/allot.v1.UsageService/Why", READERS_AND_PEERS),
    ("/allot.v1.UsageService/ListEdges", READERS_AND_PEERS),
    ("/grpc.reflection.v1.ServerReflection/*", Roles(&Role::ALL)),
    ("/grpc.reflection.v1alpha.ServerReflection/*", Roles(&Role::ALL)),
    ("/grpc.health.v1.Health/*", Public),
    ("/healthz", Public),
    ("/readyz", Public),
    ("/", Public),
    ("/assets/*", Public),
    ("/openapi.json", Public),
    ("/metrics", READERS),
    // Each call passes the gate again, as its gRPC method.
    ("/api/*", Roles(&Role::ALL)),
];

pub fn audience(path: &str) -> Option<Audience> {
    let matches =
        |pattern: &str| pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix));
    ROUTES.iter().find(|(pattern, _)| matches(pattern)).map(|&(_, audience)| audience)
}
