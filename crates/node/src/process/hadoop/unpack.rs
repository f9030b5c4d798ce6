//! Copies or unpacks one shared file. The archive libraries keep every entry inside the target.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use hawser_model::{SharedFile, Unpack};
use regex_lite::Regex;
use walkdir::WalkDir;
use zip::ZipArchive;

use crate::process::localize::copy_tree;

pub(super) fn bring(source: &Path, target: &Path, file: &SharedFile) -> io::Result<()> {
    let name = file.url.path.to_lowercase();
    let is = |suffixes: &[&str]| {
        file.unpack != Unpack::Never && suffixes.iter().any(|it| name.ends_with(it)) && source.is_file()
    };
    let open = || File::open(source).map(BufReader::new);
    if is(&[".jar"]) && file.unpack == Unpack::Pattern {
        unzip_matching(ZipArchive::new(open()?)?, target, file.pattern.as_deref().unwrap_or(".*"))?;
        copy_tree(source, &target.join(source.file_name().unwrap_or_default()))?;
    } else if is(&[".jar", ".zip"]) {
        fs::create_dir(target)?;
        ZipArchive::new(open()?)?.extract(target)?;
    } else if is(&[".tar.gz", ".tgz"]) {
        tar::Archive::new(MultiGzDecoder::new(open()?)).unpack(target)?;
    } else if is(&[".tar"]) {
        tar::Archive::new(open()?).unpack(target)?;
    } else {
        copy_tree(source, target)?;
    }
    // As in YARN, every file can be run, and none written.
    for entry in WalkDir::new(target) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let mode = if entry.file_type().is_dir() { 0o755 } else { 0o555 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

fn unzip_matching(mut archive: ZipArchive<BufReader<File>>, target: &Path, pattern: &str) -> io::Result<()> {
    let pattern =
        Regex::new(&format!("^(?:{pattern})$")).map_err(|error| io::Error::other(format!("its pattern: {error}")))?;
    fs::create_dir(target)?;
    for position in 0..archive.len() {
        let mut entry = archive.by_index(position)?;
        if !entry.is_dir() && pattern.is_match(entry.name()) {
            let inside =
                entry.enclosed_name().ok_or_else(|| io::Error::other("an entry is named out of the archive"))?;
            let path = target.join(inside);
            fs::create_dir_all(path.parent().unwrap_or(target))?;
            io::copy(&mut entry, &mut File::create(path)?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use hawser_model::{UnixMs, Url, Visibility};

    use super::*;

    fn unpacked(name: &str, entries: &[&str], unpack: Unpack) -> io::Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let (source, target) = (folder.path().join(name), folder.path().join("target"));
        let mut archive = zip::ZipWriter::new(File::create(&source).unwrap());
        for entry in entries {
            archive.start_file(*entry, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(b"content").unwrap();
        }
        archive.finish().unwrap();
        let (url, pattern) = (Url { path: name.into(), ..Url::default() }, Some("(?:classes/|lib/|\\.\\.).*".into()));
        bring(
            &source,
            &target,
            &SharedFile { url, size: 0, modified: UnixMs(0), unpack, pattern, visibility: Visibility::Public },
        )?;
        let files =
            WalkDir::new(&target).sort_by_file_name().into_iter().flatten().filter(|it| it.file_type().is_file());
        Ok(files.map(|it| it.path().strip_prefix(&target).unwrap().to_str().unwrap().into()).collect())
    }

    #[test]
    fn an_archive_goes_by_its_suffix_and_a_pattern_keeps_the_jar() {
        let entries = ["lib/a.jar", "x/lib/b"];
        assert_eq!(unpacked("job.jar", &entries, Unpack::Pattern).unwrap(), ["job.jar", "lib/a.jar"]);
        assert_eq!(unpacked("JOB.ZIP", &entries, Unpack::Pattern).unwrap(), entries);
        assert_eq!(unpacked("job.jar", &entries, Unpack::Archive).unwrap(), entries);
        assert_eq!(unpacked("job.rar", &entries, Unpack::Archive).unwrap(), [""]);
        assert_eq!(unpacked("job.jar", &entries, Unpack::Never).unwrap(), [""]);
    }

    #[test]
    fn an_entry_that_climbs_out_is_refused() {
        assert!(
            [Unpack::Archive, Unpack::Pattern].into_iter().all(|how| unpacked("job.jar", &["../out"], how).is_err())
        );
    }
}
