//! Running a step that only looks at the nodes. It costs about as much as `srun true`.

use super::action::{LauncherAction, ProbeStepEvent};
use super::state::Launcher;
use crate::step::job::StepComponent;
use crate::step::tracker::ProbeTracker;
use crate::wording::printable;

/// Gives what the nodes have said. A node that does not answer in time is simply missing from that.
pub(super) async fn look_at_nodes(launcher: &Launcher, components: &[StepComponent]) -> ProbeTracker {
    let io = &launcher.io;
    let mut tracker = ProbeTracker::default();
    let deadline = launcher.settings.budget.look_deadline(io.now());
    let start =
        |reply| LauncherAction::StartLook { job: launcher.job_id(), components: components.into(), reply };
    if let Err(error) = io.request(start).await {
        tracing::debug!("cannot look at the nodes: {error:#}");
        return tracker;
    }
    while io.now() < deadline {
        match io.request(|reply| LauncherAction::NextProbeEvent { deadline, reply }).await {
            ProbeStepEvent::Output(line) => _ = tracker.read_output(&line, io.now()),
            ProbeStepEvent::Error(line) => {
                tracing::debug!("from the look at the nodes: {}", printable(&line));
                tracker.read_error(&line);
            }
            ProbeStepEvent::Ended | ProbeStepEvent::TimedOut | ProbeStepEvent::Interrupted => break,
        }
    }
    io.perform(LauncherAction::StopProbes).await;
    tracker
}
