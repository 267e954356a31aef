//! Repeating a test with other wardens.

use std::collections::BTreeMap;

use anyhow::{Error, Result};

use super::Warden;
use crate::adapters::exchange::Gather;
use crate::adapters::warden::disturbance;
use crate::adapters::workers::gpus;
use crate::pure::confirm::{Deposition, Docket, Hearing};
use crate::pure::node::place::Memory;
use crate::pure::round::{Effort, ends_needed};
use crate::pure::topology::Role;
use crate::pure::warden::draining::{Matter, Ruling};

impl Warden {
    /// Rules on the cases about this node. As a witness it only takes part.
    pub(super) fn confirm(&self, docket: &Docket) -> Vec<(Matter, Ruling)> {
        let Some(me) = docket.position(&self.arguments.node) else { return Vec::new() };
        match self.hear(docket, me) {
            Ok(hearing) => hearing.rule(docket, me, &self.controller(), &mut self.drainer.borrow_mut()),
            Err(error) => {
                docket.subjects(me).map(|it| (it.1, Ruling::Unconfirmed(format!("{error:#}")))).collect()
            }
        }
    }

    fn hear(&self, docket: &Docket, me: usize) -> Result<Hearing> {
        let (machine, mut node) = self.read_node()?;
        // The job may have selected any port, and a storage port may share a rail's subnet.
        let mut others = machine.inventory(&self.config);
        others.retain(|port| {
            let is_wanted = port.role == Role::Storage || docket.members[me].ports.contains(&port.id);
            is_wanted && node.ports.iter().all(|it| it.id != port.id)
        });
        node.ports.extend(others);
        let (bounds, all_lanes) = (node.bounds, node.gpus.lanes.clone());
        let (ports, lanes) = docket.members[me].arrange(node).map_err(Error::msg)?;
        // Any NIC or GPU can take a share of the port's PCIe path.
        let (ids, near): (Vec<_>, _) = if docket.pace_cases.is_empty() {
            (docket.members[me].ports.iter().collect(), &lanes)
        } else {
            (machine.present.iter().map(|port| &port.id).collect(), &all_lanes)
        };
        let devices: Vec<_> = ids.iter().map(|id| id.device.as_str()).collect();
        let watched = [self.sysfs.device_files(&devices), gpus::gpu_files(&machine.layout, near)].concat();
        let trials = docket.trials();
        // The other ports are opened with no ends, just to show which subnets they are on.
        let mut ends: BTreeMap<_, _> = (0..ports.len()).map(|port| ((port, Memory::Host), 0)).collect();
        ends.extend(ends_needed(&trials, me));
        let effort = if docket.pace_cases.is_empty() { Effort::Sample } else { Effort::Alone };

        let mut court = self.open_court(docket, me)?;
        let mut crew = self.clean_crew(&machine.layout, ports, &lanes, self.config.timeout / 3)?;
        let (heard, disturbance) = disturbance::watch(self.arguments.uid, &watched, || {
            let own = Deposition { job: self.arguments.job, lanes, bounds, offers: crew.open(&ends, effort) };
            let depositions = court.gather(&own)?;
            let offers: Vec<_> = depositions.iter().map(|it| it.offers.clone()).collect();
            anyhow::Ok((crew.run_round(&mut court, &trials, &offers)?, depositions))
        });
        let (transcript, depositions) = heard?;
        drop(crew);
        let disturbances = court.gather(&disturbance)?;
        Ok(Hearing::of(docket, &depositions, &transcript, disturbances, &self.config.drain))
    }
}
