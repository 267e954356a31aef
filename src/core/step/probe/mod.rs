//! The probe's state machine. A probe runs on each node as the job's user, and takes that node through the check.
//!
//! Under the plugin, the probes report to the launcher, and each has a warden. `fabric-check run` is the same probe
//! with neither, so it gathers the inspections itself and ends with the report.

mod action;
mod confirm;
mod exchange;
mod link_wait;
mod locate;
mod state;
mod tcp;
mod upkeep;

use std::collections::BTreeMap;

use anyhow::{Result, bail};

pub use self::action::{Gathered, Input, LocalNode, Milestone, ProbeAction, TcpAction};
use self::state::Probe;
pub use self::state::ProbeSettings;
use super::messages::{LauncherMessage, ProbeMessage};
use crate::check::round::exchange::{Exchange, Topic};
use crate::check::sequence::Task;
use crate::machine::{Io, Machine};
use crate::model::finding::{Code, Finding};
use crate::report::inspection::{self, NodeInspection};
use crate::report::{Report, Verdict};

pub type ProbeMachine<Output> = Machine<'static, ProbeAction, Output>;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// `me` is this node's index among the step's nodes.
    UnderLauncher {
        me: usize,
    },
    Standalone,
}

/// The probe of `srun --fabric-check`. It ends with the verdict as far as this node knows it. An error says why
/// it gave up.
pub fn probe_machine(mut settings: ProbeSettings) -> ProbeMachine<Result<Verdict>> {
    Machine::new(|io| async move {
        wait_for_launcher(&io, &mut settings).await?;
        let mut probe = Probe::introduce(io, settings).await?;
        let Some(me) = probe.exchange.position() else {
            bail!("two nodes have the name {}", probe.settings.node)
        };
        probe.check.evidence.has_wardens = true;
        run_check(&mut probe, Mode::UnderLauncher { me }, &mut BTreeMap::new()).await?;
        upkeep::keep_node_up_to_date(&mut probe, me).await;
        Ok(Verdict::of_all(&probe.check.assessment.findings).max(probe.inspection.verdict_of_doctor()))
    })
}

/// The probe of `fabric-check run`. A check that is cut short still reports what it has found.
pub fn standalone_machine(settings: ProbeSettings) -> ProbeMachine<Report> {
    let unfinished = |error: anyhow::Error| Finding::unchecked(Code::CheckUnfinished, format!("{error:#}"));
    Machine::new(|io| async move {
        let mut probe = match Probe::introduce(io, settings).await {
            Ok(probe) => probe,
            Err(error) => return Report::of_findings(vec![unfinished(error)]),
        };
        let mut inspections = BTreeMap::new();
        let cut_short = run_check(&mut probe, Mode::Standalone, &mut inspections).await.err();
        if cut_short.is_some() {
            probe.check.reassess();
        }
        probe.workers.stop().await;
        let mut report = Report::of(&probe.check.evidence, probe.check.assessment.findings);
        inspection::add_inspections(&mut report, &inspections, &probe.settings.config.findings.silence);
        report.add(cut_short.map(unfinished));
        report
    })
}

/// The probes connect to PMIx only when the launcher says that all have started. Until then the step may be killed
/// for one node's sake, and Slurm 22.05's fence hangs if data reaches a node that is still starting its task.
///
/// In a heterogeneous step, some probes only see the end of their input.
async fn wait_for_launcher(io: &Io<ProbeAction>, settings: &mut ProbeSettings) -> Result<()> {
    let deadline = settings.budget.deadline();
    match io.request(|reply| ProbeAction::AwaitStart { deadline, reply }).await {
        Input::TimedOut => bail!("the check did not start on every node in time"),
        Input::Message(LauncherMessage::Begin(time_left)) => {
            settings.budget = settings.budget.ending_at(io.now() + time_left);
        }
        Input::Message(_) | Input::Closed => {}
    }
    Ok(())
}

/// The check's loop. In standalone mode it fills `inspections` with every node's.
async fn run_check(
    probe: &mut Probe,
    mode: Mode,
    inspections: &mut BTreeMap<String, NodeInspection>,
) -> Result<()> {
    let mut reports = 0;
    while let Some(task) = probe.check.next_task() {
        match (task, mode) {
            (Task::Run(round), _) => probe.run_round(round).await?,
            (Task::Locate, _) => locate::locate_nodes(probe).await?,
            (Task::LookAtLinks(links), _) => link_wait::look_and_start_again(probe, &links).await?,
            (Task::AwaitLinks(links), _) => link_wait::wait_and_start_again(probe, &links).await?,
            (Task::AwaitMeasuredLinks(links), _) => link_wait::wait_and_go_on(probe, &links).await?,
            (Task::Publish, Mode::UnderLauncher { me }) => {
                reports += 1;
                publish(probe, me, reports).await;
            }
            (Task::Publish, Mode::Standalone) => {}
            (Task::Confirm(requests), Mode::UnderLauncher { me }) => {
                // Finish the doctor first. A warden will not drain while a process of the job's user has the port open.
                if probe.finish_inspection().await {
                    probe.tell_all(ProbeMessage::of_inspection(&probe.inspection)).await;
                }
                confirm::ask_wardens(probe, me, &requests).await?;
            }
            (Task::Confirm(_), Mode::Standalone) => {
                if probe.finish_inspection().await {
                    let all = probe.exchange.all_gather(Topic::Inspections, probe.inspection.clone()).await?;
                    inspections
                        .extend(probe.check.evidence.nodes.iter().map(|node| node.name.clone()).zip(all));
                }
            }
        }
    }
    Ok(())
}

/// Every probe has the same report. The first and the last send it, so that losing one probe does not lose it.
async fn publish(probe: &Probe, me: usize, number: usize) {
    let evidence = &probe.check.evidence;
    if me == 0 || me + 1 == evidence.nodes.len() {
        let messages =
            ProbeMessage::of_report(&Report::of(evidence, probe.check.assessment.findings.clone()), number);
        probe.tell_all(messages).await;
    }
}
