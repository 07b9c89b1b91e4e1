//! Following a folder: each file that appears in it is one more partition.
//!
//! A file is known by its name for as long as it is there. Once it has been removed it is forgotten,
//! and another file may take its name.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use windrow_udtf::{Piece, Scan, Split, SplitEnumerator, SplitPosition};

use super::file::DataFile;
use super::listing;
use super::location::Location;
use super::scan::Checked;
use super::table::{FileTable, partitions};
use super::watch::{Depth, Watch};
use crate::error::{Error, Result};

/// A file is not read until it has been left alone for this long.
const SETTLING: Duration = Duration::from_millis(500);

/// How long the files of a listing may take to reach the job, and the listing still be the latest.
const LOOK_GRACE: Duration = Duration::from_millis(50);

/// So many of the files that were removed last are recognized if they come back.
const MAX_TOMBSTONES: usize = 100_000;

#[derive(Debug)]
pub(super) struct FolderFollower {
    table: Arc<FileTable>,
    scan: Scan,
    interval: Duration,
    is_finishing: watch::Sender<bool>,
    /// The names for the next call of [`SplitEnumerator::removed`].
    removed: Arc<Mutex<Vec<String>>>,
    /// When the folder was listed for the files that were last given out.
    listed: Arc<Mutex<Option<Instant>>>,
}

impl FolderFollower {
    pub(super) fn new(table: Arc<FileTable>, scan: Scan, interval: Duration) -> Self {
        let is_finishing = watch::Sender::new(false);
        Self {
            table,
            scan,
            interval,
            is_finishing,
            removed: Arc::default(),
            listed: Arc::default(),
        }
    }
}

impl SplitEnumerator for FolderFollower {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let search = Search::new(self, positions.unwrap_or_default());
        let (interval, is_finishing) = (self.interval, self.is_finishing.subscribe());
        let next = move |state: Option<(Search, Option<Duration>)>| {
            let mut is_finishing = is_finishing.clone();
            async move {
                let Some((search, wait)) = state else { return Result::<_>::Ok(None) };
                let is_last = match wait {
                    None => false,
                    Some(wait) => {
                        let finishing = is_finishing.wait_for(|is_finishing| *is_finishing);
                        tokio::time::timeout(wait, finishing).await.is_ok()
                    }
                };
                let (search, partitions) = search.look(is_last).await?;
                Ok(Some((partitions, (!is_last).then_some((search, Some(interval))))))
            }
        };
        stream::try_unfold(Some((search, None)), next).err_into().boxed()
    }

    fn removed(&self) -> Vec<String> {
        std::mem::take(&mut self.removed.lock())
    }

    fn is_caught_up(&self) -> bool {
        self.listed.lock().is_some_and(|when| when.elapsed() <= self.interval + LOOK_GRACE)
    }

    fn finish(&self) {
        self.is_finishing.send_replace(true);
    }
}

struct Known {
    note: String,
    /// False for a file that an earlier run left half read, until it is found again.
    is_taken: bool,
    /// Whether the listing that is under way has met it.
    is_listed: bool,
}

struct Search {
    table: Arc<FileTable>,
    scan: Scan,
    known: HashMap<String, Known>,
    watch: Watch,
    removed: Arc<Mutex<Vec<String>>>,
    listed: Arc<Mutex<Option<Instant>>>,
    /// A hash of the name, the size and the time of each file that was removed lately. Files that
    /// were only moved away, or on a volume that was not mounted, are then not read again.
    tombstones: LruCache<u64, ()>,
    hasher: RandomState,
    /// Whether the job has ever found a file. From then on, the folder itself may be removed too.
    has_begun: bool,
    is_folder_missing: bool,
    /// Whether a column that none of the files has is a misspelling. It is not once other files have
    /// passed that check, or have been read and removed.
    must_check_columns: bool,
}

impl Search {
    fn new(enumerator: &FolderFollower, positions: Vec<SplitPosition>) -> Self {
        // A search that was cancelled may have left names, which this one finds again.
        enumerator.removed.lock().clear();
        let (of_removed, positions): (Vec<_>, Vec<_>) =
            positions.into_iter().partition(|position| position.name.is_empty());
        let known = |it: SplitPosition| {
            (it.name, Known { note: it.note, is_taken: it.is_finished, is_listed: false })
        };
        Self {
            table: Arc::clone(&enumerator.table),
            scan: enumerator.scan.clone(),
            has_begun: !positions.is_empty() || !of_removed.is_empty(),
            known: positions.into_iter().map(known).collect(),
            watch: Watch::default(),
            removed: Arc::clone(&enumerator.removed),
            listed: Arc::clone(&enumerator.listed),
            tombstones: LruCache::unbounded(),
            hasher: RandomState::new(),
            is_folder_missing: false,
            must_check_columns: of_removed.is_empty(),
        }
    }

    /// Gives the files that are still to be read. The last look examines every file.
    async fn look(mut self, is_last: bool) -> Result<(Self, Vec<Arc<dyn Split>>)> {
        let listing =
            tokio::task::spawn_blocking(move || (self.list(is_last), Instant::now(), self));
        let (listed, when, mut search) = listing.await.map_err(Error::internal)?;
        let span = search.table.spec.options.span("path");
        let mut partitions = Vec::new();
        if let Some(listed) = listed.map_err(|error| error.at(span))? {
            search.forget_unlisted()?;
            let files = search.settled(listed).await;
            partitions = search.take(files)?;
        }
        *search.listed.lock() = Some(when);
        Ok((search, partitions))
    }

    /// The files that have to be examined, or `None` if no file can have come or gone. It blocks.
    fn list(&mut self, is_last: bool) -> Result<Option<Vec<Arc<DataFile>>>> {
        let (table, began) = (Arc::clone(&self.table), Instant::now());
        let path = &table.settings.path;
        let depth = match self.watch.depth(began) {
            _ if is_last || self.is_folder_missing => Depth::Files,
            // The check of the columns needs the files that were read, too.
            Depth::Names if self.must_check_columns => Depth::Files,
            depth => depth,
        };
        if depth == Depth::Nothing {
            return Ok(None);
        }
        let place =
            if self.has_begun { Location::find(path)? } else { Some(Location::resolve(path)?) };
        let Some(place) = place else { return Ok(self.miss_folder()) };
        let listing = listing::walk(
            &place,
            path,
            |_| true,
            |name| match self.known.get_mut(name) {
                Some(known) if known.is_taken && depth == Depth::Names => {
                    known.is_listed = true;
                    false
                }
                _ => true,
            },
        )?;
        // The files of a folder that went away during the walk would pass for removed ones.
        if self.has_begun && Location::find(path)?.is_none() {
            return Ok(self.miss_folder());
        }
        let was_missing = std::mem::take(&mut self.is_folder_missing);
        self.watch.note(depth, listing.folders, (began, Instant::now()));
        for file in &listing.files {
            if let Some(known) = self.known.get_mut(&file.name) {
                // In a folder that was made anew, another file may have the name.
                known.is_listed = !was_missing || known.note == file.note();
            }
        }
        Ok(Some(listing.files))
    }

    /// The listing of a folder that is not there.
    fn miss_folder(&mut self) -> Option<Vec<Arc<DataFile>>> {
        if !std::mem::replace(&mut self.is_folder_missing, true) {
            tracing::warn!("{} no longer exists; the job waits for it", self.table.settings.path);
        }
        Some(Vec::new())
    }

    /// Leaves out the new files that are still being written.
    async fn settled(&mut self, files: Vec<Arc<DataFile>>) -> Vec<Arc<DataFile>> {
        let now_ms = chrono::Utc::now().timestamp_millis();
        let is_young = |file: &Arc<DataFile>| {
            now_ms - file.modified_ms < SETTLING.as_millis() as i64
                && !self.known.contains_key(&file.name)
        };
        if files.iter().any(is_young) {
            tokio::time::sleep(SETTLING).await;
        }
        let mut settled = Vec::new();
        for file in files {
            if !is_young(&file) || file.is_unchanged().await {
                settled.push(file);
            } else {
                self.watch.list_again();
            }
        }
        settled
    }

    /// Forgets the files that the last listing has not met.
    fn forget_unlisted(&mut self) -> Result<()> {
        // A folder that is missing as a whole may well come back as it was.
        let is_gone = |_: &String, known: &mut Known| {
            let is_kept = self.is_folder_missing && known.is_taken;
            !std::mem::take(&mut known.is_listed) && !is_kept
        };
        self.must_check_columns &= !self.is_folder_missing;
        for (name, known) in self.known.extract_if(is_gone) {
            if !known.is_taken {
                let loss = format!("{name} is gone, and was not read to its end");
                self.table.settings.on_loss.meet(loss, "go on without it")?;
                continue;
            }
            self.tombstones.put(self.hasher.hash_one((&name, &known.note)), ());
            if self.tombstones.len() > MAX_TOMBSTONES {
                self.tombstones.pop_lru();
            }
            self.must_check_columns = false;
            self.removed.lock().push(name);
        }
        self.known.shrink_to(2 * self.known.len());
        Ok(())
    }

    /// Makes `files` known, and gives partitions for those that checkpoints do not have as they are.
    fn take(&mut self, files: Vec<Arc<DataFile>>) -> Result<Vec<Arc<dyn Split>>> {
        let (mut due, mut passed_over) = (Vec::new(), Vec::<Arc<dyn Split>>::new());
        for file in &files {
            let (name, note) = (&file.name, file.note());
            let is_due = match self.known.get(name) {
                Some(Known { note: before, .. }) if *before != note => {
                    let loss = format!(
                        "{name} has changed since it was read: it had {before}, and has {note}"
                    );
                    self.table.settings.on_loss.meet(loss, "pass over it").map_err(|error| {
                        error.with_help(
                            "write a file under a name that begins with `.`, then rename it",
                        )
                    })?;
                    false
                }
                Some(known) if known.is_taken => continue,
                Some(_) => true,
                None => self.tombstones.pop(&self.hasher.hash_one((name, &note))).is_none(),
            };
            self.known.insert(name.clone(), Known { note, is_taken: true, is_listed: false });
            match is_due {
                true => due.push(Arc::clone(file)),
                false => passed_over.push(Arc::new(PassedOver(Arc::clone(file)))),
            }
        }
        if due.is_empty() {
            return Ok(passed_over);
        }
        self.has_begun = true;
        let checked = std::mem::take(&mut self.must_check_columns).then_some(files);
        let scan = self.table.scan(&self.scan, checked.map_or(Checked::Nothing, Checked::Files));
        Ok([partitions(&scan, due), passed_over].concat())
    }
}

/// A file that has changed or come back, as a partition with no rows: checkpoints then know it as it
/// is now.
#[derive(Debug)]
struct PassedOver(Arc<DataFile>);

impl Split for PassedOver {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        stream::empty().boxed()
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn note(&self, _: i64) -> String {
        self.0.note()
    }
}
