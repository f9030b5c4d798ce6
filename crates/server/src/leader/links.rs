//! The nodes that are attached to this leader, and the orders that wait to be sent to each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hawser_model::{ApplicationId, NodeId};
use hawser_state::Order;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Link {
    /// `None` once the link is closed.
    orders: Mutex<Option<Vec<Order>>>,
    pub wake: Notify,
    committed_reports: AtomicU64,
    /// For a stock NodeManager: the number of its last call, and what the reply told it to clear.
    clears: Mutex<(u32, Vec<ApplicationId>)>,
}

impl Link {
    /// `None` once the link is closed.
    pub fn take_orders_if(&self, wanted: impl Fn(&Order) -> bool) -> Option<Vec<Order>> {
        self.orders.lock().as_mut().map(|orders| orders.extract_if(.., |order| wanted(order)).collect())
    }

    pub fn clears_sent_after(&self, number: u32, clears: Vec<ApplicationId>) {
        *self.clears.lock() = (number, clears);
    }

    /// A call with another number than the last shows that the reply to that arrived.
    pub fn clears_answered_by(&self, number: u32) -> Vec<ApplicationId> {
        let (last, clears) = std::mem::take(&mut *self.clears.lock());
        if last == number { Vec::new() } else { clears }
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
        let (wake, committed_reports, clears) = Default::default();
        let link = Arc::new(Link { orders: Mutex::new(Some(Vec::new())), wake, committed_reports, clears });
        self.0.lock().insert(node, link.clone()).inspect(|earlier| earlier.close());
        link
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn get(&self, node: NodeId) -> Option<Arc<Link>> {
        self.0.lock().get(&node).cloned()
    }

    /// Returns whether `link` was the node's current one.
    pub fn remove(&self, node: NodeId, link: &Arc<Link>) -> bool {
        let mut links = self.0.lock();
        links.get(&node).is_some_and(|current| Arc::ptr_eq(current, link)) && links.remove(&node).is_some()
    }

    pub(super) fn dismiss(&self, node: NodeId) {
        self.0.lock().remove(&node).inspect(|link| link.close());
    }

    /// Returns false if the node is away. The order is then dropped, and derived from the state again when it attaches.
    pub fn order(&self, node: NodeId, order: Order) -> bool {
        let links = self.0.lock();
        let Some(link) = links.get(&node) else { return false };
        if let Some(orders) = &mut *link.orders.lock() {
            // A stock NodeManager's launches do not wait behind its other orders.
            if orders.is_empty() || matches!(order, Order::Launch(_)) {
                link.wake.notify_one();
            }
            orders.push(order);
        }
        true
    }
}
