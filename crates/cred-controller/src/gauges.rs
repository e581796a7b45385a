//! Gauges about requests, keys and the root, computed at each scrape.
//!
//! Only the unsharded leader has them, and it counts every shard's requests, so a sum counts nothing twice.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_common::api::request::{CredentialsRequest, condition};
use keyturn_common::homes::Homes;
use keyturn_common::metrics::{self, IntGaugeVec, NO_LABELS, Refresher};
use keyturn_common::mode::{Mode, ROOT_ANNOTATION};
use keyturn_common::platform::Provider;
use keyturn_common::{Key, duration};
use keyturn_rules::phases::NEED_A_PERSON;
use keyturn_rules::policy::Policy;
use keyturn_rules::ruling::age_limit;
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::state::State;

use crate::objects::Objects;
use crate::request::{self, Context};
use crate::root::Roots;
use crate::root_rotation;
use crate::setup::Setup;

struct Gauges {
    requests: IntGaugeVec,
    conditions: IntGaugeVec,
    mode: IntGaugeVec,
    root_valid: IntGaugeVec,
    unclaimed: IntGaugeVec,
    key_age: IntGaugeVec,
    overdue: IntGaugeVec,
    rotating: IntGaugeVec,
    stuck: IntGaugeVec,
    federated: IntGaugeVec,
}

pub fn register(cx: &Context) -> Refresher {
    request::declare_metrics();
    let gauge = metrics::gauge;
    let gauges = Gauges {
        requests: gauge("cco_credentials_requests", "Requests by cloud.", &["cloud_type"]),
        conditions: gauge(
            "cco_credentials_requests_conditions",
            "Requests on which the condition is True.",
            &["condition"],
        ),
        mode: gauge("cco_credentials_mode", "1 for the mode in force.", &["mode"]),
        root_valid: gauge(
            "keyturn_root_valid",
            "0 if the root is malformed, refused or held back, 1 if it is in use, else absent.",
            &[],
        ),
        unclaimed: gauge(
            "keyturn_unclaimed_identities",
            "Identities of this cluster that belong to no request.",
            &[],
        ),
        key_age: gauge("keyturn_key_age_seconds", "Age of the oldest published minted key.", &[]),
        overdue: gauge("keyturn_overdue_keys", "Published keys that are older than their max-age.", &[]),
        rotating: gauge("keyturn_rotations_in_progress", "Requests whose condition Rotating is True.", &[]),
        stuck: gauge("keyturn_stuck_rotations", "Rotations that need a person.", &["reason"]),
        federated: gauge(
            "keyturn_federated_requests",
            "Requests that have a role, or wait for one.",
            &["state"],
        ),
    };
    let Context { shell, objects, setup, roots, options, .. } = cx;
    let (gate, objects, setup, roots) = (shell.gate.clone(), objects.clone(), setup.clone(), roots.clone());
    let (is_main, home, beside) = (options.shard.is_none(), shell.namespace.clone(), shell.beside);
    metrics::on_scrape(move || {
        gauges.clear();
        // While the Go operator serves the requests, it reports on them too.
        if is_main && gate.is_open() && setup.borrow().settings.yielding.is_none() {
            let setup = setup.borrow().clone();
            let requests = objects.requests.values();
            gauges.count_requests(&requests, &setup);
            gauges.count_roles(&requests);
            gauges.count_keys(&requests, &setup, &objects, Homes::new(&home, beside));
            gauges.describe_root(&setup, &objects, &roots);
        }
    })
}

impl Gauges {
    fn clear(&self) {
        let Self {
            requests,
            conditions,
            mode,
            root_valid,
            unclaimed,
            key_age,
            overdue,
            rotating,
            stuck,
            federated,
        } = self;
        [requests, conditions, mode, root_valid, unclaimed, key_age, overdue, rotating, stuck, federated]
            .into_iter()
            .for_each(IntGaugeVec::reset);
    }

    fn count_requests(&self, requests: &[Arc<CredentialsRequest>], setup: &Setup) {
        for kind in condition::FAILURES.into_iter().chain([condition::STALE]) {
            self.conditions.with_label_values(&[kind]);
        }
        for reason in NEED_A_PERSON.into_iter().chain(["Failing"]) {
            self.stuck.with_label_values(&[reason]);
        }
        let (rotating, serves) =
            (self.rotating.with_label_values(NO_LABELS), !setup.is_manual() || setup.uses_tokens());
        for request in requests {
            let provider = request.provider_kind().and_then(|kind| Provider::of_spec_kind(&kind));
            self.requests
                .with_label_values(&[provider.map_or("unknown", Provider::name).to_lowercase()])
                .inc();
            for found in request.true_conditions() {
                let kind = found.kind.as_str();
                let usual = condition::FAILURES.contains(&kind)
                    || [condition::IGNORED, condition::ORPHANED, condition::STATIC].contains(&kind);
                if (serves && usual) || (setup.is_manual() && kind == condition::STALE) {
                    self.conditions.with_label_values(&[kind]).inc();
                } else if serves && kind == condition::ROTATING {
                    rotating.inc();
                    let stuck = NEED_A_PERSON.into_iter().find(|phase| *phase == found.reason);
                    if let Some(reason) = stuck.or(request.failures().next().map(|_| "Failing")) {
                        self.stuck.with_label_values(&[reason]).inc();
                    }
                }
            }
        }
    }

    fn count_roles(&self, requests: &[Arc<CredentialsRequest>]) {
        let [federated, unfit, waiting] =
            ["federated", "unfit", "waiting"].map(|state| self.federated.with_label_values(&[state]));
        for status in requests.iter().filter_map(|request| request.status.as_ref()) {
            let ready = status.conditions.iter().find(|found| found.kind == condition::READY);
            match ready.map_or("", |ready| ready.reason.as_str()) {
                condition::CONSUMERS_UNFIT => unfit.inc(),
                condition::ROLE_PROPAGATING | condition::ROLE_UNAVAILABLE => waiting.inc(),
                _ if status.mode.as_deref() == Some("federate") => federated.inc(),
                _ => {}
            }
        }
    }

    fn count_keys(
        &self,
        requests: &[Arc<CredentialsRequest>],
        setup: &Setup,
        objects: &Objects,
        homes: Homes<'_>,
    ) {
        let (overdue, now) = (self.overdue.with_label_values(NO_LABELS), Timestamp::now());
        let policies = objects.policies.values();
        for request in requests {
            let secret = objects
                .secrets
                .get(&request.target())
                .filter(|secret| secret.owner() == Some(request.metadata.key()));
            let Some(state) = secret.as_deref().and_then(State::of).filter(|state| !state.key.is_empty())
            else {
                continue;
            };
            let (age, oldest) =
                (duration::until(now, state.created), self.key_age.with_label_values(NO_LABELS));
            oldest.set(oldest.get().max(age.as_secs() as i64));
            let namespace = request.metadata.namespace();
            let tenant =
                objects.namespaces.get(&Key::new("", namespace)).filter(|_| !homes.contains(namespace));
            let limit = tenant.and_then(|tenant| age_limit(&policies, &tenant.labels));
            let (policy, _) = Policy::within(&request.metadata, &setup.settings.defaults, limit);
            let max_age = policy.and_then(|policy| policy.max_age);
            if !setup.is_manual() && max_age.is_some_and(|max_age| age > max_age) {
                overdue.inc();
            }
        }
    }

    fn describe_root(&self, setup: &Setup, objects: &Objects, roots: &Roots) {
        let tokens = setup.cloud.as_ref().and_then(|cloud| cloud.platform.tokens());
        let has_token =
            |secret: &Arc<Secret>| tokens.is_some_and(|tokens| tokens.is_token_form(&secret.data));
        let root = setup.cloud.as_ref().and_then(|cloud| cloud.root.only().ok());
        let mode = match root
            .as_ref()
            .map(|root| root.as_ref().map(|root| root.metadata.annotation(ROOT_ANNOTATION)))
        {
            // Hand-made Secrets are not in the cache, so the issuer speaks for them.
            _ if setup.uses_tokens()
                || (setup.is_manual() && objects.secrets.values().iter().any(has_token)) =>
            {
                "manualpodidentity"
            }
            _ if setup.is_manual() => "manual",
            Some(None) => "credsremoved",
            Some(Some(Some("mint"))) if setup.settings.mode == Ok(Mode::Federate) => "federate",
            Some(Some(Some("mint"))) => "mint",
            Some(Some(Some("passthrough"))) => "passthrough",
            Some(Some(Some("insufficient"))) => "degraded",
            _ => "unknown",
        };
        self.mode.with_label_values(&[mode]).set(1);
        if let Some(root) = root.iter().flatten().find(|_| !setup.is_manual()) {
            if root_rotation::needs_a_person(&root.metadata) {
                self.stuck.with_label_values(&["RootRotation"]).inc();
            }
            if roots.overdue_from().is_some_and(|at| at < Timestamp::now()) {
                self.overdue.with_label_values(NO_LABELS).inc();
            }
        }
        if let Some(count) = roots.unclaimed() {
            self.unclaimed.with_label_values(NO_LABELS).set(count as i64);
        }
        let valid = match roots
            .standing(setup)
            .filter(|_| !setup.is_manual())
            .map(|standing| standing.map_err(|failure| failure.cause))
        {
            Some(Ok(_)) => 1,
            Some(Err(cause)) if cause.is_bad_root() => 0,
            _ => return,
        };
        self.root_valid.with_label_values(NO_LABELS).set(valid);
    }
}
