//! Reading a check's JSON report.

use std::sync::LazyLock;

use serde_json::Value;

use super::Cluster;

fn words<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    values.map(text).collect::<Vec<_>>().join(" ")
}

/// Each finding of the report, as its node, rail, code and owner.
pub fn named(cluster: &impl Cluster) -> Vec<String> {
    findings(&cluster.report(), &["node", "rail", "code", "owner"])
}

/// The named fields of each finding, joined by spaces.
pub fn findings(report: &Value, fields: &[&str]) -> Vec<String> {
    let line = |finding: &Value| words(fields.iter().map(|field| &finding[field]));
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

/// The same for each rail of each node, by JSON pointers.
pub fn rails(report: &Value, pointers: &[&str]) -> Vec<String> {
    let line = |rail: &Value| words(pointers.iter().map(|it| rail.pointer(it).unwrap_or(&Value::Null)));
    let nodes = report["nodes"].as_array().unwrap().iter();
    nodes.flat_map(|node| node["rails"].as_array().unwrap()).map(line).collect()
}

/// By the published schema, which must also name every field.
#[track_caller]
pub fn assert_fits_the_schema(report: &Value) {
    static SCHEMA: LazyLock<(boon::Schemas, boon::SchemaIndex)> = LazyLock::new(|| {
        let text = include_str!("../../docs/report.schema.json")
            .replace("\"required\":", "\"additionalProperties\": false, \"required\":");
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("report.json", super::json(&text)).unwrap();
        let index = compiler.compile("report.json", &mut schemas).unwrap();
        (schemas, index)
    });
    if let Err(misfit) = SCHEMA.0.validate(report, SCHEMA.1) {
        panic!("{misfit:#}");
    }
}

/// Each finding as its node or host list, rail, code and owner.
pub fn named_in_groups(cluster: &impl Cluster) -> Vec<String> {
    let found = findings(&cluster.report(), &["node", "nodes", "rail", "code", "owner"]);
    found.iter().map(|line| line.replacen("null ", "", 1)).collect()
}
