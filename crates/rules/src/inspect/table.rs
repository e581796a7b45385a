//! The report for people: a line for each request, then a paragraph for each problem.

use std::time::Duration;

use keyturn_common::{duration, text};

use super::row::Row;

const HEADINGS: [&str; 7] = ["REQUEST", "STATE", "MODE", "SECRET", "IDENTITY", "KEY AGE", "ROTATION"];

pub fn render(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No CredentialsRequests found.\n".to_owned();
    }
    columns(&HEADINGS, rows.iter().map(|row| cells(row).to_vec()))
        + &String::from_iter(rows.iter().map(problems))
}

/// A line for the headings and for each row, with the cells lined up. An empty cell is a dash.
pub fn columns(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let shown = |cell: &String| plain(if cell.is_empty() { "-" } else { cell.as_str() });
    let mut lines = vec![Vec::from_iter(headings.iter().map(|heading| (*heading).to_owned()))];
    lines.extend(rows.into_iter().map(|row| Vec::from_iter(row.iter().map(shown))));
    let width = |column: usize| {
        lines.iter().filter_map(|line| line.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    let mut report = String::new();
    for line in &lines {
        let padded: Vec<_> =
            line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        report += padded.join("  ").trim_end();
        report += "\n";
    }
    report
}

/// A paragraph for each problem, after an empty line.
pub fn problems(row: &Row) -> String {
    let mut report = String::new();
    for problem in &row.problems {
        let (condition, cause) = (&problem.condition, plain(&problem.cause));
        report += &format!("\n{}/{}: {condition}\n", row.namespace, row.name);
        report += &format!("  cause:  {cause}\n  remedy: {}\n", problem.remedy);
    }
    report
}

fn cells(row: &Row) -> [String; 7] {
    let age = row.key_age_seconds.map(|seconds| duration::short(Duration::from_secs(seconds)));
    [
        Some(&*format!("{}/{}", row.namespace, row.name)),
        Some(row.state),
        row.mode,
        Some(&row.secret),
        row.acts_as(),
        age.as_deref(),
        row.rotation.as_ref().map(|rotation| &*rotation.phase),
    ]
    .map(|cell| cell.unwrap_or_default().to_owned())
}

/// Whoever can edit a request or its Secret must not reach the reader's terminal.
pub fn plain(text: &str) -> String {
    text::bounded(text, 1024)
}
