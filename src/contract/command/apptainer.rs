//! Reads `apptainer exec` and `apptainer run`, and the same commands of Singularity.

pub use super::options::GivenOption;
use super::options::{Syntax, tool_name};

pub(super) const NAMES: [&str; 2] = ["apptainer", "singularity"];

const GLOBAL_SYNTAX: Syntax = Syntax {
    without_value: "-d|--debug -q|--quiet -s|--silent -v|--verbose --nocolor",
    with_value: "-c|--config",
};

const SYNTAX: Syntax = Syntax {
    without_value: "--allow-setuid -e|--cleanenv --compat -c|--contain -C|--containall --disable-cache \
        -f|--fakeroot --ignore-fakeroot-command --ignore-subuid --ignore-userns --intel-hpu -i|--ipc --keep-privs \
        -n|--net --no-eval --no-home --no-https --no-init --no-nv --no-pid --no-privs --no-rocm --no-umask --nv \
        --nvccli --oom-kill-disable -p|--pid --rocm --sharens --underlay --unsquash -u|--userns --uts \
        -w|--writable --writable-tmpfs",
    with_value: "--add-caps --app --apply-cgroups --authfile -B|--bind --blkio-weight --blkio-weight-device \
        --cdi-dirs --cpu-shares --cpus --cpuset-cpus --cpuset-mems --pwd|--cwd --device --dns --drop-caps --env \
        --env-file --fusemount -H|--home --hostname --memory --memory-reservation --memory-swap --mount \
        --netns-path --network --network-args --no-mount -o|--overlay --pem-path --pids-limit --runscript-timeout \
        -S|--scratch --security --tmpdir -W|--workdir",
};

#[derive(Clone, Debug, PartialEq)]
pub struct Apptainer {
    pub program: String,
    /// The options before `exec` or `run`.
    pub global_options: Vec<GivenOption>,
    /// With `run`, the image's own script gets the command as its arguments, and usually runs it.
    pub is_run: bool,
    pub options: Vec<GivenOption>,
    pub image: String,
    pub command: Vec<String>,
}

impl Apptainer {
    /// Gives `None` for any other command, and for an option that is not known.
    pub fn parse(words: &[String]) -> Option<Self> {
        let (program, rest) = words.split_first()?;
        tool_name(program).filter(|name| NAMES.contains(name))?;
        let (global_options, rest) = GLOBAL_SYNTAX.read(rest)?;
        let (action, rest) =
            rest.split_first().filter(|(action, _)| ["exec", "run"].contains(&action.as_str()))?;
        let (options, rest) = SYNTAX.read(rest)?;
        let (image, command) = rest.split_first()?;
        let is_run = action == "run";
        Some(Self {
            program: program.clone(),
            global_options,
            is_run,
            options,
            image: image.clone(),
            command: command.into(),
        })
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().any(|option| option.name == name)
    }
}
