//! The one decision that every task of the step obeys.

use std::collections::{BTreeMap, BTreeSet};

use fabric_check_contract::config::{HostList, Steps};
use fabric_check_contract::handoff::{LaterChange, TaskOrder};
use fabric_check_contract::request::{OnFailure, Request};
use fabric_check_contract::settings::{JobSettings, Library, Release};
use fabric_check_contract::withdrawal::{NodeGroup, PortUse, Withdrawal, WithdrawalError, WithdrawnPort};

use super::job::Job;
use crate::model::finding::Severity;
use crate::model::layout::Role;
use crate::model::transport::Transport;
use crate::report::{Decision, NodeReport, RailReport, Report, Status, Verdict};
use crate::wording::{count, host_list};

const NVSHMEM_BY_RANK: &str = "NVSHMEM will take one NIC for each local rank, and not the nearest; a GPU keeps its own \
                               NIC only if the local ranks use the GPUs in order";

pub struct DecisionInput<'a> {
    pub request: Request,
    pub site: &'a Steps,
    /// The components of the job, in order. This is empty if Slurm did not answer.
    pub jobs: &'a [Job],
    pub later_change: LaterChange,
    pub job: &'a JobSettings,
}

#[derive(Debug, thiserror::Error)]
enum CannotRequeue {
    #[error("it is not a batch job")]
    NotBatch,
    #[error("the job does not allow it; submit it with --requeue")]
    NotAllowed,
    #[error("no node was drained, so it could get the same nodes again")]
    NothingDrained,
    #[error("its --nodelist needs {0}, which is drained")]
    NeedsDrainedNode(String),
    #[error("it has been restarted {}, and steps.max_requeues allows no more", count(*restarts as usize, "time"))]
    TooManyRestarts { restarts: u32 },
}

#[derive(Debug, thiserror::Error)]
enum CannotDegrade {
    #[error("a failure is not confined to a rail")]
    NotConfined,
    #[error("no variable withdraws a rail of {0} from every library")]
    NoVariable(Transport),
    #[error("{0} in the container outranks NVSHMEM's variables; move its lists into variables")]
    FileInContainer(String),
    #[error(transparent)]
    Withdrawal(#[from] WithdrawalError),
}

/// Records the decision in the report, and gives the order for the tasks.
pub fn decide(report: &mut Report, input: &DecisionInput<'_>) -> TaskOrder {
    let Request { on_failure, strict, .. } = input.request;
    let has_failed = report.verdict == Verdict::Fail;
    let is_interrupted = report.was_interrupted();
    let is_incomplete = report.findings.iter().any(|finding| finding.code.is_unchecked());
    report.remark = None;
    if has_failed && on_failure == OnFailure::Requeue && !is_interrupted {
        requeue(report, input)
    } else if is_interrupted || (strict && is_incomplete) {
        refuse(report, None)
    } else if !has_failed || on_failure == OnFailure::Warn {
        report.decision = Some(Decision::Start);
        TaskOrder::Start
    } else if on_failure == OnFailure::Degrade {
        degrade(report, input)
    } else {
        let hint = plan_withdrawal(report, input).ok().map(|(_, withdrawal)| {
            format!("--fabric-check=degrade would run it on {}", count(withdrawal.fewest_rails(), "rail"))
        });
        refuse(report, hint)
    }
}

fn refuse(report: &mut Report, remark: Option<String>) -> TaskOrder {
    report.decision = Some(Decision::Refuse);
    report.remark = remark;
    TaskOrder::Refuse
}

/// The tasks are refused in either case, since a requeued job starts again from its beginning.
fn requeue(report: &mut Report, input: &DecisionInput<'_>) -> TaskOrder {
    if let Err(reason) = check_requeue(report, input) {
        return refuse(report, Some(format!("not requeued: {reason}")));
    }
    report.decision = Some(Decision::Requeue);
    TaskOrder::Refuse
}

fn degrade(report: &mut Report, input: &DecisionInput<'_>) -> TaskOrder {
    match plan_withdrawal(report, input) {
        Ok((failed_rails, withdrawal)) => {
            report.decision = Some(Decision::Degrade);
            report.withdrawn_rails = failed_rails.into_iter().collect();
            let shows_nvshmem = nvshmem_releases(report).next().is_some()
                || input.job.names().any(|name| name.starts_with(Library::Nvshmem.prefix()));
            report.remark = (shows_nvshmem && withdrawal.changes_nvshmems_assignment(input.job))
                .then(|| NVSHMEM_BY_RANK.into());
            TaskOrder::Degrade(withdrawal, input.later_change)
        }
        Err(reason) => refuse(report, Some(format!("cannot degrade: {reason}"))),
    }
}

fn check_requeue(report: &Report, input: &DecisionInput<'_>) -> Result<(), CannotRequeue> {
    let job = input.jobs.first().filter(|job| job.is_batch).ok_or(CannotRequeue::NotBatch)?;
    let required: Vec<HostList> =
        input.jobs.iter().filter_map(|job| job.required_nodes.as_ref()?.parse().ok()).collect();
    let is_required = |node: &&str| required.iter().any(|list| list.contains(node));
    if !job.may_requeue {
        Err(CannotRequeue::NotAllowed)
    } else if report.drained_nodes().next().is_none() {
        Err(CannotRequeue::NothingDrained)
    } else if let Some(node) = report.drained_nodes().find(is_required) {
        Err(CannotRequeue::NeedsDrainedNode(node.into()))
    } else if job.restarts >= input.site.max_requeues {
        Err(CannotRequeue::TooManyRestarts { restarts: job.restarts })
    } else {
        Ok(())
    }
}

/// The rails that have failed, and the ports that each node keeps without them.
fn plan_withdrawal(
    report: &Report,
    input: &DecisionInput<'_>,
) -> Result<(BTreeSet<usize>, Withdrawal), CannotDegrade> {
    let failures = report.findings.iter().filter(|finding| finding.severity == Severity::Fail);
    let mut failed_rails: BTreeSet<_> =
        failures.map(|finding| finding.rail).collect::<Option<_>>().ok_or(CannotDegrade::NotConfined)?;
    if report.findings.iter().any(|finding| finding.code.is_unfinished()) {
        // A transfer may have failed on these, with no time left to find out why.
        let in_doubt = report.findings.iter().filter(|finding| finding.code.is_unchecked());
        failed_rails.extend(in_doubt.filter_map(|finding| finding.rail));
    }
    let all_ports = || report.nodes.iter().flat_map(|node| &node.rails);
    if let Some(port) = all_ports().find(|port| port.transport.is_connectionless()) {
        return Err(CannotDegrade::NoVariable(port.transport.clone()));
    }
    if let Some(file) = &report.nvshmem_file_in_container {
        return Err(CannotDegrade::FileInContainer(file.clone()));
    }
    let working_rails: BTreeSet<_> =
        all_ports().filter(|port| has_passed(port)).map(|port| port.rail).collect();
    let mut nodes_by_ports: BTreeMap<Vec<WithdrawnPort>, Vec<&str>> = BTreeMap::new();
    for node in &report.nodes {
        nodes_by_ports.entry(port_uses(node, &failed_rails, &working_rails)).or_default().push(&node.name);
    }
    let groups =
        nodes_by_ports.into_iter().map(|(ports, nodes)| NodeGroup { nodes: host_list(nodes), ports });
    let releases: Option<Vec<_>> = nvshmem_releases(report).collect();
    let newest_nvshmem = releases.and_then(|releases| releases.into_iter().max());
    let withdrawal = Withdrawal::new(input.site.min_rails, groups.collect(), newest_nvshmem)?;
    withdrawal.check(input.job)?;
    Ok((failed_rails, withdrawal))
}

/// The release of each copy of NVSHMEM that the application loads, or `None` for a copy that does not say.
fn nvshmem_releases(report: &Report) -> impl Iterator<Item = Option<Release>> {
    let copies = report.libraries.iter().filter(|library| library.name == Library::Nvshmem.name());
    copies.map(|library| Release::parse(library.release.as_ref()?))
}

fn has_passed(port: &RailReport) -> bool {
    port.host.status == Status::Pass
}

fn port_uses(
    node: &NodeReport,
    failed_rails: &BTreeSet<usize>,
    working_rails: &BTreeSet<usize>,
) -> Vec<WithdrawnPort> {
    let has_rail = node.rails.iter().any(|port| port.role == Role::Rail);
    // A GPU with several rails counts for the first that works.
    let mut rail_of_gpu = BTreeMap::new();
    let (failed, others): (Vec<_>, Vec<_>) =
        node.rails.iter().partition(|port| failed_rails.contains(&port.rail));
    for port in others.into_iter().chain(failed) {
        for gpu in port.other_gpus.iter().chain([&port.gpu]).flat_map(|gpu| &gpu.pci) {
            rail_of_gpu.entry(gpu).or_insert(port.rail);
        }
    }
    let mut ports = Vec::new();
    for port in &node.rails {
        let usage = if failed_rails.contains(&port.rail) {
            PortUse::Withdrawn
        } else if has_passed(port) && (port.role == Role::Rail || !has_rail) {
            PortUse::Rail
        } else if working_rails.contains(&port.rail) {
            // A rail that one node left untested stays on all, or the nodes' lists would not match.
            PortUse::Kept
        } else {
            continue;
        };
        let gpus = rail_of_gpu.values().filter(|&&rail| rail == port.rail).count();
        ports.push(WithdrawnPort { device: port.device.clone(), number: port.port, usage, gpus });
    }
    ports
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::LoadedRelease;
    use crate::fixtures::{cluster, dead, report};
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::finding::{Code, Finding};

    fn decided(report: &Report, words: &str, site: &str, job: &str) -> (Report, TaskOrder) {
        let mut report = report.clone();
        let input = DecisionInput {
            request: words.parse().unwrap(),
            site: &toml::from_str(site).unwrap(),
            jobs: &Job::parse_all(&[format!("JobId=1 {job}")]),
            later_change: LaterChange::Nothing,
            job: &JobSettings::default(),
        };
        let order = decide(&mut report, &input);
        (report, order)
    }

    #[test]
    fn the_decision_follows_the_verdict_and_the_words() {
        let starts = |report: &Report| {
            ["", "warn", "strict"]
                .map(|words| matches!(decided(report, words, "", ""), (_, TaskOrder::Start)))
        };
        let mut failed = report(cluster(3, 1), dead(&[(1, 0)]));
        assert_eq!(starts(&report(cluster(3, 1), dead(&[]))), [true, true, true]);
        assert_eq!(starts(&failed), [false, true, false]);
        assert_eq!(starts(&Report::unchecked(Code::NodeSilent, "")), [true, true, false]);
        assert_eq!(starts(&Report::unchecked(Code::Interrupted, "")), [false, false, false]);
        failed.add([Finding::unchecked(Code::NodeSilent, "")]);
        assert_eq!((failed.verdict, starts(&failed)), (Verdict::Fail, [false, true, false]));
    }

    #[test]
    fn every_failed_rail_is_withdrawn_everywhere_under_each_nodes_own_names() {
        let mut nodes = cluster(4, 3);
        nodes[2].ports[1].id.device = "other".into();
        let failed = report(nodes, dead(&[(1, 0), (3, 2)]));
        let (report, order) = decided(&failed, "degrade", "", "");
        assert_eq!((report.decision, report.withdrawn_rails), (Some(Decision::Degrade), vec![0, 2]));
        let TaskOrder::Degrade(withdrawal, _) = order else { panic!("{order:?}") };
        let nccl = |node| {
            BTreeMap::from_iter(withdrawal.settings(Some(node), &JobSettings::default()).unwrap())["NCCL_IB_HCA"].clone()
        };
        assert_eq!(["n1", "n3"].map(nccl), ["=rxe1:1", "=other:1"]);

        let (report, order) = decided(&failed, "degrade", "min_rails = 2", "");
        assert!(order == TaskOrder::Refuse && report.remark.unwrap().contains("steps.min_rails is 2"));
        let (report, _) = decided(&failed, "", "", "");
        assert_eq!(report.remark.unwrap(), "--fabric-check=degrade would run it on 1 rail");
    }

    #[test]
    fn nvshmem_is_spared_its_switch_only_if_every_copy_is_known_to_be_old() {
        for (releases, needs_switch) in [
            (&[Some("3.7.2")][..], false),
            (&[Some("3.7.2"), Some("3.8.0")], true),
            (&[Some("3.7.2"), None], true),
        ] {
            let mut failed = report(cluster(3, 2), dead(&[(1, 0)]));
            let copy = |release: &Option<&str>| LoadedRelease {
                name: "NVSHMEM".into(),
                release: release.map(String::from),
                path: String::new(),
            };
            failed.libraries = releases.iter().map(copy).collect();
            let (report, TaskOrder::Degrade(withdrawal, _)) = decided(&failed, "degrade", "", "") else {
                panic!()
            };
            let settings = withdrawal.settings(None, &JobSettings::default()).unwrap();
            let has_switch = settings.contains(&("NVSHMEM_ENABLE_NIC_PE_MAPPING", "1".into()));
            assert_eq!([has_switch, report.remark.is_some()], [needs_switch; 2], "{releases:?}");
        }
    }

    #[test]
    fn a_check_that_was_cut_short_also_withdraws_the_rails_that_it_left_in_doubt() {
        let mut failed = report(cluster(3, 3), dead(&[(1, 0)]));
        failed.add([Finding { rail: Some(2), ..Finding::unchecked(Code::NotChecked, "") }]);
        assert_eq!(decided(&failed, "degrade", "", "").0.withdrawn_rails, [0]);
        failed.add([Finding::unchecked(Code::NodeSilent, "")]);
        assert_eq!(decided(&failed, "degrade", "", "").0.withdrawn_rails, [0, 2]);
    }

    #[test]
    fn a_slingshot_rail_is_not_withdrawn_by_variables_that_its_libraries_ignore() {
        let mut nodes = cluster(3, 2);
        let ports = nodes.iter_mut().flat_map(|node| &mut node.ports);
        ports.for_each(|port| port.transport = Transport::Libfabric("cxi".into()));
        let (report, order) = decided(&report(nodes, dead(&[(1, 0)])), "degrade", "", "");
        assert!(order == TaskOrder::Refuse && report.remark.unwrap().contains("a rail of libfabric:cxi"));
    }

    #[test]
    fn a_job_is_requeued_only_if_it_would_then_run_elsewhere() {
        let undrained = report(cluster(3, 1), dead(&[(1, 0)]));
        let mut drained = undrained.clone();
        drained.apply_drain_outcome("n2", &FaultKey::rail(0), &DrainOutcome::Drained);
        for (report, job, expected) in [
            (&drained, "BatchFlag=1 Requeue=1 Restarts=2 ReqNodeList=n1", "Some(Requeue) None"),
            (&drained, "BatchFlag=1 Requeue=1 Restarts=3", "restarted 3 times"),
            (&drained, "BatchFlag=1 Requeue=1 ReqNodeList=n[1-2]", "needs n2"),
            (&drained, "BatchFlag=1 Requeue=0", "does not allow"),
            (&drained, "BatchFlag=0 Requeue=1", "not a batch job"),
            (&undrained, "BatchFlag=1 Requeue=1", "no node was drained"),
        ] {
            let (report, order) = decided(report, "requeue", "", job);
            let outcome = format!("{:?} {:?}", report.decision, report.remark);
            assert!(order == TaskOrder::Refuse && outcome.contains(expected), "{outcome}");
        }
    }
}
