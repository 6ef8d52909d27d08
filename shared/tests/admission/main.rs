//! Defaulting and validation, with no cluster.

mod instancetypes;
mod properties;
mod rules;
mod settings;
mod table;
