//! A node's `cables.json`: what was at the other end of each port's cable while its link was up.

use serde::{Deserialize, Serialize};

use super::cable::{Cable, PortCable, PortIdentity};
use super::port::Port;

pub const SCHEMA: u32 = 1;

/// In each method, `present` is every port of the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CableRecords {
    schema: u32,
    ports: Vec<Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    device: String,
    port: u8,
    pci: Option<String>,
    identity: Option<PortIdentity>,
    cable: Option<Cable>,
    /// When the far end was last asked for, in seconds since 1970.
    asked: u64,
    link: LinkAge,
    answered: bool,
    /// The transceiver has been tried since then.
    transceiver_read: bool,
}

/// Nobody can move a cable without changing one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkAge {
    pub boot: String,
    pub drops: u64,
}

/// What the other end of a cable says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct FarEnd {
    pub name: Option<String>,
    pub id: String,
    pub port: String,
}

/// What the node's end of a cable says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transceiver {
    pub serial: Option<String>,
    pub rx_power_dbm: Option<f32>,
}

impl Default for CableRecords {
    fn default() -> Self {
        Self { schema: SCHEMA, ports: Vec::new() }
    }
}

impl Transceiver {
    /// The members' serial numbers, joined with `+`, and the least of their powers.
    pub fn of_bond(members: &[Self]) -> Self {
        let serials: Option<Vec<_>> = members.iter().map(|member| member.serial.as_deref()).collect();
        let rx_power_dbm = members.iter().filter_map(|member| member.rx_power_dbm).reduce(f32::min);
        Self { serial: serials.map(|serials| serials.join("+")), rx_power_dbm }
    }
}

impl FarEnd {
    fn to_cable(&self) -> Cable {
        let Self { name, id, port } = self.clone();
        Cable { switch: name, switch_id: Some(id), switch_port: Some(port), ..Cable::default() }.cleaned()
    }
}

fn lead_to_one_port(one: &Cable, other: &Cable) -> bool {
    (&one.switch_id, &one.switch_port) == (&other.switch_id, &other.switch_port)
}

impl CableRecords {
    /// Ports are found by slot, since names can swap at boot. The name only tells apart devices in one slot.
    fn index_of(&self, present: &[Port], port: &Port) -> Option<usize> {
        let is_of_another = |record: &Record| {
            present.iter().any(|other| {
                other.slot() == port.slot() && other.id != port.id && other.id.device == record.device
            })
        };
        self.ports.iter().position(|record| {
            (record.pci.as_deref().unwrap_or(&record.device), record.port) == port.slot()
                && !is_of_another(record)
        })
    }

    fn record_of(&self, present: &[Port], port: &Port) -> Option<&Record> {
        self.index_of(present, port).map(|index| &self.ports[index])
    }

    /// `identity` is as the port shows it now. A link that is down has no LID, so the record supplies that.
    pub fn look_up(
        &self,
        present: &[Port],
        port: &Port,
        mut identity: PortIdentity,
        link: Option<&LinkAge>,
    ) -> PortCable {
        let record = self.record_of(present, port);
        if let Some(earlier) = record.and_then(|record| record.identity.as_ref())
            && earlier.guid == identity.guid
        {
            identity.lid = identity.lid.or(earlier.lid);
        }
        PortCable {
            identity: identity.cleaned(),
            cable: record.and_then(|record| record.cable.as_ref()).map(Cable::cleaned),
            is_current: record.is_some_and(|record| record.answered && Some(&record.link) == link),
        }
    }

    /// Whether the far end was last asked for at least `max_age` seconds ago, or the cable may have moved since. A
    /// query that had no answer counts too, since a switch reports each one that its M_Key forbids.
    pub fn is_due(&self, present: &[Port], port: &Port, link: &LinkAge, now: u64, max_age: u64) -> bool {
        self.record_of(present, port)
            .is_none_or(|record| record.link != *link || now.abs_diff(record.asked) >= max_age)
    }

    /// Whether this answer, or lack of one, differs from the last.
    pub fn is_news(&self, present: &[Port], port: &Port, far_end: Option<&FarEnd>) -> bool {
        let answered = self.record_of(present, port).filter(|record| record.answered);
        match (answered.and_then(|record| record.cable.as_ref()), far_end.map(FarEnd::to_cable)) {
            (Some(old), Some(new)) => !lead_to_one_port(old, &new) || old.switch != new.switch,
            (old, new) => old.is_some() != new.is_some(),
        }
    }

    /// With no answer, the port keeps the cable that it had.
    pub fn record_far_end(
        &mut self,
        present: &[Port],
        port: &Port,
        identity: &PortIdentity,
        (link, now): (LinkAge, u64),
        far_end: Option<&FarEnd>,
    ) {
        let old = self.index_of(present, port).and_then(|index| self.ports.remove(index).cable);
        let new = far_end.map(FarEnd::to_cable).filter(|cable| cable.switch_id.is_some());
        let answered = new.is_some();
        let new = new.map(|new| {
            let kept = old.clone().filter(|old| lead_to_one_port(old, &new)).unwrap_or_default();
            Cable { serial: kept.serial, rx_power_dbm: kept.rx_power_dbm, last_seen: now, ..new }
        });
        self.ports.push(Record {
            device: port.id.device.clone(),
            port: port.id.number,
            pci: port.pci.clone(),
            identity: identity.cleaned(),
            cable: new.or(old),
            asked: now,
            link,
            answered,
            transceiver_read: false,
        });
    }

    pub fn awaits_transceiver(&self, present: &[Port], port: &Port) -> bool {
        self.record_of(present, port).is_some_and(|record| !record.transceiver_read)
    }

    pub fn record_transceiver(&mut self, present: &[Port], port: &Port, read: Transceiver) {
        let Some(index) = self.index_of(present, port) else { return };
        let record = &mut self.ports[index];
        record.transceiver_read = true;
        let new =
            Cable { serial: read.serial, rx_power_dbm: read.rx_power_dbm, ..Cable::default() }.cleaned();
        if new == Cable::default() {
            return;
        }
        let cable = record.cable.get_or_insert_default();
        cable.serial = new.serial.or(cable.serial.take());
        cable.rx_power_dbm = new.rx_power_dbm;
        // A switch that has stopped answering was last seen when it answered.
        if cable.switch_id.is_none() {
            cable.last_seen = record.asked;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fabric::PortId;

    fn port(device: &str, slot: &str) -> Port {
        Port::new(PortId { device: device.into(), number: 1 }, Some(slot.into()))
    }

    fn link(drops: u64) -> LinkAge {
        LinkAge { boot: "boot".into(), drops }
    }

    fn leaf(name: &str) -> FarEnd {
        FarEnd { name: Some(name.into()), id: format!("id-{name}"), port: "18".into() }
    }

    fn identity(lid: Option<u16>) -> PortIdentity {
        PortIdentity { guid: Some("0x1".into()), lid, ..PortIdentity::default() }
    }

    /// `mlx5_0` was seen at the time 100.
    fn recorded() -> (CableRecords, Port) {
        let (mut records, port) = (CableRecords::default(), port("mlx5_0", "a"));
        records.record_far_end(&[], &port, &identity(Some(12)), (link(0), 100), Some(&leaf("leaf07")));
        records.record_transceiver(
            &[],
            &port,
            Transceiver { serial: Some("MT2231".into()), rx_power_dbm: None },
        );
        (records, port)
    }

    fn described(records: &CableRecords, port: &Port) -> (String, bool) {
        let found = records.look_up(&[], port, identity(None), Some(&link(1)));
        (found.cable.unwrap().describe(200), found.is_current)
    }

    #[test]
    fn a_failed_query_keeps_the_record_and_a_recabled_port_gets_a_new_one() {
        let (mut records, port) = recorded();
        let old = ("cable MT2231 to leaf07 port 18, last seen 100 s ago".to_owned(), false);
        assert_eq!(described(&records, &port), old);
        records.record_far_end(&[], &port, &identity(None), (link(1), 150), None);
        records.record_transceiver(&[], &port, Transceiver::default());
        assert_eq!(described(&records, &port), old);
        records.record_far_end(&[], &port, &identity(None), (link(1), 190), Some(&leaf("leaf08")));
        assert_eq!(described(&records, &port), ("cable to leaf08 port 18, last seen 10 s ago".into(), true));
    }

    #[test]
    fn a_switch_is_asked_again_only_after_a_drop_or_a_while_even_if_it_gave_no_answer() {
        let (mut records, port) = recorded();
        for _ in 0..2 {
            let is_due = |drops, now| records.is_due(&[], &port, &link(drops), now, 3600);
            assert_eq!([is_due(0, 3699), is_due(0, 3700), is_due(1, 101)], [false, true, true]);
            records.record_far_end(&[], &port, &identity(None), (link(0), 100), None);
        }
        assert!(!records.is_news(&[], &port, None) && records.is_news(&[], &port, Some(&leaf("leaf07"))));
    }

    #[test]
    fn a_record_stays_with_its_slot_and_supplies_the_lid_of_a_link_that_is_down() {
        let (records, own) = recorded();
        let look_up = |present: &[Port], port| records.look_up(present, &port, identity(None), None);
        assert_eq!(look_up(&[], port("mlx5_1", "a")).identity.unwrap().lid, Some(12));
        assert_eq!(look_up(&[], port("mlx5_0", "b")).cable, None);
        assert_eq!(look_up(&[own], port("smi0", "a")).cable, None);
    }
}
