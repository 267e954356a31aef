//! Released reports, surveys and drain reasons.

use std::fs;
use std::path::{Path, PathBuf};

use fabric_check_contract::fault_label::FaultLabel;
use fabric_check_core::admin::survey::{Suspect, Suspicion};
use fabric_check_core::model::finding::Finding;
use fabric_check_core::report::{Report, Verdict};
use fabric_check_core::warden::drain_reason::DrainReason;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::support::{
    assert_nothing_lost, elements, fabric_check, printed_by, read_json, released, round_trip,
};

fn reports() -> Vec<PathBuf> {
    let entries = fs::read_dir(released("reports")).unwrap();
    let reports: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(reports.len(), 11);
    reports
}

fn assert_valid(schema: &Path, report: &Value) {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("report.json", read_json(schema)).unwrap();
    let index = compiler.compile("report.json", &mut schemas).unwrap();
    if let Err(error) = schemas.validate(report, index) {
        panic!("{}: {error:#}", schema.display());
    }
}

#[test]
fn a_report_is_read_whole_and_written_again_within_its_own_schema() {
    for path in reports() {
        assert_valid(&released("report.schema.json"), &round_trip::<Report>(&read_json(&path)));
    }
}

#[test]
fn a_report_fits_the_published_schema() {
    let schema = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/report.schema.json");
    for path in reports() {
        assert_valid(&schema, &read_json(&path));
    }
}

#[test]
fn the_report_command_shows_every_node_and_finding() {
    for path in reports() {
        let report = read_json(&path);
        let text = printed_by(fabric_check(&["report"]).arg(&path));
        let page = printed_by(fabric_check(&["report", "--html"]).arg(&path));
        let messages = elements(&report["findings"]).iter().map(|finding| &finding["message"]);
        for message in messages.map(|message| message.as_str().unwrap()) {
            assert!(text.contains(message), "{}: no `{message}` in {text}", path.display());
            // A page may escape an apostrophe.
            assert!(message.split('\'').all(|part| page.contains(part)), "no `{message}` in {page}");
        }
        for name in elements(&report["nodes"]).iter().map(|node| node["name"].as_str().unwrap()) {
            assert!(page.contains(name), "{}: no {name} in {page}", path.display());
        }
    }
}

#[test]
fn a_surveys_verdict_suspects_and_findings_keep_their_form() {
    let survey = read_json(&released("survey.json"));
    round_trip::<Verdict>(&survey["verdict"]);
    round_trip::<Vec<Finding>>(&survey["findings"]);
    let suspect = |index: usize, node: &str, suspicion| Suspect {
        node: node.into(),
        suspicion,
        reasons: serde_json::from_value(survey["suspects"][index]["reasons"].clone()).unwrap(),
    };
    let suspects = [suspect(0, "n3", Suspicion::Faulty), suspect(1, "n2", Suspicion::Warned)];
    assert_nothing_lost(&survey["suspects"], &json!(suspects));
}

/// A node may be drained before an upgrade, and rechecked after it.
#[test]
fn recheck_understands_a_drain_reason() {
    let report = |name: &str| Report::parse(&fs::read(released("reports").join(name)).unwrap()).unwrap();
    for line in fs::read_to_string(released("drain-reasons.txt")).unwrap().lines() {
        assert!(
            FaultLabel::VARIANTS.iter().any(|label| line.contains(&format!(" {label} rxe1: "))),
            "{line}"
        );
        let reason = DrainReason::parse(line).expect(line);
        assert!(reason.verify_repair(&report("full.json"), "n2").is_ok(), "{line}");
        assert!(reason.verify_repair(&report("drained.json"), "n2").is_err(), "{line}");
    }
}
