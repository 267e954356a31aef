//! Finds the folders from which a Python will import, as its `site` module does.

use super::paths::{Surroundings, absolute, matching, parent};
use crate::doctor::software::Files;
use crate::doctor::trace::file_name;

/// Each folder costs a few lookups for each framework.
const MAX_FOLDERS: usize = 64;

pub(super) struct Packages<'a> {
    files: &'a dyn Files,
    /// The folders in the order in which Python searches them.
    pub folders: Vec<String>,
    /// The root of the Python installation, beneath any virtual environment.
    pub installation: String,
}

impl<'a> Packages<'a> {
    /// `found` is the interpreter's path before links are resolved, and `real` after. `flags` are its one-letter options.
    pub fn of(found: &str, real: &str, flags: &str, job: &Surroundings<'a>) -> Self {
        let files = job.files;
        let variable =
            |name| job.variables.get(name).filter(|value| !value.is_empty() && !flags.contains(['I', 'E']));
        let venv = [parent(found), parent(parent(found))]
            .into_iter()
            .find_map(|folder| files.text(&format!("{folder}/pyvenv.cfg")));
        let of_venv = |key: &str| {
            let mut settings = venv.as_deref()?.lines().filter_map(|line| line.split_once('='));
            settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
        };
        // A virtual environment may hold a copy of the interpreter, in place of a link.
        let is_copy =
            venv.is_some() && files.real_path(parent(found)).is_some_and(|folder| folder == parent(real));
        let home = of_venv("home").filter(|_| is_copy).unwrap_or(parent(real));
        let installation =
            variable("PYTHONHOME").and_then(|home| home.split(':').next()).unwrap_or(parent(home));
        let name = versioned_name(real, of_venv("version").or(of_venv("version_info")), installation, files);

        let mut sites = Vec::new();
        if venv.is_some() {
            sites.extend(site_folders(parent(parent(found)), &name));
        }
        if of_venv("include-system-site-packages").is_none_or(|value| value.eq_ignore_ascii_case("true")) {
            let in_home = || Some(format!("{}/.local", job.variables.get("HOME")?));
            let user = job
                .variables
                .get("PYTHONUSERBASE")
                .filter(|base| !base.is_empty())
                .map(String::from)
                .or_else(in_home);
            let has_user_site = !flags.contains(['I', 's']) && variable("PYTHONNOUSERSITE").is_none();
            sites.extend(
                user.filter(|_| has_user_site).map(|user| format!("{user}/lib/{name}/site-packages")),
            );
            sites.extend(system_folders(installation, &name));
        }

        let python_path = variable("PYTHONPATH").into_iter().flat_map(|path| path.split(':'));
        let mut folders: Vec<_> = python_path.map(|entry| absolute(job.folder, entry)).collect();
        for site in sites.into_iter().filter(|_| !flags.contains('S')) {
            let added = added_by_path_files(&site, files);
            folders.extend([site].into_iter().chain(added));
        }
        let mut seen = Vec::new();
        folders.retain(|folder| {
            files.real_path(folder).filter(|real| !seen.contains(real)).map(|real| seen.push(real)).is_some()
        });
        folders.truncate(MAX_FOLDERS);
        Self { files, folders, installation: installation.into() }
    }

    /// Gives the files that match in the first folder that has any.
    pub fn find(&self, pattern: &str) -> Vec<String> {
        let mut matches = self.folders.iter().map(|folder| matching(folder, pattern, self.files));
        matches.find(|paths| !paths.is_empty()).unwrap_or_default()
    }
}

/// Gives the `python3.12` that names the interpreter's folders.
fn versioned_name(real: &str, venv_version: Option<&str>, installation: &str, files: &dyn Files) -> String {
    let of_file = Some(file_name(real))
        .filter(|name| name.starts_with("python3."))
        .map(|name| name.trim_end_matches('m').into());
    let of_venv = || Some(format!("python3.{}", venv_version?.split('.').nth(1)?));
    let of_library =
        || matching(installation, "lib/python3.*/os.py", files).pop().map(|os| file_name(parent(&os)).into());
    of_file.or_else(of_venv).or_else(of_library).unwrap_or_default()
}

fn site_folders(prefix: &str, name: &str) -> [String; 2] {
    ["lib64", "lib"].map(|lib| format!("{prefix}/{lib}/{name}/site-packages"))
}

/// Debian and Red Hat both put what pip installs under `/usr/local`, and Debian has other names.
fn system_folders(prefix: &str, name: &str) -> Vec<String> {
    let mut folders = Vec::new();
    if prefix == "/usr" {
        folders.extend(site_folders("/usr/local", name));
        folders.extend([
            format!("/usr/local/lib/{name}/dist-packages"),
            "/usr/lib/python3/dist-packages".into(),
        ]);
    }
    folders.extend(site_folders(prefix, name));
    folders
}

/// A `.pth` file names more folders, as for a package that is installed from its source tree.
fn added_by_path_files(site: &str, files: &dyn Files) -> Vec<String> {
    let texts: Vec<_> = matching(site, "*.pth", files).iter().filter_map(|path| files.text(path)).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim_end);
    let folders =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("import "));
    folders.take(MAX_FOLDERS).map(|folder| absolute(site, folder)).collect()
}
