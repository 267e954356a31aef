//! Queries to a real OpenSM through the real libibumad, on a fabric that ibsim simulates.

use fabric_check_core::model::fabric::PortId;

use super::*;
use crate::sys::warden::ibsim::{self, PATIENCE};

/// ibsim gives an HCA's first port the HCA's GUID plus 1. Nothing joins the two switches.
const FABRICS: &str = r#"
Switch 8 "ours"
[1] "manager"[1]
[2] "witness"[1]
[3] "suspect"[1]

Switch 8 "theirs"
[1] "stranger"[1]

caguid=0x100
Hca 1 "manager"
[1] "ours"[1]

caguid=0x200
Hca 1 "witness"
[1] "ours"[2]

caguid=0x300
Hca 1 "suspect"
[1] "ours"[3]

caguid=0x400
Hca 1 "stranger"
[1] "theirs"[1]
"#;

fn ask_as_the_witness() {
    let about = |device: &str, destination: &str| PathQuery {
        port: PortId { device: device.into(), number: 1 },
        grh_required: false,
        destination: destination.parse().unwrap(),
    };
    let [suspect, stranger] = ["fe80::301", "fe80::401"];
    assert!(has_path(&about("ibsim0", suspect), PATIENCE).unwrap());
    assert!(!has_path(&about("ibsim0", stranger), PATIENCE).unwrap());
    assert_eq!(have_paths(vec![about("ibsim0", suspect), about("absent", suspect)], PATIENCE), [true, false]);
}

#[test]
fn opensm_has_a_path_only_to_a_port_of_its_own_fabric() {
    ibsim::run_on(FABRICS, &["witness"], |_| ask_as_the_witness());
}
