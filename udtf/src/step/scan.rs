//! Planning the scan of a [`StreamTable`]. Several plans may share one scan.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;

use super::chunk::{ChunkExec, SharedSourcePlan, StepInput};
use super::column_set::ColumnSet;
use super::settings::JobSettings;
use super::source_reader::{ReadOrder, SourcePlan};
use crate::expr::{TimeExpr, is_immutable, only_where};
use crate::report::refusal;
use crate::source::{
    ArrivalNeed, Filters, Scan, ScanColumns, StreamTable, TimeSlices, plan_filter,
};
use crate::stream::{RowOrder, StreamLayout};
use crate::time::{Interval, TableClock, Windows, Zone, duration_millis};
use crate::watermark::{EventTime, SkewGuard, WatermarkStrategy};

/// What depends on the watermarks of a table's splits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WatermarkUse {
    None,
    /// Only the order in which their rows are merged.
    Order,
    Operators,
}

/// What a plan needs of a [`StreamTable`].
pub(crate) struct ScanRequest {
    pub(crate) columns: Vec<usize>,
    /// Conditions over the table's columns, which the plan tests itself too.
    pub(crate) filters: Vec<Expr>,
    /// The positions in `columns` of those that are only grouped by, and so may stay encoded.
    pub(crate) keys: ColumnSet,
    pub(crate) lateness: ArrivalNeed,
    pub(crate) order: RowOrder,
    /// A column of the table that is read only to find these windows.
    pub(crate) sliced: Option<(usize, Windows)>,
}

/// The tables that one job reads, so that each is read once however often it is named.
#[derive(Default)]
pub(crate) struct SharedScans(Vec<SharedScan>);

struct SharedScan {
    table: Arc<StreamTable>,
    /// The columns that any of the queries reads.
    columns: BTreeSet<usize>,
    /// The filters of each query.
    readers: Vec<Vec<Expr>>,
    source_plan: SharedSourcePlan,
}

impl SharedScans {
    pub(crate) fn expect(
        &mut self,
        table: Arc<StreamTable>,
        columns: Vec<usize>,
        filters: &[Expr],
    ) {
        let at = self.0.iter().position(|scan| Arc::ptr_eq(&scan.table, &table));
        let at = at.unwrap_or_else(|| {
            let (columns, source_plan) = Default::default();
            self.0.push(SharedScan { table, columns, readers: Vec::new(), source_plan });
            self.0.len() - 1
        });
        self.0[at].columns.extend(columns);
        self.0[at].readers.push(filters.to_vec());
    }

    fn of(&self, table: &StreamTable) -> Option<&SharedScan> {
        self.0
            .iter()
            .find(|scan| std::ptr::eq(scan.table.as_ref(), table) && scan.readers.len() > 1)
    }
}

impl StreamTable {
    /// Lists the splits, and makes the leaf of a step's plan.
    pub(crate) async fn open(
        &self,
        request: ScanRequest,
        shared: &SharedScans,
        session: &dyn Session,
    ) -> Result<ChunkExec> {
        let (columns, keys, source_plan) = match shared.of(self) {
            Some(scan) => (
                scan.columns.iter().copied().collect(),
                ColumnSet::NONE,
                Arc::clone(&scan.source_plan),
            ),
            None => (request.columns.clone(), request.keys, Arc::new(Mutex::new(None))),
        };
        let planned = source_plan.lock().take();
        let mut reader = match planned {
            Some(reader) => reader,
            None => {
                let own = std::slice::from_ref(&request.filters);
                let readers = shared.of(self).map_or(own, |scan| &scan.readers);
                let usage = match request.order {
                    _ if self.watermark.is_none() => WatermarkUse::None,
                    _ if request.lateness != ArrivalNeed::Ignored || readers.len() > 1 => {
                        WatermarkUse::Operators
                    }
                    RowOrder::Defined => WatermarkUse::Order,
                    RowOrder::Any => WatermarkUse::None,
                };
                let sliced = request.sliced.filter(|_| readers.len() == 1);
                let filters = (self.filters_of(readers), usage);
                self.plan_source_read(&columns, filters, (keys, sliced), session).await?
            }
        };
        let needs_arrivals = request.lateness != ArrivalNeed::Ignored;
        if needs_arrivals && !reader.is_bounded && self.watermark.is_none() {
            let message = format!(
                "`{}` never ends and has no watermark, so its windows would never close",
                self.name
            );
            return Err(refusal(message, None, "add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"));
        }
        reader.read_order = reader.read_order.max(match request.order {
            _ if !reader.is_bounded && !needs_arrivals => ReadOrder::Ready,
            RowOrder::Defined => ReadOrder::Rows,
            RowOrder::Any => ReadOrder::Batches,
        });

        let position = |column| columns.iter().position(|other| other == column);
        let read = request.columns.iter().map(position).collect::<Option<Vec<_>>>();
        let mut read = read.ok_or_else(|| internal_datafusion_err!("a scan was not foreseen"))?;
        let own = reader.columns.schema.project(&read)?;
        let description = self.describe(&reader, own.fields().iter().map(|it| it.name().as_str()));
        let (has_kinds, has_arrivals) =
            (self.is_changelog(), needs_arrivals && self.watermark.is_some());
        if has_arrivals {
            reader.lateness = reader.lateness.max(request.lateness);
        }
        let layout = StreamLayout { columns: read.len(), has_kinds, has_arrivals };
        read.extend(StreamLayout { columns: columns.len(), ..layout }.system_columns());
        let schema = layout.schema(&own, &reader.settings.monitor);
        let mut input = StepInput::new(Arc::clone(&source_plan), read, &reader);
        input.identity.clone_from(&self.identity);
        (input.recovery, input.is_timed) = (self.recovery, needs_arrivals);
        input.order = if has_kinds { RowOrder::Defined } else { request.order };
        input.is_exact = request.lateness == ArrivalNeed::Exact && has_arrivals && !has_kinds;
        *source_plan.lock() = Some(reader);
        Ok(ChunkExec::new(input, schema, layout, description))
    }

    async fn plan_source_read(
        &self,
        requested: &[usize],
        (filters, usage): (Filters, WatermarkUse),
        (keys, sliced): (ColumnSet, Option<(usize, Windows)>),
        session: &dyn Session,
    ) -> Result<SourcePlan> {
        let settings = JobSettings::of(session.config());
        let needed = self.needed_columns(requested)?;
        let idle_timeout =
            self.idle_timeout.or(settings.time.idle_timeout).filter(|it| !it.is_zero());
        let event_time = self.describe_event_time(session)?;
        let stored = DFSchema::try_from(self.source.schema())?;
        let may_skip_splits = !settings.is_saved && self.source.is_bounded();
        let mut scan = Scan {
            event_time,
            idle_timeout,
            filter: filters.all.map(|it| plan_filter(&it, &stored, session)).transpose()?,
            may_skip_splits,
            is_saved: settings.is_saved,
            may_skip_rows: may_skip_splits && usage == WatermarkUse::None,
            ..self.scan_for(&needed, keys, &settings)?
        };
        // A watermark that also follows the clock could make any row late.
        if self.source.is_bounded() && idle_timeout.is_none() && !scan.wants_places {
            scan.slices = sliced.and_then(|sliced| self.time_slices(sliced, &needed));
        }
        let enumerator = self.source.enumerator(&scan, session)?;
        let mut partitions = match enumerator {
            Some(_) => Vec::new(),
            None => self.source.splits(&scan, session).await?,
        };
        // A single split has its order without a watermark.
        let may_skip = may_skip_splits && scan.filter.is_some() && usage == WatermarkUse::Order;
        if may_skip && partitions.len() == 1 {
            scan.may_skip_rows = true;
            partitions = self.source.splits(&scan, session).await?;
        }
        let size_bytes: Option<u64> = partitions.iter().map(|p| p.size_bytes()).sum();
        let size_bytes = size_bytes.filter(|_| enumerator.is_none());
        settings.monitor.update(|progress| {
            progress.bytes_total = progress.bytes_total.zip(size_bytes).map(|(a, b)| a + b);
        });
        let is_bounded = self.source.is_bounded() && partitions.iter().all(|p| p.is_bounded());
        let columns =
            self.plan_columns(&needed, (&scan, filters.guard), !is_bounded, &settings, session)?;
        Ok(SourcePlan {
            name: self.name.clone(),
            checks: self.checks,
            is_bounded,
            partitions,
            enumerator,
            columns,
            visible: requested.len(),
            lateness: ArrivalNeed::Ignored,
            read_order: ReadOrder::Ready,
            is_aligned: false,
            is_derived: self.is_derived,
            idle_timeout_ms: idle_timeout.map(duration_millis).filter(|ms| *ms > 0),
            settings: settings.for_reader(),
        })
    }

    /// `None` unless `column` is stored, and at most a plain watermark reads it too.
    fn time_slices(
        &self,
        (column, windows): (usize, Windows),
        needed: &[usize],
    ) -> Option<TimeSlices> {
        let stored = self.columns[column].try_as_col()?;
        let readers = needed.iter().filter(|it| self.columns[**it].column_refs().contains(stored));
        let delay_ms = match self.event_time() {
            Some(time) => Some(self.delay_ms().filter(|_| time == column)?),
            None => None,
        };
        (readers.count() == 1).then(|| TimeSlices {
            column: stored.name.clone(),
            windows,
            delay_ms,
        })
    }

    fn describe_event_time(&self, session: &dyn Session) -> Result<Option<EventTime>> {
        let stored = DFSchema::try_from(self.source.schema())?;
        Ok(self.event_time().map(|time| EventTime {
            expr: TimeExpr::plan(&self.columns[time], &stored, session),
            is_zoned: matches!(
                self.schema.field(time).data_type(),
                DataType::Timestamp(_, Some(_))
            ),
            has_source_watermark: self.has_source_watermark,
        }))
    }

    fn describe<'a>(&self, reader: &SourcePlan, columns: impl Iterator<Item = &'a str>) -> String {
        let mut description = format!("table={}, ", self.name);
        if reader.enumerator.is_none() {
            description += &format!("partitions={}, ", reader.partitions.len());
        }
        description += &format!("columns=[{}]", columns.collect::<Vec<_>>().join(", "));
        match (&self.watermark, &reader.columns.watermark) {
            (_, Some((time, WatermarkStrategy::Delay { delay_ms }))) => {
                let time = reader.columns.schema.field(*time).name();
                description += &format!(", watermark={time} - {}", Interval(*delay_ms));
            }
            (_, Some((_, WatermarkStrategy::Source))) => {
                description += ", watermark=SOURCE_WATERMARK()"
            }
            (Some((_, expr)), _) => description += &format!(", watermark={}", expr.human_display()),
            _ => {}
        }
        description
    }

    /// The requested columns, and after them any others that the watermark reads.
    fn needed_columns(&self, requested: &[usize]) -> Result<Vec<usize>> {
        let mut needed = requested.to_vec();
        if let Some((time, watermark)) = &self.watermark {
            let mut more = positions(&self.schema, [watermark])?;
            more.insert(*time);
            needed.extend(more.into_iter().filter(|column| !requested.contains(column)));
        }
        Ok(needed)
    }

    /// Whether the table's rows can be late and the job keeps dropped rows. All stored columns are
    /// then read.
    fn keeps_stored(&self, settings: &JobSettings) -> bool {
        self.watermark.is_some() && settings.monitor.record_writer().is_some()
    }

    fn scan_for(&self, needed: &[usize], keys: ColumnSet, settings: &JobSettings) -> Result<Scan> {
        let (stored, batch_rows) = (self.source.schema(), settings.batch_rows);
        if self.keeps_stored(settings) {
            let whole = Scan::new((0..stored.fields().len()).collect(), stored, batch_rows);
            return Ok(Scan { wants_places: true, ..whole });
        }
        let exprs = needed.iter().map(|column| &self.columns[*column]);
        let columns: Vec<_> = positions(&stored, exprs.clone())?.into_iter().collect();

        // Only a stored column that no expression reads can stay encoded.
        let keys =
            keys.iter().filter_map(|key| self.columns[needed[key]].try_as_col()).filter(|key| {
                let watermark = self.watermark.iter().map(|(_, expr)| expr);
                let readers =
                    exprs.clone().chain(watermark).filter(|it| it.column_refs().contains(key));
                self.source.has_dictionaries() && readers.count() == 1
            });
        let keys: Vec<_> = keys.map(|key| &key.name).collect();
        let field = |column: &usize| {
            let field = stored.field(*column).clone();
            if field.data_type() == &DataType::Utf8 && keys.contains(&field.name()) {
                let encoded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                return field.with_data_type(encoded);
            }
            field
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Ok(Scan { wants_places: self.checks.are_on(), ..Scan::new(columns, schema, batch_rows) })
    }

    fn plan_columns(
        &self,
        needed: &[usize],
        (scan, guard): (&Scan, Option<Expr>),
        is_endless: bool,
        settings: &JobSettings,
        session: &dyn Session,
    ) -> Result<ScanColumns> {
        let scanned = DFSchema::try_from(Arc::clone(&scan.schema))?;
        let (mut fields, mut exprs) = (Vec::new(), Vec::new());
        // A computed column must not fail for a row that the query discards, unless the watermark
        // reads it.
        let guard = guard.filter(|it| it.column_refs().iter().all(|it| scanned.has_column(it)));
        let timing = self.needed_columns(&[])?;
        for column in needed {
            let expr = match (&guard, self.columns[*column].clone()) {
                (Some(guard), expr) if !timing.contains(column) && is_immutable(&expr) => {
                    only_where(guard, expr)?
                }
                (_, expr) => expr,
            };
            let expr = crate::expr::plan_expr(expr, &scanned, session)?;
            let name = self.schema.field(*column).name();
            fields.push(Field::new(name, expr.data_type(&scan.schema)?, true));
            exprs.push(expr);
        }
        let schema = Arc::new(Schema::new(fields));
        let watermark = self.watermark.as_ref().map(|(time, watermark)| -> Result<_> {
            let time = self.schema.field(*time).name();
            let proposal = match self.delay_ms() {
                Some(delay_ms) => WatermarkStrategy::Delay { delay_ms },
                None if self.has_source_watermark => WatermarkStrategy::Source,
                None => {
                    let columns = DFSchema::try_from(Arc::clone(&schema))?;
                    WatermarkStrategy::Computed(crate::expr::plan_expr(
                        watermark.clone(),
                        &columns,
                        session,
                    )?)
                }
            };
            Ok((schema.index_of(time)?, proposal))
        });
        let watermark = watermark.transpose()?;
        let time_type = watermark.as_ref().map(|(time, _)| schema.field(*time).data_type());
        let (clock, is_zoned) =
            (&settings.time.clock, matches!(time_type, Some(DataType::Timestamp(_, Some(_)))));
        let guard =
            SkewGuard { max_lead_ms: duration_millis(settings.time.max_clock_lead), is_endless };
        let zone = Zone::of_session(session.config_options())?;
        let time = TableClock { clock: Arc::clone(clock), zone, is_zoned };
        Ok(ScanColumns {
            schema,
            exprs,
            watermark,
            time,
            guard,
            keeps_stored: self.keeps_stored(settings),
            changelog_mode: self.changelog_mode,
        })
    }
}

/// The columns of `schema` that `exprs` read.
fn positions<'a>(
    schema: &Schema,
    exprs: impl IntoIterator<Item = &'a Expr>,
) -> Result<BTreeSet<usize>> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.map(|column| Ok(schema.index_of(&column.name)?)).collect()
}
