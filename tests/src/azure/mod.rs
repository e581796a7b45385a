//! Azure: our own stand-in for Entra ID, Graph and Resource Manager, on one TLS port.
//!
//! Its operations are `Token`, `ListApplications`, `ListServicePrincipals`, `DeleteApplication`,
//! `ListRoleAssignments` and `DeleteRoleAssignment`. A call's detail is its path.

mod directory;
mod entra;
mod tenant;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use axum::Router;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::entra::{Form, Refusal};
pub use self::tenant::{Application, Federation, SecretState};
use self::tenant::{Assignment, Audiences, Tenant, guid};
use crate::{Ca, Call, Cloud, Data, Dialect, Faults, Identity, Issuer, Server, data};

pub(crate) const TOKEN_PREFIX: &str = "entra-token-";
/// The audience that Resource Manager has on the stand-in's Azure Stack.
pub const STACK_AUDIENCE: &str = "https://management.stack.test/4f1d";

pub struct Azure {
    tenant: Arc<Mutex<Tenant>>,
    server: Server,
    faults: Faults,
    ca: Ca,
}

fn audiences(cloud_name: &str) -> Audiences {
    let (management, graph) = match cloud_name {
        "AzurePublicCloud" => ("https://management.core.windows.net", "https://graph.microsoft.com"),
        "AzureUSGovernmentCloud" => {
            ("https://management.core.usgovcloudapi.net", "https://graph.microsoft.us")
        }
        "AzureChinaCloud" => {
            ("https://management.core.chinacloudapi.cn", "https://microsoftgraph.chinacloudapi.cn")
        }
        "AzureStackCloud" => (STACK_AUDIENCE, "https://graph.microsoft.com"),
        other => panic!("there is no cloud {other}"),
    };
    Audiences { management, graph }
}

impl Azure {
    /// A tenant of the public cloud.
    pub async fn start() -> Self {
        let tenant = Arc::new(Mutex::new(Tenant {
            id: guid(),
            subscription: guid(),
            audiences: audiences("AzurePublicCloud"),
            applications: Vec::new(),
            assignments: Vec::new(),
            issuers: Vec::new(),
            tokens: Default::default(),
        }));
        let (faults, ca, state) = (Faults::default(), Ca::generate(), tenant.clone());
        let router = Router::new().fallback(move |request: Parts, body: Bytes| async move {
            handle(&mut state.lock(), &request, &body)
        });
        let server = Server::https(faults.wrap(router, Rest), &ca).await;
        Self { tenant, server, faults, ca }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// From now on it issues tokens for that cloud's resources only.
    pub fn move_to(&self, cloud_name: &str) {
        self.tenant.lock().audiences = audiences(cloud_name);
    }

    /// An application with a secret, a service principal and this many role assignments.
    pub fn create_application(&self, name: &str, assignments: usize) -> Application {
        let application = Application {
            object_id: guid(),
            client_id: guid(),
            principal_id: guid(),
            name: name.to_owned(),
            // With the characters that a form has to escape.
            secret: format!("x8Q~{}+&=%", guid()),
            ..Default::default()
        };
        let mut tenant = self.tenant.lock();
        for group in 0..assignments {
            let scope = format!("/subscriptions/{}/resourceGroups/group-{group}", tenant.subscription);
            let id = format!("{scope}/providers/Microsoft.Authorization/roleAssignments/{}", guid());
            tenant.assignments.push(Assignment { id, principal_id: application.principal_id.clone() });
        }
        tenant.applications.push(application.clone());
        application
    }

    pub fn application(&self, client_id: &str) -> Option<Application> {
        self.tenant.lock().application(client_id).cloned()
    }

    pub fn edit(&self, client_id: &str, edit: impl FnOnce(&mut Application)) {
        let mut tenant = self.tenant.lock();
        edit(tenant.applications.iter_mut().find(|it| it.client_id == client_id).expect("an application"));
    }

    /// How many role assignments its principal has. They outlive the application.
    pub fn assignments(&self, application: &Application) -> usize {
        let tenant = self.tenant.lock();
        tenant.assignments.iter().filter(|found| found.principal_id == application.principal_id).count()
    }

    /// Lets Entra fetch this issuer's signing keys.
    pub fn discover(&self, issuer: &Issuer) {
        self.tenant.lock().issuers.push(issuer.clone());
    }

    /// The seven keys of a Secret that holds this application's credential.
    pub fn credential(&self, application: &Application) -> Data {
        let tenant = self.tenant.lock();
        data([
            ("azure_client_id", application.client_id.as_str()),
            ("azure_client_secret", &application.secret),
            ("azure_tenant_id", &tenant.id),
            ("azure_subscription_id", &tenant.subscription),
            ("azure_region", "westeurope"),
            ("azure_resourcegroup", "testbed-rg"),
            ("azure_resource_prefix", "testbed"),
        ])
    }

    /// A `providerSpec` that names this application for workload identity.
    pub fn token_spec(&self, application: &Application) -> Value {
        let (mut spec, tenant) = (self.provider_spec(), self.tenant.lock());
        spec["azureClientID"] = json!(application.client_id);
        spec["azureTenantID"] = json!(tenant.id);
        spec["azureSubscriptionID"] = json!(tenant.subscription);
        spec["azureRegion"] = json!("westeurope");
        spec
    }
}

fn form(text: &[u8]) -> Form {
    url::form_urlencoded::parse(text).into_owned().collect()
}

fn reply(status: StatusCode, body: Value) -> Response {
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

fn handle(tenant: &mut Tenant, request: &Parts, body: &Bytes) -> Response {
    let path = request.uri.path().trim_start_matches('/');
    // AD FS has one tenant, and no version in its path.
    let adfs = (path == "adfs/oauth2/token").then(|| tenant.id.clone());
    let tenant_id = path.strip_suffix("/oauth2/v2.0/token").or(adfs.as_deref());
    match (tenant_id, path.strip_prefix("v1.0/")) {
        (Some(id), _) if request.method == Method::POST => {
            entra::token(tenant, id, &form(body)).into_response()
        }
        (_, Some(path)) => directory::graph(tenant, request, path),
        _ => directory::management(tenant, request),
    }
}

struct Rest;

impl Dialect for Rest {
    fn describe(&self, request: &Parts, body: &Bytes) -> Call {
        let (path, write) = (request.uri.path(), request.method == Method::DELETE);
        let op = match (path.rsplit('/').next().unwrap_or_default(), write) {
            ("token", _) => "Token",
            ("applications", _) => "ListApplications",
            ("servicePrincipals", _) => "ListServicePrincipals",
            ("roleAssignments", _) => "ListRoleAssignments",
            (_, true) if path.contains("/roleAssignments/") => "DeleteRoleAssignment",
            (_, true) => "DeleteApplication",
            _ => "Unknown",
        };
        let caller = form(body).remove("client_id").unwrap_or_default();
        Call { op: op.into(), target: caller.clone(), caller, write, detail: path.into(), ..Call::default() }
    }

    /// A `code` that is a number is one of Entra's.
    fn error(&self, status: StatusCode, code: &str) -> Response {
        match (code.parse(), code) {
            (Ok(code), _) => Refusal(code, "A fault injected by the test.".into()).into_response(),
            (_, "") => {
                directory::error(status, &status.canonical_reason().unwrap_or_default().replace(' ', ""))
            }
            _ => directory::error(status, code),
        }
    }
}

#[async_trait]
impl Cloud for Azure {
    fn platform(&self) -> &'static str {
        "Azure"
    }

    fn root_secret(&self) -> &'static str {
        "kube-system/azure-credentials"
    }

    async fn new_root(&self) -> Data {
        let root = self.create_application("root", 0);
        self.edit(&root.client_id, |root| (root.is_root, root.is_admin) = (true, true));
        self.credential(&root)
    }

    async fn refused_root(&self) -> Data {
        let root = self.new_root().await;
        self.edit(&root["azure_client_id"], |root| root.secret = guid());
        root
    }

    fn provider_spec(&self) -> Value {
        json!({
            "apiVersion": "cloudcredential.openshift.io/v1",
            "kind": "AzureProviderSpec",
            "permissions": ["Microsoft.Compute/virtualMachines/read"],
        })
    }

    fn platform_status(&self) -> Value {
        json!({"type": "Azure", "azure": {"cloudName": "AzurePublicCloud", "resourceGroupName": "testbed-rg"}})
    }

    fn env(&self) -> Vec<(String, String)> {
        ["LOGIN", "GRAPH", "MANAGEMENT"]
            .map(|name| (format!("KEYTURN_AZURE_{name}_URL"), self.server.url()))
            .into()
    }

    fn ca_pem(&self) -> String {
        self.ca.pem()
    }

    async fn works(&self, secret: &Data) -> Result<()> {
        let value = |key: &str| secret.get(key).with_context(|| format!("there is no key {key}"));
        let form = data([
            ("client_id", value("azure_client_id")?),
            ("client_secret", value("azure_client_secret")?),
        ]);
        let tenant = self.tenant.lock();
        let found = entra::authenticate(&tenant, value("azure_tenant_id")?, &form);
        found.map(drop).map_err(|Refusal(code, text)| anyhow!("AADSTS{code}: {text}"))
    }

    async fn identities(&self) -> Vec<Identity> {
        let tenant = self.tenant.lock();
        let others = tenant.applications.iter().filter(|found| !found.is_root);
        let mut found: Vec<_> =
            others.map(|it| Identity { name: it.name.clone(), keys: vec![it.client_id.clone()] }).collect();
        found.sort();
        found
    }

    fn faults(&self) -> &Faults {
        &self.faults
    }
}
