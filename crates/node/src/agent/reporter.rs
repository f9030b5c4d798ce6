//! One stream of reports to a leader, and which of them it has acknowledged.

use std::collections::VecDeque;
use std::time::Duration;

use hawser_api::{Convert, pb};
use hawser_model::{ApplicationId, ContainerId, Exit, NodeSpec};
use tokio::sync::{mpsc, oneshot};

#[derive(Default)]
pub(super) struct News {
    pub started: Vec<ContainerId>,
    pub ended: Vec<ContainerId>,
}

pub(super) struct Reporter {
    reports: mpsc::UnboundedSender<pb::Report>,
    /// Dropping it tells the uplink to open another stream.
    _wanted: oneshot::Sender<()>,
    /// Known once the leader has welcomed the node.
    pub heartbeat: Option<Duration>,
    next: pb::Report,
    news: News,
    sent: u64,
    unacknowledged: VecDeque<(u64, News)>,
}

impl Reporter {
    pub fn new(
        reports: mpsc::UnboundedSender<pb::Report>,
        wanted: oneshot::Sender<()>,
        hello: pb::report::Hello,
    ) -> Self {
        let next = pb::Report { hello: Some(hello), ..Default::default() };
        Self {
            reports,
            _wanted: wanted,
            heartbeat: None,
            next,
            news: News::default(),
            sent: 0,
            unacknowledged: VecDeque::new(),
        }
    }

    pub fn started(&mut self, id: ContainerId) {
        self.next.started.push(id.to_wire());
        self.news.started.push(id);
    }

    pub fn ended(&mut self, id: ContainerId, exit: &Exit) {
        self.next.ended.push(pb::Ended { id: id.to_wire(), exit: exit.to_wire() });
        self.news.ended.push(id);
    }

    /// It needs no acknowledgement: a leader that has not heard gives the order again.
    pub fn cleared(&mut self, applications: &[ApplicationId]) {
        self.next.cleared.extend(applications.iter().map(|id| -> pb::ApplicationId { id.to_wire() }));
    }

    pub fn describe(&mut self, spec: &NodeSpec) {
        self.next.spec = spec.to_wire();
    }

    pub fn inventory(&mut self, held: Vec<ContainerId>) {
        self.next.inventory = Some(pb::report::Inventory { held: held.to_wire() });
    }

    /// Sends what has been gathered, if anything has.
    pub fn flush(&mut self) {
        if self.next != pb::Report::default() {
            let report = std::mem::take(&mut self.next);
            self.send(report);
            self.unacknowledged.push_back((self.sent, std::mem::take(&mut self.news)));
        }
    }

    pub fn beat(&mut self) {
        self.send(pb::Report::default());
    }

    fn send(&mut self, report: pb::Report) {
        self.sent += 1;
        drop(self.reports.send(report));
    }

    /// Gives the news in the next report that is among the first `count`.
    pub fn pop_acknowledged(&mut self, count: u64) -> Option<News> {
        self.unacknowledged.pop_front_if(|(number, _)| *number <= count).map(|(_, news)| news)
    }
}
