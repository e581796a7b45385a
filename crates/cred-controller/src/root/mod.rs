//! Reading and verifying the root credential.

mod inquiry;
mod refusals;
mod standing;
mod supervisor;

pub use standing::{Root, Roots, Standing};
pub use supervisor::Supervisor;
