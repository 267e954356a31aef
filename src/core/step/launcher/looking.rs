//! Running a step that only looks at the nodes. It costs about as much as `srun true`.

use std::time::Duration;

use super::action::{LauncherAction, ProbeStepEvent};
use super::state::Launcher;
use crate::model::finding::{Code, Finding};
use crate::step::tracker::ProbeTracker;
use crate::wording::host_list;

/// Gives what the nodes have said. A node that does not answer in time is simply missing from that.
pub(super) async fn look_at_nodes(launcher: &Launcher) -> ProbeTracker {
    look(launcher, launcher.settings.budget.look_deadline(launcher.io.now()), false).await
}

/// Does as [`look_at_nodes`], and has each node run the doctor and say what it would test.
pub(super) async fn examine_nodes(launcher: &Launcher) -> ProbeTracker {
    look(launcher, launcher.settings.budget.examination_deadline(launcher.io.now()), true).await
}

/// Makes sure that the probes can start on every node at once. Gives the findings that say why they cannot.
pub(super) async fn prepare_nodes(launcher: &mut Launcher) -> Vec<Finding> {
    let is_running = launcher.jobs.iter().any(|job| job.awaits_prolog);
    let Some(prolog) = launcher.settings.prolog.filter(|prolog| prolog.may_delay_a_launch || is_running)
    else {
        // slurmstepd's PMIx server counts against the job's memory before any probe can give up, and the kernel never
        // kills slurmstepd. So beside a running step, a lighter step asks first.
        let is_shared = launcher.jobs.iter().any(|job| job.has_other_steps);
        return if is_shared { look_at_nodes(launcher).await.lack_of_room() } else { Vec::new() };
    };
    // PMIx and the wardens start their clocks with the first node, so a lighter step waits for the `Prolog`.
    let budget = launcher.settings.budget;
    let deadline = budget.prolog_deadline(prolog.limit);
    let heard = look(launcher, deadline, false).await;
    let now = launcher.io.now();
    launcher.settings.budget = budget.after_prolog(now, prolog.limit);
    if heard.have_all_started(launcher.node_count()) || (now < deadline && !heard.has_launch_timed_out()) {
        return heard.lack_of_room();
    }
    let nodes = launcher.node_names(launcher.settings.budget.deadline()).await;
    let late = host_list(nodes.iter().map(String::as_str).filter(|node| !heard.has_heard_from(node)));
    let message = format!(
        "no step had started on {late} after {:.0} s; Slurm's Prolog may still be running there",
        now.as_secs_f32()
    );
    let remedy =
        "ask the administrators to set PrologFlags=Alloc without NoHold, or to make the Prolog faster";
    vec![Finding::unchecked(Code::CheckUnfinished, message).with_remedy(remedy)]
}

async fn look(launcher: &Launcher, deadline: Duration, with_doctor: bool) -> ProbeTracker {
    let io = &launcher.io;
    loop {
        // The step has to start and to end in that time too.
        let time_for_doctor = with_doctor.then(|| deadline.saturating_sub(io.now()) * 2 / 3);
        let start =
            |reply| LauncherAction::StartLook { placement: launcher.placement(), time_for_doctor, reply };
        if let Err(error) = io.request(start).await {
            tracing::debug!("cannot look at the nodes: {error:#}");
            return ProbeTracker::default();
        }
        let tracker = follow_to_its_end(launcher, deadline).await;
        if !launcher.concede(&tracker) {
            return tracker;
        }
    }
}

/// For a step that needs no word from the launcher.
pub(super) async fn follow_to_its_end(launcher: &Launcher, deadline: Duration) -> ProbeTracker {
    let io = &launcher.io;
    let mut tracker = ProbeTracker::default();
    while io.now() < deadline {
        match io.request(|reply| LauncherAction::NextProbeEvent { deadline, reply }).await {
            ProbeStepEvent::Output(line) => _ = tracker.read_output(&line, io.now()),
            ProbeStepEvent::Error(line) => tracker.read_error(&line),
            ProbeStepEvent::Ended | ProbeStepEvent::TimedOut | ProbeStepEvent::Interrupted => break,
        }
    }
    io.perform(LauncherAction::StopProbes).await;
    tracker
}
