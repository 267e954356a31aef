//! Reading a check's JSON report.

use std::sync::LazyLock;

use serde_json::Value;

use super::Cluster;

fn joined<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    values.map(text).collect::<Vec<_>>().join(" ")
}

/// Each finding of the report, as its node, rail, code and owner.
pub fn named(cluster: &impl Cluster) -> Vec<String> {
    findings(&cluster.report(), &["node", "rail", "code", "owner"])
}

/// The named fields of each finding, joined by spaces.
pub fn findings(report: &Value, fields: &[&str]) -> Vec<String> {
    let line = |finding: &Value| joined(fields.iter().map(|field| &finding[field]));
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

/// The values at these JSON pointers in each rail of each node, joined by spaces.
pub fn rails(report: &Value, pointers: &[&str]) -> Vec<String> {
    let line =
        |rail: &Value| joined(pointers.iter().map(|pointer| rail.pointer(pointer).unwrap_or(&Value::Null)));
    let nodes = report["nodes"].as_array().unwrap().iter();
    nodes.flat_map(|node| node["rails"].as_array().unwrap()).map(line).collect()
}

/// Validates a report against the published schema, which must also name every field that the report has.
#[track_caller]
pub fn assert_fits_the_schema(report: &Value) {
    static SCHEMA: LazyLock<(boon::Schemas, boon::SchemaIndex)> = LazyLock::new(compile_strict_schema);
    let (schemas, index) = &*SCHEMA;
    if let Err(error) = schemas.validate(report, *index) {
        panic!("{error:#}");
    }
}

fn compile_strict_schema() -> (boon::Schemas, boon::SchemaIndex) {
    let text = include_str!("../../docs/report.schema.json")
        .replace("\"required\":", "\"additionalProperties\": false, \"required\":");
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("report.json", super::json(&text)).unwrap();
    let index = compiler.compile("report.json", &mut schemas).unwrap();
    (schemas, index)
}

/// Each finding as its node or host list, rail, code and owner.
pub fn named_in_groups(cluster: &impl Cluster) -> Vec<String> {
    let lines = findings(&cluster.report(), &["node", "nodes", "rail", "code", "owner"]);
    // A finding has either `node` or `nodes`, so one of the first two values is null.
    lines.iter().map(|line| line.replacen("null ", "", 1)).collect()
}
