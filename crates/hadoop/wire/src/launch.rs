//! YARN's launch context, to and from the model.

use std::collections::BTreeMap;
use std::time::Duration;

use hawser_model::{
    ApplicationId, ExitCode, FileSource, HadoopLaunch, Invalid, LaunchSpec, LocalFile, MasterAccess, Program, Retry,
    SharedFile, UnixMs, Unpack, Url,
};

use crate::pb::acl::Right;
use crate::pb::file::Kind;
use crate::pb::launch::retry::When;
use crate::{Credentials, pb};

impl pb::Launch {
    /// Our own tokens are left out of it, as [`Credentials::remove_ours`] says.
    pub fn into_spec(self, for_master: bool) -> Result<LaunchSpec, Invalid> {
        let mut credentials = Credentials::read(self.credentials())?;
        credentials.remove_ours(for_master);
        let acl = |right| self.acls.iter().find(|acl| acl.right() == right).map(|acl| acl.who.clone());
        let hadoop = HadoopLaunch {
            credentials: credentials.write().into(),
            view_acl: acl(Right::View),
            modify_acl: acl(Right::Modify),
            service_data: self.service_data.into_iter().map(|it| (it.name, it.bytes.into())).collect(),
            retry: self.retry.and_then(retry),
            master: None,
        };
        Ok(LaunchSpec {
            program: Program::Hadoop(Box::new(hadoop)),
            arguments: self.command.into_iter().map(Into::into).collect(),
            environment: self.environment.into_iter().map(|it| (it.name, it.value)).collect(),
            files: self.files.into_iter().map(file).collect::<Result<_, _>>()?,
        })
    }

    /// `None` for a launch that is not Hadoop's.
    pub fn from_spec(spec: &LaunchSpec) -> Option<Self> {
        let hadoop = spec.hadoop()?;
        let variable =
            |(name, value): (&String, &String)| pb::launch::Variable { name: name.clone(), value: value.clone() };
        let files = spec.files.iter().map(|file| match &file.source {
            FileSource::Shared(shared) => {
                Some(pb::launch::NamedFile { name: file.name.clone(), file: (&**shared).into() })
            }
            FileSource::Inline(_) | FileSource::Folder => None,
        });
        let service_data = hadoop.service_data.iter();
        Some(Self {
            files: files.collect::<Option<_>>()?,
            credentials: Some(hadoop.credentials.to_vec()),
            service_data: service_data
                .map(|(name, it)| pb::NamedBytes { name: name.clone(), bytes: it.to_vec() })
                .collect(),
            environment: spec.environment.iter().map(variable).collect(),
            command: spec.arguments.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect(),
            acls: pb::Acl::of(hadoop),
            retry: hadoop.retry.as_ref().map(|retry| pb::launch::Retry {
                when: if retry.codes.is_empty() { When::Always } else { When::OnCodes }.into(),
                codes: retry.codes.iter().map(|code| code.0).collect(),
                limit: retry.limit.map_or(-1, |limit| limit as i32),
                pause_ms: retry.pause.as_millis() as i32,
                window_ms: retry.window.map_or(-1, |window| window.as_millis() as i64),
            }),
        })
    }

    /// What a master's environment has, and another container's has not.
    pub fn master_variables(application: ApplicationId, access: &MasterAccess) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("APP_SUBMIT_TIME_ENV".into(), access.submitted_at.0.to_string()),
            ("APPLICATION_WEB_PROXY_BASE".into(), format!("/proxy/{application}")),
        ])
    }
}

impl pb::Acl {
    pub fn of(launch: &HadoopLaunch) -> Vec<Self> {
        let acls = [(Right::View, &launch.view_acl), (Right::Modify, &launch.modify_acl)].into_iter();
        acls.filter_map(|(right, who)| Some(Self { right: right.into(), who: who.clone()? })).collect()
    }
}

fn retry(retry: pb::launch::Retry) -> Option<Retry> {
    let codes = match retry.when() {
        When::Always => Vec::new(),
        When::OnCodes if !retry.codes.is_empty() => retry.codes.into_iter().map(ExitCode).collect(),
        When::OnCodes | When::Never => return None,
    };
    let millis = |number: i64| u64::try_from(number).ok().filter(|it| *it > 0).map(Duration::from_millis);
    Some(Retry {
        codes,
        limit: (retry.limit != -1).then_some(retry.limit.max(0) as u32),
        pause: millis(retry.pause_ms.into()).unwrap_or_default(),
        window: millis(retry.window_ms),
    })
}

fn file(pb::launch::NamedFile { name, file }: pb::launch::NamedFile) -> Result<LocalFile, Invalid> {
    let lacks = |part: &str| Invalid(format!("the local resource {name:?} has no {part}"));
    let unpack = match file.kind.and_then(|it| Kind::try_from(it).ok()).ok_or_else(|| lacks("type"))? {
        Kind::Plain => Unpack::Never,
        Kind::Archive => Unpack::Archive,
        Kind::Pattern => Unpack::Pattern,
    };
    let visibility = file.visibility.and_then(|it| pb::file::Visibility::try_from(it).ok());
    let pb::Url { scheme, host, port, path, user_info } = file.url.ok_or_else(|| lacks("URL"))?;
    let shared = SharedFile {
        url: Url { scheme, user_info, host, port: port.and_then(|port| port.try_into().ok()), path, query: None },
        size: file.size.max(0) as u64,
        modified: UnixMs(file.modified as u64),
        unpack,
        pattern: file.pattern,
        visibility: visibility.ok_or_else(|| lacks("visibility"))?.into(),
    };
    // Hadoop reads a name as a path, in which these parts stand for nothing. A leading slash is kept, and refused later.
    let parts = name.split('/').enumerate().filter(|&(at, part)| part != "." && (at == 0 || !part.is_empty()));
    let name = parts.map(|(_, part)| part).collect::<Vec<_>>().join("/");
    Ok(LocalFile { name, source: FileSource::Shared(Box::new(shared)) })
}

impl From<&SharedFile> for pb::File {
    fn from(file: &SharedFile) -> Self {
        let Url { scheme, user_info, host, port, path, .. } = file.url.clone();
        let kind = match file.unpack {
            Unpack::Never => Kind::Plain,
            Unpack::Archive => Kind::Archive,
            Unpack::Pattern => Kind::Pattern,
        };
        Self {
            url: Some(pb::Url { scheme, host, port: Some(port.map_or(-1, |port| port as i32)), path, user_info }),
            size: file.size as i64,
            modified: file.modified.0 as i64,
            kind: Some(kind.into()),
            visibility: Some(pb::file::Visibility::from(file.visibility).into()),
            pattern: file.pattern.clone(),
        }
    }
}
