//! What one pass over a request leaves for the next, for as long as this replica leads.

use std::time::Duration;

use keyturn_clouds::{Granted, Role};
use keyturn_common::Key;
use keyturn_common::api::MetadataOf;
use keyturn_common::backoff::jitter;
use keyturn_common::watch::Cache;
use keyturn_rules::secret::{Data, Secret};
use tokio::time::Instant;

use super::stuck_pods::StuckPods;
use super::view::View;
use crate::consumers::Interest;
use crate::lifecycle::memory::{KEY_LAG, Memory};
use crate::lifecycle::observed::Listing;

#[derive(Default)]
pub struct Carried {
    /// `None` until the request has been observed.
    pub memory: Option<Box<Memory>>,
    /// The account that the memory speaks of.
    pub account: Option<String>,
    pub checked: Option<Box<Checked>>,
    pub awaits_claim: bool,
    pub obstacle: Option<Obstacle>,
    pub interest: Option<Interest>,
    /// The watches of the consumers that are not fit for a role.
    pub _unfit: Option<Interest>,
    pub stuck_pods: StuckPods,
}

/// A watch of someone else's Secret that is in the way.
pub type Obstacle = (Key, Cache<MetadataOf<Secret>>);

/// The cloud was found in order, so a pass with the same inputs need not ask it.
pub struct Checked {
    inputs: String,
    pub until: Instant,
    listing: Option<Listing>,
    granted: Option<Granted>,
    /// The role that the Secret names, with its token form and the former namespaces that it trusts.
    role: Option<(Role, Data, Vec<String>)>,
}

impl Checked {
    /// As of this pass, or of the `earlier` one that it relied on.
    pub fn of(view: &View, earlier: Option<&Self>, every: Duration) -> Box<Self> {
        let (seen, listing) = (&view.seen, view.seen.learned.listing.clone());
        // No list proves that a key does not exist, not even an empty one, until it has had time to show.
        let is_in_doubt = seen.memory.expects_key(seen.now) || listing.iter().any(|it| it.was_behind);
        let until = match earlier.filter(|_| listing.iter().all(|it| it.is_remembered)) {
            Some(earlier) => earlier.until,
            None => Instant::now() + if is_in_doubt { every.min(KEY_LAG / 4) } else { jitter(every) },
        };
        let until = view.granted.iter().filter_map(|granted| granted.look_again_at).fold(until, Instant::min);
        let role =
            view.federation.granted.clone().zip(seen.role.granted.clone()).filter(|_| seen.is_federated());
        let role = role.map(|(role, formers)| (role, view.federation.form.clone(), formers));
        Box::new(Self { inputs: view.inputs(), until, listing, granted: view.granted.clone(), role })
    }

    /// Tells the view what was found, and returns whether that still holds.
    pub fn recall(&self, view: &mut View) -> bool {
        let holds = Instant::now() < self.until && self.inputs == view.inputs();
        if let Some(listing) = self.listing.clone().filter(|_| holds) {
            view.seen.learned.listing = Some(Listing { is_remembered: true, is_new: false, ..listing });
            (view.seen.learned.works, view.granted) = (Some(true), self.granted.clone());
        }
        if let Some((role, form, formers)) = self.role.clone().filter(|_| holds) {
            (view.federation.granted, view.seen.role.granted) = (Some(role), Some(formers));
            view.set_role_form(form);
        }
        holds
    }
}
