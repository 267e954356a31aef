//! How the doctor starts in a job's container, in place of the job's command and without changing anything there.

use fabric_check_contract::command::apptainer::{Apptainer, GivenOption};
use fabric_check_contract::command::step_through;

use super::paths::Mount;
use super::pyxis::Pyxis;
use crate::doctor::application::{Application, OpaqueLaunch};
use crate::model::environment::Environment;

/// These start a network or a file server, or copy the whole image, which must not be done twice or cut short.
const COSTLY_OPTIONS: [&str; 5] = ["--fusemount", "--net", "--network", "--network-args", "--unsquash"];
/// These can ask for the same, or for a writable image, behind the command line's back.
const COSTLY_VARIABLES: [&str; 7] =
    ["FUSESPEC", "NET", "NETWORK", "OVERLAY", "OVERLAYIMAGE", "UNSQUASH", "WRITABLE"];
/// The doctor sees the same files without these.
const OPTIONS_LEFT_OUT: [&str; 2] = ["--sharens", "--writable"];

#[derive(Clone, Debug, PartialEq)]
pub enum Container {
    Apptainer(Apptainer),
    /// The words are the step's command.
    Pyxis(Pyxis, Vec<String>),
}

impl Container {
    /// The image, and the files that say how it is started.
    pub fn files(&self) -> Vec<&str> {
        match self {
            Self::Apptainer(apptainer) => {
                let of_variables = apptainer.options.iter().filter(|option| option.name == "--env-file");
                of_variables.filter_map(|option| option.value.as_deref()).chain([&*apptainer.image]).collect()
            }
            Self::Pyxis(pyxis, _) => Vec::from_iter(pyxis.image_file()),
        }
    }

    /// Keeps of the command only what decides the doctor's findings.
    pub fn without_arguments(&self) -> Self {
        let shortened = |command: &[String]| {
            let start = step_through(command).start_in(command).unwrap_or(command.len());
            // torchrun's options come before its script or module.
            let script = command.iter().position(|word| word.ends_with(".py") || word.ends_with(".sh"));
            let end = script.or(command.iter().any(|word| word.contains("torch")).then_some(command.len()));
            command.get(..=end.unwrap_or(start).max(start)).unwrap_or(command).to_vec()
        };
        match self {
            Self::Apptainer(apptainer) => {
                Self::Apptainer(Apptainer { command: shortened(&apptainer.command), ..apptainer.clone() })
            }
            Self::Pyxis(pyxis, command) => Self::Pyxis(pyxis.clone(), shortened(command)),
        }
    }

    /// Where the doctor's own files go. enroot keeps a named container's files, but not those of its `/var/run`.
    pub fn folder_for_doctor(&self) -> &'static str {
        match self {
            Self::Apptainer(_) => "/.fabric-check",
            Self::Pyxis(..) => "/var/run/fabric-check",
        }
    }

    /// Describes the application to the doctor that runs inside.
    pub fn inner_application(&self, outer: &Application) -> Application {
        let doubt = |cause: &str| Some(OpaqueLaunch::ChangesEnvironment(cause.into()));
        let (command, folder, opaque_launch) = match self {
            Self::Apptainer(apptainer) if apptainer.is_run => {
                (&apptainer.command, None, doubt("the image's run script"))
            }
            Self::Apptainer(apptainer) => (&apptainer.command, None, outer.opaque_launch.clone()),
            // The site's options for pyxis are not known, and may run the image's entry point.
            Self::Pyxis(pyxis, command) => {
                (command, pyxis.working_folder.clone(), doubt("an entry point of the image"))
            }
        };
        Application {
            command: command.clone(),
            folder,
            opaque_launch,
            pyxis: None,
            in_container: true,
            ..outer.clone()
        }
    }
}

/// Gives the words up to the command, or the reason why the container is not to be started.
pub fn apptainer_command(
    apptainer: &Apptainer,
    job: &Environment,
    added: &[Mount],
) -> Result<Vec<String>, String> {
    // Apptainer downloads or converts an image such as `docker://ubuntu` or `docker-archive:a.tar`.
    let transport =
        apptainer.image.split_once(':').map(|(start, _)| start).filter(|start| !start.contains('/'));
    if transport == Some("instance") {
        return Err("it is a running instance".into());
    } else if transport.is_some() {
        return Err("its image is not a SIF file; make one with `apptainer pull`".into());
    } else if apptainer.command.is_empty() {
        return Err("its image chooses the command".into());
    }
    let variables =
        ["APPTAINER_", "SINGULARITY_"].map(|prefix| COSTLY_VARIABLES.map(|name| format!("{prefix}{name}")));
    let costly_variable = variables.iter().flatten().find(|name| job.get(name).is_some()).map(String::as_str);
    if let Some(costly) =
        COSTLY_OPTIONS.into_iter().find(|name| apptainer.has_option(name)).or(costly_variable)
    {
        return Err(format!("it is started with {costly}"));
    }
    let options = apptainer.options.iter().filter(|option| !OPTIONS_LEFT_OUT.contains(&option.name));
    let mut words = vec![apptainer.program.clone()];
    words.extend(apptainer.global_options.iter().map(as_word));
    words.push("exec".into());
    words.extend(options.map(as_word));
    words.extend(added.iter().map(|mount| format!("--bind={}:{}:ro", mount.source, mount.target)));
    words.push(apptainer.image.clone());
    Ok(words)
}

fn as_word(GivenOption { name, value }: &GivenOption) -> String {
    let read_only = |overlay: &str| format!("{}:ro", overlay.split(':').next().unwrap_or_default());
    match (*name, value) {
        ("--overlay", Some(overlays)) => {
            format!("{name}={}", overlays.split(',').map(read_only).collect::<Vec<_>>().join(","))
        }
        (_, Some(value)) => format!("{name}={value}"),
        (_, None) => (*name).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apptainer(line: &str) -> Apptainer {
        Apptainer::parse(&shlex::split(line).unwrap()).unwrap()
    }

    #[test]
    fn the_doctor_keeps_the_jobs_options_but_opens_nothing_for_writing() {
        let job = apptainer("apptainer -q run --nv -w -o a.img,b.img:rw -B /data a.sif app");
        let own = [Mount { source: "/own".into(), target: "/inside".into() }];
        assert_eq!(
            apptainer_command(&job, &Environment::default(), &own).unwrap().join(" "),
            "apptainer --quiet exec --nv --overlay=a.img:ro,b.img:ro --bind=/data --bind=/own:/inside:ro a.sif"
        );
        let writes = [("APPTAINER_OVERLAY".into(), "a.img".into())].into_iter().collect();
        assert!(apptainer_command(&job, &writes, &own).unwrap_err().contains("APPTAINER_OVERLAY"));
    }

    #[test]
    fn steps_that_differ_only_in_their_programs_arguments_are_alike() {
        let of = |command| {
            Container::Apptainer(apptainer(&format!("apptainer exec a.sif {command}"))).without_arguments()
        };
        assert_eq!(of("env A=b app 1"), of("env A=b app 2"));
        assert_ne!(of("env A=b app"), of("env A=c app"));
        assert_eq!(of("torchrun --nnodes 2 a.py 1"), of("torchrun --nnodes 2 a.py 2"));
        assert_ne!(of("torchrun --nnodes 2 a.py"), of("torchrun --nnodes 1 a.py"));
        assert_ne!(of("nice app"), of("nice other"));
    }
}
