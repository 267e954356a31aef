//! Repeating a test with other wardens.

use std::collections::BTreeMap;

use anyhow::Result;
use fabric_check_core::check::round::link_test::{Sampling, connections_needed};
use fabric_check_core::model::drain::{DrainOutcome, FaultKey};
use fabric_check_core::model::layout::Role;
use fabric_check_core::model::port_ref::MemoryKind;
use fabric_check_core::warden::confirm::{ConfirmPlan, Confirmation, WardenHello};

use super::Warden;
use crate::sys::exchange::Gather;
use crate::sys::warden::disturbance;
use crate::sys::workers::gpus;

impl Warden {
    /// Rules on the cases about this node. As a witness it only takes part.
    pub(super) fn confirm(&self, docket: &ConfirmPlan) -> Vec<(FaultKey, DrainOutcome)> {
        let Some(me) = docket.position(&self.arguments.node) else { return Vec::new() };
        match self.hear(docket, me) {
            Ok(hearing) => hearing.act(docket, me, &self.controller(), &mut self.drainer.borrow_mut()),
            Err(error) => docket
                .suspects(me)
                .map(|it| (it.1, DrainOutcome::Unconfirmed(format!("{error:#}"))))
                .collect(),
        }
    }

    fn hear(&self, docket: &ConfirmPlan, me: usize) -> Result<Confirmation> {
        let (machine, mut node) = self.read_node()?;
        // The job may have selected any port, and a storage port may share a rail's subnet.
        let mut others = machine.inventory(&self.config);
        others.retain(|port| {
            let is_wanted = port.role == Role::Storage || docket.members[me].ports.contains(&port.id);
            is_wanted && node.ports.iter().all(|it| it.id != port.id)
        });
        node.ports.extend(others);
        let (bounds, all_lanes) = (node.speed_limits, node.gpus.pairs.clone());
        let (ports, lanes) = docket.members[me].arrange(node)?;
        // Any NIC or GPU can take a share of the port's PCIe path.
        let (ids, near): (Vec<_>, _) = if !docket.measures_speed() {
            (docket.members[me].ports.iter().collect(), &lanes)
        } else {
            (machine.present.iter().map(|port| &port.id).collect(), &all_lanes)
        };
        let devices: Vec<_> = ids.iter().map(|id| id.device.as_str()).collect();
        let watched = [self.sysfs.device_files(&devices), gpus::gpu_files(&machine.layout, near)].concat();
        let trials = docket.tests();
        // The other ports are opened with no ends, just to show which subnets they are on.
        let mut ends: BTreeMap<_, _> = (0..ports.len()).map(|port| ((port, MemoryKind::Host), 0)).collect();
        ends.extend(connections_needed(&trials, me));
        let effort = if !docket.measures_speed() { Sampling::Concurrent } else { Sampling::Alone };

        let mut court = self.open_court(docket, me)?;
        let mut crew = self.clean_crew(&machine.layout, ports, &lanes, self.config.timeout / 3)?;
        let (heard, disturbance) = disturbance::watch(self.arguments.uid, &watched, || {
            let own = WardenHello {
                job: self.arguments.job,
                pairs: lanes,
                speed_limits: bounds,
                offers: crew.open(&ends, effort),
            };
            let depositions = court.gather(&own)?;
            let offers: Vec<_> = depositions.iter().map(|it| it.offers.clone()).collect();
            anyhow::Ok((crew.run_round(&mut court, &trials, &offers)?, depositions))
        });
        let (transcript, depositions) = heard?;
        drop(crew);
        let disturbances = court.gather(&disturbance)?;
        Ok(Confirmation::of(docket, &depositions, &transcript, disturbances, &self.config.drain))
    }
}
