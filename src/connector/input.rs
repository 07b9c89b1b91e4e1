//! Rows that a program feeds to its session as Arrow batches.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use windrow_udtf::{DecodedBatch, Piece, Scan, Source, Split, SplitEnumerator, SplitPosition};

use super::TableSpec;
use crate::error::{Error, Result};
use crate::format::convert::{Converter, Misfit, StoredAs};

/// The `'connector'` of such a table, and the option that has the name of its rows.
pub(crate) const CONNECTOR: &str = "input";
pub(crate) const NAME: &str = "input.name";

#[derive(Clone)]
pub(crate) enum Feed {
    Batches(Arc<[RecordBatch]>),
    /// It is gone once a job has begun to read it.
    Stream {
        batches: Arc<Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>>,
        is_bounded: bool,
    },
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Batches(_)) { "Batches" } else { "Stream" })
    }
}

pub(super) fn source(spec: TableSpec, feed: Feed) -> Result<Arc<dyn Source>> {
    let (name, schema) = (spec.name.clone(), spec.schema());
    spec.options.finish("a table that a program feeds")?;
    Ok(Arc::new(Input { name, schema, feed }))
}

#[derive(Debug, Clone)]
struct Input {
    name: String,
    schema: SchemaRef,
    feed: Feed,
}

impl Input {
    fn rows(&self, scan: &Scan) -> InputPartition {
        let is_finishing = Arc::new(watch::Sender::new(false));
        InputPartition { input: self.clone(), scan: scan.clone(), first_offset: 0, is_finishing }
    }
}

#[async_trait]
impl Source for Input {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_bounded(&self) -> bool {
        !matches!(self.feed, Feed::Stream { is_bounded: false, .. })
    }

    async fn splits(&self, scan: &Scan, _: &dyn Session) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        Ok(vec![Arc::new(self.rows(scan))])
    }

    fn enumerator(
        &self,
        scan: &Scan,
        _: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        Ok((!self.is_bounded()).then(|| Arc::new(self.rows(scan)) as _))
    }
}

/// The one partition.
#[derive(Debug, Clone)]
struct InputPartition {
    input: Input,
    scan: Scan,
    /// The rows that earlier runs took. An endless stream goes on after them, and repeats none.
    first_offset: i64,
    is_finishing: Arc<watch::Sender<bool>>,
}

impl InputPartition {
    fn batches(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match &self.input.feed {
            Feed::Batches(batches) => Ok(stream::iter(batches.to_vec()).map(Ok).boxed()),
            Feed::Stream { batches, .. } => batches.lock().take().ok_or_else(|| {
                Error::script(format!("`{}` is a stream, and has been read", self.input.name))
                    .with_help("register another, or let one STATEMENT SET do all the reading")
            }),
        }
    }

    /// The scanned columns of a batch that follows `earlier_rows`.
    fn conform(&self, rows: &RecordBatch, earlier_rows: i64) -> Result<DecodedBatch> {
        let (name, wanted) = (&self.input.name, self.scan.schema.fields());
        let column = |field: &arrow::datatypes::FieldRef| {
            let missing =
                || Error::data(format!("a batch of `{name}` has no column `{}`", field.name()));
            rows.column_by_name(field.name()).cloned().ok_or_else(missing)
        };
        let stored = wanted.iter().map(column).collect::<Result<Vec<_>>>()?;
        let place = |misfit: Misfit| match misfit.row.map(|row| earlier_rows + row as i64 + 1) {
            Some(row) => misfit.into_error().context(format!("{name}, row {row}")),
            None => misfit.into_error().context(name),
        };
        let columns = Converter::new(StoredAs::Typed).columns(&stored, wanted).map_err(place)?;
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let schema = Arc::clone(&self.scan.schema);
        let mut decoded =
            DecodedBatch::from(RecordBatch::try_new_with_options(schema, columns, &options)?);
        if !self.input.is_bounded() {
            decoded.offsets =
                Some((earlier_rows..=earlier_rows + rows.num_rows() as i64).collect());
        }
        // A stream is live even if it ends, so its rows are judged by the clock.
        decoded.written_ms =
            (!self.is_replayable()).then(|| vec![i64::MAX; rows.num_rows()].into());
        Ok(decoded)
    }
}

impl Split for InputPartition {
    fn name(&self) -> &str {
        &self.input.name
    }

    fn is_bounded(&self) -> bool {
        self.input.is_bounded()
    }

    fn is_replayable(&self) -> bool {
        matches!(self.input.feed, Feed::Batches(_))
    }

    fn start_offset(&self) -> i64 {
        self.first_offset
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let (this, mut is_finishing) = (self.clone(), self.is_finishing.subscribe());
        let finish = async move { drop(is_finishing.wait_for(|is_finishing| *is_finishing).await) };
        let mut next_offset = self.first_offset;
        let decode = move |rows: Result<RecordBatch>| {
            let decoded = this.conform(&rows?, next_offset)?;
            next_offset += decoded.rows.num_rows() as i64;
            Ok(decoded)
        };
        let piece = self.batches().map(|it| it.take_until(finish).map(decode).boxed());
        stream::iter([piece]).err_into().boxed()
    }
}

impl SplitEnumerator for InputPartition {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let first_offset = positions.iter().flatten().next().map_or(0, |it| it.offset);
        let only: Arc<dyn Split> = Arc::new(Self { first_offset, ..self.clone() });
        stream::iter([Ok(vec![only])]).boxed()
    }

    fn finish(&self) {
        self.is_finishing.send_replace(true);
    }
}
