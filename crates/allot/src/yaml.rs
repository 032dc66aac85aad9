//! Reading the small YAML files that configure a process.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

const MAX_BYTES: usize = 1 << 20;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| path.display().to_string())
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    ensure!(bytes.len() <= MAX_BYTES, "the file is larger than 1 MiB, so it is probably the wrong one");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "this is not UTF-8 text; save the file as UTF-8");
    ensure!(!text.trim().is_empty(), "the file is empty");
    let pasted =
        text.lines().position(|line| line.split('#').next().is_some_and(|code| code.contains('\u{a0}')));
    if let Some(index) = pasted {
        bail!("line {} has a no-break space, as text pasted from a page does; use a plain one", index + 1);
    }
    // A snippet of the file could put a secret that was pasted into it in a log.
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let line = error.location().and_then(|at| text.lines().nth((at.line() as usize).checked_sub(1)?));
        match line.and_then(|line| line.split_once(':')) {
            Some((key, _)) => anyhow!("{message}, at {:?}", key.trim()),
            None => anyhow!(message),
        }
    })
}
