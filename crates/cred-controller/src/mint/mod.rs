//! Minted credentials: one cloud identity for each request, and outside a rotation one key.

mod held;
mod mode_change;
mod overlap;
mod plan;
pub mod policy;
pub mod record;
mod rotation;
pub mod state;
mod surveys;
mod unfinished;
mod unrooted;

use std::sync::LazyLock;

use keyturn_clouds::failure::{Cause, Result};
use keyturn_clouds::{Annotations, Identity, Minter, Verdict, naming};
use keyturn_common::metrics::{self, IntCounterVec};

pub use self::mode_change::{publish_unminted, replace_leftover};
use self::policy::Policy;
use self::record::{Reason, Stored};
use self::state::State;
pub use self::surveys::Surveys;
use crate::reconcile::{ADOPT, Pass};
use crate::root::Standing;
use crate::setup::Cloud;

/// The reasons of condition `Rotating` that need a person.
pub const STUCK_PHASES: [&str; 3] = [overlap::STUCK, rotation::NOT_ACCEPTED, ROOT_UNAVAILABLE];
const ROOT_UNAVAILABLE: &str = "RootUnavailable";

static ROTATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter("keyturn_rotations_total", "Rotations that were completed.", &["reason"])
});

/// Gives every series a zero, so that the first rotation shows as an increase.
pub fn declare_metrics() {
    use Reason::{Age, Conversion, Demand, ModeChange, Repair, Revocation};
    for reason in [Demand, Age, Revocation, Repair, Conversion, ModeChange] {
        ROTATIONS.with_label_values(&[reason.label()]);
    }
}

pub async fn run(pass: &mut Pass<'_>, cloud: &Cloud, minter: &dyn Minter, standing: &Standing) -> Result<()> {
    follow_secret_ref(pass, cloud).await?;
    let name = known_name(pass, minter).map_or_else(|| minter.derive_name(&pass.request), Ok)?;
    let policy = read_policy(pass);
    let lack = match standing.as_ref().map(|root| (root, &root.verdict)) {
        Ok((root, Verdict::Mint)) => {
            return Box::pin(rotation::run(pass, cloud, minter, root, &name, policy)).await;
        }
        Ok((_, Verdict::Insufficient(lack))) => crate::reconcile::insufficient(cloud, lack),
        Ok(_) => {
            Cause::Insufficient.because(format!("root Secret {} may no longer mint", cloud.provider.root()))
        }
        Err(failure) => failure.clone(),
    };
    Box::pin(unrooted::run(pass, cloud, minter, &name, policy, lack)).await
}

/// A bad setting is reported, and stops rotation but not provisioning.
fn read_policy(pass: &mut Pass<'_>) -> Option<Policy> {
    Policy::read(&pass.request.metadata, &pass.setup.settings.defaults)
        .map_err(|failure| pass.findings.complain(failure))
        .ok()
}

/// A Secret that is renamed within its namespace keeps its key. One that moves to another gets a new key.
async fn follow_secret_ref(pass: &mut Pass<'_>, cloud: &Cloud) -> Result<()> {
    let namespace = pass.request.target().namespace;
    let old = pass.abandoned().into_iter().find(|old| old.metadata.namespace() == namespace);
    if let Some(old) = old.filter(|_| pass.target.is_none())
        && let Some(state) = State::of(&old)
    {
        let key = old.data.only(|key| cloud.platform.owns_key(key));
        pass.write_target(&*cloud.platform, &key, &Annotations::new(), Some(&state)).await?;
    }
    Ok(())
}

/// The name of the request's identity, if anything in the cluster says that it has one.
pub fn known_name(pass: &Pass<'_>, minter: &dyn Minter) -> Option<String> {
    let in_record = || {
        Stored::cached(pass)
            .record()
            .filter(|record| record.reason != Reason::ModeChange)
            .map(|record| record.identity)
    };
    let in_secret = || {
        let target = pass.target.as_ref().filter(|target| target.owner() == Some(pass.key()))?;
        let name = State::of(target).map(|state| state.identity).or_else(|| minter.name_in_secret(target))?;
        // The Secret's users can edit it, so it may choose the suffix and nothing else.
        let derived = minter.derive_name(&pass.request).ok()?;
        let stem = naming::head(&derived, derived.len().saturating_sub(naming::SUFFIX_LENGTH));
        (name.len() == derived.len() && name.starts_with(stem)).then_some(name)
    };
    minter.recorded_name(&pass.request).or_else(in_record).or_else(in_secret)
}

pub fn is_retiring(pass: &Pass<'_>) -> bool {
    Stored::cached(pass).record().is_some_and(|record| record.reason == Reason::ModeChange)
}

pub fn identity<'a>(pass: &'a Pass<'_>, name: &'a str) -> Identity<'a> {
    let (request, target) = (&*pass.request, pass.target.as_deref());
    let likely_new = target.is_none() && request.status.is_none();
    Identity { name, request, target, likely_new, adopt: request.metadata.annotation(ADOPT) == Some("true") }
}
