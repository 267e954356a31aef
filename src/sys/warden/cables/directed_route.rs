//! Asks the node at the other end of an InfiniBand cable who it is. The queries go one hop by directed route, so they
//! need no subnet manager, and they only read.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_check_core::inspect::far_end;
use fabric_check_core::model::cable_records::FarEnd;
use fabric_check_core::model::fabric::PortId;

use crate::sys::warden::umad::bindings::*;
use crate::sys::warden::umad::{Agent, Datagram};

const PERMISSIVE_LID: u16 = 0xffff;

/// `timeout` is for each of the two queries. A switch whose M_Key protects it gives no answer.
pub fn far_end(port: &PortId, timeout: Duration) -> Result<FarEnd> {
    let agent = Agent::open(port)?;
    let get = |attribute| {
        let address = ib_mad_addr { lid: PERMISSIVE_LID, ..Default::default() };
        let answer = agent.ask(request(port.number, attribute), address, timeout)?;
        let status = u32::from(u16::from_be(answer.status)) & !UMAD_SMP_DIRECTION;
        ensure!(status == 0, "the switch answers with status {status:#06x}");
        Ok(answer.data)
    };
    let info = get(UMAD_SM_ATTR_NODE_INFO)?;
    let description = get(UMAD_SM_ATTR_NODE_DESC)?;
    far_end::of_infiniband(&info, &description).context("the switch gives no GUID")
}

#[expect(clippy::cast_possible_truncation, reason = "the header declares these small constants in enums")]
fn request(port: u8, attribute: u32) -> umad_smp {
    let mut request = umad_smp {
        base_version: UMAD_BASE_VERSION as u8,
        mgmt_class: umad_smp::CLASS as u8,
        class_version: umad_smp::CLASS_VERSION as u8,
        method: UMAD_METHOD_GET as u8,
        hop_cnt: 1,
        // The kernel makes the upper half unique to the agent.
        tid: u64::from(attribute).to_be(),
        attr_id: (attribute as u16).to_be(),
        dr_slid: PERMISSIVE_LID,
        dr_dlid: PERMISSIVE_LID,
        ..Default::default()
    };
    request.initial_path[1] = port;
    request
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::warden::ibsim::{self, PATIENCE};

    /// ibsim takes the text after a record's `#` for the node's description.
    const FABRIC: &str = r#"
switchguid=0x7007
Switch 36 "leaf" # "MF0;leaf07:MQM9700/U1"
[1] "manager"[1]
[18] "node"[1]

switchguid=0x7008
Switch 36 "other" # "Quantum Mellanox Technologies"
[3] "second"[1]

Hca 1 "manager"
[1] "leaf"[1]

Hca 1 "node"
[1] "leaf"[18]

Hca 1 "second"
[1] "other"[3]

Hca 1 "unplugged"
"#;

    #[test]
    fn a_switch_gives_its_name_its_guid_and_the_port_with_or_without_a_subnet_manager() {
        ibsim::run_on(FABRIC, &["node", "second", "unplugged"], |host| {
            let ask = |device: &str| far_end(&PortId { device: device.into(), number: 1 }, PATIENCE).ok();
            let expected = match host {
                "node" => Some((Some("leaf07"), "0x0000000000007007", "18")),
                "second" => Some((None, "0x0000000000007008", "3")),
                _ => None,
            };
            let found = ask("ibsim0");
            assert_eq!(found.as_ref().map(|end| (end.name.as_deref(), &*end.id, &*end.port)), expected);
            assert_eq!(ask("absent"), None);
        });
    }
}
