//! Some of the fault points that `make chaos` runs, and proof that its checks can fail.

mod planted;
mod samples;
