//! Running the probes' step, and making one report of what the probes send.

use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::config::{Config, ExchangeChoice};
use fabric_check_contract::request::{Depth, OnFailure};

use super::action::{LauncherAction, ProbeStepEvent, ProbeStepRequest};
use super::state::Launcher;
use crate::check::confirm_request::MAX_LOCAL_NODES;
use crate::model::finding::{Code, Finding};
use crate::model::gpu::NoGpuReason;
use crate::report::{RailReport, Report, Verdict};
use crate::step::look::LinksByNode;
use crate::step::messages::LauncherMessage;
use crate::step::probe_step::{Placement, Pmi, fence};
use crate::step::tracker::{Notice, ProbeTracker};
use crate::wording::host_list;

/// One run of the probes' step.
struct Attempt {
    tracker: ProbeTracker,
    /// Whether the launcher has told the probes to begin.
    has_begun: bool,
    /// When the launcher stopped waiting, if the step was still running at its deadline.
    timed_out_at: Option<Duration>,
}

/// Gives the report, and what the probes read of their links before the test.
pub(super) async fn run_probes(launcher: &Launcher, config: &Config) -> Result<(Report, LinksByNode)> {
    let began = launcher.io.now();
    let mut pmi = if config.exchange == ExchangeChoice::Pmi2 { Pmi::Pmi2 } else { Pmi::Pmix };
    let mut attempt = loop {
        let attempt = run_step(launcher, config, pmi).await?;
        let may_fall_back = pmi == Pmi::Pmix && config.exchange == ExchangeChoice::Auto;
        if attempt.timed_out_at.is_some() || launcher.is_interrupted().await {
            break attempt;
        } else if may_fall_back && attempt.tracker.lacks_pmix(launcher.node_count()) {
            pmi = Pmi::Pmi2;
        } else if !launcher.concede(&attempt.tracker) {
            break attempt;
        }
        // A probe of the first step may still have a port open.
        let deadline = launcher.settings.budget.cause_of_death_deadline(launcher.io.now());
        launcher.io.perform(LauncherAction::WaitForProbes { deadline }).await;
    };
    let phases = attempt.tracker.phases(began, launcher.io.now());
    let unfinished = explain_if_unfinished(launcher, &attempt).await;
    let with_gpus: Vec<_> = attempt
        .tracker
        .inspections()
        .iter()
        .filter(|(_, node)| node.has_gpus())
        .map(|(name, _)| name.clone())
        .collect();
    let links = attempt.tracker.take_links();
    let mut report = attempt.tracker.into_report(unfinished, &config.findings.silence);
    report.phases = phases;
    report.add(gpus_not_granted(&launcher.placement(), &report, &with_gpus));
    if launcher.settings.step.is_none() && report.verdict == Verdict::Fail {
        report.excuse_the_jobs_settings();
    }
    Ok((report, links))
}

/// Slurm gives a step GPUs on all of its nodes or on none, though a job of whole nodes may hold them on some.
fn gpus_not_granted(placement: &Placement, report: &Report, nodes_with_gpus: &[String]) -> Option<Finding> {
    let lacks_gpus =
        |port: &RailReport| port.gpu.result.reason.as_deref() == Some(NoGpuReason::NoneAllocated.describe());
    let nodes = report
        .nodes
        .iter()
        .filter(|node| nodes_with_gpus.contains(&node.name) && node.rails.iter().any(lacks_gpus));
    let nodes = host_list(nodes.map(|node| node.name.as_str()));
    (placement.was_denied_gpus() && !nodes.is_empty()).then(|| {
        Finding::unchecked(
            Code::NotChecked,
            format!("GPU memory not tested: Slurm gave the check no GPU on {nodes}"),
        )
        .with_remedy("ask for the GPUs with --gres or --gpus-per-node, on nodes that all have some")
    })
}

async fn run_step(launcher: &Launcher, config: &Config, pmi: Pmi) -> Result<Attempt> {
    let Launcher { io, settings, .. } = launcher;
    let request = ProbeStepRequest {
        placement: launcher.placement(),
        pmi,
        pmix_fence_algorithm: fence(config.fence, launcher.node_count(), settings.tree_width),
        timeout: settings.budget.deadline().saturating_sub(io.now()),
        full: settings.request.depth == Depth::Full,
        may_degrade: settings.request.on_failure == OnFailure::Degrade,
    };
    io.request(|reply| LauncherAction::StartProbes(request, reply)).await?;
    let mut attempt = follow_step(launcher).await;
    if attempt.has_begun {
        let_probes_connect(launcher, &mut attempt.tracker).await;
    }
    io.perform(LauncherAction::StopProbes).await;
    let deadline = settings.budget.cause_of_death_deadline(io.now());
    while attempt.tracker.awaits_cause_of_death() && io.now() < deadline {
        match io.request(|reply| LauncherAction::NextProbeEvent { deadline, reply }).await {
            ProbeStepEvent::Error(line) => attempt.tracker.read_error(&line),
            ProbeStepEvent::Output(_) => {}
            ProbeStepEvent::Ended | ProbeStepEvent::TimedOut | ProbeStepEvent::Interrupted => break,
        }
    }
    Ok(attempt)
}

async fn follow_step(launcher: &Launcher) -> Attempt {
    let io = &launcher.io;
    let deadline = launcher.settings.budget.probes_deadline();
    let mut tracker = ProbeTracker::default();
    let mut has_begun = false;
    let mut annotations_allowed = 0;
    while !tracker.has_lost_a_probe() {
        if io.now() >= deadline {
            return Attempt { tracker, has_begun, timed_out_at: Some(io.now()) };
        }
        if !has_begun && tracker.have_all_started(launcher.node_count()) {
            has_begun = true;
            io.perform(LauncherAction::TellProbes(LauncherMessage::Begin(deadline - io.now()))).await;
            // srun passes its input to only one component of a heterogeneous step.
            // The others begin when the input ends.
            if launcher.components.len() > 1 {
                io.perform(LauncherAction::CloseProbeInput).await;
            }
        }
        match io.request(|reply| LauncherAction::NextProbeEvent { deadline, reply }).await {
            ProbeStepEvent::Output(line) => match tracker.read_output(&line, io.now()) {
                Some(Notice::Progress(text)) => io.perform(LauncherAction::ShowProgress(text)).await,
                Some(Notice::AsksToAnnotate(node)) => {
                    io.perform(LauncherAction::TellProbes(LauncherMessage::MayAnnotate(node))).await;
                    annotations_allowed += 1;
                    // Each annotation calls slurmctld. The end of the input refuses all the remaining nodes at once.
                    if annotations_allowed == MAX_LOCAL_NODES {
                        io.perform(LauncherAction::CloseProbeInput).await;
                    }
                }
                None => {}
            },
            ProbeStepEvent::Error(line) => tracker.read_error(&line),
            ProbeStepEvent::TimedOut => return Attempt { tracker, has_begun, timed_out_at: Some(io.now()) },
            ProbeStepEvent::Ended | ProbeStepEvent::Interrupted => break,
        }
    }
    Attempt { tracker, has_begun, timed_out_at: None }
}

/// A client that is killed while it connects makes PMIx's server free an object twice, up to release 5.0.7. That
/// server is part of slurmstepd, which then never exits.
async fn let_probes_connect(launcher: &Launcher, tracker: &mut ProbeTracker) {
    let io = &launcher.io;
    let deadline = launcher.settings.budget.connection_deadline(io.now());
    while !tracker.are_all_past_connecting(launcher.node_count()) && io.now() < deadline {
        match io.request(|reply| LauncherAction::NextProbeEventDespiteSignals { deadline, reply }).await {
            ProbeStepEvent::Output(line) => _ = tracker.read_output(&line, io.now()),
            ProbeStepEvent::Error(line) => tracker.read_error(&line),
            ProbeStepEvent::Ended | ProbeStepEvent::TimedOut | ProbeStepEvent::Interrupted => break,
        }
    }
}

async fn explain_if_unfinished(launcher: &Launcher, attempt: &Attempt) -> Vec<Finding> {
    let io = &launcher.io;
    let deadline = launcher.settings.budget.deadline();
    let lack_of_room = attempt.tracker.lack_of_room();
    if !lack_of_room.is_empty() {
        lack_of_room
    } else if attempt.tracker.is_complete(launcher.node_count()) || launcher.is_interrupted().await {
        Vec::new()
    } else if let Some(timed_out_at) = attempt.timed_out_at {
        attempt.tracker.explain_delay(&launcher.node_names(deadline).await, timed_out_at)
    } else if io.request(|reply| LauncherAction::HasJobEnded { deadline, reply }).await {
        vec![Finding::unchecked(Code::Interrupted, "the job was cancelled")]
    } else {
        vec![attempt.tracker.explain_early_end()]
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::budget::{Budget, DEFAULT_TIMEOUT};
    use fabric_check_contract::handoff::{LaterChange, Origin, Subject};

    use super::*;
    use crate::machine::{Machine, Next};
    use crate::step::job::StepComponent;
    use crate::step::launcher::LauncherSettings;
    use crate::step::messages::ProbeMessage::{self, GaveUp, Heartbeat, LacksPmix, NoRoom, TriedToConnect};

    fn says(node: &str, message: ProbeMessage) -> ProbeStepEvent {
        ProbeStepEvent::Output(message.line(node))
    }

    /// Runs a step of two nodes. Gives the number of events that were still to come when it was stopped, and the time.
    fn stop_of(events: impl IntoIterator<Item = ProbeStepEvent>) -> (usize, Duration) {
        let settings = LauncherSettings {
            job: 1,
            step: Some(0),
            subject: Subject::Step,
            request: Default::default(),
            origin: Origin::Flag,
            budget: Budget::new(DEFAULT_TIMEOUT),
            prolog: None,
            tree_width: None,
            application: Default::default(),
            later_change: LaterChange::Nothing,
            variables: Vec::new(),
        };
        let mut machine = Machine::new(|io| async move {
            let mut launcher = Launcher::new(io, settings);
            launcher.components = vec![StepComponent { nodes: 2, ..StepComponent::default() }];
            run_step(&launcher, &Config::default(), Pmi::Pmix).await.is_ok()
        });
        let (mut events, mut now) = (Vec::from_iter(events).into_iter(), Duration::ZERO);
        let mut is_interrupted = false;
        while let Next::Perform(action) = machine.resume(now) {
            match action {
                LauncherAction::StartProbes(_, reply) => reply.send(Ok(())),
                LauncherAction::NextProbeEvent { reply, .. } if is_interrupted => {
                    reply.send(ProbeStepEvent::Interrupted)
                }
                LauncherAction::NextProbeEvent { deadline, reply }
                | LauncherAction::NextProbeEventDespiteSignals { deadline, reply } => {
                    let event = events.next().unwrap_or_else(|| {
                        now = deadline;
                        ProbeStepEvent::TimedOut
                    });
                    is_interrupted |= matches!(event, ProbeStepEvent::Interrupted);
                    reply.send(event);
                }
                LauncherAction::StopProbes => return (events.len(), now),
                _ => {}
            }
        }
        panic!("the step was never stopped");
    }

    fn after_both_have_started(events: impl IntoIterator<Item = ProbeStepEvent>) -> (usize, Duration) {
        stop_of([says("n1", Heartbeat(0)), says("n2", Heartbeat(0))].into_iter().chain(events))
    }

    #[test]
    fn a_step_is_stopped_as_soon_as_no_probe_is_connecting() {
        let tried = || says("n1", TriedToConnect);
        let causes = [
            vec![says("n1", GaveUp("why".into()))],
            vec![ProbeStepEvent::Error("srun: error: n1: task 0: Killed".into())],
            vec![tried(), says("n1", LacksPmix("why".into()))],
            vec![says("n1", NoRoom("why".into())), tried()],
            vec![ProbeStepEvent::Interrupted, tried()],
        ];
        for (index, cause) in causes.into_iter().enumerate() {
            let of_n2 = [Heartbeat(0), TriedToConnect, Heartbeat(0)].map(|message| says("n2", message));
            let stop = after_both_have_started(cause.into_iter().chain(of_n2));
            assert_eq!(stop, (1, Duration::ZERO), "cause {index}");
        }
    }

    #[test]
    fn a_step_that_has_not_begun_is_stopped_at_once() {
        for cause in [says("n2", NoRoom("why".into())), ProbeStepEvent::Interrupted] {
            assert_eq!(stop_of([says("n1", Heartbeat(0)), cause]), (0, Duration::ZERO));
        }
    }

    #[test]
    fn a_probe_that_never_connects_delays_the_stop_only_briefly() {
        assert_eq!(after_both_have_started([ProbeStepEvent::Interrupted]).1, Duration::from_secs(2));
        // After the probes' own deadline, time must be left to end the step.
        assert_eq!(after_both_have_started([]).1, DEFAULT_TIMEOUT - Duration::from_secs(2));
    }
}
