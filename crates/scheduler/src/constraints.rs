//! Which nodes an ask's constraints allow, with what has been planned counted in.

use hawser_model::{ApplicationId, Constraint, NodeId, Rack, Scope, TagCount, Together};
use hawser_state::Cluster;
use hawser_state::index::{Spread, Tags};

use crate::claims::Wish;

/// The tagged containers that are planned, and not yet in the state.
#[derive(Clone, Default)]
pub(crate) struct Planned(Tags);

impl Planned {
    /// Counts one of the wish's containers in, or out.
    pub fn shift(&mut self, cluster: &Cluster, wish: Wish<'_>, node: NodeId, by: i32) {
        if let Some(terms) = wish.terms() {
            let rack = &cluster.facts().nodes[node.index()].spec.rack;
            self.0.shift(&terms.tags, wish.application.id, (node, rack), by);
        }
    }

    fn spreads<'s>(
        &'s self,
        cluster: &'s Cluster,
        tag: &str,
        of: Option<ApplicationId>,
    ) -> impl Iterator<Item = &'s Spread> + use<'s> {
        [cluster.index().tags.get(tag, of), self.0.get(tag, of)].into_iter().flatten()
    }

    /// The first of the wish's constraints that rules the node out.
    pub fn objection<'a>(&self, cluster: &Cluster, wish: Wish<'a>, node: NodeId) -> Option<&'a Constraint> {
        let (spec, own) = (&cluster.node(node)?.spec, Some(wish.application.id));
        let count = |scope, tag: &str, of| -> u32 {
            let within = |it: &Spread| {
                if scope == Scope::Node { it.nodes.get(&node) } else { it.racks.get(&spec.rack) }.copied()
            };
            self.spreads(cluster, tag, of).filter_map(within).sum()
        };
        wish.constraints().iter().find(|constraint| match constraint {
            Constraint::Attribute(test) => !test.holds_for(spec),
            Constraint::Together(Together { scope, tag }) => {
                count(*scope, tag, own) == 0 && self.spreads(cluster, tag, own).next().is_some()
            }
            Constraint::Count(TagCount { scope, tag, of_anyone, least, most }) => {
                !(*least..=most.unwrap_or(u32::MAX)).contains(&count(*scope, tag, own.filter(|_| !of_anyone)))
            }
        })
    }

    pub fn allows(&self, cluster: &Cluster, wish: Wish<'_>, node: NodeId) -> bool {
        wish.constraints().is_empty() || self.objection(cluster, wish, node).is_none()
    }

    /// The one rack to which the wish is tied, if there is such a one. Searching only there saves time.
    pub fn rack_of<'s>(&'s self, cluster: &'s Cluster, wish: Wish<'_>) -> Option<&'s Rack> {
        wish.constraints().iter().find_map(|constraint| {
            let Constraint::Together(Together { tag, .. }) = constraint else { return None };
            let mut racks = self.spreads(cluster, tag, Some(wish.application.id)).flat_map(|it| it.racks.keys());
            racks.next().filter(|first| racks.all(|other| other == *first))
        })
    }

    /// Whether they must share a rack, and none has been chosen.
    pub fn chooses_rack(&self, cluster: &Cluster, wishes: &[Wish<'_>]) -> bool {
        wishes.iter().any(|&wish| self.founding(cluster, wish).is_some_and(|it| it.scope == Scope::Rack))
    }

    /// A constraint of the wish to be together with containers of which there is none yet, so that it chooses for all.
    pub fn founding<'a>(&self, cluster: &Cluster, wish: Wish<'a>) -> Option<&'a Together> {
        let together =
            wish.constraints().iter().filter_map(|it| if let Constraint::Together(it) = it { Some(it) } else { None });
        let unbound = together.filter(|it| self.spreads(cluster, &it.tag, Some(wish.application.id)).next().is_none());
        unbound.min_by_key(|it| it.scope)
    }
}
