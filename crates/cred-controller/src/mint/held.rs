//! Judges the key in a request's Secret, using it only where the Secret and the cloud's list leave doubt.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::failure::{Cause, Result, Tolerate};
use keyturn_clouds::secret::Data;
use keyturn_clouds::{Granted, Minter, Platform};
use keyturn_common::duration;

use super::plan::Held;
use super::state::{FORMAT, State};
use crate::reconcile::Pass;

/// How long a cloud may take to list or to accept a new key.
pub const PROPAGATION: Duration = Duration::from_secs(60);

pub fn is_fresh(created: Timestamp) -> bool {
    duration::until(Timestamp::now(), created) < PROPAGATION
}

/// `granted` is `None` if the cloud's keys cannot be listed.
pub async fn judge(
    pass: &mut Pass<'_>,
    platform: &dyn Platform,
    minter: &dyn Minter,
    root: Option<&Data>,
    granted: Option<&Granted>,
) -> Result<Held> {
    let Some(target) = pass.target.clone() else { return Ok(Held::NoSecret) };
    let (data, state) = (pass.held(platform), State::of(&target));
    let Some(id) = minter.key_id(&data) else {
        let was_minted = state.is_some_and(|state| !state.key.is_empty());
        return Ok(if data.is_empty() || was_minted { Held::Broken } else { Held::Foreign });
    };
    let key = minter.render(&data, root);
    let state = state.filter(|state| state.key == id);
    let intact = state.as_ref().is_some_and(|state| [data.digest(), key.digest()].contains(&state.digest));
    let listed = granted.map(|granted| granted.keys.iter().find(|key| key.id == id));
    let works = async || minter.try_key(&key).await.unless(Cause::Refused).map(|accepted| accepted.is_some());
    let good = match (listed, &state) {
        (Some(Some(listed)), _) if !listed.active => false,
        (Some(Some(_)) | None, _) if intact => true,
        (Some(Some(listed)), None)
            if listed.created.is_some_and(is_fresh) && State::of(&target).is_none() =>
        {
            let unready =
                || Cause::Passing.because(format!("the cloud does not accept the new key {id} yet"));
            works().await?.then_some(true).ok_or_else(unready)?
        }
        (Some(Some(_)) | None, _) => works().await?,
        (Some(None), None) => return Ok(Held::Foreign),
        (Some(None), Some(_)) if granted.is_some_and(|granted| granted.created) => false,
        // The list may lag behind.
        (Some(None), Some(state)) => {
            pass.recheck_within(PROPAGATION / 4);
            (intact && is_fresh(state.created)) || works().await?
        }
    };
    Ok(if good { Held::Good(id) } else { Held::Broken })
}

/// The state of a Secret that holds this good key, whether we put it there or not.
pub fn state_of(pass: &Pass<'_>, name: &str, id: &str, key: &Data, granted: Option<&Granted>) -> State {
    let known = pass.target.as_deref().and_then(State::of);
    let listed = granted.and_then(|granted| granted.keys.iter().find(|key| key.id == id)?.created);
    let created = known.as_ref().filter(|state| state.key == id).map(|state| state.created).or(listed);
    let (trigger, rotation) = known.map(|state| (state.trigger, state.rotation)).unwrap_or_default();
    let created = created.unwrap_or_else(Timestamp::now);
    State {
        v: FORMAT,
        identity: name.to_owned(),
        key: id.to_owned(),
        digest: key.digest(),
        created,
        trigger,
        rotation,
    }
}
