//! Which queue an application goes to, and who may do what in one.

use hawser_model::{Action, Create, Invalid, Otherwise, QueuePath, QueueSpec, QueueTree, Rule, User, Who, require};

pub struct Submitter {
    pub user: User,
    /// The primary one comes first.
    pub groups: Vec<String>,
}

impl Submitter {
    /// `groups` are those that the operating system knows. The tree's own list for the user replaces them.
    pub fn new(queues: &QueueTree, user: User, groups: Vec<String>) -> Self {
        Self { groups: queues.scheduling.groups.get(&user).map_or(groups, |listed| listed.0.clone()), user }
    }

    /// The whole path of a leaf that is there or may be created, and that takes this user's applications.
    pub fn route(&self, queues: &QueueTree, application: &str, named: &QueuePath) -> Result<QueuePath, Invalid> {
        let path = self.place(queues, application, named)?;
        self.check_may_submit(queues, &path).map(|()| path)
    }

    fn place(&self, queues: &QueueTree, application: &str, named: &QueuePath) -> Result<QueuePath, Invalid> {
        let mut route = Route { queues, submitter: self, application, named, default: "root.default".parse()? };
        route.by_rules()?.map_or_else(|| queues.resolve(named), Ok)
    }

    /// Whether the rules would put this user's application in that queue if it were named, creating it if need be.
    pub fn would_place_in(&self, queues: &QueueTree, application: &str, path: &QueuePath) -> bool {
        self.place(queues, application, path).is_ok_and(|it| it == *path)
    }

    pub fn check_may_submit(&self, queues: &QueueTree, path: &QueuePath) -> Result<(), Invalid> {
        let created = queues.to_create(path)?;
        let lineage = Vec::from_iter(created.iter().chain(lineage(queues, path)));
        require!(self.may_submit_to(&lineage), "{} may not submit to queue {path}", self.user);
        Ok(())
    }

    pub fn may_submit(&self, queues: &QueueTree, path: &QueuePath) -> bool {
        self.may_submit_to(&Vec::from_iter(lineage(queues, path)))
    }

    /// A right on a queue holds for all that is beneath it. Everyone may submit to a root that does not say who may.
    fn may_submit_to(&self, lineage: &[&QueueSpec]) -> bool {
        let mut acls = lineage.iter().flat_map(|it| [&it.submitters, &it.administrators]).flatten();
        lineage.last().is_some_and(|root| root.submitters.is_none())
            || acls.any(|it| it.allows(&self.user, &self.groups))
    }

    pub fn administers(&self, queues: &QueueTree, path: &QueuePath) -> bool {
        lineage(queues, path).flat_map(|it| &it.administrators).any(|acl| acl.allows(&self.user, &self.groups))
    }
}

/// Those of the queue and its parents that exist, up to the root.
fn lineage<'a>(queues: &'a QueueTree, path: &QueuePath) -> impl Iterator<Item = &'a QueueSpec> {
    std::iter::successors(Some(path.clone()), QueuePath::parent).filter_map(|it| Some(queues.spec(queues.id(&it)?)))
}

struct Route<'a> {
    queues: &'a QueueTree,
    submitter: &'a Submitter,
    application: &'a str,
    named: &'a QueuePath,
    default: QueuePath,
}

impl Route<'_> {
    fn by_rules(&mut self) -> Result<Option<QueuePath>, Invalid> {
        let (queues, Submitter { user, groups }) = (self.queues, self.submitter);
        for (number, rule) in (1..).zip(queues.rules()) {
            let applies = match &rule.who {
                Who::Anyone => true,
                Who::User(name) => name == user.as_str(),
                Who::Group(name) => groups.contains(name),
                Who::Application(name) => name == self.application,
            };
            if !applies || (rule.queue.contains("%specified") && *self.named == QueuePath::default()) {
                continue;
            }
            let (path, cause) = match (rule.action, self.expand(rule)) {
                (Action::Reject, _) if *self.named == QueuePath::default() => {
                    return Err(Invalid(format!("rule {number} of the queues rejects it; name a queue")));
                }
                (Action::Reject, _) => {
                    let named = self.named;
                    return Err(Invalid(format!("rule {number} of the queues rejects it, with the queue {named}")));
                }
                (Action::SetDefault, Ok(path)) => {
                    self.default = path;
                    continue;
                }
                (_, Err(cause)) => (None, cause),
                (Action::Place, Ok(path)) => match self.check(rule, &path) {
                    Ok(()) => return Ok(Some(path)),
                    Err(cause) => (Some(path), cause),
                },
            };
            let is_there = path.and_then(|path| queues.id(&path)).is_some_and(|id| queues.spec(id).is_parent);
            match rule.otherwise {
                Otherwise::Skip => {}
                Otherwise::SkipIfAbsent if !is_there => {}
                Otherwise::Default => return Ok(Some(self.default.clone())),
                Otherwise::SkipIfAbsent | Otherwise::Reject => return Err(cause),
            }
        }
        Ok(None)
    }

    /// What a rule may not create must be declared: that another has created it does not count.
    fn check(&self, rule: &Rule, path: &QueuePath) -> Result<(), Invalid> {
        self.queues.to_create(path)?;
        let needed = match rule.create {
            Create::Nothing => Some(path.clone()),
            Create::Leaf => path.parent(),
            Create::Parents => None,
        };
        needed.filter(|it| !self.is_declared(it)).map_or(Ok(()), |it| Err(self.queues.unknown(&it)))
    }

    fn is_declared(&self, path: &QueuePath) -> bool {
        self.queues.id(path).is_some_and(|id| !self.queues.spec(id).is_created)
    }

    fn expand(&self, rule: &Rule) -> Result<QueuePath, Invalid> {
        let Submitter { user, groups } = self.submitter;
        let mut name = String::new();
        for part in rule.queue.split('.') {
            let clean = |text: &str| text.replace('.', "_dot_");
            let has_queue = |group: &String| {
                let path = format!("{name}{group}").parse().and_then(|it| self.queues.resolve(&it));
                path.is_ok_and(|path| self.is_declared(&path))
            };
            let with_queue = |skipped| groups.iter().skip(skipped).map(|group| clean(group)).find(has_queue);
            let text = match part {
                "%specified" => Some(self.named.to_string()),
                "%default" => Some(self.default.to_string()),
                "%user" => Some(clean(user.as_str())),
                "%application" => Some(clean(self.application)),
                "%primary_group" => groups.first().map(|group| clean(group)),
                "%secondary_group" => with_queue(1),
                "%existing_group" => with_queue(0),
                plain => Some(plain.to_owned()),
            };
            name += &text.ok_or_else(|| Invalid(format!("{user} has no group for {part}")))?;
            name.push('.');
        }
        name.pop();
        self.queues.resolve(&name.parse()?)
    }
}
