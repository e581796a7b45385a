//! One list of the cluster's workloads for all the rotations that wait, however many they are.

use std::rc::Rc;
use std::time::Duration;

use keyturn_common::consumers::Survey;
use kube::Client;
use tokio::sync::Mutex;
use tokio::time::Instant;

const LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Surveys(Mutex<Option<(Instant, Rc<Survey>)>>);

impl Surveys {
    /// It may be some seconds old, so it can prolong a wait but must never end one.
    pub async fn recent(&self, client: &Client) -> kube::Result<Rc<Survey>> {
        let mut last = self.0.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(taken, _)| taken.elapsed() < LIFE) {
            return Ok(survey.clone());
        }
        let survey = Rc::new(Survey::take(client).await?);
        *last = Some((Instant::now(), survey.clone()));
        Ok(survey)
    }

    /// Frees the memory, when the last rotation ends.
    pub async fn forget(&self) {
        self.0.lock().await.take();
    }
}
