//! Every annotation and label that Keyturn knows, and what to say of one that has no effect where it is.

use self::Place::{CloudCredential, Request, Root, Target, Template, Workload};
use crate::api::Meta;
use crate::text;
use crate::window::Window;

/// `true` lets a request take over a Secret or a cloud identity, and a root move the cluster to another account once.
pub const ADOPT: &str = "keyturn.dev/adopt";

const OURS: &str = "keyturn.dev";
const GO_OPERATORS: &str = "cloudcredential.openshift.io";
/// Anyone can put thousands of names on an object, and each finding becomes an Event.
const MOST_EXAMINED: usize = 100;
const MOST_FINDINGS: usize = 10;

/// The objects that people annotate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Place {
    #[strum(to_string = "a CredentialsRequest")]
    Request,
    #[strum(to_string = "CloudCredential cluster")]
    CloudCredential,
    #[strum(to_string = "the root Secret")]
    Root,
    #[strum(to_string = "a request's Secret")]
    Target,
    #[strum(to_string = "a workload")]
    Workload,
    #[strum(to_string = "a pod template")]
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// Whoever reads it reports a bad value.
    Text,
    Switch,
    /// On a workload, nothing else reads it until a restart is owed.
    Window,
}

/// The annotations that people set, and where each is read.
const SETTINGS: &[(&str, Form, &[Place])] = &[
    ("keyturn.dev/rotate", Form::Text, &[Request, Root]),
    ("keyturn.dev/revoke", Form::Text, &[Request]),
    ("keyturn.dev/reenable", Form::Text, &[Request, Root]),
    ("keyturn.dev/max-age", Form::Text, &[Request, CloudCredential, Root]),
    ("keyturn.dev/min-overlap", Form::Text, &[Request, CloudCredential, Root]),
    ("keyturn.dev/max-overlap", Form::Text, &[Request, CloudCredential, Root]),
    ("keyturn.dev/keep-disabled", Form::Text, &[Request, CloudCredential, Root]),
    ("keyturn.dev/mode", Form::Text, &[Request]),
    ("keyturn.dev/secret-labels", Form::Text, &[Request]),
    ("keyturn.dev/secret-annotations", Form::Text, &[Request]),
    ("keyturn.dev/secret-format", Form::Text, &[Request]),
    ("keyturn.dev/secret-template", Form::Text, &[Request]),
    (ADOPT, Form::Switch, &[Request, Target, Root]),
    ("keyturn.dev/verify", Form::Switch, &[Root]),
    ("keyturn.dev/paused", Form::Text, &[Request, CloudCredential, Root]),
    ("keyturn.dev/window", Form::Window, &[Request, CloudCredential, Root, Workload]),
    ("keyturn.dev/restart", Form::Switch, &[Workload]),
    ("keyturn.dev/restart-on", Form::Text, &[Workload]),
    ("keyturn.dev/reloads", Form::Switch, &[Workload, Template]),
    ("cloudcredential.openshift.io/upgradeable-to", Form::Text, &[CloudCredential]),
];

/// The labels that people set. Tools spread labels over whole folders, so these may be anywhere.
const LABELS: &[&str] = &["keyturn.dev/shard", "keyturn.dev/scrape"];

/// What Keyturn or the Go operator writes. Copies and restores carry these anywhere.
const STORED: &[&str] = &[
    "cloudcredential.openshift.io/aws-policy-last-applied",
    "cloudcredential.openshift.io/credentials-request",
    "cloudcredential.openshift.io/mode",
    "keyturn.dev/applied",
    "keyturn.dev/aws-tags",
    "keyturn.dev/claimed-by",
    "keyturn.dev/cluster",
    "keyturn.dev/consumers-since",
    "keyturn.dev/copied-cacert",
    "keyturn.dev/left-behind",
    "keyturn.dev/openstack-left-behind",
    "keyturn.dev/openstack-users",
    "keyturn.dev/request",
    "keyturn.dev/restarted-for",
    "keyturn.dev/restarter-state",
    "keyturn.dev/rotating",
    "keyturn.dev/rotation",
    "keyturn.dev/served",
    "keyturn.dev/shaped",
    "keyturn.dev/state",
    "keyturn.dev/unclaimed",
    "keyturn.dev/unusable",
    "keyturn.dev/upgradeable-to",
    "keyturn.dev/version",
    "keyturn.dev/written-as",
];

/// One sentence for each annotation or label that is meant for Keyturn and has no effect on this object.
pub fn unheeded(meta: &Meta, place: Place) -> Vec<String> {
    let annotations =
        candidates(meta.annotations()).filter_map(|(name, value)| of_annotation(name, value, place));
    let labels = candidates(meta.labels()).filter_map(|(name, _)| of_label(name, place));
    annotations.chain(labels).take(MOST_FINDINGS).collect()
}

/// The sentence for an annotation that is neither true nor false.
pub fn bad_switch(name: &str, value: &str) -> String {
    format!("Annotation {name} is {}, which is ignored: use \"true\" or \"false\"", text::quoted(value))
}

fn candidates<'a>(
    all: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    let may_be_ours = |name: &str| {
        let prefix = name.split('/').next().unwrap_or_default().to_ascii_lowercase();
        let is_close = || prefix.len().abs_diff(OURS.len()) <= 2 && strsim::osa_distance(&prefix, OURS) <= 2;
        prefix.starts_with("keyturn") || prefix == GO_OPERATORS || is_close()
    };
    all.into_iter()
        .filter(move |(name, _)| may_be_ours(name) && !STORED.contains(&name.as_str()))
        .take(MOST_EXAMINED)
}

fn setting(name: &str) -> Option<(Form, &'static [Place])> {
    SETTINGS.iter().find(|(known, ..)| *known == name).map(|(_, form, places)| (*form, *places))
}

fn either(places: &[Place]) -> String {
    places.iter().map(Place::to_string).collect::<Vec<_>>().join(" or ")
}

fn of_annotation(name: &str, value: &str, place: Place) -> Option<String> {
    match setting(name) {
        Some((_, places)) if !places.contains(&place) => {
            Some(format!("Annotation {name} has no effect on {place}: put it on {}", either(places)))
        }
        Some((Form::Window, _)) if place == Workload => {
            Window::parse(value).err().map(|error| format!("Annotation {name} holds restarts back: {error}"))
        }
        Some((form, _)) => {
            (form == Form::Switch && text::switch(value).is_none()).then(|| bad_switch(name, value))
        }
        None if LABELS.contains(&name) => Some(format!("Annotation {name} has no effect: make it a label")),
        None => unknown("Annotation", name, place),
    }
}

fn of_label(name: &str, place: Place) -> Option<String> {
    match setting(name) {
        Some((_, places)) => {
            Some(format!("Label {name} has no effect: make it an annotation of {}", either(places)))
        }
        None if LABELS.contains(&name) => None,
        None => unknown("Label", name, place),
    }
}

/// A name under another prefix may be someone else's, so it is reported only if it is close to one of ours.
fn unknown(what: &str, name: &str, place: Place) -> Option<String> {
    fn last_part(name: &str) -> &str {
        name.rsplit(['/', '.']).next().unwrap_or(name)
    }
    let known = || SETTINGS.iter().map(|(name, ..)| *name).chain(LABELS.iter().copied());
    let nearest = text::nearest(last_part(name), known().map(last_part));
    let hint = match known().find(|known| Some(last_part(known)) == nearest) {
        Some(meant) => match setting(meant).filter(|(_, places)| !places.contains(&place)) {
            Some((_, places)) => format!("did you mean {meant}, on {}?", either(places)),
            None => format!("did you mean {meant}?"),
        },
        None if name.split('/').next() == Some(OURS) => {
            let here = SETTINGS.iter().filter(|(.., places)| places.contains(&place)).map(|(name, ..)| *name);
            format!("the annotations of {place} are {}", text::some_of(here, SETTINGS.len()))
        }
        None => return None,
    };
    Some(format!("{what} {} is not known and has no effect; {hint}", text::bounded(name, 100)))
}

#[cfg(test)]
mod tests;
