//! How a check's `timeout` is divided among the things that it waits for.

use std::time::Duration;

/// The default of the `timeout` key. The short waits below are sized for it.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The time that one process may spend on a check. Every share of that time is named here.
///
/// A method whose name ends in `deadline` gives a time since the process started, and `now` counts from then
/// too. The other methods give a length of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    timeout: Duration,
    end: Duration,
}

impl Budget {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, end: timeout }
    }

    /// For a probe, whose time ends when the launcher stops waiting, however late the probe started.
    pub fn ending_at(self, end: Duration) -> Self {
        Self { end, ..self }
    }

    pub fn deadline(self) -> Duration {
        self.end
    }

    fn left(self, now: Duration) -> Duration {
        self.end.saturating_sub(now)
    }

    /// A site that raises `timeout` has slow nodes, so each short wait grows in proportion.
    fn scaled(self, wait: Duration) -> Duration {
        wait.mul_f64(self.timeout.div_duration_f64(DEFAULT_TIMEOUT).max(1.0))
    }
}

/// The plugin's shares.
impl Budget {
    /// The life of a step's credential, by the value of Slurm's `AuthInfo`.
    pub fn credential_life_in(auth_info: &str) -> Duration {
        const DEFAULT_SECONDS: u64 = 120;
        // Slurm reads the value with atoi, which stops at whatever follows the digits.
        let value = auth_info.split_once("cred_expire=").map(|(_, value)| value.trim_start());
        let seconds = value.and_then(|value| {
            value.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
        });
        // Slurm ignores anything under five seconds.
        Duration::from_secs(seconds.filter(|&seconds| seconds >= 5).unwrap_or(DEFAULT_SECONDS))
    }

    /// The step's credential is already ageing, so the check leaves half its life for launching the tasks.
    pub fn of_step(timeout: Duration, credential_life: Duration) -> Self {
        Self::new(timeout.min(credential_life / 2))
    }

    /// How long a check may take if it first has to wait for Slurm's `Prolog`. A job's script has no credential that
    /// could expire.
    pub fn with_prolog(self, credential_life: Option<Duration>) -> Self {
        const LONGEST_PROLOG: Duration = Duration::from_secs(300);
        Self::new(credential_life.map_or(self.timeout + LONGEST_PROLOG, |life| life / 2))
    }

    /// The plugin keeps half a second, in which the launcher starts and hands its decision over.
    pub fn launcher_timeout(self) -> Duration {
        self.timeout.saturating_sub(Duration::from_millis(500))
    }

    /// The age up to which the step's credential still lasts for a launch.
    pub fn usable_life(credential_life: Duration) -> Duration {
        credential_life.saturating_sub(Duration::from_secs(2))
    }

    /// A job that was suspended can resume after every deadline. The plugin then gives the launcher this long to end.
    pub const TIME_AFTER_SUSPENSION: Duration = Duration::from_secs(10);
}

/// The launcher's shares.
impl Budget {
    /// Steps that start together share one check. A step stops waiting while it still has time for its own.
    pub fn shared_check_deadline(self) -> Duration {
        self.end / 3
    }

    /// A look at the nodes that gets no answer leaves most of the time for a check.
    pub fn look_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 4
    }

    /// A look at the nodes that also runs the doctor leaves half the time for a check.
    pub fn examination_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 2
    }

    /// The wait for Slurm's `Prolog` leaves a third of the timeout, which is enough for a sound fabric. `limit` is the
    /// latest that the launcher may end.
    pub fn prolog_deadline(self, limit: Duration) -> Duration {
        limit.saturating_sub(self.timeout / 3)
    }

    /// The time that Slurm's `Prolog` took does not count against the check.
    pub fn after_prolog(self, now: Duration, limit: Duration) -> Self {
        self.ending_at(limit.min(now + self.timeout))
    }

    /// Noting a refusal on the job changes no verdict, so it holds the user up only briefly.
    pub fn note_deadline(self, now: Duration) -> Duration {
        self.end.min(now + self.scaled(Self::NOTE_TIMEOUT + Duration::from_secs(1)))
    }

    /// Before the probes' step is stopped, they get this long to finish connecting to PMIx, which takes a moment. It may
    /// use a third of the time that is kept for ending the step.
    pub fn connection_deadline(self, now: Duration) -> Duration {
        let latest = self.probes_deadline() + self.left(self.probes_deadline()) / 3;
        latest.min(now + self.scaled(Duration::from_secs(2)))
    }

    /// Slurm says why a probe has died only as its step ends, which normally takes a moment.
    pub fn cause_of_death_deadline(self, now: Duration) -> Duration {
        now + self.left(now).min(self.timeout / 5) / 2
    }

    /// Asking whether the job was suspended leaves time to end the probes' step.
    pub fn suspension_query_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 2
    }

    /// For a launcher that has been suspended, and still has to end the probes' step.
    pub fn after_suspension(self, now: Duration) -> Self {
        self.ending_at(self.end.max(now + Self::TIME_AFTER_SUSPENSION / 2))
    }

    /// The launcher stops waiting for the probes early enough to end their step, which takes up to 3 s.
    pub fn probes_deadline(self) -> Duration {
        self.end - (self.end / 4).min(Duration::from_secs(3))
    }
}

/// A probe's shares.
impl Budget {
    /// The time for a worker to answer one command. A stuck worker must leave the others time to report. A worker
    /// that waits for a CPU can take up to twice this.
    pub fn probe_worker_timeout(self, now: Duration) -> Duration {
        self.left(now) / 3
    }

    /// The doctor runs beside the traffic. It must end before the wardens start, and they need the other half.
    pub fn doctor_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 2
    }

    /// The wait for a TCP connection comes before the wardens' work, and leaves most of the time for that.
    pub fn tcp_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 3
    }

    /// The first all-gather carries the address of the node's own name, but does not wait for a slow name server.
    pub fn early_lookup_timeout(self) -> Duration {
        self.scaled(Duration::from_millis(100))
    }

    /// A round has time if it could take half as long again as the longest so far, and still leave a
    /// second for the verdict to reach the user.
    pub fn has_time_for_round(self, now: Duration, longest_so_far: Duration) -> bool {
        self.left(now) >= Duration::from_secs(1) + longest_so_far * 3 / 2
    }

    /// Slurm's topology only sharpens the blame, so a controller that is down leaves most of the time for the rest.
    pub fn topology_deadline(self, now: Duration) -> Duration {
        now + self.left(now) / 10
    }

    /// How long a link must stay down to count as failed. The rest of the time is for testing it, or for confirming.
    pub fn link_wait(self, configured: Duration) -> Duration {
        configured.min(self.timeout / 3)
    }

    /// A wait for a link ends early enough for the check to start again.
    pub fn link_wait_deadline(self) -> Duration {
        self.end * 2 / 3
    }

    /// A link that drops during the measurements needs only to be seen up again.
    pub fn measured_link_wait_deadline(self) -> Duration {
        self.end * 5 / 6
    }

    /// A port reads ACTIVE a moment before it has its addresses again, and before its switch forwards for it.
    pub fn link_settling_time(self) -> Duration {
        Duration::from_secs(1).min(self.end / 10)
    }

    /// A probe gives up on its warden with 2 s left, for the remaining all-gathers and the verdict.
    pub fn warden_reply_deadline(self) -> Duration {
        self.end.saturating_sub(Duration::from_secs(2))
    }

    /// Reading PCIe bridges only adds a cause to a finding, so most of the time stays for confirming faults.
    pub fn bridge_read_deadline(self, now: Duration) -> Duration {
        now + self.warden_reply_deadline().saturating_sub(now) / 3
    }

    /// Updating the node's history or comment changes no verdict, so each update may hold the job up only briefly.
    pub fn upkeep_deadline(self, now: Duration) -> Duration {
        self.warden_reply_deadline().min(now + self.scaled(Duration::from_secs(3)))
    }

    /// The warden's loopback test of new GPUs has to start their runtime. It is left for a later check, and
    /// this gives `None`, if the test could make a finished check late.
    pub fn gpu_history_deadline(self, now: Duration) -> Option<Duration> {
        Some(now + self.timeout / 4).filter(|&deadline| deadline < self.warden_reply_deadline())
    }
}

/// A warden's shares.
impl Budget {
    /// The time for a worker to answer one command while a fault is confirmed. After one stuck worker, there is
    /// still time to tell the other wardens.
    pub fn confirm_worker_timeout(self) -> Duration {
        self.timeout / 3
    }

    /// Shorter than the probe's wait in [`Self::gpu_history_deadline`], so that a stuck GPU is recorded in time.
    pub fn gpu_history_worker_timeout(self) -> Duration {
        self.timeout / 5
    }

    /// The job's user carries the wardens' messages. One that was held back longer than this could describe a
    /// fault that has since been repaired.
    pub fn warden_message_deadline(self, now: Duration) -> Duration {
        self.end.min(now + self.timeout / 3)
    }

    /// The time for an InfiniBand subnet manager to answer, with the query's retries. A dead port waits it out.
    pub fn subnet_manager_timeout(self) -> Duration {
        self.timeout / 20
    }

    /// The time for one call to slurmctld. If the controller is down, there is still time to say so.
    pub fn controller_call_timeout(self) -> Duration {
        self.timeout / 4
    }
}

/// The limits on reading a node, which every process applies. A stuck driver or file system can block any read.
impl Budget {
    /// The time to walk sysfs for the node's ports and GPUs, or /proc for the processes that use them.
    pub fn discovery_timeout(self) -> Duration {
        self.scaled(Duration::from_secs(5))
    }

    /// The time to read every card's counters and firmware, which the cards' drivers answer side by side.
    pub fn card_read_timeout(self) -> Duration {
        self.scaled(Duration::from_secs(3))
    }

    /// The time for the doctor to look one host name up.
    pub fn lookup_timeout(self) -> Duration {
        self.scaled(Duration::from_secs(1))
    }

    /// The time to read one file.
    pub fn file_read_timeout(self) -> Duration {
        self.scaled(Duration::from_secs(1))
    }
}

/// The waits for a file, a process or a transfer. They depend on the kernel and the NIC, and not on `timeout`.
impl Budget {
    /// A file of settings or state may be on a network file system, which may first have to be mounted.
    pub const FILE_SYSTEM_TIMEOUT: Duration = Duration::from_secs(5);
    /// After its deadline, the doctor still has to kill its last process and hand over what it has found.
    pub const DOCTOR_EXIT_TIMEOUT: Duration = Duration::from_secs(1);
    /// A killed worker can be reaped only once the kernel has freed its queue pairs and its memory.
    pub const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
    /// A Slurm command that is signalled at its deadline gets this long to exit. srun cancels its step in that time.
    pub const COMMAND_EXIT_TIMEOUT: Duration = Duration::from_secs(1);
    /// The time in which root notes a refusal on a job. slurmstepd waits for it, and must stay within `MessageTimeout`.
    pub const NOTE_TIMEOUT: Duration = Duration::from_secs(4);
    /// `PMIx_Finalize` waits for Slurm's PMIx server, and a server that is stuck must not keep a probe alive.
    pub const PMIX_FINALIZE_TIMEOUT: Duration = Duration::from_secs(3);

    /// In this time, Linux has asked for a TCP connection at least three times, and has given up on ARP.
    pub const TCP_CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);

    /// A ConnectX waits half a second for each of its seven tries, however little the queue pair asks for.
    const NIC_RETRY_FLOOR: Duration = Duration::from_secs(4);

    /// This is well past the transport's retry limit, so a transfer that takes longer is untested and not failed.
    pub fn transfer_timeout(retry_limit: Duration) -> Duration {
        Self::NIC_RETRY_FLOOR.max(4 * retry_limit) + Duration::from_secs(2)
    }

    /// How long a RoCE address is looked up again. The kernel gives each try a second, so this allows three.
    pub fn address_resolution_timeout(retry_limit: Duration, worker_timeout: Duration) -> Duration {
        retry_limit.max(Duration::from_millis(2500)).min(worker_timeout / 2)
    }

    /// A worker that waits for Slingshot's retries stops in time to answer, so that it is not killed with a
    /// transfer in flight.
    pub fn fabric_retry_wait(worker_timeout: Duration) -> Duration {
        worker_timeout * 3 / 4
    }

    /// A worker stops work on its flows in time to answer, since its links' results would be lost with it.
    pub fn flow_command_wait(worker_timeout: Duration) -> Duration {
        worker_timeout * 3 / 4
    }

    /// A flow's first try ends after this much silence. By then a NIC that keeps to `retry_limit` has given up, and a
    /// ConnectX has sent a lost packet again twice.
    pub fn first_flow_silence(retry_limit: Duration) -> Duration {
        retry_limit.max(Duration::from_secs(1)) * 3 / 2
    }

    /// A trace only adds a hop to a finding, so it holds the verdict up briefly.
    pub fn trace_wait(worker_timeout: Duration) -> Duration {
        Duration::from_millis(1500).min(worker_timeout / 2)
    }

    /// A drain costs more than a refused job, so a warden's retest waits twice as long for an answer.
    pub fn retest_retry_limit(retry_limit: Duration) -> Duration {
        2 * retry_limit
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(DEFAULT_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: f64) -> Duration {
        Duration::from_secs_f64(count)
    }

    #[test]
    fn each_process_stops_waiting_before_the_one_that_waits_for_it() {
        for timeout in [2.0, 5.0, 30.0, 600.0].map(seconds) {
            let step = Budget::of_step(timeout, seconds(120.0));
            let launcher = Budget::new(step.launcher_timeout());
            let probe = Budget::new(timeout).ending_at(launcher.probes_deadline());
            assert!(step.deadline() <= timeout.min(seconds(60.0)));
            assert!(launcher.deadline() < step.deadline() && probe.deadline() < launcher.deadline());
            assert!(probe.warden_reply_deadline() < probe.deadline());
            assert!(probe.upkeep_deadline(probe.deadline()) <= probe.warden_reply_deadline());
            assert!(launcher.look_deadline(launcher.shared_check_deadline()) < launcher.probes_deadline());
            assert!(launcher.shared_check_deadline() < launcher.probes_deadline() / 2);
        }
    }

    #[test]
    fn the_default_shares_are_those_of_the_manual() {
        let launcher = Budget::new(Budget::default().launcher_timeout());
        assert_eq!(launcher.probes_deadline(), seconds(26.5));
        let probe = Budget::default().ending_at(seconds(26.0));
        let now = seconds(2.0);
        assert_eq!(probe.probe_worker_timeout(now), seconds(8.0));
        assert_eq!(probe.doctor_deadline(now), seconds(14.0));
        assert_eq!(probe.bridge_read_deadline(seconds(3.0)), seconds(10.0));
        assert_eq!(probe.upkeep_deadline(now), seconds(5.0));
        let warden = Budget::default();
        assert_eq!(warden.confirm_worker_timeout(), seconds(10.0));
        assert_eq!(warden.controller_call_timeout(), seconds(7.5));
        assert_eq!(warden.warden_message_deadline(now), seconds(12.0));
        assert_eq!(warden.warden_message_deadline(seconds(25.0)), seconds(30.0));
    }

    #[test]
    fn the_clock_starts_after_the_prolog_within_half_the_credentials_life() {
        let check = Budget::default();
        let limit = check.with_prolog(Some(seconds(120.0))).deadline();
        assert_eq!([limit, check.prolog_deadline(limit)], [60.0, 50.0].map(seconds));
        let ends = [1.0, 25.0, 45.0].map(|now| check.after_prolog(seconds(now), limit).deadline());
        assert_eq!(ends, [31.0, 55.0, 60.0].map(seconds));
        assert_eq!(check.with_prolog(None).deadline(), seconds(330.0));
    }

    #[test]
    fn the_credentials_life_is_read_as_slurm_reads_it() {
        let settings =
            ["", "cred_expire=30,ttl=9", "socket=/a,cred_expire=20s", "cred_expire=4", "cred_expire=x"];
        let lives = settings.map(|auth_info| Budget::credential_life_in(auth_info).as_secs());
        assert_eq!(lives, [120, 30, 20, 120, 120]);
    }

    #[test]
    fn optional_work_is_left_out_when_time_is_short() {
        let probe = Budget::default().ending_at(seconds(26.0));
        assert!(probe.has_time_for_round(seconds(22.0), seconds(2.0)));
        assert!(!probe.has_time_for_round(seconds(22.1), seconds(2.0)));
        assert_eq!(probe.gpu_history_deadline(seconds(16.0)), Some(seconds(23.5)));
        assert_eq!(probe.gpu_history_deadline(seconds(17.0)), None);
        assert!(probe.gpu_history_worker_timeout() < seconds(7.5));
    }

    #[test]
    fn short_waits_grow_with_the_timeout_and_never_shrink() {
        let card_read = |timeout| Budget::new(seconds(timeout)).card_read_timeout().as_secs();
        assert_eq!([2.0, 30.0, 120.0].map(card_read), [3, 3, 12]);
    }
}
