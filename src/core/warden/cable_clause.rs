//! The end of a drain reason's evidence, which names the port's cable and its addresses:
//!
//! ```text
//! ...; cable MT2231 to leaf07 port 18 (switch 0xa088c20300f1e200), last seen 2 h ago; ib3, GUID 0x..., LID 12 (job 7)
//! ```
//!
//! Other nodes' wardens read the switch's ID from it, since names need not be unique.

use fabric_check_contract::fault_label::FaultLabel;

use super::drain_reason::DrainReason;
use crate::model::cable::{Cable, PortCable, ago};
use crate::model::drain::ConfirmedFault;

const BEFORE_SWITCH_ID: &str = " (switch ";

/// Whether the cause could be the port's cable, or the switch port at its other end.
pub fn is_about_a_link(fault: &ConfirmedFault) -> bool {
    use FaultLabel::*;
    let labels = [
        Dead,
        Corrupts,
        NoPartition,
        PathMtu,
        Lossy,
        LinkDown,
        Inactive,
        Flapping,
        Slow,
        Errors,
        Suspect,
        LowRate,
        Bond,
    ];
    fault.key.gpu.is_none() && labels.contains(&fault.label)
}

pub fn switch_in(reason: &DrainReason) -> Option<&str> {
    Some(reason.evidence.rsplit_once(BEFORE_SWITCH_ID)?.1.split_once(')')?.0)
}

/// A reason is short, so the age, the addresses and the serial number are left out, in that order, until the rest fits.
/// The journal has them all.
pub fn with_cable(reason: DrainReason, port: &PortCable, now: u64) -> DrainReason {
    let describe = |cable: &Cable| {
        let Some(id) = &cable.switch_id else { return format!("; {cable}") };
        // A switch that goes by its ID is named once.
        let cable = cable.to_string().replacen(&format!(" to {id} port "), " to port ", 1);
        format!("; {cable}{BEFORE_SWITCH_ID}{id})")
    };
    let cable = port.cable.as_ref();
    let [whole, age, addresses, far_end] = [
        cable.map(describe),
        cable.map(|cable| format!(", last seen {}", ago(now.saturating_sub(cable.last_seen)))),
        port.identity.as_ref().map(|identity| format!("; {identity}")),
        cable
            .filter(|cable| cable.switch_id.is_some())
            .map(|cable| describe(&Cable { serial: None, ..cable.clone() })),
    ]
    .map(Option::unwrap_or_default);

    let with = |evidence: &str, clause: &str| DrainReason {
        evidence: format!("{evidence}{clause}"),
        ..reason.clone()
    };
    let clauses = [format!("{whole}{age}{addresses}"), format!("{whole}{addresses}"), whole];
    let in_full = clauses.iter().map(|clause| with(&reason.evidence, clause));
    let ends = (0..=reason.evidence.len()).rev().filter_map(|end| reason.evidence.get(..end));
    let shortened = ends.map(|evidence| with(evidence, &far_end));
    in_full.chain(shortened).find(DrainReason::fits).unwrap_or(reason)
}

/// Puts `preface` before the evidence. To make room, whole details are left out from the end, but not the cable.
pub fn with_preface(reason: &DrainReason, preface: &str) -> DrainReason {
    let mut details: Vec<_> = reason.evidence.split("; ").collect();
    loop {
        let prefaced =
            DrainReason { evidence: format!("{preface}; {}", details.join("; ")), ..reason.clone() };
        let spare = details.iter().rposition(|detail| !detail.starts_with("cable "));
        match spare.filter(|_| !prefaced.fits() && details.len() > 1) {
            Some(spare) => details.remove(spare),
            None => return prefaced,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::cable::PortIdentity;
    use crate::warden::cluster_notes::tests::fault_on_rail_1;

    fn port(name: &str, id: &str, switch_port: &str, serial: &str) -> PortCable {
        let [switch, switch_id, switch_port, serial] =
            [name, id, switch_port, serial].map(|text| Some(text.into()));
        let cable = Cable { switch, switch_id, switch_port, serial, rx_power_dbm: None, last_seen: 0 };
        let identity = PortIdentity {
            interface: Some("ib3".into()),
            guid: Some("0x1".into()),
            lid: Some(12),
            mac: None,
        };
        PortCable { identity: Some(identity), cable: Some(cable.cleaned()), is_current: false }
    }

    fn reason(evidence: &str, port: &PortCable) -> String {
        let fault = ConfirmedFault { evidence: evidence.into(), ..fault_on_rail_1(FaultLabel::Dead) };
        with_cable(DrainReason::new(&fault, 7), port, 7200).to_string()
    }

    #[test]
    fn a_reason_names_the_cable_and_drops_whole_details_for_lack_of_room() {
        let port = port("leaf07", "0x7", "18", "MT2231");
        assert_eq!(
            reason("no answer", &port),
            "FC:rail1 dead rxe1: no answer; cable MT2231 to leaf07 port 18 (switch 0x7), last seen 2 h ago; \
             ib3, GUID 0x1, LID 12 (job 7)"
        );
        for (length, end) in [
            (150, "x; cable MT2231 to leaf07 port 18 (switch 0x7); ib3, GUID 0x1, LID 12 (job 7)"),
            (170, "x; cable MT2231 to leaf07 port 18 (switch 0x7) (job 7)"),
            (400, "x; cable to leaf07 port 18 (switch 0x7) (job 7)"),
        ] {
            assert!(reason(&"x".repeat(length), &port).ends_with(end), "{length}");
        }
        assert_eq!(reason("no answer", &PortCable::default()), "FC:rail1 dead rxe1: no answer (job 7)");
    }

    #[test]
    fn a_switch_that_goes_by_its_id_is_named_once() {
        let text = reason("no answer", &port("", "0x7", "18", "MT2231"));
        assert!(text.contains("; cable MT2231 to port 18 (switch 0x7), last seen "), "{text}");
    }

    #[test]
    fn a_preface_takes_the_room_of_whole_details_and_never_that_of_the_cable() {
        let text = reason("no answer; confirmed with n[1,3]", &port("leaf07", "0x7", "18", "MT2231"));
        let cable = "cable MT2231 to leaf07 port 18 (switch 0x7), last seen 2 h ago";
        for (length, end) in [
            (60, format!("x; no answer; confirmed with n[1,3]; {cable}; ib3, GUID 0x1, LID 12 (job 7)")),
            (115, format!("x; no answer; confirmed with n[1,3]; {cable} (job 7)")),
            (160, format!("x; {cable} (job 7)")),
        ] {
            let prefaced = with_preface(&DrainReason::parse(&text).unwrap(), &"x".repeat(length)).to_string();
            assert!(prefaced.ends_with(&end), "{prefaced}");
        }
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(1, ProptestConfig::with_cases(200)))]

        #[test]
        fn no_text_of_a_switch_changes_what_a_reason_says(
            texts in prop::array::uniform4("a( \\(job 3\\)| \\(switch b\\)|confirmed with n9|; |: |\"|\n|é|x{9}){0,20}"),
        ) {
            let port = port(&texts[0], &texts[1], &texts[2], &texts[3]);
            let text = reason("no answer; confirmed with n[1,3]", &port);
            let parsed = DrainReason::parse_start(&text).unwrap();
            prop_assert!(text.len() <= 255 && parsed.job == 7 && parsed.has_label(FaultLabel::Dead));
            prop_assert_eq!(switch_in(&parsed), port.switch_id());
            prop_assert_eq!(parsed.witnesses(), "n[1,3]".parse().ok());
        }
    }
}
