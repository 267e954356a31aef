//! The settings that a job's script will export, as far as its text shows them.
//!
//! A job is checked before its script runs, and most scripts choose their ports and addresses with lines such as
//! `export NCCL_IB_HCA=mlx5_0`. Without those, the check could refuse a job for a rail that it would never use.

/// The libraries whose variables choose ports and addresses.
const PREFIXES: [&str; 5] = ["NCCL_", "UCX_", "NVSHMEM_", "MORI_", "FI_"];
/// With any of these, only a shell can tell what a line does.
const SHELL_SYNTAX: [char; 6] = ['$', '`', ';', '&', '|', '~'];

/// Gives each variable that the script sets only once, to plain text, with an `export` that is not indented.
pub fn plain_exports(script: &str) -> Vec<(String, String)> {
    let commands = || script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let is_set_once = |name: &str| {
        let assignment = format!("{name}=");
        commands().map(|line| line.matches(&assignment).count()).sum::<usize>() == 1
    };
    let plain_words = |line: &str| shlex::split(line).filter(|words| !words.concat().contains(SHELL_SYNTAX));
    let words = commands().filter_map(|line| plain_words(line.strip_prefix("export ")?)).flatten();
    let settings =
        words.filter_map(|word| word.split_once('=').map(|(name, value)| (name.into(), value.into())));
    let is_wanted = |name: &str| PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && is_set_once(name);
    settings.filter(|(name, _): &(String, String)| is_wanted(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exports(script: &str) -> Vec<String> {
        plain_exports(script).iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn a_plain_export_is_read_however_it_is_quoted() {
        let script = "#!/bin/bash\n#export NCCL_IB_TC=1\nexport NCCL_IB_HCA='=mlx5_0:1,mlx5_1' # $5; no more\n\
                      export PATH=/opt  NCCL_IB_TC=\"106\" UCX_TLS=^tcp\r\necho $NCCL_IB_HCA";
        assert_eq!(exports(script), ["NCCL_IB_HCA==mlx5_0:1,mlx5_1", "NCCL_IB_TC=106", "UCX_TLS=^tcp"]);
    }

    #[test]
    fn what_only_a_shell_could_tell_is_left_out() {
        for script in [
            "export NCCL_IB_HCA=$(pick)",
            "export NCCL_IB_HCA=`pick`",
            "export NCCL_IB_HCA=\"a",
            "if big; then\n  export NCCL_IB_HCA=a\nfi",
            "big && export NCCL_IB_HCA=a",
            "export NCCL_IB_HCA=a\nNCCL_IB_HCA=b srun app",
            "NCCL_IB_HCA=a",
        ] {
            assert_eq!(exports(script), [""; 0], "{script}");
        }
    }
}
