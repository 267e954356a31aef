//! Whether a job of several nodes needs the network between them.

use super::context::Context;
use super::torch_command::Torchrun;

impl<'a> Context<'a> {
    pub fn torchrun(&self) -> Option<&'a Torchrun> {
        self.python()?.command.torchrun.as_ref()
    }

    /// Whether the job's processes will talk to other nodes. A command that is tried outside a job may have been cut
    /// short, and is taken to.
    pub fn crosses_nodes(&self) -> bool {
        let application = self.input.application;
        application.spans_nodes()
            && (application.nodes.is_none() || self.torchrun() != Some(&Torchrun::OneNode))
    }
}
