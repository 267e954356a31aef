//! Repeating a failed test with other wardens, in a clean environment, over sealed messages.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use nix::unistd::User;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Warden, unconfirmed};
use crate::adapters::crew::Crew;
use crate::adapters::disturbance;
use crate::adapters::exchange::Gather;
use crate::adapters::seal::Seal;
use crate::adapters::warden_link::{FromWarden, ToWarden};
use crate::pure::addressing::Tuning;
use crate::pure::confirm::{Case, Conclusion, Docket, Hearing, Member};
use crate::pure::draining::{Conviction, Ruling};
use crate::pure::port::{LinkState, Node, Port};
use crate::pure::round::{Offers, assign_ends, ends_needed};
use crate::pure::session::{Context, Envelope, Session};
use crate::pure::text::host_list;

/// An all-gather among the docket's wardens, by way of their probes.
struct Court<'a> {
    warden: &'a Warden,
    docket: &'a Docket,
    me: usize,
    seal: Seal,
    session: Session,
}

impl Gather for Court<'_> {
    fn position(&self) -> Option<usize> {
        Some(self.me)
    }

    fn gather<T: Serialize + DeserializeOwned>(&mut self, own: &T) -> Result<Vec<T>> {
        let Warden { probe, config, deadline, .. } = self.warden;
        // Evidence that was held back may be about a fault that has since been repaired.
        let deadline = (Instant::now() + config.timeout / 3).min(*deadline);
        let own = self.session.wrap(postcard::to_stdvec(own)?);
        probe.send(&FromWarden::Contribution(self.seal.seal(&postcard::to_stdvec(&own)?)?), deadline)?;
        let gathered = probe.receive(deadline).ok().filter(|_| Instant::now() <= deadline);
        let Some(ToWarden::Gathered(sealed)) = gathered else {
            bail!("the other wardens' messages did not come in time")
        };

        let open = |(index, (sealed, member)): (usize, (&Vec<u8>, &Member))| -> Result<Envelope> {
            if index == self.me {
                return Ok(own.clone());
            }
            ensure!(!sealed.is_empty(), "the warden of {} took no part", member.name);
            let opened = self.seal.open(sealed).and_then(|bytes| Ok(postcard::from_bytes(&bytes)?));
            opened.with_context(|| format!("the message from {} is not authentic", member.name))
        };
        let envelopes =
            sealed.iter().zip(&self.docket.members).enumerate().map(open).collect::<Result<_>>()?;
        let bodies = self.session.unwrap_all(envelopes).map_err(|why| anyhow!(why))?;
        bodies.iter().map(|body| Ok(postcard::from_bytes(body)?)).collect()
    }
}

impl Warden {
    /// Rules on the cases about this node. As a witness it only takes part.
    pub(super) fn confirm(&self, docket: &Docket) -> Vec<(u8, Ruling)> {
        let Some(me) = docket.position(&self.arguments.node).filter(|_| docket.is_sound()) else {
            return Vec::new();
        };
        let hearing = self.hear(docket, me);
        let rule = |case: &Case| match &hearing {
            Ok(hearing) => self.rule(hearing, case),
            Err(error) => unconfirmed(anyhow!("{error:#}")),
        };
        docket
            .cases
            .iter()
            .filter(|case| case.subject.node == me)
            .map(|case| (case.rail, rule(case)))
            .collect()
    }

    fn rule(&self, hearing: &Hearing, case: &Case) -> Ruling {
        let (fault, doubt) = match hearing.conclude(case) {
            Conclusion::Cleared => return Ruling::Cleared,
            Conclusion::Unconfirmed(why) => return Ruling::Unconfirmed(why),
            Conclusion::Confirmed { fault, doubt } => (fault, doubt),
        };
        let partners =
            match host_list(case.partners.iter().map(|partner| hearing.nodes[partner.node].name.as_str())) {
                none if none.is_empty() => "itself".into(),
                names => names,
            };
        let port = case.subject.of(&hearing.nodes);
        let evidence = format!("{}; confirmed with {partners}", fault.describe());
        self.act(&Conviction {
            rail: case.rail,
            label: fault.label(),
            port: port.id.clone(),
            evidence,
            doubt,
        })
    }

    fn hear(&self, docket: &Docket, me: usize) -> Result<Hearing> {
        let ports = self.ports_for(docket, me)?;
        let devices: Vec<_> = docket.members[me].ports.iter().map(|id| id.device.as_str()).collect();
        let verbs_nodes = self.sysfs.verbs_nodes(&devices);
        let links = docket.links();
        // The other ports are opened with no ends, just to show which subnets they are on.
        let mut ends: BTreeMap<_, _> = (0..ports.len()).map(|port| (port, 0)).collect();
        ends.extend(ends_needed(&links, me));

        let mut court = self.open_court(docket, me)?;
        let leaf = self.scontrol().leaf_switch(&self.arguments.node)?;
        let mut crew = self.clean_crew(ports)?;
        let (leaves, offers): (Vec<_>, Vec<Offers>) =
            court.gather(&(leaf, crew.open(&ends)))?.into_iter().unzip();
        let (transcript, disturbance) = disturbance::watch(self.arguments.uid, &verbs_nodes, || {
            crew.run_round(&mut court, &links, &offers)
        });
        let transcript = transcript?;
        drop(crew);
        let disturbances = court.gather(&disturbance)?;

        let nodes = docket.members.iter().zip(leaves).zip(offers).map(|((member, leaf), offers)| Node {
            name: member.name.clone(),
            leaf,
            ports: offers.into_values().map(|offer| offer.port).collect(),
        });
        let outcomes = assign_ends(&links).into_iter().map(|ends| transcript.outcome(ends));
        Ok(Hearing {
            nodes: nodes.collect(),
            disturbances,
            outcomes: links.into_iter().zip(outcomes).collect(),
            one_fabric: self.config.drain.one_fabric,
        })
    }

    /// The docket's ports in its order, and then the node's others.
    fn ports_for(&self, docket: &Docket, me: usize) -> Result<Vec<Port>> {
        let wanted = &docket.members[me].ports;
        let mut ports = self.inventory()?;
        ports.retain(|port| port.state != LinkState::Missing);
        ports.sort_by_key(|port| wanted.iter().position(|id| *id == port.id).unwrap_or(usize::MAX));
        ensure!(ports.iter().map(|port| &port.id).take(wanted.len()).eq(wanted), "no such port");
        Ok(ports)
    }

    fn open_court<'a>(&'a self, docket: &'a Docket, me: usize) -> Result<Court<'a>> {
        let seal = Seal::new(&self.config.warden)?;
        let cluster = self.scontrol().cluster_name()?;
        let context =
            Context { cluster, job: self.arguments.job, step: self.arguments.step, docket: docket.clone() };
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)?;
        Ok(Court { warden: self, docket, me, seal, session: Session::new(context, me, nonce) })
    }

    /// Workers under the service account, with the site's settings and none of the job's.
    fn clean_crew(&self, ports: Vec<Port>) -> Result<Crew> {
        let name = &self.config.warden.account;
        let account = User::from_name(name)?
            .with_context(|| format!("there is no account `{name}`; `make install` adds it"))?;
        ensure!(
            ![0, self.arguments.uid].contains(&account.uid.as_raw()),
            "the account `{name}` is root or the job's user"
        );
        setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY)
            .context("cannot lift the memlock limit")?;
        let mut tuning = Tuning::of_site(&self.config.traffic);
        tuning.give_up_after *= 2;
        Ok(Crew::new(ports, tuning, Some(account), self.config.timeout / 3))
    }
}
