//! A node's history, journal and baseline, which only root writes and everyone reads.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_check_core::inspect::baseline::Baseline;
use fabric_check_core::model::history::{self, History};
use fabric_check_core::model::versioned;
use fabric_check_core::warden::journal::{self, Event, Journal};
use nix::fcntl::{Flock, FlockArg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::os::files::publish;

pub const FOLDER: &str = "/var/lib/fabric-check";
pub const BASELINE: &str = "baseline.json";
const HISTORY: &str = "history.json";
const JOURNAL: &str = "journal.json";
/// For another step's warden to finish writing.
const PATIENCE: Duration = Duration::from_secs(1);

/// A change that fails leaves its file as it was.
pub struct State(PathBuf);

impl State {
    pub fn under(root: &Path) -> Self {
        Self(root.join(FOLDER.trim_start_matches('/')))
    }

    pub fn of_this_node() -> Self {
        Self(FOLDER.into())
    }

    /// An unreadable history expects nothing, which can only make the check more lenient.
    pub fn history(&self) -> History {
        let history = self.read(HISTORY, history::SCHEMA).and_then(|it| Ok(it?));
        history.inspect_err(|error| tracing::debug!("no history: {error}")).unwrap_or_default()
    }

    pub fn update_history(&self, change: impl FnOnce(&mut History)) -> Result<()> {
        self.write(HISTORY, || {
            let before: History = self.read_to_change(HISTORY, history::SCHEMA)?;
            let mut after = before.clone();
            change(&mut after);
            Ok((after != before).then_some(after))
        })
    }

    pub fn journal(&self) -> Result<Journal> {
        let journal = self.read(JOURNAL, journal::SCHEMA);
        let journal =
            journal.and_then(|it| it.context("it is damaged, and the next event will set it aside"));
        journal.with_context(|| format!("cannot read {}", self.0.join(JOURNAL).display()))
    }

    pub fn add_to_journal(&self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        self.write(JOURNAL, || {
            let mut journal: Journal = self.read_to_change(JOURNAL, journal::SCHEMA)?;
            events.into_iter().for_each(|event| journal.add(event));
            Ok(Some(journal))
        })
    }

    pub fn save_baseline(&self, baseline: &Baseline) -> Result<()> {
        self.write(BASELINE, || Ok(Some(baseline)))
    }

    /// The inner error is for a file that is damaged.
    fn read<T: DeserializeOwned + Default>(&self, name: &str, schema: u32) -> Result<serde_json::Result<T>> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ok(T::default())),
            bytes => Ok(versioned::parse(&bytes?, schema)?),
        }
    }

    /// A damaged file is set aside. One of a later schema is an error, and stays as it is.
    fn read_to_change<T: DeserializeOwned + Default>(&self, name: &str, schema: u32) -> Result<T> {
        let path = self.0.join(name);
        let set_aside = |_| fs::rename(&path, path.with_extension("damaged")).map(|()| T::default());
        Ok(self.read(name, schema)?.or_else(set_aside)?)
    }

    /// Calls `content` under the lock. `None` is no change.
    fn write<T: Serialize>(&self, name: &str, content: impl FnOnce() -> Result<Option<T>>) -> Result<()> {
        let path = self.0.join(name);
        let write = || {
            if !self.0.exists() {
                fs::create_dir_all(&self.0)?;
                fs::set_permissions(&self.0, Permissions::from_mode(0o755))?;
            }
            let _lock = self.lock()?;
            self.remove_drafts(name);
            content()?.map_or(Ok(()), |it| anyhow::Ok(publish(&path, &serde_json::to_vec_pretty(&it)?)?))
        };
        write().with_context(|| format!("cannot update {}", path.display()))
    }

    /// Closed to users, who could otherwise hold it.
    fn lock(&self) -> Result<Flock<File>> {
        let mut file = File::options().append(true).create(true).mode(0o600).open(self.0.join("lock"))?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            file = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
                Ok(lock) => return Ok(lock),
                Err((file, _)) if Instant::now() < deadline => file,
                Err((_, errno)) => return Err(errno).context("another warden holds its lock"),
            };
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// A crash in the middle of writing leaves one.
    fn remove_drafts(&self, name: &str) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for draft in entries.filter(|it| it.file_name().to_string_lossy().starts_with(&format!("{name}."))) {
            let _ = fs::remove_file(draft.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_core::model::fabric::PortId;
    use fabric_check_core::model::port::Port;
    use fabric_check_core::warden::journal::JournalEntry;

    use super::*;

    fn port() -> Port {
        Port::new(PortId { device: "mlx5_0".into(), number: 1 }, None)
    }

    fn remember(state: &State) -> Result<()> {
        state.update_history(|it| it.remember(&[port()], &[port().id]))
    }

    #[test]
    fn a_remembered_port_is_read_back() {
        let root = tempfile::tempdir().unwrap();
        let state = State::under(root.path());
        remember(&state).unwrap();
        assert!(state.history().inventory(vec![port()], &Default::default())[0].expected);
    }

    #[test]
    fn a_damaged_history_is_kept_aside_and_a_newer_one_is_left_alone() {
        for (content, kept_as) in [("{", "history.damaged"), (r#"{"schema":2,"ports":[]}"#, HISTORY)] {
            let folder = tempfile::tempdir().unwrap();
            let (state, path) = (State(folder.path().into()), folder.path().join(HISTORY));
            fs::write(&path, content).unwrap();
            assert_eq!(state.history(), History::default());
            assert_eq!(remember(&state).is_err(), kept_as == HISTORY);
            assert_eq!(state.history() == History::default(), kept_as == HISTORY);
            assert_eq!(fs::read_to_string(folder.path().join(kept_as)).unwrap(), content);
        }
    }

    #[test]
    fn a_change_that_cannot_get_the_lock_is_an_error_and_not_lost_in_silence() {
        let folder = tempfile::tempdir().unwrap();
        let state = State(folder.path().into());
        let _held = state.lock().unwrap();
        assert!(format!("{:#}", remember(&state).unwrap_err()).contains("another warden holds its lock"));
    }

    #[test]
    fn a_damaged_journal_is_kept_aside_a_draft_is_removed_and_a_newer_one_is_left_alone() {
        let entry = JournalEntry::of_a_cleared_comment();
        let events = vec![Event { time: 1, job: 2, step: 3, user: 4, entry, ports: Vec::new() }];
        let folder = tempfile::tempdir().unwrap();
        let (state, path) = (State(folder.path().into()), |name| folder.path().join(name));
        [JOURNAL, "journal.json.00ff"].into_iter().for_each(|name| fs::write(path(name), "{\"sche").unwrap());
        assert!(format!("{:#}", state.journal().unwrap_err()).contains("it is damaged"));
        state.add_to_journal(events.clone()).unwrap();
        assert_eq!(state.journal().unwrap().events, events);
        assert!(path("journal.damaged").exists() && !path("journal.json.00ff").exists());

        fs::write(path(JOURNAL), "{\"schema\": 2}").unwrap();
        assert!(format!("{:#}", state.add_to_journal(events).unwrap_err()).contains("has schema 2"));
        assert_eq!(fs::read_to_string(path(JOURNAL)).unwrap(), "{\"schema\": 2}");
    }
}
