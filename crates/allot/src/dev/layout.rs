//! Which processes `allot dev` starts, with their names and ports.

use std::net::SocketAddr;

/// In each region, and in the coordinator.
pub const NODES: u16 = 3;

/// gRPC, then HTTP.
pub type Ports = [SocketAddr; 2];

pub struct Place {
    pub name: String,
    pub ports: Ports,
}

pub struct Region {
    pub name: String,
    pub nodes: Vec<Place>,
    pub edges: Vec<Place>,
}

pub struct Layout {
    pub regions: Vec<Region>,
    /// None for a single region.
    pub coordinators: Vec<Place>,
}

fn yaml_list(nodes: &[Place]) -> String {
    format!("[{}]", nodes.iter().map(|node| node.ports[0].to_string()).collect::<Vec<_>>().join(", "))
}

impl Layout {
    /// The first region has the same ports however many there are, so that the commands' defaults reach it.
    pub fn new(regions: u16, edges: u16, ports: &[Ports]) -> Self {
        let mut ports = ports.iter();
        let mut places = |prefix: String, count: u16| -> Vec<Place> {
            let place =
                |(number, ports): (u16, &Ports)| Place { name: format!("{prefix}-{number}"), ports: *ports };
            (1..=count).zip(&mut ports).map(place).collect()
        };
        let region = |number| {
            let name = format!("r{number}");
            let prefix = if regions > 1 { format!("{name}-") } else { String::new() };
            Region {
                nodes: places(format!("{prefix}node"), NODES),
                edges: places(format!("{prefix}edge"), edges),
                name,
            }
        };
        Self {
            regions: (1..=regions).map(region).collect(),
            coordinators: places("coordinator".into(), NODES),
        }
    }

    /// Lines for the files of a region's nodes.
    pub fn settings_of(&self, region: &Region) -> String {
        match &self.coordinators[..] {
            [] => format!("region: {}\n", region.name),
            coordinators => format!("region: {}\ncoordinators: {}\n", region.name, yaml_list(coordinators)),
        }
    }

    pub fn coordinator_settings(&self) -> String {
        let region = |region: &Region| format!("    {}: {}\n", region.name, yaml_list(&region.nodes));
        let regions: String = self.regions.iter().map(region).collect();
        format!("coordinator:\n  bake_time: 0s\n  regions:\n{regions}heartbeat: 200ms\n")
    }
}
