//! `status`: a table of requests, or all about one.

use anyhow::Result;
use keyturn_common::holders::fresh_from;
use keyturn_rules::inspect::table::{columns, plain, problems};
use keyturn_rules::phases;
use serde::Serialize;
use serde_json::json;

use crate::cli::{Status, StatusOutput};
use crate::cluster::Cluster;
use crate::install::Install;
use crate::issuer::{self, Issuer};
use crate::item::{Item, KeyRow};
use crate::out::{self, Colour};
use crate::pods::{Finder, Found};
use crate::requests;

/// The steps of a rotation, each with the reasons that belong to it.
const STEPS: [(&str, &[&str]); 5] = [
    ("Make a new key", &[phases::CREATING]),
    ("Try it until the cloud accepts it", &[phases::VERIFYING, phases::NOT_ACCEPTED]),
    ("Write it into the Secret", &[phases::PUBLISHING]),
    ("Wait until nothing holds the old key", &[phases::WAITING, phases::STUCK, phases::IN_USE]),
    ("Retire the old key", &[phases::RETIRING]),
];

#[derive(Serialize)]
struct Holder {
    pod: String,
    workload: Option<String>,
    remedy: &'static str,
}

pub async fn run(cluster: &Cluster, options: &Status) -> Result<()> {
    let found = match &options.name {
        Some(name) => vec![requests::named(cluster, name).await?],
        None => requests::listed(cluster, cluster.scope(), options.selector.as_deref()).await?,
    };
    let install = Install::read(cluster).await?;
    let items = requests::items(cluster, &install, found).await?;
    let issuer = Issuer::if_asked(cluster, &install, &items).await?;
    let last = issuer::paragraph(issuer.as_ref());
    if let Some(item) = items.first().filter(|_| options.name.is_some()) {
        let holders = holders(cluster, &install, item).await?;
        let mut value = json!(item);
        value["holders"] = json!(holders);
        value["issuer"] = json!(issuer);
        return match options.output {
            Some(StatusOutput::Json) => out::json(&value),
            Some(StatusOutput::Yaml) => out::yaml(&value),
            _ => out::print(&(details(item, holders.as_deref().unwrap_or_default()) + &last)),
        };
    }
    match options.output {
        Some(StatusOutput::Json) => out::json(&json!({"items": items, "issuer": issuer})),
        Some(StatusOutput::Yaml) => out::yaml(&json!({"items": items, "issuer": issuer})),
        _ if items.is_empty() => {
            out::note(&requests::none_found(cluster.scope()));
            out::print(last.trim_start())
        }
        wide => out::print(&(table(&items, cluster.all_namespaces, wide.is_some()) + &last)),
    }
}

async fn holders(cluster: &Cluster, install: &Install, item: &Item) -> Result<Option<Vec<Holder>>> {
    let Some(since) = item.draining_since else { return Ok(Some(Vec::new())) };
    let fresh = fresh_from(since, install.kubelet_lag());
    let holder = |Found { consumer, workload }: Found| {
        let (pod, remedy) = (consumer.pod.to_string(), consumer.renewal.remedy());
        (consumer.created < fresh).then_some(Holder { pod, workload, remedy })
    };
    let consumers = Finder::new(cluster, install).consumers(&item.request.target()).await?;
    Ok(consumers.map(|all| all.into_iter().filter_map(holder).collect()))
}

fn table(items: &[Item], with_namespace: bool, is_wide: bool) -> String {
    const HEADINGS: [&str; 10] = [
        "NAMESPACE",
        "NAME",
        "STATE",
        "MODE",
        "KEY-AGE",
        "NEXT-ROTATION",
        "ROTATION",
        "SECRET",
        "IDENTITY",
        "KEY",
    ];
    let (first, end) = (usize::from(!with_namespace), if is_wide { HEADINGS.len() } else { 7 });
    let cells = |item: &Item| {
        let row = &item.row;
        let phase = row.rotation.as_ref().map(|rotation| rotation.phase.as_str());
        let all = [
            row.namespace.clone(),
            row.name.clone(),
            row.state.to_owned(),
            row.mode.unwrap_or_default().to_owned(),
            out::age(row.key_age_seconds),
            out::time(item.next_rotation),
            phase.or(item.paused.then_some(phases::PAUSED)).unwrap_or_default().to_owned(),
            row.secret.clone(),
            row.acts_as().unwrap_or_default().to_owned(),
            item.current_id().unwrap_or_default().to_owned(),
        ];
        all[first..end].to_vec()
    };
    let paragraphs: String = items.iter().map(|item| problems(&item.row)).collect();
    columns(&HEADINGS[first..end], items.iter().map(cells)) + &paragraphs
}

fn details(item: &Item, holders: &[Holder]) -> String {
    let row = &item.row;
    let mut facts = vec![
        ("Request:", item.key().to_string()),
        ("State:", row.state.to_owned()),
        ("Mode:", row.mode.unwrap_or_default().to_owned()),
        ("Secret:", row.secret.clone()),
        ("Identity:", row.acts_as().unwrap_or_default().to_owned()),
        ("Next rotation:", out::time(item.next_rotation)),
    ];
    facts.extend(row.role.clone().map(|arn| ("Role:", arn)));
    facts.extend(item.paused.then(|| ("Paused:", "yes".to_owned())));
    let mut report = String::new();
    for (label, value) in facts {
        report += &format!("{label:<15}{}\n", plain(if value.is_empty() { "-" } else { value.as_str() }));
    }
    if !item.keys.is_empty() {
        let cells = |key: &KeyRow| {
            let (id, why) = (key.id.clone().unwrap_or_default(), key.why.clone().unwrap_or_default());
            vec![id, key.state.to_owned(), out::age(key.age_seconds), why, out::time(key.retired)]
        };
        report += "\nKeys:\n";
        report += &columns(&["KEY", "STATE", "AGE", "WHY", "RETIRED"], item.keys.iter().map(cells));
    }
    if let Some(rotation) = &row.rotation {
        let colour = if phases::is_stuck(&rotation.phase) { Colour::Red } else { Colour::Yellow };
        let phase = out::paint(&plain(&rotation.phase), colour);
        report += &format!("\nRotation: {phase}: {}\n{}", plain(&rotation.message), steps(&rotation.phase));
    }
    if !holders.is_empty() {
        let cells =
            |it: &Holder| vec![it.pod.clone(), it.workload.clone().unwrap_or_default(), it.remedy.to_owned()];
        report += "\nPods that hold an old key:\n";
        report += &columns(&["POD", "WORKLOAD", "REMEDY"], holders.iter().map(cells));
    }
    report + &problems(row)
}

/// Empty for a reason that does not tell the step, such as a pause.
fn steps(reason: &str) -> String {
    let Some(now) = STEPS.iter().position(|(_, reasons)| reasons.contains(&reason)) else {
        return String::new();
    };
    let mut lines = String::new();
    for (at, (step, _)) in STEPS.iter().enumerate() {
        let mark = match at.cmp(&now) {
            std::cmp::Ordering::Less => "[done]",
            std::cmp::Ordering::Equal => "[now]",
            std::cmp::Ordering::Greater => "[next]",
        };
        lines += &format!("  {mark:<7}{step}\n");
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_before_a_stuck_wait_are_done_and_a_pause_tells_no_step() {
        let lines = steps(phases::STUCK);
        let marks: Vec<&str> = lines.lines().filter_map(|line| line.split_whitespace().next()).collect();
        assert_eq!(marks, ["[done]", "[done]", "[done]", "[now]", "[next]"]);
        assert_eq!(steps(phases::PAUSED), "");
    }
}
