//! Asks the policy simulator what a root may do. Never used when the mode is explicit.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_iam::types::{ContextEntry, ContextKeyTypeEnum, PolicyEvaluationDecisionType};
use keyturn_common::text;
use keyturn_rules::aws::spec::Spec;
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};

use super::context::{Caller, Iam};
use super::send::send;
use crate::traits::Verdict;

const MINT: &[(&str, &str)] = &[(
    "iam",
    "CreateAccessKey CreateUser DeleteAccessKey DeleteUser DeleteUserPolicy GetUser GetUserPolicy ListAccessKeys \
     PutUserPolicy TagUser SimulatePrincipalPolicy",
)];
const PASSTHROUGH: &[(&str, &str)] = &[
    ("iam", "GetUser GetUserPolicy ListAccessKeys SimulatePrincipalPolicy"),
    (
        "elasticloadbalancing",
        "DescribeLoadBalancers DescribeTargetGroups RegisterInstancesWithLoadBalancer RegisterTargets",
    ),
    ("route53", "ListHostedZones ChangeResourceRecordSets"),
    ("tag", "GetResources"),
    (
        "s3",
        "CreateBucket DeleteBucket PutBucketTagging GetBucketTagging PutEncryptionConfiguration \
         GetEncryptionConfiguration PutLifecycleConfiguration GetLifecycleConfiguration GetBucketLocation ListBucket \
         GetObject PutObject DeleteObject ListBucketMultipartUploads AbortMultipartUpload",
    ),
    (
        "ec2",
        "DescribeImages DescribeVpcs DescribeSubnets DescribeAvailabilityZones DescribeSecurityGroups \
         DescribeInstances RunInstances TerminateInstances",
    ),
];
const REMEDY: &str = "if the policy simulator is wrong, set credentialsMode on OpenShift, or --credentials-mode, to skip this check";

fn actions(table: &[(&str, &str)]) -> Vec<String> {
    table
        .iter()
        .flat_map(|(service, names)| names.split(' ').map(move |name| format!("{service}:{name}")))
        .collect()
}

pub async fn verdict(
    iam: &Iam,
    caller: impl Future<Output = Result<Arc<Caller>>>,
    is_role: bool,
    region: &str,
) -> Result<Verdict> {
    let ask = async {
        let root = caller.await?;
        let for_mint = denied(iam, &root, actions(MINT), &[], "").await?;
        if for_mint.is_empty() {
            return Ok(Verdict::Mint);
        }
        if is_role {
            let lack = text::some_of(for_mint, 11);
            return Ok(Verdict::Insufficient(format!(
                "minting lacks {lack}, and a role is never copied; to make roles and no users, set \
                 --credentials-mode to Federate; {REMEDY}"
            )));
        }
        let for_passthrough = denied(iam, &root, actions(PASSTHROUGH), &[], region).await?;
        if for_passthrough.is_empty() {
            return Ok(Verdict::Passthrough);
        }
        let (mint, passthrough) = (text::some_of(for_mint, 11), text::some_of(for_passthrough, 10));
        Ok(Verdict::Insufficient(format!("minting lacks {mint}; passthrough lacks {passthrough}; {REMEDY}")))
    };
    ask.await.or_else(|failure: Failure| match failure.cause {
        Cause::Denied => Ok(Verdict::Insufficient(format!("{failure}; {REMEDY}"))),
        _ => Err(failure),
    })
}

/// Simulates each statement that allows something, on its own resources.
pub async fn check_request(iam: &Iam, root: &Caller, spec: &Spec, region: &str) -> Result<()> {
    let mut lacking = BTreeSet::new();
    // What a condition allows depends on values that only a real call has.
    let plain = spec.statements.iter().filter(|entry| entry.effect == "Allow" && entry.condition.is_empty());
    for entry in plain.filter(|entry| !entry.action.is_empty()) {
        // The simulator rejects some valid statements, such as actions that take different kinds of resource.
        let answer = denied(iam, root, entry.action.clone(), entry.resource.all(), region)
            .await
            .unless(Cause::Invalid)?;
        lacking.extend(answer.unwrap_or_default());
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let lacking = text::some_of(lacking, 15);
    Err(Cause::Denied.because(format!("root creds are not sufficient: they lack {lacking}; {REMEDY}")))
}

async fn denied(
    iam: &Iam,
    root: &Caller,
    actions: Vec<String>,
    resources: &[String],
    region: &str,
) -> Result<BTreeSet<String>> {
    let mut denied = BTreeSet::new();
    // The account's root user can do everything, and cannot be simulated.
    if root.is_account_root {
        return Ok(denied);
    }
    let mut ask =
        iam.client.simulate_principal_policy().policy_source_arn(&root.arn).set_action_names(Some(actions));
    // The simulator's default is `*`, which covers the rest of a list too.
    if !resources.is_empty() && !resources.iter().any(|resource| matches!(resource.as_str(), "*" | "")) {
        ask = ask.set_resource_arns(Some(resources.to_vec()));
    }
    if !region.is_empty() {
        let entry =
            ContextEntry::builder().context_key_name("aws:RequestedRegion").context_key_values(region);
        ask = ask.context_entries(entry.context_key_type(ContextKeyTypeEnum::String).build());
    }
    loop {
        let page = send!(iam.calls, "iam:SimulatePrincipalPolicy", ask.clone())?;
        let results = page.evaluation_results().iter();
        let refused = results.filter(|result| result.eval_decision != PolicyEvaluationDecisionType::Allowed);
        denied.extend(refused.map(|result| result.eval_action_name.clone()));
        match page.marker.filter(|_| page.is_truncated) {
            Some(marker) => ask = ask.marker(marker),
            None => return Ok(denied),
        }
    }
}
