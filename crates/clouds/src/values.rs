//! What is wrong with a value of a root, said without quoting it.

use std::fmt::Display;

use crate::failure::{Cause, Failure};

pub fn malformed(key: &str, flaw: impl Display) -> Failure {
    Cause::RootMalformed.because(format!("key {key} {flaw}"))
}

/// Why the text is not one line within the limit.
pub fn flaw_as_line(text: &str, most_kib: usize) -> Option<String> {
    if text.len() > most_kib << 10 {
        return Some(format!("is longer than {most_kib} KiB"));
    }
    text.chars().any(char::is_control).then(|| "has a line break or control character inside it".to_owned())
}
