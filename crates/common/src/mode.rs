//! The credentials mode that the admin chose.

use crate::api::config::CloudCredential;
use crate::api::{ConfigMap, Meta};

/// The ConfigMap, in the home namespace, whose key `disabled` is the older way to say Manual.
pub const LEGACY_CONFIG_MAP: &str = "cloud-credential-operator-config";
pub const LEGACY_KEY: &str = "disabled";
/// On the root Secret: `mint`, `passthrough` or `insufficient`.
pub const ROOT_ANNOTATION: &str = "cloudcredential.openshift.io/mode";
/// On the root Secret, beside the Go operator: why it could not serve a new request.
pub const ROOT_FAULT: &str = "keyturn.dev/unusable";
/// On a request: `mint` or `federate`.
pub const ANNOTATION: &str = "keyturn.dev/mode";
/// On CloudCredential: the version that the credentials are ready for.
pub const UPGRADEABLE_TO: &str = "cloudcredential.openshift.io/upgradeable-to";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Whatever the root credential is allowed to do.
    Probe,
    Mint,
    Passthrough,
    /// A role for each request. CloudCredential has no word for it.
    Federate,
    Manual,
}

impl Mode {
    /// The mode to work in, if this is the cluster's. Beside the Go operator, Manual is meant for that one alone.
    pub fn in_force(self, flag: Option<Self>, beside: bool) -> Self {
        if beside || self == Self::Probe { flag.unwrap_or(Self::Probe) } else { self }
    }
}

/// A value parser for `--credentials-mode`.
pub fn parse_flag(text: &str) -> Result<Mode, &'static str> {
    match text {
        "Mint" => Ok(Mode::Mint),
        "Passthrough" => Ok(Mode::Passthrough),
        "Federate" => Ok(Mode::Federate),
        _ => Err("use Mint, Passthrough or Federate"),
    }
}

/// The mode that a request's annotation asks for. That is never a copy of the root.
pub fn asked(request: &Meta) -> Result<Option<Mode>, String> {
    let text = request.annotation(ANNOTATION).unwrap_or_default();
    match text.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "mint" => Ok(Some(Mode::Mint)),
        "federate" => Ok(Some(Mode::Federate)),
        _ => Err(format!("annotation {ANNOTATION} is {}; use mint or federate", crate::text::quoted(text))),
    }
}

/// A request's own mode. Its annotation wins over all but Manual, if the platform has the mode that it asks for.
pub fn of_request(in_force: Mode, request: &Meta, has: impl Fn(Mode) -> bool) -> Result<Mode, String> {
    if in_force == Mode::Manual {
        return Ok(in_force);
    }
    Ok(asked(request)?.filter(|mode| has(*mode)).unwrap_or(in_force))
}

/// Whether the request asks for a role, on a platform that has them.
pub fn federates(in_force: Mode, request: &Meta) -> bool {
    of_request(in_force, request, |_| true) == Ok(Mode::Federate)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModeError {
    #[error("operator mode of {0} is invalid")]
    Invalid(String),
    #[error("legacy configmap disabled setting conflicts with operator config mode of {0}")]
    Mismatch(String),
    #[error("key disabled of ConfigMap {LEGACY_CONFIG_MAP} is {0:?}; it must be true or false")]
    BadSwitch(String),
}

/// A missing CloudCredential means [`Mode::Probe`].
pub fn resolve(settings: Option<&CloudCredential>, legacy: Option<&ConfigMap>) -> Result<Mode, ModeError> {
    let disabled = match legacy.and_then(|map| map.data.get(LEGACY_KEY)) {
        Some(text) => {
            crate::text::switch(text).ok_or_else(|| ModeError::BadSwitch(crate::text::bounded(text, 40)))?
        }
        None => false,
    };
    match (settings.map_or("", |settings| &settings.spec.credentials_mode), disabled) {
        ("Manual", _) | ("", true) => Ok(Mode::Manual),
        ("", false) => Ok(Mode::Probe),
        ("Mint", false) => Ok(Mode::Mint),
        ("Passthrough", false) => Ok(Mode::Passthrough),
        (mode @ ("Mint" | "Passthrough"), true) => Err(ModeError::Mismatch(mode.to_owned())),
        (mode, _) => Err(ModeError::Invalid(crate::text::bounded(mode, 40))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_counts_where_the_cluster_names_no_mode_and_beside_the_go_operator() {
        for (of_cluster, flag, beside, expected) in [
            (Mode::Probe, Some(Mode::Mint), false, Mode::Mint),
            (Mode::Passthrough, Some(Mode::Mint), false, Mode::Passthrough),
            (Mode::Manual, Some(Mode::Mint), false, Mode::Manual),
            (Mode::Manual, Some(Mode::Passthrough), true, Mode::Passthrough),
            (Mode::Manual, None, true, Mode::Probe),
        ] {
            assert_eq!(of_cluster.in_force(flag, beside), expected);
        }
        assert!(["Manual", "mint", ""].into_iter().all(|text| parse_flag(text).is_err()));
        assert_eq!(parse_flag("Federate"), Ok(Mode::Federate));
    }

    #[test]
    fn a_requests_annotation_wins_over_all_but_manual_and_never_asks_for_a_copy() {
        for (in_force, text, is_possible, expected) in [
            (Mode::Passthrough, "federate", true, Some(Mode::Federate)),
            (Mode::Federate, " Mint ", true, Some(Mode::Mint)),
            (Mode::Federate, "", true, Some(Mode::Federate)),
            (Mode::Mint, "federate", false, Some(Mode::Mint)),
            (Mode::Manual, "federate", true, Some(Mode::Manual)),
            (Mode::Mint, "passthrough", true, None),
        ] {
            let request = serde_json::json!({"annotations": {ANNOTATION: text}}).to_string();
            let request: Meta = serde_json::from_str(&request).unwrap();
            assert_eq!(of_request(in_force, &request, |_| is_possible).ok(), expected, "{text}");
        }
    }

    #[test]
    fn the_mode_follows_the_setting_and_the_legacy_switch() {
        let cases = [
            ("", "false", Ok(Mode::Probe)),
            ("", "T", Ok(Mode::Manual)),
            ("Mint", "0", Ok(Mode::Mint)),
            ("Passthrough", "true", Err(ModeError::Mismatch("Passthrough".into()))),
            ("Manual", "true", Ok(Mode::Manual)),
            ("mint", "false", Err(ModeError::Invalid("mint".into()))),
            ("Mint", "yes", Err(ModeError::BadSwitch("yes".into()))),
        ];
        for (mode, disabled, expected) in cases {
            let mut settings = CloudCredential::default();
            settings.spec.credentials_mode = mode.into();
            let legacy =
                ConfigMap { data: [("disabled".into(), disabled.into())].into(), ..Default::default() };
            assert_eq!(resolve(Some(&settings), Some(&legacy)), expected);
        }
        assert_eq!(resolve(None, None), Ok(Mode::Probe));
    }
}
