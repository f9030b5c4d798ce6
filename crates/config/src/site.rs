//! Changes some properties of one of Hadoop's `*-site.xml` files, and keeps every other byte of it.

use std::fs::{self, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

use crate::{ConfigError, write_private};

const EMPTY: &str = "<?xml version=\"1.0\"?>\n<configuration>\n</configuration>\n";

pub struct SiteFile {
    path: PathBuf,
    text: String,
    /// In the order of the file: name, value, and where it stands.
    properties: Vec<(String, String, Range<usize>)>,
    root: Range<usize>,
    changes: Vec<(String, String)>,
}

impl SiteFile {
    /// A file that does not exist reads as an empty one.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
        let text = match fs::read_to_string(path) {
            Ok(text) if !text.trim().is_empty() => text,
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                return Err(error("save it as UTF-8 first".into()));
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(error(cause.to_string())),
            Ok(_) | Err(_) => EMPTY.to_owned(),
        };
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options).map_err(|cause| error(cause.to_string()))?;
        let root = document.root_element();
        if !root.has_tag_name("configuration") {
            return Err(error(format!("it begins with <{}>, not <configuration>", root.tag_name().name())));
        }
        let part = |property: Node<'_, '_>, name: &str| {
            let element = property.children().find(|it| it.has_tag_name(name));
            element.and_then(|it| it.text()).or(property.attribute(name)).unwrap_or_default().trim().to_owned()
        };
        let properties = root.children().filter(|it| it.has_tag_name("property"));
        let properties = properties.map(|it| (part(it, "name"), part(it, "value"), it.range())).collect();
        let root = root.range();
        Ok(Self { path: path.to_owned(), text, properties, root, changes: Vec::new() })
    }

    /// As the file has it. What it includes is not read.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.iter().rev().find(|(its, ..)| its == name).map(|(_, value, _)| value.as_str())
    }

    /// The values of the names that begin so.
    pub fn values_from(&self, start: &str) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(move |(name, ..)| name.starts_with(start)).map(|(_, value, _)| value.as_str())
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.changes.push((name.into(), value.to_string()));
    }

    /// Leaves a value that the site has chosen.
    pub fn suggest(&mut self, name: &str, value: impl ToString) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Ours go last, where they override what the file includes.
    fn render(&self) -> String {
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let (mut text, mut from) = (String::new(), 0);
        for (.., range) in self.properties.iter().filter(|(name, ..)| self.changes.iter().any(|it| it.0 == *name)) {
            text += self.text[from..range.start].trim_end();
            from = range.end;
        }
        let inside = &self.text[from..self.root.end];
        text += &match inside.strip_suffix("/>") {
            Some(opening) => format!("{opening}>"),
            None => inside[..inside.rfind("</").unwrap_or(0)].trim_end().to_owned(),
        };
        for (name, value) in &self.changes {
            text += &format!("{newline}  <property><name>{name}</name><value>{}</value></property>", escape(value));
        }
        text + newline + "</configuration>" + &self.text[self.root.end..]
    }

    /// Whole or not at all. A link is followed, and the file keeps its mode.
    /// One that is already as it should be is left alone, so users can share a folder that they cannot write.
    pub fn write(&self) -> io::Result<()> {
        if self.changes.iter().all(|(name, value)| self.get(name) == Some(value)) {
            return Ok(());
        }
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let mode = path.metadata().map_or(Permissions::from_mode(0o644), |it| it.permissions());
        let written = write_private(&path, self.render().as_bytes()).and_then(|()| fs::set_permissions(&path, mode));
        written.map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(before: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("core-site.xml");
        fs::write(&path, before).unwrap();
        let mut file = SiteFile::read(&path).map_err(|error| error.cause)?;
        file.set("a", "x<&");
        file.suggest("b", 2);
        file.write().unwrap();
        Ok(fs::read_to_string(path).unwrap())
    }

    #[test]
    fn other_properties_comments_and_the_way_it_was_saved_are_kept() {
        let before = "\u{feff}<configuration>\r\n <!-- é -->\r\n <property>\r\n<name> a </name><value>1</value></property>\r\n \
                      <property name='b' value='1'/>\r\n</configuration>\r\n";
        let after = "\u{feff}<configuration>\r\n <!-- é -->\r\n <property name='b' value='1'/>\r\n  \
                     <property><name>a</name><value>x&lt;&amp;</value></property>\r\n</configuration>\r\n";
        assert_eq!(edit(before).unwrap(), after);
        assert_eq!(edit(after).unwrap(), after);
    }

    #[test]
    fn an_empty_file_is_filled_and_a_broken_one_is_refused() {
        for empty in ["", "<configuration/>", "<!DOCTYPE configuration><configuration ></configuration >"] {
            let after = edit(empty).unwrap();
            assert!(after.contains("<name>b</name><value>2</value>"), "{after}");
            assert_eq!(edit(&after).unwrap().matches("<property>").count(), 2);
        }
        assert!(edit("<configuration><property>").is_err());
        assert_eq!(edit("<allocations/>").unwrap_err(), "it begins with <allocations>, not <configuration>");
    }
}
