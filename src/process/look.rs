//! The task of a step that only looks at its nodes. It runs as the job's user, and opens no port.

use fabric_check_contract::config::Config;

use crate::sys::look;
use crate::sys::node::identity::node_name;

pub fn main() {
    let node = node_name();
    // A pass can be reused without room for a new check.
    let _ = look::require_room(&node);
    look::tell_links(&node, &Config::default());
}
