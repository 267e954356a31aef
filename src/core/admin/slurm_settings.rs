//! The settings of slurm.conf that can keep a check from finishing.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_contract::budget::Budget;

/// The settings that have a value, as `scontrol show config` prints them.
pub type Settings = BTreeMap<String, String>;

/// A job's own check, and a step with its look at the nodes and its check, make four steps. A job of a few dozen steps
/// meets any limit below this one.
const FEW_STEPS: u32 = 100;
/// srun listens on four ports, and on two more for every 48 nodes. The user's srun and the check's run together, and
/// other users' run beside them.
const FEW_PORTS: u32 = 100;

/// Since Slurm 24.05 there may be several, which are numbered.
pub fn has_prolog(settings: &Settings) -> bool {
    settings.keys().any(|key| key == "Prolog" || key.starts_with("Prolog["))
}

/// Each message names a setting, what it does to a check, and the remedy. `timeout` is that of the configuration.
pub fn hindrances(settings: &Settings, timeout: Duration) -> Vec<String> {
    let value = |key| settings.get(key).map_or("", String::as_str);
    let half_life = Budget::credential_life_in(value("AuthInfo")) / 2;
    let is_awaited = value("PrologFlags").contains("Alloc") && !value("PrologFlags").contains("NoHold");
    let prolog = (has_prolog(settings) && !is_awaited).then(|| {
        let longest = Budget::of_step(timeout, 2 * half_life).prolog_deadline(half_life).as_secs();
        format!(
            "a Prolog that takes over {longest} s makes a step's check inconclusive; set PrologFlags=Alloc without NoHold"
        )
    });
    let credential = (half_life < timeout).then(|| {
        let (cut, enough) = (half_life.as_secs(), 2 * timeout.as_secs());
        format!("cred_expire in AuthInfo cuts a step's check off after {cut} s; set it to {enough} or more")
    });
    let steps = value("MaxStepCount").parse().ok().filter(|&count: &u32| count < FEW_STEPS).map(|count| {
        format!("MaxStepCount={count} counts the check's own steps, and no check runs beyond it; raise it")
    });
    let ports = port_count(value("SrunPortRange")).filter(|&count| count < FEW_PORTS).map(|count| {
        format!("SrunPortRange has {count} ports, and a check needs as many as the user's srun; widen it")
    });
    [prolog, credential, steps, ports].into_iter().flatten().collect()
}

/// Slurm shows `0-0` if srun may use any port.
fn port_count(range: &str) -> Option<u32> {
    let (first, last) = range.split_once('-').filter(|&(first, _)| first != "0")?;
    Some(last.parse::<u32>().ok()?.saturating_sub(first.parse().ok()?) + 1)
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::budget::DEFAULT_TIMEOUT;

    use super::*;

    fn hindrances_of(lines: &str) -> Vec<String> {
        let pairs = lines.split(' ').filter_map(|line| line.split_once('='));
        hindrances(&pairs.map(|(key, value)| (key.into(), value.into())).collect(), DEFAULT_TIMEOUT)
    }

    #[test]
    fn slurms_defaults_and_usual_settings_hinder_nothing() {
        for lines in [
            "MaxStepCount=40000 SrunPortRange=0-0 PrologSlurmctld=/a",
            "Prolog[0]=/a PrologFlags=Alloc,Contain SrunPortRange=60001-63000 AuthInfo=cred_expire=60",
        ] {
            assert_eq!(hindrances_of(lines), [""; 0]);
        }
    }

    #[test]
    fn each_setting_is_named_with_its_effect() {
        for (line, expected) in [
            ("Prolog=/a", "over 50 s"),
            ("Prolog[0]=/a PrologFlags=Alloc,NoHold", "set PrologFlags=Alloc"),
            ("AuthInfo=cred_expire=20", "after 10 s; set it to 60 or more"),
            ("MaxStepCount=1", "MaxStepCount=1 counts"),
            ("SrunPortRange=60001-60006", "has 6 ports"),
        ] {
            let found = hindrances_of(line);
            assert!(matches!(&found[..], [one] if one.contains(expected)), "{found:?}");
        }
    }
}
