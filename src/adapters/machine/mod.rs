//! A node's ports and GPUs, as its `/sys` and `/proc` show them.

use std::path::Path;

use crate::pure::finding::Finding;
use crate::pure::topology::Layout;
use crate::settings::config::Config;

pub fn layout(_root: &Path, _config: &Config, _topo_file: Option<&Path>) -> (Layout, Vec<Finding>) {
    (Layout::default(), Vec::new())
}
