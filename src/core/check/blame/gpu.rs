//! Ports that work in host memory: what their GPUs show. Where host memory fails, no GPU is blamed.

use std::collections::HashMap;

use super::{ConfirmMethod, PortFinding, RailView};
use crate::check::evidence::Evidence;
use crate::check::gpu_evidence::GpuPathStatus;
use crate::check::plan::gpu::{host_partner, is_unexplained};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::gpu::{GpuAccess, GpuPath, NodeGpus};
use crate::model::outcome::{Fault, TestError, fault_of};
use crate::model::port_ref::{PairKind, PortMemory};
use crate::wording::{count, host_list};

/// A GPU and its port.
struct Case<'a> {
    evidence: &'a Evidence,
    first: PortMemory,
    /// Up to two like lanes of other nodes on which GPUDirect works.
    witnesses: Vec<PortMemory>,
}

/// If so, none has a charge.
pub(super) fn are_all_sound(evidence: &Evidence) -> bool {
    !evidence.full
        && evidence.gpu.has_only_passes()
        && evidence.nodes.iter().all(|it| it.gpus.ruled_out.is_empty())
}

pub(super) fn charges(rail: &RailView<'_>) -> Vec<PortFinding> {
    let evidence = rail.evidence;
    let seats = rail.seats.iter().filter(|&&seat| evidence.proven(seat));
    let places: Vec<_> = seats.flat_map(|seat| seat.gpu_memories(&evidence.nodes)).collect();
    let mut working: HashMap<Option<PairKind<'_>>, Vec<PortMemory>> = HashMap::new();
    for &place in places.iter().filter(|&&place| evidence.gpu.working(place).is_some()) {
        let like = working.entry(place.pair_kind(&evidence.nodes)).or_default();
        if like.len() < 3 && like.last().is_none_or(|last| last.port_ref != place.port_ref) {
            like.push(place);
        }
    }
    let charge = |&first: &PortMemory| {
        let like = working.get(&first.pair_kind(&evidence.nodes)).into_iter().flatten().copied();
        let case = Case {
            evidence,
            first,
            witnesses: like.filter(|it| it.port_ref != first.port_ref).take(2).collect(),
        };
        let finding = case.judge()?;
        // Wardens test a GPU against host memory, which a failure only between two GPUs has passed.
        let is_broken = |place| matches!(evidence.gpu.status(place), GpuPathStatus::Broken(_));
        let repeatable =
            evidence.gpu.path(first).is_none() || is_broken(first) || is_broken(first.other_path());
        let partner = host_partner(evidence, first.port_ref)
            .filter(|_| repeatable && finding.severity == Severity::Fail);
        let ground = partner.map(|partner| ConfirmMethod::Gpu { partner, witnesses: case.witnesses });
        Some(PortFinding { place: first, finding, ground })
    };
    places.iter().filter_map(charge).collect()
}

/// Nodes with GPUs that the check should have found, and did not.
pub(super) fn unseen(evidence: &Evidence) -> impl Iterator<Item = Finding> {
    let nodes = evidence.nodes.iter().enumerate();
    let reachable = nodes.filter(|(node, _)| evidence.ports_of(*node).any(|seat| evidence.proven(seat)));
    reachable.filter_map(|(node, facts)| {
        let places = evidence.ports_of(node).flat_map(|seat| seat.gpu_memories(&evidence.nodes));
        let shown = places.map(|place| match evidence.gpu.access.get(&place) {
            Some(GpuAccess::NotAllocated { visible }) => Some(*visible),
            _ => None,
        });
        let shown: Vec<_> = shown.collect();
        let NodeGpus { granted, installed, no_gpu_reason: absence, pairs: lanes, .. } = &facts.gpus;
        let why = match shown.iter().flatten().max() {
            _ if absence.is_some() => return None,
            Some(&visible) if visible < granted.unwrap_or(1) => format!("the GPU runtime shows {visible}"),
            _ if granted.is_some_and(|granted| granted > *installed) => {
                format!("the PCI bus has {installed}")
            }
            _ if !shown.contains(&None) && !facts.has_unselected_rail() => {
                "none that the job holds is paired with a rail".into()
            }
            _ => return None,
        };
        let message = match granted {
            Some(granted) => format!("Slurm gave the step {}, and {why}", count(*granted, "GPU")),
            None => format!("the node has {}, and {why}", count(*installed, "GPU")),
        };
        let finding = if granted.is_some() || lanes.iter().any(|lane| lane.expected) {
            Finding::unchecked(Code::NotChecked, message)
        } else {
            Finding::new(Code::GpuSkipped, Severity::Warn, Owner::Unknown, message)
        };
        let remedy = "have the GPUs and their driver checked; `fabric-check inspect` shows the pairs";
        Some(finding.with_remedy(remedy).on(&facts.name))
    })
}

impl Case<'_> {
    fn judge(&self) -> Option<Finding> {
        let gpu = &self.evidence.gpu;
        let places = || [self.first, self.first.other_path()].into_iter();
        let broken = |place| match gpu.status(place) {
            GpuPathStatus::Broken(fault) => Some((fault, place)),
            _ => None,
        };
        let worst = places().filter_map(broken).min();
        if let Some((Fault::Corrupt, place)) = worst {
            let finding = self.failure(Code::GpuPayloadCorrupt, &self.how_it_fails(place));
            // Nothing repairs a wrong byte, whether or not GPUDirect is expected.
            let owner = if finding.owner == Owner::Node { Owner::Node } else { Owner::Unknown };
            return Some(Finding { severity: Severity::Fail, owner, ..finding });
        }
        if let Some(finding) = places().find_map(|place| self.between_gpus(place)) {
            return Some(finding);
        }
        let both = match gpu.access.get(&self.first)? {
            GpuAccess::Ready { both, .. } => *both,
            GpuAccess::Refused(errors) | GpuAccess::Outdated(errors) => {
                let what = format!("host memory passes, and GPU memory cannot be registered: {errors}");
                return Some(self.failure(Code::GpudirectUnavailable, &what));
            }
            access => return self.unopened(access),
        };
        let tried = || places().take(1 + usize::from(both));
        match (gpu.working(self.first), worst) {
            (None, Some((_, place))) if tried().all(|place| broken(place).is_some()) => {
                Some(self.failure(Code::GpudirectFailed, &self.how_it_fails(place)))
            }
            (None, worst) => {
                let finding = self.unfinished(tried().find(|&place| broken(place).is_none())?);
                let so_far =
                    worst.map(|(_, place)| format!("{}; by the other path, ", self.how_it_fails(place)));
                Some(Finding { message: so_far.unwrap_or_default() + &finding.message, ..finding })
            }
            (Some(good), Some((fault, bad))) => {
                let (good, bad) = (gpu.path(good)?, gpu.path(bad)?);
                let message = format!("GPU memory works via {good}, but not via {bad}: {}", fault.describe());
                let broken = Finding::new(Code::GpudirectPathBroken, Severity::Warn, Owner::Unknown, message);
                let with_cause = |it: Finding| Finding {
                    message: format!("{}; via {bad}, {}", it.message, fault.describe()),
                    ..it
                };
                Some(self.ruled_out(good).map_or(broken, with_cause))
            }
            (Some(good), None) if !both => self.ruled_out(gpu.path(good)?).or_else(|| self.unstable(good)),
            (Some(good), None) => {
                match tried().find(|&place| gpu.status(place) == GpuPathStatus::Undecided) {
                    Some(place) if self.evidence.full || place == self.first => Some(self.unfinished(place)),
                    _ => self.unstable(good),
                }
            }
        }
    }

    /// Only what is expected can fail: elsewhere, jobs stage through host memory.
    fn failure(&self, code: Code, what: &str) -> Finding {
        let known = self.first.pair(&self.evidence.nodes).is_some_and(|lane| lane.expected);
        let like = host_list(self.witnesses.iter().map(|place| self.evidence.name(place.port_ref)));
        match (known, like.is_empty()) {
            (_, false) => {
                Finding::new(code, Severity::Fail, Owner::Node, format!("{what}; GPUDirect works on {like}"))
            }
            (true, true) => Finding::new(code, Severity::Fail, Owner::Node, what),
            (false, true) if code == Code::GpuPayloadCorrupt => {
                Finding::new(code, Severity::Warn, Owner::Site, what)
            }
            (false, true) => Finding::new(code, Severity::Warn, Owner::Site, what).with_remedy(
                "jobs will be slower without GPUDirect: have it set up, or set gpu.direct = \"none\"",
            ),
        }
    }

    fn how_it_fails(&self, place: PortMemory) -> String {
        let gpu = &self.evidence.gpu;
        let failures =
            || gpu.tests_with_hosts(place).filter_map(|it| Some((fault_of(&it.outcome)?, it.link)));
        let sends = failures().any(|(_, link)| link.from == place);
        let direction = match (sends, failures().any(|(_, link)| link.to == place)) {
            (true, true) => "to and from",
            (true, false) => "sending to",
            (false, _) => "receiving from",
        };
        let via = gpu.path(place).map(|path| format!(" via {path}")).unwrap_or_default();
        let what = failures().min().map(|failure| failure.0.describe()).unwrap_or_default();
        format!("host memory passes, GPU memory fails{via} ({direction} a partner's host memory): {what}")
    }

    /// A failure with another GPU that neither end's test against host memory accounts for.
    fn between_gpus(&self, place: PortMemory) -> Option<Finding> {
        let gpu = &self.evidence.gpu;
        let failures = gpu.failures_with_gpus(place).filter(|&(link, fault)| {
            let accounted_for = |end| matches!(gpu.status(end), GpuPathStatus::Broken(_));
            let repeated = gpu.outcomes(link).filter_map(fault_of).count() > 1;
            match fault {
                Fault::Corrupt => !accounted_for(link.from) && !accounted_for(link.to),
                _ => repeated && is_unexplained(self.evidence, link),
            }
        });
        let (link, fault) = failures.min_by_key(|failure| failure.1)?;
        let code = if fault == Fault::Corrupt { Code::GpuPayloadCorrupt } else { Code::GpudirectFailed };
        let partner = self.evidence.name(link.partner_of(place).port_ref);
        let message =
            format!("host memory passes, GPU memory fails with {partner}'s GPU: {}", fault.describe());
        Some(Finding::new(code, Severity::Fail, Owner::Unknown, message))
    }

    fn unopened(&self, access: &GpuAccess) -> Option<Finding> {
        let granted = self.evidence.nodes[self.first.port_ref.node].gpus.granted.is_some();
        let skipped = |owner, why| {
            Finding::new(Code::GpuSkipped, Severity::Warn, owner, format!("GPU memory not tested: {why}"))
        };
        let unchecked = |why| Finding::unchecked(Code::NotChecked, format!("GPU memory not tested: {why}"));
        let install = "put the GPU runtime on the loader's path, or set gpu.direct = \"none\"";
        match access {
            GpuAccess::Ready { .. }
            | GpuAccess::Refused(_)
            | GpuAccess::Outdated(_)
            | GpuAccess::NotAllocated { .. } => None,
            GpuAccess::NoSupport(why) => {
                let message = format!("GPU memory not tested: {why}");
                Some(Finding::new(Code::LibfabricNoGpuMemory, Severity::Warn, Owner::Job, message))
            }
            GpuAccess::Skipped(why) => Some(skipped(Owner::Job, why)),
            GpuAccess::NoRuntime(why) if granted => Some(unchecked(why).with_remedy(install)),
            GpuAccess::NoRuntime(why) => Some(skipped(Owner::Site, why).with_remedy(install)),
            GpuAccess::Unfinished(why) => Some(unchecked(why)),
        }
    }

    fn unfinished(&self, place: PortMemory) -> Finding {
        let gpu = &self.evidence.gpu;
        let lost = match gpu.access.get(&place) {
            Some(GpuAccess::Unfinished(why) | GpuAccess::Skipped(why)) => Some(why),
            _ => gpu
                .tests(place)
                .filter_map(|test| match &test.outcome {
                    Err(TestError::Untested(why)) => Some(why),
                    _ => None,
                })
                .last(),
        };
        let why = lost.map_or("it could not be repeated", String::as_str);
        Finding::unchecked(Code::NotChecked, format!("the test of GPU memory did not finish: {why}"))
    }

    fn ruled_out(&self, only: GpuPath) -> Option<Finding> {
        let settings = &self.evidence.nodes[self.first.port_ref.node].gpus.ruled_out;
        let (_, setting) = settings.iter().find(|entry| entry.0 == only)?;
        let message = format!("GPU memory works only via {only}, which {setting} rules out");
        Some(Finding::new(Code::GpudirectRuledOut, Severity::Warn, Owner::Job, message))
    }

    /// A failure that no broken partner accounts for, and that did not repeat.
    fn unstable(&self, place: PortMemory) -> Option<Finding> {
        let gpu = &self.evidence.gpu;
        let with_hosts = gpu.tests_with_hosts(place).filter_map(|it| Some((it.link, fault_of(&it.outcome)?)));
        let with_gpus = gpu.failures_with_gpus(place).filter(|it| is_unexplained(self.evidence, it.0));
        let (link, fault) = with_hosts.chain(with_gpus).next()?;
        Some(if gpu.outcomes(link).any(Result::is_ok) {
            let message = format!("GPU memory failed once, and then passed: {}", fault.describe());
            Finding::new(Code::RailUnstable, Severity::Warn, Owner::Unknown, message)
        } else {
            self.unfinished(place)
        })
    }
}
