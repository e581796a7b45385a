//! Edits of the project's policy, which has other writers. Ours that wait together go in one write.
//!
//! There is no task: whoever gets the turn writes for all who wait, so nothing outlives its callers.

use std::time::Duration;

use http::{Method, StatusCode};
use keyturn_common::backoff::Backoff;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::policy::{Grant, Policy, VERSION};
use super::session::Session;
use crate::failure::{Cause, Failure, Result};
use crate::http::{Answer, Request};

const ATTEMPTS: u32 = 6;
const AFTER_CONFLICT: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

struct Edit {
    grant: Grant,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Default)]
pub struct PolicyWriter {
    waiting: Mutex<Vec<Edit>>,
    turn: tokio::sync::Mutex<()>,
}

impl Session<'_> {
    pub async fn policy(&self) -> Result<Policy> {
        let get = Request::read(Method::POST, self.project_url("cloudresourcemanager", ":getIamPolicy"));
        self.send("projects.getIamPolicy", get.json(&json!({"options": {"requestedPolicyVersion": VERSION}})))
            .await?
            .json()
    }

    /// Gives the account these roles and no others. Makes no write if it has them.
    pub async fn bind(&self, grant: Grant) -> Result<()> {
        let (writer, (done, mut outcome)) = (&self.gcp.policy_writer, oneshot::channel());
        writer.waiting.lock().push(Edit { grant, done });
        let _turn = writer.turn.lock().await;
        if let Ok(result) = outcome.try_recv() {
            return result;
        }
        let mut groups = vec![std::mem::take(&mut *writer.waiting.lock())];
        while let Some(mut group) = groups.pop() {
            let result = self.write(&mut group).await;
            match result {
                // One request's fault must not fail the others.
                Err(failure) if group.len() > 1 && matches!(failure.cause, Cause::Invalid | Cause::Other) => {
                    groups.extend(split(group, &failure));
                }
                _ => group.into_iter().for_each(|edit| drop(edit.done.send(result.clone()))),
            }
        }
        outcome
            .try_recv()
            .unwrap_or_else(|_| Err(Cause::Passing.because("the project's IAM policy was not written")))
    }

    /// Edits that need no write are answered at once, and leave the group.
    async fn write(&self, group: &mut Vec<Edit>) -> Result<()> {
        let mut conflicts = 0;
        loop {
            let mut policy = self.policy().await?;
            for edit in group.extract_if(.., |edit| edit.done.is_closed() || !policy.apply(&edit.grant)) {
                let _ = edit.done.send(Ok(()));
            }
            if group.is_empty() {
                return Ok(());
            }
            let set = Request::write(Method::POST, self.project_url("cloudresourcemanager", ":setIamPolicy"));
            let refine = |answer: &Answer, failure: Failure| {
                let grants = group.iter().map(|edit| &edit.grant);
                match answer.status == StatusCode::CONFLICT || is_about_others(&failure, grants) {
                    true => Cause::AlreadyExists.because(failure.message),
                    false => failure,
                }
            };
            let written =
                self.send_with("projects.setIamPolicy", set.json(&json!({"policy": policy})), refine);
            let conflict = match written.await {
                Err(failure) if failure.cause == Cause::AlreadyExists => failure,
                done => return done.map(drop),
            };
            if conflicts + 1 == ATTEMPTS {
                let policy = format!("the IAM policy of project {}", self.project);
                return Err(Cause::Passing.because(format!("others keep changing {policy}: {conflict}")));
            }
            tokio::time::sleep(AFTER_CONFLICT.delay(conflicts)).await;
            conflicts += 1;
        }
    }
}

/// Someone else's account or role that went between our read and our write gives a 400, not a conflict.
fn is_about_others<'a>(refusal: &Failure, mut ours: impl Iterator<Item = &'a Grant>) -> bool {
    refusal.cause == Cause::Invalid
        && ["does not exist", "deleted member"].iter().any(|sign| refusal.message.contains(sign))
        && !ours.any(|grant| grant.is_named_in(&refusal.message))
}

/// Parts the edits that the refusal names from the rest, or halves them if that does not part them.
fn split(group: Vec<Edit>, refusal: &Failure) -> [Vec<Edit>; 2] {
    let is_named = |edit: &Edit| edit.grant.is_named_in(&refusal.message);
    let (mut named, mut rest): (Vec<_>, Vec<_>) = group.into_iter().partition(is_named);
    if named.is_empty() || rest.is_empty() {
        named.append(&mut rest);
        rest = named.split_off(named.len() / 2);
    }
    [named, rest]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f9_what_others_deleted_meanwhile_is_a_conflict_and_no_fault_of_the_request() {
        let ours = [Grant { email: "us@p".into(), roles: ["projects/p/roles/ours".into()].into() }];
        for (message, expected) in [
            ("Service account them@p does not exist.", true),
            ("Role (projects/p/roles/theirs) does not exist in the resource's hierarchy.", true),
            ("Service account us@p does not exist.", false),
            ("Role (projects/p/roles/ours) does not exist in the resource's hierarchy.", false),
            ("The policy has too many members.", false),
        ] {
            assert_eq!(is_about_others(&Cause::Invalid.because(message), ours.iter()), expected, "{message}");
        }
    }
}
