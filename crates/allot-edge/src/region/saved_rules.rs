//! The edge's last rules, on disk, so that it can start during an outage.

use std::error::Error;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use allot_net::{Clock, run_blocking, watch};
use allot_proto::{DecodeError, v1};
use allot_rules::{Cursor, RuleBook, UpdatePage};
use prost::Message;

use crate::bounds::SAVE_RULES_EVERY;

pub const FILE_NAME: &str = "rules.bin";
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Ruleset {
    pub book: RuleBook,
    pub cursor: Cursor,
    pub region: String,
}

#[derive(prost::Message)]
struct Saved {
    #[prost(uint32, tag = "1")]
    format: u32,
    /// Overrides are saved with the time that they had left.
    #[prost(uint64, tag = "2")]
    saved_at_utc_ms: u64,
    #[prost(message, optional, tag = "3")]
    rules: Option<v1::RulesUpdate>,
}

/// Gives the cursor if the page completed its run.
pub fn apply_page(
    book: &mut RuleBook,
    page: v1::RulesUpdate,
    now_ms: u64,
) -> Result<Option<Cursor>, DecodeError> {
    Ok(book.apply_page(page.into_page(now_ms)?))
}

/// A file that cannot be read is only logged: the region has the rules.
pub async fn load(path: PathBuf) -> Option<Ruleset> {
    run_blocking(move || {
        read(&path).unwrap_or_else(|error| {
            tracing::warn!(?path, %error, "ignoring the saved rules");
            None
        })
    })
    .await
}

fn read(path: &Path) -> Result<Option<Ruleset>, Box<dyn Error>> {
    let saved = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => Saved::decode(&bytes?[..])?,
    };
    if saved.format != FORMAT {
        return Err(
            format!("they are in format {}, and this release reads format {FORMAT}", saved.format).into()
        );
    }
    let rules = saved.rules.ok_or("the file is cut short")?;
    let (mut book, region) = (RuleBook::default(), rules.region.clone());
    let cursor = apply_page(&mut book, rules, saved.saved_at_utc_ms)?.ok_or("the file is cut short")?;
    Ok(Some(Ruleset { book, cursor, region }))
}

/// `epoch_ms` turns monotonic time into the time by which the rules' overrides expire.
pub async fn keep_saving(
    path: PathBuf,
    mut in_force: watch::Receiver<Option<Ruleset>>,
    clock: Clock,
    epoch_ms: u64,
) {
    while in_force.changed().await.is_ok() {
        let Some(ruleset) = in_force.borrow_and_update().clone() else { continue };
        let (path, started, utc_ms) = (path.clone(), clock.now(), clock.utc_ms());
        run_blocking(move || {
            if let Err(error) = write(&path, &ruleset, epoch_ms.wrapping_add(started.as_millis() as u64), utc_ms) {
                tracing::warn!(?path, %error, "cannot save the rules; a restart during an outage would lack them");
            }
        })
        .await;
        // A large catalog that changes all the time gets a twentieth of a core at most.
        clock.sleep(SAVE_RULES_EVERY.max((clock.now() - started) * 20)).await;
    }
}

fn write(path: &Path, ruleset: &Ruleset, now_ms: u64, saved_at_utc_ms: u64) -> std::io::Result<()> {
    let page =
        UpdatePage { reset: true, updates: ruleset.book.items().collect(), cursor: Some(ruleset.cursor) };
    let rules = Some(v1::RulesUpdate::from_page(&page, &ruleset.region, now_ms));
    let dir = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&Saved { format: FORMAT, saved_at_utc_ms, rules }.encode_to_vec())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
