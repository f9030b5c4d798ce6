//! Reads what a launch asks for, in YARN's variables, and checks it against what the node allows.

use std::collections::BTreeMap;
use std::path::Path;

use hawser_api::stored::{Image, image};
use hawser_config::{ImageSettings, ImageSource};
use hawser_model::{Invalid, require};
use oci_client::Reference;

const TYPE: &str = "YARN_CONTAINER_RUNTIME_TYPE";
const IMAGE: &str = "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE";
const MOUNTS: &str = "YARN_CONTAINER_RUNTIME_DOCKER_MOUNTS";
/// What follows `YARN_CONTAINER_RUNTIME_DOCKER_` in the variables that would change how a container runs, with the
/// only value of each that is supported.
const FIXED: [(&str, &str); 7] = [
    ("RUN_PRIVILEGED_CONTAINER", "false"),
    ("RUN_OVERRIDE_DISABLE", "false"),
    ("CONTAINER_NETWORK", "host"),
    ("CONTAINER_PID_NAMESPACE", ""),
    ("CONTAINER_HOSTNAME", ""),
    ("PORTS_MAPPING", ""),
    ("TMPFS_MOUNTS", ""),
];
const LAYOUT_PREFIX: &str = "oci:";

/// The variables that make a launch run in `image`. Each mount is `SOURCE:TARGET`, perhaps with `:ro` or `:rw`.
pub fn image_variables(image: &str, mounts: &[String]) -> impl Iterator<Item = (String, String)> + use<> {
    let all = [(TYPE, "docker".into()), (IMAGE, image.into()), (MOUNTS, mounts.join(","))];
    all.into_iter()
        .filter(|(name, value)| *name != MOUNTS || !value.is_empty())
        .map(|(name, value)| (name.into(), value))
}

/// It has only the source, and the mounts that were asked for.
pub(crate) fn asked_for(
    environment: &BTreeMap<String, String>,
    settings: &ImageSettings,
) -> Result<Option<Image>, Invalid> {
    let value = |name: &str| environment.get(name).map_or("", |it| it.trim());
    match &*value(TYPE).to_ascii_lowercase() {
        "" | "default" => return Ok(None),
        kind => require!(kind == "docker", "{TYPE} is {kind:?}, and only docker is supported"),
    }
    require!(!settings.sources.is_empty(), "it asks for an image, and the node has no `image-sources`");
    require!(!value(IMAGE).is_empty(), "{IMAGE} names no image");
    for (suffix, supported) in FIXED {
        let name = format!("YARN_CONTAINER_RUNTIME_DOCKER_{suffix}");
        let asked = value(&name);
        require!(asked.is_empty() || asked.eq_ignore_ascii_case(supported), "{name}={asked} is not supported");
    }
    let mounts = value(MOUNTS).split(',').map(str::trim).filter(|it| !it.is_empty()).map(|it| mount(it, settings));
    let source = match value(IMAGE).strip_prefix(LAYOUT_PREFIX).filter(|rest| rest.starts_with('/')) {
        Some(name) => image::Source::Layout(layout(name, settings)?),
        None => image::Source::Registry(registry(value(IMAGE), settings)?),
    };
    Ok(Some(Image { source: Some(source), mounts: mounts.collect::<Result<_, _>>()?, ..Image::default() }))
}

fn registry(name: &str, settings: &ImageSettings) -> Result<image::Registry, Invalid> {
    let reference: Reference =
        name.parse().map_err(|error| Invalid(format!("{name:?} cannot name an image: {error}")))?;
    let host = reference.registry();
    let allowed = settings.sources.iter().find_map(|source| match source {
        ImageSource::Registry { name, is_plain_http } => name.eq_ignore_ascii_case(host).then_some(*is_plain_http),
        ImageSource::Folder(_) => None,
    });
    Ok(image::Registry {
        is_plain_http: allowed
            .ok_or_else(|| Invalid(format!("the registry {host} is not among the node's `image-sources`")))?,
        reference: reference.whole(),
        credentials_file: settings.credentials.as_deref().map(Path::to_string_lossy).unwrap_or_default().into(),
    })
}

/// One answer for a folder that is not there and one that is not allowed, so that neither can be told from the other.
fn layout(name: &str, settings: &ImageSettings) -> Result<image::Layout, Invalid> {
    let (folder, tag) = name.split_once(':').unwrap_or((name, ""));
    let is_allowed = |real: &Path| {
        settings.sources.iter().any(|source| match source {
            ImageSource::Folder(allowed) => allowed.canonicalize().is_ok_and(|it| real.starts_with(it)),
            ImageSource::Registry { .. } => false,
        })
    };
    let real = Path::new(folder).canonicalize().ok().filter(|real| is_allowed(real));
    let real = real.ok_or_else(|| Invalid(format!("there is no folder {folder} in the node's `image-sources`")))?;
    Ok(image::Layout { folder: real.to_string_lossy().into(), tag: tag.into() })
}

/// Only a listed path itself will do. Root does the mounting, and a path beneath one could be swapped for a link.
fn mount(text: &str, settings: &ImageSettings) -> Result<image::Mount, Invalid> {
    let (source, target, is_writable) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] | [source, target, "rw"] => (source, target, true),
        [source, target, "ro"] => (source, target, false),
        _ => return Err(Invalid(format!("the mount {text:?} is not like /data:/data:ro"))),
    };
    require!(
        target.starts_with('/') && !target.split('/').any(|it| it == ".."),
        "the mount {text:?} has no absolute target"
    );
    let allowed = settings.mounts.iter().find(|it| it.path == Path::new(source));
    let allowed = allowed.ok_or_else(|| Invalid(format!("{source} is not among the node's `image-mounts`")))?;
    require!(allowed.is_writable || !is_writable, "{source} may only be read; end its mount with :ro");
    require!(allowed.path.exists(), "{source} is not on the node");
    Ok(image::Mount { source: source.into(), target: target.into(), is_writable })
}

#[cfg(test)]
mod tests {
    use hawser_model::Mebibytes;

    use super::*;

    #[test]
    fn only_what_the_node_lists_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let inside = folder.path().to_str().unwrap();
        std::os::unix::fs::symlink("/", folder.path().join("link")).unwrap();
        let settings = ImageSettings {
            sources: ["docker.io", "HTTP://Near:5000/", inside].map(|it| it.parse().unwrap()).into(),
            mounts: vec!["/etc".parse().unwrap()],
            credentials: None,
            cache_size: Mebibytes(1),
        };
        let ask = |image: &str, mount: &str, more: &[(&str, &str)]| {
            let more = more.iter().map(|&(name, value)| (name.into(), value.into()));
            asked_for(&image_variables(image, &[mount.into()]).chain(more).collect(), &settings)
        };
        for (image, whole, is_plain_http) in
            [("python:3", "docker.io/library/python:3", false), ("near:5000/a", "near:5000/a:latest", true)]
        {
            let expected = image::Registry { reference: whole.into(), is_plain_http, credentials_file: "".into() };
            assert_eq!(
                ask(image, "/etc/:/e:ro", &[]).unwrap().unwrap().source,
                Some(image::Source::Registry(expected))
            );
        }
        assert!(ask(&format!("oci:{inside}:v1"), "", &[]).is_ok());
        assert_eq!(ask("far.example/a", "", &[(TYPE, "default")]), Ok(None));
        let privileged = [("YARN_CONTAINER_RUNTIME_DOCKER_RUN_PRIVILEGED_CONTAINER", "true")];
        for (refused, cause) in [
            (ask("near:5001/a", "", &[]), "the registry near:5001 is not among"),
            (ask("docker.io.example/a", "", &[]), "is not among"),
            (ask("Not An Image", "", &[]), "cannot name an image"),
            (ask(&format!("oci:{inside}/.."), "", &[]), "there is no folder"),
            (ask(&format!("oci:{inside}/link"), "", &[]), "there is no folder"),
            (ask("a", "/etc/ssl:/e:ro", &[]), "/etc/ssl is not among"),
            (ask("a", "/etc:/e", &[]), "may only be read"),
            (ask("a", "/etc:e:ro", &[]), "no absolute target"),
            (ask("a", "", &privileged), "PRIVILEGED_CONTAINER=true is not supported"),
            (ask("a", "", &[(TYPE, "runc")]), "only docker"),
        ] {
            assert!(refused.as_ref().is_err_and(|it| it.0.contains(cause)), "{cause}: {refused:?}");
        }
    }
}
