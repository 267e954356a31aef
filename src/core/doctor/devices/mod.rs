//! Rules about the ports, GIDs and partitions that the job's variables choose.
//!
//! The same mistakes are possible with each library that has a device list, so those libraries share these rules.

mod choice;
mod mistakes;

use std::collections::BTreeSet;

use fabric_check_contract::settings::{Library, Release};

use self::choice::{DeviceChoice, is_rail};
use super::context::{Context, LibraryUse};
use super::diagnosis::{fail_if, note};
use super::libraries::{nccl, nvshmem, ucx};
use crate::inspect::PortView;
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::finding::{Code, Finding};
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

fn active_verbs_ports<'a>(context: &Context<'a>) -> Vec<PortView<'a>> {
    let is_active_verbs_port = |port: &PortView<'_>| {
        port.nic.state == LinkState::Active
            && matches!(port.nic.layer, LinkLayer::InfiniBand | LinkLayer::Ethernet)
    };
    context.input.node.all_ports().filter(is_active_verbs_port).collect()
}

/// The ports that the job's release of the library may take, or that any release may if the job's is unknown.
pub(super) fn ports_of(context: &Context<'_>, library: Library) -> Vec<PortId> {
    let settings = context.input.job.settings();
    let selections: Vec<_> = match context.release_of(library) {
        Some(release) => vec![settings.selection_in(library, release)],
        None => settings.selections(library).collect(),
    };
    let active = active_verbs_ports(context);
    let chosen = selections.iter().flat_map(|selection| choice::choose(selection, &active));
    BTreeSet::from_iter(chosen.map(|port| port.nic.id.clone())).into_iter().collect()
}

pub(super) fn check(context: &mut Context<'_>) {
    let active = active_verbs_ports(context);
    if !active.iter().any(is_rail) {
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
        let findings = LibraryCheck { context, rules, library_use, active: &active }.findings();
        context.report_all(findings);
    }
}

/// The rules of one library, on this node.
struct LibraryCheck<'a> {
    context: &'a Context<'a>,
    rules: &'a DeviceRules,
    library_use: LibraryUse,
    active: &'a [PortView<'a>],
}

impl<'a> LibraryCheck<'a> {
    fn findings(&self) -> Vec<Finding> {
        let library = self.rules.library;
        let job = self.context.input.job.settings();
        let unread = job.files().unread.iter().filter(|file| file.library == library);
        let mut findings: Vec<_> = unread
            .map(|file| note(format!("{} was not inspected: {}", file.path.display(), file.reason)))
            .collect();
        let choices = self.choices();
        let Some(choice) = choices.iter().find(|choice| choice.selection.has_list).or(choices.first()) else {
            return findings;
        };
        findings.extend(self.wrong_devices(choice, &choices));
        // A step's traffic test uses NCCL's GID and P_Key, and so proves them.
        if self.is_nccl() && self.context.input.application.is_like_traffic_test() {
            return findings;
        }
        for &rail in choice.chosen.iter().filter(|port| is_rail(port)) {
            let finding = self.wrong_gid(rail, &choices).or_else(|| self.wrong_partition(rail));
            findings.extend(finding.map(|finding| findings::at_port(&rail.nic.id, finding)));
        }
        findings
    }

    /// The choice of the job's release, or that of every release if the job's is unknown.
    fn choices(&self) -> Vec<DeviceChoice<'a>> {
        let library = self.rules.library;
        let choice = |&release: &Release| DeviceChoice::new(self.context, library, release, self.active);
        let all: Vec<_> = library.releases().iter().map(choice).collect();
        // Finding the release takes a search of a large file, which most jobs are spared.
        let is_plain =
            |other: &DeviceChoice<'_>| other.selection == all[0].selection && mistakes::find(other).is_none();
        let release = if all.iter().all(is_plain) { None } else { self.context.release_of(library) };
        release.map_or(all, |release| vec![choice(&release)])
    }

    fn is_nccl(&self) -> bool {
        self.rules.library == Library::Nccl
    }

    /// A list that is right for some release that the job may have is not reported.
    fn wrong_devices(&self, choice: &DeviceChoice<'_>, all: &[DeviceChoice<'_>]) -> Option<Finding> {
        let mut alike = all.iter().filter(|other| other.selection.has_list == choice.selection.has_list);
        let mistake =
            mistakes::find(choice).filter(|_| alike.all(|other| mistakes::find(other).is_some()))?;
        let forbids_tcp = self.is_nccl()
            && self.context.variable("NCCL_NET").is_some_and(|net| net.eq_ignore_ascii_case("IB"))
            && self.context.is_beyond_doubt("NCCL_NET");
        let is_certain = forbids_tcp
            && self.library_use == LibraryUse::Certain
            && self.context.is_beyond_doubt(choice.selection.variable)
            && all.iter().all(|other| other.chosen.is_empty());
        Some(fail_if(is_certain, Code::DeviceSelection, mistake.message).with_remedy(&mistake.remedy))
    }

    /// With several ports NCCL may leave a bad one alone, and UCX and NVSHMEM have other transports.
    fn depends_on_one_port(&self, choices: &[DeviceChoice<'_>]) -> bool {
        self.is_nccl()
            && self.library_use == LibraryUse::Certain
            && choices.iter().all(|choice| choice.chosen.len() == 1)
            && self.context.input.application.spans_nodes()
    }

    fn wrong_gid(&self, port: PortView<'_>, choices: &[DeviceChoice<'_>]) -> Option<Finding> {
        let lookup = |name: &str| self.context.value(name).map(String::from);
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
        let is_certain = pinned.is_none()
            && self.depends_on_one_port(choices)
            && self.context.is_beyond_doubt(&variable.to_string());
        let finding = fail_if(is_certain, Code::AddressSetting, format!("{variable} is {index}, {content}"));
        Some(finding.with_remedy(&format!("set {variable}={}, or unset it", best.index)))
    }

    fn wrong_partition(&self, port: PortView<'_>) -> Option<Finding> {
        let pkeys = &port.facts.pkeys;
        let usable_index = pkeys.iter().position(|&pkey| pkey > PKEY_FULL_MEMBER)?;
        (self.rules.wrong_partition)(self.context, pkeys, usable_index)
    }
}
