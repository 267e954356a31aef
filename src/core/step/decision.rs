//! The one decision that every task of the step obeys.

use std::collections::{BTreeMap, BTreeSet};

use fabric_check_contract::config::{HostList, Steps};
use fabric_check_contract::handoff::TaskOrder;
use fabric_check_contract::request::{OnFailure, Request};
use fabric_check_contract::withdrawal::{Kind, Use, Withdrawal};

use super::job::Job;
use crate::model::finding::{Code, Severity};
use crate::model::layout::Role;
use crate::report::{Decision, NodeReport, RailReport, Report, Status, Verdict};
use crate::wording::{count, host_list};

pub struct DecisionInput<'a> {
    pub request: Request,
    pub site: &'a Steps,
    /// The job's parts, the first one first; none if Slurm did not say.
    pub jobs: &'a [Job],
    /// The job's variables.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

/// Notes the decision in the report, and gives the order for the tasks.
pub fn decide(report: &mut Report, given: &DecisionInput<'_>) -> TaskOrder {
    let has = |wanted: fn(Code) -> bool| report.findings.iter().any(|finding| wanted(finding.code));
    let is_interrupted = has(|code| code == Code::Interrupted);
    let is_barred = is_interrupted || (given.request.strict && has(Code::is_unchecked));
    let (mut order, mut remark) = (TaskOrder::Refuse, None);
    let fate = match given.request.on_failure {
        OnFailure::Requeue if report.verdict == Verdict::Fail && !is_interrupted => {
            remark = obstacle_to_requeue(report, given).map(|why| format!("not requeued: {why}"));
            if remark.is_none() { Decision::Requeue } else { Decision::Refuse }
        }
        _ if is_barred => Decision::Refuse,
        on_failure if report.verdict != Verdict::Fail || on_failure == OnFailure::Warn => {
            order = TaskOrder::Start;
            Decision::Start
        }
        on_failure => match (withdraw(report, given), on_failure == OnFailure::Degrade) {
            (Ok((rails, withdrawal)), true) => {
                (report.withdrawn_rails, order) = (rails, TaskOrder::Degrade(withdrawal));
                Decision::Degrade
            }
            (Ok((_, withdrawal)), false) => {
                let rails = count(withdrawal.fewest_rails(), "rail");
                remark = Some(format!("--fabric-check=degrade would run it on {rails}"));
                Decision::Refuse
            }
            (Err(why), asked) => {
                remark = asked.then(|| format!("cannot degrade: {why}"));
                Decision::Refuse
            }
        },
    };
    (report.decision, report.remark) = (Some(fate), remark);
    order
}

fn obstacle_to_requeue(report: &Report, given: &DecisionInput<'_>) -> Option<String> {
    let Some(job) = given.jobs.first().filter(|job| job.is_batch) else {
        return Some("it is not a batch job".into());
    };
    let required = given.jobs.iter().filter_map(|job| HostList::try_from(job.required_nodes.clone()?).ok());
    let required: Vec<_> = required.collect();
    let is_required = |node: &&str| required.iter().any(|list| list.contains(node));
    if !job.may_requeue {
        Some("the job does not allow it; submit it with --requeue".into())
    } else if report.drained_nodes().next().is_none() {
        Some("no node was drained, so it could get the same nodes again".into())
    } else if let Some(node) = report.drained_nodes().find(is_required) {
        Some(format!("its --nodelist needs {node}, which is drained"))
    } else {
        let times = count(job.restarts as usize, "time");
        (job.restarts >= given.site.max_requeues)
            .then(|| format!("it has been restarted {times}, and steps.max_requeues allows no more"))
    }
}

/// The rails to withdraw, and what that leaves of each node.
fn withdraw(report: &Report, given: &DecisionInput<'_>) -> Result<(Vec<usize>, Withdrawal), String> {
    let failures = report.findings.iter().filter(|finding| finding.severity == Severity::Fail);
    let failed: BTreeSet<_> = failures
        .map(|finding| finding.rail)
        .collect::<Option<_>>()
        .ok_or("a failure is not confined to a rail")?;
    let mut all = report.nodes.iter().flat_map(|node| &node.rails);
    if let Some(port) = all.find(|it| it.transport.is_connectionless()) {
        return Err(format!("no variable withdraws a rail of {} from every library", port.transport));
    }
    let passes = |port: &RailReport| port.host.status == Status::Pass;
    let working: BTreeSet<_> =
        report.nodes.iter().flat_map(|node| &node.rails).filter(|it| passes(it)).map(|it| it.rail).collect();
    let ports = |node: &NodeReport| {
        let has_rail = node.rails.iter().any(|port| port.role == Role::Rail);
        let usage = |port: &RailReport| match () {
            _ if failed.contains(&port.rail) => Some(Use::Withdrawn),
            _ if passes(port) && (port.role == Role::Rail || !has_rail) => Some(Use::Rail),
            // A rail that one node left untested stays on all, or the nodes would no longer match.
            _ => working.contains(&port.rail).then_some(Use::Kept),
        };
        node.rails.iter().filter_map(|port| Some((port.device.clone(), port.port, usage(port)?))).collect()
    };
    let mut kinds: BTreeMap<Vec<_>, Vec<&str>> = BTreeMap::new();
    report.nodes.iter().for_each(|node| kinds.entry(ports(node)).or_default().push(&node.name));
    let kinds = kinds.into_iter().map(|(ports, nodes)| Kind { nodes: host_list(nodes), ports }).collect();
    let withdrawal = Withdrawal::new(given.site.min_rails, kinds)?;
    withdrawal.check(given.variable)?;
    Ok((failed.into_iter().collect(), withdrawal))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::finding::Finding;
    use crate::model::transport::Transport;

    fn decided(report: &Report, words: &str, site: &str, job: &str) -> (Report, TaskOrder) {
        let (mut report, jobs) = (report.clone(), Job::all_in(&[format!("JobId=1 {job}")]));
        let (request, site) = (words.parse().unwrap(), &toml::from_str(site).unwrap());
        let order = decide(&mut report, &DecisionInput { request, site, jobs: &jobs, variable: &|_| None });
        (report, order)
    }

    #[test]
    fn the_decision_follows_the_verdict_and_the_words() {
        let starts = |report: &Report| {
            ["", "warn", "strict"].map(|words| decided(report, words, "", "").1 == TaskOrder::Start)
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
        let TaskOrder::Degrade(withdrawal) = order else { panic!("{order:?}") };
        let nccl = |node| withdrawal.variables(node, &|_| None).unwrap().remove(0).1;
        assert_eq!(["n1", "n3"].map(nccl), ["=rxe1:1", "=other:1"]);

        let (report, order) = decided(&failed, "degrade", "min_rails = 2", "");
        assert!(order == TaskOrder::Refuse && report.remark.unwrap().contains("steps.min_rails is 2"));
        assert_eq!(
            decided(&failed, "", "", "").0.remark.unwrap(),
            "--fabric-check=degrade would run it on 1 rail"
        );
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
        drained.apply("n2", &FaultKey::rail(0), &DrainOutcome::Drained);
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
