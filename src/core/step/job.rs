//! A job and its step, from the records that scontrol prints.

use fabric_check_contract::config::HostList;

use super::gres_request::GresRequest;
use super::job_note::has_note;
use super::record::{JOB, Record, STEP, field, records};

/// A job that has ended for any reason shows as `COMPLETING` until its nodes are free.
const ENDED_STATES: [&str; 9] = [
    "COMPLETING",
    "CANCELLED",
    "COMPLETED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "DEADLINE",
    "OUT_OF_MEMORY",
];

/// A job, or one component of a heterogeneous job.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: u32,
    /// The name for Slurm's commands, such as `7_2`. An array's own id would name every task of the array.
    pub name: String,
    /// The id of a heterogeneous job's first component, and this component's number.
    pub heterogeneous: Option<(u32, u32)>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub is_batch: bool,
    pub may_requeue: bool,
    pub restarts: u32,
    pub has_ended: bool,
    /// Slurm's `Prolog` is still running on some node.
    pub awaits_prolog: bool,
    /// An earlier refusal has left its note on the job.
    pub has_note: bool,
    pub started_at: String,
    /// When the job was last suspended or resumed.
    pub suspended_at: String,
    /// The highest exit status of the job's steps so far. It comes from squeue.
    pub worst_exit: String,
    /// Whether the job has a step beside the user's, other than its script and its extern step.
    pub has_other_steps: bool,
    /// The host list of the job's `--nodelist`.
    pub required_nodes: Option<String>,
    /// The job's `--network`.
    pub network: Option<String>,
    record: Vec<String>,
}

/// The nodes that a step has in one component of its job. For the check of a whole job, they are all its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepComponent {
    pub het_group: Option<u32>,
    pub node_list: String,
    pub nodes: u32,
    pub gres: GresRequest,
    /// The step's `--network`.
    pub network: Option<String>,
}

/// Counts the host list, since `count_key` shows 1,024 as `1K`. That field serves only if the list cannot be parsed.
fn count_nodes(record: Record<'_>, count_key: &str) -> Option<u32> {
    let list = record.value("NodeList")?.parse::<HostList>();
    list.map_or(record.number(count_key), |list| list.count().try_into().ok())
}

/// `Network=` follows the step's name, which is free text, and ends the line before `TRES=`.
fn network(step: Record<'_>) -> Option<String> {
    let pair = step.lines().windows(2).find(|pair| pair[1].starts_with("   TRES="))?;
    let (_, value) = pair[0].rsplit_once(" Network=")?;
    (value != "(null)").then(|| value.into())
}

impl Job {
    /// Parses `scontrol show job`, which also prints an array's other tasks and a job's other components.
    pub fn parse_all(lines: &[String]) -> Vec<Self> {
        records(lines, JOB).filter_map(Self::from_record).collect()
    }

    fn from_record(record: Record<'_>) -> Option<Self> {
        let in_heading = |key| field(record.heading(), key)?.parse::<u32>().ok();
        let id = in_heading("JobId")?;
        let array_task = in_heading("ArrayJobId").zip(in_heading("ArrayTaskId"));
        Some(Self {
            id,
            name: array_task.map_or(id.to_string(), |(array, task)| format!("{array}_{task}")),
            heterogeneous: in_heading("HetJobId").zip(in_heading("HetJobOffset")),
            partition: record.value("Partition").map(String::from),
            account: Some(record.value("Account").unwrap_or_default().into()),
            is_batch: record.number("BatchFlag") > Some(0),
            may_requeue: record.number("Requeue") > Some(0),
            restarts: record.number("Restarts").unwrap_or(0),
            has_ended: record.value("JobState").is_some_and(|state| ENDED_STATES.contains(&state)),
            awaits_prolog: record.value("Reason") == Some("Prolog"),
            has_note: record.text("AdminComment").is_some_and(|comment| has_note(&comment)),
            started_at: record.value("StartTime").unwrap_or_default().into(),
            suspended_at: record.value("SuspendTime").unwrap_or_default().into(),
            worst_exit: String::new(),
            has_other_steps: false,
            required_nodes: record.value("ReqNodeList").map(String::from),
            network: record.value("Network").map(String::from),
            record: record.lines().into(),
        })
    }

    /// Parses `scontrol show step` for this job. A heterogeneous step of a plain job has several records.
    pub fn step_component(&self, lines: &[String], step: u32, site_has_gpus: bool) -> Option<StepComponent> {
        let components: Vec<_> =
            records(lines, STEP).filter(|&record| self.step_number(record) == Some(step)).collect();
        let node_lists: Vec<_> =
            components.iter().map(|record| record.value("NodeList")).collect::<Option<_>>()?;
        Some(StepComponent {
            het_group: self.heterogeneous.map(|(_, group)| group),
            node_list: node_lists.join(","),
            nodes: components
                .iter()
                .map(|&record| count_nodes(record, "Nodes"))
                .sum::<Option<u32>>()
                .filter(|&nodes| nodes > 0)?,
            gres: GresRequest::of_step(Record(&self.record), &components, site_has_gpus),
            network: components.iter().copied().find_map(network),
        })
    }

    /// All the nodes of this component. Slurm gives the job's own `--network` to every step.
    pub fn whole_component(&self, site_has_gpus: bool) -> Option<StepComponent> {
        let record = Record(&self.record);
        Some(StepComponent {
            het_group: self.heterogeneous.map(|(_, group)| group),
            node_list: record.value("NodeList")?.into(),
            nodes: count_nodes(record, "NumNodes").filter(|&nodes| nodes > 0)?,
            gres: GresRequest::of_job(record, site_has_gpus),
            network: None,
        })
    }

    /// Notes whether `scontrol show step` lists an srun's step other than `step`.
    pub fn note_other_steps(&mut self, lines: &[String], step: u32) {
        let mut numbers = records(lines, STEP).filter_map(|record| self.step_number(record));
        self.has_other_steps = numbers.any(|number| number != step);
    }

    /// A step's id is `JOB.STEP`, with `ARRAY_TASK` for an array's job and `STEP+COMPONENT` for a heterogeneous step.
    /// Gives `None` for another job's step, and for one that has a name in place of a number.
    fn step_number(&self, record: Record<'_>) -> Option<u32> {
        let (job, rest) = record.value("StepId")?.split_once('.')?;
        rest.split('+').next()?.parse().ok().filter(|_| !job.contains('_') || job == self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::record::lines;

    fn step(id: &str, list: &str, count: &str) -> String {
        format!("StepId={id} UserId=1000\n   State=RUNNING NodeList={list}\n   Nodes={count} Name=app\n\n")
    }

    fn component(steps: &str, step: u32) -> Option<StepComponent> {
        Job::parse_all(&lines("JobId=5 JobName=app"))[0].step_component(&lines(steps), step, true)
    }

    #[test]
    fn the_task_that_has_its_arrays_id_gets_its_own_name_and_nodes() {
        let jobs = Job::parse_all(&lines(
            "JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=a\n   Requeue=1 Restarts=0 BatchFlag=1\n\n\
             JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a\n   Requeue=0 Restarts=3 BatchFlag=1\n   ReqNodeList=(null)",
        ));
        let own = &jobs[1];
        assert_eq!((own.id, &*own.name, own.may_requeue, own.restarts), (7, "7_2", false, 3));
        assert_eq!(own.required_nodes, None);
        let steps = lines(&(step("7_1.0", "n1", "1") + &step("7_2.0", "n[2-3]", "2")));
        assert_eq!(own.step_component(&steps, 0, true).unwrap().node_list, "n[2-3]");
        assert_eq!(own.step_component(&steps, 1, true), None);
    }

    #[test]
    fn the_components_of_one_step_are_joined() {
        // Slurm 26.05 may leave the component's number out.
        for [first, second] in [["5.1+0", "5.1+1"], ["5.1", "5.1"]] {
            let steps = [step(first, "n1", "1"), step(second, "n[2-3]", "2"), step("5.10", "n4", "1")];
            let component = component(&steps.concat(), 1).unwrap();
            assert_eq!((&*component.node_list, component.nodes, component.het_group), ("n1,n[2-3]", 3, None));
        }
    }

    #[test]
    fn a_steps_nodes_are_counted_whatever_unit_scontrol_uses() {
        for (list, shown, count) in [
            ("n[1-1023]", "1023", 1023),
            ("n[0001-1024]", "1K", 1024),
            ("a[1-1000,1002],b[1-534],login", "1.50K", 1536),
            ("n+[1-2]", "2", 2),
        ] {
            assert_eq!(
                component(&step("5.0", list, shown), 0).map(|component| component.nodes),
                Some(count),
                "{list}"
            );
        }
    }

    #[test]
    fn a_users_text_is_not_taken_for_the_jobs_fields() {
        for text in [
            "sweep Restarts=9 Requeue=0 JobState=CANCELLED ReqNodeList=n1",
            "a HetJobId=4 HetJobOffset=1 ArrayJobId=3 ArrayTaskId=2",
            "two lines\nRestarts=9 BatchFlag=0",
            "set -e\n\nJobId=6\n  Nodes=n1 GRES=gpu:4(IDX:0-3)\nTresPerNode=gres/gpu:4",
        ] {
            let jobs = Job::parse_all(&lines(&format!(
                "JobId=5 JobName={text}\n   JobState=RUNNING Reason=None\n   Requeue=1 Restarts=0 BatchFlag=1\n   \
                 ReqNodeList=(null) ExcNodeList=(null)\n   SubmitLine=sbatch --wrap {text}\n   Comment={text}\n\n"
            )));
            let [job] = &jobs[..] else { panic!("{jobs:?}") };
            assert_eq!((&*job.name, job.heterogeneous, job.restarts), ("5", None, 0), "{text}");
            assert!(
                job.is_batch && job.may_requeue && !job.has_ended && job.required_nodes.is_none(),
                "{text}"
            );
            let steps = step("5.0", "n[1-2]", "2").replace("app", &format!("{text}\nStepId=5.0 NodeList=n9"));
            let component = job.step_component(&lines(&steps), 0, true).unwrap();
            assert_eq!(
                (&*component.node_list, component.nodes, component.gres),
                ("n[1-2]", 2, GresRequest::Unnamed),
                "{text}"
            );
        }
    }

    #[test]
    fn the_network_is_read_after_the_steps_name() {
        let network = |rest: &str| {
            component(&step("5.0", "n1", "1").replace("app\n", &format!("{rest}\n   TRES=cpu=1\n")), 0)
                .unwrap()
                .network
        };
        assert_eq!(network("a Network=b Network=no_vni,def_tles=0").as_deref(), Some("no_vni,def_tles=0"));
        assert_eq!(network("a Network=b\nc Network=(null)"), None);
    }

    #[test]
    fn a_job_has_ended_whatever_ended_it() {
        let has_ended =
            |state| Job::parse_all(&lines(&format!("JobId=5 JobName=a\n   JobState={state}")))[0].has_ended;
        assert!(["COMPLETING", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL"].into_iter().all(has_ended));
        assert!(!["RUNNING", "CONFIGURING", "SUSPENDED", "RESIZING", "SIGNALING"].into_iter().any(has_ended));
    }

    #[test]
    fn the_script_and_the_extern_step_are_not_other_steps() {
        let has_others = |ids: &[&str]| {
            let mut job = Job::parse_all(&lines("JobId=5 JobName=a")).remove(0);
            job.note_other_steps(&lines(&ids.iter().map(|id| step(id, "n1", "1")).collect::<String>()), 1);
            job.has_other_steps
        };
        assert!(!has_others(&["5.batch", "5.extern", "5.1+0", "5.1+1"]) && has_others(&["5.0", "5.1"]));
    }
}
