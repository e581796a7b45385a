//! The test bed's own checks can fail, so that a passing test means something.

mod aws;
mod cluster;
mod faults;
mod processes;
mod roles;
