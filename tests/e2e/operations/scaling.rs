//! Each controller scales alone, down to none and up again, while requests keep coming.

use std::cell::RefCell;

use anyhow::ensure;
use testbed::install::{self, CONTROLLERS};
use testbed::{APP, Aws, Cloud, Cluster, HOME, Install, Kubelet, Rig, eventually};

use crate::assert_one_key_each;

async fn scale(cluster: &Cluster, controller: &str, replicas: u32) {
    cluster
        .kubectl(&["scale", "deployment", controller, "-n", HOME, &format!("--replicas={replicas}")])
        .await
        .unwrap();
    install::rolled_out(cluster, &format!("{HOME}/{controller}")).await;
}

async fn holders(cluster: &Cluster, except: &str) -> Vec<String> {
    let mut holders = Vec::new();
    for controller in CONTROLLERS.into_iter().filter(|name| *name != except) {
        holders.push(eventually("it has a leader", || install::holder(cluster, controller)).await);
    }
    holders
}

async fn generation_reaches(rig: &Rig<Aws>, workload: &str, generation: u64) {
    eventually("the workload has restarted", || async {
        let found = &rig.get("Deployment", workload).await?["metadata"]["generation"];
        ensure!(*found == generation, "its generation is {found}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn scaling_one_controller_under_load_loses_and_repeats_nothing_and_disturbs_no_other() {
    let (cluster, aws) =
        tokio::join!(Cluster::builder().openshift().controller_manager().start(), Aws::start());
    let rig = Rig::on(cluster, aws).await;
    let _kubelet = Kubelet::start(&rig).await;
    Install::overlay("kubernetes").cloud(&rig.cloud).apply(&rig).await;
    install::all_rolled_out(&rig).await;

    let (workload, config) = (format!("{APP}/follower"), format!("{APP}/config"));
    rig.put_secret(&config, [("key", "1")]).await;
    rig.apply(install::follower(&workload, "config")).await;
    install::rolled_out(&rig, &workload).await;
    install::followed(&rig, &workload).await;
    let replica_sets = async || rig.list("ReplicaSet", APP).await.unwrap().len();
    let mut generation =
        rig.get("Deployment", &workload).await.unwrap()["metadata"]["generation"].as_u64().unwrap();

    let requests = RefCell::new(Vec::new());
    let burst = async || {
        for _ in 0..3 {
            let name = format!("load-{}", requests.borrow().len());
            rig.request(&name).apply(&rig).await;
            requests.borrow_mut().push(name);
        }
    };
    for controller in CONTROLLERS {
        let others = holders(&rig, controller).await;
        for replicas in [3, 1, 0] {
            tokio::join!(burst(), scale(&rig, controller, replicas));
        }
        rig.put_secret(&config, [("key", controller)]).await;
        tokio::join!(burst(), scale(&rig, controller, 2));
        generation += 1;
        generation_reaches(&rig, &workload, generation).await;
        install::rolled_out(&rig, &workload).await;
        assert_eq!(holders(&rig, controller).await, others);
    }

    let requests = requests.take();
    for request in &requests {
        rig.provisioned(request).await;
    }
    eventually("no rotation is left and the ClusterOperator is at rest", || async {
        ensure!(rig.select("Secret", HOME, "keyturn.dev/rotation").await?.is_empty());
        let operator = rig.get("ClusterOperator", "cloud-credential").await?;
        ensure!(testbed::condition(&operator, "Progressing")["status"] == "False", "{}", operator["status"]);
        Ok(())
    })
    .await;
    rig.quiet().await;
    assert_one_key_each(&rig, &requests).await;
    assert_eq!(rig.cloud.faults().count("DeleteUser"), 0);
    assert_eq!(replica_sets().await, 1 + CONTROLLERS.len(), "one restart for each change");
}
