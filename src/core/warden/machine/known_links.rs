//! What a warden knows of its own links, and of the links of the other wardens in its last retest.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::action::PortStatus;
use crate::model::fabric::{LinkState, PortId};
use crate::warden::confirm::link_record::LinkRecord;
use crate::warden::confirm::link_witness::LinkStatus;
use crate::warden::confirm::members::Placement;
use crate::warden::confirm::{Closing, ConfirmPlan};

pub(super) struct Links {
    records: RefCell<BTreeMap<PortId, LinkRecord>>,
    pub comparison: Option<Comparison>,
}

/// The links of a retest's members.
pub(super) struct Comparison {
    /// This node's links, read before the retest began. So each witness was read while they were like this.
    pub own: Vec<LinkStatus>,
    pub began: Duration,
    pub me: usize,
    pub names: Vec<String>,
    pub closings: Vec<Closing>,
    /// The controller is asked once, and only if a link's fault is confirmed.
    pub placements: Option<Vec<Placement>>,
}

impl Comparison {
    pub fn new(
        plan: &ConfirmPlan,
        me: usize,
        (began, own): (Duration, Vec<LinkStatus>),
        closings: Vec<Closing>,
    ) -> Self {
        let names = plan.members.iter().map(|member| member.name.clone()).collect();
        Self { own, began, me, names, closings, placements: None }
    }
}

impl Links {
    pub fn starting_as(states: &BTreeMap<PortId, LinkState>) -> Self {
        let mut records = BTreeMap::<_, LinkRecord>::new();
        for (port, &state) in states {
            records.entry(port.clone()).or_default().add_reading(state, None, Duration::ZERO);
        }
        Self { records: records.into(), comparison: None }
    }

    pub fn add_reading(&self, port: &PortId, status: &PortStatus, now: Duration) -> LinkRecord {
        let mut records = self.records.borrow_mut();
        let record = records.entry(port.clone()).or_default();
        record.add_reading(status.state, status.link_drops, now);
        *record
    }

    pub fn record(&self, port: &PortId) -> LinkRecord {
        self.records.borrow().get(port).copied().unwrap_or_default()
    }
}
