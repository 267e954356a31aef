//! Repeating a failed test with other wardens, and ruling on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Warden, unconfirmed};
use crate::adapters::exchange::Gather;
use crate::adapters::{disturbance, this_node};
use crate::pure::confirm::{Case, Conclusion, Docket, GpuCase, GpuConclusion, Hearing, Member};
use crate::pure::draining::{Conviction, Matter, Ruling};
use crate::pure::gpu::{Gpus, Lane};
use crate::pure::port::{LinkState, Memory, Node, Place, Port};
use crate::pure::round::{Effort, Found, Offers, ends_needed, ports_offered};
use crate::pure::text::host_list;

/// The node as the docket counts it: the docket's ports in its order and then the others, and its lanes.
/// A user could otherwise name a pair that was never meant to work.
fn as_in_docket(node: Node, member: &Member) -> Result<(Vec<Port>, Vec<Lane>)> {
    let lane = |(port, gpu): &(usize, String)| {
        let is_it = |lane: &&Lane| lane.gpu == *gpu && node.ports[lane.port].id == member.ports[*port];
        let own = node.gpus.lanes.iter().find(is_it);
        Ok(Lane {
            port: *port,
            ..own.context("the node's own layout does not pair this GPU and port")?.clone()
        })
    };
    let lanes = member.lanes.iter().map(lane).collect::<Result<_>>()?;
    let (mut ports, wanted) = (node.ports, &member.ports);
    ports.retain(|port| port.state != LinkState::Missing);
    ports.sort_by_key(|port| wanted.iter().position(|id| *id == port.id).unwrap_or(usize::MAX));
    ensure!(ports.iter().map(|port| &port.id).take(wanted.len()).eq(wanted), "no such port");
    Ok((ports, lanes))
}

impl Warden {
    /// Rules on the cases about this node. As a witness it only takes part.
    pub(super) fn confirm(&self, docket: &Docket) -> Vec<(Matter, Ruling)> {
        let Some(me) = docket.position(&self.arguments.node).filter(|_| docket.is_sound()) else {
            return Vec::new();
        };
        let hearing = self.hear(docket, me);
        let rule = |by: &dyn Fn(&Hearing) -> Ruling| {
            hearing.as_ref().map_or_else(|error| unconfirmed(anyhow!("{error:#}")), by)
        };
        let of_ports = docket.cases.iter().filter(|case| case.subject.node == me);
        let of_ports = of_ports.map(|case| (Matter::rail(case.rail), rule(&|it| self.rule(it, case))));
        let of_gpus =
            docket.gpu_cases.iter().filter(|case| case.subject.seat.node == me).filter_map(|case| {
                let gpu = docket.gpu(case.subject)?;
                Some((
                    Matter { rail: case.rail, gpu: Some(gpu.into()) },
                    rule(&|it| self.rule_on_gpu(it, case, gpu)),
                ))
            });
        of_ports.chain(of_gpus).collect()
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
        let port = case.subject.of(&hearing.nodes).id.clone();
        let evidence = format!("{}; confirmed with {partners}", fault.describe());
        self.act(&Conviction { rail: case.rail, label: fault.label(), port, evidence, doubt })
    }

    fn rule_on_gpu(&self, hearing: &Hearing, case: &GpuCase, gpu: &str) -> Ruling {
        match hearing.conclude_gpu(case) {
            GpuConclusion::Cleared => Ruling::Cleared,
            GpuConclusion::Unconfirmed(why) => Ruling::Unconfirmed(why),
            GpuConclusion::Confirmed { evidence, doubt } => self.act(&Conviction {
                rail: case.rail,
                label: "GPUDirect",
                port: case.subject.seat.of(&hearing.nodes).id.clone(),
                evidence: format!("GPU {gpu}: {evidence}"),
                doubt: doubt.map(String::from),
            }),
        }
    }

    fn hear(&self, docket: &Docket, me: usize) -> Result<Hearing> {
        let (machine, node) = self.read_node()?;
        let (ports, lanes) = as_in_docket(node, &docket.members[me])?;
        let devices: Vec<_> = docket.members[me].ports.iter().map(|id| id.device.as_str()).collect();
        let watched =
            [self.sysfs.verbs_nodes(&devices), this_node::gpu_files(&machine.layout, &lanes)].concat();
        let trials = docket.trials();
        // The other ports are opened with no ends, just to show which subnets they are on.
        let mut ends: BTreeMap<_, _> = (0..ports.len()).map(|port| ((port, Memory::Host), 0)).collect();
        ends.extend(ends_needed(&trials, me));

        let mut court = self.open_court(docket, me)?;
        let leaf = self.scontrol().leaf_switch(&self.arguments.node)?;
        let mut crew = self.clean_crew(&machine.layout, ports, &lanes, self.config.timeout / 3)?;
        let (heard, disturbance) = disturbance::watch(self.arguments.uid, &watched, || {
            let own = ((leaf, lanes), crew.open(&ends, Effort::Sample));
            let (facts, offers): (Vec<_>, Vec<Offers>) = court.gather(&own)?.into_iter().unzip();
            let transcript = crew.run_round(&mut court, &trials, &offers)?;
            anyhow::Ok((facts, offers, transcript))
        });
        let (facts, offers, transcript) = heard?;
        drop(crew);
        let disturbances = court.gather(&disturbance)?;

        let nodes =
            docket.members.iter().zip(facts).zip(&offers).map(|((member, (leaf, lanes)), offers)| Node {
                name: member.name.clone(),
                leaf,
                ports: ports_offered(offers),
                gpus: Gpus { lanes, ..Gpus::default() },
                ..Node::default()
            });
        let access = offers.iter().enumerate().flat_map(|(node, offers)| {
            offers.iter().filter_map(move |(&station, offer)| match &offer.found {
                Found::Gpu(access) => Some((Place::at(node, station), access.clone())),
                Found::Port(_) => None,
            })
        });
        Ok(Hearing {
            nodes: nodes.collect(),
            access: access.collect(),
            disturbances,
            outcomes: transcript.outcomes(&trials),
            one_fabric: self.config.drain.one_fabric,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pure::model::{cluster, with_gpus};

    #[test]
    fn only_the_nodes_own_pairs_are_heard() {
        let node = with_gpus(cluster(1, 2)).remove(0);
        let member = |gpu: usize| Member {
            name: node.name.clone(),
            ports: vec![node.ports[1].id.clone()],
            lanes: vec![(0, node.gpus.lanes[gpu].gpu.clone())],
        };
        let (ports, lanes) = as_in_docket(node.clone(), &member(1)).unwrap();
        assert_eq!((&ports[lanes[0].port], ports.len()), (&node.ports[1], 2));
        assert!(as_in_docket(node.clone(), &member(0)).is_err());
    }
}
