//! Which of Slurm's daemons each host runs, and where it finds slurm.conf.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Layout {
    /// The controller is on n1, and every node has slurm.conf.
    #[default]
    Plain,
    /// n1 also runs slurmdbd and MariaDB.
    Accounting,
    /// The cluster `lab` has the first `local` nodes. The cluster `far` has the others, with its controller on the
    /// first of them. Both use n1's slurmdbd.
    TwoClusters { local: usize },
    /// Two hosts with no rails and no slurmd follow the nodes: the controller, and then a login host. Only the
    /// controller has Slurm's configuration files.
    Configless,
}

/// One controller and its nodes.
pub struct SlurmCluster {
    pub name: &'static str,
    pub controller: usize,
    pub nodes: RangeInclusive<usize>,
}

impl SlurmCluster {
    pub fn node_list(&self) -> String {
        format!("n[{}-{}]", self.nodes.start(), self.nodes.end())
    }
}

impl Layout {
    pub fn hosts(self, nodes: usize) -> usize {
        if self == Self::Configless { nodes + 2 } else { nodes }
    }

    pub fn has_database(self) -> bool {
        matches!(self, Self::Accounting | Self::TwoClusters { .. })
    }

    pub fn clusters(self, nodes: usize) -> Vec<SlurmCluster> {
        let lab = |controller, last| SlurmCluster { name: "lab", controller, nodes: 1..=last };
        match self {
            Self::Plain | Self::Accounting => vec![lab(1, nodes)],
            Self::TwoClusters { local } => {
                vec![
                    lab(1, local),
                    SlurmCluster { name: "far", controller: local + 1, nodes: local + 1..=nodes },
                ]
            }
            Self::Configless => vec![lab(nodes + 1, nodes)],
        }
    }

    pub fn cluster_of(self, host: usize, nodes: usize) -> SlurmCluster {
        self.clusters(nodes).into_iter().rfind(|cluster| *cluster.nodes.start() <= host).unwrap()
    }

    pub fn has_slurm_conf(self, host: usize, nodes: usize) -> bool {
        self != Self::Configless || host == self.cluster_of(host, nodes).controller
    }

    pub fn slurm_lines(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Accounting | Self::TwoClusters { .. } => {
                "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=n1"
            }
            Self::Configless => "SlurmctldParameters=enable_configless",
        }
    }

    /// The line that `boot/node` reads: the host's controller, and then what the host starts, in order.
    pub fn role(self, host: usize, nodes: usize) -> String {
        let controller = self.cluster_of(host, nodes).controller;
        let steps = [
            (self.has_database() && host == 1, "database"),
            (self.has_database() && host == controller, "await-database"),
            (host == controller, "controller"),
            (true, "await-controller"),
            (host <= nodes, if self == Self::Configless { "configless-slurmd" } else { "slurmd" }),
        ];
        let steps: Vec<_> = steps.iter().filter(|(applies, _)| *applies).map(|(_, step)| *step).collect();
        format!("n{controller} {}", steps.join(" "))
    }
}
