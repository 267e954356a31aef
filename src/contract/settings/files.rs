//! Finds and reads the libraries' files of settings.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};

use super::library::{Library, Release, Variables};
use super::{nccl, nvshmem, ucx};
use crate::budget::Budget;
use crate::timed::{all_with_timeout, read_up_to, with_timeout};

/// The largest real file has a few kilobytes.
const MAX_FILE_BYTES: u64 = 1 << 20;

const SYSTEM_FILES: [&str; 3] = [nccl::SYSTEM_FILE, nvshmem::SYSTEM_FILE, ucx::SYSTEM_FILE];

/// Where the libraries look for files, apart from the places that variables name.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Where each of the libraries' files in the node's `/etc` is to be read.
    pub system_files: BTreeMap<&'static str, PathBuf>,
    /// The job's working folder, or empty for that of this process.
    pub working_folder: PathBuf,
    /// The home folder in the password database.
    pub account_home: Option<PathBuf>,
    /// The folder of the job's `libucs.so.0`.
    pub ucx_folder: Option<PathBuf>,
}

/// One line of a file, as some releases read it.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSetting {
    pub library: Library,
    /// This is no setting's name if the line has a slip, such as an `export` in front.
    pub name: String,
    pub value: String,
    pub path: PathBuf,
    pub(super) releases: Range<Release>,
}

/// A file that the library may read, and that we could not.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadFile {
    pub library: Library,
    pub path: PathBuf,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct SettingsFiles {
    /// Of two lines that set one name, the one that wins comes first.
    pub settings: Vec<FileSetting>,
    pub unread: Vec<UnreadFile>,
}

impl Places {
    /// The places for a job of this process's user on this node. A lookup that takes too long finds nothing.
    pub fn of_job(variable: Variables<'_>) -> Self {
        let search_path = variable("LD_LIBRARY_PATH").unwrap_or_default();
        let look_up = move || {
            let mut folders = search_path.split(':').filter(|folder| !folder.is_empty()).map(PathBuf::from);
            let ucx_folder = folders.find(|folder| folder.join("libucs.so.0").is_file());
            (User::from_uid(getuid()).ok().flatten().map(|user| user.dir), ucx_folder)
        };
        let (account_home, ucx_folder) =
            with_timeout(Budget::FILE_SYSTEM_TIMEOUT, look_up).unwrap_or_default();
        Self { account_home, ucx_folder, ..Self::default() }.with_system_files(|path| Some(path.into()))
    }

    /// `locate` is given a path such as `/etc/nccl.conf`, and says where that file of the node is, if anywhere.
    pub fn with_system_files(self, locate: impl Fn(&str) -> Option<PathBuf>) -> Self {
        let located = SYSTEM_FILES.into_iter().filter_map(|path| Some((path, locate(path)?)));
        Self { system_files: located.collect(), ..self }
    }

    /// The files that a release reads, in its order.
    fn paths(&self, library: Library, release: Release, variable: Variables<'_>) -> Vec<PathBuf> {
        let named =
            |name| variable(name).filter(|path| !path.is_empty()).map(|path| self.working_folder.join(path));
        let within = |folder: Option<PathBuf>, file: &str| Some(folder?.join(file));
        let system = |path: &str| self.system_files.get(path).cloned();
        let paths = match library {
            Library::Nccl => {
                let home = if release < nccl::FIRST_TO_HEED_HOME {
                    self.account_home.clone()
                } else {
                    named("HOME")
                };
                let own = named("NCCL_CONF_FILE").filter(|_| release >= nccl::FIRST_WITH_CONF_FILE);
                vec![own.or(within(home, ".nccl.conf")), system(nccl::SYSTEM_FILE)]
            }
            Library::Nvshmem if release >= nvshmem::FIRST_WITH_FILES => {
                vec![
                    system(nvshmem::SYSTEM_FILE),
                    within(named("HOME"), ".nvshmem.conf"),
                    named(nvshmem::CONF_FILE),
                ]
            }
            Library::Ucx => {
                let beside_library = if release < ucx::FIRST_WITH_CONDITIONS {
                    "../etc/ucx.conf"
                } else {
                    "../etc/ucx/ucx.conf"
                };
                let folders = [named("HOME"), named("UCX_CONFIG_DIR"), Some(self.working_folder.clone())];
                // A UCX that is built for a prefix of its own has its system folder there.
                let is_distributions = self.ucx_folder.as_ref().is_none_or(|folder| {
                    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
                        .iter()
                        .any(|system| folder.starts_with(system))
                });
                let installed = [
                    system(ucx::SYSTEM_FILE).filter(|_| is_distributions),
                    within(self.ucx_folder.clone(), beside_library),
                ];
                installed.into_iter().chain(folders.map(|folder| within(folder, "ucx.conf"))).collect()
            }
            Library::Nvshmem | Library::Mori => Vec::new(),
        };
        paths.into_iter().flatten().collect()
    }
}

/// The library gets nothing from a file that is absent or closed to the user, from a folder, or from `/dev/null`.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    match read_up_to(path, MAX_FILE_BYTES) {
        Ok((_, bytes)) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20))
        }
        Err(error)
            if error.kind() == io::ErrorKind::InvalidInput
                && !path.is_dir()
                && path != Path::new("/dev/null") =>
        {
            Err("it is not a regular file".into())
        }
        Err(_) => Ok(Vec::new()),
    }
}

fn parse(library: Library, release: Release, bytes: &[u8]) -> Vec<(String, String)> {
    match library {
        Library::Nccl => nccl::parse_file(bytes, release),
        Library::Nvshmem => nvshmem::parse_file(bytes),
        Library::Ucx => ucx::parse_file(bytes, release),
        Library::Mori => Vec::new(),
    }
}

impl SettingsFiles {
    /// Reads every file that some release would read with these environment variables, side by side.
    pub fn read(places: &Places, variable: Variables<'_>) -> Self {
        let paths_of = |library: Library| {
            library.releases().iter().flat_map(move |&release| places.paths(library, release, variable))
        };
        let mut paths: Vec<_> = Library::ALL.into_iter().flat_map(paths_of).collect();
        paths.sort();
        paths.dedup();
        let reads = paths.iter().cloned().map(|path| move || read(&path));
        let contents = all_with_timeout(Budget::FILE_SYSTEM_TIMEOUT, reads);
        let content_of = |path: &PathBuf| {
            let content = paths.binary_search(path).ok().and_then(|index| contents[index].clone());
            content.unwrap_or_else(|| Err("its file system does not answer".into()))
        };

        let mut files = Self::default();
        for library in Library::ALL {
            let mut end = Release(u32::MAX, u32::MAX, u32::MAX);
            for &release in library.releases() {
                let first = files.settings.len();
                for path in places.paths(library, release, variable) {
                    files.add(library, release..end, &path, content_of(&path));
                }
                // NCCL keeps the first value that it reads, and the others keep the last.
                if library != Library::Nccl {
                    files.settings[first..].reverse();
                }
                end = release;
            }
        }
        files
    }

    fn add(
        &mut self,
        library: Library,
        releases: Range<Release>,
        path: &Path,
        content: Result<Vec<u8>, String>,
    ) {
        match content {
            Ok(bytes) => {
                let lines = parse(library, releases.start, &bytes).into_iter();
                self.settings.extend(lines.filter(|(name, _)| name.contains(library.prefix())).map(
                    |(name, value)| FileSetting {
                        library,
                        name,
                        value,
                        path: path.into(),
                        releases: releases.clone(),
                    },
                ));
            }
            Err(reason) => {
                let unread = UnreadFile { library, path: path.into(), reason };
                if !self.unread.contains(&unread) {
                    self.unread.push(unread);
                }
            }
        }
    }
}

impl FileSetting {
    pub fn is_read_by(&self, release: Release) -> bool {
        self.releases.contains(&release)
    }
}
