//! The rules that only a step meets. `tests/doctor/` has the rest, with real files.

use fabric_check_contract::config::Config;

use super::examiner::Program;
use super::trace::Complaint;
use super::*;
use crate::transport::addressing::TrafficSettings;

/// A program that loads these libraries. One with a `?` is missing.
struct Loads(&'static str);

impl Examiner for Loads {
    fn program(&self, command: &str) -> Program {
        Program::Linked { path: command.into(), needs: Vec::new() }
    }

    fn trace(&self, _: Option<&str>, plugins: &[String]) -> Option<Trace> {
        let (missing, found): (Vec<_>, Vec<_>) = self.0.split(' ').partition(|name| name.ends_with('?'));
        Some(Trace {
            loaded: found.into_iter().map(|name| (name.into(), name.into())).collect(),
            complaints: missing.into_iter().map(|name| Complaint::Missing(name.into())).collect(),
            absent: plugins.into(),
        })
    }

    fn identity(&self, _: &str) -> Identity {
        Identity::default()
    }

    fn mentions(&self, _: &str, _: &[&str]) -> Option<bool> {
        None
    }

    fn ask(&self, _: Option<&str>, _: &str, _: &Question) -> Result<Answer, Silence> {
        Err(Silence::NotAsked)
    }
}

fn step(tasks: u32, pmi: &str) -> Application {
    let (command, pmi) = (Some("app".into()), Some(pmi.into()));
    Application { command, pmi, tasks: Some(tasks), nodes: Some(2), in_step: true, ..Application::default() }
}

fn said(application: &Application, libraries: &'static str, config: &str) -> String {
    let config: &Config = &toml::from_str(config).unwrap();
    let (hardware, layout, condition, job, surroundings) = &Default::default();
    let node = InspectInput {
        hardware,
        layout,
        readings: condition,
        config,
        traffic: &TrafficSettings::of_site(&config.traffic),
    };
    let findings =
        diagnose(&DoctorInput { application, job, node, surroundings, gpus: None }, &Loads(libraries))
            .findings;
    findings.iter().map(|it| format!("{:?} {:?};", it.code, it.severity)).collect()
}

#[test]
fn a_site_or_a_veil_turns_a_refusal_into_a_warning() {
    let with = |veil, config| said(&Application { opaque_launch: veil, ..step(2, "pmix") }, "liba?", config);
    assert_eq!(with(None, ""), "LibraryMissing Fail;");
    assert_eq!(with(None, "doctor.action = 'warn'"), "LibraryMissing Warn;");
    assert_eq!(with(None, "doctor.action = 'off'"), "");
    assert_eq!(with(Some(OpaqueLaunch::Blurs(String::new())), ""), "NotInspected Info;LibraryMissing Warn;");
    assert_eq!(with(Some(OpaqueLaunch::Hides(String::new())), ""), "NotInspected Info;");
}

#[test]
fn each_mpi_is_held_to_the_pmis_that_it_can_use() {
    let warns = |libraries| {
        ["none", "pmi2", "pmix_v4"].map(|pmi| said(&step(2, pmi), libraries, "") == "PmiMismatch Warn;")
    };
    assert_eq!(warns("libmpi.so.40 libopen-pal.so.80"), [true, true, false]);
    assert_eq!(warns("libmpi.so.40 libopen-pal.so.40"), [true, false, false]);
    assert_eq!(warns("libmpich.so.12"), [true, false, false]);
    assert_eq!(warns("libmpich.so.12 libpmi.so.0"), [false; 3]);
}

#[test]
fn binding_gpus_to_tasks_matters_only_to_mpi_tasks_that_share_a_node() {
    let with =
        |tasks, libraries| said(&Application { binds_gpus: true, ..step(tasks, "pmix") }, libraries, "");
    assert_eq!(
        [with(4, "libmpi.so.12"), with(2, "libmpi.so.12"), with(4, "libc.so.6")],
        ["GpuBinding Warn;", "", ""]
    );
}

#[test]
fn a_library_that_there_was_no_time_to_ask_is_said_to_be_uninspected() {
    let survey = Application::default();
    assert_eq!(said(&survey, "libfabric.so.1", ""), "NotInspected Info;");
}
