//! The terminal. Nothing here panics on a closed pipe, and only a terminal gets escape codes.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keyturn_common::{duration, text};
use serde_json::Value;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// The reader of standard output has gone before the command could finish. It is not reported.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// A closed pipe is no error, so that it changes neither what a command does nor its exit code.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written.context("cannot write the output"),
    }
}

pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

pub fn json(value: &Value) -> Result<()> {
    print(&harmless_json(value))
}

/// JSON allows the control characters above ASCII in a string, and some terminals obey them.
fn harmless_json(value: &Value) -> String {
    let escape = |c: char| match c.is_control() && c != '\n' {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.to_string(),
    };
    format!("{value:#}\n").chars().map(escape).collect()
}

pub fn yaml(value: &Value) -> Result<()> {
    print(&serde_saphyr::to_string(value)?)
}

/// One line on standard error.
pub fn note(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::bounded(message, 4096));
}

/// Replaces the line of progress at the foot of a terminal. An empty text removes it.
pub fn progress(text: &str) {
    if std::io::stderr().is_terminal() && !is_dumb() {
        let _ = write!(std::io::stderr(), "\r\x1b[K{text}");
    }
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn paint(text: &str, colour: Colour) -> String {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    match std::io::stdout().is_terminal() && !is_refused && !is_dumb() {
        true => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
        false => text.to_owned(),
    }
}

/// Anything but a yes is an error, the end of the input too.
pub fn confirm(question: &str) -> Result<()> {
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    if !std::io::stdin().is_terminal() || answer.is_empty() {
        note("");
    }
    ensure!(
        matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"),
        "not confirmed, so nothing was changed; answer y, or give --yes"
    );
    Ok(())
}

/// This and the next are empty for what is not known.
pub fn time(at: Option<Timestamp>) -> String {
    at.map(|at| format!("{at:.0}")).unwrap_or_default()
}

pub fn age(seconds: Option<u64>) -> String {
    seconds.map(|seconds| duration::short(Duration::from_secs(seconds))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value_and_sends_no_control_character_to_the_terminal() {
        let value = serde_json::json!({"name": "a\u{9b}31m\u{1b}\u{7f}\né"});
        let printed = harmless_json(&value);
        assert!(!printed.contains(['\u{9b}', '\u{1b}', '\u{7f}']), "{printed:?}");
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
