//! The results as Markdown. A table with no samples is left out.

use testbed::install::CONTROLLERS;

use crate::results::{Results, Spread, figure};
use crate::rows::ROWS;
use crate::scenarios::{churn, scale};

pub fn render(results: &Results) -> String {
    [rows(results), growth(results), levels(results)].concat()
}

fn table(head: &str, rule: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.map(|line| format!("| {line} |\n")).collect();
    if lines.is_empty() { lines } else { format!("\n| {head} |\n|{rule}|\n{lines}") }
}

fn amount(value: f64, unit: &str) -> String {
    format!("{} {unit}", figure(value)).trim_end().to_owned()
}

fn rows(results: &Results) -> String {
    let lines = ROWS.iter().filter_map(|row| {
        let Spread { least, median, most, runs } = results.spread(row.name)?;
        let [go, target, ours] = [row.go, row.target, Some(median)]
            .map(|value| value.map(|value| amount(value, row.unit)).unwrap_or_default());
        let ours = if row.target.is_some_and(|target| median > target) {
            format!("**{ours}, missed**")
        } else {
            ours
        };
        let (least, most) = (figure(least), figure(most));
        Some(format!("`{}` | {} | {go} | {target} | {ours} | {least} to {most} ({runs})", row.name, row.work))
    });
    table("Row | Work | Go | Target | Keyturn | Range (runs)", "---|---|--:|--:|--:|--:", lines)
}

fn growth(results: &Results) -> String {
    let lines = scale::MEASURES.iter().filter_map(|(name, unit, work)| {
        let median = |size| {
            let samples: Vec<f64> = results.samples(name).iter().copied().skip(size).step_by(2).collect();
            Some(Spread::of(&samples)?.median)
        };
        let (usual, large) = (median(0)?, median(1)?);
        let growth = if usual > 0.0 { format!("{:.1}", large / usual) } else { String::new() };
        Some(format!("{work} | {} | {} | {growth}", amount(usual, unit), amount(large, unit)))
    });
    table("Measure | Usual size | Large | Growth", "---|--:|--:|--:", lines)
}

fn levels(results: &Results) -> String {
    let series = CONTROLLERS.iter().flat_map(|controller| churn::GAUGES.map(|gauge| (controller, gauge)));
    let lines = series.filter_map(|(controller, gauge)| {
        let samples = results.samples(&churn::series(controller, gauge));
        let quarter =
            |index: usize| Spread::of(&samples[samples.len() * index / 4..samples.len() * (index + 1) / 4]);
        let medians: Option<Vec<_>> = (0..4).map(|index| Some(figure(quarter(index)?.median))).collect();
        Some(format!(
            "`{controller}` | {gauge} | {} | {}",
            medians?.join(" | "),
            figure(Spread::of(samples)?.most)
        ))
    });
    let head = "Controller | Gauge | First quarter | Second | Third | Last | Highest";
    let rounds = results.spread(churn::ROUNDS).map(|rounds| format!("\nRounds of churn: {}\n", rounds.most));
    table(head, "---|---|--:|--:|--:|--:|--:", lines) + &rounds.unwrap_or_default()
}
