//! The command line of `recheck`.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["nodes", "all", "if_due"]))]
pub struct Arguments {
    /// A host list, such as gpu[003,017]
    pub nodes: Option<String>,
    /// Recheck every node that fabric-check has drained or annotated
    #[arg(long)]
    all: bool,
    /// Recheck this node, if its own records call for that now. The timer runs this, and so can cron
    #[arg(long, conflicts_with_all = ["with", "dry_run"])]
    pub if_due: bool,
    /// The idle, healthy nodes to test against [default: two nearby nodes of the node's partition]
    #[arg(long, value_name = "NODES")]
    pub with: Option<String>,
    /// Take those nodes from this reservation, which root must be allowed to use
    #[arg(long, value_name = "NAME")]
    pub reservation: Option<String>,
    /// Only test the nodes, and leave their reasons and comments as they are
    #[arg(long)]
    pub dry_run: bool,
    /// The path of the configuration file on the nodes [default: the one that the plugin uses]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Make no reservation for a drained node's test. Slurm then runs its Prolog with a job id that slurmctld does
    /// not know, and no Epilog
    #[arg(long)]
    pub despite_prolog: bool,
}
