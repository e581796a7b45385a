//! The one life cycle of a request. Nothing here has a client or a clock.
//!
//! [`plan::plan`] turns what was observed into one step. The edge applies that step, tells
//! [`observed::Observed::learn`] how it went, and asks again until the plan stops.

pub mod desired;
pub mod history;
pub mod memory;
#[cfg(test)]
mod model;
pub mod observed;
pub mod overlap;
pub mod own;
pub mod plan;
pub mod role;
pub mod step;
#[cfg(test)]
mod tests;
