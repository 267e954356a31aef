//! The ports, GIDs and partitions that the job's variables choose.

use fabric_check_contract::selection::{Library, Selection};

use super::{Use, Visit, finding, nccl, nvshmem};
use crate::inspect::{PortView, version_order};
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::finding::{Code, Finding};
use crate::model::layout::Role;
use crate::topology::findings;
use crate::transport::addressing::{FULL_MEMBER, TrafficSettings, choose_gid, same_partition, whole_number};

pub const GID_VARIABLES: [&str; 3] = ["NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX"];
/// The first NVSHMEM that can use another P_Key than the table's first.
const FIRST_WITH_PARTITIONS: &str = "3.7.0";

/// One library's view of the node.
struct Choice<'a> {
    visit: &'a Visit<'a>,
    usage: Use,
    selection: Selection,
    active: &'a [PortView<'a>],
    chosen: Vec<PortView<'a>>,
}

pub(super) fn examine(visit: &mut Visit<'_>) {
    let has_verbs =
        |port: &PortView<'_>| matches!(port.nic.layer, LinkLayer::InfiniBand | LinkLayer::Ethernet);
    let active = visit.patient.node.all_ports().filter(|port| port.nic.state == LinkState::Active);
    let active: Vec<_> = active.filter(has_verbs).collect();
    let variable = |name: &str| visit.variable(name).map(String::from);
    let usages = [
        visit.usage(&nccl::STEMS, "NCCL_"),
        visit.usage(&["libucp"], "UCX_"),
        visit.usage(&nvshmem::STEMS, "NVSHMEM_"),
    ];
    let mut found = Vec::new();
    for ((library, usage), gid_variable) in Library::ALL.into_iter().zip(usages).zip(GID_VARIABLES) {
        // A site's variables reach every step, `hostname` too.
        let least = if visit.patient.application.in_step { Use::Possible } else { Use::Configured };
        if usage < least || !uses_verbs(visit, library) || !active.iter().any(|it| it.role == Role::Rail) {
            continue;
        }
        let selection = library.selection(&variable);
        let chosen = active.iter().filter(|port| selection.selects(&port.nic.id.device, port.nic.id.number));
        let choice = Choice { visit, usage, chosen: chosen.copied().collect(), selection, active: &active };
        found.extend(choice.of_list());
        // The traffic test takes NCCL's pins, and so proves them.
        if library != Library::Nccl || !visit.patient.application.in_step {
            let rails = choice.chosen.iter().filter(|port| port.role == Role::Rail);
            let pins = rails.filter_map(|&port| {
                Some((port, choice.of_gid(port, gid_variable).or_else(|| choice.of_partition(port))?))
            });
            found.extend(pins.map(|(port, finding)| findings::about(&port.nic.id, finding)));
        }
    }
    found.into_iter().for_each(|finding| visit.report(finding));
}

fn uses_verbs(visit: &Visit<'_>, library: Library) -> bool {
    let is_one_of = |name, words: &[&str]| {
        visit.variable(name).is_none_or(|value| words.iter().any(|word| word.eq_ignore_ascii_case(value)))
    };
    match library {
        Library::Nccl => is_one_of("NCCL_IB_DISABLE", &["0"]) && is_one_of("NCCL_NET", &["IB", "IBext"]),
        Library::Ucx | Library::Mori => library.uses_rdma(&|name| visit.variable(name).map(String::from)),
        Library::Nvshmem => {
            is_one_of("NVSHMEM_REMOTE_TRANSPORT", &["ibrc", "ibdevx"])
                || nvshmem::is_on(visit, "NVSHMEM_IB_ENABLE_IBGDA")
        }
    }
}

fn names(ports: &[&PortView<'_>]) -> String {
    ports.iter().map(|port| port.nic.id.to_string()).collect::<Vec<_>>().join(", ")
}

impl Choice<'_> {
    fn of_list(&self) -> Option<Finding> {
        let Self { visit, selection, chosen, active, .. } = self;
        let (library, variable) = (selection.library, selection.library.variable());
        // Newer UCX takes ranges and patterns.
        let value = visit
            .variable(variable)
            .filter(|it| !it.contains(['[', '*']) && !selection.entries.is_empty() || *it == "^")?;
        let is_interface = |entry: &&String| {
            library == Library::Ucx && visit.patient.surroundings.interfaces.contains(entry)
        };
        let listed = || selection.entries.iter().filter(|_| !selection.excludes);
        let is_named =
            |port: &PortView<'_>| listed().any(|entry| entry.split(':').next() == Some(&port.nic.id.device));
        let strays: Vec<_> =
            chosen.iter().filter(|port| port.role != Role::Rail && !is_named(port)).collect();
        let on_another_layer: Vec<_> =
            chosen.iter().filter(|port| port.nic.layer != chosen[0].nic.layer).collect();
        let is_a_port = |entry: &&String| {
            let has_its_number = library != Library::Ucx || entry.contains(':');
            has_its_number
                && active.iter().any(|port| selection.names(entry, &port.nic.id.device, port.nic.id.number))
        };
        let unknown = listed().find(|entry| !is_a_port(entry) && !is_interface(entry));
        let what = match unknown {
            _ if chosen.is_empty() && !listed().any(|entry| is_interface(&entry)) => {
                "selects no active port".into()
            }
            Some(entry) if library != Library::Nccl => format!("names {entry}, which is no active port here"),
            _ if !strays.is_empty() => format!("also selects {}, which is no rail", names(&strays)),
            _ if !on_another_layer.is_empty() => {
                format!("mixes InfiniBand and RoCE: {}", names(&[&chosen[0], on_another_layer[0]]))
            }
            _ => return None,
        };
        let forbids_tcp = library == Library::Nccl
            && visit.variable("NCCL_NET").is_some_and(|it| it.eq_ignore_ascii_case("IB"));
        let is_certain = chosen.is_empty() && forbids_tcp && self.usage == Use::Certain;
        Some(
            finding(Code::DeviceSelection, is_certain, format!("{variable}={value} {what}"))
                .with_remedy(&self.working_value()),
        )
    }

    /// The rails within the job's choice, or else all.
    fn working_value(&self) -> String {
        let rails = |ports: &[PortView<'_>]| {
            let rails = ports.iter().filter(|port| port.role == Role::Rail).map(|port| &port.nic.id);
            rails.map(|id| format!("{}:{}", id.device, id.number)).collect::<Vec<_>>().join(",")
        };
        let list =
            Some(rails(&self.chosen)).filter(|list| !list.is_empty()).unwrap_or_else(|| rails(self.active));
        let exact = if self.selection.library == Library::Nccl { "=" } else { "" };
        format!("set {}={exact}{list}", self.selection.library.variable())
    }

    fn is_vital(&self) -> bool {
        // With several ports a library may leave this one alone. UCX and NVSHMEM have other transports.
        self.selection.library == Library::Nccl
            && self.usage == Use::Certain
            && self.chosen.len() == 1
            && self.visit.patient.application.spans_nodes()
    }

    fn of_gid(&self, port: PortView<'_>, variable: &str) -> Option<Finding> {
        let (index, table) = (whole_number(self.visit.variable(variable)?)?, &port.facts.gids);
        let best = choose_gid(
            table,
            &TrafficSettings { gid_index: None, ..self.visit.patient.node.traffic.clone() },
        )
        .ok()?;
        let (what, is_certain) = match table.iter().find(|gid| gid.index == index) {
            None => ("an empty GID slot", self.is_vital()),
            Some(gid) if best.roce_v2 && !gid.roce_v2 => ("a RoCE v1 address, which no router passes", false),
            Some(gid) if gid.value.is_unicast_link_local() && !best.value.is_unicast_link_local() => {
                ("a link-local address, which no router passes", false)
            }
            Some(_) => return None,
        };
        let remedy = format!("set {variable}={}, or unset it", best.index);
        Some(
            finding(Code::AddressSetting, is_certain, format!("{variable} is {index}, {what}"))
                .with_remedy(&remedy),
        )
    }

    fn of_partition(&self, port: PortView<'_>) -> Option<Finding> {
        let (table, number) = (&port.facts.partitions, |name| whole_number(self.visit.variable(name)?));
        let (full, key) = table.iter().enumerate().find(|entry| *entry.1 > FULL_MEMBER)?;
        let (message, remedy) = match self.selection.library {
            Library::Nccl => {
                let index = number("NCCL_IB_PKEY").or((self.usage >= Use::Linked).then_some(0))?;
                table.get(index as usize).is_none_or(|&key| key <= FULL_MEMBER).then_some(())?;
                (
                    format!("NCCL takes slot {index} of the P_Key table, which has no full membership"),
                    format!("set NCCL_IB_PKEY={full}"),
                )
            }
            Library::Ucx => {
                let wanted = u16::try_from(number("UCX_IB_PKEY")?)
                    .ok()
                    .filter(|&it| !table.iter().any(|&key| same_partition(key, it)))?;
                (
                    format!("UCX_IB_PKEY is {wanted:#06x}, which this port is not in"),
                    format!("set UCX_IB_PKEY={:#06x}", key & !FULL_MEMBER),
                )
            }
            Library::Mori => return None,
            Library::Nvshmem => {
                let file = self.visit.examiner.identity(self.visit.path_of(&nvshmem::STEMS)?);
                let version = file.release()?;
                (full > 0 && version_order(version, FIRST_WITH_PARTITIONS).is_lt()).then_some(())?;
                (
                    format!(
                        "NVSHMEM {version} takes slot 0 of the P_Key table, and the usable one is {full}"
                    ),
                    "use NVSHMEM 3.7 or later".into(),
                )
            }
        };
        Some(finding(Code::AddressSetting, false, message).with_remedy(&remedy))
    }
}
