//! Where a file is kept.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Invalid, require};

crate::words! {
    /// The kinds of place that nodes can read.
    Scheme { File = "file", Hdfs = "hdfs", S3 = "s3a", Web = "http" }
}

/// In the parts that Hadoop's clients send.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Url {
    pub scheme: Option<String>,
    pub user_info: Option<String>,
    pub host: Option<String>,
    pub port: Option<u32>,
    /// Not escaped, except on the web, where `%2F` and `/` differ.
    pub path: String,
    /// Only on the web.
    pub query: Option<String>,
}

impl Url {
    pub fn kind(&self) -> Result<Scheme, Invalid> {
        match self.scheme.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("file") => Ok(Scheme::File),
            Some("hdfs" | "viewfs") => Ok(Scheme::Hdfs),
            Some("s3a" | "s3") => Ok(Scheme::S3),
            Some("http" | "https") => Ok(Scheme::Web),
            Some(other) => Err(Invalid(format!("{other}: is not supported; hdfs:, s3a:, http:, https: and file: are"))),
        }
    }

    /// The last part of its path, if that can name a file.
    pub fn file_name(&self) -> Option<String> {
        let last = self.path.trim_end_matches('/').rsplit('/').next()?;
        let name = if self.kind() == Ok(Scheme::Web) { unescape(last).ok()? } else { last.to_owned() };
        (!matches!(&*name, "" | "." | "..") && !name.contains(['/', '\0'])).then_some(name)
    }

    /// Also gives what follows `#`.
    pub fn parse_named(text: &str) -> Result<(Self, Option<String>), Invalid> {
        let parsed = url::Url::parse(text).map_err(|cause| Invalid(format!("it is not a URL: {cause}")))?;
        let password = parsed.password().map(|it| format!(":{it}")).unwrap_or_default();
        let mut url = Self {
            scheme: Some(parsed.scheme().into()),
            user_info: Some(format!("{}{password}", parsed.username())).filter(|it| !it.is_empty()),
            host: parsed.host_str().map(Into::into),
            port: parsed.port().map(Into::into),
            path: parsed.path().into(),
            query: parsed.query().map(Into::into),
        };
        let kind = url.kind()?;
        if kind != Scheme::Web {
            require!(url.query.is_none(), "only http: and https: take a query; write a ? in a name as %3F");
            require!(url.user_info.is_none(), "only http: and https: take a user and a password");
            require!(kind != Scheme::File || url.host.is_none(), "file: takes no host; write file:///path");
            require!(kind != Scheme::S3 || url.host.is_some(), "it names no bucket");
            require!(url.path.is_empty() || url.path.starts_with('/'), "its path is not absolute");
            url.path = unescape(&url.path)?;
        }
        Ok((url, parsed.fragment().map(unescape).transpose()?))
    }

    pub(crate) fn bytes(&self) -> usize {
        let parts = [&self.scheme, &self.user_info, &self.host, &self.query].into_iter().flatten();
        parts.map(String::len).sum::<usize>() + self.path.len()
    }
}

fn unescape(text: &str) -> Result<String, Invalid> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| Invalid(format!("{text:?} is not UTF-8")))?.into())
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (url, name) = Self::parse_named(text)?;
        require!(name.is_none(), "write a # in a name as %23");
        Ok(url)
    }
}

/// Leaves out the user's part and the query, either of which may hold a secret.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme.iter().try_for_each(|scheme| write!(f, "{scheme}:"))?;
        self.host.iter().try_for_each(|host| write!(f, "//{host}"))?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        f.write_str(&self.path)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets_and_names_its_file() {
        for (text, shown, name) in [
            (" HDFS://nn:8020/a%20b/c.jar\r", "hdfs://nn:8020/a b/c.jar", Some("c.jar")),
            ("hdfs:///apps/lib/", "hdfs:/apps/lib/", Some("lib")),
            ("https://me:secret@host/a%2Fb/c%20d?signature=secret", "https://host/a%2Fb/c%20d", Some("c d")),
            ("http://host/..%2Fx", "http://host/..%2Fx", None),
            ("s3a://bucket", "s3a://bucket", None),
        ] {
            let url: Url = text.parse().unwrap();
            assert_eq!((&*url.to_string(), url.file_name().as_deref()), (shown, name));
        }
    }

    #[test]
    fn what_no_node_could_read_is_refused_with_the_cause() {
        for (text, cause) in [
            ("ftp://host/a", "ftp: is not supported"),
            ("s3a://key:secret@bucket/a", "a password"),
            ("s3a:///a", "no bucket"),
            ("file://data/a", "no host"),
            ("hdfs://nn/a?b", "%3F"),
            ("hdfs:a", "not absolute"),
            ("http://", "not a URL"),
        ] {
            assert!(text.parse::<Url>().unwrap_err().0.contains(cause), "{text}");
        }
    }
}
