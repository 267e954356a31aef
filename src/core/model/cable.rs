//! What a technician needs to find a link: the port's own addresses, and the cable that was last seen in it.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use crate::wording::shortened;

// With these lengths, a drain reason always has room for the switch and its port.
const MAX_NAME_CHARS: usize = 48;
const MAX_ID_CHARS: usize = 40;
const MAX_PORT_CHARS: usize = 32;
const MAX_SERIAL_CHARS: usize = 33;

/// The names by which the fabric and the node's other tools know a port. Fields that do not apply are null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortIdentity {
    /// The port's network interface, such as `ib3`.
    pub interface: Option<String>,
    /// An InfiniBand port's GUID, such as `0xa088c20300f1e2d4`.
    pub guid: Option<String>,
    /// An InfiniBand port's LID.
    pub lid: Option<u16>,
    /// An Ethernet port's MAC address.
    pub mac: Option<String>,
}

/// What the node recorded of a port's cable while the link was up. Fields that are unknown are null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cable {
    /// The name that the switch gives itself. Two switches may give the same name.
    pub switch: Option<String>,
    /// The switch's node GUID on InfiniBand, or its chassis ID on Ethernet.
    pub switch_id: Option<String>,
    /// The switch's port, such as `18` or `Ethernet1/18`.
    pub switch_port: Option<String>,
    /// The serial number of the cable, or of the transceiver at the node's end.
    pub serial: Option<String>,
    /// The optical power that the weakest lane received, in dBm. A copper cable has none.
    pub rx_power_dbm: Option<f32>,
    /// When this was last seen, in seconds since 1970.
    pub last_seen: u64,
}

/// What a node knows of one port's link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortCable {
    pub identity: Option<PortIdentity>,
    pub cable: Option<Cable>,
    /// The switch answered the latest query, and the link has not dropped since, so the cable cannot have moved.
    pub is_current: bool,
}

pub type PortCables = BTreeMap<PortId, PortCable>;

/// Makes one short word of a switch's or a cable's text. It has nothing that a terminal, a shell, a page or the parser
/// of drain reasons would act on.
fn word(text: Option<&String>, max_chars: usize) -> Option<String> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:+".contains(character);
    let pieces: Vec<_> =
        text?.split(|character| !is_plain(character)).filter(|piece| !piece.is_empty()).collect();
    Some(shortened(&pieces.join("_"), max_chars)).filter(|word| !word.is_empty())
}

impl PortIdentity {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Gives `None` unless there is an address by which the fabric knows the port.
    pub fn cleaned(&self) -> Option<Self> {
        let [interface, guid, mac] =
            [&self.interface, &self.guid, &self.mac].map(|text| word(text.as_ref(), MAX_PORT_CHARS));
        (guid.is_some() || mac.is_some()).then_some(Self { interface, guid, lid: self.lid, mac })
    }
}

impl PortCable {
    pub fn switch_id(&self) -> Option<&str> {
        self.cable.as_ref()?.switch_id.as_deref()
    }
}

/// Prints `ib3, GUID 0xa088c20300f1e2d4, LID 12`, or `eth3, MAC a0:88:c2:f1:e2:d4`.
impl fmt::Display for PortIdentity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.interface.clone(),
            self.guid.as_ref().map(|guid| format!("GUID {guid}")),
            self.lid.map(|lid| format!("LID {lid}")),
            self.mac.as_ref().map(|mac| format!("MAC {mac}")),
        ];
        out.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Cable {
    /// Whoever runs the switch, or made the cable, has chosen its texts.
    pub fn cleaned(&self) -> Self {
        Self {
            switch: word(self.switch.as_ref(), MAX_NAME_CHARS),
            switch_id: word(self.switch_id.as_ref(), MAX_ID_CHARS),
            switch_port: word(self.switch_port.as_ref(), MAX_PORT_CHARS),
            serial: word(self.serial.as_ref(), MAX_SERIAL_CHARS),
            ..*self
        }
    }

    /// The switch's name, or its ID if it has none.
    pub fn switch_name(&self) -> Option<&str> {
        self.switch.as_deref().or(self.switch_id.as_deref())
    }

    /// Gives `leaf07 port 18`.
    pub fn far_end(&self) -> Option<String> {
        let switch = self.switch_name()?;
        Some(self.switch_port.as_ref().map_or_else(|| switch.into(), |port| format!("{switch} port {port}")))
    }

    /// Gives `cable MT2231 to leaf07 port 18, -2.1 dBm, last seen 2 h ago`. `now` is in seconds since 1970.
    pub fn describe(&self, now: u64) -> String {
        let power = self.rx_power_dbm.map(|dbm| format!(", {dbm:.1} dBm")).unwrap_or_default();
        format!("{self}{power}, last seen {}", ago(now.saturating_sub(self.last_seen)))
    }
}

/// Prints `cable MT2231 to leaf07 port 18`.
impl fmt::Display for Cable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serial = self.serial.as_ref().map(|serial| format!(" {serial}")).unwrap_or_default();
        let far_end = self.far_end().map(|end| format!(" to {end}")).unwrap_or_default();
        write!(out, "cable{serial}{far_end}")
    }
}

/// Switches that give the same name, as new ones do, go by their IDs instead.
pub fn with_distinct_names<Key>(mut cables: BTreeMap<Key, Cable>) -> BTreeMap<Key, Cable> {
    let mut name_by_id = BTreeMap::new();
    for cable in cables.values_mut() {
        *cable = cable.cleaned();
        // A switch may have been renamed since some of the records.
        name_by_id.entry(cable.switch_id.clone()).or_insert_with(|| cable.switch.clone());
    }
    let mut uses: BTreeMap<_, usize> = BTreeMap::new();
    name_by_id.values().for_each(|name| *uses.entry(name).or_default() += 1);
    for cable in cables.values_mut() {
        cable.switch = Some(&name_by_id[&cable.switch_id]).filter(|name| uses[name] == 1).cloned().flatten();
    }
    cables
}

/// Gives `2 h ago`.
pub fn ago(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s ago"),
        120..7200 => format!("{} min ago", seconds / 60),
        7200..172_800 => format!("{} h ago", seconds / 3600),
        _ => format!("{} days ago", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cable_is_told_by_as_much_as_is_known() {
        let mut cable = Cable { serial: Some("MT2231".into()), last_seen: 1000, ..Cable::default() };
        assert_eq!(cable.describe(1005), "cable MT2231, last seen 5 s ago");
        (cable.switch_id, cable.switch_port) = (Some("0x07".into()), Some("18".into()));
        assert_eq!(cable.describe(0), "cable MT2231 to 0x07 port 18, last seen 0 s ago");
        (cable.switch, cable.rx_power_dbm) = (Some("leaf07".into()), Some(-2.14));
        assert_eq!(cable.describe(9000), "cable MT2231 to leaf07 port 18, -2.1 dBm, last seen 2 h ago");
    }

    #[test]
    fn a_switchs_text_becomes_one_short_plain_word() {
        let name = |text: &str| Cable { switch: Some(text.into()), ..Cable::default() }.cleaned().switch;
        assert_eq!(name("leaf-07.example.org").unwrap(), "leaf-07.example.org");
        assert_eq!(name(" a\n\x1b[2J<b>\"$(c)\u{202e}; (job 1) ").unwrap(), "a_2J_b_c_job_1");
        assert_eq!(name(&"x".repeat(5000)).unwrap().len(), MAX_NAME_CHARS);
        assert_eq!(name("\0\0 é"), None);
    }
}
