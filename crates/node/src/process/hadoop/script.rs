//! The script that runs one of Hadoop's commands.
//!
//! Nothing in it is escaped, on purpose. Each value is expanded once by the shell and the command twice, and frameworks
//! quote for exactly that. It all comes from the container's own submitter, who may run what they like.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

/// What Hadoop's own classes need from Java 17 on. The first option lets Java 8 pass over the rest.
const ADD_OPENS: &str = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED \
                         --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";

pub(super) fn render(environment: &BTreeMap<String, String>, command: &[Bytes], logs: &str) -> String {
    let fill = |text: &str| {
        let marks = [("<CPS>", ":"), ("<ADD_OPENS>", ADD_OPENS), ("{{", "$"), ("}}", ""), ("<LOG_DIR>", logs)];
        marks.into_iter().fold(text.to_owned(), |text, (mark, meaning)| text.replace(mark, meaning))
    };
    let environment = environment.iter().map(|(name, value)| (name.as_str(), fill(value))).collect();
    let mut script = String::from("#!/bin/bash\nset -e -o pipefail\nexport JVM_PID=\"$$\"\n");
    for name in in_order_of_need(&environment) {
        script += &format!("export {name}=\"{}\"\n", environment[name]);
    }
    let command = Vec::from_iter(command.iter().map(|word| fill(&String::from_utf8_lossy(word))));
    script + &format!("exec /bin/bash -c \"{}\"\n", command.join(" "))
}

fn mentions(value: &str) -> impl Iterator<Item = &str> {
    value.split('$').skip(1).filter_map(|after| {
        after.trim_start_matches(['{', '#']).split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    })
}

/// Each variable comes after those that it mentions, unless they mention it in turn.
fn in_order_of_need<'a>(environment: &'a BTreeMap<&'a str, String>) -> Vec<&'a str> {
    let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
    // A name, and whether those that it mentions are done.
    let mut stack = Vec::from_iter(environment.keys().rev().map(|&name| (name, false)));
    while let Some((name, is_ready)) = stack.pop() {
        if is_ready {
            ordered.push(name);
        } else if let Some(value) = environment.get(name).filter(|_| seen.insert(name)) {
            stack.push((name, true));
            stack.extend(mentions(value).map(|other| (other, false)));
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(environment: &[(&str, &str)], command: &str) -> String {
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let script = render(&environment, &[command.to_owned().into()], "/logs");
        let output = std::process::Command::new("/bin/bash").args(["-c", &script]).env("OLD", "old").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    #[test]
    fn variables_are_set_after_those_that_they_mention() {
        let environment =
            [("A", "{{B}}<CPS>${Z}"), ("B", "$Z/b"), ("OLD", "$OLD+<LOG_DIR>"), ("X", "$Y"), ("Y", "$X"), ("Z", "z")];
        assert_eq!(run(&environment, "echo $A $OLD"), "z/b:z old+/logs\n");
    }

    #[test]
    fn a_command_is_expanded_twice_and_a_name_with_a_dot_is_named() {
        assert_eq!(run(&[("A", "a")], r#"printf '[%s]' '$A' '\$A' \"\$A b\""#), "[a][$A][a b]");
        assert!(run(&[("a.b", "1")], "echo ran").contains("a.b"));
    }
}
