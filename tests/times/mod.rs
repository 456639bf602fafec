//! Why a program takes long: its processes, its waits and its slow calls. `tests/shares` holds latency
//! and blame to known answers.

mod calls;
mod processes;
mod waits;

use serde_json::Value;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}
