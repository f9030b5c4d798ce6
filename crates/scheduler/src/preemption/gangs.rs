//! A gang is taken or spared whole, and has room made for all that it needs or for none.

use hawser_model::{QueueId, Resources};
use hawser_state::Container;

use super::starvation::{Claimant, Hunger};
use super::{Round, is_stopping};
use crate::claims::{Claim, Wish};
use crate::fitting::{Members, size_of};

impl<'a> Round<'a> {
    /// The container, and those that were granted in one gang with it.
    pub fn with_its_gang(&mut self, container: &'a Container) -> impl Iterator<Item = &'a Container> + use<'a> {
        let (grant, gang) = (&container.grant, container.grant.key.gang());
        let others = gang.and_then(|_| self.cluster.application(grant.id.application())).map(|it| &it.containers);
        self.steps_left = self.steps_left.saturating_sub(others.map_or(0, |all| all.len() as u32 / 16));
        let is_fellow = move |it: &&Container| {
            (it.grant.key.gang(), it.grant.at) == (gang, grant.at) && it.grant.id != grant.id && !is_stopping(it)
        };
        std::iter::once(container).chain(others.into_iter().flat_map(|all| all.values()).filter(is_fellow))
    }

    pub fn size_with_its_gang(&mut self, container: &'a Container) -> Resources {
        self.with_its_gang(container).fold(Resources::default(), |sum, it| sum.plus(&it.grant.key.shape.size))
    }

    pub fn evict(&mut self, container: &'a Container) {
        self.with_its_gang(container).for_each(|it| self.evict_one(it));
    }

    pub fn spare(&mut self, container: &'a Container) {
        self.with_its_gang(container).for_each(|it| self.spare_one(it));
    }

    /// For any of a gang's wishes but the first, it does nothing.
    pub fn make_room_for_gang(&mut self, first: Wish<'a>, leaf: QueueId, hunger: Hunger) -> Vec<Claim> {
        let members = Members::of(first);
        let (size, is_first) = (size_of(members.needed()), members.all[0].key() == first.key());
        let is_allowed =
            is_first && self.books.user_bar_to_all(leaf, &first.application.user, members.needed()).is_none();
        let Some(claimant) = is_allowed.then(|| self.claimant(first, &size, leaf, hunger)).flatten() else {
            return Vec::new();
        };
        if !self.planned.chooses_rack(self.cluster, members.needed()) {
            return self.make_room_for_all(&members, claimant).unwrap_or_default();
        }
        let mut racks = self.cluster.index().pools.racks(self.partition);
        let mut in_rack = |rack| self.make_room_for_all(&members, Claimant { rack: Some(rack), ..claimant });
        racks.find_map(&mut in_rack).unwrap_or_default()
    }

    /// `None` if there cannot be room for all, and then nothing is changed.
    fn make_room_for_all(&mut self, members: &Members<'a>, claimant: Claimant<'a>) -> Option<Vec<Claim>> {
        let leaf = claimant.leaf;
        let (former_victims, formerly_emptied, mut claims) = (self.victims.clone(), self.emptied.clone(), Vec::new());
        for &wish in members.needed() {
            let claimant = Claimant { wish, ..claimant };
            let Some(node) = (self.steps_left > 0).then(|| self.make_room(claimant)).flatten() else { break };
            self.settle_in(wish, leaf, node);
            claims.push(Claim::new(wish, node, true));
        }
        if claims.len() == members.fewest {
            let is_needed = claims.iter().any(|claim| self.emptied.contains(&claim.node));
            return Some(if is_needed { claims } else { Vec::new() });
        }
        for (wish, claim) in members.needed().iter().zip(claims) {
            self.nodes.give(claim.node, &wish.shape.size);
            self.planned.shift(self.cluster, *wish, claim.node, -1);
            self.books.refund(leaf, &wish.application.user, &wish.shape.size, false);
            let used = self.used_by(wish.application.id);
            *used = used.less(&wish.shape.size);
        }
        let needless =
            Vec::from_iter(self.victims.difference(&former_victims).filter_map(|&id| self.cluster.container(id)));
        needless.into_iter().for_each(|it| self.spare_one(it));
        (self.givers, self.emptied) = (Default::default(), formerly_emptied);
        None
    }
}
