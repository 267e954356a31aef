//! Deadlines for reads that enter a driver or a network file system, either of which can be stuck.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::budget::Budget;

/// No file of settings or state comes near this size.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Runs the reads side by side. A read that takes too long gives `None`, and its thread is abandoned.
pub fn all_with_timeout<T, F>(timeout: Duration, reads: impl IntoIterator<Item = F>) -> Vec<Option<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Clone + Send + 'static,
{
    let start = |read: F| {
        let (sender, answer) = mpsc::channel();
        let task = move || _ = sender.send(read());
        // The job's limits may allow no more threads.
        if thread::Builder::new().stack_size(256 << 10).spawn(task.clone()).is_err() {
            task();
        }
        answer
    };
    let answers: Vec<_> = reads.into_iter().map(start).collect();
    let deadline = Instant::now() + timeout;
    let left = || deadline.saturating_duration_since(Instant::now());
    answers.iter().map(|answer| answer.recv_timeout(left()).ok()).collect()
}

pub fn with_timeout<T: Send + 'static>(
    timeout: Duration,
    read: impl FnOnce() -> T + Clone + Send + 'static,
) -> Option<T> {
    all_with_timeout(timeout, [read]).pop().flatten()
}

/// Does some work on files, and gives up if their file system does not answer.
pub fn on_file_system<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Clone + Send + 'static,
) -> io::Result<T> {
    with_timeout(Budget::FILE_SYSTEM_TIMEOUT, work)
        .unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::TimedOut, "the file system does not answer")))
}

/// Reads a whole file, and gives the metadata of the file that was read. A pipe or a device may never end, so anything
/// but a regular file is refused with [`io::ErrorKind::InvalidInput`].
pub fn read_regular_file(path: &Path) -> io::Result<(Metadata, Vec<u8>)> {
    let path = path.to_owned();
    on_file_system(move || read_up_to(&path, MAX_FILE_BYTES))
}

/// Reads the start of a regular file.
pub(crate) fn read_start(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let path = path.to_owned();
    on_file_system(move || {
        let mut bytes = Vec::new();
        if fs::metadata(&path)?.is_file() {
            File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    })
}

/// The caller supplies the deadline.
pub(crate) fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<(Metadata, Vec<u8>)> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    } else if metadata.len() > max_bytes {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    (&file).take(max_bytes).read_to_end(&mut bytes)?;
    Ok((file.metadata()?, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_read_costs_only_its_own_answer() {
        let reads = [3600, 0].map(|seconds| {
            move || {
                thread::sleep(Duration::from_secs(seconds));
                seconds
            }
        });
        assert_eq!(all_with_timeout(Duration::from_secs(1), reads), [None, Some(0)]);
    }

    #[test]
    fn a_device_and_a_huge_file_are_not_read() {
        let huge = tempfile::NamedTempFile::new().unwrap();
        huge.as_file().set_len(1 << 32).unwrap();
        let errors =
            [Path::new("/dev/zero"), huge.path()].map(|path| read_regular_file(path).unwrap_err().kind());
        assert_eq!(errors, [io::ErrorKind::InvalidInput, io::ErrorKind::FileTooLarge]);
    }
}
