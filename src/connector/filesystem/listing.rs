//! The files of a table.
//!
//! Folders are read here rather than by the store, which asks for the size of every file in them. A
//! followed folder is listed again and again, and most of its files are known by then.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use globset::{Glob, GlobMatcher};
use object_store::path::Path;

use super::file::DataFile;
use super::location::Location;
use crate::error::{Error, Result};

/// What a glob asks of one level of folders.
enum Level {
    /// `**`
    AnyDepth,
    Name(GlobMatcher),
}

pub(super) struct Listing {
    /// Sorted by path.
    pub(super) files: Vec<Arc<DataFile>>,
    /// The folders that were read, each with what [`modified`] gave just before.
    pub(super) folders: BTreeMap<PathBuf, Option<SystemTime>>,
}

/// The files at `location`, sorted by path. A folder stands for all the files beneath it, apart
/// from those with a hidden name or in a hidden folder.
pub(super) async fn list(location: &str) -> Result<Vec<Arc<DataFile>>> {
    list_some(location, |_| true).await
}

/// As [`list`], without the folders that `is_wanted` refuses. It is given their names from `location` on.
pub(super) async fn list_some(
    location: &str,
    is_wanted: impl Fn(&[String]) -> bool + Send + 'static,
) -> Result<Vec<Arc<DataFile>>> {
    let location = location.to_owned();
    let list = move || {
        let place = Location::resolve(&location)?;
        let mut has_skipped = false;
        let enters = |subfolders: &[String]| {
            let is_entered = is_wanted(subfolders);
            has_skipped |= !is_entered;
            is_entered
        };
        let files = walk(&place, &location, enters, |_| true)?.files;
        if files.is_empty() && !has_skipped && !place.glob.is_empty() {
            return Err(Error::io(format!("no file matches {location}")));
        }
        Ok(files)
    };
    tokio::task::spawn_blocking(list).await.map_err(Error::internal)?
}

/// When an entry of `folder` last came, went or was renamed.
pub(super) fn modified(folder: &LocalPath) -> Option<SystemTime> {
    fs::metadata(folder).and_then(|metadata| metadata.modified()).ok()
}

/// As [`list_some`], but it blocks, and a glob may match nothing. `is_needed` is asked about the name of
/// each file, and the files that it refuses are left out. What is removed meanwhile is no error.
pub(super) fn walk(
    place: &Location,
    location: &str,
    mut enters: impl FnMut(&[String]) -> bool,
    mut is_needed: impl FnMut(&str) -> bool,
) -> Result<Listing> {
    let (mut files, mut read) = (BTreeMap::new(), BTreeMap::new());
    if place.glob.is_empty() && place.absolute.is_file() {
        let name = place.shown.display().to_string();
        let metadata = is_needed(&name).then(|| fs::metadata(&place.absolute)).transpose();
        let file = |it| data_file(place, place.base.clone(), name.clone(), &[], &it);
        let file = unless_gone(metadata, &name)?.flatten().map(file).transpose()?;
        read.insert(place.absolute.clone(), None);
        return Ok(Listing { files: Vec::from_iter(file), folders: read });
    }
    let levels = place.glob.iter().map(|part| level(part)).collect::<Result<Vec<_>>>();
    let levels = levels.map_err(|error| error.context(format!("{location} does not exist")))?;

    let mut folders = vec![(Vec::<String>::new(), levels.as_slice())];
    while let Some((subfolders, levels)) = folders.pop() {
        let (matcher, beneath) = match levels {
            [] | [Level::AnyDepth] => (None, &[][..]),
            [Level::AnyDepth, rest @ ..] => {
                folders.push((subfolders.clone(), rest));
                (None, levels)
            }
            [Level::Name(matcher), rest @ ..] => (Some(matcher), rest),
        };
        let (mut folder, mut shown) = (place.absolute.clone(), place.shown.clone());
        folder.extend(&subfolders);
        shown.extend(&subfolders);
        read.entry(folder.clone()).or_insert_with(|| modified(&folder));
        for entry in unless_gone(fs::read_dir(&folder), location)?.into_iter().flatten() {
            let Some(entry) = unless_gone(entry, location)? else { break };
            let last_part = entry.file_name();
            if matches!(last_part.as_encoded_bytes(), [b'_' | b'.', ..])
                || matcher.is_some_and(|matcher| !matcher.is_match(&last_part))
            {
                continue;
            }
            let name = shown.join(&last_part).into_os_string().into_string().map_err(|name| {
                Error::unsupported(format!("cannot read {}: its name is not UTF-8", name.display()))
            })?;
            let last_part = last_part.to_string_lossy();
            match unless_gone(is_folder(&entry), &name)? {
                Some(true) => {
                    let deeper = [subfolders.clone(), vec![last_part.into()]].concat();
                    folders.extend(enters(&deeper).then_some((deeper, beneath)));
                }
                Some(false) if beneath.is_empty() && is_needed(&name) => {
                    let Some(metadata) = unless_gone(fs::metadata(entry.path()), &name)? else {
                        continue;
                    };
                    let path = path_in_store(&entry.path(), &last_part, &name)?;
                    files.insert(
                        path.clone(),
                        data_file(place, path, name, &subfolders, &metadata)?,
                    );
                }
                _ => {}
            }
        }
    }
    Ok(Listing { files: files.into_values().collect(), folders: read })
}

fn level(part: &str) -> Result<Level> {
    if part == "**" {
        return Ok(Level::AnyDepth);
    }
    let not_a_glob =
        |error: globset::Error| Error::io(format!("nor is it a glob ({})", error.kind()));
    Ok(Level::Name(Glob::new(part).map_err(not_a_glob)?.compile_matcher()))
}

/// Follows a link. Anything else takes no call to the operating system.
fn is_folder(entry: &DirEntry) -> io::Result<bool> {
    let kind = entry.file_type()?;
    Ok(if kind.is_symlink() { fs::metadata(entry.path())?.is_dir() } else { kind.is_dir() })
}

/// `None` if `name` has been removed, or is a link that leads nowhere.
fn unless_gone<T>(result: io::Result<T>, name: &str) -> Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(Error::io(format!("cannot read {name}: {error}"))),
    }
}

fn path_in_store(absolute: &LocalPath, last_part: &str, name: &str) -> Result<Path> {
    let refused = |help| Error::unsupported(format!("cannot read {name}")).with_help(help);
    // The store keeps such names for its own uploads.
    let suffix = last_part.split_once('#').map_or("", |(_, suffix)| suffix);
    if !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(refused("rename it: a name cannot end in # and digits"));
    }
    Path::parse(absolute.to_string_lossy())
        .map_err(|_| refused("rename it: a name cannot have a control character"))
}

fn data_file(
    place: &Location,
    path: Path,
    name: String,
    subfolders: &[String],
    metadata: &Metadata,
) -> Result<Arc<DataFile>> {
    let modified =
        metadata.modified().map_err(|it| Error::io(format!("cannot read {name}: {it}")))?;
    Ok(Arc::new(DataFile {
        store: Arc::clone(&place.store),
        name,
        path,
        size_bytes: metadata.len(),
        modified_ms: chrono::DateTime::<chrono::Utc>::from(modified).timestamp_millis(),
        subfolders: subfolders.to_vec(),
    }))
}
