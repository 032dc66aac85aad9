use std::fs::File;
use std::net::TcpListener;
use std::sync::Mutex;

/// Below the range from which systems pick the ports of outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const BLOCK: u16 = 16;

/// The first of up to 16 consecutive loopback ports, which no test of any process gets while this one runs.
pub fn free_ports() -> u16 {
    free_port_range(BLOCK)
}

/// The same, for any number of them.
pub fn free_port_range(count: u16) -> u16 {
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let directory =
        std::env::temp_dir().join(format!("allot-test-ports-{}", rustix::process::getuid().as_raw()));
    std::fs::create_dir_all(&directory).unwrap();
    for first in PORTS.step_by(BLOCK.into()) {
        let blocks = (first..first + count).step_by(BLOCK.into());
        let claims: Vec<_> =
            blocks.map(|block| File::create(directory.join(block.to_string())).unwrap()).collect();
        if claims.iter().all(|claim| claim.try_lock().is_ok())
            && (first..first + count).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        {
            CLAIMS.lock().unwrap().extend(claims);
            return first;
        }
    }
    panic!("no free ports");
}
