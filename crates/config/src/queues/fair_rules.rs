//! The Fair scheduler's rules for choosing a queue.

use hawser_model::{Action, Create, Otherwise, QueuePath, Rule};

use super::fair::PREFIX;
use crate::ConfigError;
use crate::properties::{Properties, is_true};
use crate::xml::Element;

fn rule(queue: impl Into<String>, create: Create) -> Rule {
    let queue = queue.into();
    // A queue that was named, and can be neither used nor created, is not passed over.
    let otherwise =
        if queue == "%specified" && create != Create::Nothing { Otherwise::Reject } else { Otherwise::SkipIfAbsent };
    Rule { create, ..Rule::to(queue, otherwise) }
}

pub(super) fn read(
    policy: Option<&Element>,
    site: &Properties,
    ignored: &mut Vec<String>,
) -> Result<Vec<Rule>, ConfigError> {
    let (elements, others): (Vec<_>, Vec<_>) =
        policy.iter().flat_map(|it| &it.children).partition(|it| it.name.eq_ignore_ascii_case("rule"));
    ignored.extend(others.into_iter().map(Element::as_ignored));
    let mut rules = if elements.is_empty() { usual(site) } else { chosen(&elements) }?;
    // Its queue may turn out to be beneath a leaf.
    rules
        .last_mut()
        .into_iter()
        .filter(|it| it.action == Action::Place)
        .for_each(|last| last.otherwise = Otherwise::Reject);
    Ok(rules)
}

fn chosen(elements: &[&Element]) -> Result<Vec<Rule>, ConfigError> {
    let Some(last) = elements.last() else { return Ok(Vec::new()) };
    let (mut rules, mut is_over) = (Vec::new(), false);
    for element in elements {
        if is_over {
            return Err(element.origin.error("this rule follows one that always matches"));
        }
        let (own, always) = written(element, true)?;
        rules.push(own);
        is_over = always;
    }
    is_over.then_some(rules).ok_or_else(|| {
        last.origin.error("the last rule may not match; end with reject, or with one that creates its queue")
    })
}

fn usual(site: &Properties) -> Result<Vec<Rule>, ConfigError> {
    let is_on = |key: &str| site.flag(&format!("{PREFIX}{key}")).map(|it| it.unwrap_or(true));
    let create = if is_on("allow-undeclared-pools")? { Create::Parents } else { Create::Nothing };
    let of_user = is_on("user-as-default-queue")?.then(|| rule("root.%user", create));
    let last = (of_user.is_none() || create == Create::Nothing).then(|| rule("root.default", Create::Parents));
    Ok([Some(rule("%specified", create)), of_user, last].into_iter().flatten().collect())
}

/// Also gives whether it always matches.
fn written(element: &Element, may_nest: bool) -> Result<(Rule, bool), ConfigError> {
    let name = element.attribute("name").unwrap_or_default().trim();
    let error = |cause: &str| element.origin.error(format!("the rule {name:?} {cause}"));
    let creates = element.attribute("create").is_none_or(|it| it.trim().is_empty() || is_true(it));
    let nested = element.children.iter().rev().find(|it| it.name.eq_ignore_ascii_case("rule"));
    let create = if creates { Create::Parents } else { Create::Nothing };
    let (part, create, always) = match (&*name.to_ascii_lowercase(), nested) {
        ("reject" | "nesteduserqueue", _) if !may_nest => return Err(error("cannot stand inside another")),
        ("nesteduserqueue", None) => return Err(error("needs a rule inside it")),
        ("specified" | "default" | "reject", Some(_)) => return Err(error("cannot have a rule inside it")),
        ("reject", _) => return Ok((Rule { action: Action::Reject, ..Rule::default() }, true)),
        ("specified", _) => return Ok((rule("%specified", create), false)),
        ("default", _) => {
            let queue = element.attribute("queue").map(str::trim).filter(|it| !it.is_empty()).unwrap_or("default");
            let queue = queue.parse::<QueuePath>().map_err(|it| element.origin.error(it))?;
            return Ok((rule(queue.as_str(), create), creates));
        }
        ("user" | "nesteduserqueue", _) => ("%user", create, creates),
        ("primarygroup", _) => ("%primary_group", create, creates),
        ("secondarygroupexistingqueue", _) => ("%existing_group", Create::Nothing, false),
        _ => return Err(error("is not one of the Fair scheduler's")),
    };
    let Some((parent, parent_always)) = nested.map(|it| written(it, false)).transpose()? else {
        return Ok((rule(format!("root.{part}"), create), always));
    };
    let create = if create == Create::Parents && parent.create == Create::Nothing { Create::Leaf } else { create };
    Ok((rule(format!("{}.{part}", parent.queue), create), always && parent_always))
}
