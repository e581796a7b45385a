//! Our edits of the project's policy that wait for their turn.

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::policy::Grant;
use crate::failure::Result;

pub struct Edit {
    pub grant: Grant,
    pub done: oneshot::Sender<Result<()>>,
}

#[derive(Default)]
pub struct PolicyQueue {
    pub waiting: Mutex<Vec<Edit>>,
    pub turn: tokio::sync::Mutex<()>,
}
