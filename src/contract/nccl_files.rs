//! The files from which NCCL takes the variables that the environment lacks.

use std::cell::OnceCell;
use std::path::Path;

use crate::timed::read_regular_file;

/// A file that cannot be read in time, as in a home folder that is stuck, counts as absent.
fn read_text(path: &str) -> Option<String> {
    let (_, bytes) = read_regular_file(Path::new(path)).ok()?;
    // NCCL reads bytes, so a comment in another encoding spoils no other line.
    Some(String::from_utf8_lossy(&bytes).into())
}

/// The names and values that the files set, in order. The first line that sets a variable wins.
pub fn settings(variable: &impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let named_file = variable("NCCL_CONF_FILE").filter(|path| !path.is_empty());
    let user_file = named_file.or_else(|| Some(variable("HOME")? + "/.nccl.conf"));
    let paths = user_file.as_deref().into_iter().chain(["/etc/nccl.conf"]);
    let texts: Vec<_> = paths.filter_map(read_text).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("NCCL_"));
    lines.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

/// The job's variables as NCCL will see them. The files are read once at most.
pub fn or_from_files(variable: impl Fn(&str) -> Option<String>) -> impl Fn(&str) -> Option<String> {
    let in_files = OnceCell::new();
    move |name| match variable(name) {
        None if name.starts_with("NCCL_") => {
            let in_files = in_files.get_or_init(|| settings(&variable));
            in_files.iter().find_map(|(key, value)| (key == name).then(|| value.clone()))
        }
        from_environment => from_environment,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_environment_outranks_the_first_line_of_the_users_file() {
        let home = tempfile::tempdir().unwrap();
        fs::write(
            home.path().join(".nccl.conf"),
            b"#caf\xe9\n#NCCL_A=no\nNCCL_AB=no\nNCCL_A==x\nNCCL_A=no\nNCCL_B=no\nUCX_A=no",
        )
        .unwrap();
        let variable = or_from_files(|name| match name {
            "HOME" => home.path().to_str().map(String::from),
            _ => (name == "NCCL_B").then(|| "set".into()),
        });
        assert_eq!(
            ["NCCL_A", "NCCL_B", "UCX_A"].map(variable),
            [Some("=x".into()), Some("set".into()), None]
        );
    }
}
