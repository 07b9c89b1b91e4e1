//! Where a job's checkpoints are.
//!
//! Unless a setting names a folder, they are where the job's table is: in `.checkpoints` of its
//! warehouse, or of its own folder if it is in no warehouse. So the job finds them from any working
//! directory and any machine. A job that writes only to topics or databases has no such place, and
//! uses the session's warehouse.

use windrow_udtf::Query;

use super::checkpoint::{Latest, Store};
use super::deployment::{Deployment, SinkKind};
use super::entry::{Entries, Entry};
use super::handle::SavedAs;
use super::registry::{EarlierRun, Member, Naming, Registry};
use super::target::Target;
use super::{Job, Jobs, name};
use crate::checksum::checksum;
use crate::connector::Identity;
use crate::error::Result;
use crate::storage::{Folder, S3Settings};

const CHECKPOINTS: &str = ".checkpoints";

/// The folder for the job entries of tables that are not folders, such as topics.
const TABLES: &str = ".tables";

/// What a session's settings say about checkpoints.
pub(crate) struct Checkpointing {
    pub(crate) interval_ms: Option<i64>,
    /// A path or a URL, beneath which each job has a folder.
    pub(crate) location: Option<String>,
    /// The warehouse of the default catalog.
    pub(crate) warehouse: String,
    pub(crate) job_name: Option<String>,
    pub(crate) s3: S3Settings,
}

impl Checkpointing {
    /// Where the job entries of `target` are, or `None` if it stores no rows. This does no I/O.
    pub(super) fn entries_of(&self, target: &Target) -> Result<Option<Entries>> {
        let (folder, default_folder) = match target.sink.home() {
            Some(home) => (home.jobs(), None),
            None if target.stores_rows() => {
                let table = format!("{TABLES}/{}", checksum([target.identity.to_string()]));
                let default = Folder::open(&self.warehouse, &self.s3)?.join(&table);
                match self.location {
                    Some(_) => (Root::of_session(self)?.folder.join(&table), Some(default)),
                    None => (default, None),
                }
            }
            None => return Ok(None),
        };
        Ok(Some(Entries { folder, default_folder }))
    }
}

/// A folder in which each job has one of its own.
struct Root {
    folder: Folder,
    /// The folder's location as the user has spelled it.
    shown: String,
}

impl Root {
    fn of_session(settings: &Checkpointing) -> Result<Self> {
        let default = || format!("{}/{CHECKPOINTS}", settings.warehouse);
        let shown = settings.location.clone().unwrap_or_else(default);
        let folder = Folder::open(&shown, &settings.s3)
            .map_err(|error| error.context(format!("cannot keep checkpoints in '{shown}'")))?;
        Ok(Self { folder, shown })
    }

    fn store(&self, name: &str) -> Store {
        Store::new(&self.folder, &self.shown, name)
    }
}

/// All that tells a job from others, and the places where it may have been before.
pub(super) struct Location {
    root: Root,
    /// The session's root, if it differs from `root`. The first release kept every job's
    /// checkpoints there.
    former_root: Option<Root>,
    pub(super) name: String,
    names: name::Names,
    /// A checksum of all the job's queries.
    pub(super) fingerprint: String,
    pub(super) registry: Registry,
    pub(super) deployment: Deployment,
}

impl Location {
    /// Works out the job's name and folder, with no I/O. There is a target for each table that
    /// the `queries` write.
    pub(super) fn new(
        settings: &Checkpointing,
        (queries, targets): (&[Query], &[Target]),
        zone: &str,
        jobs: &Jobs,
    ) -> Result<Self> {
        let of_session = Root::of_session(settings)?;
        let sources_of = |target: &Target| -> Result<Vec<_>> {
            let texts = target.inputs.iter().flat_map(|it| queries[it.number].source_identities());
            texts.map(|text| Identity::decode(&text)).collect()
        };
        let sources = targets.iter().map(sources_of).collect::<Result<Vec<_>>>()?;
        let fingerprints = targets.iter().zip(&sources).map(|(target, sources)| {
            let server = target.sink.home().is_none().then(|| target.identity.address());
            let texts =
                target.inputs.iter().flat_map(|it| [it.query_text.clone(), it.clauses.clone()]);
            checksum(sources.iter().map(Identity::address).chain(server).chain(texts))
        });
        let fingerprints = Vec::from_iter(fingerprints);
        let fingerprint =
            checksum(targets.iter().map(|it| it.path.clone()).chain(fingerprints.clone()));

        let tables = Vec::from_iter(targets.iter().map(|target| target.path.as_str()));
        let read = Vec::from_iter(sources.iter().flatten().map(Identity::name));
        let names = name::Names::new(settings.job_name.as_deref(), &tables, &read);
        let in_use = jobs.names_in_use();
        let (plain_name, name) =
            (names.plain(), names.first(|name| is_free(name, &in_use, &fingerprint)));

        let (mut members, mut sinks) = (Vec::new(), Vec::new());
        for ((target, sources), query) in targets.iter().zip(&sources).zip(fingerprints) {
            sinks.push(match target.sink.home() {
                Some(home) => SinkKind::Folder(home.table.to_string()),
                None if target.stores_rows() => {
                    SinkKind::Service(target.identity.connector().to_owned())
                }
                None => SinkKind::Nowhere,
            });
            let (name, plain_name, sources) = (name.clone(), plain_name.clone(), sources.clone());
            members.extend(settings.entries_of(target)?.map(|entries| Member {
                table: target.table.clone(),
                span: target.span,
                path: target.path.clone(),
                entries,
                is_in_table: target.sink.home().is_some(),
                namesakes: Vec::new(),
                entry: Entry { name, plain_name, query, sources, ..Entry::default() },
            }));
        }
        let (pipeline_name, is_bounded) =
            (settings.job_name.clone(), queries.iter().all(Query::is_bounded));
        let registry = Registry { members, pipeline_name, jobs: jobs.clone(), is_bounded };
        let (zone, sources) = (zone.to_owned(), sources.concat());
        let deployment = Deployment { zone, folder: String::new(), sources, sinks };

        let home = targets.iter().find_map(|target| target.sink.home());
        let at_sink = home.map(|home| home.root.join(CHECKPOINTS)).filter(|folder| {
            settings.location.is_none() && folder.location() != of_session.folder.location()
        });
        let (root, former_root) = match at_sink {
            Some(folder) => (Root { shown: folder.to_string(), folder }, Some(of_session)),
            None => (of_session, None),
        };
        Ok(Self { root, former_root, name, names, fingerprint, registry, deployment })
    }

    /// Where the checkpoints are, unless [`Self::find`] knows better.
    pub(super) fn usual_store(&self) -> Store {
        self.root.store(&self.name)
    }

    /// Forgets the folders that are not on the local disk, for a dry run.
    pub(super) fn stay_on_disk(&mut self) {
        self.former_root.take_if(|root| root.folder.local_path().is_none());
        self.registry.members.retain(|member| member.entries.folder.local_path().is_some());
        for member in &mut self.registry.members {
            member.entries.default_folder.take_if(|folder| folder.local_path().is_none());
        }
    }

    /// The store in which `job` has its checkpoints, or is to have them.
    pub(super) async fn find(
        &mut self,
        mut store: Store,
        job: &Job,
        is_fresh: bool,
    ) -> Result<Store> {
        let naming = self.registry.naming(is_fresh).await?;
        let name = self.registry.jobs.settle_name(job, |in_use| match naming {
            Naming::Same(name) => name,
            Naming::Unchanged => self.name.clone(),
            Naming::New { taken } => self.names.first(|name| {
                !taken.iter().any(|it| it == name) && is_free(name, in_use, &self.fingerprint)
            }),
        });
        if name != self.name {
            (store, self.name) = (self.root.store(&name), name);
        }
        if let Some(former) = self.former_root.as_ref().map(|root| root.store(&self.name))
            && !store.has_checkpoint().await?
            && self.has_stayed_in(&former).await?
        {
            store = former;
        }
        self.deployment.folder = store.folder.to_string();
        self.registry.settle(&self.name, &self.deployment.folder);
        Ok(store)
    }

    /// Whether `store` has checkpoints of this job, and not of another that has its name.
    async fn has_stayed_in(&self, store: &Store) -> Result<bool> {
        let manifest = match Latest::read(store).await {
            Ok(Some(latest)) => latest.manifest,
            Ok(None) => return Ok(false),
            // It is reported when it is restored, and --fresh discards it.
            Err(_) => return store.has_checkpoint().await,
        };
        let is_known = manifest.is_registered
            && self.registry.entered().iter().any(|member| member.is_in_table)
            && self.registry.table_without(&manifest.user).await?.is_none();
        Ok(is_known || manifest.deployment.is_none_or(|it| it.sinks == self.deployment.sinks))
    }

    /// A job of the first release that wrote one of this job's tables and nothing else, if this one
    /// writes more. Such a job has no entry in its table, and is known only by the name of its
    /// checkpoints.
    pub(super) async fn first_release_run(&self) -> Result<Option<EarlierRun>> {
        let root = self.former_root.as_ref().unwrap_or(&self.root);
        for member in
            self.registry.entered().iter().filter(|_| self.registry.pipeline_name.is_none())
        {
            let alone = name::Names::new(None, &[&member.path], &[]).plain();
            let store = root.store(&alone);
            if alone != self.name
                && self.registry.jobs.names_in_use().iter().all(|it| it.name != alone)
                && let Ok(Some(Latest { manifest, .. })) = Latest::read(&store).await
                && manifest.deployment.is_none()
            {
                let (table, checkpoints) = (member.table.clone(), store.folder.to_string());
                return Ok(Some(EarlierRun { user: manifest.user, table, checkpoints }));
            }
        }
        Ok(None)
    }
}

/// Whether no other running job has `name`. A second copy of a running job gets that job's name,
/// and is then refused.
fn is_free(name: &str, in_use: &[SavedAs], fingerprint: &str) -> bool {
    in_use.iter().all(|it| it.name != name || it.fingerprint == fingerprint)
}
