//! What a tree's settings come to, on nodes of a known size.

use super::{Amount, Factor, QueueId, QueueTree, Quota};
use crate::{Partition, Resources};

/// Of one queue, in one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// What it gets when every queue is busy.
    pub guarantee: Resources,
    pub minimum: Resources,
    pub maximum: Resources,
    /// The maximum, where it is less than the parent's. It has no bound on the other resources.
    pub cap: Option<Resources>,
    /// Its place among all queues, by name.
    pub by_name: u32,
}

impl QueueTree {
    /// By [`QueueId`].
    pub fn divide(&self, partition: &Option<Partition>, total: &Resources) -> Vec<Share> {
        let mut shares: Vec<Share> = Vec::with_capacity(self.queues().len());
        for (id, spec) in self.iter() {
            let above = self.parent(id).map_or(total, |parent| &shares[parent.index()].maximum);
            let bound = |quota: Option<&Quota>, resource: &str| match quota?.get(resource)? {
                Amount::Fixed(amount) => Some(amount),
                Amount::OfParent(share) => Some(at_least_one(share, above.get(resource))),
                Amount::OfCluster(share) => Some(at_least_one(share, total.get(resource))),
                Amount::Weight(_) => None,
            };
            let own_maximum = partition.as_ref().map_or(Some(&spec.maximum), |it| spec.label_maximums.get(it));
            let minimum = total.map(|it, _| bound(partition.is_none().then_some(&spec.minimum), it).unwrap_or(0));
            let maximum =
                total.map(|it, _| bound(own_maximum, it).unwrap_or(u64::MAX).max(minimum.get(it)).min(above.get(it)));
            let binds = |resource: &str| {
                maximum.get(resource) < above.get(resource)
                    && (self.scheduling.counts_vcores || resource != Resources::VCORES)
            };
            let cap = total.map(|it, _| if binds(it) { maximum.get(it) } else { u64::MAX });
            let cap = total.amounts().any(|(it, _)| binds(it)).then_some(cap);
            shares.push(Share { guarantee: total.clone(), minimum, maximum, cap, by_name: 0 });
        }
        for (id, spec) in self.iter().filter(|(id, _)| !self.children(*id).is_empty()) {
            let (children, whole) = (self.children(id), shares[id.index()].guarantee.clone());
            let parts = match spec.order().is_by_weight() {
                true => self.divide_by_weight(&shares, children, &whole),
                false => self.divide_by_guarantee(children, partition, &whole, total),
            };
            children.iter().zip(parts).for_each(|(child, part)| shares[child.index()].guarantee = part);
        }
        for (place, id) in self.in_order_of_path().into_iter().enumerate() {
            shares[id.index()].by_name = place as u32;
        }
        shares
    }

    /// Gives each the same for its weight, but no less than its minimum and no more than its maximum.
    pub fn divide_by_weight(&self, shares: &[Share], among: &[QueueId], whole: &Resources) -> Vec<Resources> {
        let mut parts = vec![Resources::default(); among.len()];
        for (resource, amount) in whole.amounts() {
            let claims = Vec::from_iter(among.iter().map(|&id| {
                let Share { minimum, maximum, .. } = &shares[id.index()];
                let most = maximum.get(resource) as f64;
                (self.spec(id).weight.value(), (minimum.get(resource) as f64).min(most), most)
            }));
            let part = |level: f64, &(weight, least, most): &(f64, f64, f64)| (weight * level).clamp(least, most);
            let weights: f64 = claims.iter().map(|claim| claim.0).sum();
            let mut level = if weights > 0.0 { amount as f64 / weights } else { 0.0 };
            if claims.iter().any(|claim| part(level, claim) != claim.0 * level) {
                let highest = claims.iter().filter(|it| it.0 > 0.0).map(|it| it.2 / it.0).fold(0.0, f64::max);
                let mut range = (0.0, highest);
                for _ in 0..64 {
                    level = f64::midpoint(range.0, range.1);
                    let is_short = claims.iter().map(|claim| part(level, claim)).sum::<f64>() < amount as f64;
                    range = if is_short { (level, range.1) } else { (range.0, level) };
                }
            }
            for (its, claim) in parts.iter_mut().zip(&claims) {
                its.set(resource, part(level, claim).round() as u64);
            }
        }
        parts
    }

    /// Fixed amounts come first, and shrink alike if they do not fit. Percentages are of the rest. Weights divide what
    /// is then left. As in YARN, a part may be more than its queue's maximum lets it use.
    fn divide_by_guarantee(
        &self,
        among: &[QueueId],
        partition: &Option<Partition>,
        whole: &Resources,
        total: &Resources,
    ) -> Vec<Resources> {
        let mut parts = vec![Resources::default(); among.len()];
        let scaled = |amount: u64, by: u128, of: u128| (u128::from(amount) * by).checked_div(of).unwrap_or(0) as u64;
        for (resource, mut left) in whole.amounts() {
            let amounts = Vec::from_iter(among.iter().map(|&id| {
                let spec = self.spec(id);
                match partition
                    .as_ref()
                    .map_or(Some(&spec.guarantee), |it| spec.label_guarantees.get(it))?
                    .get(resource)?
                {
                    Amount::OfCluster(share) => Some(Amount::Fixed(share.of(total.get(resource)))),
                    amount => Some(amount),
                }
            }));
            let (mut fixed, mut weights) = (0, 0);
            for amount in amounts.iter().flatten() {
                match amount {
                    Amount::Fixed(amount) => fixed += u128::from(*amount),
                    Amount::Weight(weight) => weights += u128::from(weight.0),
                    Amount::OfParent(_) | Amount::OfCluster(_) => {}
                }
            }
            for turn in 0..3 {
                let before = left;
                for (its, amount) in parts.iter_mut().zip(&amounts) {
                    let part = match (turn, *amount) {
                        (0, Some(Amount::Fixed(amount))) => amount.min(scaled(before, amount.into(), fixed)),
                        (1, Some(Amount::OfParent(share))) => share.of(before),
                        (2, Some(Amount::Weight(weight))) => scaled(before, weight.0.into(), weights),
                        _ => continue,
                    };
                    its.set(resource, part.min(left));
                    left -= its.get(resource);
                }
            }
        }
        parts
    }
}

/// A small share of a few cores or GPUs must not come to none.
fn at_least_one(share: Factor, amount: u64) -> u64 {
    share.of(amount).max(u64::from(share > Factor::ZERO))
}
