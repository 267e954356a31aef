//! What a step asks of pyxis, and how enroot starts the same container without it.

use serde::{Deserialize, Serialize};

use super::paths::Mount;
use crate::model::environment::Environment;

/// pyxis keeps these from enroot, so that the site's settings hold.
const WITHHELD_FROM_ENROOT: [&str; 8] = [
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "ENROOT_LIBRARY_PATH",
    "ENROOT_SYSCONF_PATH",
    "ENROOT_RUNTIME_PATH",
    "ENROOT_CACHE_PATH",
    "ENROOT_DATA_PATH",
    "ENROOT_TEMP_PATH",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pyxis {
    pub image: Option<String>,
    pub name: Option<String>,
    /// The entries of `--container-mounts`.
    pub mounts: Vec<String>,
    pub working_folder: Option<String>,
    /// The job's values of these variables outrank the image's.
    pub kept_variables: Vec<String>,
    /// enroot's own variables, for the options that pyxis passes on in that way.
    pub switches: Vec<(String, bool)>,
}

impl Pyxis {
    /// Slurm puts each option of a plugin in a variable, and pyxis also has variables of its own.
    pub fn of(job: &Environment) -> Option<Self> {
        let option = |name: &str| job.get(&format!("_SLURM_SPANK_OPTION_pyxis_{name}"));
        let own_variable = |name: &str| job.get(&format!("PYXIS_CONTAINER_{}", name.to_uppercase()));
        let value = |name: &str| option(&format!("container_{name}")).or_else(|| own_variable(name));
        let list = |name| {
            value(name).into_iter().flat_map(|list| list.split_terminator(',')).map(String::from).collect()
        };
        let switch = |name: &str| {
            let is_on = match (option(&format!("container_{name}")), option(&format!("no_container_{name}")))
            {
                (None, None) => {
                    ["1", "y", "yes", "true", "on"].contains(&own_variable(name)?.to_lowercase().as_str())
                }
                (on, _) => on.is_some(),
            };
            Some((format!("ENROOT_{}", name.to_uppercase()), is_on))
        };
        let unshared: Vec<String> = list("unshare");
        let namespaces =
            unshared.iter().map(|name| (format!("ENROOT_UNSHARE_{}", name.to_uppercase()), true));
        let pyxis = Self {
            image: value("image").map(String::from),
            name: value("name").and_then(|name| name.split(':').next()).map(String::from),
            mounts: list("mounts"),
            working_folder: value("workdir").map(String::from),
            kept_variables: list("env"),
            switches: ["mount_home", "remap_root"].into_iter().filter_map(switch).chain(namespaces).collect(),
        };
        (pyxis.image.is_some() || pyxis.name.is_some()).then_some(pyxis)
    }

    /// The image, if it is a file. Any other would have to be downloaded, which takes minutes.
    pub fn image_file(&self) -> Option<&str> {
        self.image.as_deref().filter(|image| image.starts_with(['.', '/']))
    }

    /// Chooses what to start as pyxis does. `existing` is what `enroot list` prints.
    pub fn root(&self, job_id: &str, existing: &[String]) -> Result<String, String> {
        let names =
            self.name.iter().flat_map(|name| [format!("pyxis_{job_id}_{name}"), format!("pyxis_{name}")]);
        let named = names.into_iter().find(|name| existing.contains(name));
        let unfetched =
            "its image is not on the node yet; give --container-image a file from `enroot import`";
        named.or(self.image_file().map(String::from)).ok_or(unfetched.into())
    }

    /// The words up to the command.
    pub fn start_command(&self, root: &str, added: &[Mount]) -> Vec<String> {
        let added =
            added.iter().map(|mount| format!("{}:{}:x-create=auto,rbind,ro", mount.source, mount.target));
        let mounts = self.mounts.iter().map(|entry| enroot_mount(entry)).chain(added);
        let mut words = vec!["enroot".into(), "start".into()];
        words.extend(mounts.map(|mount| format!("--mount={mount}")));
        words.extend(["--".into(), root.into()]);
        words
    }

    /// The changes to the job's variables with which enroot runs. The doctor writes nothing to the container.
    pub fn enroot_variables(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let switches =
            self.switches.iter().map(|(name, is_on)| (name.as_str(), Some(if *is_on { "y" } else { "n" })));
        WITHHELD_FROM_ENROOT
            .into_iter()
            .map(|name| (name, None))
            .chain(switches)
            .chain([("ENROOT_ROOTFS_WRITABLE", Some("n"))])
    }
}

/// Turns `SOURCE[:TARGET[:FLAG+FLAG]]` into enroot's form, with the flags that pyxis adds.
fn enroot_mount(entry: &str) -> String {
    let mut fields = entry.splitn(3, ':');
    let source = fields.next().unwrap_or_default();
    let target = fields.next().unwrap_or(source);
    let usual_flags = match source {
        "tmpfs" => "x-create=dir",
        "umount" => "x-detach",
        _ => "x-create=auto,rbind",
    };
    let flags = fields.flat_map(|flags| flags.split_terminator('+'));
    let flags: Vec<_> = [usual_flags].into_iter().chain(flags).collect();
    format!("{source}:{target}:{}", flags.join(",")).replace(' ', "\\040")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pyxis(variables: &[(&str, &str)]) -> Option<Pyxis> {
        let name = |name: &str| name.replace("--", "_SLURM_SPANK_OPTION_pyxis_").replace('-', "_");
        Pyxis::of(&variables.iter().map(|&(option, value)| (name(option), value.into())).collect())
    }

    #[test]
    fn enroot_gets_the_steps_mounts_and_switches_and_may_not_write() {
        let pyxis = pyxis(&[
            ("--container-image", "./a.sqsh"),
            ("PYXIS_CONTAINER_IMAGE", "/outranked.sqsh"),
            ("PYXIS_CONTAINER_MOUNTS", "/a,/b c:/d:ro+rprivate,tmpfs:/e"),
            ("--no-container-mount-home", "(null)"),
            ("--container-unshare", "net"),
        ]);
        let pyxis = pyxis.unwrap();
        let own = Mount { source: "/own".into(), target: "/inside".into() };
        assert_eq!(
            pyxis.start_command(&pyxis.root("7", &[]).unwrap(), &[own]).join(" "),
            "enroot start --mount=/a:/a:x-create=auto,rbind --mount=/b\\040c:/d:x-create=auto,rbind,ro,rprivate \
             --mount=tmpfs:/e:x-create=dir --mount=/own:/inside:x-create=auto,rbind,ro -- ./a.sqsh"
        );
        let set: Vec<_> =
            pyxis.enroot_variables().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect();
        assert_eq!(set, ["ENROOT_MOUNT_HOME=n", "ENROOT_UNSHARE_NET=y", "ENROOT_ROOTFS_WRITABLE=n"]);
    }

    #[test]
    fn a_named_container_is_entered_once_it_exists_and_no_image_is_ever_downloaded() {
        let named =
            pyxis(&[("--container-image", "nvcr.io#nvidia/pytorch"), ("--container-name", "c:no_exec")])
                .unwrap();
        let root = |existing: &str| named.root("7", &["other".into(), existing.into()]).ok();
        assert_eq!(
            [root("pyxis_c"), root("pyxis_7_c"), root("pyxis_8_c")],
            [Some("pyxis_c".into()), Some("pyxis_7_c".into()), None]
        );
        assert_eq!(pyxis(&[("--container-mounts", "/a")]), None);
    }
}
