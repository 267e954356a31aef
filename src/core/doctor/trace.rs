//! What glibc's loader says when it is asked to list a program's libraries.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Each library's name and path, in the order of loading.
    pub loaded: Vec<(String, String)>,
    pub complaints: Vec<Complaint>,
    /// The plugins that it was asked for, and did not load.
    pub absent: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Complaint {
    Missing(String),
    Unloadable(String),
    Version { library: String, version: String, user: String },
    Symbol { symbol: String, user: String },
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `libmpi` of `/usr/lib/libmpi.so.40`, and of a Python wheel's `libmpi-1a2b3c4d.so.40`.
pub fn stem(path: &str) -> &str {
    let name = file_name(path).split(".so").next().unwrap_or_default();
    let unhashed =
        name.rsplit_once('-').filter(|it| it.1.len() == 8 && u32::from_str_radix(it.1, 16).is_ok());
    unhashed.map_or(name, |it| it.0)
}

impl Complaint {
    fn parse(line: &str) -> Option<Self> {
        if let Some(name) = line.strip_suffix(" => not found") {
            return Some(Self::Missing(name.trim().into()));
        } else if let Some((_, why)) = line.split_once(": error while loading shared libraries: ") {
            return Some(Self::Unloadable(why.into()));
        } else if let Some(rest) = line.strip_prefix("undefined symbol: ") {
            let (symbol, user) = rest.strip_suffix(')')?.split_once("\t(")?;
            return Some(Self::Symbol { symbol: symbol.into(), user: user.into() });
        }
        // ./app: /lib/libfabric.so.1: version `FABRIC_1.7' not found (required by ./app)
        let (before, rest) = line.split_once(": version `")?;
        let (version, user) = rest.strip_suffix(')')?.split_once("' not found (required by ")?;
        Some(Self::Version {
            library: before.rsplit(": ").next()?.into(),
            version: version.into(),
            user: user.into(),
        })
    }
}

impl Trace {
    pub fn parse(lines: &[String]) -> Self {
        let library = |line: &String| {
            let (entry, _) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
            let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
            // The kernel's own object has no file, and one in the working folder has no other path.
            (!name.starts_with("linux-vdso")).then(|| (file_name(name).into(), path.into()))
        };
        let mut complaints = Vec::new();
        for complaint in lines.iter().filter_map(|line| Complaint::parse(line)) {
            complaints.extend((!complaints.contains(&complaint)).then_some(complaint));
        }
        // Symbols follow from whatever else is wrong.
        if complaints.iter().any(|it| !matches!(it, Complaint::Symbol { .. })) {
            complaints.retain(|it| !matches!(it, Complaint::Symbol { .. }));
        }
        let refused = |line: &String| {
            Some(line.split_once("object '")?.1.split_once("' from LD_PRELOAD cannot be preloaded")?.0.into())
        };
        let absent = lines.iter().filter_map(refused).collect();
        Self { loaded: lines.iter().filter_map(library).collect(), complaints, absent }
    }

    pub fn path_of(&self, wanted: &str) -> Option<&str> {
        self.loaded.iter().find(|library| stem(&library.0) == wanted).map(|library| library.1.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_stop_a_program_is_no_complaint() {
        let lines = [
            "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded (cannot open shared object file): ignored.",
            "./app: /lib/liba.so: weak version `A_2' not found (required by ./app)",
            "./app: /lib/liba.so: no version information available (required by ./app)",
            "\tlinux-vdso.so.1 (0x00007ffc)",
            "\tlibmpi-0a1b2c3d.so.40 => /my libs/libmpi-0a1b2c3d.so.40 (0x00007f00)",
        ];
        let trace = Trace::parse(&lines.map(String::from));
        assert_eq!((trace.complaints.len(), trace.loaded.len()), (0, 1));
        assert_eq!(trace.path_of("libmpi"), Some("/my libs/libmpi-0a1b2c3d.so.40"));
    }
}
