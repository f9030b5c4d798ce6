//! The Capacity scheduler's rules for choosing a queue, in its older form and in JSON.

use hawser_model::{Action, Create, Invalid, Otherwise, QueueTree, Rule, Who, require};
use serde_json::Value;

use super::capacity::Section;
use super::read_text;
use crate::ConfigError;
use crate::properties::Properties;

pub(super) fn read(all: &Properties, tree: &QueueTree) -> Result<Vec<Rule>, ConfigError> {
    let global = Section::global(all);
    let checked = |rules: Vec<Rule>| rules.iter().try_for_each(|rule| check(tree, rule)).map(|()| rules);
    let is_json = global.parse("mapping-rule-format", |text| {
        require!(["legacy", "json"].contains(&&*text.to_ascii_lowercase()), "{text:?} is not legacy or json");
        Ok(text.eq_ignore_ascii_case("json"))
    })?;
    let mut rules = Vec::new();
    if is_json == Some(true) {
        let from_file = |path: &str| checked(json(&read_text(path.as_ref()).map_err(|it| Invalid(it.to_string()))?)?);
        let inline = global.parse("mapping-rule-json", |text| checked(json(text)?))?;
        rules.extend(inline.map_or_else(|| global.parse("mapping-rule-json-file", from_file), |it| Ok(Some(it)))?);
    } else {
        rules.extend(global.parse("queue-mappings", |text| checked(legacy(text, "")?))?);
        rules.extend(global.parse("queue-placement-rules.app-name", |text| checked(legacy(text, "a:")?))?);
    }
    all.get("yarn.scheduler.queue-placement-rules")?;
    let (overrides, mut rules) = (global.is_on("queue-mappings-override.enable")?, rules.concat());
    if !overrides && !rules.is_empty() {
        rules.insert(0, Rule::to("%specified", Otherwise::Reject));
    }
    Ok(rules)
}

/// Hadoop does not start with a rule whose fixed queue could never be used.
fn check(tree: &QueueTree, rule: &Rule) -> Result<(), Invalid> {
    rule.validate()?;
    if rule.action == Action::Place && !rule.queue.contains('%') {
        tree.to_create(&tree.resolve(&rule.queue.parse()?)?)?;
    }
    Ok(())
}

fn legacy(text: &str, kind: &str) -> Result<Vec<Rule>, Invalid> {
    let rule = |text: &str| {
        let text = format!("{kind}{text}");
        let [kind, name, queue] = Vec::from_iter(text.split(':').map(str::trim))[..] else {
            return Err(Invalid(format!("{text:?} is not u:USER:QUEUE or g:GROUP:QUEUE")));
        };
        let who = match (&*kind.to_ascii_lowercase(), name) {
            ("u", "%user") | ("a", "%application") => Who::Anyone,
            ("u", _) => format!("user {name}").parse()?,
            ("g", _) => format!("group {name}").parse()?,
            ("a", _) => format!("application {name}").parse()?,
            _ => return Err(Invalid(format!("{text:?} does not begin with u: or g:"))),
        };
        Ok(Rule { who, ..Rule::to(queue, Otherwise::Default) })
    };
    text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(rule).collect()
}

fn json(text: &str) -> Result<Vec<Rule>, Invalid> {
    let whole: Value = serde_json::from_str(text).map_err(|cause| Invalid(cause.to_string()))?;
    let rule = |rule: &Value| {
        let part = |name: &str| rule[name].as_str().ok_or_else(|| Invalid(format!("a rule lacks its {name}")));
        let who = match (part("type")?, part("matches")?) {
            ("user", "*") | ("application", "*" | "%application") => Who::Anyone,
            (kind, name) => format!("{kind} {name}").parse()?,
        };
        let beneath = |name: &str| part("parentQueue").map_or(name.into(), |parent| format!("{parent}.{name}"));
        let (action, queue) = match part("policy")? {
            "reject" => (Action::Reject, String::new()),
            "setDefaultQueue" => (Action::SetDefault, part("value")?.into()),
            "defaultQueue" => (Action::Place, "%default".into()),
            "specified" => (Action::Place, "%specified".into()),
            "custom" => (Action::Place, part("customPlacement")?.into()),
            "user" => (Action::Place, beneath("%user")),
            "applicationName" => (Action::Place, beneath("%application")),
            "primaryGroup" => (Action::Place, beneath("%primary_group")),
            "secondaryGroup" => (Action::Place, beneath("%secondary_group")),
            "primaryGroupUser" => (Action::Place, beneath("%primary_group.%user")),
            "secondaryGroupUser" => (Action::Place, beneath("%secondary_group.%user")),
            other => return Err(Invalid(format!("{other} is not a rule's policy"))),
        };
        let otherwise = match part("fallbackResult").unwrap_or("skip") {
            _ if queue == "%default" => Otherwise::Reject,
            "placeDefault" => Otherwise::Default,
            other => other.parse()?,
        };
        let create = if rule["create"].as_bool().unwrap_or(true) { Create::Parents } else { Create::Nothing };
        Ok(Rule { who, action, queue, create, otherwise })
    };
    whole["rules"].as_array().ok_or_else(|| Invalid("it has no list of rules".into()))?.iter().map(rule).collect()
}
