//! A value that follows the files that it was read from.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Error;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 1 << 20;

type Parse<T> = fn(&[(&Path, &[u8])]) -> Result<T, Error>;

/// The files are small, and are compared by content when the value is used, at most once a second. That
/// needs no task, and works however they are replaced. While they are unusable, the last good value stays.
pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    /// As last seen, good or bad, so that a fault is reported once. `None` if they could not be read.
    contents: Option<Vec<Vec<u8>>>,
    checked: Instant,
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Error::new(path, "the file is larger than 1 MiB, so it is probably the wrong one")),
        Err(error) => Err(Error::new(path, error)),
    }
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>, Error> {
    paths.iter().map(|path| read(path)).collect()
}

fn parse_all<T>(parse: Parse<T>, paths: &[PathBuf], contents: &[Vec<u8>]) -> Result<Arc<T>, Error> {
    let files: Vec<_> = paths.iter().zip(contents).map(|(path, bytes)| (&**path, &**bytes)).collect();
    parse(&files).map(Arc::new)
}

impl<T> Reloading<T> {
    pub fn load(paths: Vec<PathBuf>, parse: Parse<T>) -> Result<Self, Error> {
        let contents = read_all(&paths)?;
        let value = parse_all(parse, &paths, &contents)?;
        Ok(Self {
            paths,
            parse,
            state: Mutex::new(State { value, contents: Some(contents), checked: Instant::now() }),
        })
    }

    pub fn current(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= CHECK_INTERVAL {
            state.checked = Instant::now();
            self.reload(&mut state);
        }
        state.value.clone()
    }

    fn reload(&self, state: &mut State<T>) {
        let contents = read_all(&self.paths);
        if contents.as_ref().ok() == state.contents.as_ref() {
            return;
        }
        state.contents = contents.as_ref().ok().cloned();
        match contents.and_then(|contents| parse_all(self.parse, &self.paths, &contents)) {
            Ok(value) => {
                state.value = value;
                tracing::info!(files = ?self.paths, "reloaded");
            }
            Err(error) => tracing::error!(%error, "cannot reload; going on with the earlier contents"),
        }
    }
}

/// Shows only the paths, since the contents are secret.
impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Reloading").field(&self.paths).finish()
    }
}
