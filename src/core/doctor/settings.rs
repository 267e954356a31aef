//! The job's settings, as its own release of each library reads them.

use fabric_check_contract::settings::{self, Library, Release};

use super::context::Context;
use super::libraries::{nccl, nvshmem};

impl<'a> Context<'a> {
    /// The release of the job's library, if it is known. Only a running UCX tells its own.
    pub fn release_of(&self, library: Library) -> Option<Release> {
        let path = match library {
            Library::Nccl => self.path_of(&nccl::STEMS),
            Library::Nvshmem => self.path_of(&nvshmem::STEMS),
            Library::Ucx => return self.diagnosis.ucx_release,
            Library::Mori => None,
        };
        // A number such as that of `librccl.so.1.0` is the ABI's.
        Release::parse(self.software.identity(path?).release()?).filter(|release| release.0 > 1)
    }

    /// The release that decides the setting's value, or `None` if that is in doubt. Finding a release takes a search
    /// of a large file, which is spared wherever all releases agree.
    fn release_for(&self, name: &str) -> Option<Release> {
        if self.input.job.settings().releases_agree_on(name) {
            return Some(Release::NEWEST);
        }
        self.release_of(Library::of_setting(name)?)
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.value(name).filter(|value| !value.is_empty())
    }

    /// The value even if it is empty, which turns on a switch of NVSHMEM's.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.input.job.settings().value_in(name, self.release_for(name).unwrap_or(Release::NEWEST))
    }

    /// The setting as its library reads an integer.
    pub fn number(&self, name: &str) -> Option<i64> {
        settings::number(name, &|name| self.value(name).map(String::from))
    }

    /// Whether the library is certain to read the value that [`Self::variable`] gives.
    pub fn is_beyond_doubt(&self, name: &str) -> bool {
        let job = self.input.job.settings();
        let library = Library::of_setting(name);
        let outranks_files = library != Some(Library::Nvshmem) && job.variable(name).is_some();
        self.release_for(name).is_some()
            && (outranks_files || job.files().unread.iter().all(|file| Some(file.library) != library))
    }

    /// `NAME=VALUE` for a message, with the file that it comes from. Quotes show any white space.
    pub fn setting_text(&self, name: &str) -> String {
        self.setting_text_in(name, self.release_for(name).unwrap_or(Release::NEWEST))
    }

    pub fn setting_text_in(&self, name: &str, release: Release) -> String {
        let value = self.input.job.settings().value_in(name, release).unwrap_or_default();
        let is_plain = !value.contains(|character: char| character.is_whitespace() || character.is_control());
        let text = if is_plain { format!("{name}={value}") } else { format!("{name}={value:?}") };
        match self.input.job.settings().line_of(name, release) {
            Some(line) => format!("{text} (in {})", line.path.display()),
            None => text,
        }
    }
}
