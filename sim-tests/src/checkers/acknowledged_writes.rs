//! No acknowledged write is lost. The operator keeps adding tenants during faults, and every node must end
//! up with each that it was told had been stored.

use super::finding;
use crate::world::World;

pub(super) fn check(world: &World, tenants: &[String]) -> Vec<String> {
    let mut violations = Vec::new();
    let coordinator = world.coordinator_state();
    for node in world
        .nodes()
        .iter()
        .filter(|node| coordinator.as_ref().is_none_or(|it| world.is_member(it, node.region)))
    {
        let Some(book) = node.inspect(|node| node.replica().catalog.book().clone()) else { continue };
        let lost = tenants.iter().filter(|tenant| !book.tenants().contains_key(tenant.as_str())).count();
        if lost > 0 {
            violations.push(finding(
                world,
                node,
                format_args!("{lost} of {} writes are gone", tenants.len()),
            ));
        }
    }
    violations
}
