//! A job's environment variables together with the libraries' files, and which of them wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::files::{FileSetting, Places, SettingsFiles};
use super::library::{Library, Release};
use super::selection::Selection;

/// A variable to set, or with `None` to unset.
pub type Change = (String, Option<String>);

#[derive(Clone, Debug, Default)]
pub struct JobSettings {
    variables: BTreeMap<String, String>,
    files: Arc<SettingsFiles>,
}

/// The variables alone, with no files.
impl FromIterator<(String, String)> for JobSettings {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        let mut job = Self::default();
        for (name, value) in variables {
            // The first of two variables with one name wins, as it does for `getenv`.
            job.variables.entry(name).or_insert(value);
        }
        job
    }
}

impl JobSettings {
    /// Reads the files that the variables and the places lead to.
    pub fn with_files(self, places: &Places) -> Self {
        let files = SettingsFiles::read(places, &|name| self.variable(name).map(String::from));
        Self { files: files.into(), ..self }
    }

    /// The files are not read again.
    pub fn changed(&self, changes: impl IntoIterator<Item = Change>) -> Self {
        let mut job = self.clone();
        for (name, value) in changes {
            match value {
                Some(value) => job.variables.insert(name, value),
                None => job.variables.remove(&name),
            };
        }
        job
    }

    /// Gives the settings these values, whatever the files say.
    pub fn overridden(&self, settings: &[(&str, String)]) -> Self {
        let mut files = SettingsFiles::clone(&self.files);
        files.settings.retain(|line| settings.iter().all(|(name, _)| *name != line.name));
        let changes = settings.iter().map(|(name, value)| (name.to_string(), Some(value.clone())));
        Self { files: files.into(), ..self.changed(changes) }
    }

    pub fn files(&self) -> &SettingsFiles {
        &self.files
    }

    /// An environment variable, whatever the files say.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The names of the variables, and of the settings in the files. A name may come more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let in_files = self.files.settings.iter().filter(|line| line.name.starts_with(line.library.prefix()));
        self.variables.keys().chain(in_files.map(|line| &line.name)).map(String::as_str)
    }

    /// The line from which a release takes the setting, if it takes it from a file.
    pub fn line_of(&self, name: &str, release: Release) -> Option<&FileSetting> {
        let library = Library::of_setting(name)?;
        // Only NVSHMEM's files outrank the environment.
        if library != Library::Nvshmem && self.variables.contains_key(name) {
            return None;
        }
        let mut lines = self.files.settings.iter();
        lines.find(|line| line.name == name && line.library == library && line.is_read_by(release))
    }

    pub fn value_in(&self, name: &str, release: Release) -> Option<&str> {
        self.line_of(name, release).map(|line| line.value.as_str()).or_else(|| self.variable(name))
    }

    /// The value that the newest release reads.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.value_in(name, Release::NEWEST)
    }

    /// Whether every release reads the same value.
    pub fn releases_agree_on(&self, name: &str) -> bool {
        let releases = Library::of_setting(name).map(Library::releases).unwrap_or_default();
        releases.iter().all(|&release| self.value_in(name, release) == self.value(name))
    }

    pub fn selection_in(&self, library: Library, release: Release) -> Selection {
        library.selection_in(release, &|name| self.value_in(name, release).map(String::from))
    }

    /// What each release would select, the newest first.
    pub fn selections(&self, library: Library) -> impl Iterator<Item = Selection> {
        library.releases().iter().map(move |&release| self.selection_in(library, release))
    }

    /// What the user means: the selection of the newest release that heeds a list of the job's.
    pub fn intended_selection(&self, library: Library) -> Selection {
        let listed = self.selections(library).find(|selection| selection.has_list);
        listed.unwrap_or_else(|| self.selection_in(library, Release::NEWEST))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The job's home, its account's home, its working folder and `/etc` are folders of those names.
    fn job(files: &[(&str, &[u8])], variables: &[(&str, &str)]) -> JobSettings {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for (name, bytes) in files {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), bytes).unwrap();
        }
        let places =
            Places { working_folder: path("work"), account_home: Some(path("account")), ..Places::default() }
                .with_system_files(|file| Some(path(file.trim_start_matches('/'))));
        let home = ("HOME".into(), path("home").display().to_string());
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        JobSettings::from_iter(variables.chain([home])).with_files(&places)
    }

    #[test]
    fn nccl_takes_the_environment_then_the_users_file_then_the_nodes() {
        let files: [(_, &[u8]); 3] = [
            (
                "home/.nccl.conf",
                b"#caf\xe9\n#NCCL_A=no\n NCCL_A=no\nNCCL_A==x\r\nNCCL_A=no\nNCCL_B=no\nUCX_A=no",
            ),
            ("account/.nccl.conf", b"NCCL_A=old\r\n"),
            ("etc/nccl.conf", b"NCCL_A=no\nNCCL_C=node"),
        ];
        let job = job(&files, &[("NCCL_B", "")]);
        let values = ["NCCL_A", "NCCL_B", "NCCL_C", "UCX_A"].map(|name| job.value(name));
        assert_eq!(values, [Some("=x"), Some(""), Some("node"), None]);
        assert_eq!(job.value_in("NCCL_A", Release(2, 27, 7)), Some("old\r"));
        assert_eq!(["NCCL_A", "NCCL_C"].map(|name| job.releases_agree_on(name)), [false, true]);
    }

    #[test]
    fn nvshmems_last_file_outranks_the_environment_and_ucxs_does_not() {
        let files: [(_, &[u8]); 4] = [
            ("etc/nvshmem.conf", b"NVSHMEM_A=no\nNVSHMEM_B = node # why"),
            ("work/own", b"NVSHMEM_A=no\nNVSHMEM_A=own"),
            ("etc/ucx/ucx.conf", b"UCX_A=no\nUCX_B=no\nUCX_C=node\n[Grace]\nCPU model=Grace\nUCX_C=no"),
            ("work/ucx.conf", b"UCX_A=work"),
        ];
        let job = job(&files, &[("NVSHMEM_CONF_FILE", "own"), ("NVSHMEM_B", "set"), ("UCX_B", "set")]);
        let values =
            ["NVSHMEM_A", "NVSHMEM_B", "UCX_A", "UCX_B", "UCX_C"].map(|name| job.value(name).unwrap());
        assert_eq!(values, ["own", "node", "work", "set", "node"]);
        assert_eq!(job.value_in("NVSHMEM_B", Release(3, 5, 21)), Some("set"));
    }

    #[test]
    fn a_huge_file_and_an_endless_one_are_named_as_unread() {
        let huge = vec![b'#'; 2 << 20];
        let job = job(
            &[("etc/nccl.conf", &huge)],
            &[("NVSHMEM_CONF_FILE", "/dev/zero"), ("NCCL_CONF_FILE", "/dev/null")],
        );
        let reasons: Vec<_> = job.files().unread.iter().map(|file| file.reason.as_str()).collect();
        assert_eq!(reasons, ["it is larger than 1 MiB", "it is not a regular file"]);
    }
}
