//! Slurm's commands and files.

pub mod admin;
pub mod allocation;
pub mod command;
pub mod confinement;
pub mod controller;
pub mod job_note;
pub mod plugstack;
pub mod probe_step;
pub mod reservation;
pub mod scontrol;
pub mod slurmd;
pub mod topology;
