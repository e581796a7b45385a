//! The runs. Each has clusters of its own, and checks that the work that it timed was really done.

pub mod churn;
mod federation;
mod leadership;
mod mint;
mod passthrough;
mod plugin;
mod rest;
mod restarts;
mod rotations;
pub mod scale;
mod status;

use crate::bench::Bench;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    Handover,
    Expiry,
    Trust,
    Status,
    Start,
    MintOne,
    MintMany,
    FederateMany,
    Passthrough,
    Rest,
    Restarts,
    Plugin,
    /// Rotations that wait for pods, at this many times the usual size.
    Waiting(usize),
    Throttled,
    /// At this many times the usual size.
    Scale(usize),
    /// For this many minutes.
    Churn(u64),
}

impl Scenario {
    pub async fn run(self, bench: &Bench) {
        match self {
            Self::Handover => leadership::handover(bench).await,
            Self::Expiry => leadership::expiry(bench).await,
            Self::Trust => mint::new_ca(bench).await,
            Self::Status => status::run(bench).await,
            Self::Start => mint::start(bench).await,
            Self::MintOne => mint::one(bench).await,
            Self::MintMany => mint::many(bench).await,
            Self::FederateMany => federation::many(bench).await,
            Self::Passthrough => passthrough::run(bench).await,
            Self::Rest => rest::run(bench).await,
            Self::Restarts => restarts::run(bench).await,
            Self::Plugin => plugin::run(bench).await,
            Self::Waiting(times) => rotations::waiting(bench, times).await,
            Self::Throttled => rotations::throttled(bench).await,
            Self::Scale(times) => scale::run(bench, times).await,
            Self::Churn(minutes) => churn::run(bench, minutes).await,
        }
    }
}
