//! The sending loop's own cost, against a verbs library that completes at once.

use std::process::Command;
use std::time::Duration;

use fabric_check_contract::config::Traffic;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::transport::addressing::TrafficSettings;

use super::figure;
use crate::sys::transport::link_tester::create_host_testers;
use crate::sys::transport::traits::OpenPort;
use crate::sys::transport::verbs::port::VerbsPort;

#[test]
#[ignore = "make bench"]
fn data_path() {
    let library = tempfile::NamedTempFile::new().unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-O2", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1", "-o"]);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/programs/instant-verbs.c");
    assert!(compiler.arg(library.path()).arg(source).status().unwrap().success());
    // Once the library is loaded, the loader finds it by its soname in place of the real one.
    // SAFETY: the library has no initialisers.
    let _loaded = unsafe { libloading::Library::new(library.path()) }.unwrap();

    let id = PortId { device: "instant".into(), number: 1 };
    let settings = TrafficSettings::from_config(&Traffic::default());
    let mut port = VerbsPort::open(&id, &settings).unwrap();
    let mut tester = create_host_testers(&mut port, 1, &settings).unwrap().remove(0);
    tester.connect(&port.address(), tester.connection_info()).unwrap();
    let sample = tester.transfer(Some(Duration::from_millis(500)), false, false).unwrap();
    figure("loop", f64::from(sample.gbps) / 1e3);
}
