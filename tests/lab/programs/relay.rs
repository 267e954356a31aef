//! Plays a job's user who relays, and tampers with, the messages between a real probe and its warden.
//!
//! usage: srun --fabric-check-probe lab-relay MODE
//!
//! The relay prints each reply of the warden that is not a contribution. Messages are a 32-bit length and then postcard.

use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

const RECORDING: &str = "/tmp/layer/recording";
/// The tags of `WardenRequest::Gathered` and `WardenReply::Contribution`.
const GATHERED: u8 = 0;
const CONTRIBUTION: u8 = 0;
/// `WardenRequest::CheckPort { port: rxe1:1, rail: 1, may_drain: true }`
const LINK_IS_DOWN: &[u8] = b"\x01\x04rxe1\x01\x01\x01";

fn receive(mut from: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    from.read_exact(&mut body)?;
    Ok(body)
}

fn send(mut to: impl Write, body: &[u8]) -> io::Result<()> {
    to.write_all(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes())?;
    to.write_all(body)
}

fn ask(warden: &UnixStream, request: &[u8]) -> io::Result<Vec<u8>> {
    // A warden that has given up may have sent its reply before it exited.
    let _ = send(warden, request);
    let reply = receive(warden)?;
    if reply[0] != CONTRIBUTION {
        println!("warden: {}", reply.escape_ascii());
    }
    Ok(reply)
}

fn filter(program: &str, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
    let mut child =
        Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().map(|mut stdin| stdin.write_all(input)).transpose()?;
    Ok(child.wait_with_output()?.stdout)
}

/// Makes each credential anew as this user, with its true content, which the test lets it read.
fn forge(gathered: &[u8]) -> io::Result<Vec<u8>> {
    let mut forged = gathered[..2].to_vec();
    let mut rest = &gathered[2..];
    // Credentials have 128 to 16,383 bytes, so each length takes two.
    while let [low, high, after @ ..] = rest {
        let (genuine, later) = after.split_at(usize::from(low & 0x7f) | usize::from(*high) << 7);
        let content = filter("/tmp/layer/unmunge", &["--metadata=/dev/null"], genuine)?;
        let credential = filter("munge", &["--restrict-uid=0"], &content)?;
        let [low, high, ..] = credential.len().to_le_bytes();
        forged.extend([low | 0x80, high << 1 | low >> 7]);
        forged.extend(credential);
        rest = later;
    }
    Ok(forged)
}

fn relay(warden: &UnixStream, mode: &str) -> io::Result<()> {
    let (probe, child_end) = UnixStream::pair()?;
    let script = "FABRIC_CHECK_WARDEN_FD=99 exec fabric-check probe --timeout=2m 99<&0 </dev/null >/dev/null";
    let mut child = Command::new("bash").args(["-c", script]).stdin(OwnedFd::from(child_end)).spawn()?;
    let is_suspect = env::var("SLURMD_NODENAME").is_ok_and(|node| node == "n2");
    let mut recording = Vec::new();
    let mut reply = Vec::new();
    let mut turn = 0;
    while let Ok(mut request) = receive(&probe) {
        send(&mut recording, &request)?;
        turn += usize::from(request[0] == GATHERED);
        match mode {
            _ if request[0] != GATHERED && is_suspect => {}
            "forge" if is_suspect && turn == 1 => request = forge(&request)?,
            "delay" if is_suspect && turn == 5 => thread::sleep(Duration::from_secs(11)),
            // The witnesses have sent "ready". The relay disconnects them, and repeats that message in their name.
            "abandon" if !is_suspect && turn >= 2 => {
                warden.shutdown(std::net::Shutdown::Both)?;
                send(&probe, &reply)?;
                continue;
            }
            _ => {}
        }
        // A warden that has given up exits at the message that came too late.
        let Ok(latest) = ask(warden, &request) else { break };
        reply = latest;
        send(&probe, &reply)?;
    }
    drop(probe);
    child.wait()?;
    fs::write(RECORDING, recording)
}

/// Each task sends a different malformed message. A warden that is still serving would answer the request that follows.
fn send_garbage(mut warden: &UnixStream) -> io::Result<()> {
    match env::var("SLURM_PROCID").as_deref() {
        Ok("0") => warden.write_all(&u32::MAX.to_le_bytes()),
        Ok("1") => send(warden, &[LINK_IS_DOWN, b"!"].concat()),
        // Task 2 sends a `ConfirmPlan` that claims 2^63 members, and the others repeat its tag without end.
        Ok("2") => send(warden, b"\x02\xff\xff\xff\xff\xff\xff\xff\xff\x7f"),
        _ => send(warden, &vec![2; 1 << 20]),
    }?;
    match ask(warden, LINK_IS_DOWN).map_err(|error| error.kind()) {
        Err(io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => println!("warden: hung up"),
        other => println!("warden: {other:?}"),
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let descriptor = env::var("FABRIC_CHECK_WARDEN_FD").ok().and_then(|number| number.parse().ok());
    // SAFETY: the plugin has left this socket to the task.
    let warden = unsafe { UnixStream::from_raw_fd(descriptor.ok_or(io::ErrorKind::NotFound)?) };
    warden.set_read_timeout(Some(Duration::from_secs(120)))?;
    match env::args().nth(1).unwrap_or_default().as_str() {
        "replay" => {
            let mut recording = fs::File::open(RECORDING)?;
            // A warden that has sent its outcomes exits at the next stray message.
            while receive(&mut recording).and_then(|request| ask(&warden, &request)).is_ok() {}
            Ok(())
        }
        "garbage" => send_garbage(&warden),
        "claim" => ask(&warden, LINK_IS_DOWN).map(drop),
        mode => relay(&warden, mode),
    }
}
