//! Learning where GPUDirect has worked on this node. No counter shows that, so the warden tries it.

use anyhow::Result;
use fabric_check_core::check::round::link_test::{LinkTest, Sampling, connections_needed};
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::model::link::Link;
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice, PortMemory};

use super::Warden;
use crate::sys::exchange::Communicator;
use crate::sys::node::boot_id;

impl Warden {
    /// By loopback, on those of the `claimed` pairs that the history has room for.
    pub(super) fn try_gpus(&self, claimed: &[(PortId, String)]) -> Result<()> {
        let ((machine, node), boot) = (self.read_node()?, boot_id());
        let mut lanes = node.gpus.pairs;
        lanes.retain(|lane| {
            let port = &node.ports[lane.port];
            claimed.iter().any(|(id, gpu)| *id == port.id && *gpu == lane.gpu)
                && machine.history.is_untried_gpu(&machine.present, port, &lane.gpu, &boot)
        });
        let trials = lanes.iter().enumerate().map(|(lane, it)| {
            let place =
                PortMemory::at(0, (it.port, MemoryKind::Gpu { pair: lane, choice: PathChoice::Preferred }));
            LinkTest::new(Link { from: place, to: place }, Sampling::None)
        });
        let trials: Vec<_> = trials.collect();

        let mut crew =
            self.clean_crew(&machine.layout, node.ports.clone(), &lanes, self.config.timeout / 5)?;
        let offers = [crew.open(&connections_needed(&trials, 0), Sampling::None)];
        let outcomes = crew.run_round(&mut Communicator::alone(), &trials, &offers)?.outcomes(&trials);
        self.state.update_history(|history| {
            // Whatever went wrong is recorded, so that it does not hold up every later check.
            for (lane, (_, outcome)) in lanes.iter().zip(outcomes) {
                history.remember_gpu(
                    &machine.present,
                    &node.ports[lane.port],
                    &lane.gpu,
                    outcome.is_ok(),
                    &boot,
                );
            }
        })
    }
}
