//! What would break a job on a perfect fabric. Only what is certain to fails; the rest warns.

pub mod application;
mod devices;
pub mod examiner;
mod launcher;
mod libfabric;
mod limits;
mod loading;
mod nccl;
mod nvshmem;
#[cfg(test)]
mod tests;
pub mod trace;
mod ucx;

use fabric_check_contract::config::DoctorAction;
use serde::{Deserialize, Serialize};

use self::application::{Application, OpaqueLaunch};
pub use self::devices::GID_VARIABLES;
use self::examiner::{Answer, Examiner, Identity, Question, Silence, Surroundings};
pub use self::loading::{is_of_the_stack, is_system_program, not_inspected};
use self::trace::{Trace, stem};
use crate::inspect::InspectInput;
use crate::model::environment::Environment;
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::Vendor;

pub struct DoctorInput<'a> {
    pub application: &'a Application,
    pub job: &'a Environment,
    pub node: InspectInput<'a>,
    pub surroundings: &'a Surroundings,
    /// Whose GPUs the job has, if any.
    pub gpus: Option<Vendor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Those of the job's files that matter, by name.
    pub libraries: Vec<(String, Identity)>,
    /// What libraries have said of themselves, for a person to read.
    pub remarks: Vec<String>,
}

impl Diagnosis {
    pub fn unfinished() -> Self {
        Self { findings: vec![note("the job's software was not inspected in time")], ..Self::default() }
    }
}

/// How sure it is that the job uses a library.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Use {
    No,
    /// Its variables are set, in a program that does not link it.
    Configured,
    /// Nothing shows what the job will load.
    Possible,
    /// Something that the job loads links it, and may never call it.
    Linked,
    /// The program itself links it, in an environment that is known.
    Certain,
}

/// One examination.
struct Visit<'a> {
    patient: &'a DoctorInput<'a>,
    examiner: &'a dyn Examiner,
    /// The program's path and the libraries that it names, if it has been traced.
    program: Option<(String, Vec<String>)>,
    trace: Trace,
    diagnosis: Diagnosis,
}

pub fn diagnose(patient: &DoctorInput<'_>, examiner: &dyn Examiner) -> Diagnosis {
    let (application, config) = (patient.application, patient.node.config);
    let action = if application.in_step { config.doctor.action } else { DoctorAction::Refuse };
    if action == DoctorAction::Off {
        return Diagnosis::default();
    }
    let mut visit =
        Visit { patient, examiner, program: None, trace: Trace::default(), diagnosis: Diagnosis::default() };
    loading::examine(&mut visit);
    devices::examine(&mut visit);
    if !matches!(application.opaque_launch, Some(OpaqueLaunch::Hides(_))) {
        let clients = [nvshmem::examine(&mut visit), nccl::examine(&mut visit)];
        libfabric::examine(&mut visit, clients.into_iter().flatten());
        ucx::examine(&mut visit);
        launcher::examine(&mut visit);
        limits::examine(&mut visit);
    }
    let findings = &mut visit.diagnosis.findings;
    if action == DoctorAction::Warn {
        findings.iter_mut().for_each(|finding| finding.severity = finding.severity.min(Severity::Warn));
    }
    findings.retain(|finding| !finding.is_silenced(&config.findings.silence));
    visit.diagnosis
}

fn finding(code: Code, is_certain: bool, message: impl AsRef<str>) -> Finding {
    Finding::new(code, if is_certain { Severity::Fail } else { Severity::Warn }, Owner::Job, message)
}

fn note(message: impl AsRef<str>) -> Finding {
    Finding::new(Code::NotInspected, Severity::Info, Owner::Unknown, message)
}

impl<'a> Visit<'a> {
    fn report(&mut self, finding: Finding) {
        let findings = &mut self.diagnosis.findings;
        findings.extend((!findings.contains(&finding)).then_some(finding));
    }

    fn variable(&self, name: &str) -> Option<&'a str> {
        self.patient.job.get(name).filter(|value| !value.is_empty())
    }

    fn has_variables(&self, prefix: &str) -> bool {
        self.patient.job.names().any(|name| name.starts_with(prefix))
    }

    /// `stems` name the library, and its variables start with `prefix`.
    fn usage(&self, stems: &[&str], prefix: &str) -> Use {
        let application = self.patient.application;
        let is_named = |(_, needs): &(_, Vec<String>)| needs.iter().any(|name| stems.contains(&stem(name)));
        match () {
            _ if self.path_of(stems).is_some() => {
                let is_certain =
                    application.opaque_launch.is_none() && self.program.as_ref().is_some_and(is_named);
                if is_certain { Use::Certain } else { Use::Linked }
            }
            _ if self.surveys() => Use::Possible,
            _ if !self.has_variables(prefix) => Use::No,
            _ if self.program.is_none() => Use::Possible,
            _ => Use::Configured,
        }
    }

    /// A program may link a library for no reason, and one that runs on a single node may take another way.
    fn must_call(&self, function: &str) -> bool {
        let imports = |(path, _): &(String, _)| self.examiner.mentions(path, &[function]) == Some(true);
        self.patient.application.spans_nodes() && self.program.as_ref().is_some_and(imports)
    }

    /// With no command, the doctor looks at whatever the environment leads to.
    fn surveys(&self) -> bool {
        self.patient.application.command.is_none() && !self.patient.application.in_step
    }

    fn path_of(&self, stems: &[&str]) -> Option<&str> {
        stems.iter().find_map(|stem| self.trace.path_of(stem))
    }

    /// The program's own copy, or else the one that it would get if it asked for any of `sonames`.
    fn locate(&self, sonames: &[&str]) -> Option<String> {
        let stems: Vec<_> = sonames.iter().map(|name| stem(name)).collect();
        self.path_of(&stems).map(String::from).or_else(|| {
            let names: Vec<_> = sonames.iter().map(|&name| name.into()).collect();
            let trace = self.examiner.trace(self.program.as_ref().map(|it| it.0.as_str()), &names)?;
            stems.iter().find_map(|stem| trace.path_of(stem)).map(String::from)
        })
    }

    /// The provider without which this node's rails cannot be used.
    fn native_provider(&self) -> Option<(&'static str, &'static str)> {
        self.patient.node.rails().find_map(|rail| match rail.nic.layer {
            LinkLayer::Slingshot => Some(("cxi", "Slingshot")),
            LinkLayer::Efa => Some(("efa", "EFA")),
            _ => None,
        })
    }

    fn ask(&mut self, path: &str, question: &Question) -> Option<Answer> {
        self.list(path);
        let patience = humantime::format_duration(self.patient.node.config.doctor.patience);
        let finding = match self.examiner.ask(self.program.as_ref().map(|it| it.0.as_str()), path, question) {
            Ok(answer) => return Some(answer),
            Err(Silence::Crashed(how)) => {
                finding(Code::LibraryCrashed, false, format!("{path} crashed when it was probed ({how})"))
            }
            Err(Silence::Hung) => finding(
                Code::LibraryHung,
                false,
                format!("{path} hung when it was probed; no answer in {patience}"),
            ),
            // The loader has said why.
            Err(Silence::Unloadable(_)) if !self.trace.complaints.is_empty() => return None,
            Err(Silence::Unloadable(why)) => note(format!("{} was not inspected: {why}", stem(path))),
            Err(Silence::NotAsked) => note(format!("{} was not inspected, for lack of time", stem(path))),
        };
        self.report(finding);
        None
    }

    fn list(&mut self, path: &str) {
        let name = trace::file_name(path);
        if self.diagnosis.libraries.iter().all(|library| library.0 != name) {
            self.diagnosis.libraries.push((name.into(), self.examiner.identity(path)));
        }
    }
}
