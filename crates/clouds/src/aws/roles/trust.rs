//! A role's trust policy: exactly the request's ServiceAccounts, with exactly one audience.

use std::collections::BTreeSet;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::{key, text};
use keyturn_rules::failure::{Cause, Result};
use serde_json::{Value, json};

use crate::aws::document::items;
use crate::traits::Trust;

const SUBJECT: &str = "system:serviceaccount:";

/// A name that Kubernetes allows has no character that means something in a policy.
pub fn check_accounts(request: &CredentialsRequest) -> Result<()> {
    let names = &request.spec.service_account_names;
    if names.is_empty() {
        return Err(Cause::Invalid.because(
            "a role needs spec.serviceAccountNames; list the ServiceAccounts of the pods that use the Secret",
        ));
    }
    match names.iter().find(|name| !key::is_subdomain(name)) {
        Some(name) => Err(Cause::Invalid.because(format!(
            "spec.serviceAccountNames has the invalid name {}; give each ServiceAccount's own name, with no \
             namespace and no wildcard",
            text::quoted(name)
        ))),
        None => Ok(()),
    }
}

/// `present` is the policy that the role has, or null.
pub fn document(request: &CredentialsRequest, trust: Trust<'_>, present: &Value) -> Result<Value> {
    check_accounts(request)?;
    // IAM would read `${` as the start of a variable. A `*` is plain text to StringEquals.
    if trust.audience.is_empty() || trust.audience.contains("${") {
        return Err(Cause::Blocked.because("--token-audience must not be empty or contain ${"));
    }
    let namespace = request.target().namespace;
    if !key::is_label(&namespace) {
        return Err(Cause::Invalid.because(format!("{} cannot name a namespace", text::quoted(&namespace))));
    }
    let names = request.spec.service_account_names.iter();
    let mut subjects: BTreeSet<String> = names.map(|name| format!("{SUBJECT}{namespace}:{name}")).collect();
    let is_kept = |subject: &&str| {
        let account = subject.strip_prefix(SUBJECT).and_then(|rest| rest.split_once(':'));
        account.is_some_and(|(of, name)| {
            of != namespace && trust.former_namespaces.iter().any(|it| it == of) && key::is_subdomain(name)
        })
    };
    subjects.extend(subjects_in(present).into_iter().filter(is_kept).map(str::to_owned));
    // All conditions of a statement must hold, and their keys name the issuer. So each issuer needs its own.
    let statement = |provider: &String| {
        let (_, issuer) = provider.split_once(":oidc-provider/")?;
        let (audience, subject) = (format!("{issuer}:aud"), format!("{issuer}:sub"));
        Some(json!({
            "Effect": "Allow",
            "Principal": {"Federated": provider},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {audience: trust.audience, subject: subjects}},
        }))
    };
    match trust.providers.iter().map(statement).collect::<Option<Vec<Value>>>() {
        Some(all) if !all.is_empty() => Ok(json!({"Version": "2012-10-17", "Statement": all})),
        _ => Err(Cause::Blocked.because("the cluster's issuer has no IAM OIDC provider for a role to trust")),
    }
}

/// Whether the policy lets in some token of one of these providers.
pub fn accepts_any(policy: &Value, providers: &[String]) -> bool {
    let mut named = allowing(policy).flat_map(|statement| items(&statement["Principal"]["Federated"]));
    named.any(|name| providers.iter().any(|provider| name.as_str() == Some(provider.as_str())))
}

fn subjects_in(policy: &Value) -> Vec<&str> {
    let conditions =
        allowing(policy).filter_map(|statement| statement["Condition"]["StringEquals"].as_object());
    let lists = conditions.flatten().filter(|(key, _)| key.ends_with(":sub"));
    lists.flat_map(|(_, list)| items(list)).filter_map(Value::as_str).collect()
}

fn allowing(policy: &Value) -> impl Iterator<Item = &Value> {
    items(&policy["Statement"]).iter().filter(|statement| statement["Effect"] == "Allow")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::request;

    const PROVIDER: &str = "arn:aws:iam::1:oidc-provider/new.test/id";

    fn policy(accounts: &[&str], providers: &[&str], audience: &str, formers: &[&str]) -> Result<Value> {
        let owned = |list: &[&str]| Vec::from_iter(list.iter().map(|it| it.to_string()));
        let mut request = request("team", "app");
        request.spec.service_account_names = owned(accounts);
        let (providers, formers) = (owned(providers), owned(formers));
        let subjects = ["old:job", "other:web", "team:gone"].map(|it| format!("{SUBJECT}{it}"));
        let present =
            json!({"Statement": [{"Effect": "Allow", "Condition": {"StringEquals": {"x:sub": subjects}}}]});
        document(&request, Trust { providers: &providers, audience, former_namespaces: &formers }, &present)
    }

    #[test]
    fn each_issuer_is_trusted_for_the_listed_subjects_and_those_that_a_former_namespace_had() {
        let former = "arn:aws:iam::1:oidc-provider/old.test";
        let made = policy(&["web", "web"], &[PROVIDER, former], "sts", &["old", "never", "team"]).unwrap();
        let subjects = json!(["system:serviceaccount:old:job", "system:serviceaccount:team:web"]);
        let conditions = [0_usize, 1].map(|index| made["Statement"][index]["Condition"].clone());
        let expected = [
            json!({"StringEquals": {"new.test/id:aud": "sts", "new.test/id:sub": subjects}}),
            json!({"StringEquals": {"old.test:aud": "sts", "old.test:sub": subjects}}),
        ];
        assert_eq!(conditions, expected);
        assert!(
            accepts_any(&made, &[former.to_owned()]) && !accepts_any(&made, &[format!("{former}/other")])
        );
    }

    #[test]
    fn text_that_could_widen_the_trust_is_refused() {
        for name in ["*", "${aws:username}", "other:web", "team/web", " web", ""] {
            let failure = policy(&["web", name], &[PROVIDER], "sts", &[]).unwrap_err();
            assert!(failure.cause == Cause::Invalid && failure.message.contains("invalid name"), "{failure}");
        }
        assert!(policy(&[], &[PROVIDER], "sts", &[]).is_err());
        assert!(policy(&["web"], &[], "sts", &[]).is_err());
        assert!(policy(&["web"], &[PROVIDER], "${aws:userid}", &[]).is_err());
    }
}
