//! Evaluates the CRDs' `x-kubernetes-validations` rules, as the API server does when an object is created.
//!
//! Transition rules, which refer to `oldSelf`, need the stored object and are skipped.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use bellows_shared::validation::{Reason, ValidationError};
use kube::core::cel::{self, CompiledSchema, ErrorKind};
use serde_json::Value;

use super::schema;
use crate::json::remove_nulls;

/// kube's evaluator has no `type()`. Each pair is a type test on an int-or-string field, and its equivalent.
const RULE_SUBSTITUTIONS: [(&str, &str); 1] = [("type(self) == int", "self != string(self)")];

/// Each kind's rules are compiled once, when the first object of that kind is validated.
static COMPILED_SCHEMAS: LazyLock<HashMap<&str, OnceLock<CompiledSchema>>> =
    LazyLock::new(|| schema::list_kinds().map(|kind| (kind, OnceLock::new())).collect());

/// Returns an error for each rule of `kind` that `object` violates. `object` must already match the OpenAPI schema.
pub fn evaluate_rules(kind: &str, object: &Value) -> Vec<ValidationError> {
    let (Some(compiled_schema), Some(schema)) = (COMPILED_SCHEMAS.get(kind), schema::find_schema(kind)) else {
        return Vec::new();
    };
    let compiled_schema = compiled_schema.get_or_init(|| compile_rules(schema));
    let Err(errors) = cel::validate_compiled(compiled_schema, &select_rule_inputs(object, compiled_schema), None)
    else {
        return Vec::new();
    };
    // Any other error means that this evaluator cannot decide the rule, not that the object is invalid.
    let violations = errors.into_iter().filter(|error| error.kind == ErrorKind::ValidationFailure);
    violations.map(|error| ValidationError::new(error.field_path.as_str(), Reason::Invalid, error.message)).collect()
}

fn compile_rules(schema: &Value) -> CompiledSchema {
    let mut schema = schema.clone();
    substitute_rules(&mut schema);
    let mut compiled_schema = cel::compile_schema(&schema);
    remove_properties_without_rules(&mut compiled_schema);
    compiled_schema
}

/// Returns whether `schema` contains a rule. A schema with a rule of its own is unchanged, as the rule may read any of
/// its properties.
fn remove_properties_without_rules(schema: &mut CompiledSchema) -> bool {
    if !schema.validations.is_empty() {
        return true;
    }
    schema.properties.retain(|_, property| remove_properties_without_rules(property));
    let element_schemas = schema.items.iter_mut().chain(&mut schema.additional_properties);
    element_schemas.filter_map(|element| remove_properties_without_rules(element).then_some(())).count() > 0
        || !schema.properties.is_empty()
}

/// Copies the fields of `value` that a rule can read. The evaluator copies its input once for each nesting level, so
/// the other fields would dominate the validation time.
fn select_rule_inputs(value: &Value, schema: &CompiledSchema) -> Value {
    match value {
        Value::Object(fields) if schema.validations.is_empty() && schema.additional_properties.is_none() => {
            let properties = schema.properties.iter().filter_map(|(name, property)| {
                let field = fields.get(name).filter(|field| !field.is_null())?;
                Some((name.clone(), select_rule_inputs(field, property)))
            });
            Value::Object(properties.collect())
        }
        // The API server drops null fields first, so `has()` is false for them.
        _ => remove_nulls(value.clone()),
    }
}

/// Applies [`RULE_SUBSTITUTIONS`] to every rule in `schema`.
fn substitute_rules(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    let rules = fields.get_mut("x-kubernetes-validations").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules {
        if let Some(Value::String(expression)) = rule.get_mut("rule") {
            for (unsupported_expression, equivalent_expression) in RULE_SUBSTITUTIONS {
                *expression = expression.replace(unsupported_expression, equivalent_expression);
            }
        }
    }
    fields.values_mut().for_each(substitute_rules);
}
