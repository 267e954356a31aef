//! Our reading of a job's settings, against the real NCCL, NVSHMEM and UCX.
//!
//! Each library runs in a new process, on a made-up node with no GPU, and says which ports it has chosen. The first
//! run installs the libraries under `target/`. `SEED=N` gives the generated cases another start.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod degrade;
mod nccl;
mod node;
mod nvshmem;
mod real;
mod spellings;
mod ucx;
