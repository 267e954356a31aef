//! What the job's libraries will ask of the NICs. The step's report compares that with what the NICs have done.

use serde::{Deserialize, Serialize};

use crate::model::fabric::PortId;
use crate::model::operation::Operation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibraryNeeds {
    /// The library's name, with its release if that decides a need.
    pub library: String,
    /// The ports among which the library will choose.
    pub ports: Vec<PortId>,
    pub needs: Vec<Need>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub operation: Operation,
    pub in_gpu_memory: bool,
    pub certainty: Certainty,
    /// How the job can do without the operation.
    pub way_out: Option<String>,
}

/// Whether the job will fail if the operation fails on all of the library's ports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Certainty {
    Possible,
    /// The library tries each way of registering GPU memory, and the check has tried the operation with one.
    UnlessAnotherPathRegisters,
    Certain,
}

impl Need {
    pub fn in_host(operation: Operation, certainty: Certainty) -> Self {
        Self { operation, in_gpu_memory: false, certainty, way_out: None }
    }

    pub fn in_gpu(operation: Operation, certainty: Certainty) -> Self {
        Self { in_gpu_memory: true, ..Self::in_host(operation, certainty) }
    }

    pub fn unless(self, way_out: &str) -> Self {
        Self { way_out: Some(way_out.into()), ..self }
    }
}

impl Certainty {
    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::Possible }
    }
}
