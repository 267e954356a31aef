//! Tests on real Slurm, PMIx and MUNGE, each with a fresh native cluster. See docs/developing.md.
#![cfg(test)]

#[path = "../cluster/mod.rs"]
mod cluster;
mod harness;
mod jobs;
mod support;
#[path = "../inspect/tree.rs"]
#[allow(dead_code, reason = "the tests of `inspect` use the rest")]
mod tree;
mod verdicts;

mod accounting;
mod addresses;
mod administration;
mod application;
mod batch;
mod bench;
mod blame;
mod blinking_links;
mod bootstrap;
mod building;
mod cables;
mod config_check;
mod configless;
mod containers;
mod dead_fabric;
mod dead_rail;
mod deadlines;
mod degrade_and_requeue;
mod doctor;
mod draining;
mod faults;
mod flag;
mod full;
mod gpus;
mod hostile;
mod inspection;
mod job_limits;
mod job_scripts;
mod large;
mod launching;
mod libfabric;
mod logging;
mod node_files;
mod node_table;
mod operations;
mod other_cluster;
mod own_steps;
mod paths;
mod ports;
mod python;
mod recheck;
mod report_origin;
mod reuse;
mod run;
mod salloc;
mod site_default;
mod sites;
mod slurm_sites;
mod sound_nodes;
mod speed;
mod survey;
mod suspension;
mod tcp_fallback;
mod topology;
mod transfers;
mod trust;
mod unused_ports;
mod vendors;
mod warden_effects;
