//! The rules that only a step meets. `tests/doctor/` has the rest, with real files.

use fabric_check_contract::config::Config;

use super::application::{Application, OpaqueLaunch};
use super::software::{Answer, AskError, FileIdentity, Files, Program, Question, Software, TracedProgram};
use super::target::follow::follow;
use super::trace::{LoadedLibrary, LoaderError, Trace};
use super::{DoctorInput, diagnose};
use crate::inspect::InspectInput;
use crate::transport::addressing::TrafficSettings;

/// Every command is a program that loads these libraries. A name that ends in `?` is missing.
struct FakeSoftware {
    libraries: &'static str,
}

impl Files for FakeSoftware {
    fn program(&self, path: &str) -> Option<Program> {
        Some(Program::Linked(TracedProgram { path: path.into(), needs: Vec::new() }))
    }

    fn text(&self, _: &str) -> Option<String> {
        None
    }

    fn entries(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn real_path(&self, _: &str) -> Option<String> {
        None
    }
}

impl Software for FakeSoftware {
    fn trace_start(&self, program: &str) -> Option<Trace> {
        self.trace(Some(program), &[])
    }

    fn trace(&self, _: Option<&str>, plugins: &[String]) -> Option<Trace> {
        let (missing, found): (Vec<_>, Vec<_>) =
            self.libraries.split(' ').partition(|name| name.ends_with('?'));
        Some(Trace {
            loaded: found
                .into_iter()
                .map(|name| LoadedLibrary { name: name.into(), path: name.into() })
                .collect(),
            errors: missing.into_iter().map(|name| LoaderError::Missing(name.into())).collect(),
            absent: plugins.into(),
            ..Trace::default()
        })
    }

    fn identity(&self, _: &str) -> FileIdentity {
        FileIdentity::default()
    }

    fn mentions(&self, _: &str, _: &[&str]) -> Option<bool> {
        None
    }

    fn ask(&self, _: Option<&str>, _: &str, _: &Question) -> Result<Answer, AskError> {
        Err(AskError::NotAsked)
    }
}

fn step(tasks: u32, pmi: &str) -> Application {
    Application {
        command: vec!["./app".into()],
        pmi: Some(pmi.into()),
        tasks: Some(tasks),
        nodes: Some(2),
        in_step: true,
        ..Application::default()
    }
}

fn findings(application: &Application, libraries: &'static str, config: &str) -> String {
    let config: &Config = &toml::from_str(config).unwrap();
    let node = InspectInput {
        hardware: &Default::default(),
        layout: &Default::default(),
        readings: &Default::default(),
        config,
        traffic: &TrafficSettings::from_config(&config.traffic),
    };
    let software = FakeSoftware { libraries };
    let input = DoctorInput {
        application,
        target: &follow(application, Default::default(), &Default::default(), &software).target,
        job: &Default::default(),
        node,
        resources: &Default::default(),
        gpus: None,
    };
    let diagnosis = diagnose(&input, &software);
    diagnosis.findings.iter().map(|finding| format!("{:?} {:?};", finding.code, finding.severity)).collect()
}

#[test]
fn the_site_or_an_opaque_launch_turns_a_refusal_into_a_warning() {
    let findings_with =
        |opaque_launch, config| findings(&Application { opaque_launch, ..step(2, "pmix") }, "liba?", config);
    assert_eq!(findings_with(None, ""), "LibraryMissing Fail;");
    assert_eq!(findings_with(None, "doctor.action = 'warn'"), "LibraryMissing Warn;");
    assert_eq!(findings_with(None, "doctor.action = 'off'"), "");
    assert_eq!(
        findings_with(Some(OpaqueLaunch::ChangesEnvironment(String::new())), ""),
        "NotInspected Info;LibraryMissing Warn;"
    );
    assert_eq!(findings_with(Some(OpaqueLaunch::HidesFiles(String::new())), ""), "NotInspected Info;");
}

#[test]
fn each_mpi_is_held_to_the_pmis_that_it_can_use() {
    let warns = |libraries| {
        ["none", "pmi2", "pmix_v4"].map(|pmi| findings(&step(2, pmi), libraries, "") == "PmiMismatch Warn;")
    };
    assert_eq!(warns("libmpi.so.40 libopen-pal.so.80"), [true, true, false]);
    assert_eq!(warns("libmpi.so.40 libopen-pal.so.40"), [true, false, false]);
    assert_eq!(warns("libmpich.so.12"), [true, false, false]);
    assert_eq!(warns("libmpich.so.12 libpmi.so.0"), [false; 3]);
}

#[test]
fn binding_gpus_to_tasks_matters_only_to_mpi_tasks_that_share_a_node() {
    let findings_with =
        |tasks, libraries| findings(&Application { binds_gpus: true, ..step(tasks, "pmix") }, libraries, "");
    assert_eq!(
        [findings_with(4, "libmpi.so.12"), findings_with(2, "libmpi.so.12"), findings_with(4, "libc.so.6")],
        ["GpuBinding Warn;", "", ""]
    );
}

#[test]
fn a_library_that_there_was_no_time_to_ask_is_reported_as_not_inspected() {
    let no_command = Application::default();
    assert_eq!(findings(&no_command, "libfabric.so.1", ""), "NotInspected Info;");
}
