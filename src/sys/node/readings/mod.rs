//! Reading a node's condition. Whatever cannot be read is unknown.

mod cards;
mod dcb;
mod modules;
mod ports;
mod providers;
mod qos;

use std::path::Path;
use std::time::Duration;

use fabric_check_contract::config::Config;
use fabric_check_core::inspect::InspectInput;
use fabric_check_core::inspect::baseline::{Baseline, SCHEMA};
use fabric_check_core::inspect::facts::NodeReadings;
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::transport::addressing::TrafficSettings;

pub use self::cards::access_controls;
use self::modules::Modules;
pub use self::qos::ask_vendor_tools;
use super::rooted::Rooted;
use super::state::{self, BASELINE};
use crate::sys::os::clock::{unix_time, within};

const MAX_BASELINE: u64 = 1 << 20;

/// A node as [`super::hardware::describe`] gives it, with its condition.
#[derive(Clone)]
pub struct InspectData {
    pub hardware: Hardware,
    pub layout: Layout,
    pub readings: NodeReadings,
    config: Config,
    tuning: TrafficSettings,
}

impl InspectData {
    /// `config` is this node's. GID slots that are `pinned` are read wherever they lie in the table.
    pub fn take(
        root: &Path,
        hardware: Hardware,
        layout: Layout,
        config: &Config,
        tuning: TrafficSettings,
        pinned: &[u32],
    ) -> Self {
        let condition =
            read(&Rooted::at(root), &hardware, &layout, pinned, config.budget().card_read_timeout());
        let mut this = Self { hardware, layout, readings: condition, config: config.clone(), tuning };
        this.readings.acs = access_controls(root, &this.as_input().unread_bridges());
        this
    }

    pub fn as_input(&self) -> InspectInput<'_> {
        let Self { hardware, layout, readings: condition, config, tuning } = self;
        InspectInput { hardware, layout, readings: condition, config, traffic: tuning }
    }
}

fn read(
    root: &Rooted,
    hardware: &Hardware,
    layout: &Layout,
    pinned: &[u32],
    patience: Duration,
) -> NodeReadings {
    let modules = Modules::of(root);
    let port_reads = hardware.ports.iter().zip(&layout.ports).map(|(nic, placed)| {
        let (root, nic, role, pinned) = (root.clone(), nic.clone(), placed.role, pinned.to_vec());
        move || ports::read(&root, &nic, role, &pinned)
    });
    let gpu_reads = hardware.gpus.iter().map(|gpu| {
        let (root, gpu) = (root.clone(), gpu.clone());
        move || cards::gpu(&root, &gpu)
    });
    let (ports, gpus) = (within(patience, port_reads), within(patience, gpu_reads));
    let mut condition = NodeReadings {
        is_complete: ports.iter().all(Option::is_some) && gpus.iter().all(Option::is_some),
        ports: ports.into_iter().map(Option::unwrap_or_default).collect(),
        gpus: gpus.into_iter().map(Option::unwrap_or_default).collect(),
        modules: modules.shared_by(hardware),
        isolates_by_design: cards::isolates_by_design(root),
        gdrcopy: modules.gdrcopy(),
        baseline: saved_baseline(root),
        ..NodeReadings::default()
    };
    cards::survey_bus(root, hardware, &mut condition);
    ports::note_missing_files(root, hardware, &mut condition.ports);
    providers::find_all(root, &mut condition.ports);
    condition.now = counters_now(root, layout, &condition);
    condition
}

/// Of a later version's file, only the schema is kept.
fn saved_baseline(root: &Rooted) -> Option<Baseline> {
    let bytes = root.join(state::FOLDER).join(BASELINE).bytes(MAX_BASELINE).ok()?;
    serde_json::from_slice(&bytes).ok().or_else(|| {
        let schema = serde_json::from_slice::<serde_json::Value>(&bytes).ok()?.get("schema")?.as_u64()?;
        Some(Baseline { schema: schema.try_into().ok()?, ..Baseline::default() })
    })
}

fn counters_now(root: &Rooted, layout: &Layout, condition: &NodeReadings) -> Baseline {
    let of_ports =
        layout.ports.iter().zip(&condition.ports).map(|(port, facts)| (port.id.to_string(), &facts.card));
    let of_gpus = layout.gpus.iter().map(|gpu| gpu.pci.clone()).zip(&condition.gpus);
    Baseline {
        schema: SCHEMA,
        boot: root.join("proc/sys/kernel/random/boot_id").text().unwrap_or_default(),
        at: unix_time(),
        counters: of_ports.chain(of_gpus).map(|(owner, card)| (owner, card.counters.clone())).collect(),
    }
}
