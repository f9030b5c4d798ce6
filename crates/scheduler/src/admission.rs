//! Lets applications run, in order, as the limits on running applications allow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hawser_model::{QueueId, User};
use hawser_state::Cluster;
use hawser_state::command::Admit;
use rustc_hash::FxHashMap;

use crate::Wait;
use crate::books::Books;

pub(crate) struct Gate<'a> {
    books: Books<'a>,
    /// Those that it has let in.
    by_queue: FxHashMap<QueueId, u32>,
    by_user: FxHashMap<&'a User, u32>,
}

impl<'a> Gate<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { books: Books::new(cluster, &None), by_queue: FxHashMap::default(), by_user: FxHashMap::default() }
    }

    fn queue_bar(&self, leaf: QueueId) -> Option<Wait> {
        let (queues, census) = (self.books.queues, &self.books.cluster.index().census);
        queues.chain(leaf).find_map(|id| {
            let (limit, path) = (queues.spec(id).max_running?, &queues.spec(id).path);
            let running = census.queue(id).admitted + self.by_queue.get(&id).unwrap_or(&0);
            (running >= limit).then(|| Wait::RunningLimit { holder: format!("queue {path}"), limit })
        })
    }

    pub fn bar(&mut self, leaf: QueueId, user: &User, is_unmanaged: bool) -> Option<Wait> {
        let (scheduling, census) = (&self.books.queues.scheduling, &self.books.cluster.index().census);
        let running = || census.user(QueueId::ROOT, user).admitted + self.by_user.get(user).unwrap_or(&0);
        let reached = scheduling.max_running(user).filter(|&limit| running() >= limit);
        let bar = reached.map(|limit| Wait::RunningLimit { holder: format!("user {user}"), limit });
        let is_charged = is_unmanaged && scheduling.charges_unmanaged;
        (bar.or_else(|| self.queue_bar(leaf)))
            .or_else(|| is_charged.then(|| self.books.master_bar(leaf, user, &scheduling.smallest)).flatten())
    }
}

pub fn admissions(cluster: &Cluster) -> Vec<Admit> {
    let (held, mut admitted) = (&cluster.index().census.held, Vec::new());
    if held.is_empty() {
        return admitted;
    }
    let (mut gate, scheduling) = (Gate::new(cluster), &cluster.queues().scheduling);
    let open = held.iter().filter(|(leaf, _)| gate.queue_bar(**leaf).is_none());
    let mut lines =
        Vec::from_iter(open.flat_map(|(leaf, lines)| lines.iter().map(|(who, line)| (*leaf, who, line.iter()))));
    let mut heads: BinaryHeap<_> =
        lines.iter_mut().enumerate().filter_map(|(at, it)| Some(Reverse((it.2.next()?, at)))).collect();
    while let Some(Reverse((rank, at))) = heads.pop() {
        let (leaf, (user, is_unmanaged), line) = &mut lines[at];
        if gate.bar(*leaf, user, *is_unmanaged).is_none() {
            cluster.queues().chain(*leaf).for_each(|id| *gate.by_queue.entry(id).or_default() += 1);
            *gate.by_user.entry(user).or_default() += 1;
            if *is_unmanaged && scheduling.charges_unmanaged {
                gate.books.charge_masters(*leaf, user, &scheduling.smallest);
            }
            admitted.push(Admit { application: rank.application });
            heads.extend(line.next().map(|next| Reverse((next, at))));
        }
    }
    admitted
}
