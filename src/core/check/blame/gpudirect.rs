//! Decides whose fault it is when GPU memory fails on a port that works in host memory. Where host memory
//! fails too, no GPU is blamed.
//!
//! Broken GPUDirect fails a node only where it is expected: by the configuration, by the node's history, or
//! because it works on another node with the same hardware. Elsewhere, jobs stage through host memory.

use std::collections::HashMap;

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::check::gpu_evidence::GpuPathStatus;
use crate::check::plan::host_partner;
use crate::check::shortcut::empty_if;
use crate::check::test_result::TestResult;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::gpu::{GpuAccess, GpuPath, NodeGpus};
use crate::model::outcome::Fault;
use crate::model::port_ref::{PairKind, PortMemory};
use crate::wording::host_list;

const MAX_WITNESSES: usize = 2;

pub fn find(rail: &RailView<'_>) -> Vec<PortFinding> {
    empty_if(rail.gpus_all_passed(), || {
        let evidence = rail.evidence;
        let gpus: Vec<_> = rail.proven_ports().flat_map(|port| port.gpu_memories(&evidence.nodes)).collect();
        let working = working_by_kind(evidence, &gpus);
        let blame = |preferred: PortMemory| {
            let same_kind = working.get(&preferred.pair_kind(&evidence.nodes)).into_iter().flatten().copied();
            let elsewhere = same_kind.filter(|other| other.port_ref != preferred.port_ref);
            let gpu = TestedGpu { evidence, preferred, witnesses: elsewhere.take(MAX_WITNESSES).collect() };
            let finding = gpu.finding()?;
            let confirm = if finding.severity == Severity::Fail { gpu.confirm_method() } else { None };
            Some(PortFinding::new(rail.index, preferred, finding).confirmed_by(confirm))
        };
        gpus.into_iter().filter_map(blame).collect()
    })
}

/// A few working GPUs of each kind, on different nodes. Each list has one to spare, since a GPU's own node
/// cannot be its witness.
fn working_by_kind<'a>(
    evidence: &'a Evidence,
    gpus: &[PortMemory],
) -> HashMap<Option<PairKind<'a>>, Vec<PortMemory>> {
    let mut working: HashMap<_, Vec<PortMemory>> = HashMap::new();
    for &gpu in gpus.iter().filter(|&&gpu| evidence.gpu.working(gpu).is_some()) {
        let same_kind = working.entry(gpu.pair_kind(&evidence.nodes)).or_default();
        if same_kind.len() <= MAX_WITNESSES
            && same_kind.last().is_none_or(|last| last.port_ref != gpu.port_ref)
        {
            same_kind.push(gpu);
        }
    }
    working
}

/// One GPU on one proven port.
struct TestedGpu<'a> {
    evidence: &'a Evidence,
    /// The GPU's memory, registered by the path that the job would take.
    preferred: PortMemory,
    /// GPUs of other nodes, with the same hardware, on which GPUDirect works.
    witnesses: Vec<PortMemory>,
}

/// A worse fault sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BrokenPath {
    fault: Fault,
    memory: PortMemory,
}

impl TestedGpu<'_> {
    fn finding(&self) -> Option<Finding> {
        let gpus = &self.evidence.gpu;
        let paths = self.paths();
        let worst = paths.into_iter().filter_map(|memory| self.broken_path(memory)).min();
        if let Some(BrokenPath { fault: Fault::Corrupt, memory }) = worst {
            return Some(self.corrupts_data(memory));
        }
        if let Some(finding) = paths.into_iter().find_map(|memory| self.fails_with_another_gpu(memory)) {
            return Some(finding);
        }
        let registered = match gpus.access.get(&self.preferred)? {
            GpuAccess::Ready { both: true, .. } => &paths[..],
            GpuAccess::Ready { both: false, .. } => &paths[..1],
            access => return self.not_registered(access),
        };
        match (gpus.working(self.preferred), worst) {
            (None, worst) => self.no_path_works(registered, worst),
            (Some(working), Some(broken)) => self.one_path_is_broken(working, broken),
            (Some(working), None) => self.no_path_is_broken(registered, working),
        }
    }

    /// Wardens test a GPU against host memory, so they cannot repeat a failure that shows only between GPUs.
    fn confirm_method(self) -> Option<ConfirmMethod> {
        let gpus = &self.evidence.gpu;
        let is_repeatable = gpus.path(self.preferred).is_none()
            || self.paths().into_iter().any(|memory| gpus.is_broken(memory));
        if !is_repeatable {
            return None;
        }
        let partner = host_partner(self.evidence, self.preferred.port_ref)?;
        Some(ConfirmMethod::Gpu { partner, witnesses: self.witnesses })
    }

    fn paths(&self) -> [PortMemory; 2] {
        [self.preferred, self.preferred.other_path()]
    }

    fn node_gpus(&self) -> &NodeGpus {
        &self.evidence.nodes[self.preferred.port_ref.node].gpus
    }

    fn broken_path(&self, memory: PortMemory) -> Option<BrokenPath> {
        match self.evidence.gpu.status(memory) {
            GpuPathStatus::Broken(fault) => Some(BrokenPath { fault, memory }),
            _ => None,
        }
    }

    /// A failure of the node, or `None` if GPUDirect is not expected to work on it.
    fn node_failure(&self, code: Code, symptom: &str) -> Option<Finding> {
        if !self.witnesses.is_empty() {
            let names =
                host_list(self.witnesses.iter().map(|witness| self.evidence.node_name(witness.port_ref)));
            let message = format!("{symptom}; GPUDirect works on {names}");
            return Some(Finding::new(code, Severity::Fail, Owner::Node, message));
        }
        let is_expected = self.preferred.pair(&self.evidence.nodes).is_some_and(|pair| pair.expected);
        is_expected.then(|| Finding::new(code, Severity::Fail, Owner::Node, symptom))
    }

    fn failure_or_warning(&self, code: Code, symptom: &str) -> Finding {
        self.node_failure(code, symptom).unwrap_or_else(|| {
            let remedy =
                "jobs will be slower without GPUDirect: have it set up, or set gpu.direct = \"none\"";
            Finding::new(code, Severity::Warn, Owner::Site, symptom).with_remedy(remedy)
        })
    }

    /// Nothing repairs a wrong byte, so this fails whether or not GPUDirect is expected.
    fn corrupts_data(&self, memory: PortMemory) -> Finding {
        let symptom = self.describe_failure(memory);
        self.node_failure(Code::GpuPayloadCorrupt, &symptom)
            .unwrap_or_else(|| Finding::new(Code::GpuPayloadCorrupt, Severity::Fail, Owner::Unknown, symptom))
    }

    /// Finds a failure between two GPUs that neither one's test against host memory accounts for.
    fn fails_with_another_gpu(&self, memory: PortMemory) -> Option<Finding> {
        let gpus = &self.evidence.gpu;
        let unexplained = gpus.failures_with_gpus(memory).filter(|&(link, fault)| match fault {
            Fault::Corrupt => !gpus.is_broken(link.from) && !gpus.is_broken(link.to),
            _ => gpus.failure_count(link) > 1 && gpus.both_pass_with_hosts(link),
        });
        let (link, fault) = unexplained.min_by_key(|&(_, fault)| fault)?;
        let code = if fault == Fault::Corrupt { Code::GpuPayloadCorrupt } else { Code::GpudirectFailed };
        let partner = self.evidence.node_name(link.partner_of(memory).port_ref);
        let message =
            format!("host memory passes, GPU memory fails with {partner}'s GPU: {}", fault.describe());
        Some(Finding::new(code, Severity::Fail, Owner::Unknown, message))
    }

    fn not_registered(&self, access: &GpuAccess) -> Option<Finding> {
        let not_tested = |why| format!("GPU memory not tested: {why}");
        let warning = |code, owner, why| Finding::new(code, Severity::Warn, owner, not_tested(why));
        let install_runtime = "put the GPU runtime on the loader's path, or set gpu.direct = \"none\"";
        Some(match access {
            GpuAccess::Ready { .. } | GpuAccess::NotAllocated { .. } => return None,
            GpuAccess::RegistrationFailed(errors) => {
                let symptom = format!("host memory passes, and GPU memory cannot be registered: {errors}");
                self.failure_or_warning(Code::GpudirectUnavailable, &symptom)
            }
            GpuAccess::LibraryTooOld(errors) => warning(Code::GpudirectUnavailable, Owner::Job, errors)
                .with_remedy("give the job a newer release of that library, or it will copy through host memory"),
            GpuAccess::NotInGpu(errors) => warning(Code::GpudirectUnavailable, Owner::Site, errors).with_remedy(
                "have AMD's peer-memory client installed, or a kernel from 2025 on with CONFIG_PCI_P2PDMA and \
                 CONFIG_DMABUF_MOVE_NOTIFY",
            ),
            GpuAccess::NoSupport(why) => warning(Code::LibfabricNoGpuMemory, Owner::Job, why),
            GpuAccess::Skipped(why) => warning(Code::GpuSkipped, Owner::Job, why),
            GpuAccess::NoRuntime(why) if self.node_gpus().allocated.is_some() => {
                Finding::unchecked(Code::NotChecked, not_tested(why)).with_remedy(install_runtime)
            }
            GpuAccess::NoRuntime(why) => {
                warning(Code::GpuSkipped, Owner::Site, why).with_remedy(install_runtime)
            }
            GpuAccess::Unfinished(why) => Finding::unchecked(Code::NotChecked, not_tested(why)),
        })
    }

    /// GPUDirect has failed only if every path that registers is known to be broken.
    fn no_path_works(&self, registered: &[PortMemory], worst: Option<BrokenPath>) -> Option<Finding> {
        let symptom = worst.map(|broken| self.describe_failure(broken.memory));
        let Some(&undecided) = registered.iter().find(|&&memory| !self.evidence.gpu.is_broken(memory)) else {
            return Some(self.failure_or_warning(Code::GpudirectFailed, &symptom?));
        };
        let mut finding = self.unfinished(undecided);
        if let Some(symptom) = symptom {
            finding.message = format!("{symptom}; by the other path, {}", finding.message);
        }
        Some(finding)
    }

    fn one_path_is_broken(&self, working: PortMemory, broken: BrokenPath) -> Option<Finding> {
        let working_path = self.evidence.gpu.path(working)?;
        let broken_path = self.evidence.gpu.path(broken.memory)?;
        let symptom = broken.fault.describe();
        if let Some(mut finding) = self.ruled_out(working_path) {
            finding.message = format!("{}; via {broken_path}, {symptom}", finding.message);
            return Some(finding);
        }
        let message = format!("GPU memory works via {working_path}, but not via {broken_path}: {symptom}");
        Some(Finding::new(Code::GpudirectPathBroken, Severity::Warn, Owner::Unknown, message))
    }

    fn no_path_is_broken(&self, registered: &[PortMemory], working: PortMemory) -> Option<Finding> {
        let gpus = &self.evidence.gpu;
        if registered.len() == 1 {
            return self.ruled_out(gpus.path(working)?).or_else(|| self.failed_once(working));
        }
        // A quick check does not test the fallback of a preferred path that works.
        match registered.iter().find(|&&memory| gpus.status(memory) == GpuPathStatus::Undecided) {
            Some(&undecided) if self.evidence.full || undecided == self.preferred => {
                Some(self.unfinished(undecided))
            }
            _ => self.failed_once(working),
        }
    }

    /// Warns if a setting of the job forbids the only path that works.
    fn ruled_out(&self, only_path: GpuPath) -> Option<Finding> {
        let (_, setting) = self.node_gpus().disabled_paths.iter().find(|(path, _)| *path == only_path)?;
        let message = format!("GPU memory works only via {only_path}, which {setting} rules out");
        Some(Finding::new(Code::GpudirectRuledOut, Severity::Warn, Owner::Job, message))
    }

    /// Finds a failure that did not repeat, and that no broken partner accounts for.
    fn failed_once(&self, memory: PortMemory) -> Option<Finding> {
        let gpus = &self.evidence.gpu;
        let with_gpus = gpus.failures_with_gpus(memory).filter(|&(link, _)| gpus.both_pass_with_hosts(link));
        let (link, fault) = gpus.failures_with_hosts(memory).chain(with_gpus).next()?;
        if gpus.outcomes(link).all(Result::is_err) {
            return Some(self.unfinished(memory));
        }
        let message = format!("GPU memory failed once, and then passed: {}", fault.describe());
        Some(Finding::new(Code::RailUnstable, Severity::Warn, Owner::Unknown, message))
    }

    fn unfinished(&self, memory: PortMemory) -> Finding {
        let gpus = &self.evidence.gpu;
        let why = match gpus.access.get(&memory) {
            Some(GpuAccess::Unfinished(why) | GpuAccess::Skipped(why)) => why.as_str(),
            _ => gpus
                .tests(memory)
                .filter_map(TestResult::why_untested)
                .last()
                .unwrap_or("it could not be repeated"),
        };
        Finding::unchecked(Code::NotChecked, format!("the test of GPU memory did not finish: {why}"))
    }

    fn describe_failure(&self, memory: PortMemory) -> String {
        let gpus = &self.evidence.gpu;
        let fails_to_send = gpus.failures_with_hosts(memory).any(|(link, _)| link.from == memory);
        let fails_to_receive = gpus.failures_with_hosts(memory).any(|(link, _)| link.to == memory);
        let direction = match (fails_to_send, fails_to_receive) {
            (true, true) => "to and from",
            (true, false) => "sending to",
            (false, _) => "receiving from",
        };
        let via = gpus.path(memory).map(|path| format!(" via {path}")).unwrap_or_default();
        let worst_fault = gpus.failures_with_hosts(memory).map(|(_, fault)| fault).min();
        let symptom = worst_fault.map(Fault::describe).unwrap_or_default();
        format!("host memory passes, GPU memory fails{via} ({direction} a partner's host memory): {symptom}")
    }
}
