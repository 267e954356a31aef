//! Names that are valid and match nothing, so that their settings would never apply.

use super::host_list::HostList;
use super::rails::{PortPattern, Rails, RoleKey};
use super::top_level::Config;

/// A driver names its devices by adding a number to one of these. NCCL takes it for all of them, so people expect that
/// here too.
const DEVICE_PREFIXES: [&str; 13] = [
    "bnxt_re", "cxi", "efa", "hfi1", "ibp", "ionic", "irdma", "mlx", "mlx4", "mlx5", "rdmap", "rocep", "rxe",
];

/// What Slurm has.
pub struct ClusterNames {
    pub nodes: Vec<String>,
    pub partitions: Vec<String>,
}

pub struct NodePorts {
    pub node: String,
    /// Each port's device and number.
    pub ports: Vec<(String, u8)>,
}

impl Config {
    pub fn names_nodes_or_partitions(&self) -> bool {
        !self.groups.is_empty() || !self.steps.partitions.is_empty()
    }

    pub fn names_ports(&self) -> bool {
        self.all_rails().iter().any(|rails| !rails.named_ports().is_empty())
    }

    /// Gives a warning for each entry of a host list, and each partition, that matches nothing in `cluster`.
    pub fn unmatched_in_cluster(&self, cluster: Option<&ClusterNames>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            let problems =
                group.nodes.entries().filter_map(|entry| self.problem_of_hosts(&entry, index, cluster));
            warnings.extend(problems.map(|problem| format!("[[group]] {}: {problem}", index + 1)));
        }
        if let Some(ClusterNames { partitions, .. }) = cluster {
            let unknown = self.steps.partitions.iter().filter(|name| !partitions.contains(name));
            warnings.extend(unknown.map(|name| {
                format!("steps.partitions: `{name}` matches no partition; `sinfo --all` lists them")
            }));
        }
        warnings
    }

    fn problem_of_hosts(
        &self,
        entry: &HostList,
        group: usize,
        cluster: Option<&ClusterNames>,
    ) -> Option<String> {
        // Slurm reserves this word, so no node has it as its name.
        if entry.to_string().eq_ignore_ascii_case("all") {
            return Some(format!(
                "`{entry}` matches no node; put the settings for all nodes outside any group"
            ));
        }
        let nodes: Vec<_> = cluster?.nodes.iter().filter(|node| entry.contains(node)).collect();
        let is_taken =
            |node: &&String| self.groups[..group].iter().any(|earlier| earlier.nodes.contains(node));
        if nodes.is_empty() {
            Some(format!("`{entry}` matches no node; give names as `sinfo --all` prints them"))
        } else if nodes.iter().all(is_taken) {
            Some(format!(
                "`{entry}` matches only nodes of earlier groups, and a node takes the first that lists it"
            ))
        } else {
            None
        }
    }

    /// Gives a warning for each port name that `compute_node` would go by and lacks, and for each that no node has.
    pub fn unmatched_ports(&self, compute_node: Option<&NodePorts>) -> Vec<String> {
        let own_rails = compute_node.map(|node| self.for_node(&node.node).rails).unwrap_or_default();
        let own_names = own_rails.named_ports();
        let mut warnings = Vec::new();
        for rails in self.all_rails() {
            for named in rails.named_ports() {
                let warning = problem_of_port(named, compute_node.filter(|_| own_names.contains(&named)));
                warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
            }
        }
        warnings
    }

    fn all_rails(&self) -> Vec<Rails> {
        let of_groups = self.groups.iter().map(|group| group.rails.apply_to(&self.rails));
        [self.rails.clone()].into_iter().chain(of_groups).collect()
    }
}

fn problem_of_port((key, name): (RoleKey, &PortPattern), node: Option<&NodePorts>) -> Option<String> {
    let Some(NodePorts { node, ports }) = node else {
        return DEVICE_PREFIXES.contains(&name.device.trim_end_matches('_')).then(|| {
            format!("{key}: `{name}` matches no port, since it is only the start of a name; give each name in full")
        });
    };
    if ports.iter().any(|(device, port)| name.matches(device, *port)) {
        return None;
    }
    let ports: Vec<_> = ports.iter().map(|(device, port)| format!("{device}:{port}")).collect();
    Some(format!(
        "{key}: `{name}` matches no port of {node}, which has {}; give each name in full, \
         and put those of other nodes in a [[group]]",
        ports.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> Config {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn each_entry_of_a_host_list_must_match_a_node_that_no_earlier_group_has() {
        let cluster = ClusterNames {
            nodes: ["gpu01", "gpu02", "x1"].map(String::from).into(),
            partitions: vec!["main".into()],
        };
        let warnings = |text| config(text).unmatched_in_cluster(Some(&cluster)).join("\n");
        assert_eq!(
            warnings("steps.partitions = 'main'\ngroup = [{ nodes = 'gpu01' }, { nodes = 'gpu[01-64],x1' }]"),
            ""
        );
        for (text, expected) in [
            ("group = [{ nodes = 'x1,gpu[001-064,7]' }]", "[[group]] 1: `gpu[001-064,7]` matches no node;"),
            (
                "group = [{ nodes = 'gpu[01-02]' }, { nodes = 'gpu02' }]",
                "[[group]] 2: `gpu02` matches only nodes of",
            ),
            ("steps.partitions = 'Main'", "steps.partitions: `Main` matches no partition"),
        ] {
            assert!(
                warnings(text).starts_with(expected) && !warnings(text).contains('\n'),
                "{}",
                warnings(text)
            );
        }
    }

    #[test]
    fn a_node_is_held_only_to_the_port_names_that_apply_to_it() {
        let config =
            config("rails.expect = 'ib0'\n[[group]]\nnodes = 'gpu1'\nrails.expect = 'mlx5_0,mlx5_0:2'");
        let warnings = |node: &str| {
            config.unmatched_ports(Some(&NodePorts { node: node.into(), ports: vec![("mlx5_0".into(), 1)] }))
        };
        for (node, name) in [("gpu1", "mlx5_0:2"), ("cpu1", "ib0")] {
            let [warning] = &warnings(node)[..] else { panic!("{:?}", warnings(node)) };
            assert!(warning.starts_with(&format!(
                "rails.expect: `{name}` matches no port of {node}, which has mlx5_0:1"
            )));
        }
        assert_eq!(config.unmatched_ports(None), [""; 0]);
    }
}
