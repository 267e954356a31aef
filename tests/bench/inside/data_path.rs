//! The sending loop's own cost, against a verbs library that completes at once.

use std::process::Command;
use std::time::Duration;

use fabric_check_contract::config::Traffic;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::transport::addressing::TrafficSettings;

use super::figure;
use crate::sys::transport::verbs::VerbsPort;
use crate::sys::transport::{OpenPort, make_host_endpoints};

#[test]
#[ignore = "make bench"]
fn data_path() {
    let library = tempfile::NamedTempFile::new().unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-O2", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1", "-o"]);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/programs/instant-verbs.c");
    assert!(compiler.arg(library.path()).arg(source).status().unwrap().success());
    // SAFETY: it has no initialisers. Once it is loaded, the loader finds it by its soname.
    let _loaded = unsafe { libloading::Library::new(library.path()) }.unwrap();

    let id = PortId { device: "instant".into(), number: 1 };
    let tuning = TrafficSettings::of_site(&Traffic::default());
    let mut port = VerbsPort::open(&id, &tuning).unwrap();
    let mut end = make_host_endpoints(&mut port, 1, &tuning).unwrap().remove(0);
    end.connect(&port.address(), end.connection_info()).unwrap();
    figure("loop", f64::from(end.send(Some(Duration::from_millis(500)), false, false).unwrap().gbps) / 1e3);
}
