//! Reads what a switch says of itself: in InfiniBand's management datagrams, or by LLDP as `lldpcli` prints it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::cable_records::FarEnd;

const NODE_GUID_AT: usize = 12;
const LOCAL_PORT_AT: usize = 36;

/// Takes the data of a NodeInfo, and of a NodeDescription.
pub fn of_infiniband(info: &[u8], description: &[u8]) -> Option<FarEnd> {
    let guid = u64::from_be_bytes(*info.get(NODE_GUID_AT..)?.first_chunk()?);
    let text = description.split(|&byte| byte == 0).next()?;
    let name = switch_name(String::from_utf8_lossy(text).trim());
    (guid != 0).then_some(FarEnd {
        name,
        id: format!("{guid:#018x}"),
        port: info.get(LOCAL_PORT_AT)?.to_string(),
    })
}

/// NVIDIA's managed switches say `MF0;NAME:MODEL/U1`, and a chassis has its module before the `U1`. Unmanaged ones
/// all give their maker's name, so they go by their GUIDs.
fn switch_name(description: &str) -> Option<String> {
    if description.ends_with("Mellanox Technologies") {
        return None;
    }
    let Some((name, model)) = description.strip_prefix("MF0;").and_then(|rest| rest.split_once(':')) else {
        return Some(description.into());
    };
    let module = model.split('/').skip(1).filter(|&part| part != "U1");
    Some([name].into_iter().chain(module).collect::<Vec<_>>().join("/"))
}

struct Neighbour {
    /// lldpd also listens to CDP and other protocols, and a NIC's firmware or another host may send frames too.
    likeness_to_a_switch: (bool, bool),
    far_end: FarEnd,
}

/// In this format, every element is in a list.
fn neighbour(entry: &Value) -> Option<Neighbour> {
    let text = |path: &str| entry.pointer(path)?.as_str().map(String::from);
    let capabilities = entry.pointer("/chassis/0/capability").and_then(Value::as_array);
    let forwards = capabilities.into_iter().flatten().any(|capability| {
        matches!(capability["type"].as_str(), Some("Bridge" | "Router")) && capability["enabled"] == true
    });
    // A port's ID is its name on most switches. Others give an address or an index, and the name as the description.
    let id = text("/port/0/id/0/value")?;
    let is_opaque = match text("/port/0/id/0/type").as_deref() {
        Some("ifname" | "ifalias") => false,
        Some("local") => id.parse::<u64>().is_ok(),
        _ => true,
    };
    let port =
        text("/port/0/descr/0/value").filter(|name| is_opaque && !name.trim().is_empty()).unwrap_or(id);
    let name = text("/chassis/0/name/0/value");
    // This may be the NIC's own firmware. Taken for a switch, it would be one that no other node is on.
    if name.is_none() && !forwards {
        return None;
    }
    let has_id_per_port = text("/chassis/0/descr/0/value").is_some_and(|system| is_cisco_nexus(&system));
    let id = if has_id_per_port { name.clone() } else { text("/chassis/0/id/0/value") }?;
    Some(Neighbour {
        likeness_to_a_switch: (forwards, entry["via"] == "LLDP"),
        far_end: FarEnd { name, id, port },
    })
}

/// By default these give each port's own MAC address as the chassis ID, so only the name tells which ports share a
/// switch. Under ACI, the system's description is its place in the fabric.
fn is_cisco_nexus(system: &str) -> bool {
    system.contains("NX-OS") || system.starts_with("topology/pod-")
}

/// Takes the output of `lldpcli -f json0 show neighbors`, and gives each interface's far end. An interface that hears
/// two switches has none.
pub fn of_lldp(json: &str) -> BTreeMap<String, FarEnd> {
    // lldpcli leaves some control characters unescaped.
    let json: Value = serde_json::from_str(&json.replace(char::is_control, " ")).unwrap_or_default();
    let mut heard: BTreeMap<&str, Vec<Neighbour>> = BTreeMap::new();
    for entry in json.pointer("/lldp/0/interface").and_then(Value::as_array).into_iter().flatten() {
        if let Some(interface) = entry["name"].as_str() {
            heard.entry(interface).or_default().extend(neighbour(entry));
        }
    }
    let choose = |(interface, all): (&str, Vec<Neighbour>)| {
        let best = all.iter().max_by_key(|neighbour| neighbour.likeness_to_a_switch)?;
        let mut rivals = all.iter().filter(|other| other.likeness_to_a_switch == best.likeness_to_a_switch);
        rivals.all(|other| other.far_end == best.far_end).then(|| (interface.into(), best.far_end.clone()))
    };
    heard.into_iter().filter_map(choose).collect()
}

/// The far end of a bond, whose members may lead to a pair of switches. Each text joins the members' with `+`.
pub fn of_bond(mut members: Vec<FarEnd>) -> Option<FarEnd> {
    members.sort_by(|one, other| (&one.id, &one.port).cmp(&(&other.id, &other.port)));
    let port = members.iter().map(|member| member.port.as_str()).collect::<Vec<_>>().join("+");
    members.dedup_by(|one, other| one.id == other.id);
    let id = members.iter().map(|member| member.id.as_str()).collect::<Vec<_>>().join("+");
    let names: Option<Vec<_>> = members.iter().map(|member| member.name.as_deref()).collect();
    (!members.is_empty()).then(|| FarEnd { name: names.map(|names| names.join("+")), id, port })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_infiniband_switch_goes_by_the_name_that_its_site_gave_it() {
        for (description, name) in [
            ("MF0;leaf07:MQM9700/U1", Some("leaf07")),
            ("MF0;core1:MCS8500/L03/U2", Some("core1/L03/U2")),
            ("leaf07", Some("leaf07")),
            ("Quantum-2 Mellanox Technologies", None),
        ] {
            assert_eq!(switch_name(description).as_deref(), name);
        }
        assert_eq!([of_infiniband(&[0; 64], b"a"), of_infiniband(&[1; 30], b"a")], [None, None]);
    }

    fn entry(interface: &str, switch: &str, forwards: bool, (kind, port): (&str, &str)) -> Value {
        json!({"name": interface, "via": "LLDP",
            "chassis": [{"id": [{"type": "mac", "value": format!("id-{switch}")}], "name": [{"value": switch}],
                         "capability": [{"type": "Bridge", "enabled": forwards}]}],
            "port": [{"id": [{"type": kind, "value": port}], "descr": [{"value": "described"}]}]})
    }

    fn far_ends(entries: &[Value]) -> Vec<String> {
        let heard = of_lldp(&json!({"lldp": [{"interface": entries}]}).to_string());
        heard.into_iter().map(|(own, far)| format!("{own} {} {}", far.name.unwrap(), far.port)).collect()
    }

    #[test]
    fn a_switch_port_goes_by_its_id_unless_that_is_an_address_or_an_index() {
        let ids = [("ifname", "swp18"), ("local", "Eth1/18"), ("local", "531"), ("mac", "02:00:00:00:00:01")];
        let ports = ids.map(|id| far_ends(&[entry("eth0", "leaf", true, id)]).remove(0));
        assert_eq!(
            ports,
            ["eth0 leaf swp18", "eth0 leaf Eth1/18", "eth0 leaf described", "eth0 leaf described"]
        );
    }

    #[test]
    fn a_switch_outranks_a_host_and_two_switches_on_one_interface_are_unknown() {
        let heard =
            [("eth0", "host", false), ("eth0", "leaf", true), ("eth1", "a", true), ("eth1", "b", true)];
        let entries = heard.map(|(own, name, forwards)| entry(own, name, forwards, ("ifname", "swp1")));
        assert_eq!(far_ends(&entries), ["eth0 leaf swp1"]);
        for output in ["", "{", r#"{"lldp": [{}]}"#, r#"{"lldp": [{"interface": [3, {"name": "eth0"}]}]}"#] {
            assert!(of_lldp(output).is_empty());
        }
    }

    fn id_of(chassis: &Value) -> Option<String> {
        let mut entry = entry("eth0", "", false, ("ifname", "Ethernet1/18"));
        entry["chassis"] = json!([chassis]);
        of_lldp(&json!({"lldp": [{"interface": [entry]}]}).to_string()).remove("eth0").map(|end| end.id)
    }

    #[test]
    fn a_switch_whose_chassis_id_differs_by_port_goes_by_its_name() {
        for (system, id) in [
            ("Cisco Nexus Operating System (NX-OS) Software 10.3(4a)", "leaf07"),
            ("topology/pod-1/node-107", "leaf07"),
            ("Cumulus Linux version 5.9", "mac"),
        ] {
            let chassis = json!({"id": [{"value": "mac"}], "name": [{"value": "leaf07"}], "descr": [{"value": system}]});
            assert_eq!(id_of(&chassis).unwrap(), id);
        }
    }

    #[test]
    fn a_neighbour_with_no_name_is_a_switch_only_if_it_says_that_it_forwards() {
        let mut chassis = json!({"id": [{"value": "mac"}]});
        assert_eq!(id_of(&chassis), None);
        chassis["capability"] = json!([{"type": "Router", "enabled": true}]);
        assert_eq!(id_of(&chassis).unwrap(), "mac");
    }

    #[test]
    fn a_bond_leads_to_the_same_pair_of_switches_whichever_member_is_first() {
        let end =
            |name: &str, port: &str| FarEnd { name: Some(name.into()), id: name.into(), port: port.into() };
        assert_eq!(of_bond(vec![end("b", "2"), end("a", "1")]), Some(end("a+b", "1+2")));
        assert_eq!(of_bond(vec![end("a", "1"), end("a", "2")]), Some(end("a", "1+2")));
        assert_eq!([of_bond(vec![end("a", "1")]), of_bond(Vec::new())], [Some(end("a", "1")), None]);
    }
}
