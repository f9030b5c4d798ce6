//! Whose turn it is: for each container, down the tree to a leaf, and in that to a user and an application.
//!
//! Only the queues, users and applications that come up are opened, and whoever can get nothing more drops out.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, btree_map};
use std::iter::Peekable;

use hawser_model::{ApplicationId, QueueId, Resources, User};
use hawser_state::index::{Rank, UserLoad, Want};

use crate::order::{Key, Policy, Standing, policy};
use crate::placement::Asker;
use crate::planner::Planner;
use crate::stalls::Stalls;
use crate::users::Pair;

type Heap<T> = BinaryHeap<Reverse<T>>;
/// Of a line.
type Rest<'a> = Peekable<btree_map::Iter<'a, Rank, Resources>>;
type Turn = (Key, ApplicationId);

/// Grants until nothing more can be.
pub(crate) fn serve(planner: &mut Planner<'_, '_>, stalls: &mut Stalls) {
    let wants = planner.books.load.wants.keys();
    let least = wants.take(64).map(|want| want.size.clone()).reduce(|least, size| least.narrowed(&size));
    // With many sizes, only the least memory is known without looking at all.
    let least = least.map(|it| if planner.books.load.wants.len() > 64 { Resources::new(it.memory_mb, 0) } else { it });
    let Some(least) = least.filter(|_| !stalls.is_known(&planner.books, QueueId::ROOT)) else { return };
    let (mut root, mut walk) = (Branch::Unopened(QueueId::ROOT), Walk { stalls, least, askers: Vec::new() });
    while !planner.is_over() {
        if !root.grant_one(planner, &mut walk) {
            return walk.stalls.suspect(QueueId::ROOT);
        }
    }
}

/// What all branches share.
struct Walk<'a, 's> {
    stalls: &'s mut Stalls,
    /// Nothing that is wanted is smaller.
    least: Resources,
    askers: Vec<Asker<'a>>,
}

enum Branch<'a> {
    Unopened(QueueId),
    Parent { policy: &'static dyn Policy, children: Vec<(QueueId, Branch<'a>)>, turns: Heap<(Key, usize)> },
    Leaf(Box<Leaf<'a>>),
}

impl<'a> Branch<'a> {
    fn open(id: QueueId, planner: &mut Planner<'a, '_>, Walk { stalls, least, .. }: &mut Walk<'a, '_>) -> Self {
        let (books, spec) = (&mut planner.books, planner.cluster.queues().spec(id));
        let policy = policy(spec.order());
        if !spec.is_parent {
            return Self::Leaf(Box::new(Leaf::open(id, policy, planner)));
        }
        let (mut children, mut turns) = (Vec::new(), Vec::new());
        for &child in &books.load.queue(id).waiting_children {
            if stalls.is_known(books, child) {
                continue;
            } else if books.is_capped(child, least) {
                stalls.suspect(child);
            } else {
                turns.push(Reverse((books.key(child, policy), children.len())));
                children.push((child, Self::Unopened(child)));
            }
        }
        Self::Parent { policy, children, turns: turns.into() }
    }

    fn grant_one(&mut self, planner: &mut Planner<'a, '_>, walk: &mut Walk<'a, '_>) -> bool {
        match self {
            &mut Self::Unopened(id) => {
                *self = Self::open(id, planner, walk);
                self.grant_one(planner, walk)
            }
            Self::Leaf(leaf) => leaf.grant_one(planner, &mut walk.askers),
            Self::Parent { policy, children, turns } => {
                while let Some(mut turn) = turns.peek_mut() {
                    let (id, child) = &mut children[turn.0.1];
                    if child.grant_one(planner, walk) {
                        turn.0.0 = planner.books.key(*id, *policy);
                        return true;
                    }
                    walk.stalls.suspect(*id);
                    PeekMut::pop(turn);
                }
                false
            }
        }
    }
}

struct Leaf<'a> {
    rules: Rules,
    members: Vec<Member<'a>>,
    /// Each user stands where their first application does.
    turns: Heap<(Turn, usize)>,
    /// Users who are over their limit, which rises as others get their part; and the limit that held them.
    parked: Vec<usize>,
    parked_at: Option<Pair>,
}

#[derive(Clone, Copy)]
struct Rules {
    leaf: QueueId,
    policy: &'static dyn Policy,
}

impl Rules {
    fn turn(self, planner: &Planner<'_, '_>, rank: Rank, used: &Resources) -> Turn {
        let owed = &Resources::default();
        let standing = Standing { used, owed, weight: 1.0, priority: rank.priority.0, position: 0, by_name: 0 };
        (self.policy.key(&standing, &planner.books.scale), rank.application)
    }

    fn may_serve(self, planner: &mut Planner<'_, '_>, user: &User, want: &Want) -> bool {
        planner.may_serve(self.leaf, &want.size, want.is_hadoop)
            && !(want.for_master && planner.books.master_bar(self.leaf, user, &want.size).is_some())
    }
}

/// One user's applications in a leaf.
struct Member<'a> {
    user: &'a User,
    load: &'a UserLoad,
    /// The applications that are not yet in `turns`, by what they want.
    lines: Option<Vec<(&'a Want, Rest<'a>)>>,
    /// Each with what it held at first, and once it has had a turn, its place among the askers.
    turns: Heap<(Turn, Rank, &'a Resources, Option<usize>)>,
}

impl<'a> Member<'a> {
    /// Merging the lines that may still be served visits the applications in order, and none that could get nothing.
    fn next_turn(&mut self, rules: Rules, planner: &mut Planner<'a, '_>) -> Option<Turn> {
        if self.turns.is_empty() {
            let all = || self.load.lines.iter().map(|(want, line)| (want, line.iter().peekable())).collect();
            let lines = self.lines.get_or_insert_with(all);
            lines.retain_mut(|(want, line)| line.peek().is_some() && rules.may_serve(planner, self.user, want));
            while let Some((rank, used)) = lines.iter_mut().filter_map(|(_, line)| line.peek().copied()).min() {
                lines.iter_mut().for_each(|(_, line)| _ = line.next_if(|it| it.0 == rank));
                self.turns.push(Reverse((rules.turn(planner, *rank, used), *rank, used, None)));
                if rules.policy.follows_rank() {
                    break;
                }
            }
        }
        self.turns.peek().map(|it| it.0.0)
    }
}

impl<'a> Leaf<'a> {
    fn open(leaf: QueueId, policy: &'static dyn Policy, planner: &mut Planner<'a, '_>) -> Self {
        let (rules, users) = (Rules { leaf, policy }, &planner.books.load.queue(leaf).users);
        let (mut members, mut parked) = (Vec::with_capacity(users.len()), Vec::new());
        for (user, load) in users.iter().filter(|(_, load)| load.waiting > 0) {
            parked.extend(planner.books.is_over_limit_with(leaf, user, load).then_some(members.len()));
            members.push(Member { user, load, lines: None, turns: Heap::new() });
        }
        // None of them is in the cache. A loop that does nothing else lets the processor fetch many at once.
        let mut lines = Vec::with_capacity((members.len() - parked.len()) * 2);
        for (at, member) in members.iter().enumerate().filter(|(at, _)| parked.binary_search(at).is_err()) {
            lines.extend(member.load.lines.iter().map(|(want, line)| (at, want, line.iter().peekable())));
        }
        lines.retain_mut(|(_, _, line)| line.peek().is_some());
        let looked_at = if policy.follows_rank() { 1 } else { usize::MAX };
        let mut turns = Vec::with_capacity(members.len());
        for its_lines in lines.chunk_by_mut(|one, other| one.0 == other.0) {
            let (at, mut first) = (its_lines[0].0, None);
            for (_, want, line) in its_lines {
                if rules.may_serve(planner, members[at].user, want) {
                    let its = line.take(looked_at).map(|(rank, used)| rules.turn(planner, *rank, used));
                    first = its.chain(first).min();
                }
            }
            turns.extend(first.map(|first| Reverse((first, at))));
        }
        Self { rules, members, turns: turns.into(), parked, parked_at: planner.books.usual_user_limit(leaf) }
    }

    /// Gives a turn to those whom the limit no longer holds.
    fn unpark(&mut self, planner: &mut Planner<'a, '_>) {
        let Self { rules, members, turns, parked, parked_at } = self;
        let limit = planner.books.usual_user_limit(rules.leaf);
        if std::mem::replace(parked_at, limit) != limit {
            parked.retain(|&at| {
                let is_held = planner.books.is_over_limit_with(rules.leaf, members[at].user, members[at].load);
                if !is_held {
                    turns.extend(members[at].next_turn(*rules, planner).map(|turn| Reverse((turn, at))));
                }
                is_held
            });
        }
    }

    fn grant_one(&mut self, planner: &mut Planner<'a, '_>, askers: &mut Vec<Asker<'a>>) -> bool {
        let (rules, leaf) = (self.rules, self.rules.leaf);
        self.unpark(planner);
        while let Some(Reverse((expected, at))) = self.turns.pop() {
            let member = &mut self.members[at];
            if planner.books.is_over_limit_with(leaf, member.user, member.load) {
                self.parked.push(at);
                continue;
            }
            let mut has_granted = false;
            // Otherwise its first application has dropped out meanwhile, and the user goes further back.
            if member.next_turn(rules, planner) == Some(expected)
                && let Some(Reverse((_, rank, used, known))) = member.turns.pop()
                && let Some(place) = known.or_else(|| {
                    askers.push(Asker::new(
                        planner,
                        planner.cluster.application(rank.application)?,
                        leaf,
                        used.clone(),
                    ));
                    Some(askers.len() - 1)
                })
            {
                let asker = &mut askers[place];
                has_granted = asker.grant_one(planner);
                match (has_granted, asker.pending) {
                    (false, _) => {}
                    (true, 0) => planner.books.users(leaf).into_iter().for_each(|users| users.satisfy(member.user)),
                    (true, _) => {
                        member.turns.push(Reverse((rules.turn(planner, rank, &asker.used), rank, used, Some(place))))
                    }
                }
            }
            self.turns.extend(member.next_turn(rules, planner).map(|turn| Reverse((turn, at))));
            if has_granted {
                return true;
            }
        }
        false
    }
}
