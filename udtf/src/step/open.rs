//! From what a plan needs of a table to a feed, which several plans may share.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;

use super::board::TimeOfTable;
use super::chunk::Intake;
use super::feed::{FeedPlan, Pace};
use super::filter::{Filters, plan_filter};
use super::leads::Guard;
use super::timing::{Columns, Proposal};
use super::{
    ChunkExec, EventTime, Marks, Positions, RowOrder, Scan, Settings, StepInput, StreamTable,
};
use crate::expr::{TimeExpr, is_immutable, only_where};
use crate::report::refusal;
use crate::time::{Interval, Zone, duration_millis};

/// Whether the operators above a scan take event time from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lateness {
    Ignored,
    /// Batches carry [`Marks`] if the table has a watermark.
    Marked,
    /// As `Marked`, with the watermark of every row.
    Exact,
}

/// What counts on the watermarks of a table's partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WatermarkUse {
    None,
    /// Only the order in which their rows are merged.
    Order,
    Operators,
}

/// What a plan needs of a [`StreamTable`].
pub(crate) struct Request {
    pub(crate) columns: Vec<usize>,
    /// Conditions over the table's columns, which the plan tests itself too.
    pub(crate) filters: Vec<Expr>,
    /// The positions in `columns` of those that are only grouped by, and so may stay encoded.
    pub(crate) keys: Positions,
    pub(crate) lateness: Lateness,
    pub(crate) order: RowOrder,
}

/// The tables that one job reads, so that each is read once however often it is named.
#[derive(Default)]
pub(crate) struct SharedScans(Vec<SharedScan>);

struct SharedScan {
    table: Arc<StreamTable>,
    /// All that any of the queries reads.
    columns: BTreeSet<usize>,
    /// The filters of each query.
    readers: Vec<Vec<Expr>>,
    intake: Intake,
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
            let (columns, intake) = Default::default();
            self.0.push(SharedScan { table, columns, readers: Vec::new(), intake });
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
    /// Lists the partitions, and makes the leaf of a step's plan.
    pub(crate) async fn open(
        &self,
        request: Request,
        shared: &SharedScans,
        session: &dyn Session,
    ) -> Result<ChunkExec> {
        let (columns, keys, intake) = match shared.of(self) {
            Some(scan) => {
                (scan.columns.iter().copied().collect(), Positions::NONE, Arc::clone(&scan.intake))
            }
            None => (request.columns.clone(), request.keys, Arc::new(Mutex::new(None))),
        };
        let planned = intake.lock().take();
        let mut feed = match planned {
            Some(feed) => feed,
            None => {
                let own = std::slice::from_ref(&request.filters);
                let readers = shared.of(self).map_or(own, |scan| &scan.readers);
                let usage = match request.order {
                    _ if self.watermark.is_none() => WatermarkUse::None,
                    _ if request.lateness != Lateness::Ignored || readers.len() > 1 => {
                        WatermarkUse::Operators
                    }
                    RowOrder::Defined => WatermarkUse::Order,
                    RowOrder::Any => WatermarkUse::None,
                };
                self.plan_feed(&columns, (self.filters_of(readers), usage), keys, session).await?
            }
        };
        let is_marked = request.lateness != Lateness::Ignored;
        if is_marked && !feed.is_bounded && self.watermark.is_none() {
            let message = format!(
                "`{}` never ends and has no watermark, so its windows would never close",
                self.name
            );
            return Err(refusal(message, None, "add WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"));
        }
        feed.pace = feed.pace.max(match request.order {
            _ if !feed.is_bounded && !is_marked => Pace::Ready,
            RowOrder::Defined => Pace::Rows,
            RowOrder::Any => Pace::Batches,
        });

        let position = |column| columns.iter().position(|other| other == column);
        let read = request.columns.iter().map(position).collect::<Option<Vec<_>>>();
        let mut read = read.ok_or_else(|| internal_datafusion_err!("a scan was not foreseen"))?;
        let mut fields = feed.columns.schema.project(&read)?.fields().to_vec();
        let description = self.describe(&feed, fields.iter().map(|field| field.name().as_str()));
        if is_marked && self.watermark.is_some() {
            feed.lateness = feed.lateness.max(request.lateness);
            read.push(columns.len());
            fields.push(Marks::field(&feed.settings.monitor));
        }
        let mut input = StepInput::new(Arc::clone(&intake), read, &feed);
        input.traits.push(("table", self.name.clone()));
        (input.is_resumable, input.is_timed) = (self.is_resumable, is_marked);
        input.order = request.order;
        input.is_exact = request.lateness == Lateness::Exact && input.has_watermark;
        *intake.lock() = Some(feed);
        Ok(ChunkExec::new(input, Arc::new(Schema::new(fields)), description))
    }

    async fn plan_feed(
        &self,
        requested: &[usize],
        (filters, usage): (Filters, WatermarkUse),
        keys: Positions,
        session: &dyn Session,
    ) -> Result<FeedPlan> {
        let settings = Settings::of(session.config());
        let needed = self.needed_columns(requested)?;
        let idle_timeout =
            self.idle_timeout.or(settings.time.idle_timeout).filter(|it| !it.is_zero());
        let event_time = self.describe_event_time(session)?;
        let stored = DFSchema::try_from(self.source.schema())?;
        let may_skip_partitions = !settings.is_saved && self.source.is_bounded();
        let mut scan = Scan {
            event_time,
            idle_timeout,
            filter: filters.all.map(|it| plan_filter(&it, &stored, session)).transpose()?,
            may_skip_partitions,
            may_skip_rows: may_skip_partitions && usage == WatermarkUse::None,
            ..self.scan_for(&needed, keys, &settings)?
        };
        let follower = self.source.follower(&scan, session)?;
        let mut partitions = match follower {
            Some(_) => Vec::new(),
            None => self.source.partitions(&scan, session).await?,
        };
        // A single partition has its order without a watermark.
        let may_skip = may_skip_partitions && scan.filter.is_some() && usage == WatermarkUse::Order;
        if may_skip && partitions.len() == 1 {
            scan.may_skip_rows = true;
            partitions = self.source.partitions(&scan, session).await?;
        }
        let size_bytes: Option<u64> = partitions.iter().map(|p| p.size_bytes()).sum();
        let size_bytes = size_bytes.filter(|_| follower.is_none());
        settings.monitor.update(|progress| {
            progress.bytes_total = progress.bytes_total.zip(size_bytes).map(|(a, b)| a + b);
        });
        let is_bounded = self.source.is_bounded() && partitions.iter().all(|p| p.is_bounded());
        let columns =
            self.plan_columns(&needed, (&scan, filters.guard), !is_bounded, &settings, session)?;
        Ok(FeedPlan {
            name: self.name.clone(),
            guards: self.guards,
            is_bounded,
            partitions,
            follower,
            columns,
            visible: requested.len(),
            lateness: Lateness::Ignored,
            pace: Pace::Ready,
            is_pooled: false,
            idle_timeout_ms: idle_timeout.map(duration_millis).filter(|ms| *ms > 0),
            settings,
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

    fn describe<'a>(&self, feed: &FeedPlan, columns: impl Iterator<Item = &'a str>) -> String {
        let mut description = format!("table={}, ", self.name);
        if feed.follower.is_none() {
            description += &format!("partitions={}, ", feed.partitions.len());
        }
        description += &format!("columns=[{}]", columns.collect::<Vec<_>>().join(", "));
        match (&self.watermark, &feed.columns.watermark) {
            (_, Some((time, Proposal::Delay { delay_ms }))) => {
                let time = feed.columns.schema.field(*time).name();
                description += &format!(", watermark={time} - {}", Interval(*delay_ms));
            }
            (_, Some((_, Proposal::Source))) => description += ", watermark=SOURCE_WATERMARK()",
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

    /// Whether its rows can be dropped, and are then kept whole.
    fn keeps_stored(&self, settings: &Settings) -> bool {
        self.watermark.is_some() && settings.monitor.record_writer().is_some()
    }

    fn scan_for(&self, needed: &[usize], keys: Positions, settings: &Settings) -> Result<Scan> {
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
        Ok(Scan { wants_places: self.guards.are_on(), ..Scan::new(columns, schema, batch_rows) })
    }

    fn plan_columns(
        &self,
        needed: &[usize],
        (scan, guard): (&Scan, Option<Expr>),
        is_endless: bool,
        settings: &Settings,
        session: &dyn Session,
    ) -> Result<Columns> {
        let scanned = DFSchema::try_from(Arc::clone(&scan.schema))?;
        let (mut fields, mut exprs) = (Vec::new(), Vec::new());
        // A computed column must not fail for a row that the query discards, unless the watermark reads it.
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
                Some(delay_ms) => Proposal::Delay { delay_ms },
                None if self.has_source_watermark => Proposal::Source,
                None => {
                    let columns = DFSchema::try_from(Arc::clone(&schema))?;
                    Proposal::Computed(crate::expr::plan_expr(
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
            Guard { max_lead_ms: duration_millis(settings.time.max_clock_lead), is_endless };
        let zone = Zone::of_session(session.config_options())?;
        let time = TimeOfTable { clock: Arc::clone(clock), zone, is_zoned };
        Ok(Columns {
            schema,
            exprs,
            watermark,
            time,
            guard,
            keeps_stored: self.keeps_stored(settings),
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
