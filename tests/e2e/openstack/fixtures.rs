use anyhow::ensure;
pub use testbed::FAILURE;
use testbed::openstack::{ApplicationCredential, CLOUDS_YAML, auth_of, key_id};
use testbed::{
    CLUSTER_NAME, Cloud, Controller, Data, Evidence, OpenStack, REQUEST, condition, data, eventually,
};

pub type Rig = testbed::Rig<OpenStack>;

pub const ROOT: &str = "kube-system/openstack-credentials";

pub fn file(text: &str) -> Data {
    data([(CLOUDS_YAML, text)])
}

/// Waits until the request is in good health and its Secret holds exactly this.
pub async fn holds(rig: &Rig, request: &str, expected: &Data) {
    eventually(&format!("{request} holds the expected data"), || async {
        let found = rig.check_provisioned(request).await?;
        ensure!(found == *expected, "it holds {found:?}");
        let request = rig.get(REQUEST, request).await?;
        ensure!(condition(&request, FAILURE)["status"] != "True", "{}", request["status"]);
        Ok(())
    })
    .await;
}

pub async fn credentials_of(rig: &Rig, request: &str) -> Vec<ApplicationCredential> {
    let mut all = rig.cloud.credentials().await;
    all.retain(|found| found.name.starts_with(&format!("{CLUSTER_NAME}-{request}-")));
    all
}

/// Waits until the request's Secret works and holds its only credential, which passes `test`.
pub async fn minted(
    rig: &Rig,
    request: &str,
    test: impl Fn(&ApplicationCredential) -> bool,
) -> (Data, ApplicationCredential) {
    eventually(&format!("{request} has one working credential"), || async {
        let secret = rig.check_provisioned(request).await?;
        let mut found = credentials_of(rig, request).await;
        ensure!(found.len() == 1 && found[0].id == key_id(&secret)? && test(&found[0]), "{found:?}");
        rig.cloud.works(&secret).await?;
        Ok((secret, found.remove(0)))
    })
    .await
}

pub fn secret_of(login: &Data) -> String {
    let auth = auth_of(login).unwrap();
    auth["password"].as_str().or(auth["application_credential_secret"].as_str()).unwrap().to_owned()
}

pub async fn assert_never_shown(rig: &Rig, controller: &Controller, logins: &[&Data]) {
    let evidence = Evidence::default();
    logins.iter().for_each(|login| evidence.uses(login));
    evidence.look(rig).await;
    evidence.hear(controller).await;
    evidence.assert_nothing_leaked();
}
