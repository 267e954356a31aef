//! How the build finds its Slurm, with each release's real srun.

use crate::support::*;

/// Runs `packaging/find-slurm` on a node, after the shell commands `before`, whose mounts end with it.
fn find_slurm(before: &str) -> String {
    let script = format!("set -e; {before}\n{}", include_str!("../../packaging/find-slurm"));
    format!("unshare --mount bash -c '{}'", script.replace('\'', r"'\''"))
}

#[test]
fn the_real_srun_leads_to_its_headers_and_its_plugstack_even_behind_a_wrapper() {
    let cluster = start(1, "", without_gpus());
    let version = cluster.root("n1", "scontrol --version");
    let release = &version.split(' ').next_back().unwrap()[..5];
    let wrap = r#"printf '#!/bin/sh\n/usr/bin/srun "$@"\n' >/tmp/srun; chmod +x /tmp/srun; PATH=/tmp:$PATH"#;
    // A host that only builds has no configuration.
    let hide = "mount -t tmpfs none /etc/slurm";
    for before in ["", wrap, hide] {
        let found = cluster.root("n1", &find_slurm(&format!("unset SLURM_CONF; {before}")));
        assert!(found.starts_with(&format!("release={release}\nheaders=/usr/include\n")), "{found}");
        assert!(found.ends_with("\nplugstack=/etc/slurm/plugstack.conf\ncommands="), "{found}");
    }
}
