//! The ways in which a library comes to choose other ports than the user thinks, or none.

use fabric_check_contract::settings::{Entry, Library, Release, nvshmem};

use super::choice::{DeviceChoice, choose, is_rail, names};
use crate::inspect::PortView;
use crate::model::fabric::LinkLayer;
use crate::topology::capacity::nominal_rate;

/// A library passes over a near port that is this many times slower than the rails, and takes a rail from afar.
const MAX_SLOWDOWN: f32 = 4.0;

pub(super) struct Mistake {
    pub message: String,
    pub remedy: String,
}

/// The first mistake explains those after it.
const RULES: [fn(&DeviceChoice<'_>) -> Option<Mistake>; 9] = [
    ignored_line,
    outranked_variable,
    ignored_list,
    filtered_rails,
    no_port,
    slip,
    unknown_entry,
    unintended_ports,
    mixed_link_layers,
];

pub(super) fn find(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    RULES.iter().find_map(|rule| rule(choice))
}

/// A mistake in the list itself. The remedy selects the rails among `meant`.
fn in_list(choice: &DeviceChoice<'_>, fault: &str, meant: &[PortView<'_>]) -> Option<Mistake> {
    let message = format!("{} {fault}", choice.setting_text(choice.selection.variable));
    choice.selection.has_list.then(|| Mistake { message, remedy: choice.remedy(meant) })
}

/// A line such as `export NCCL_IB_HCA=...` sets a variable of another name.
fn ignored_line(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let variable = choice.library().variable();
    let is_meant = |name: &str| {
        name.split([' ', '\t', '\u{feff}']).filter(|word| !["", "export"].contains(word)).eq([variable])
    };
    let mut lines = choice.context.input.job.settings().files().settings.iter();
    let line = lines.find(|line| line.is_read_by(choice.release) && is_meant(&line.name))?;
    let (path, name) = (line.path.display(), choice.library().name());
    choice.value(variable).is_none().then(|| Mistake {
        message: format!(
            "a line of {path} has no effect, since {name} takes the variable's name to be {:?}",
            line.name
        ),
        remedy: format!(
            "make the line {variable}={}, with nothing in front",
            line.value.trim().trim_matches(['"', '\''])
        ),
    })
}

fn outranked_variable(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let job = choice.context.input.job.settings();
    [choice.library().variable(), nvshmem::MAPPING].into_iter().find_map(|name| {
        let line = job.line_of(name, choice.release).filter(|line| line.library == choice.library())?;
        let value = job.variable(name).filter(|value| *value != line.value)?;
        Some(Mistake {
            message: format!("{name}={value} has no effect, since {} outranks it", choice.setting_text(name)),
            remedy: format!(
                "put {name}={value} in a file of your own, and name that in {}",
                nvshmem::CONF_FILE
            ),
        })
    })
}

fn ignored_list(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let lists = [choice.library().variable(), nvshmem::MAPPING];
    let mut given = lists.into_iter().filter(|name| choice.value(name).is_some_and(|list| !list.is_empty()));
    let name = given.next_back().filter(|_| choice.library() == Library::Nvshmem)?;
    let setting = choice.setting_text(name);
    let switch = nvshmem::MAPPING_SWITCH;
    if choice.release >= nvshmem::FIRST_TO_NEED_SWITCH && !nvshmem::is_on(switch, &|name| choice.value(name))
    {
        let place = choice.place_to_set(switch);
        return Some(Mistake {
            message: format!(
                "{setting} has no effect from NVSHMEM {} on, without {switch}",
                nvshmem::FIRST_TO_NEED_SWITCH
            ),
            remedy: format!(
                "set {switch}=1{place}, which also assigns NICs by local rank and not by distance"
            ),
        });
    }
    (choice.selection.has_list && choice.selection.variable != name).then(|| Mistake {
        message: format!("{setting} has no effect, since {} is set too", choice.selection.variable),
        remedy: format!("unset {}", choice.selection.variable),
    })
}

/// Each transport of NVSHMEM tests a device's name before it looks at the list.
fn filtered_rails(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let variable = |name: &str| choice.value(name);
    let transports = nvshmem::verbs_transports(&variable).into_iter();
    transports.filter(|_| choice.library() == Library::Nvshmem).find_map(|transport| {
        let filter = nvshmem::name_filter(transport, choice.release, &variable)?;
        let (kept, dropped): (Vec<_>, Vec<_>) = choice
            .active
            .iter()
            .filter(|port| is_rail(port))
            .partition(|rail| filter.allows(&rail.nic.id.device));
        let is_listed = |rail: &&PortView<'_>| entries_for(choice, rail).next().is_some();
        let lost: Vec<_> = dropped.into_iter().filter(|rail| kept.is_empty() || is_listed(rail)).collect();
        let first = &lost.first()?.nic.id.device;
        let cause = match choice.value(nvshmem::NAME_FILTER) {
            Some(_) => choice.setting_text(nvshmem::NAME_FILTER),
            None => format!("the default of {}", nvshmem::NAME_FILTER),
        };
        let rails = || kept.iter().chain(&lost).map(|rail| &rail.nic.id.device);
        let mut starts = (0..=first.len()).rev().filter_map(|length| first.get(..length));
        let common = starts.find(|start| rails().all(|device| device.starts_with(start)))?;
        Some(Mistake {
            message: format!(
                "NVSHMEM's transport {transport} passes over {}, because of {cause}",
                names(lost.clone())
            ),
            remedy: format!(
                "set {}={common}{}",
                nvshmem::NAME_FILTER,
                choice.place_to_set(nvshmem::NAME_FILTER)
            ),
        })
    })
}

fn entries_for<'a>(choice: &'a DeviceChoice<'_>, port: &'a PortView<'_>) -> impl Iterator<Item = &'a Entry> {
    choice
        .selection
        .included_entries()
        .iter()
        .filter(|entry| entry.matches(&port.nic.id.device, port.nic.id.number))
}

/// UCX's list also takes network interfaces, for TCP.
fn is_interface(choice: &DeviceChoice<'_>, entry: &Entry) -> bool {
    choice.library() == Library::Ucx && choice.context.input.resources.interfaces.contains(&entry.text)
}

/// The ports of the list as it was meant: without quotes, spaces, a comment, or a `^` or `=` out of place, and with
/// the grammar of the newest release.
fn meant_ports<'a>(choice: &DeviceChoice<'a>) -> Vec<PortView<'a>> {
    let text = choice.value(choice.selection.variable).unwrap_or_default();
    let text = text.split('#').next().unwrap_or_default().replace(['"', '\''], "");
    let words = text.split(|character: char| character.is_whitespace() || ",;".contains(character));
    let entries: Vec<_> =
        words.map(|word| word.trim_start_matches(['^', '='])).filter(|word| !word.is_empty()).collect();
    let start = text.split(char::is_alphanumeric).next().unwrap_or_default();
    let excludes = if start.contains('^') { "^" } else { "" };
    let exact = if start.contains('=') && choice.library() == Library::Nccl { "=" } else { "" };
    let tidy = format!("{excludes}{exact}{}", entries.join(","));
    let release = if choice.library() == Library::Ucx { Release::NEWEST } else { choice.release };
    let variable =
        |name: &str| if name == choice.selection.variable { Some(tidy.clone()) } else { choice.value(name) };
    choose(&choice.library().selection_in(release, &variable), choice.active)
}

fn no_port(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let has_interface = choice.selection.included_entries().iter().any(|entry| is_interface(choice, entry));
    if choice.chosen.is_empty() && !has_interface {
        let fault = format!("selects no active port{}", in_old_ucx(choice));
        return in_list(choice, &fault, &meant_ports(choice));
    }
    let has_lost_rails = choice.selection.keeps_to_one_link_layer && !choice.chosen.iter().any(is_rail);
    has_lost_rails.then(|| Mistake {
        message: format!(
            "NVSHMEM keeps to the link layer with more ports, so it takes {} and no rail",
            names(&choice.chosen)
        ),
        remedy: choice.remedy(&[]),
    })
}

/// Names the release, if a newer UCX would read the list otherwise.
fn in_old_ucx(choice: &DeviceChoice<'_>) -> String {
    let newest = Library::Ucx.selection(&|name| choice.value(name));
    let is_due_to_release =
        choice.library() == Library::Ucx && choose(&newest, choice.active).len() > choice.chosen.len();
    let release = choice.context.release_of(choice.library()).filter(|_| is_due_to_release);
    release.map(|release| format!(" in UCX {release}")).unwrap_or_default()
}

/// A well-formed list of fewer rails is the user's choice, and is left alone.
fn slip(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let meant = meant_ports(choice);
    let lost: Vec<_> = meant.iter().filter(|port| is_rail(port) && !choice.has_chosen(port)).collect();
    let is_meant = |port: &&PortView<'_>| meant.iter().any(|meant| meant.nic.id == port.nic.id);
    let extra: Vec<_> = choice.chosen.iter().filter(|port| !is_meant(port)).collect();
    let fault = match (lost.is_empty(), extra.is_empty()) {
        (true, true) => return None,
        (false, _) => format!("does not select {}{}", names(lost), in_old_ucx(choice)),
        (true, false) => format!("does not leave out {}", names(extra)),
    };
    in_list(choice, &format!("{fault}, because of how it is written"), &meant)
}

/// One list for NCCL often serves several kinds of node, so there a device that is absent is no mistake.
fn unknown_entry(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let matches = |entry: &Entry, port: PortView<'_>| entry.matches(&port.nic.id.device, port.nic.id.number);
    let is_known =
        |entry: &Entry| is_interface(choice, entry) || choice.active.iter().any(|&port| matches(entry, port));
    let unchosen_rails = || choice.active.iter().filter(|port| is_rail(port) && !choice.has_chosen(port));
    let pattern = choice
        .selection
        .entries
        .iter()
        .find(|entry| entry.text.contains(['*', '?', '[']) && !is_known(entry));
    if let Some(entry) = pattern.filter(|_| choice.selection.excludes || unchosen_rails().next().is_some()) {
        let fault =
            format!("has the pattern {}, which {} takes for a name", entry.text, choice.library().name());
        return in_list(choice, &fault, &[]);
    }
    let has_wrong_port = |entry: &Entry| {
        unchosen_rails().any(|rail| rail.nic.id.device == entry.name)
            && !choice.context.input.node.all_ports().any(|port| matches(entry, port))
    };
    let mut unknown = choice.selection.included_entries().iter().filter(|entry| !is_known(entry));
    let entry = unknown.find(|entry| choice.library() != Library::Nccl || has_wrong_port(entry))?;
    let is_meant = |port: &PortView<'_>| choice.has_chosen(port) || port.nic.id.device == entry.name;
    let meant: Vec<_> = choice.active.iter().copied().filter(is_meant).collect();
    in_list(choice, &format!("names {}, which is not an active port here", entry.text), &meant)
}

fn unintended_ports(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    let is_named =
        |port: &PortView<'_>| entries_for(choice, port).any(|entry| entry.name == port.nic.id.device);
    let unintended: Vec<_> = choice.chosen.iter().filter(|port| !is_rail(port) && !is_named(port)).collect();
    let what = match unintended.len() {
        0 => return None,
        1 => "is not a rail",
        _ => "are not rails",
    };
    in_list(choice, &format!("also selects {}, which {what}", names(unintended)), &choice.chosen)
}

fn mixed_link_layers(choice: &DeviceChoice<'_>) -> Option<Mistake> {
    if choice.selection.has_list {
        let first = choice.chosen.first()?;
        let other = choice.chosen.iter().find(|port| port.nic.layer != first.nic.layer)?;
        return in_list(
            choice,
            &format!("mixes InfiniBand and RoCE: {}", names([first, other])),
            &choice.chosen,
        );
    }
    // UCX pairs only ports that reach each other.
    if choice.library() == Library::Ucx || !choice.context.input.application.spans_nodes() {
        return None;
    }
    let [infiniband, roce] =
        [LinkLayer::InfiniBand, LinkLayer::Ethernet].map(|layer| nearest_to_a_gpu(choice, layer));
    let message = format!(
        "{} will mix InfiniBand and RoCE, since {} is unset, and one GPU is nearest to {} and another to {}",
        choice.library().name(),
        choice.library().variable(),
        infiniband?.nic.id,
        roce?.nic.id
    );
    Some(Mistake { message, remedy: choice.remedy(&choice.chosen) })
}

/// A chosen port of this layer that is nearer to some GPU than any of the other layer.
fn nearest_to_a_gpu<'a>(choice: &DeviceChoice<'a>, layer: LinkLayer) -> Option<PortView<'a>> {
    let hardware = choice.context.input.node.hardware;
    let fastest = choice.chosen.iter().filter_map(|port| nominal_rate(port.nic)).fold(0.0, f32::max);
    let is_fast =
        |port: &PortView<'_>| nominal_rate(port.nic).is_some_and(|rate| rate * MAX_SLOWDOWN >= fastest);
    let candidates = || choice.chosen.iter().copied().filter(|port| is_rail(port) || is_fast(port));
    hardware.gpus.iter().filter(|_| choice.context.input.gpus.is_some()).find_map(|gpu| {
        let distance = |port: &PortView<'_>| hardware.gpu_to_port(gpu, port.nic).class;
        let own = candidates().filter(|port| port.nic.layer == layer).min_by_key(distance)?;
        candidates().all(|port| port.nic.layer == layer || distance(&own) < distance(&port)).then_some(own)
    })
}
