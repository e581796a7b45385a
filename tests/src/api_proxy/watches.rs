//! Passes, holds, drops or ends the events of open watches, always between whole events.

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{mpsc, watch};

use super::dialect::status;

/// What becomes of the events of a watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Pass,
    /// They wait, and come in order once the flow is `Pass` again.
    Hold,
    /// They are lost, as is fair only before [`crate::ApiProxy::expire_watches`].
    Discard,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Flow(Flow),
    Close,
    Expire,
}

#[derive(Default)]
pub struct Watches {
    /// Later entries win. They hold for watches yet to open too.
    flows: Mutex<Vec<(String, Flow)>>,
    open: Mutex<Vec<(String, watch::Sender<Order>)>>,
}

impl Watches {
    /// Gives `order` to the open watches of `resource`, and `later` to those yet to open.
    pub fn govern(&self, resource: &str, order: Order, later: Flow) -> usize {
        let mut flows = self.flows.lock();
        flows.push((resource.to_owned(), later));
        self.order(resource, order)
    }

    pub fn forget_flows(&self) {
        self.flows.lock().clear();
    }

    pub fn open(&self, resource: String) -> watch::Receiver<Order> {
        let flows = self.flows.lock();
        let flow = flows.iter().rfind(|(name, _)| name == "*" || *name == resource).map(|(_, flow)| *flow);
        let (sender, orders) = watch::channel(Order::Flow(flow.unwrap_or(Flow::Pass)));
        self.open.lock().push((resource, sender));
        orders
    }

    pub fn order(&self, resource: &str, order: Order) -> usize {
        let mut open = self.open.lock();
        open.retain(|(_, sender)| !sender.is_closed() && matches!(*sender.borrow(), Order::Flow(_)));
        let chosen = open.iter().filter(|(name, _)| resource == "*" || name == resource);
        chosen.map(|(_, sender)| sender.send_replace(order)).fold(0, |count, _| count + 1)
    }
}

pub async fn relay(
    mut answer: reqwest::Response,
    mut orders: watch::Receiver<Order>,
    events: mpsc::UnboundedSender<Bytes>,
) {
    let mut pending = BytesMut::new();
    let mut ended = false;
    loop {
        let order = *orders.borrow_and_update();
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        match order {
            Order::Close => return,
            Order::Expire => {
                let event = json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")});
                let _ = events.send(format!("{event}\n").into());
                return;
            }
            Order::Flow(Flow::Hold) => {}
            Order::Flow(Flow::Discard) => drop(pending.split_to(whole)),
            Order::Flow(Flow::Pass) => {
                if whole > 0 {
                    let _ = events.send(pending.split_to(whole).freeze());
                }
                if ended {
                    return;
                }
            }
        }
        tokio::select! {
            chunk = answer.chunk(), if !ended => match chunk {
                Ok(Some(chunk)) => pending.extend_from_slice(&chunk),
                _ => ended = true,
            },
            // A final order outlives its sender.
            changed = orders.changed() => if changed.is_err() { return },
            () = events.closed() => return,
        }
    }
}
