//! The report's JSON Schema. The doc comments of the report's types are its descriptions.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, RestrictFormats};
use serde_json::Value;

use super::step_report::Report;

/// Generates the content of `docs/report.schema.json`.
pub fn json_schema() -> Schema {
    SchemaSettings::draft2020_12()
        // The schema describes what is written, so a field that may be null is still required.
        .for_serialize()
        // Strict validators reject formats outside the standard, such as `uint32`.
        .with_transform(RestrictFormats::default())
        .with_transform(RecursiveTransform(unwrap_description))
        .into_generator()
        .into_root_schema_for::<Report>()
}

fn unwrap_description(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
