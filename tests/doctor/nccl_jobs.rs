//! A program that links a stand-in for NCCL, and stand-ins for NCCL's plugins.

use crate::sandbox::Sandbox;
use crate::tree::{NDR, Tree};

impl Sandbox {
    /// The node has four InfiniBand rails.
    pub fn with_nccl_job(release: &str) -> Self {
        let sandbox = Self::on(Tree::with_rails(&[NDR; 4]));
        sandbox.nccl_job(release);
        sandbox
    }

    /// `release` is as NCCL states it, such as `2.27.7+cuda12.9`.
    pub fn nccl_job(&self, release: &str) -> &Self {
        let source = format!("const char version[] = \"NCCL version {release}\";");
        self.library("lib/libnccl.so.2", &source, "").application("libnccl.so.2")
    }

    /// The plugin exports this version of the interface, and reads the variable `switch`.
    pub fn nccl_plugin(&self, interface: u32, switch: &str) -> &Self {
        self.library(
            "lib/libnccl-net.so",
            &format!("const char *ncclNetPlugin_v{interface} = \"{switch}\";"),
            "",
        )
    }
}
