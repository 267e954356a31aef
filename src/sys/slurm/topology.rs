//! Reads the cluster's topologies from Slurm's controller. Any user may, and it takes no node table.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use fabric_check_contract::config::Config;
use fabric_check_core::model::location::{Unit, UnitKind};
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::step::record::field;

use super::command::{self, CommandError, CommandOutput};

/// Runs scontrol with these arguments.
pub type RunScontrol<'a> = &'a dyn Fn(&[&str]) -> Result<CommandOutput, CommandError>;

/// The key that starts each kind of line. `AggregatedBlock` only joins base blocks, as a spine joins leaves.
const UNIT_KEYS: [(&str, UnitKind); 4] = [
    ("SwitchName", UnitKind::Switch),
    ("BlockName", UnitKind::Block),
    ("RingName", UnitKind::Block),
    ("TorusName", UnitKind::Block),
];

pub fn read(scontrol: RunScontrol<'_>) -> Result<SlurmTopology> {
    let names = names(scontrol)?;
    let mut units = Vec::new();
    for topology in 0..names.len().max(1) {
        // With no name, scontrol shows the default.
        let name = names.get(topology).filter(|_| topology > 0).map(String::as_str);
        let shown = scontrol(&["show", "topology"].into_iter().chain(name).collect::<Vec<_>>())?;
        // scontrol exits with 0 even if the controller is down, and that must not read as "no topology".
        if let Some(error) = shown.errors.iter().find(|line| line.contains("slurm_load_topo")) {
            bail!("`scontrol show topology` failed: {error}");
        }
        for line in shown.output.iter().filter(|line| field(line, "Level").is_none_or(|level| level == "0")) {
            let named = UNIT_KEYS.iter().find_map(|&(key, kind)| Some((kind, field(line, key)?.to_owned())));
            let nodes = field(line, "Nodes").and_then(|list| list.parse().ok());
            units.extend(named.map(|(kind, name)| Unit { kind, topology, name }).zip(nodes));
        }
    }
    Ok(SlurmTopology { names, units })
}

/// For a probe, which has the job's PATH. A site that has moved scontrol has told the wardens where it is.
pub fn read_as_user(config: &Config, deadline: Instant) -> Option<SlurmTopology> {
    let path = config.warden.scontrol.as_deref().unwrap_or(Path::new("scontrol"));
    let topology = read(&|arguments| command::ask(path, arguments, deadline));
    topology.inspect_err(|error| tracing::debug!("no topology: {error:#}")).ok()
}

/// The default comes first.
fn names(scontrol: RunScontrol<'_>) -> Result<Vec<String>> {
    let shown = match scontrol(&["show", "topoconf"]) {
        // Slurm before 25.05 says this without a call to the controller.
        Err(CommandError::Failed { message, .. }) if message.contains("invalid entity") => {
            return Ok(Vec::new());
        }
        result => result?.output,
    };
    let name =
        |line: &String| Some(line.strip_prefix("- topology:")?.trim().trim_matches(['"', '\'']).to_owned());
    let mut names: Vec<_> = shown.iter().filter_map(name).collect();
    if names.is_empty() {
        // scontrol prints nothing, and exits with 0, both if the call has failed and if Slurm was built without YAML.
        names.push(String::new());
        for (_, name) in of_partitions(scontrol)? {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    Ok(names)
}

/// Each partition that names its topology, with that name.
fn of_partitions(scontrol: RunScontrol<'_>) -> Result<Vec<(String, String)>> {
    let lines = scontrol(&["--oneliner", "--all", "--local", "show", "partition"])?.output;
    let pair = |line: &String| Some((field(line, "PartitionName")?.into(), field(line, "Topology")?.into()));
    Ok(lines.iter().filter_map(pair).collect())
}

/// The blocks that bind a job in this partition.
pub fn blocks_of_partition(
    scontrol: RunScontrol<'_>,
    topology: &SlurmTopology,
    partition: &str,
) -> Result<SlurmTopology> {
    let named = if topology.names.len() > 1 { of_partitions(scontrol)? } else { Vec::new() };
    Ok(topology.blocks_of(named.iter().find(|(name, _)| name == partition).map(|(_, name)| name.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::slurm::scontrol::tests::with_script;

    const OLD_SLURM: &str = "echo 'invalid entity:topoconf for keyword:show' >&2; exit 1";
    const TWO_NAMES: &str = r#"printf '%s\n' --- '- topology: flat' '  flat: true' '- topology: "racks"'"#;
    const BLOCKS: &str = "echo 'BlockName=b1 BlockIndex=0 Nodes=n[1-3] BlockSize=3'
        echo 'BlockName=empty BlockIndex=1 BlockSize=3'; echo 'AggregatedBlock=b1,empty BlockIndex=2 Nodes=n[1-7]'";

    /// Tells where n2 and n7 are, and which of its blocks bind n2 in the partitions `cpu` and `gpu`.
    fn places(topoconf: &str, default: &str, racks: &str) -> Result<Vec<String>> {
        let script = format!(
            r#"case "$*" in
            *topoconf) {topoconf} ;; *topology) {default} ;; *'topology racks') {racks} ;;
            *partition) echo PartitionName=cpu; echo PartitionName=gpu Topology=racks ;;
            esac"#
        );
        with_script(&script, |scontrol| {
            let run = |arguments: &[&str]| command::ask(&scontrol.path, arguments, scontrol.deadline);
            let all = read(&run)?;
            let mut found = vec![all.locate("n2"), all.locate("n7")];
            for partition in ["cpu", "gpu"] {
                found.push(blocks_of_partition(&run, &all, partition)?.locate("n2"));
            }
            Ok(found
                .iter()
                .map(|place| if place.is_known() { place.to_string() } else { "-".into() })
                .collect())
        })
    }

    #[test]
    fn a_unit_is_a_switch_of_level_0_a_base_block_a_ring_or_a_torus() {
        let tree = "echo 'SwitchName=all Level=1 Nodes=n[1-7]'; echo 'SwitchName=ib.a Level=0 Nodes=n[1-3]'";
        assert_eq!(places(OLD_SLURM, tree, ":").unwrap(), ["switch ib.a", "-", "-", "-"]);
        assert_eq!(places(OLD_SLURM, BLOCKS, ":").unwrap(), ["block b1", "-", "block b1", "block b1"]);
        let others = "echo 'RingName=r Nodes=n[1-3] RingSize=3'; echo 'TorusName=t Dims=1x1x1 Nodes=n7'";
        assert_eq!(places(TWO_NAMES, ":", others).unwrap()[..2], ["block r", "block t"]);
    }

    #[test]
    fn every_topology_places_a_node_and_only_its_partitions_binds_a_job() {
        for topoconf in [TWO_NAMES, ":"] {
            assert_eq!(places(topoconf, ":", BLOCKS).unwrap(), ["block b1", "-", "-", "block b1"]);
        }
    }

    #[test]
    fn a_controller_that_fails_is_not_taken_for_no_topology() {
        let failure = "echo slurm_load_topo error: Socket timed out >&2";
        assert_eq!(places(OLD_SLURM, ":", ":").unwrap(), ["-"; 4]);
        assert!(places(OLD_SLURM, failure, ":").is_err());
        assert!(places(TWO_NAMES, ":", failure).is_err());
        assert!(places("exit 1", ":", ":").is_err());
    }
}
