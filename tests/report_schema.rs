//! `docs/report.schema.json` is generated from the report's types.

use std::{env, fs};

use fabric_check_core::model::finding::Code;
use fabric_check_core::report::{Report, json_schema};
use serde_json::Value;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/report.schema.json");

#[test]
fn the_published_schema_is_the_generated_one() {
    let generated = serde_json::to_string_pretty(&json_schema()).unwrap() + "\n";
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(PATH).unwrap() == generated,
        "docs/report.schema.json is stale; `UPDATE_DOCS=1 cargo test --test report_schema` rewrites it"
    );
}

#[test]
fn every_field_has_a_description() {
    let schema = json_schema().to_value();
    for object in schema["$defs"].as_object().unwrap().values().chain([&schema]) {
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "the field `{name}` needs a doc comment");
        }
    }
}

#[test]
fn the_schema_rejects_a_missing_field_unless_an_earlier_release_lacks_it() {
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("report.json", json_schema().to_value()).unwrap();
    let index = compiler.compile("report.json", &mut schemas).unwrap();
    let fits = |report: &Value| schemas.validate(report, index).is_ok();

    let report = serde_json::to_value(Report::unchecked(Code::NodeSilent, "no answer")).unwrap();
    assert!(fits(&report));
    for field in report["findings"][0].as_object().unwrap().keys() {
        let mut without_field = report.clone();
        without_field["findings"][0].as_object_mut().unwrap().remove(field);
        let is_optional = ["node_outcome", "is_cause", "identity", "cable"].contains(&field.as_str());
        assert_eq!(fits(&without_field), is_optional, "{field}");
    }
}
