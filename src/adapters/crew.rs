//! A node's workers, one process for each port, and the round that they run with other nodes' workers.
//!
//! Drivers run only in workers, so a crash or a stuck call costs one port's result.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::User;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::exchange::Gather;
use super::process;
use crate::pure::addressing::{Address, Tuning};
use crate::pure::port::{LinkState, Port, Trouble};
use crate::pure::round::{Answers, End, Link, Offer, Offers, Transcript, answer, assign_ends, handles};

/// A worker's orders. After `Open`, each has an entry for every end, and so has its answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Drops the ends of the last round and makes new ones. Answered with an `Offer`.
    Open {
        port: Port,
        tuning: Tuning,
        ends: usize,
    },
    Connect(Vec<Option<(Address, End)>>),
    Send(Vec<bool>),
    Attest,
}

struct Worker {
    process: Child,
    channel: Channel,
}

impl Worker {
    fn start(account: Option<&User>) -> std::io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        // Still this very program, should an upgrade have replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fabric-check").arg("worker").stdin(OwnedFd::from(far)).stdout(Stdio::null());
        if let Some(account) = account {
            command.uid(account.uid.as_raw()).gid(account.gid.as_raw()).env_clear();
        }
        process::tie_to_parent(&mut command, Signal::SIGKILL);
        Ok(Self { process: command.spawn()?, channel: Channel::new(near) })
    }

    fn cause_of_loss(&mut self, error: &std::io::Error) -> String {
        let hung = error.kind() == std::io::ErrorKind::TimedOut;
        match process::kill(&mut self.process) {
            Some(status) if !hung => format!("its worker died ({status})"),
            _ => "its worker is stuck".into(),
        }
    }
}

pub struct Crew {
    ports: Vec<Port>,
    tuning: Tuning,
    /// Workers run as this account if given, and else as this process does.
    account: Option<User>,
    /// How long a worker may take over one order.
    patience: Duration,
    workers: BTreeMap<usize, Result<Worker, String>>,
}

impl Crew {
    pub fn new(ports: Vec<Port>, tuning: Tuning, account: Option<User>, patience: Duration) -> Self {
        Self { ports, tuning, account, patience, workers: BTreeMap::new() }
    }

    /// Gives all the orders before it awaits any answer, so that ports work side by side.
    fn order<T: DeserializeOwned>(
        &mut self,
        orders: BTreeMap<usize, Order>,
    ) -> BTreeMap<usize, Result<T, String>> {
        let deadline = Instant::now() + self.patience;
        for (&port, order) in &orders {
            let start =
                || Worker::start(self.account.as_ref()).map_err(|error| format!("no worker: {error}"));
            if let Ok(worker) = self.workers.entry(port).or_insert_with(start) {
                // A failure here shows again, with its cause, when the answer is read.
                let _ = worker.channel.send(order, deadline);
            }
        }
        let ordered = self.workers.iter_mut().filter(|(port, _)| orders.contains_key(port));
        let answers = ordered.map(|(&port, slot)| {
            let answer = slot.as_mut().map_err(|lost| lost.clone()).and_then(|worker| {
                worker.channel.receive(deadline).map_err(|error| worker.cause_of_loss(&error))
            });
            if let Err(lost) = &answer {
                *slot = Err(lost.clone());
            }
            (port, answer)
        });
        answers.collect()
    }

    /// Reads the ports afresh and makes the given number of ends on each. Every port gets an offer,
    /// if only to say what went wrong.
    pub fn open(&mut self, ends: &BTreeMap<usize, usize>) -> Offers {
        let present = ends.iter().filter(|(port, _)| self.ports[**port].state != LinkState::Missing);
        let open = |(&port, &ends): (&usize, _)| {
            (port, Order::Open { port: self.ports[port].clone(), tuning: self.tuning.clone(), ends })
        };
        let mut answers = self.order::<Offer>(present.map(open).collect());
        let offer = |&index: &usize| match answers.remove(&index).transpose() {
            Ok(Some(offer)) => (index, offer),
            other => {
                let port =
                    Port { trouble: other.err().map(Trouble::Unfinished), ..self.ports[index].clone() };
                (index, Offer { port, address: None, ends: Vec::new() })
            }
        };
        ends.keys().map(offer).collect()
    }

    /// The three all-gathers that follow the offers. Every node calls this, with or without links of its own.
    pub fn run_round(
        &mut self,
        team: &mut impl Gather,
        links: &[Link],
        offers: &[Offers],
    ) -> Result<Transcript> {
        // For each port, each of its ends in order: whether it sends, and the end that it faces.
        let mut parts: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for [from, to] in assign_ends(links) {
            for (own, sends, peer) in [(from, true, to), (to, false, from)] {
                if Some(own.0.node) == team.position() && handles(offers, own).is_some() {
                    parts.entry(own.0.port).or_default().push((sends, peer));
                }
            }
        }
        let orders =
            |order: &dyn Fn(&[_]) -> Order| parts.iter().map(|(&port, ends)| (port, order(ends))).collect();

        let ready: Answers<_> = self.order(orders(&|ends| {
            let peers = ends.iter().map(|&(_, peer)| handles(offers, peer));
            Order::Connect(
                peers.map(|peer| peer.map(|(address, end)| (address.clone(), end.clone()))).collect(),
            )
        }));
        let ready = team.gather(&ready)?;

        let sent: Answers<_> = self.order(orders(&|ends| {
            Order::Send(
                ends.iter().map(|&(sends, peer)| sends && answer(&ready, peer) == Ok(&Ok(()))).collect(),
            )
        }));
        let sent = team.gather(&sent)?;

        let checked: Answers<_> = self.order(orders(&|_| Order::Attest));
        Ok(Transcript { checked: team.gather(&checked)?, ready, sent })
    }
}

impl Drop for Crew {
    /// The kernel frees a killed worker's queue pairs and memory before it can be reaped.
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        for worker in self.workers.values_mut().flatten() {
            let _ = worker.process.kill();
        }
        for worker in self.workers.values_mut().flatten() {
            process::wait_until(&mut worker.process, deadline);
        }
    }
}
