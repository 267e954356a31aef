//! `fabric-check inspect`, run on folders that stand for a node's `/`.
#![cfg(test)]

mod command;
mod machines;
mod outcome;
mod shapes;
mod tree;
