//! The consumers of a request's Secrets. Pods are listed and not watched, so memory does not follow the cluster's size.

use keyturn_clouds::failure::Result;
use keyturn_common::Key;
use keyturn_common::consumers::Survey;

use super::context::Context;

use crate::lifecycle::observed::Observed;
use crate::lifecycle::overlap::Pods;

pub async fn list(cx: &Context, seen: &Observed, fresh: bool) -> Result<Pods> {
    let client = &cx.shell.client;
    let survey = cx.survey.get("", |_| !fresh, async { Ok(Survey::take(client).await?) }).await?;
    if fresh && cx.objects.records.keys().len() <= 1 {
        cx.survey.forget("");
    }
    let of = async |secret: &Key| {
        survey.consumers(client, secret, cx.options.shared_namespaces.contains(&secret.namespace)).await
    };
    let mut pods = Pods { current: of(&seen.target).await?, former: Vec::new() };
    for at in seen.ledger.former_secrets() {
        // Once another request has served that Secret, new pods get that one's credential.
        let heirs = cx.objects.requests_for(at);
        let taken = heirs.iter().filter(|heir| heir.was_served()).find_map(|heir| heir.last_synced());
        pods.former.extend(of(at).await?.into_iter().filter(|pod| taken.is_none_or(|at| pod.created <= at)));
    }
    Ok(pods)
}
