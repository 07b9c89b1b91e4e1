//! A CDC table as a job sees it: one split, whose position is in the note of its checkpoint.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use windrow_udtf::{ChangelogMode, Piece, Scan, Source, Split, SplitEnumerator, SplitPosition};

use super::decode::{Decoder, Metadata, metadata_columns};
use super::mysql::MySql;
use super::output::Output;
use super::position::{Cursor, LogPosition, Position, Positions};
use super::postgres::{Confirmations, Postgres};
use super::reader::{self, Reader};
use super::server::{Request, Server};
use super::settings::CdcSettings;
use crate::connector::TableSpec;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::client::JobFailure;
use crate::connector::jdbc::zone;
use crate::error::{Error, Result};
use crate::outage::Outage;
use crate::types::zone::Zone;

const READ_AHEAD_BATCHES: usize = 2;

/// Checks the table's options, and opens no connection.
pub(in crate::connector) fn source(spec: TableSpec, flavor: Flavor) -> Result<Arc<dyn Source>> {
    let (fields, metadata): (Vec<_>, _) = metadata_columns(&spec, flavor)?.into_iter().unzip();
    let schema = Arc::new(Schema::try_merge([(*spec.schema()).clone(), Schema::new(fields)])?);
    Ok(Arc::new(CdcSource {
        settings: Arc::new(CdcSettings::new(spec, flavor)?),
        schema,
        metadata,
    }))
}

#[derive(Debug)]
struct CdcSource {
    settings: Arc<CdcSettings>,
    /// The stored columns, and then one for each of `metadata`.
    schema: SchemaRef,
    metadata: Vec<Metadata>,
}

#[async_trait]
impl Source for CdcSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_bounded(&self) -> bool {
        !self.settings.startup.has_log()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.settings.changelog_mode()
    }

    fn enumerator(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let stored = &self.settings.columns;
        let session_zone = Zone::parse(&zone::of_session(session.config_options()))?;
        let request = Arc::new(Request {
            settings: Arc::clone(&self.settings),
            columns: scan
                .columns
                .iter()
                .filter_map(|at| Some(stored.get(*at)?.name.clone()))
                .collect(),
            zone: self.settings.zone.unwrap_or(session_zone),
            is_saved: scan.is_saved,
            batch_rows: scan.batch_rows,
        });
        let metadata =
            scan.columns.iter().filter_map(|at| Some(self.metadata[at.checked_sub(stored.len())?]));
        let decoder =
            Decoder::new(Arc::clone(&request), Arc::clone(&scan.schema), metadata.collect());
        Ok(Some(Arc::new(CdcEnumerator {
            request,
            decoder: Arc::new(decoder),
            is_finishing: watch::Sender::new(false),
            confirmations: Confirmations::default(),
        })))
    }
}

#[derive(Debug, Clone)]
struct CdcEnumerator {
    request: Arc<Request>,
    decoder: Arc<Decoder>,
    is_finishing: watch::Sender<bool>,
    confirmations: Confirmations,
}

impl CdcEnumerator {
    async fn split(self, saved: Option<SplitPosition>) -> Result<Vec<Arc<dyn Split>>> {
        let request = Arc::clone(&self.request);
        request.settings.report_unused();
        let mut server: Box<dyn Server> = match request.settings.address.flavor {
            Flavor::MySql => Box::new(MySql::new(request)),
            Flavor::Postgres => Box::new(Postgres::new(request, self.confirmations.clone())),
        };
        let (offset, position) = match saved {
            Some(SplitPosition { is_finished: true, .. }) => return Ok(Vec::new()),
            Some(saved) => (saved.offset, self.resume(&saved)?),
            None => (0, self.begin(server.as_mut()).await?),
        };
        Ok(vec![Arc::new(CdcSplit {
            positions: Arc::new(Mutex::new(Positions::new(offset, position.clone()))),
            unread: Mutex::new(Some((server, position))),
            start_offset: offset,
            is_caught_up: Arc::default(),
            under_way: Arc::default(),
            enumerator: self,
        })])
    }

    async fn begin(&self, server: &mut dyn Server) -> Result<Position> {
        let (settings, task) = (&self.request.settings, reader::task(&self.request));
        let (mut outage, mut retries) = (Outage::new(&task), 0..settings.retries);
        let (at, mut catalog) = loop {
            match server.begin().await {
                Ok(start) => break start,
                Err(JobFailure::Passing(_)) if retries.next().is_some() => server.disconnect(),
                Err(failure) => return Err(Error::from(failure).context(format!("cannot {task}"))),
            }
            outage.pause().await;
        };
        for (number, table) in catalog.tables.iter_mut().enumerate() {
            Arc::make_mut(table).number = Some(number);
        }
        catalog.declared.clone_from(&self.request.columns);
        Ok(Position {
            log: LogPosition::before(at),
            catalog: Arc::new(catalog),
            cursor: settings.startup.has_snapshot().then(|| Cursor::at_start_of(0)),
            spans: Arc::default(),
        })
    }

    fn resume(&self, saved: &SplitPosition) -> Result<Position> {
        let (settings, before) = (&self.request.settings, &saved.name);
        if *before != settings.tables.text {
            let now = &settings.tables.text;
            let message = format!("the job has its position in `{before}`, but now reads `{now}`");
            return Err(Error::script(message).with_start_over());
        }
        let position: Position = serde_json::from_str(&saved.note).map_err(Error::internal)?;
        if (position.log.at > 0) != settings.startup.has_log() {
            let message =
                format!("'scan.startup.mode' of `{before}` has changed to or from 'snapshot'");
            return Err(Error::script(message).with_start_over());
        }
        Ok(position)
    }
}

#[async_trait]
impl SplitEnumerator for CdcEnumerator {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let saved = positions.unwrap_or_default().into_iter().next();
        stream::once(self.clone().split(saved)).err_into().boxed()
    }

    fn finish(&self) {
        self.is_finishing.send_replace(true);
    }

    async fn acknowledge(&self, positions: Vec<SplitPosition>) {
        #[derive(serde::Deserialize)]
        struct Note {
            log: LogPosition,
        }
        let (settings, Some(saved)) = (&self.request.settings, positions.first()) else { return };
        if settings.address.flavor != Flavor::Postgres || !settings.startup.has_log() {
            return;
        }
        if let Ok(Note { log }) = serde_json::from_str(&saved.note) {
            self.confirmations.confirm(log.at).await;
        }
        if saved.is_finished {
            self.confirmations.report_end(&settings.slot);
        }
    }
}

struct CdcSplit {
    enumerator: CdcEnumerator,
    start_offset: i64,
    /// Until it is read: the server, which may hold a temporary slot, and where to start.
    unread: Mutex<Option<(Box<dyn Server>, Position)>>,
    positions: Arc<Mutex<Positions>>,
    is_caught_up: Arc<AtomicBool>,
    /// Shared with the reader's output, and with each batch that is not yet decoded.
    under_way: Arc<()>,
}

#[async_trait]
impl Split for CdcSplit {
    fn name(&self) -> &str {
        &self.enumerator.request.settings.tables.text
    }

    fn is_bounded(&self) -> bool {
        !self.enumerator.request.settings.startup.has_log()
    }

    /// Each batch is a piece, so that they are decoded on several cores.
    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let Some((server, position)) = self.unread.lock().take() else {
            return stream::iter([Err(Error::internal("a CDC table is read twice").into())])
                .boxed();
        };
        let CdcEnumerator { request, decoder, is_finishing, .. } = self.enumerator.clone();
        let (sender, receiver) = mpsc::channel(READ_AHEAD_BATCHES);
        let (start, positions) = ((self.start_offset, position), Arc::clone(&self.positions));
        let output = Output::new(
            start,
            positions,
            (sender, Arc::clone(&self.under_way)),
            request.batch_rows,
        );
        let (is_finishing, is_caught_up) =
            (is_finishing.subscribe(), Arc::clone(&self.is_caught_up));
        let reader = Reader { request, server, output, is_finishing, is_caught_up };
        let batches = stream::once(async { (receiver, SpawnedTask::spawn(reader.run())) })
            .flat_map(|state| {
                stream::try_unfold(state, |(mut receiver, task)| async move {
                    match receiver.recv().await {
                        Some(batch) => Ok(Some((batch, (receiver, task)))),
                        None => task.await.map_err(Error::internal)?.map(|()| None),
                    }
                })
            });
        let piece = move |batch| {
            let decoder = Arc::clone(&decoder);
            stream::once(async move { Ok(decoder.decode(batch)?) }).boxed()
        };
        batches.map_ok(piece).err_into().boxed()
    }

    fn start_offset(&self) -> i64 {
        self.start_offset
    }

    fn note(&self, offset: i64) -> String {
        let position = self.positions.lock().at(offset).cloned();
        position.and_then(|it| serde_json::to_string(&it).ok()).unwrap_or_default()
    }

    fn release(&self, offset: i64) {
        self.positions.lock().forget_before(offset);
    }

    fn is_caught_up(&self) -> bool {
        self.is_caught_up.load(Ordering::SeqCst) && Arc::strong_count(&self.under_way) <= 2
    }

    async fn locate(&self, offset: u64) -> String {
        let positions = self.positions.lock();
        match positions
            .at(offset.cast_signed())
            .and_then(|it| Some(it.catalog.tables.get(it.cursor.as_ref()?.table)?.path()))
        {
            Some(path) => format!("a row in the snapshot of {path}"),
            None => format!("a change to {}", self.name()),
        }
    }
}

impl fmt::Debug for CdcSplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CdcSplit").field(&self.name()).finish()
    }
}
