//! The node that is unlike the others of its step.

use std::collections::BTreeMap;

use super::{Component, NodeInspection};
use crate::inspect::commonest;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::topology::findings::about;
use crate::wording::{bytes, host_list, printable};

/// Longer host lists are counted instead.
const MAX_HOST_LIST: usize = 60;

struct Entry<'a, T> {
    node: &'a str,
    value: T,
    part: Option<&'a Component>,
}

/// One that differs, with what most have and who they are.
struct Oddity<'a, T> {
    entry: Entry<'a, T>,
    usual: T,
    others: String,
    is_outnumbered: bool,
}

fn oddities<T: Ord + Clone>(group: Vec<Entry<'_, T>>) -> Vec<Oddity<'_, T>> {
    let Some(usual) = commonest(group.iter().map(|entry| &entry.value)).cloned() else { return Vec::new() };
    let (alike, odd): (Vec<_>, Vec<_>) = group.into_iter().partition(|entry| entry.value == usual);
    if odd.is_empty() {
        return Vec::new();
    }
    let list = host_list(alike.iter().map(|entry| entry.node));
    let others = if list.len() > MAX_HOST_LIST { format!("{} other nodes", alike.len()) } else { list };
    let is_outnumbered = alike.len() > odd.len();
    odd.into_iter()
        .map(|entry| Oddity { entry, usual: usual.clone(), others: others.clone(), is_outnumbered })
        .collect()
}

/// Parts are compared with those of the same model in the same place.
fn among_parts<'a, T: Ord + Clone>(
    checkups: &'a BTreeMap<String, NodeInspection>,
    value: impl Fn(&'a Component) -> Option<T>,
) -> impl Iterator<Item = Oddity<'a, T>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, checkup) in checkups {
        for (index, part) in checkup.parts.iter().enumerate() {
            // Virtual machines and replaced boards move addresses, and keep the order.
            let place = checkup.parts[..index].iter().filter(|earlier| earlier.model == part.model).count();
            let entry = value(part).map(|value| Entry { node, value, part: Some(part) });
            groups.entry((part.model, part.port.is_some(), place)).or_default().extend(entry);
        }
    }
    groups.into_values().flat_map(oddities)
}

impl<T> Oddity<'_, T> {
    fn finding(&self, code: Code, what: &str, show: impl Fn(&T) -> String) -> Finding {
        let (own, usual) = (show(&self.entry.value), show(&self.usual));
        let owner = if self.is_outnumbered { Owner::Node } else { Owner::Unknown };
        let message = format!("{what} is {own}, and {usual} on {}", self.others);
        let finding = Finding::new(code, Severity::Warn, owner, message).on(self.entry.node);
        match self.entry.part {
            Some(Component { port: Some(port), .. }) => about(port, finding),
            Some(gpu) => Finding { gpu: gpu.pci.as_deref().map(printable), ..finding },
            None => finding,
        }
    }
}

pub(super) fn odd_ones(checkups: &BTreeMap<String, NodeInspection>) -> Vec<Finding> {
    let mut findings = Vec::new();
    type Text = fn(&Component) -> Option<&String>;
    let texts: [(Code, &str, Text); 3] = [
        (Code::FirmwareDiffers, "the firmware", |part| part.firmware.as_ref()),
        (Code::DriverDiffers, "the driver", |part| part.driver.as_ref()),
        (Code::QosMismatch, "the setting", |part| part.qos.as_ref()),
    ];
    for (code, what, value) in texts {
        findings.extend(among_parts(checkups, value).map(|it| it.finding(code, what, ToString::to_string)));
    }
    // More is no fault.
    let is_less = |it: &Oddity<'_, u64>| it.entry.value < it.usual;
    let rates = among_parts(checkups, |part| part.megabits).filter(is_less);
    let rates = rates.map(|it| {
        it.finding(Code::LinkRateLow, "the link's rate", |&it| format!("{} Gb/s", it as f64 / 1000.0))
    });
    let bars = among_parts(checkups, |part| part.bar_bytes).filter(is_less);
    let bars = bars.map(|it| it.finding(Code::GpuBarSmall, "the GPU's window for NICs", |&size| bytes(size)));
    findings.extend(rates.chain(bars).map(|finding| Finding { owner: Owner::Node, ..finding }));
    findings.extend(libraries(checkups));
    findings
}

fn libraries(checkups: &BTreeMap<String, NodeInspection>) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, checkup) in checkups {
        for (name, file) in checkup.diagnosis.libraries.iter().filter(|it| !it.1.build.is_empty()) {
            // One build may be mounted in different places.
            groups
                .entry(name)
                .or_default()
                .push((Entry { node, value: &file.build, part: None }, &file.path));
        }
    }
    let of_name = |(name, group): (&String, Vec<(Entry<'_, &String>, &String)>)| {
        let paths: BTreeMap<_, _> =
            group.iter().map(|(entry, path)| (entry.value.clone(), (*path).clone())).collect();
        let show = |build: &&String| format!("{} (build {build})", paths[*build]);
        let odd = oddities(group.into_iter().map(|it| it.0).collect());
        odd.iter()
            .map(|it| Finding { owner: Owner::Job, ..it.finding(Code::LibrariesDiffer, name, show) })
            .collect::<Vec<_>>()
    };
    groups.into_iter().flat_map(of_name).collect()
}
