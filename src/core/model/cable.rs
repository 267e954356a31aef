//! What a technician needs to find a link: the port's own addresses, and the cable that was last seen in it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

impl PortIdentity {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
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

fn ago(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s ago"),
        120..7200 => format!("{} min ago", seconds / 60),
        7200..172_800 => format!("{} h ago", seconds / 3600),
        _ => format!("{} days ago", seconds / 86_400),
    }
}
