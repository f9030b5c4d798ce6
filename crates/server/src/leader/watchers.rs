//! Calls that are held until an application changes.

use std::collections::BTreeMap;

use hawser_model::ApplicationId;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<BTreeMap<ApplicationId, watch::Sender<()>>>);

pub(crate) struct Watcher<'a> {
    all: &'a Watchers,
    application: ApplicationId,
    changes: watch::Receiver<()>,
}

impl Watchers {
    /// Watch first and look at the state after, or a change between the two is missed.
    pub fn watch(&self, application: ApplicationId) -> Watcher<'_> {
        let changes = self.0.lock().entry(application).or_default().subscribe();
        Watcher { all: self, application, changes }
    }

    /// The entry goes with it, so that the many commands of one batch wake its watchers once.
    pub(super) fn wake(&self, application: ApplicationId) {
        self.0.lock().remove(&application);
    }
}

impl Watcher<'_> {
    pub async fn changed(mut self) {
        drop(self.changes.changed().await);
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        let is_waiting = self.changes.has_changed().is_ok();
        if is_waiting && all.get(&self.application).is_some_and(|changes| changes.receiver_count() == 1) {
            all.remove(&self.application);
        }
    }
}
