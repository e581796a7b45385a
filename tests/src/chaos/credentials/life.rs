//! The life cycles of a request, as moves between a few states.

use crate::HOME;
use crate::chaos::fleet::{BESIDE_HOME, BESIDE_LEASE, CRED_LEASE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Minted,
    Edited,
    Renamed,
    /// Minted, with the key before it disabled.
    Disabled,
    /// In mode Passthrough.
    Copied,
    /// Minted, with `status-controller` running.
    Reported,
    /// Minted, with `ccm-restarter` following the consumer.
    Followed,
    /// Two shards run, first with no request and then with one that a shard has minted.
    ShardsIdle,
    Sharded,
    /// In mode `""`, likewise.
    DefaultModeIdle,
    DefaultModeMinted,
    /// The Secret names a role, and there is no identity.
    Tokens,
    /// Minted, and then put in mode Manual.
    Manual,
    /// The same, with a `rotate` value that is not answered.
    ManualOwing,
    /// With `--beside` in mode Manual, first with no request and then with a minted one.
    BesideIdle,
    Beside,
    /// The same, after the mode has left Manual, and then with a `rotate` value that is not answered.
    Yielding,
    YieldingOwing,
    /// With `--oidc-bucket` and the issuer published, first with no request and then with one that has a role.
    Published,
    Federated,
    FederatedEdited,
    /// The same request with a key, and a consumer that could use a role.
    Convertible,
    /// The root is a role, first with no request and then with one that has a role.
    KeylessIdle,
    Keyless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    Mint,
    Edit,
    Rename,
    Rotate,
    Revoke,
    RevokeByAnnotation,
    Disable,
    Reenable,
    Expire,
    RotateOverDisabled,
    Pause,
    Window,
    ToPassthrough,
    NewRoot,
    RotateRoot,
    ToMint,
    Restart,
    Version,
    Delete,
    RotateAndRestart,
    ShardMint,
    HandOver,
    ToTokens,
    FromTokens,
    DefaultModeMint,
    DefaultModeRotate,
    ToManual,
    InManual,
    FromManual,
    BesideMint,
    BesideRotate,
    BesideYield,
    BesideStandBy,
    BesideResume,
    BesideDelete,
    PublishIssuer,
    FirstRole,
    EditRole,
    RoleToKeys,
    KeysToRole,
    DeleteRole,
    ToKeyless,
    KeylessFirstRole,
    KeylessDeleteRole,
    // These only lead from one state to another, and get no faults.
    Undo,
    StartReporting,
    StopReporting,
    StartFollowing,
    StopFollowing,
    StartShards,
    ShardDelete,
    StopShards,
    ToDefaultMode,
    DefaultModeDelete,
    FromDefaultMode,
    ToBeside,
    FromBeside,
    WithdrawIssuer,
    UndoRoleEdit,
    FromKeyless,
}

impl Life {
    /// These and the next three lists get faults.
    pub(super) const ON_EVERY_CLOUD: [Self; 14] = [
        Self::Mint,
        Self::Edit,
        Self::Rename,
        Self::Rotate,
        Self::Revoke,
        Self::RevokeByAnnotation,
        Self::ToPassthrough,
        Self::NewRoot,
        Self::RotateRoot,
        Self::ToMint,
        Self::Restart,
        Self::Version,
        Self::Delete,
        Self::RotateAndRestart,
    ];

    pub(super) const WITH_DISABLED_KEYS: [Self; 3] = [Self::Disable, Self::Reenable, Self::Expire];

    /// Those in which the cloud makes no difference, so that one cloud runs them for all.
    pub(super) const ON_ONE_CLOUD: [Self; 18] = [
        Self::Pause,
        Self::Window,
        Self::RotateOverDisabled,
        Self::ShardMint,
        Self::HandOver,
        Self::ToTokens,
        Self::FromTokens,
        Self::DefaultModeMint,
        Self::DefaultModeRotate,
        Self::ToManual,
        Self::InManual,
        Self::FromManual,
        Self::BesideMint,
        Self::BesideRotate,
        Self::BesideYield,
        Self::BesideStandBy,
        Self::BesideResume,
        Self::BesideDelete,
    ];

    /// Only AWS has them.
    pub(super) const WITH_ROLES: [Self; 9] = [
        Self::PublishIssuer,
        Self::FirstRole,
        Self::EditRole,
        Self::RoleToKeys,
        Self::KeysToRole,
        Self::DeleteRole,
        Self::ToKeyless,
        Self::KeylessFirstRole,
        Self::KeylessDeleteRole,
    ];

    pub(super) fn start(self) -> State {
        match self {
            Self::Mint | Self::StartShards | Self::ToDefaultMode | Self::ToBeside | Self::PublishIssuer => {
                State::Absent
            }
            Self::NewRoot | Self::RotateRoot | Self::ToMint => State::Copied,
            Self::Reenable | Self::Expire | Self::RotateOverDisabled => State::Disabled,
            Self::Version | Self::StopReporting => State::Reported,
            Self::RotateAndRestart | Self::StopFollowing => State::Followed,
            Self::ShardMint | Self::StopShards => State::ShardsIdle,
            Self::HandOver | Self::ShardDelete => State::Sharded,
            Self::DefaultModeMint | Self::FromDefaultMode => State::DefaultModeIdle,
            Self::DefaultModeRotate | Self::DefaultModeDelete => State::DefaultModeMinted,
            Self::FromTokens => State::Tokens,
            Self::InManual => State::Manual,
            Self::FromManual => State::ManualOwing,
            Self::BesideMint | Self::FromBeside => State::BesideIdle,
            Self::BesideRotate | Self::BesideYield | Self::BesideDelete => State::Beside,
            Self::BesideStandBy => State::Yielding,
            Self::BesideResume => State::YieldingOwing,
            Self::FirstRole | Self::ToKeyless | Self::WithdrawIssuer => State::Published,
            Self::EditRole | Self::RoleToKeys | Self::DeleteRole => State::Federated,
            Self::UndoRoleEdit => State::FederatedEdited,
            Self::KeysToRole => State::Convertible,
            Self::KeylessFirstRole | Self::FromKeyless => State::KeylessIdle,
            Self::KeylessDeleteRole => State::Keyless,
            _ => State::Minted,
        }
    }

    pub(super) fn end(self) -> State {
        match self {
            Self::Delete
            | Self::StopShards
            | Self::FromDefaultMode
            | Self::FromBeside
            | Self::WithdrawIssuer => State::Absent,
            Self::Disable | Self::Reenable | Self::RotateOverDisabled => State::Disabled,
            Self::Edit => State::Edited,
            Self::Rename => State::Renamed,
            Self::ToPassthrough | Self::NewRoot | Self::RotateRoot => State::Copied,
            Self::Version | Self::StartReporting => State::Reported,
            Self::RotateAndRestart | Self::StartFollowing => State::Followed,
            Self::StartShards | Self::ShardDelete => State::ShardsIdle,
            Self::ShardMint | Self::HandOver => State::Sharded,
            Self::ToDefaultMode | Self::DefaultModeDelete => State::DefaultModeIdle,
            Self::DefaultModeMint | Self::DefaultModeRotate => State::DefaultModeMinted,
            Self::ToTokens => State::Tokens,
            Self::ToManual => State::Manual,
            Self::InManual => State::ManualOwing,
            Self::ToBeside | Self::BesideDelete => State::BesideIdle,
            Self::BesideMint | Self::BesideRotate | Self::BesideResume => State::Beside,
            Self::BesideYield => State::Yielding,
            Self::BesideStandBy => State::YieldingOwing,
            Self::PublishIssuer | Self::DeleteRole | Self::FromKeyless => State::Published,
            Self::FirstRole | Self::KeysToRole | Self::UndoRoleEdit => State::Federated,
            Self::EditRole => State::FederatedEdited,
            Self::RoleToKeys => State::Convertible,
            Self::ToKeyless | Self::KeylessDeleteRole => State::KeylessIdle,
            Self::KeylessFirstRole => State::Keyless,
            _ => State::Minted,
        }
    }

    /// Whether it publishes a credential.
    pub(super) fn publishes(self) -> bool {
        matches!(
            self,
            Self::Mint
                | Self::Rotate
                | Self::RotateAndRestart
                | Self::Revoke
                | Self::RevokeByAnnotation
                | Self::Disable
                | Self::RotateOverDisabled
                | Self::Pause
                | Self::Window
                | Self::ToPassthrough
                | Self::NewRoot
                | Self::RotateRoot
                | Self::ToMint
                | Self::ShardMint
                | Self::HandOver
                | Self::ToTokens
                | Self::FromTokens
                | Self::DefaultModeMint
                | Self::DefaultModeRotate
                | Self::FromManual
                | Self::BesideMint
                | Self::BesideRotate
                | Self::BesideResume
                | Self::FirstRole
                | Self::RoleToKeys
                | Self::KeysToRole
                | Self::KeylessFirstRole
        )
    }

    /// Whether the user has given up the credential that there was, if there was one.
    pub(super) fn begins_empty(self) -> bool {
        self == Self::Revoke || !self.start().has_request() || !self.end().has_request()
    }
}

impl State {
    pub(super) fn has_request(self) -> bool {
        !matches!(
            self,
            Self::Absent
                | Self::ShardsIdle
                | Self::DefaultModeIdle
                | Self::BesideIdle
                | Self::Published
                | Self::KeylessIdle
        )
    }

    /// Whether the request has a role that Keyturn made.
    pub(super) fn has_role(self) -> bool {
        matches!(self, Self::Federated | Self::FederatedEdited | Self::Keyless)
    }

    pub(super) fn has_issuer(self) -> bool {
        matches!(self, Self::Published | Self::Convertible | Self::KeylessIdle) || self.has_role()
    }

    pub(super) fn is_keyless(self) -> bool {
        matches!(self, Self::KeylessIdle | Self::Keyless)
    }

    pub(super) fn has_shards(self) -> bool {
        matches!(self, Self::ShardsIdle | Self::Sharded)
    }

    /// Whether `credentialsMode` is Manual, as it is for tokens too.
    pub(super) fn is_manual(self) -> bool {
        matches!(self, Self::Tokens | Self::Manual | Self::ManualOwing)
    }

    pub(super) fn is_yielding(self) -> bool {
        matches!(self, Self::Yielding | Self::YieldingOwing)
    }

    fn is_beside(self) -> bool {
        matches!(self, Self::BesideIdle | Self::Beside) || self.is_yielding()
    }

    /// The Lease of the unsharded `cred-controller`.
    pub(super) fn lease(self) -> &'static str {
        if self.is_beside() { BESIDE_LEASE } else { CRED_LEASE }
    }

    pub(super) fn home(self) -> &'static str {
        if self.is_beside() { BESIDE_HOME } else { HOME }
    }

    fn is_default_mode(self) -> bool {
        matches!(self, Self::DefaultModeIdle | Self::DefaultModeMinted)
    }

    /// The next move towards `goal`. Shards, mode `""`, `--beside` and the issuer branch off
    /// [`Self::Absent`], and all else off [`Self::Minted`].
    pub(super) fn towards(self, goal: Self) -> Option<Life> {
        Some(match (self, goal) {
            _ if self == goal => return None,
            (Self::Absent, _) if goal.has_shards() => Life::StartShards,
            (Self::Absent, _) if goal.is_default_mode() => Life::ToDefaultMode,
            (Self::Absent, _) if goal.is_beside() => Life::ToBeside,
            (Self::Absent, _) if goal.has_issuer() => Life::PublishIssuer,
            (Self::Absent, _) => Life::Mint,
            (Self::Published, _) if goal.is_keyless() => Life::ToKeyless,
            (Self::Published, _) if goal.has_issuer() => Life::FirstRole,
            (Self::Published, _) => Life::WithdrawIssuer,
            (Self::Federated, Self::Convertible) => Life::RoleToKeys,
            (Self::Federated, _) => Life::DeleteRole,
            (Self::FederatedEdited, _) => Life::UndoRoleEdit,
            (Self::Convertible, _) => Life::KeysToRole,
            (Self::KeylessIdle, Self::Keyless) => Life::KeylessFirstRole,
            (Self::KeylessIdle, _) => Life::FromKeyless,
            (Self::Keyless, _) => Life::KeylessDeleteRole,
            (Self::BesideIdle, _) if goal.is_beside() => Life::BesideMint,
            (Self::BesideIdle, _) => Life::FromBeside,
            (Self::Beside, _) if goal.is_yielding() => Life::BesideYield,
            (Self::Beside, _) => Life::BesideDelete,
            (Self::Yielding, _) => Life::BesideStandBy,
            (Self::YieldingOwing, _) => Life::BesideResume,
            (Self::ShardsIdle, Self::Sharded) => Life::ShardMint,
            (Self::ShardsIdle, _) => Life::StopShards,
            (Self::Sharded, _) => Life::ShardDelete,
            (Self::DefaultModeIdle, Self::DefaultModeMinted) => Life::DefaultModeMint,
            (Self::DefaultModeIdle, _) => Life::FromDefaultMode,
            (Self::DefaultModeMinted, _) => Life::DefaultModeDelete,
            (Self::Disabled, _) => Life::Expire,
            (Self::Copied, _) => Life::ToMint,
            (Self::Tokens, _) => Life::FromTokens,
            (Self::Manual, _) => Life::InManual,
            (Self::ManualOwing, _) => Life::FromManual,
            (Self::Reported, _) => Life::StopReporting,
            (Self::Followed, _) => Life::StopFollowing,
            (Self::Edited | Self::Renamed, _) => Life::Undo,
            (Self::Minted, Self::Disabled) => Life::Disable,
            (Self::Minted, Self::Copied) => Life::ToPassthrough,
            (Self::Minted, Self::Tokens) => Life::ToTokens,
            (Self::Minted, Self::Manual | Self::ManualOwing) => Life::ToManual,
            (Self::Minted, Self::Followed) => Life::StartFollowing,
            (Self::Minted, Self::Reported) => Life::StartReporting,
            (Self::Minted, _) => Life::Delete,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_life_cycle_can_be_reached_from_the_end_of_every_other() {
        let lives =
            [&Life::ON_EVERY_CLOUD[..], &Life::WITH_DISABLED_KEYS, &Life::ON_ONE_CLOUD, &Life::WITH_ROLES]
                .concat();
        for before in &lives {
            for life in &lives {
                let (mut state, mut moves) = (before.end(), 0);
                while let Some(step) = state.towards(life.start()) {
                    // `Undo` has two starts.
                    assert!(
                        step == Life::Undo || step.start() == state,
                        "{step:?} cannot start from {state:?}"
                    );
                    (state, moves) = (step.end(), moves + 1);
                    assert!(moves < 20, "no way leads from {before:?} to {life:?}");
                }
            }
        }
    }
}
