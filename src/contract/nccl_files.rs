//! The files from which NCCL takes the variables that the environment lacks.

use std::fs;
use std::path::Path;

fn read_regular(path: &str) -> Option<String> {
    // NCCL reads bytes, so a comment in another encoding spoils no other line.
    let bytes = Path::new(path).is_file().then(|| fs::read(path).ok())??;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// What the files set, in order. The first line that sets a variable wins.
pub fn settings(variable: &impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let named = variable("NCCL_CONF_FILE").filter(|path| !path.is_empty());
    let own = named.or_else(|| Some(variable("HOME")? + "/.nccl.conf"));
    let texts: Vec<_> =
        own.into_iter().chain(["/etc/nccl.conf".into()]).filter_map(|it| read_regular(&it)).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("NCCL_"));
    lines.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

/// The job's variables as NCCL will see them.
pub fn or_from_files(variable: impl Fn(&str) -> Option<String>) -> impl Fn(&str) -> Option<String> {
    move |name| {
        let from_files = || settings(&variable).into_iter().find(|it| it.0 == name).map(|it| it.1);
        variable(name).or_else(|| name.starts_with("NCCL_").then(from_files)?)
    }
}

#[cfg(test)]
mod tests {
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
