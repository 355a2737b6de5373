//! The `record` module, against `rmpv`, `serde_json` and the MessagePack test suite.

mod allocations;
mod bad_input;
mod conformance;
mod filters;
mod json_form;
mod lookups;
mod model;
mod pages;
mod redaction;
mod selections;
