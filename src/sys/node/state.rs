//! A node's history, journal, baseline and record of cables, which only root writes and everyone reads.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_check_contract::timed::read_regular_file;
use fabric_check_core::inspect::baseline::Baseline;
use fabric_check_core::model::cable_records::{self, CableRecords};
use fabric_check_core::model::history::{self, History};
use fabric_check_core::model::versioned;
use fabric_check_core::warden::journal::{self, Event, Journal};
use nix::fcntl::{Flock, FlockArg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::state_path::{BASELINE, CABLES, HISTORY, JOURNAL, StatePath};
use crate::sys::os::files::{open_lock, publish, remove_drafts};

/// This is in memory, so it can still be written when the disk is full.
const SPARE_FOLDER: &str = "run/fabric-check";
/// Nothing ever writes to this file, so its time is that of the folder's first use.
const LOCK: &str = "lock";
/// The cables have a lock of their own, so that no step waits for them.
const CABLES_LOCK: &str = "cables.lock";
/// Another step's warden holds the lock only while it writes one small file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The folder that holds these files. A change that fails leaves its file as it was.
#[derive(Clone)]
pub struct StateFolder {
    path: StatePath,
    /// The journal here has the events that the real one could not take, until it can.
    spare: PathBuf,
}

impl StateFolder {
    pub fn under(root: &Path) -> Self {
        Self { path: StatePath::under(root), spare: root.join(SPARE_FOLDER) }
    }

    pub fn of_this_node() -> Self {
        Self::under(Path::new("/"))
    }

    fn spare(&self) -> Self {
        Self { path: StatePath::at(self.spare.clone()), spare: self.spare.clone() }
    }

    pub fn path(&self) -> &StatePath {
        &self.path
    }

    /// How long the node has been writing its files here.
    pub fn age(&self) -> Option<Duration> {
        fs::metadata(self.path.current().join(LOCK)).ok()?.modified().ok()?.elapsed().ok()
    }

    /// Gives the node's own folder, once that exists and has the files of any version up to 0.2.0.
    pub(super) fn prepare(&self) -> Result<PathBuf> {
        if self.path.has_files_to_move() {
            let _lock = lock(&self.path.common())?;
            // Another warden may have moved them meanwhile.
            if self.path.has_files_to_move() {
                self.path.move_old_files()?;
            }
        }
        self.path.create_own()?;
        Ok(self.path.own())
    }

    /// An unreadable history expects nothing, which can only make the check more lenient.
    pub fn history(&self) -> History {
        let history = self.read(HISTORY, history::SCHEMA).and_then(|parsed| parsed);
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
        Ok(with_new_events(self.own_journal()?, self.spare().own_journal().unwrap_or_default().events))
    }

    fn own_journal(&self) -> Result<Journal> {
        self.read(JOURNAL, journal::SCHEMA)
            .and_then(|parsed| parsed.context("it is damaged, and the next event will set it aside"))
            .with_context(|| format!("cannot read {}", self.path.current().join(JOURNAL).display()))
    }

    /// After an error, [`Self::journal`] still has the events until the node reboots.
    pub fn add_to_journal(&self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let spare = self.spare();
        let waiting = spare.own_journal().unwrap_or_default().events;
        let added = self.change_journal(|mut journal| {
            journal = with_new_events(journal, waiting.clone());
            events.iter().for_each(|event| journal.add(event.clone()));
            journal
        });
        if added.is_err() {
            let _ = spare.change_journal(|journal| with_new_events(journal, events));
        } else if !waiting.is_empty() {
            let _ = spare.change_journal(|mut journal| {
                journal.events.retain(|event| !waiting.contains(event));
                journal
            });
        }
        added
    }

    fn change_journal(&self, change: impl FnOnce(Journal) -> Journal) -> Result<()> {
        self.write(JOURNAL, || Ok(Some(change(self.read_to_change(JOURNAL, journal::SCHEMA)?))))
    }

    pub fn save_baseline(&self, baseline: &Baseline) -> Result<()> {
        self.write(BASELINE, || Ok(Some(baseline)))
    }

    pub fn cables(&self) -> CableRecords {
        self.read(CABLES, cable_records::SCHEMA).and_then(|parsed| parsed).unwrap_or_default()
    }

    /// Fails at once if another process is changing the records. `change` is given the function that saves them.
    pub fn change_cables(
        &self,
        change: impl FnOnce(CableRecords, &dyn Fn(&CableRecords) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let folder = self.prepare()?;
        let lock = Flock::lock(open_lock(&folder.join(CABLES_LOCK))?, FlockArg::LockExclusiveNonblock);
        let _lock = lock.map_err(|(_, errno)| errno)?;
        let path = folder.join(CABLES);
        remove_drafts(&path);
        let save = |records: &CableRecords| Ok(publish(&path, &serde_json::to_vec_pretty(records)?)?);
        change(self.read_to_change(CABLES, cable_records::SCHEMA)?, &save)
    }

    /// The outer error means that the file is unreadable or has a later schema, and the inner one that it is damaged.
    fn read<T: DeserializeOwned + Default>(&self, name: &str, schema: u32) -> Result<Result<T>> {
        let read = || read_regular_file(&self.path.current().join(name));
        // A warden may move the file between the look for its folder and the read.
        match read().or_else(|error| if error.kind() == ErrorKind::NotFound { read() } else { Err(error) }) {
            Ok((_, bytes)) => Ok(versioned::parse(&bytes, schema)?.map_err(Into::into)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound => Ok(Ok(T::default())),
                ErrorKind::InvalidInput | ErrorKind::FileTooLarge => Ok(Err(error.into())),
                _ => Err(error.into()),
            },
        }
    }

    /// A damaged file is set aside. A file of a later schema is an error, and stays as it is.
    fn read_to_change<T: DeserializeOwned + Default>(&self, name: &str, schema: u32) -> Result<T> {
        if let Ok(content) = self.read(name, schema)? {
            return Ok(content);
        }
        let path = self.path.own().join(name);
        fs::rename(&path, path.with_extension("damaged"))?;
        Ok(T::default())
    }

    /// `new_content` runs under the lock, and returns `None` to leave the file as it is.
    fn write<T: Serialize>(&self, name: &str, new_content: impl FnOnce() -> Result<Option<T>>) -> Result<()> {
        let path = self.path.own().join(name);
        let write = || {
            let _lock = lock(&self.prepare()?)?;
            remove_drafts(&path);
            if let Some(content) = new_content()? {
                publish(&path, &serde_json::to_vec_pretty(&content)?)?;
            }
            anyhow::Ok(())
        };
        // Without the node's name, the same error on many nodes takes one line.
        write().with_context(|| format!("cannot update {name} in {}", self.path.common().display()))
    }
}

/// The lock file is closed to users, since anyone who can open it can hold the lock.
fn lock(folder: &Path) -> Result<Flock<File>> {
    let mut file = open_lock(&folder.join(LOCK))?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        file = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => return Ok(lock),
            Err((file, _)) if Instant::now() < deadline => file,
            Err((_, errno)) => return Err(errno).context("another check holds its lock"),
        };
        thread::sleep(LOCK_RETRY_INTERVAL);
    }
}

fn with_new_events(mut journal: Journal, events: Vec<Event>) -> Journal {
    for event in events {
        if !journal.events.contains(&event) {
            journal.add(event);
        }
    }
    journal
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

    fn in_folder(folder: &Path) -> StateFolder {
        StateFolder { path: StatePath::at(folder.into()), spare: folder.join("spare") }
    }

    fn event(time: u64) -> Event {
        Event { time, job: 2, step: 3, user: 4, entry: JournalEntry::comment_cleared(), ports: Vec::new() }
    }

    fn remember(state: &StateFolder) -> Result<()> {
        state.update_history(|history| history.record_rails(&[port()], &[port().id]))
    }

    #[test]
    fn a_remembered_port_is_read_back() {
        let root = tempfile::tempdir().unwrap();
        let state = StateFolder::under(root.path());
        remember(&state).unwrap();
        assert!(state.history().inventory(vec![port()], &Default::default())[0].expected);
    }

    #[test]
    fn a_damaged_history_is_kept_aside_and_a_newer_one_is_left_alone() {
        for (content, kept_as) in [("{", "history.damaged"), (r#"{"schema":2,"ports":[]}"#, HISTORY)] {
            let folder = tempfile::tempdir().unwrap();
            let state = in_folder(folder.path());
            let path = folder.path().join(HISTORY);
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
        let state = in_folder(folder.path());
        let _held = lock(folder.path()).unwrap();
        assert!(format!("{:#}", remember(&state).unwrap_err()).contains("another check holds its lock"));
    }

    #[test]
    fn a_damaged_journal_is_kept_aside_a_draft_is_removed_and_a_newer_one_is_left_alone() {
        let events = vec![event(1)];
        let folder = tempfile::tempdir().unwrap();
        let state = in_folder(folder.path());
        let path = |name| folder.path().join(name);
        // Version 0.1.0 ends a draft's name in hexadecimal digits, and tempfile in any letters and digits.
        let drafts = ["journal.json.00ff00ff00ff00ff", "journal.json.x7GqLm"];
        for name in drafts.into_iter().chain([JOURNAL]) {
            fs::write(path(name), "{\"sche").unwrap();
        }
        assert!(format!("{:#}", state.journal().unwrap_err()).contains("it is damaged"));
        state.add_to_journal(events.clone()).unwrap();
        assert_eq!(state.journal().unwrap().events, events);
        assert!(path("journal.damaged").exists() && !drafts.into_iter().any(|name| path(name).exists()));

        fs::write(path(JOURNAL), "{\"schema\": 2}").unwrap();
        assert!(format!("{:#}", state.add_to_journal(events).unwrap_err()).contains("has schema 2"));
        assert_eq!(fs::read_to_string(path(JOURNAL)).unwrap(), "{\"schema\": 2}");
    }

    #[test]
    fn pipes_in_place_of_the_files_count_as_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let state = in_folder(folder.path());
        for name in [HISTORY, JOURNAL, "lock"] {
            nix::unistd::mkfifo(&folder.path().join(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
        }
        assert_eq!(state.history(), History::default());
        assert!(format!("{:#}", state.journal().unwrap_err()).contains("not a regular file"));
        remember(&state).and_then(|()| state.add_to_journal(vec![event(1)])).unwrap();
        assert!(state.history() != History::default() && state.journal().unwrap().events == [event(1)]);
    }

    #[test]
    fn an_event_that_the_journal_cannot_take_is_shown_and_moves_there_later() {
        let folder = tempfile::tempdir().unwrap();
        let state = in_folder(folder.path());
        state.add_to_journal(vec![event(1)]).unwrap();
        let held = lock(folder.path()).unwrap();
        assert!(state.add_to_journal(vec![event(2)]).is_err());
        assert_eq!(state.journal().unwrap().events, [1, 2].map(event));
        drop(held);
        state.add_to_journal(vec![event(3)]).unwrap();
        assert_eq!(state.own_journal().unwrap().events, [1, 2, 3].map(event));
        assert_eq!(state.spare().own_journal().unwrap().events, []);
    }
}
