//! A minted request while there is no root to mint with. It stays healthy for as long as nothing drifts.

use jiff::Timestamp;
use keyturn_clouds::failure::{Cause, Failure, Result};
use keyturn_clouds::{Granted, Minter};
use keyturn_common::{Key, duration};

use super::plan::Held;
use super::policy::{self, Policy};
use super::record::Stored;
use super::{ROOT_UNAVAILABLE, held, identity};
use crate::reconcile::{Pass, Phase};
use crate::setup::Cloud;

/// `lack` says why the root cannot be used.
pub async fn run(
    pass: &mut Pass<'_>,
    cloud: &Cloud,
    minter: &dyn Minter,
    name: &str,
    policy: Option<Policy>,
    lack: Failure,
) -> Result<()> {
    let platform = &*cloud.platform;
    let key = minter.render(&pass.held(platform), None);
    let Some(id) = minter.key_id(&key) else {
        pass.findings.spoiled = true;
        return Err(lack);
    };
    // Removing the root after minting is supported. Replacing it with a bad one is a fault.
    let is_bad = matches!(lack.cause, Cause::RootRefused | Cause::RootMalformed | Cause::RootIncomplete);
    if is_bad {
        pass.findings.complain(lack.clone());
    }
    let mut granted = pass.memo.granted.take();
    if !pass.is_checked("") {
        granted = match inspect(pass, minter, name).await {
            Inspection::InOrder(granted) => Some(granted),
            Inspection::Impossible if pass.was_served() => None,
            Inspection::Impossible => return Err(lack),
            Inspection::Failed(failure) => return Err(if is_bad { lack } else { failure }),
            Inspection::Drifted => return Err(drifted(pass, name, lack)),
        };
        if held::judge(pass, platform, minter, None, granted.as_ref()).await? != Held::Good(id.clone()) {
            return Err(drifted(pass, name, lack));
        }
    }
    let state = held::state_of(pass, name, &id, &key, granted.as_ref());
    let (trigger, now) = (policy::trigger(&pass.request.metadata), Timestamp::now());
    if Stored::cached(pass).exists()
        || policy.is_some_and(|policy| policy.due(&state, trigger.as_ref(), now).is_some())
    {
        pass.findings.rotation = Some(Phase::new(
            ROOT_UNAVAILABLE,
            format!("the old key stays, since rotation needs the root: {lack}"),
        ));
    } else if let Some(at) = policy.and_then(|policy| policy.rotate_at(&state)) {
        pass.wake_within(duration::until(at, now));
    }
    // Without the cloud's list, a key's age is unknown, and so is whose key it is.
    let known = pass.target.as_deref().and_then(super::state::State::of);
    let state = if granted.is_some() && known.as_ref().is_none_or(|known| known.key == id) {
        Some(state)
    } else {
        known
    };
    let notes = granted.as_ref().map(|granted| granted.annotations.clone()).unwrap_or_default();
    pass.write_target(platform, &key, &notes, state.as_ref()).await?;
    if granted.is_some() {
        pass.findings.provider_status = Some(minter.provider_status(identity(pass, name)));
    }
    pass.note_checked("");
    pass.memo.granted = granted;
    Ok(())
}

fn drifted(pass: &mut Pass<'_>, name: &str, lack: Failure) -> Failure {
    pass.findings.spoiled = true;
    pass.recheck_within(pass.controller.options.resync_every);
    lack.during(format!("cloud identity {name} or its key needs mending"))
}

enum Inspection {
    InOrder(Granted),
    Drifted,
    /// There is no read-only credential that works.
    Impossible,
    Failed(Failure),
}

async fn inspect(pass: &Pass<'_>, minter: &dyn Minter, name: &str) -> Inspection {
    let home = &pass.controller.shell.namespace;
    let secret = minter
        .read_only_secret()
        .and_then(|secret| pass.controller.objects.secrets.get(&Key::new(home, secret)));
    let Some(secret) = secret else { return Inspection::Impossible };
    match minter.inspect(&secret.data, identity(pass, name)).await {
        Ok(granted) => granted.map_or(Inspection::Drifted, Inspection::InOrder),
        Err(failure) if failure.cause.is_passing() || failure.cause == Cause::Taken => {
            Inspection::Failed(failure)
        }
        Err(_) => Inspection::Impossible,
    }
}
