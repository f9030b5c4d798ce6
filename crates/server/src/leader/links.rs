//! The nodes that are attached to this leader, and the orders that wait to be sent to each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hawser_model::NodeId;
use hawser_state::Order;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Link {
    /// `None` once the link is closed.
    orders: Mutex<Option<Vec<Order>>>,
    pub wake: Notify,
    committed_reports: AtomicU64,
}

impl Link {
    /// `None` once the link is closed.
    pub fn take_orders(&self) -> Option<Vec<Order>> {
        self.orders.lock().as_mut().map(std::mem::take)
    }

    pub fn committed_reports(&self) -> u64 {
        self.committed_reports.load(Relaxed)
    }

    /// Wakes nobody: the count goes out with the next order or heartbeat.
    pub fn report_committed(&self, number: u64) {
        self.committed_reports.fetch_max(number, Relaxed);
    }

    fn close(&self) {
        *self.orders.lock() = None;
        self.wake.notify_one();
    }
}

#[derive(Default)]
pub(crate) struct Links(Mutex<BTreeMap<NodeId, Arc<Link>>>);

impl Links {
    /// Closes any earlier link to the node.
    pub fn open(&self, node: NodeId) -> Arc<Link> {
        let link =
            Arc::new(Link { orders: Mutex::new(Some(Vec::new())), wake: Notify::new(), committed_reports: 0.into() });
        self.0.lock().insert(node, link.clone()).inspect(|earlier| earlier.close());
        link
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.0.lock().contains_key(&node)
    }

    /// Returns whether `link` was the node's current one.
    pub fn remove(&self, node: NodeId, link: &Arc<Link>) -> bool {
        let mut links = self.0.lock();
        links.get(&node).is_some_and(|current| Arc::ptr_eq(current, link)) && links.remove(&node).is_some()
    }

    pub(super) fn dismiss(&self, node: NodeId) {
        self.0.lock().remove(&node).inspect(|link| link.close());
    }

    /// An order for a node that is away is dropped. It is derived from the state again when the node attaches.
    pub(super) fn order(&self, node: NodeId, order: Order) {
        if let Some(link) = self.0.lock().get(&node)
            && let Some(orders) = &mut *link.orders.lock()
        {
            orders.push(order);
            if orders.len() == 1 {
                link.wake.notify_one();
            }
        }
    }
}
