//! An identity that outlives the process, so that a restarted edge takes back its shares of `closed` rules.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::path::Path;

use allot_lease::seeded_hasher;

const FILE_NAME: &str = "identity";

/// Held for as long as the edge runs: the lock is the proof that the last process with this identity has ended.
pub struct Identity {
    pub id: u64,
    _lock: File,
}

/// Fails if another edge is using the directory.
pub fn claim(dir: &Path, name: &str) -> io::Result<Identity> {
    std::fs::create_dir_all(dir)?;
    let mut file = File::options().read(true).append(true).create(true).open(dir.join(FILE_NAME))?;
    file.try_lock()?;
    let mut text = String::new();
    if file.read_to_string(&mut text)? == 0 {
        text = format!("{:016x}\n", allot_net::random_u64());
        file.write_all(text.as_bytes())?;
    }
    // With the name, so that machines cloned from one image still differ.
    Ok(Identity { id: seeded_hasher(0).hash_one((text, name)), _lock: file })
}

#[cfg(test)]
mod tests {
    use super::claim;

    #[test]
    fn one_edge_at_a_time_has_a_directorys_identity() {
        let dir = tempfile::tempdir().unwrap();
        let first = claim(dir.path(), "a").unwrap();
        assert!(claim(dir.path(), "a").is_err());
        let id = first.id;
        drop(first);
        assert_eq!(claim(dir.path(), "a").unwrap().id, id);
        assert_ne!(claim(dir.path(), "b").unwrap().id, id);
    }
}
