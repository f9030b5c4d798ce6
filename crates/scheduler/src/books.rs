//! What each queue and user holds of one partition, with the plan so far counted in, and the limits that follow.

use std::borrow::Cow;

use hawser_model::{Factor, Grant, Order, Partition, Placement, QueueId, QueueTree, Resources, Shape, Share, User};
use hawser_state::index::{PartitionLoad, QueueLoad, UserLoad};
use hawser_state::{Application, Cluster};
use rustc_hash::FxHashMap;

use crate::Wait;
use crate::claims::Wish;
use crate::fitting::size_of;
use crate::order::{Key, Policy, Scale, Standing};
use crate::users::{Pair, Users};

/// Shares are in MiB, and this much is only the rounding of floats.
pub(crate) const HAIR: f64 = 1e-3;
const USUAL_MASTER_SHARE: Factor = Factor::percent(50);

/// Its maps are only looked up, never iterated.
pub(crate) struct Books<'a> {
    pub cluster: &'a Cluster,
    pub queues: &'a QueueTree,
    pub load: &'a PartitionLoad,
    pub shares: Cow<'a, [Share]>,
    pub scale: Scale,
    /// By `QueueId`, for those that have been looked at.
    accounts: Vec<Option<Box<Account<'a>>>>,
    fair_shares: FxHashMap<QueueId, Resources>,
}

struct Account<'a> {
    load: &'a QueueLoad,
    used: Resources,
    used_by_masters: Resources,
    owed: Resources,
    /// For a leaf that has user limits, once they have been looked at.
    users: Option<Option<Box<Users<'a>>>>,
}

fn parent_order(queues: &QueueTree, id: QueueId) -> Order {
    queues.spec(queues.parent(id).unwrap_or(id)).order()
}

impl<'a> Books<'a> {
    pub fn new(cluster: &'a Cluster, partition: &Option<Partition>) -> Self {
        let (queues, index) = (cluster.queues(), cluster.index());
        let total = index.supplies.get(partition).map(|supply| supply.total.clone()).unwrap_or_default();
        Self {
            cluster,
            queues,
            load: index.demand.partition(partition),
            shares: cluster.shares(partition),
            scale: Scale::new(total, queues.scheduling.counts_vcores),
            accounts: Vec::from_iter(queues.queues().iter().map(|_| None)),
            fair_shares: FxHashMap::default(),
        }
    }

    pub fn share(&self, id: QueueId) -> &Share {
        &self.shares[id.index()]
    }

    pub fn packs(&self, leaf: QueueId) -> bool {
        self.queues.inherited(leaf, |it| it.placement) == Some(Placement::Pack)
    }

    fn account(&mut self, id: QueueId) -> &mut Account<'a> {
        let (queues, shares, all) = (self.queues, &self.shares, self.load);
        self.accounts[id.index()].get_or_insert_with(|| {
            let (load, share) = (all.queue(id), &shares[id.index()]);
            let owed = if parent_order(queues, id).is_by_weight() {
                share.minimum.narrowed(&load.used.plus(&load.pending))
            } else {
                share.guarantee.clone()
            };
            let (used, used_by_masters) = (load.used.clone(), load.used_by_masters.clone());
            Box::new(Account { load, used, used_by_masters, owed, users: None })
        })
    }

    pub fn used(&self, id: QueueId) -> &Resources {
        self.accounts[id.index()].as_ref().map_or_else(|| &self.load.queue(id).used, |account| &account.used)
    }

    pub fn key(&mut self, id: QueueId, policy: &dyn Policy) -> Key {
        self.account(id);
        let (spec, account) = (self.queues.spec(id), self.accounts[id.index()].as_ref().expect("it was just opened"));
        let standing = Standing {
            used: &account.used,
            owed: &account.owed,
            weight: spec.weight.value(),
            priority: spec.priority,
            position: id.0,
            by_name: self.share(id).by_name,
        };
        policy.key(&standing, &self.scale)
    }

    pub fn is_capped(&self, id: QueueId, size: &Resources) -> bool {
        self.share(id).cap.as_ref().is_some_and(|cap| !self.used(id).plus(size).fits_in(cap))
    }

    /// The nearest of the leaf and its parents whose maximum leaves no room for `size`.
    pub fn capped_by(&self, leaf: QueueId, size: &Resources) -> Option<QueueId> {
        self.queues.chain(leaf).find(|&id| self.is_capped(id, size))
    }

    /// What the maximums leave, and what is free.
    pub fn headroom(&self, leaf: QueueId) -> Resources {
        let rooms = self.queues.chain(leaf).map(|id| self.share(id).maximum.less(self.used(id)));
        rooms.reduce(|least, room| least.narrowed(&room)).unwrap_or_default()
    }

    pub fn charge(&mut self, leaf: QueueId, user: &'a User, size: &Resources, is_master: bool) {
        self.shift(leaf, user, is_master, true, |amount| amount.plus(size));
    }

    pub fn refund(&mut self, leaf: QueueId, user: &'a User, size: &Resources, is_master: bool) {
        self.shift(leaf, user, is_master, true, |amount| amount.less(size));
    }

    /// For a master that has no container.
    pub fn charge_masters(&mut self, leaf: QueueId, user: &'a User, size: &Resources) {
        self.shift(leaf, user, true, false, |amount| amount.plus(size));
    }

    fn shift(
        &mut self,
        leaf: QueueId,
        user: &'a User,
        masters: bool,
        used: bool,
        by: impl Fn(&Resources) -> Resources,
    ) {
        let shift = |amount: &mut Resources, is_concerned| _ = bool::then(is_concerned, || *amount = by(amount));
        if let Some(users) = self.users(leaf) {
            users.shift(user, masters, used, shift);
        }
        for id in self.queues.chain(leaf) {
            let account = self.account(id);
            shift(&mut account.used, used);
            shift(&mut account.used_by_masters, masters);
        }
    }

    /// `None` for a leaf without user limits.
    pub fn users(&mut self, leaf: QueueId) -> Option<&mut Users<'a>> {
        let queues = self.queues;
        let Account { load, users, .. } = self.account(leaf);
        users.get_or_insert_with(|| Users::of(queues, leaf, load).map(Box::new)).as_deref_mut()
    }

    pub fn usual_user_limit(&mut self, leaf: QueueId) -> Option<Pair> {
        self.users(leaf)?;
        let Account { used, users, .. } = self.accounts[leaf.index()].as_deref_mut()?;
        Some(users.as_mut()?.as_mut()?.usual_limit(&self.scale, &self.shares[leaf.index()], used))
    }

    /// What the user holds, and the measure of their limit.
    pub fn user_standing(&mut self, leaf: QueueId, user: &User) -> Option<(Resources, f64)> {
        let (usual, users) = (self.usual_user_limit(leaf)?, self.users(leaf)?);
        let (used, limit) = (users.holder(user).used, users.limit_of(user, usual));
        Some((used, self.scale.shares(limit)[0]))
    }

    /// As in YARN, a user who is just at the limit gets one more container.
    pub fn is_over_limit(&mut self, leaf: QueueId, user: &User) -> bool {
        self.load.queue(leaf).users.get(user).is_some_and(|its| self.is_over_limit_with(leaf, user, its))
    }

    /// The same, for a caller that has the user's load at hand.
    pub fn is_over_limit_with(&mut self, leaf: QueueId, user: &User, its: &UserLoad) -> bool {
        let Some(usual) = self.usual_user_limit(leaf) else { return false };
        let Some(users) = self.users(leaf) else { return false };
        let (used, limit) = (users.used(user, its).clone(), users.limit_of(user, usual));
        self.scale.largest(&used).0 > self.scale.shares(limit)
    }

    /// What the user holds, and the same share of each resource as their limit is of the dominant one.
    fn user_amounts(&mut self, leaf: QueueId, user: &User) -> Option<(Resources, Resources)> {
        let (used, limit) = self.user_standing(leaf, user)?;
        Some((used, self.scale.like_all(limit)))
    }

    pub fn user_headroom(&mut self, leaf: QueueId, user: &User) -> Option<Resources> {
        self.user_amounts(leaf, user).map(|(used, limit)| limit.less(&used))
    }

    fn user_bar(&mut self, leaf: QueueId, user: &User) -> Option<Wait> {
        let (used, limit) = self.is_over_limit(leaf, user).then(|| self.user_amounts(leaf, user))??;
        Some(Wait::UserLimit { user: user.clone(), used, limit })
    }

    /// Without a limit, masters could take all the room, and wait for ever for their tasks. The first is always allowed,
    /// or a small cluster could run nothing.
    pub fn master_bar(&mut self, leaf: QueueId, user: &User, size: &Resources) -> Option<Wait> {
        let used = self.account(leaf).used_by_masters.clone();
        if used == Resources::default() {
            return None;
        }
        let (scheduling, asked) = (&self.queues.scheduling, size.clone());
        let share = self.queues.inherited(leaf, |it| it.master_share).unwrap_or(USUAL_MASTER_SHARE);
        let limit_of = |basis: &Resources, share: Factor| {
            let step = |resource: &str| scheduling.smallest.get(resource).max(1);
            basis.map(|it, amount| share.of_rounded_up(amount).div_ceil(step(it)).saturating_mul(step(it)))
        };
        let is_over = |used: &Resources, limit: &Resources| !used.plus(size).fits_in(&scheduling.usable(limit));
        if let Some(users) = self.users(leaf) {
            let (its_own, part) =
                (users.holder(user).used_by_masters, Factor::new(share.value() * users.part_of_masters(user)));
            let limit = limit_of(&self.share(leaf).guarantee, part.unwrap_or(Factor::UNLIMITED));
            if is_over(&its_own, &limit) {
                return Some(Wait::MasterShare { user: Some(user.clone()), limit, used: its_own, asked });
            }
        }
        let mut basis = self.share(leaf).maximum.clone();
        match parent_order(self.queues, leaf) {
            _ if share == Factor::UNLIMITED => return None,
            Order::Fair | Order::Drf if self.fair_share(leaf).memory_mb == 0 => {}
            Order::Fair => basis.memory_mb = self.fair_share(leaf).memory_mb,
            Order::Drf => basis = self.fair_share(leaf),
            _ => basis = self.share(leaf).guarantee.widened(&self.used(leaf).plus(&self.headroom(leaf))),
        }
        let limit = limit_of(&basis, share);
        is_over(&used, &limit).then_some(Wait::MasterShare { user: None, limit, used, asked })
    }

    /// A maximum that leaves no room for what the application needs, beside its master and the others there.
    pub fn bar_to_need(&self, application: &Application, master: &Shape) -> Option<Wait> {
        let submission = &application.submission;
        let need = submission.needs.as_ref().filter(|need| need.partition == master.partition)?;
        let asked = need.size.times(submission.needs_at_once.max(1).into()).plus(&master.size);
        self.queues.chain(self.cluster.queue_of(application)).find_map(|id| {
            let (share, account) = (self.share(id), self.accounts[id.index()].as_ref());
            let used = account.map_or(&self.load.queue(id).used_by_masters, |it| &it.used_by_masters).clone();
            share.cap.as_ref().filter(|cap| !used.plus(&asked).fits_in(cap))?;
            let (queue, maximum) = (self.queues.spec(id).path.clone(), share.maximum.clone());
            Some(Wait::QueueMaximum { queue, used, maximum, asked: asked.clone() })
        })
    }

    /// [`Books::bar`], for containers that come at once.
    pub fn bar_to_all(&mut self, leaf: QueueId, user: &User, wishes: &[Wish<'_>]) -> Option<Wait> {
        self.bar(leaf, user, &size_of(wishes), false).or_else(|| self.user_bar_to_all(leaf, user, wishes))
    }

    /// They may pass a limit that follows what other users hold, or those could starve them. The most that any user may
    /// have they pass as others do: by the last container.
    pub fn user_bar_to_all(&mut self, leaf: QueueId, user: &User, wishes: &[Wish<'_>]) -> Option<Wait> {
        self.users(leaf)?;
        let (users, scale) = (self.accounts[leaf.index()].as_ref()?.users.as_ref()?.as_ref()?, &self.scale);
        let most = scale.shares(users.limit_of(user, users.ceiling(scale, self.share(leaf))));
        let (used, asked) = (users.holder(user).used, size_of(wishes));
        let is_over = scale.largest(&used.plus(&asked).less(&wishes.last()?.shape.size)).0 > most;
        is_over.then(|| Wait::GangOverUserLimit { user: user.clone(), used, asked, limit: scale.like_all(most[0]) })
    }

    /// Every limit but those of the nodes.
    pub fn bar(&mut self, leaf: QueueId, user: &User, size: &Resources, is_master: bool) -> Option<Wait> {
        let capped = self.capped_by(leaf, size).map(|id| Wait::QueueMaximum {
            queue: self.queues.spec(id).path.clone(),
            used: self.used(id).clone(),
            maximum: self.share(id).maximum.clone(),
            asked: size.clone(),
        });
        let masters = |books: &mut Self| is_master.then(|| books.master_bar(leaf, user, size)).flatten();
        capped.or_else(|| masters(self)).or_else(|| self.user_bar(leaf, user))
    }

    /// What keeps a container from having `more`. A master that is its leaf's only one could have begun at any size.
    pub fn growth_bar(&mut self, leaf: QueueId, user: &User, grant: &Grant, more: &Resources) -> Option<Wait> {
        let is_among_masters = grant.id.is_master() && self.account(leaf).used_by_masters != grant.key.shape.size;
        self.bar(leaf, user, more, is_among_masters)
    }

    /// What it would get if the queues that now have running applications were all busy.
    pub fn fair_share(&mut self, id: QueueId) -> Resources {
        let Some(parent) = self.queues.parent(id).filter(|_| parent_order(self.queues, id).is_by_weight()) else {
            return self.share(id).guarantee.narrowed(&self.share(id).maximum);
        };
        let is_active = |id: &QueueId| self.cluster.index().census.queue(*id).admitted > 0;
        if !self.fair_shares.contains_key(&id) && is_active(&id) {
            let active = Vec::from_iter(self.queues.children(parent).iter().copied().filter(is_active));
            let whole = self.fair_share(parent);
            let parts = self.queues.divide_by_weight(&self.shares, &active, &whole);
            self.fair_shares.extend(active.into_iter().zip(parts));
        }
        self.fair_shares.get(&id).cloned().unwrap_or_default()
    }
}
