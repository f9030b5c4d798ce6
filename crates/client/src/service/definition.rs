//! A service's definition as its master uses it: which recipe an instance has, and what fills its placeholders.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use hawser_api::{Convert, pb};
use hawser_model::limits::{LAUNCH_BYTES, check_length};
use hawser_model::service::{Brief, ComponentName, Instance, InstanceName, Placeholder, Recipe, ServiceSpec};
use hawser_model::{AskKey, Constraint, Invalid, LaunchSpec, Scope, Terms};
use prost::Message;

use super::slot::Slot;

fn hash(bytes: &[u8]) -> u64 {
    let hash = blake3::hash(bytes);
    u64::from_le_bytes(std::array::from_fn(|byte| hash.as_bytes()[byte]))
}

/// An instance's containers are asked for under this id, so that each says whose it is, even after its end.
pub fn request_id(instance: &InstanceName) -> i64 {
    (hash(instance.to_string().as_bytes()) >> 1) as i64
}

pub(super) struct Revision {
    pub recipe: Recipe,
    references: BTreeSet<Placeholder>,
}

impl Revision {
    /// Its containers are tagged with their component, and with each port that no other on their node may have.
    pub fn key(&self, instance: &InstanceName) -> AskKey {
        let (Recipe { shape, ports, max_per_node, max_per_rack, .. }, own) =
            (&self.recipe, instance.component.as_str());
        let mut tags = BTreeSet::from_iter(ports.iter().filter_map(|it| Some(format!("port={}", it.number?))));
        let mut constraints = Vec::from_iter(tags.iter().map(|port| Constraint::away_from(Scope::Node, port)));
        for (scope, most) in [(Scope::Node, max_per_node), (Scope::Rack, max_per_rack)] {
            constraints.extend(most.and_then(NonZeroU32::new).map(|most| Constraint::at_most(most, scope, own)));
        }
        tags.extend((!constraints.is_empty()).then(|| own.to_owned()));
        AskKey::new(request_id(instance), shape.clone()).on(Terms { tags, constraints, ..Terms::default() })
    }
}

pub(super) struct Definition {
    pub version: u64,
    pub spec: Arc<ServiceSpec>,
    /// The revision that each component should have.
    pub current: BTreeMap<ComponentName, u64>,
    /// And the one that it had before the update that is under way.
    pub former: BTreeMap<ComponentName, u64>,
    pub revisions: BTreeMap<u64, Revision>,
}

/// What a recipe's placeholders say of other instances.
pub(super) struct Peers {
    values: BTreeMap<Placeholder, String>,
    pub hash: u64,
    /// The first address that is left out of a list, as its instance has yet to have one.
    pub lacks: Option<Invalid>,
}

impl Definition {
    pub fn new(Brief { version, spec, former, .. }: &Brief) -> Self {
        let revision = |recipe: &Recipe| hash(&Convert::<pb::Recipe>::to_wire(recipe).encode_to_vec());
        let revisions_of =
            |spec: &ServiceSpec| spec.components.iter().map(|it| (it.name.clone(), revision(&it.recipe))).collect();
        let recipes = former.iter().chain([spec]).flat_map(|it| &it.components).map(|it| &it.recipe);
        Self {
            version: *version,
            spec: spec.clone(),
            current: revisions_of(spec),
            former: former.as_deref().map(revisions_of).unwrap_or_default(),
            revisions: recipes
                .map(|it| (revision(it), Revision { recipe: it.clone(), references: it.references() }))
                .collect(),
        }
    }

    /// An instance that is down counts with its last address, which it is likely to have again. It fails while one that
    /// is named by itself has yet to have any.
    pub fn peers(&self, revision: &Revision, slots: &BTreeMap<InstanceName, Slot>) -> Result<Peers, Invalid> {
        let look_up = |name: &InstanceName, look: &dyn Fn(&Instance) -> Option<String>| {
            let placed = slots.get(name).map(|it| &it.record).filter(|it| !it.host.is_empty());
            placed.and_then(look).ok_or_else(|| Invalid(format!("the address of {name}")))
        };
        let mut lacks = None;
        let mut join = |component, look: &dyn Fn(&Instance) -> Option<String>| {
            let each = self.spec.component(component)?.instances().map(|name| look_up(&name, look));
            let known = each.filter_map(|it| it.map_err(|unknown| _ = lacks.get_or_insert(unknown)).ok());
            Ok::<_, Invalid>(Vec::from_iter(known).join(","))
        };
        let mut values = BTreeMap::new();
        for placeholder in &revision.references {
            let value = match placeholder {
                Placeholder::HostOf(name) => look_up(name, &|it| Some(it.host.clone()))?,
                Placeholder::PortOf(name, port) => look_up(name, &|it| it.ports.get(port).map(u32::to_string))?,
                Placeholder::CountOf(component) => self.spec.component(component)?.count.to_string(),
                Placeholder::HostsOf(component) => join(component, &|it| Some(it.host.clone()))?,
                Placeholder::AddressesOf(component, port) => join(component, &|it| it.address(port))?,
                _ => continue,
            };
            values.insert(placeholder.clone(), value);
        }
        let hash = hash(Vec::from_iter(values.values().map(String::as_str)).join(" ").as_bytes());
        Ok(Peers { values, hash, lacks })
    }

    pub fn launch(&self, recipe: &Recipe, instance: &Instance, peers: &Peers) -> Result<LaunchSpec, Invalid> {
        let value = |placeholder| match placeholder {
            Placeholder::Service => Some(self.spec.name.to_string()),
            Placeholder::Instance => Some(instance.name.to_string()),
            Placeholder::Index => Some(instance.name.index.to_string()),
            Placeholder::Host => Some(instance.host.clone()),
            Placeholder::Port(name) => instance.ports.get(&name).map(u32::to_string),
            other => peers.values.get(&other).cloned(),
        };
        let mut bytes = 0;
        let mut launch = recipe.fill(|placeholder| {
            let text = value(placeholder).ok_or_else(|| Invalid("a placeholder has no value".into()))?;
            bytes += text.len();
            check_length("what fills the placeholders", bytes, LAUNCH_BYTES).map(|()| text)
        })?;
        let own = [
            ("SERVICE", Placeholder::Service),
            ("INSTANCE", Placeholder::Instance),
            ("INSTANCE_INDEX", Placeholder::Index),
            ("HOST", Placeholder::Host),
        ];
        let port = |name: &String| {
            (format!("PORT_{}", name.to_uppercase().replace('-', "_")), Placeholder::Port(name.clone()))
        };
        let variables = own.into_iter().map(|(name, it)| (name.to_owned(), it)).chain(instance.ports.keys().map(port));
        launch.environment.extend(variables.filter_map(|(name, it)| Some((format!("HAWSER_{name}"), value(it)?))));
        Ok(launch)
    }
}
