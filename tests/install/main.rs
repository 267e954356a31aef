//! The scripts in `packaging/`, and the targets of `make` that install and package.
#![cfg(test)]

mod dependencies;
mod enabling;
mod finding_slurm;
mod host;
mod packages;
mod staging;
