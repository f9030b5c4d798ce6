//! An XML file as a tree of elements, with what it includes in place.

use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

use crate::ConfigError;
use crate::source::{Lines, Origin, read_text};

const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
/// In all, which also ends a file that includes itself.
const INCLUDES: u32 = 64;
const DEPTH: usize = 100;

pub(crate) struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    /// Untrimmed, since a space means something in an ACL.
    pub text: String,
    pub children: Vec<Element>,
    pub origin: Origin,
    /// If it is the root of a file that another includes.
    file: Option<PathBuf>,
}

struct Source<'a> {
    path: &'a Path,
    lines: Lines,
    /// Of the blank space before the first tag, which XML does not allow and people leave.
    skipped: usize,
}

impl Element {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, path)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::parse_within(text, path, &mut { INCLUDES })
    }

    fn parse_within(text: &str, path: &Path, includes_left: &mut u32) -> Result<Self, ConfigError> {
        let body = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let source = Source { path, lines: Lines::of(text), skipped: text.len() - body.len() };
        check_depth(body, &source)?;
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(body, options).map_err(|cause| {
            let origin = Origin::line(path, source.lines.at(source.skipped) - 1 + cause.pos().row as usize);
            match cause {
                roxmltree::Error::UnknownEntityReference(name, _) => {
                    origin.error(format!("the entity &{name}; is not declared, or is external, which is not allowed"))
                }
                cause => origin.error(cause),
            }
        })?;
        Self::of(document.root_element(), &source, includes_left)
    }

    fn of(node: Node<'_, '_>, source: &Source<'_>, includes_left: &mut u32) -> Result<Self, ConfigError> {
        let mut element = Self {
            name: node.tag_name().name().into(),
            attributes: node.attributes().map(|it| (it.name().into(), it.value().into())).collect(),
            text: node.children().filter(Node::is_text).filter_map(|it| it.text()).collect(),
            children: Vec::new(),
            file: None,
            origin: Origin::line(source.path, source.lines.at(source.skipped + node.range().start)),
        };
        for node in node.children().filter(Node::is_element) {
            let child = Self::of(node, source, includes_left)?;
            match node.has_tag_name((XINCLUDE, "include")) {
                true => element.children.extend(child.included(source.path, includes_left)?),
                false => element.children.push(child),
            }
        }
        Ok(element)
    }

    fn included(self, from: &Path, includes_left: &mut u32) -> Result<Vec<Self>, ConfigError> {
        let href = self.attribute("href").unwrap_or_default();
        let local = href.strip_prefix("file://").or(href.strip_prefix("file:")).unwrap_or(href);
        let too_many = || self.origin.error(format!("there are over {INCLUDES} includes; does a file include itself?"));
        *includes_left = includes_left.checked_sub(1).ok_or_else(too_many)?;
        let path = from.with_file_name("").join(local);
        let text =
            if local.contains("://") { Err(self.origin.error("only files can be included")) } else { read_text(&path) };
        match (text, self.children.into_iter().find(|it| it.name == "fallback")) {
            (Ok(text), _) => {
                Ok(vec![Self { file: Some(path.clone()), ..Self::parse_within(&text, &path, includes_left)? }])
            }
            (Err(_), Some(fallback)) => Ok(fallback.children),
            (Err(cause), None) => Err(self.origin.error(format!("cannot include {}: {}", path.display(), cause.cause))),
        }
    }

    /// The files that it includes, however deep.
    pub fn includes(&self) -> Vec<&Path> {
        self.children.iter().flat_map(|it| it.file.as_deref().into_iter().chain(it.includes())).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().rev().find(|it| it.name == name)
    }

    pub fn parse_text<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, hawser_model::Invalid>,
    ) -> Result<T, ConfigError> {
        parse(self.text.trim()).map_err(|cause| self.origin.error(format!("<{}>: {cause}", self.name)))
    }

    pub fn as_ignored(&self) -> String {
        format!("{}: <{}>", self.origin.0, self.name)
    }
}

/// The parser recurses, so this is found out first, from the tokens.
fn check_depth(text: &str, source: &Source<'_>) -> Result<(), ConfigError> {
    let mut depth = 0_usize;
    for token in xmlparser::Tokenizer::from(text).map_while(Result::ok) {
        use xmlparser::{ElementEnd, EntityDefinition, Token};
        let cause = match token {
            Token::ElementEnd { end: ElementEnd::Open, .. } if depth == DEPTH => {
                format!("elements are over {DEPTH} deep")
            }
            Token::EntityDeclaration { definition: EntityDefinition::ExternalId(_), name, .. } => {
                format!("the entity {name} is external, which is not allowed")
            }
            Token::EntityDeclaration { definition: EntityDefinition::EntityValue(value), name, .. }
                if value.matches('<').count() > DEPTH || value.len() > 1024 =>
            {
                format!("the entity {name} is too large")
            }
            Token::ElementEnd { end, .. } => {
                depth = (depth + usize::from(end == ElementEnd::Open))
                    .saturating_sub(matches!(end, ElementEnd::Close(..)).into());
                continue;
            }
            _ => continue,
        };
        return Err(Origin::line(source.path, source.lines.at(source.skipped + token.span().start())).error(cause));
    }
    Ok(())
}
