//! The all-gather over PMI-2's socket protocol. libpmi2 is often not installed, and has no deadlines.

use std::collections::HashMap;
use std::env;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::backend::Backend;
use crate::sys::os::channel::{read_with_deadline, write_with_deadline};

/// A value holds at most 1024 characters, which is room for this many bytes in base64 and the mark.
const BYTES_PER_VALUE: usize = 750;
/// This mark ends a value that the next one continues.
const CONTINUED: char = '+';
/// `finalize` has its own timeout, since the exchange's deadline may already have passed.
const FINALIZE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Pmi2 {
    socket: UnixStream,
    deadline: Instant,
    /// The server gives this on the first use.
    membership: Option<Membership>,
}

#[derive(Clone, Copy)]
struct Membership {
    rank: usize,
    size: usize,
}

impl Pmi2 {
    pub fn new(socket: UnixStream, deadline: Instant) -> Self {
        Self { socket, deadline, membership: None }
    }

    fn read(&self, length: usize) -> Result<String> {
        let mut bytes = vec![0; length];
        read_with_deadline(&self.socket, &mut bytes, self.deadline)?;
        Ok(String::from_utf8(bytes)?)
    }

    /// In both directions, a message is its length in six characters and then `key=value;` pairs.
    fn call(&self, command: &str, arguments: &str) -> Result<HashMap<String, String>> {
        let exchange = || {
            let request = format!("cmd={command};{arguments}");
            write_with_deadline(
                &self.socket,
                format!("{:<6}{request}", request.len()).as_bytes(),
                self.deadline,
            )?;
            let reply_length = self.read(6)?.trim().parse()?;
            let reply = self.read(reply_length)?;
            let pairs = reply.split(';').filter_map(|pair| pair.split_once('='));
            let pairs: HashMap<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            ensure!(pairs.get("rc").is_some_and(|status| status == "0"), "the server answered {reply}");
            Ok(pairs)
        };
        exchange().with_context(|| format!("PMI-2 {command}"))
    }

    fn connect(&self) -> Result<Membership> {
        write_with_deadline(&self.socket, b"cmd=init pmi_version=2 pmi_subversion=0\n", self.deadline)?;
        let mut greeting = String::new();
        while !greeting.ends_with('\n') && greeting.len() < 256 {
            greeting += &self.read(1).context("PMI-2 init")?;
        }
        ensure!(greeting.contains("rc=0") && greeting.contains("pmi_version=2"), "no PMI-2 here: {greeting}");
        let job = env::var("PMI_JOBID").map(|job| format!("pmijobid={job};")).unwrap_or_default();
        let rank = env::var("PMI_RANK").context("PMI_RANK")?;
        let reply = self.call("fullinit", &format!("{job}pmirank={rank};threaded=FALSE;"))?;
        let number =
            |key| reply.get(key).and_then(|text| text.parse().ok()).context("PMI-2 gave no rank or size");
        Ok(Membership { rank: number("rank")?, size: number("size")? })
    }

    fn membership(&mut self) -> Result<Membership> {
        let membership = self.membership.map_or_else(|| self.connect(), Ok)?;
        Ok(*self.membership.insert(membership))
    }

    fn get(&self, key: &str, rank: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in 0.. {
            let reply = self.call("kvs-get", &format!("jobid=;srcid=-1;key={key}.{rank}.{part};"))?;
            let value = reply.get("value").with_context(|| format!("PMI-2 has nothing from task {rank}"))?;
            BASE64.decode_vec(value.trim_end_matches(CONTINUED), &mut bytes)?;
            if !value.ends_with(CONTINUED) {
                break;
            }
        }
        Ok(bytes)
    }
}

impl Backend for Pmi2 {
    fn rank(&mut self) -> Result<usize> {
        Ok(self.membership()?.rank)
    }

    fn all_gather(&mut self, key: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let Membership { rank, size } = self.membership()?;
        let parts = own.chunks(BYTES_PER_VALUE);
        let count = parts.len();
        for (part, bytes) in parts.enumerate() {
            let mut value = BASE64.encode(bytes);
            value.extend((part + 1 < count).then_some(CONTINUED));
            self.call("kvs-put", &format!("key={key}.{rank}.{part};value={value};"))?;
        }
        self.call("kvs-fence", "")?;
        (0..size).map(|rank| self.get(key, rank)).collect()
    }
}

impl Drop for Pmi2 {
    fn drop(&mut self) {
        self.deadline = Instant::now() + FINALIZE_TIMEOUT;
        if self.membership.is_some() {
            let _ = self.call("finalize", "");
        }
    }
}
