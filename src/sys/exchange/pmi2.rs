//! The all-gather over PMI-2's wire protocol. libpmi2 is often not installed, and has no deadlines.

use std::collections::HashMap;
use std::env;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::Backend;
use crate::sys::os::channel::{read_by, write_by};

/// A value holds 1024 characters at most, which is this many bytes and a mark.
const BYTES_IN_A_VALUE: usize = 750;
/// Ends every value that another one continues.
const CONTINUED: char = '+';

pub struct Pmi2 {
    socket: UnixStream,
    deadline: Instant,
    /// Rank and size, once connected.
    place: Option<(usize, usize)>,
}

impl Pmi2 {
    pub fn new(socket: UnixStream, deadline: Instant) -> Self {
        Self { socket, deadline, place: None }
    }

    fn read(&self, length: usize) -> Result<String> {
        let mut bytes = vec![0; length];
        read_by(&self.socket, &mut bytes, self.deadline)?;
        Ok(String::from_utf8(bytes)?)
    }

    /// Each way, a message is its length in six characters and then `key=value;` pairs.
    fn call(&self, command: &str, arguments: &str) -> Result<HashMap<String, String>> {
        let exchange = || {
            let request = format!("cmd={command};{arguments}");
            write_by(&self.socket, format!("{:<6}{request}", request.len()).as_bytes(), self.deadline)?;
            let reply = self.read(self.read(6)?.trim().parse()?)?;
            let pairs = reply.split(';').filter_map(|pair| pair.split_once('='));
            let pairs: HashMap<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            ensure!(pairs.get("rc").is_some_and(|status| status == "0"), "the server said {reply}");
            Ok(pairs)
        };
        exchange().with_context(|| format!("PMI-2 {command}"))
    }

    fn connect(&self) -> Result<(usize, usize)> {
        write_by(&self.socket, b"cmd=init pmi_version=2 pmi_subversion=0\n", self.deadline)?;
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
        Ok((number("rank")?, number("size")?))
    }

    fn place(&mut self) -> Result<(usize, usize)> {
        let place = self.place.map_or_else(|| self.connect(), Ok)?;
        Ok(*self.place.insert(place))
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
        Ok(self.place()?.0)
    }

    fn all_gather(&mut self, key: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = self.place()?;
        let parts = own.chunks(BYTES_IN_A_VALUE);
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
        self.deadline = Instant::now() + Duration::from_secs(1);
        if self.place.is_some() {
            let _ = self.call("finalize", "");
        }
    }
}
