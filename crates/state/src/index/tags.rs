//! Where the containers with each tag are.

use std::collections::BTreeMap;

use hawser_model::{ApplicationId, NodeId, Rack};

/// Of one tag. No count is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spread {
    pub nodes: BTreeMap<NodeId, u32>,
    pub racks: BTreeMap<Rack, u32>,
}

/// For each tag: of all applications, and of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(BTreeMap<String, BTreeMap<Option<ApplicationId>, Spread>>);

fn shift<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K, by: i32) {
    match counts.get(key).unwrap_or(&0).saturating_add_signed(by) {
        0 => counts.remove(key),
        count => counts.insert(key.clone(), count),
    };
}

impl Tags {
    pub fn get(&self, tag: &str, of: Option<ApplicationId>) -> Option<&Spread> {
        self.0.get(tag)?.get(&of)
    }

    /// Counts containers in, or out.
    pub fn shift<'t>(
        &mut self,
        tags: impl IntoIterator<Item = &'t String>,
        application: ApplicationId,
        (node, rack): (NodeId, &Rack),
        by: i32,
    ) {
        for tag in tags {
            let all = self.0.entry(tag.clone()).or_default();
            for of in [None, Some(application)] {
                let spread = all.entry(of).or_default();
                shift(&mut spread.nodes, &node, by);
                shift(&mut spread.racks, rack, by);
                if spread.nodes.is_empty() {
                    all.remove(&of);
                }
            }
            if all.is_empty() {
                self.0.remove(tag);
            }
        }
    }

    pub(super) fn move_node(&mut self, node: NodeId, from: &Rack, to: &Rack) {
        for spread in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            let count = spread.nodes.get(&node).map_or(0, |&count| count as i32);
            shift(&mut spread.racks, from, -count);
            shift(&mut spread.racks, to, count);
        }
    }
}
