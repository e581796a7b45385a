//! `audit`: every key and role, and the identities that belong to no request.

use std::time::Duration;

use anyhow::{Result, ensure};
use keyturn_common::{duration, text};
use keyturn_rules::inspect::table::{columns, plain};
use keyturn_rules::stored::unclaimed::{self, Unclaimed};
use serde::Serialize;
use serde_json::json;

use crate::cli::{Audit, AuditOutput};
use crate::cluster::Cluster;
use crate::install::{Install, Root};
use crate::issuer::{self, Issuer};
use crate::item::{Item, KeyRow, RETIRED};
use crate::{out, requests};

const CSV_HEADINGS: [&str; 12] = [
    "namespace",
    "request",
    "identity",
    "key",
    "state",
    "made",
    "ageSeconds",
    "due",
    "published",
    "retired",
    "why",
    "askedBy",
];
/// The last five are for `-o wide`.
const HEADINGS: [&str; 12] = [
    "NAMESPACE",
    "REQUEST",
    "KEY",
    "STATE",
    "AGE",
    "DUE",
    "WHY",
    "IDENTITY",
    "MADE",
    "PUBLISHED",
    "RETIRED",
    "ASKED-BY",
];

#[derive(Serialize)]
struct Line<'a> {
    namespace: &'a str,
    request: &'a str,
    identity: Option<&'a str>,
    #[serde(flatten)]
    key: &'a KeyRow,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Role<'a> {
    namespace: &'a str,
    request: &'a str,
    arn: &'a str,
    /// Those that the request names, each with its namespace.
    service_accounts: Vec<String>,
}

pub async fn run(cluster: &Cluster, options: &Audit) -> Result<()> {
    let found = requests::listed(cluster, cluster.scope(), options.selector.as_deref()).await?;
    let install = Install::read(cluster).await?;
    let items = requests::items(cluster, &install, found).await?;
    let unclaimed = match install.root(cluster).await? {
        Root::Found(root) => Some(unclaimed::read(&root.metadata)),
        Root::Hidden | Root::Missing => None,
    };
    let (lines, names) = (lines(&items), unclaimed.as_ref().map(|it| it.names.as_slice()));
    let (roles, issuer) = (roles(&items), Issuer::if_asked(cluster, &install, &items).await?);
    let all = || json!({"keys": lines, "roles": roles, "issuer": issuer, "unclaimedIdentities": names});
    match options.output {
        Some(AuditOutput::Json) => out::json(&all())?,
        Some(AuditOutput::Yaml) => out::yaml(&all())?,
        Some(AuditOutput::Csv) => out::print(&csv(&lines, &roles, names.unwrap_or_default()))?,
        wide => {
            let table = table(&lines, &roles, names.unwrap_or_default(), wide.is_some());
            out::print(&(table + &issuer::paragraph(issuer.as_ref())))?
        }
    }
    if items.is_empty() {
        out::note(&requests::none_found(cluster.scope()));
    }
    if let Some(Unclaimed { count, names }) = unclaimed.as_ref().filter(|it| it.count > it.names.len()) {
        out::note(&format!("note: {count} identities belong to no request, and {} are listed", names.len()));
    }
    options.max_age.map_or(Ok(()), |limit| refuse_older(&lines, limit))
}

fn lines(items: &[Item]) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for Item { row, keys, .. } in items {
        let (namespace, request, identity) =
            (row.namespace.as_str(), row.name.as_str(), row.identity.as_deref());
        lines.extend(keys.iter().map(|key| Line { namespace, request, identity, key }));
    }
    lines
}

fn roles(items: &[Item]) -> Vec<Role<'_>> {
    let mut roles = Vec::new();
    for Item { row, request, .. } in items {
        let Some(arn) = row.role.as_deref() else { continue };
        let (home, names) = (request.target().namespace, &request.spec.service_account_names);
        let service_accounts = names.iter().map(|name| format!("{home}/{name}")).collect();
        roles.push(Role { namespace: &row.namespace, request: &row.name, arn, service_accounts });
    }
    roles
}

/// As for a rotation by age, a key of unknown age is too old.
fn refuse_older(lines: &[Line<'_>], limit: Duration) -> Result<()> {
    let is_too_old =
        |key: &KeyRow| key.state != RETIRED && key.age_seconds.is_none_or(|age| age > limit.as_secs());
    let named = lines.iter().filter(|line| is_too_old(line.key)).map(|line| {
        format!("{}/{} ({})", line.namespace, line.request, line.key.id.as_deref().unwrap_or("id not known"))
    });
    let named = text::some_of(named, 10);
    ensure!(named.is_empty(), "keys older than {}, or of unknown age: {named}", duration::short(limit));
    Ok(())
}

fn table(lines: &[Line<'_>], roles: &[Role<'_>], unclaimed: &[String], is_wide: bool) -> String {
    let shown = if is_wide { HEADINGS.len() } else { 7 };
    let cells = |line: &Line<'_>| {
        let key = line.key;
        let all = [
            line.namespace.to_owned(),
            line.request.to_owned(),
            key.id.clone().unwrap_or_default(),
            key.state.to_owned(),
            out::age(key.age_seconds),
            out::time(key.due),
            key.why.clone().unwrap_or_default(),
            line.identity.unwrap_or_default().to_owned(),
            out::time(key.made),
            out::time(key.published),
            out::time(key.retired),
            key.asked_by.clone().unwrap_or_default(),
        ];
        all[..shown].to_vec()
    };
    let mut report = columns(&HEADINGS[..shown], lines.iter().map(cells));
    if !roles.is_empty() {
        let cells = |role: &Role<'_>| {
            vec![
                role.namespace.to_owned(),
                role.request.to_owned(),
                role.arn.to_owned(),
                role.service_accounts.join(","),
            ]
        };
        report += "\nRoles, which have no keys:\n";
        report += &columns(&["NAMESPACE", "REQUEST", "ROLE", "SERVICE-ACCOUNTS"], roles.iter().map(cells));
    }
    if !unclaimed.is_empty() {
        report += "\nIdentities that belong to no request:\n";
        report.extend(unclaimed.iter().map(|name| format!("  {}\n", plain(name))));
        report += "They still work. Delete them in the cloud once nothing uses them.\n";
    }
    report
}

fn csv(lines: &[Line<'_>], roles: &[Role<'_>], unclaimed: &[String]) -> String {
    let mut report = record(&CSV_HEADINGS);
    for line in lines {
        let key = line.key;
        let [made, due, published, retired] = [key.made, key.due, key.published, key.retired].map(out::time);
        let age = key.age_seconds.map(|seconds| seconds.to_string()).unwrap_or_default();
        report += &record(&[
            line.namespace,
            line.request,
            line.identity.unwrap_or_default(),
            key.id.as_deref().unwrap_or_default(),
            key.state,
            made.as_str(),
            age.as_str(),
            due.as_str(),
            published.as_str(),
            retired.as_str(),
            key.why.as_deref().unwrap_or_default(),
            key.asked_by.as_deref().unwrap_or_default(),
        ]);
    }
    for role in roles {
        report += &record(&[role.namespace, role.request, role.arn, "", "role", "", "", "", "", "", "", ""]);
    }
    for name in unclaimed {
        report += &record(&["", "", name.as_str(), "", "unclaimed", "", "", "", "", "", "", ""]);
    }
    report
}

/// A client chooses its own field manager, and a spreadsheet runs a cell that begins like a formula.
fn record(cells: &[&str]) -> String {
    let quoted = |cell: &&str| {
        let cell = plain(cell);
        let cell = cell.trim_start();
        let guard = if cell.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" };
        format!("\"{guard}{}\"", cell.replace('"', "\"\""))
    };
    Vec::from_iter(cells.iter().map(quoted)).join(",") + "\r\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_or_leaves_its_place() {
        let written = record(&["=1+1", "\t@x", "\u{1}-2", "a\",\nb", ""]);
        assert_eq!(written, "\"'=1+1\",\"'@x\",\"'-2\",\"a\"\", b\",\"\"\r\n");
    }

    #[test]
    fn max_age_counts_keys_that_work_and_keys_of_unknown_age() {
        for (state, age_seconds, passes) in [
            ("current", Some(60), true),
            ("old", Some(61), false),
            ("current", None, false),
            (RETIRED, Some(99), true),
        ] {
            let key = KeyRow {
                id: None,
                state,
                made: None,
                age_seconds,
                due: None,
                published: None,
                retired: None,
                why: None,
                asked_by: None,
            };
            let line = Line { namespace: "n", request: "a", identity: None, key: &key };
            assert_eq!(
                refuse_older(&[line], Duration::from_secs(60)).is_ok(),
                passes,
                "{state} {age_seconds:?}"
            );
        }
    }
}
