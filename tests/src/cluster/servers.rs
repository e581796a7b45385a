//! The control plane's processes, with flags that make them cheap to start.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use http::Method;

use super::{Cluster, HOME, audit};
use crate::{Process, http_client, paths};

const CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,garbagecollector,serviceaccount,disruption,namespace,root-ca-cert-publisher";

impl Cluster {
    pub(super) fn write_configuration(&self) {
        let certificate = self.ca().issue(&[]);
        let admin = self.admin_token();
        self.write_file("ca.crt", &self.ca().pem());
        self.write_file("server.crt", &certificate.cert);
        self.write_file("server.key", &certificate.key);
        self.write_file("audit-policy.json", &audit::policy().to_string());
        self.write_file(
            "tokens.csv",
            &format!(
                "{admin},admin,1,system:masters\n{admin}-manager,system:kube-controller-manager,2,system:masters\n"
            ),
        );
        self.write_file("kubeconfig", &self.kubeconfig_text(&self.url(), admin));
        self.write_file(
            "manager.kubeconfig",
            &self.kubeconfig_text(&self.url(), &format!("{admin}-manager")),
        );
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Process::command(paths::tool("kube", program));
        // Collecting garbage less often saves much of the CPU time of a start.
        command.current_dir(self.dir()).env("GOGC", "500");
        command
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::spawn(name, command, self.dir().join(format!("{name}.log"))).with_tail(5)
    }

    pub(super) async fn start_etcd(&self) {
        let url = format!("http://{}", self.0.etcd_port.addr());
        let peer = format!("http://{}", self.0.etcd_peer_port.addr());
        let mut command = self.command("etcd");
        command.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--logger=zap",
            "--log-level=warn",
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
            // A lone member has only itself to elect, and need not wait long to do so.
            "--heartbeat-interval=50",
            "--election-timeout=250",
        ]);
        let etcd = self.spawn("etcd", &mut command);
        let http = http_client();
        etcd.until("is healthy", || async {
            http.get(format!("{url}/health"))
                .timeout(Duration::from_secs(10))
                .send()
                .await?
                .error_for_status()?;
            Ok(())
        })
        .await;
        self.0.others.lock().push(etcd);
    }

    /// Starts the API server after [`Self::stop_api_server`], on the same port.
    pub async fn start_api_server(&self) {
        let mut command = self.command("kube-apiserver");
        command.args([
            &format!("--etcd-servers=http://{}", self.0.etcd_port.addr()),
            &format!("--secure-port={}", self.port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--cert-dir=.",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            "--runtime-config=resource.k8s.io/v1=false,autoscaling/v1=false,autoscaling/v2=false,\
             certificates.k8s.io/v1=false,flowcontrol.apiserver.k8s.io/v1=false",
        ]);
        if !self.0.options.controller_manager {
            // Nothing would create the `default` ServiceAccount that a Pod needs.
            command.arg("--disable-admission-plugins=ServiceAccount");
        }
        command.args(self.signing_flags()).args(&self.0.options.api_server_args);
        // It exits if its start-up hooks take half a minute, as they can on an overloaded machine.
        for last_try in [false, false, true] {
            let server = Arc::new(self.spawn("kube-apiserver", &mut command));
            let ready = crate::within(crate::PATIENCE * 2, || async {
                if server.exited().is_none() {
                    self.call(Method::GET, "/readyz", None).await?;
                    self.get("Namespace", "kube-system").await?;
                    self.get("Namespace", "default").await?;
                }
                Ok(())
            });
            ready.await.expect("the API server gets ready");
            if server.exited().is_none() {
                *self.0.api_server.lock() = Some(server);
                return;
            }
            assert!(!last_try, "the API server keeps exiting");
        }
    }

    pub(super) async fn start_controller_manager(&self) {
        let mut command = self.command("kube-controller-manager");
        command.args([
            "--kubeconfig=manager.kubeconfig",
            "--root-ca-file=ca.crt",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            &format!("--controllers={CONTROLLERS}"),
        ]);
        let manager = self.spawn("kube-controller-manager", &mut command);
        manager
            .until("is at work", || async {
                ensure!(self.exists("ServiceAccount", &format!("{HOME}/default")).await?, "not yet");
                Ok(())
            })
            .await;
        self.0.others.lock().push(manager);
    }
}
