//! The settings that a job's script will export, as far as its text shows them.
//!
//! A job is checked before its script runs, and most scripts choose their ports and addresses with lines such as
//! `export NCCL_IB_HCA=mlx5_0`. Without those, the check could refuse a job for a rail that it would never use.

/// The libraries whose variables choose ports and addresses.
const PREFIXES: [&str; 5] = ["NCCL_", "UCX_", "NVSHMEM_", "MORI_", "FI_"];
/// With any of these, only a shell can tell what a line does.
const SHELL_SYNTAX: [char; 6] = ['$', '`', ';', '&', '|', '~'];

fn commands(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#'))
}

/// Whether the text after `NAME=` is the variable's own value, as in `echo "NAME=$NAME"` or `NAME=${NAME:-default}`.
fn keeps_value(name: &str, text: &str) -> Option<bool> {
    let reference = text.trim_start_matches('"').strip_prefix('$')?;
    let rest = match reference.strip_prefix('{') {
        Some(braced) => {
            let (default, rest) = braced.strip_prefix(name)?.split_once('}')?;
            (default.is_empty() || default.trim_start_matches(':').starts_with('-')).then_some(rest)?
        }
        None => reference.strip_prefix(name)?,
    };
    Some(rest.trim_start_matches('"').chars().next().is_none_or(|next| next.is_whitespace() || next == ';'))
}

fn count_assignments(script: &str, name: &str) -> usize {
    let assignment = format!("{name}=");
    let values = commands(script).flat_map(|line| line.split(&assignment).skip(1));
    values.filter(|value| keeps_value(name, value) != Some(true)).count()
}

/// Whether the script's text may give the variable another value, or none.
pub(crate) fn may_change(script: &str, name: &str) -> bool {
    let unsets = |line: &str| {
        line.split([' ', '\t', ';']).skip_while(|&word| word != "unset").any(|word| word == name)
    };
    count_assignments(script, name) > 0 || commands(script).any(unsets)
}

/// Gives each variable that the script sets only once, to plain text, with an `export` that is not indented.
pub fn plain_exports(script: &str) -> Vec<(String, String)> {
    let is_set_once = |name: &str| count_assignments(script, name) == 1;
    let plain_words = |line: &str| shlex::split(line).filter(|words| !words.concat().contains(SHELL_SYNTAX));
    let words = commands(script).filter_map(|line| plain_words(line.strip_prefix("export ")?)).flatten();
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
    fn a_line_that_keeps_the_value_does_not_hide_the_export() {
        for line in
            [r#"echo "UCX_TLS=$UCX_TLS""#, "mpirun -x UCX_TLS=${UCX_TLS} app", "UCX_TLS=\"${UCX_TLS:-ud}\""]
        {
            assert_eq!(exports(&format!("export UCX_TLS=rc\n{line}")), ["UCX_TLS=rc"], "{line}");
        }
        for line in
            ["UCX_TLS=$UCX_TLS,ud", "UCX_TLS=\"$UCX_TLS\",ud", "UCX_TLS=$UCX_TLS2", "UCX_TLS=${UCX_TLS/r/d}"]
        {
            assert_eq!(exports(&format!("export UCX_TLS=rc\n{line}")), [""; 0], "{line}");
        }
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
