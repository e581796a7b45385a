//! What a request should have. It follows from the settings, the request and the recorded mode.

use keyturn_clouds::Verdict;
use keyturn_common::mode::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Desired {
    /// The one key of an identity of its own.
    Minted,
    /// The name of a role of its own, which the workload assumes with its ServiceAccount token.
    Federated,
    RootCopy,
    /// The name of an identity that the workload assumes with its ServiceAccount token.
    Token,
    /// Whatever the admin puts there.
    Unmanaged,
    /// Nothing: the request is being deleted, or the Secret's namespace is gone.
    Absent,
}

/// What is on record about how a request has been served.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The status names an identity, and the ledger is not retiring it.
    pub has_identity: bool,
    /// A mint was begun and there is a Secret, so the name may have been lost with the status.
    pub may_have_minted: bool,
    /// The status says that this very Secret is a copy of the root.
    pub was_copied: bool,
    /// The request was served, and its Secret has the present root. Other modes, older releases and the Go
    /// operator leave no other trace of a copy.
    pub has_root_already: bool,
    /// The request is outside the home namespace and has never had a copy, so only an explicit mode gives it one.
    pub needs_consent: bool,
    /// The Secret names the role that the status does, so that role has taken over.
    pub has_role_already: bool,
}

/// For the modes that need a root. `None` means that the request must wait for another root or mode.
///
/// In mode `""` a request stays as it was recorded. One with no record is treated as a new one, so an edit of its
/// Secret never earns it a root that a new request would not get.
pub fn desired(mode: Mode, verdict: Option<&Verdict>, history: History) -> Option<Desired> {
    let History { has_identity, may_have_minted, was_copied, has_root_already, needs_consent, .. } = history;
    match (mode, verdict) {
        (Mode::Mint, _) => Some(Desired::Minted),
        (Mode::Passthrough, _) => Some(Desired::RootCopy),
        (Mode::Federate, _) => Some(Desired::Federated),
        (Mode::Manual, _) => Some(Desired::Unmanaged),
        // The Go operator leaves the identity's name behind when it falls back to a copy.
        (Mode::Probe, Some(Verdict::Passthrough)) if has_root_already => Some(Desired::RootCopy),
        (Mode::Probe, _) if has_identity => Some(Desired::Minted),
        (Mode::Probe, _) if was_copied => Some(Desired::RootCopy),
        (Mode::Probe, _) if may_have_minted => Some(Desired::Minted),
        (Mode::Probe, _) if has_root_already => Some(Desired::RootCopy),
        (Mode::Probe, Some(Verdict::Mint)) => Some(Desired::Minted),
        (Mode::Probe, Some(Verdict::Passthrough)) => (!needs_consent).then_some(Desired::RootCopy),
        (Mode::Probe, Some(Verdict::Insufficient(_)) | None) => None,
    }
}

/// How a request that asks for a role is served until that role can take over: as it was. `mode` is the cluster's.
///
/// A tenant can put that moment off for ever, and must not get each new root by that against the admin's choice.
pub fn until_federated(mode: Mode, history: History) -> Desired {
    let has_copy = history.was_copied || history.has_root_already;
    match mode {
        // After a crash, the status may still name the identity that the role has replaced.
        _ if history.has_role_already => Desired::Federated,
        _ if history.has_identity || history.may_have_minted => Desired::Minted,
        Mode::Mint if has_copy => Desired::Minted,
        Mode::Federate if history.needs_consent => Desired::Federated,
        _ if has_copy => Desired::RootCopy,
        _ => Desired::Federated,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_stays_as_it_was_until_it_has_a_role_but_keeps_no_root_against_the_admins_choice() {
        let unknown = History::default();
        let copied = History { was_copied: true, ..unknown };
        for (mode, history, expected) in [
            (Mode::Passthrough, unknown, Desired::Federated),
            (Mode::Passthrough, History { has_identity: true, ..copied }, Desired::Minted),
            (Mode::Federate, History { may_have_minted: true, ..unknown }, Desired::Minted),
            (Mode::Passthrough, History { needs_consent: true, ..copied }, Desired::RootCopy),
            (
                Mode::Mint,
                History { has_identity: true, has_role_already: true, ..unknown },
                Desired::Federated,
            ),
            (Mode::Federate, copied, Desired::RootCopy),
            (Mode::Federate, History { needs_consent: true, ..copied }, Desired::Federated),
            (Mode::Mint, copied, Desired::Minted),
        ] {
            assert_eq!(until_federated(mode, history), expected, "{mode:?} {history:?}");
        }
    }

    #[test]
    fn the_probes_verdict_decides_only_where_nothing_is_recorded() {
        let (unknown, mint, copy) = (History::default(), Some(Verdict::Mint), Some(Verdict::Passthrough));
        let minted = History { has_identity: true, ..unknown };
        let copied = History { was_copied: true, ..unknown };
        let tenant = History { needs_consent: true, ..unknown };
        for (mode, verdict, history, expected) in [
            (Mode::Probe, &copy, tenant, None),
            (Mode::Probe, &copy, History { has_root_already: true, ..tenant }, Some(Desired::RootCopy)),
            (Mode::Probe, &mint, tenant, Some(Desired::Minted)),
            (Mode::Passthrough, &copy, tenant, Some(Desired::RootCopy)),
            (Mode::Probe, &mint, unknown, Some(Desired::Minted)),
            (Mode::Probe, &copy, unknown, Some(Desired::RootCopy)),
            (Mode::Probe, &None, unknown, None),
            (Mode::Probe, &mint, copied, Some(Desired::RootCopy)),
            (Mode::Probe, &copy, minted, Some(Desired::Minted)),
            (Mode::Probe, &copy, History { may_have_minted: true, ..unknown }, Some(Desired::Minted)),
            (Mode::Probe, &mint, History { has_root_already: true, ..minted }, Some(Desired::Minted)),
            (Mode::Mint, &mint, copied, Some(Desired::Minted)),
            (Mode::Passthrough, &copy, minted, Some(Desired::RootCopy)),
        ] {
            assert_eq!(
                desired(mode, verdict.as_ref(), history),
                expected,
                "{mode:?} {verdict:?} {history:?}"
            );
        }
    }
}
