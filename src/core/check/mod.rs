//! The traffic test. `plan` picks the links to test, `evidence` holds the results, and `blame` turns those
//! into findings.

pub mod awaited_links;
pub mod blame;
pub mod comment;
pub mod confirm_request;
pub mod dead_path;
pub mod evidence;
pub mod gpu_evidence;
pub mod introduction;
pub mod link_waits;
pub mod operation_evidence;
pub mod parts;
pub mod plan;
pub mod rails;
pub mod round;
pub mod sequence;
pub mod shortcut;
pub mod speed;
pub mod subnets;
pub mod sweep_evidence;
pub mod tcp;
pub mod test_result;
