use std::fs::File;
use std::net::TcpListener;
use std::sync::Mutex;

/// Below the range from which systems pick the ports of outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const BLOCK: u16 = 16;

/// The first of up to 16 consecutive loopback ports, which no test of any process gets while this one runs.
pub fn free_ports() -> u16 {
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let directory =
        std::env::temp_dir().join(format!("allot-test-ports-{}", rustix::process::getuid().as_raw()));
    std::fs::create_dir_all(&directory).unwrap();
    for first in PORTS.step_by(BLOCK.into()) {
        let claim = File::create(directory.join(first.to_string())).unwrap();
        if claim.try_lock().is_ok()
            && (first..first + BLOCK).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        {
            CLAIMS.lock().unwrap().push(claim);
            return first;
        }
    }
    panic!("no free ports");
}
