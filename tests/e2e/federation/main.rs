//! Roles in place of keys on AWS, and the issuer that they trust.

mod fixtures;
mod front;
mod issuer;
mod life;
mod plugin;
mod role_root;
mod roles;
