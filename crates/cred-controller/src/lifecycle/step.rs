//! The steps of the life cycle, and what each can answer.

use jiff::Timestamp;
use keyturn_clouds::{CloudKey, KeyUse};
use keyturn_common::Key;
use keyturn_rules::holders::Pods;
use keyturn_rules::ledger::{Item, Ledger};
use keyturn_rules::note::Note;

use super::overlap::Overlap;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Ends the pass unless the request, the Secret and the ledger are still as they were observed.
    Confirm,
    /// Creates or mends the identity, and lists its keys. Without a root, it only looks.
    Grant,
    /// Lists only the keys, to learn whether what an earlier pass found still holds.
    Relist,
    /// Lists the keys of an identity that is to go.
    Find,
    /// Uses the Secret's key once, to learn whether it works.
    Try,
    /// Uses this key, the staged or the published one, until it is certain that the cloud accepts it.
    Verify(String),
    /// Asks the cloud when this key was last used.
    AskUse(String),
    /// With `fresh`, it is certain that no holder is missing.
    ListPods {
        fresh: bool,
    },
    /// Writes the note and the finalizer.
    Note(Note),
    /// Writes the ledger. An empty one is deleted.
    Save(Ledger),
    /// Writes the ledger with the time at which the Secret's data changed, if that was after the ledger's last write,
    /// and else with the present time.
    Stamp(Ledger),
    CreateKey,
    Role(RoleStep),
    Publish(Source),
    Disable(String),
    Enable(String),
    /// Deletes it.
    Retire(Item),
    /// Removes the finalizer.
    Release,
    /// Ends the pass. With no wait, the request is steady.
    Stop(Option<Wait>),
}

/// One of these that fails is answered with [`Answer::Hindered`], and the pass goes on with the request's keys.
#[derive(Clone, Debug, PartialEq)]
pub enum RoleStep {
    /// Asks whether every consumer of the Secret could use a role.
    CheckConsumers,
    /// Asks whether there is a role with the request's marks.
    Find,
    /// Creates or mends the role. It goes on trusting the consumers of former Secrets in these namespaces.
    Grant(Vec<String>),
    /// Exchanges a token, as a consumer would.
    Try,
    /// The role takes over from the key or the copy, for the rest of the pass. Nothing is called.
    TakeOver,
}

/// What the Secret is to hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The key that this pass has made.
    Made,
    Staged,
    /// The key that this former Secret holds.
    Former(Key),
    /// The root, or the name of an identity to assume.
    Unminted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// For the cloud to accept the new key.
    Acceptance,
    /// For the new key to reach all of the cloud's servers. It is tried again at this time.
    Propagation(Timestamp),
    /// For the cloud to list a key as disabled, which it must before that key is deleted.
    Listing,
    Consumers(Overlap),
    /// For consumers too, since the cloud allows no more keys and each may be held.
    Room(Overlap),
    /// For the rotation annotations to be mended.
    Policy,
    /// For a pause to end.
    Paused,
    /// For this time, at which the window lets an overdue key rotate.
    Window(Timestamp),
    Root,
    /// Someone has put this key back into the root Secret, after it had been replaced.
    Reverted(String),
    /// For these Secrets to get the new root.
    Copies(Vec<Key>),
    /// For a person to delete one of these keys, which the root's identity has and Keyturn did not make.
    OthersKeys(Vec<String>),
    /// For the cloud to show an identity whose creation went unanswered.
    Identity,
    /// For the role to be of use. Its consumers, the issuer, the root or the cloud are not ready.
    Role,
    /// For the cloud to show a role whose creation went unanswered.
    UnseenRole,
    /// The Secret cannot be changed.
    Immutable,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    /// The step failed, and may have taken effect all the same.
    Unanswered,
    /// The step failed and changed nothing.
    Refused,
    /// The root may not do this, and a rotation can do without.
    Denied,
    /// `None` if there is no credential to list them with. `is_new` if no earlier key can be alive.
    Granted {
        keys: Option<Vec<CloudKey>>,
        is_new: bool,
    },
    /// `None` if there is no such identity.
    Found(Option<Vec<CloudKey>>),
    Works(bool),
    Used(Option<KeyUse>),
    Pods(Pods),
    Made(String),
    /// Whether the consumers are fit for a role, or whether there is one.
    Is(bool),
    /// The role is in order. `is_changed` if this call has made it so.
    Role {
        is_changed: bool,
        created: Option<Timestamp>,
    },
    /// Nothing was written, since the request's role has this other name.
    Elsewhere(String),
    /// A [`RoleStep`] failed. If it went unanswered, it may have taken effect.
    Hindered {
        is_unanswered: bool,
    },
}
