//! Released configurations stay valid, and keep their meaning.

use std::fs;
use std::time::Duration;

use fabric_check_contract::config::Config;

use crate::support::{fabric_check, printed_by, released};

fn every_key() -> String {
    fs::read_to_string(released("configuration/every-key.toml")).unwrap()
}

#[test]
fn config_check_accepts_each_file() {
    for name in ["fabric-check.toml", "every-key.toml"] {
        printed_by(fabric_check(&["config", "check"]).arg(released("configuration").join(name)));
    }
}

/// A configuration is never written back, so this takes the place of a round trip.
#[test]
fn no_key_is_ignored() {
    let text = every_key();
    let whole: Config = toml::from_str(&text).unwrap();
    for line in text.lines().filter(|line| line.contains(" = ") && *line != "version = 1") {
        let without = toml::from_str::<Config>(&text.replace(&format!("\n{line}\n"), "\n"));
        assert!(without.ok().as_ref() != Some(&whole), "`{line}` has no effect");
    }
}

#[test]
fn values_keep_their_units_and_a_group_keeps_its_nodes() {
    let config: Config = toml::from_str(&every_key()).unwrap();
    assert_eq!(config.timeout, Duration::from_secs(45));
    assert_eq!(config.steps.reuse_for, Duration::from_secs(90 * 60));
    assert_eq!(config.traffic.partition, Some(0x8001));
    assert_eq!(config.traffic.traffic_class, 106);
    assert_eq!(config.rails.min_rate, Some(400.0));
    assert_eq!(config.speed.fraction, 0.75);
    assert_eq!(config.speed.max_latency, Some(Duration::from_micros(10)));
    for (node, gbps) in [("gpu064", 0.5), ("x1", 0.5), ("gpu065", 300.0)] {
        assert_eq!(config.for_node(node).speed.min_bandwidth, Some(gbps), "{node}");
    }
}
