//! Rules about the ports, GIDs and partitions that the job's variables choose.
//!
//! The same mistakes are possible with each library that has a device list, so those libraries share these rules.

use fabric_check_contract::settings::{Entry, Library, Selection};

use super::context::{Context, LibraryUse};
use super::diagnosis::fail_if;
use super::libraries::{nccl, nvshmem, ucx};
use crate::inspect::PortView;
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::finding::{Code, Finding};
use crate::model::layout::Role;
use crate::topology::findings;
use crate::transport::addressing::PKEY_FULL_MEMBER;
use crate::transport::gid::GidChoice;
use crate::transport::variables::pinned_gid;

/// What differs between the libraries that have a device list.
struct DeviceRules {
    library: Library,
    stems: &'static [&'static str],
    /// Whether the job's settings leave the library on verbs.
    uses_verbs: fn(&Context<'_>) -> bool,
    /// The rule is given a port's P_Key table, and the index of the first full membership in it.
    wrong_partition: fn(&Context<'_>, &[u16], usize) -> Option<Finding>,
}

const DEVICE_RULES: [DeviceRules; 3] = [
    DeviceRules {
        library: Library::Nccl,
        stems: &nccl::STEMS,
        uses_verbs: nccl::uses_verbs,
        wrong_partition: nccl::wrong_partition,
    },
    DeviceRules {
        library: Library::Ucx,
        stems: &ucx::STEMS,
        uses_verbs: ucx::uses_verbs,
        wrong_partition: ucx::wrong_partition,
    },
    DeviceRules {
        library: Library::Nvshmem,
        stems: &nvshmem::STEMS,
        uses_verbs: nvshmem::uses_verbs,
        wrong_partition: nvshmem::wrong_partition,
    },
];

pub(super) fn check(context: &mut Context<'_>) {
    let is_active_verbs_port = |port: &PortView<'_>| {
        port.nic.state == LinkState::Active
            && matches!(port.nic.layer, LinkLayer::InfiniBand | LinkLayer::Ethernet)
    };
    let active: Vec<_> = context.input.node.all_ports().filter(is_active_verbs_port).collect();
    if !active.iter().any(|port| port.role == Role::Rail) {
        return;
    }
    // A site's variables reach every step, even `hostname`, so in a step they do not show that a library is used.
    let least_use =
        if context.input.application.in_step { LibraryUse::Possible } else { LibraryUse::Configured };
    for rules in &DEVICE_RULES {
        let library_use = context.use_of(rules.stems, rules.library.prefix());
        if library_use < least_use || !(rules.uses_verbs)(context) {
            continue;
        }
        let selection = context.input.job.settings().intended_selection(rules.library);
        let is_selected = |port: &PortView<'_>| selection.selects(&port.nic.id.device, port.nic.id.number);
        let selected = active.iter().copied().filter(is_selected).collect();
        let findings =
            DeviceChoice { context, rules, library_use, selection, active: &active, selected }.findings();
        context.report_all(findings);
    }
}

/// The ports that one library will take on this node.
struct DeviceChoice<'a> {
    context: &'a Context<'a>,
    rules: &'a DeviceRules,
    library_use: LibraryUse,
    selection: Selection,
    active: &'a [PortView<'a>],
    selected: Vec<PortView<'a>>,
}

impl DeviceChoice<'_> {
    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.wrong_list());
        // A step's traffic test uses NCCL's GID and P_Key, and so proves them.
        if self.is_nccl() && self.context.input.application.in_step {
            return findings;
        }
        for &rail in self.selected.iter().filter(|port| port.role == Role::Rail) {
            let finding = self.wrong_gid(rail).or_else(|| self.wrong_partition(rail));
            findings.extend(finding.map(|finding| findings::at_port(&rail.nic.id, finding)));
        }
        findings
    }

    fn is_nccl(&self) -> bool {
        self.rules.library == Library::Nccl
    }

    fn wrong_list(&self) -> Option<Finding> {
        let variable = self.rules.library.variable();
        let value = self.context.variable(variable)?;
        // Newer UCX takes ranges and patterns, which these rules do not follow.
        let is_plain_list = !value.contains(['[', '*']) && !self.selection.entries.is_empty();
        if !is_plain_list && value != "^" {
            return None;
        }
        let message = format!("{variable}={value} {}", self.mistake_in_list()?);
        let forbids_tcp = self.is_nccl()
            && self.context.variable("NCCL_NET").is_some_and(|net| net.eq_ignore_ascii_case("IB"));
        let is_certain = self.selected.is_empty() && forbids_tcp && self.library_use == LibraryUse::Certain;
        Some(fail_if(is_certain, Code::DeviceSelection, message).with_remedy(&self.remedy_for_list()))
    }

    fn mistake_in_list(&self) -> Option<String> {
        let included = self.selection.included_entries();
        if self.selected.is_empty() && !included.iter().any(|entry| self.is_interface(entry)) {
            return Some("selects no active port".into());
        }
        // NCCL passes over a name that it does not find.
        let unknown = included.iter().find(|entry| !self.is_active_port(entry) && !self.is_interface(entry));
        if let Some(entry) = unknown.filter(|_| !self.is_nccl()) {
            return Some(format!("names {}, which is not an active port here", entry.text));
        }
        let is_named = |port: &PortView<'_>| included.iter().any(|entry| entry.name == port.nic.id.device);
        let unintended = self.selected.iter().filter(|port| port.role != Role::Rail && !is_named(port));
        let unintended: Vec<_> = unintended.map(|port| port.nic.id.to_string()).collect();
        if !unintended.is_empty() {
            let what = if unintended.len() == 1 { "is not a rail" } else { "are not rails" };
            return Some(format!("also selects {}, which {what}", unintended.join(", ")));
        }
        let first = self.selected.first()?.nic;
        let other = self.selected.iter().find(|port| port.nic.layer != first.layer)?.nic;
        Some(format!("mixes InfiniBand and RoCE: {}, {}", first.id, other.id))
    }

    /// UCX's list also takes network interfaces, for TCP.
    fn is_interface(&self, entry: &Entry) -> bool {
        self.rules.library == Library::Ucx && self.context.input.resources.interfaces.contains(&entry.text)
    }

    fn is_active_port(&self, entry: &Entry) -> bool {
        self.active.iter().any(|port| entry.matches(&port.nic.id.device, port.nic.id.number))
    }

    /// Suggests the rails that the job's list selects, or all the rails if it selects none.
    fn remedy_for_list(&self) -> String {
        let selects_a_rail = self.selected.iter().any(|port| port.role == Role::Rail);
        let ports = if selects_a_rail { &self.selected } else { self.active };
        let rails = ports.iter().filter(|port| port.role == Role::Rail).map(|port| &port.nic.id);
        let entries: Vec<_> = rails.map(|id| format!("{}:{}", id.device, id.number)).collect();
        let exact_match = if self.is_nccl() { "=" } else { "" };
        format!("set {}={exact_match}{}", self.rules.library.variable(), entries.join(","))
    }

    /// With several ports NCCL may leave a bad one alone, and UCX and NVSHMEM have other transports.
    fn depends_on_one_port(&self) -> bool {
        self.is_nccl()
            && self.library_use == LibraryUse::Certain
            && self.selected.len() == 1
            && self.context.input.application.spans_nodes()
    }

    fn wrong_gid(&self, port: PortView<'_>) -> Option<Finding> {
        let lookup = |name: &str| self.context.variable(name).map(String::from);
        let (index, variable) =
            pinned_gid(self.rules.library, &lookup).filter(|_| port.nic.layer == LinkLayer::Ethernet)?;
        let gids = &port.facts.gids;
        let best = GidChoice::Best.choose(gids).ok()?;
        let pinned = gids.iter().find(|gid| gid.index == index);
        let content = match pinned {
            None => "an empty GID slot",
            Some(gid) if best.roce_v2 && !gid.roce_v2 => "a RoCE v1 address, which no router passes",
            Some(gid) if gid.is_link_local() && !best.is_link_local() => {
                "a link-local address, which no router passes"
            }
            Some(_) => return None,
        };
        let is_certain = pinned.is_none() && self.depends_on_one_port();
        let finding = fail_if(is_certain, Code::AddressSetting, format!("{variable} is {index}, {content}"));
        Some(finding.with_remedy(&format!("set {variable}={}, or unset it", best.index)))
    }

    fn wrong_partition(&self, port: PortView<'_>) -> Option<Finding> {
        let pkeys = &port.facts.pkeys;
        let usable_index = pkeys.iter().position(|&pkey| pkey > PKEY_FULL_MEMBER)?;
        (self.rules.wrong_partition)(self.context, pkeys, usable_index)
    }
}
