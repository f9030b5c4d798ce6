//! The `{{...}}` in a component's command, environment and templates.

use super::{ComponentName, InstanceName};
use crate::Invalid;

const OPEN: &str = "{{";
const CLOSE: &str = "}}";
const ADVICE: &str = "write {{{{ for a literal {{";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placeholder {
    Service,
    Instance,
    Index,
    Host,
    Port(String),
    HostOf(InstanceName),
    PortOf(InstanceName, String),
    CountOf(ComponentName),
    /// These two are joined by commas, in order of index.
    HostsOf(ComponentName),
    AddressesOf(ComponentName, String),
}

impl Placeholder {
    fn parse(text: &str) -> Option<Self> {
        Some(match Vec::from_iter(text.trim().to_ascii_lowercase().split('.'))[..] {
            ["service"] => Self::Service,
            ["instance"] => Self::Instance,
            ["index"] => Self::Index,
            ["host"] => Self::Host,
            ["port", port] => Self::Port(port.into()),
            [instance, "host"] => Self::HostOf(instance.parse().ok()?),
            [instance, "port", port] => Self::PortOf(instance.parse().ok()?, port.into()),
            [component, "count"] => Self::CountOf(component.parse().ok()?),
            [component, "hosts"] => Self::HostsOf(component.parse().ok()?),
            [component, "addresses", port] => Self::AddressesOf(component.parse().ok()?, port.into()),
            _ => return None,
        })
    }

    /// The component that it tells of, unless it tells of the instance that reads it.
    pub fn component(&self) -> Option<&ComponentName> {
        match self {
            Self::Service | Self::Instance | Self::Index | Self::Host | Self::Port(_) => None,
            Self::HostOf(instance) | Self::PortOf(instance, _) => Some(&instance.component),
            Self::CountOf(component) | Self::HostsOf(component) | Self::AddressesOf(component, _) => Some(component),
        }
    }
}

/// Replaces each placeholder, in one pass: what `value` gives is never read as a template.
pub fn fill(text: &str, mut value: impl FnMut(Placeholder) -> Result<String, Invalid>) -> Result<String, Invalid> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(OPEN) {
        filled += before;
        if let Some(after) = after.strip_prefix(OPEN) {
            (rest, filled) = (after, filled + OPEN);
            continue;
        }
        // As in JSON's `{{{host}}: 1}`.
        let inner = after.trim_start_matches('{');
        filled += &after[..after.len() - inner.len()];
        let (name, after) =
            inner.split_once(CLOSE).ok_or_else(|| Invalid(format!("a {OPEN} is not closed; {ADVICE}")))?;
        let unknown = || {
            let name = String::from_iter(name.chars().take(60));
            Invalid(format!("{OPEN}{}{CLOSE} is not a placeholder; {ADVICE}", name.escape_debug()))
        };
        filled += &value(Placeholder::parse(name).ok_or_else(unknown)?)?;
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        let filled = |text| fill(text, |_| Ok("{{index}}".into())).map_err(|it| it.0);
        assert_eq!(filled("a{{ Host }}b\r\n$x `y` }}").as_deref(), Ok("a{{index}}b\r\n$x `y` }}"));
        assert_eq!(filled("{{{{.Name}}").as_deref(), Ok("{{.Name}}"));
        assert_eq!(filled("{{{db-0.port.sql}}}").as_deref(), Ok("{{{index}}}"));
        assert!(filled("{{.Name}}").is_err_and(|it| it.contains("{{.Name}} is not a placeholder")));
        assert!(filled("{{host").is_err_and(|it| it.contains("not closed")));
    }
}
