//! Parses what glibc's dynamic loader prints when it is asked to list a program's libraries.

pub use fabric_check_contract::command::file_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// The libraries in the order of loading.
    pub loaded: Vec<LoadedLibrary>,
    pub errors: Vec<LoaderError>,
    /// The preloads that the loader was asked for and did not load.
    pub absent: Vec<String>,
    /// The files of the job's own `LD_PRELOAD` that are too short to be opened. The loader goes on without them.
    pub damaged_preloads: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadedLibrary {
    pub name: String,
    pub path: String,
}

/// An error that stops a program from starting.
#[derive(Clone, Debug, PartialEq)]
pub enum LoaderError {
    Missing(String),
    Unloadable(String),
    /// The file at this path is cut short.
    Damaged(String),
    Version {
        library: String,
        version: String,
        needed_by: String,
    },
    Symbol {
        symbol: String,
        needed_by: String,
    },
}

/// Gives the `libmpi` of `/usr/lib/libmpi.so.40`, and of a Python wheel's `libmpi-1a2b3c4d.so.40`.
pub fn stem(path: &str) -> &str {
    let name = file_name(path).split(".so").next().unwrap_or_default();
    match name.rsplit_once('-') {
        Some((stem, hash)) if hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() => stem,
        _ => name,
    }
}

pub fn is_system_library(path: &str) -> bool {
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"].iter().any(|folder| path.starts_with(folder))
}

impl LoadedLibrary {
    /// Reads a line such as `libc.so.6 => /lib/libc.so.6 (0x00007f00)`.
    fn parse(line: &str) -> Option<Self> {
        let (entry, _) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
        // A library in the working folder is listed with no separate path, and the kernel's vDSO has no file.
        let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
        (!name.starts_with("linux-vdso")).then(|| Self { name: file_name(name).into(), path: path.into() })
    }
}

impl LoaderError {
    fn parse(line: &str) -> Option<Self> {
        if let Some(name) = line.strip_suffix(" => not found") {
            return Some(Self::Missing(name.trim().into()));
        }
        if let Some((_, reason)) = line.split_once(": error while loading shared libraries: ") {
            return Some(Self::Unloadable(reason.into()));
        }
        if let Some(rest) = line.strip_prefix("undefined symbol: ") {
            let (symbol, needed_by) = rest.strip_suffix(')')?.split_once("\t(")?;
            return Some(Self::Symbol { symbol: symbol.into(), needed_by: needed_by.into() });
        }
        // The line reads: ./app: /lib/libfabric.so.1: version `FABRIC_1.7' not found (required by ./app)
        let (before, rest) = line.split_once(": version `")?;
        let (version, needed_by) = rest.strip_suffix(')')?.split_once("' not found (required by ")?;
        Some(Self::Version {
            library: before.rsplit(": ").next()?.into(),
            version: version.into(),
            needed_by: needed_by.into(),
        })
    }

    pub fn is_symbol(&self) -> bool {
        matches!(self, Self::Symbol { .. })
    }
}

fn parse_absent_preload(line: &str) -> Option<String> {
    let (_, rest) = line.split_once("object '")?;
    let (name, _) = rest.split_once("' from LD_PRELOAD cannot be preloaded")?;
    Some(name.into())
}

impl Trace {
    pub fn parse(lines: &[String]) -> Self {
        let lines = || lines.iter().map(String::as_str);
        let mut errors = Vec::new();
        for error in lines().filter_map(LoaderError::parse) {
            if !errors.contains(&error) {
                errors.push(error);
            }
        }
        // Any other error leaves symbols undefined as a side effect.
        if !errors.iter().all(LoaderError::is_symbol) {
            errors.retain(|error| !error.is_symbol());
        }
        Self {
            loaded: lines().filter_map(LoadedLibrary::parse).collect(),
            errors,
            absent: lines().filter_map(parse_absent_preload).collect(),
            damaged_preloads: Vec::new(),
        }
    }

    /// What the loader would have said, had it not died of this file.
    pub fn of_damaged_file(path: &str) -> Self {
        let mut trace = Self { errors: vec![LoaderError::Damaged(path.into())], ..Self::default() };
        trace.add_loaded(path);
        trace
    }

    pub fn add_loaded(&mut self, path: &str) {
        self.loaded.push(LoadedLibrary { name: file_name(path).into(), path: path.into() });
    }

    pub fn has_damaged_file(&self) -> bool {
        self.errors.iter().any(|error| matches!(error, LoaderError::Damaged(_)))
    }

    pub fn path_of(&self, wanted_stem: &str) -> Option<&str> {
        self.loaded
            .iter()
            .find(|library| stem(&library.name) == wanted_stem)
            .map(|library| library.path.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_stop_a_program_is_not_an_error() {
        let lines = [
            "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded (cannot open shared object file): ignored.",
            "./app: /lib/liba.so: weak version `A_2' not found (required by ./app)",
            "./app: /lib/liba.so: no version information available (required by ./app)",
            "\tlinux-vdso.so.1 (0x00007ffc)",
            "\tlibmpi-0a1b2c3d.so.40 => /my libs/libmpi-0a1b2c3d.so.40 (0x00007f00)",
        ];
        let trace = Trace::parse(&lines.map(String::from));
        assert_eq!((trace.errors.len(), trace.loaded.len()), (0, 1));
        assert_eq!(trace.path_of("libmpi"), Some("/my libs/libmpi-0a1b2c3d.so.40"));
    }
}
