//! The object that is being converted. Fields are removed as they are converted, and the remainder is reported.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::manifests::schema::{self, UNKNOWN_FIELD, UNSUPPORTED_VALUE};

const DROPPED_MESSAGE: &str = "has no equivalent, and is dropped";

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    /// The behaviour differs, but nothing is lost.
    Note,
    Loss,
    Error,
}

pub struct Diagnostic {
    pub severity: Severity,
    /// The field's path in the source object, such as `spec.volumes[1].sysprep`.
    pub path: String,
    pub text: String,
}

pub struct SourceObject {
    remaining_fields: Value,
    /// The paths of objects and arrays from which a field was taken. An unvisited one is reported as a whole.
    visited_paths: HashSet<String>,
    diagnostics: Vec<Diagnostic>,
}

fn to_json_pointer(path: &str) -> String {
    format!("/{}", path.replace(['.', '['], "/").replace(']', ""))
}

impl SourceObject {
    pub fn new(remaining_fields: Value) -> Self {
        Self { remaining_fields, visited_paths: HashSet::from([String::new()]), diagnostics: Vec::new() }
    }

    /// Returns null if `path` does not exist.
    pub fn peek_field(&self, path: &str) -> &Value {
        self.remaining_fields.pointer(&to_json_pointer(path)).unwrap_or(&Value::Null)
    }

    pub fn has_field(&self, path: &str) -> bool {
        !self.peek_field(path).is_null()
    }

    /// Removes and returns the field at `path`, which marks it as converted.
    pub fn take_field(&mut self, path: &str) -> Value {
        self.visited_paths.extend(path.match_indices(['.', '[']).map(|(end_index, _)| path[..end_index].into()));
        self.remaining_fields.pointer_mut(&to_json_pointer(path)).map(Value::take).unwrap_or_default()
    }

    /// Takes the field only if it equals `expected_value`.
    pub fn take_field_if_equal(&mut self, path: &str, expected_value: impl Into<Value>) -> bool {
        let is_equal = *self.peek_field(path) == expected_value.into();
        is_equal && !self.take_field(path).is_null()
    }

    /// Takes `field_names` of the object at `parent_path`, and returns them as an object.
    pub fn take_fields(&mut self, parent_path: &str, field_names: &[&str]) -> Value {
        field_names
            .iter()
            .map(|&field_name| (field_name.into(), self.take_field(&format!("{parent_path}.{field_name}"))))
            .collect::<Map<_, _>>()
            .into()
    }

    /// Takes the value at `path`, and drops the fields and enum values that `schema` does not support.
    pub fn take_supported_fields(&mut self, path: &str, schema: &Value) -> Value {
        for error in schema::validate_value(path, self.peek_field(path), schema, false) {
            let is_unsupported = error.detail.starts_with(UNKNOWN_FIELD) || error.detail.contains(UNSUPPORTED_VALUE);
            if is_unsupported && self.has_field(&error.path) {
                self.drop_field(&error.path, DROPPED_MESSAGE);
            }
        }
        self.take_field(path)
    }

    /// Returns the paths of the items of the array at `path`.
    pub fn list_item_paths(&self, path: &str) -> Vec<String> {
        (0..self.peek_field(path).as_array().map_or(0, Vec::len)).map(|index| format!("{path}[{index}]")).collect()
    }

    /// Returns the path of the array item whose `name` field equals `name`.
    pub fn find_item_path(&self, path: &str, name: &Value) -> Option<String> {
        self.list_item_paths(path).into_iter().find(|item_path| self.peek_field(item_path)["name"] == *name)
    }

    pub fn add_note(&mut self, path: &str, text: &str) {
        self.add_diagnostic(Severity::Note, path, text);
    }

    /// Removes the field, and reports it as lost with `text`.
    pub fn drop_field(&mut self, path: &str, text: &str) {
        self.take_field(path);
        self.add_diagnostic(Severity::Loss, path, text);
    }

    pub fn add_diagnostic(&mut self, severity: Severity, path: &str, text: &str) {
        self.diagnostics.push(Diagnostic { severity, path: path.into(), text: text.into() });
    }

    /// Returns the conversion result for an object that is omitted from the output.
    pub fn into_omitted_result(mut self, severity: Severity, reason: &str) -> (Option<Value>, Vec<Diagnostic>) {
        self.add_diagnostic(severity, "", reason);
        (None, self.diagnostics)
    }

    pub fn into_diagnostics(mut self) -> Vec<Diagnostic> {
        let remaining_fields = self.remaining_fields.take();
        self.report_remaining_fields("", &remaining_fields);
        self.diagnostics
    }

    fn report_remaining_fields(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() || self.visited_paths.contains(path) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.report_remaining_fields(&format!("{path}[{index}]"), item));
            }
            Value::Object(fields) if self.visited_paths.contains(path) => {
                for (field_name, field) in fields {
                    self.report_remaining_fields(format!("{path}.{field_name}").trim_start_matches('.'), field);
                }
            }
            _ => self.add_diagnostic(Severity::Loss, path, DROPPED_MESSAGE),
        }
    }
}
