//! The life cycles of a request, as moves between a few states.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Minted,
    Edited,
    Renamed,
    /// In mode Passthrough.
    Copied,
    /// Minted, with `status-controller` running.
    Reported,
    /// Minted, with `ccm-restarter` following the consumer.
    Followed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    Mint,
    Edit,
    Rename,
    Rotate,
    Revoke,
    ToPassthrough,
    NewRoot,
    ToMint,
    Restart,
    Version,
    Delete,
    RotateAndRestart,
    // These only lead from one state to another, and get no faults.
    Undo,
    StartReporting,
    StopReporting,
    StartFollowing,
    StopFollowing,
}

impl Life {
    /// Those that need no restarter.
    pub const EXPLORED: [Self; 11] = [
        Self::Mint,
        Self::Edit,
        Self::Rename,
        Self::Rotate,
        Self::Revoke,
        Self::ToPassthrough,
        Self::NewRoot,
        Self::ToMint,
        Self::Restart,
        Self::Version,
        Self::Delete,
    ];

    /// All that get faults.
    pub(super) const ALL: [Self; 12] = {
        let mut all = [Self::RotateAndRestart; 12];
        all.split_at_mut(Self::EXPLORED.len()).0.copy_from_slice(&Self::EXPLORED);
        all
    };

    pub fn name(self) -> String {
        crate::chaos::point::name(self)
    }

    pub(super) fn start(self) -> State {
        match self {
            Self::Mint => State::Absent,
            Self::NewRoot | Self::ToMint => State::Copied,
            Self::Version => State::Reported,
            Self::RotateAndRestart => State::Followed,
            _ => State::Minted,
        }
    }

    pub(super) fn end(self) -> State {
        match self {
            Self::Delete => State::Absent,
            Self::Edit => State::Edited,
            Self::Rename => State::Renamed,
            Self::ToPassthrough | Self::NewRoot => State::Copied,
            Self::Version | Self::StartReporting => State::Reported,
            Self::RotateAndRestart | Self::StartFollowing => State::Followed,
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
                | Self::ToPassthrough
                | Self::NewRoot
                | Self::ToMint
        )
    }

    /// Whether the user has given up the credential that there was, if there was one.
    pub(super) fn begins_empty(self) -> bool {
        matches!(self, Self::Mint | Self::Revoke | Self::Delete)
    }
}

impl State {
    /// The next move towards `goal`. Every way leads through [`Self::Minted`].
    pub(super) fn towards(self, goal: Self) -> Option<Life> {
        Some(match (self, goal) {
            _ if self == goal => return None,
            (Self::Absent, _) => Life::Mint,
            (Self::Copied, _) => Life::ToMint,
            (Self::Reported, _) => Life::StopReporting,
            (Self::Followed, _) => Life::StopFollowing,
            (Self::Edited | Self::Renamed, _) => Life::Undo,
            (_, Self::Absent) => Life::Delete,
            (_, Self::Copied) => Life::ToPassthrough,
            (_, Self::Followed) => Life::StartFollowing,
            (Self::Minted, _) => Life::StartReporting,
        })
    }
}
