//! A cloud that shows what was created only later.

use std::collections::BTreeSet;

use super::Subject;
use crate::chaos::injection::Caught;
use crate::federation::BUCKET;
use crate::{Call, Faults, Rule};

/// Reads keep their first answers. Once `created` is set, new keys are refused and a new identity is not found.
pub fn rules<C: Subject>(
    faults: &Faults,
    old_keys: BTreeSet<String>,
    created: &Caught,
    is_identity: bool,
) -> Vec<Rule> {
    // S3 shows what was written at once.
    let may_lag = |call: &Call| !call.write && !C::is_login(call) && !call.target.starts_with(BUCKET);
    let mut rules = vec![faults.on("*").when(may_lag).freeze()];
    let since = created.clone();
    let is_new = move |call: &Call| since.lock().is_some() && !old_keys.contains(&call.caller);
    rules.push(faults.on("*").when(C::is_login).when(is_new).error(C::UNKNOWN_KEY.0, C::UNKNOWN_KEY.1));
    if let Some(code) = C::UNKNOWN_IDENTITY.filter(|_| is_identity) {
        let created = created.clone();
        let is_about_it = move |call: &Call| {
            created.lock().as_ref().is_some_and(|made| call.op != made.op && call.target == made.target)
        };
        rules.push(faults.on("*").when(is_about_it).error(404, code));
    }
    rules
}
