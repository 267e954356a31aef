//! The entries in Slurm's plugstack.conf, ours above all, and the plugins that they name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use elf::ElfBytes;
use elf::endian::AnyEndian;
use elf::symbol::Symbol;
use fabric_check_contract::site::Site;
use fabric_check_contract::timed::read_regular_file;

/// The limit ends the search when files include each other.
const MAX_INCLUDE_DEPTH: usize = 4;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub file: PathBuf,
    pub is_optional: bool,
    pub plugin: PathBuf,
    arguments: Vec<String>,
}

impl Entry {
    pub fn site(&self) -> Result<Site> {
        Site::from_arguments(&self.arguments).map_err(Error::msg)
    }
}

/// The one line that loads the plugin on this host. `settings` are those of slurm.conf.
pub fn find(settings: &BTreeMap<String, String>) -> Result<Entry> {
    let file = plugstack_file(settings);
    let mut entries = entries(&file);
    let entry = entries.pop().with_context(|| {
        format!(
            "{} does not load the plugin; install fabric-check again, or with configless Slurm add the \
             include line to the controller's file",
            file.display()
        )
    })?;
    if let Some(other) = entries.pop() {
        bail!("both {} and {} load the plugin; remove one line", other.file.display(), entry.file.display());
    }
    Ok(entry)
}

fn plugstack_file(settings: &BTreeMap<String, String>) -> PathBuf {
    let path_setting = |key| settings.get(key).filter(|value| value.starts_with('/')).map(PathBuf::from);
    // With configless Slurm, slurmd keeps its copy of the controller's files here.
    let cached = Some(PathBuf::from("/run/slurm/conf/slurm.conf")).filter(|path| path.exists());
    let slurm_conf = std::env::var_os("SLURM_CONF")
        .map(PathBuf::from)
        .or(cached)
        .or(path_setting("SLURM_CONF"))
        .unwrap_or("/etc/slurm/slurm.conf".into());
    path_setting("PlugStackConfig").unwrap_or(slurm_conf.with_file_name("plugstack.conf"))
}

/// Whether any plugin of the site has a hook that slurmd runs with the Prolog, and whose failure drains the node too.
pub fn has_job_prolog(settings: &BTreeMap<String, String>) -> bool {
    let folders = settings.get("PluginDir").map_or("", String::as_str);
    let has_hook = |plugin: &[u8]| {
        let file = ElfBytes::<AnyEndian>::minimal_parse(plugin).ok();
        file.is_some_and(|file| symbol(&file, "slurm_spank_job_prolog").is_some())
    };
    entries_within(&plugstack_file(settings), MAX_INCLUDE_DEPTH).iter().any(|entry| {
        let plugin = folders
            .split(':')
            .find_map(|folder| read_regular_file(&Path::new(folder).join(&entry.plugin)).ok());
        plugin.is_some_and(|(_, bytes)| has_hook(&bytes))
    })
}

/// Whether a plugin with `name` in its path comes before ours, so that its hooks run first.
pub fn loads_earlier(settings: &BTreeMap<String, String>, name: &str) -> bool {
    let entries = entries_within(&plugstack_file(settings), MAX_INCLUDE_DEPTH);
    let paths = entries.iter().map(|entry| entry.plugin.to_string_lossy());
    paths.take_while(|path| !path.contains("fabric_check")).any(|path| path.contains(name))
}

/// Our entries in `file` and in the files that it includes.
fn entries(file: &Path) -> Vec<Entry> {
    let mut entries = entries_within(file, MAX_INCLUDE_DEPTH);
    entries.retain(|entry| entry.plugin.to_string_lossy().contains("fabric_check"));
    entries
}

fn entries_within(file: &Path, depth: usize) -> Vec<Entry> {
    let mut found = Vec::new();
    let bytes = read_regular_file(file).map(|(_, bytes)| bytes);
    for line in String::from_utf8_lossy(&bytes.unwrap_or_default()).lines() {
        let without_comment = line.split('#').next().unwrap_or_default();
        match without_comment.split_whitespace().collect::<Vec<_>>()[..] {
            ["include", pattern] if depth > 0 => {
                let matches = glob::glob(&file.with_file_name(pattern).to_string_lossy());
                for included in matches.into_iter().flatten().flatten() {
                    found.extend(entries_within(&included, depth - 1));
                }
            }
            [keyword @ ("optional" | "required"), plugin, ref arguments @ ..] => {
                found.push(Entry {
                    file: file.into(),
                    is_optional: keyword == "optional",
                    plugin: plugin.into(),
                    arguments: arguments.iter().map(ToString::to_string).collect(),
                });
            }
            _ => {}
        }
    }
    found
}

fn symbol(file: &ElfBytes<'_, AnyEndian>, wanted: &str) -> Option<Symbol> {
    let (symbols, names) = file.dynamic_symbol_table().ok()??;
    symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == wanted))
}

/// The Slurm release that a plugin was built for, such as `24.11`. Only Slurm can load a plugin, so the number is
/// read from the ELF file.
pub fn release_of(plugin: &[u8]) -> Option<String> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(plugin).ok()?;
    let symbol = symbol(&file, "plugin_version")?;
    let section = file.section_headers()?.get(symbol.st_shndx.into()).ok()?;
    let offset = usize::try_from(symbol.st_value.checked_sub(section.sh_addr)?).ok()?;
    let (data, _compression) = file.section_data(&section).ok()?;
    let number = u32::from_ne_bytes(*data.get(offset..)?.first_chunk()?);
    Some(format!("{}.{:02}", number >> 16, (number >> 8) & 0xff))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_entry_is_found_through_includes_and_not_in_a_comment() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("plugstack.conf");
        let ours = folder.path().join("a-ours.conf");
        fs::write(&top, "#optional /old/spank_fabric_check.so\nrequired /pyxis.so\ninclude a-*.conf\n")
            .unwrap();
        fs::write(&ours, "optional /lib/spank_fabric_check.so program=/bin/fc # config=/no\n").unwrap();
        let [entry] = &entries(&top)[..] else { panic!() };
        assert_eq!(
            (&entry.file, entry.site().unwrap()),
            (&ours, Site { program: "/bin/fc".into(), config: None })
        );
        assert_eq!(release_of(b"not a plugin"), None);
    }
}
