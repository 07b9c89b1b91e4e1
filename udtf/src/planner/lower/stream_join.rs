//! The regular join of streams, and the temporal join.

use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Join, LogicalPlan, ScalarFunctionImplementation, Volatility, create_udf,
    lit,
};

use super::join::{key_names, with_join};
use super::join_condition::describe_join;
use super::kept_rows::retraction_key;
use super::lowering::{KeyedInput, KeyedNode, Lowering};
use super::needs::{LateRows, Needs};
use super::signature::{column_text, condition_text, input_kind};
use super::updates::{at_times_of_updates, has_whole_updates, survive_updates};
use crate::aggregate::GroupingSet;
use crate::operator::{
    JoinPredicate, KeySelector, StreamJoin, StreamJoinSide, TemporalJoinOperator, is_filter,
};
use crate::planner::nodes::TemporalJoin;
use crate::planner::properties::{JoinKeys, columns_read, is_deterministic, properties, sides};
use crate::planner::ttl_hints;
use crate::report::unsupported;
use crate::state::{StateSignature, key_hashes};
use crate::step::{ColumnSet, SharedScans};
use crate::stream::{RowOrder, Stream};
use crate::time::Interval;

/// A side that meets one row with no key is spread over this many keys, each with a copy of that
/// row. It can then use all threads, and spill.
const BUCKETS: u64 = 64;

impl<'a> Lowering<'a> {
    pub(super) async fn stream_join(
        self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        needs: Needs,
    ) -> Result<Stream> {
        let (keys, inputs) = (JoinKeys::of(join), sides(join).map(properties));
        let has_kinds = properties(plan).gives_changes;
        check_deterministic(plan, has_kinds)?;
        let ttls_ms = sides(join).map(|side| match ttl_hints::of_join_side(side) {
            Some(hinted_ms) => self.following_clock(hinted_ms),
            None => self.ttl_ms().filter(|_| !properties(plan).is_bounded),
        });
        // A side that ends is read whole before the other, and by scans of its own. The order of
        // the changes then depends on the input alone.
        let first = [1, 0]
            .into_iter()
            .find(|it| inputs[*it].is_bounded && self.settings.boundaries.is_none());
        let (unshared, mut tables, mut streams) = (SharedScans::default(), Vec::new(), Vec::new());
        for (side, input) in sides(join).into_iter().enumerate() {
            let is_compared_whole =
                ttls_ms[side].is_some() || (side == 1 && is_filter(join.join_type));
            let compared =
                retraction_key(input).into_iter().chain(columns_read(&plan.expressions(), input));
            let retracted = if is_compared_whole { ColumnSet::ALL } else { compared.collect() };
            let needs =
                Needs { order: needs.order, retracted, ..Needs::in_order(LateRows::Ignored) };
            let (shared, before) = (
                if first == Some(side) { &unshared } else { self.shared },
                self.pipeline.tables().len(),
            );
            streams.push(Lowering { shared, ..self }.lower(input, needs).await?);
            tables.push(before..self.pipeline.tables().len());
        }
        if let Some(first) = first {
            self.pipeline.read_in_turn(tables[first].clone(), tables[1 - first].clone());
        }
        // An update that changes the join's key has its halves in two shards. They must not swap.
        let may_move = |side: usize| {
            let key = keys.pairs.iter().map(|pair| pair[side]);
            inputs[side].gives_changes && !survive_updates(key, sides(join)[side])
        };
        let order = if may_move(0) || may_move(1) { RowOrder::Defined } else { needs.order };
        let side = |side: usize| StreamJoinSide {
            columns: Arc::clone(sides(join)[side].schema().inner()),
            kinds: streams[side].layout.kinds(),
            has_whole_updates: has_whole_updates(sides(join)[side]),
            identity: retraction_key(sides(join)[side]),
            ttl_ms: ttls_ms[side],
        };
        let operator = StreamJoin {
            pairing: self.pairing_by_keys(join, &keys)?,
            has_condition: !keys.rest.is_empty(),
            sides: [0, 1].map(side),
            is_ranked: order == RowOrder::Defined,
        };
        let mut description = describe_join(join);
        for (side, ttl_ms) in ["left", "right"].into_iter().zip(ttls_ms) {
            description.extend(ttl_ms.map(|ms| format!(", {side}_ttl={}", Interval(ms))));
        }
        let mut signature = signature_of(join, &keys, &streams);
        let meets_one_row = keys.pairs.is_empty()
            && inputs[1].upsert_keys.iter().any(|key| key.columns.is_empty())
            && !matches!(join.join_type, JoinType::Right | JoinType::Full)
            && self.settings.boundaries.is_none();
        if meets_one_row && inputs[0].gives_changes {
            let columns = retraction_key(&join.left).into_iter();
            signature = signature
                .contents("key of its rows", columns.map(|at| column_text(at, &join.left)));
        }
        let input = |(side, stream)| match meets_one_row {
            true => self.bucketed_input(join, side, stream),
            false => self.join_input(join, (side, &keys), stream),
        };
        let inputs = streams.into_iter().enumerate().map(input).collect::<Result<_>>()?;
        let names = if meets_one_row { vec!["bucket".to_owned()] } else { key_names(join, &keys) };
        let node = KeyedNode::new(operator, (description, signature), inputs, plan, order);
        self.keyed(KeyedNode { has_kinds, ..node.with_key_names(names) })
    }

    /// An input whose key is one of the [`BUCKETS`]. A left row has one, and a right row all.
    fn bucketed_input(self, join: &'a Join, side: usize, stream: Stream) -> Result<KeyedInput<'a>> {
        let input = sides(join)[side];
        if side == 0 {
            return self.keyed_input(input, stream, &[bucket_of(input)]);
        }
        let copies = (0..BUCKETS).map(|id| GroupingSet { id, is_left_out: Vec::new() }).collect();
        let selector = KeySelector::new(stream.plan.schema(), Vec::new(), copies)?;
        Ok((input, stream, selector))
    }

    pub(super) async fn temporal_join(
        self,
        plan: &'a LogicalPlan,
        node: &'a TemporalJoin,
        needs: Needs,
    ) -> Result<Stream> {
        let TemporalJoin { join, times: names } = node;
        check_deterministic(plan, properties(plan).gives_changes)?;
        if properties(&join.right).gives_changes && !has_whole_updates(&join.right) {
            return Err(unsupported(
                "a temporal join cannot filter versions that update: an old one would stay in force",
                None,
                "move the condition to the ON of the join",
            ));
        }
        // Other equalities are not among its keys, since they do not choose the version.
        let keys = JoinKeys::of_on(join);
        let (first_table, mut streams, mut times) =
            (self.pipeline.tables().len(), Vec::new(), Vec::new());
        for (side, input) in sides(join).into_iter().enumerate() {
            let exact = Needs::in_order(LateRows::Exact);
            let needs = if side == 0 {
                exact
            } else {
                Needs { takes_upserts: true, retracted: ColumnSet::NONE, ..exact }
            };
            let (stream, time) = self
                .timed(input, input.schema().index_of_column(&names[side])?, false, needs)
                .await?;
            // An update that changes the key ends the old key's version when it happens.
            let config = Arc::clone(self.state.config_options());
            streams.push(match side {
                0 => stream,
                _ => at_times_of_updates(stream, time.position, config)?,
            });
            times.push(time);
        }
        self.pipeline.align_tables(first_table, false);
        let time_texts = [0, 1].map(|side| column_text(times[side].position, sides(join)[side]));
        let signature = signature_of(join, &keys, &streams).identity("time", time_texts);
        let operator = TemporalJoinOperator {
            pairing: self.pairing_by_keys(join, &keys)?,
            has_condition: join.filter.is_some(),
            right: Arc::clone(join.right.schema().inner()),
            times: [0, 1].map(|side| times[side].clone()),
            kinds: [0, 1].map(|side| streams[side].layout.kinds()),
            ttl_ms: self.ttl_ms(),
            monitor: self.settings.monitor.clone(),
        };
        let (has_kinds, description) =
            (operator.kinds[0].is_some(), format!("as_of={}, {}", names[0], describe_join(join)));
        let input = |(side, stream)| self.join_input(join, (side, &keys), stream);
        let inputs = streams.into_iter().enumerate().map(input).collect::<Result<_>>()?;
        let node = KeyedNode::new(operator, (description, signature), inputs, plan, needs.order);
        let node = node.with_key_names(key_names(join, &keys));
        // A row waits for the watermark to pass its time, and not only to reach it.
        Ok(self
            .keyed(KeyedNode { has_kinds, has_arrivals: needs.late != LateRows::Ignored, ..node })?
            .lagging(1))
    }

    /// The predicate of a join whose rows have equal `keys` already.
    fn pairing_by_keys(self, join: &Join, keys: &JoinKeys) -> Result<JoinPredicate> {
        let rest = conjunction(keys.rest.iter().copied().cloned()).unwrap_or(lit(true));
        Ok(JoinPredicate { nulls_match: keys.nulls_match.clone(), ..self.pairing_on(join, &rest)? })
    }
}

/// Refuses a condition that could judge a retraction otherwise than the row that it takes back.
fn check_deterministic(join: &LogicalPlan, gives_changes: bool) -> Result<()> {
    if !gives_changes || join.expressions().iter().all(is_deterministic) {
        return Ok(());
    }
    let message =
        "a join whose rows update cannot have the clock or a random number in its condition";
    Err(unsupported(
        message,
        None,
        "select the value in a subquery of one side, and compare that column",
    ))
}

fn signature_of(join: &Join, keys: &JoinKeys, inputs: &[Stream]) -> StateSignature {
    with_join(StateSignature::default(), join, keys)
        .contents("condition", [condition_text(&keys.rest, join)])
        .contents("inputs", inputs.iter().map(input_kind))
}

/// The bucket of each row of `input`, which a retraction shares with its row.
fn bucket_of(input: &LogicalPlan) -> Expr {
    let fields = retraction_key(input).into_iter().map(|at| input.schema().qualified_field(at));
    let (types, columns): (_, Vec<_>) =
        fields.map(|it| (it.1.data_type().clone(), Expr::from(it))).unzip();
    if columns.is_empty() {
        return lit(0_u64);
    }
    let bucket: ScalarFunctionImplementation = Arc::new(|columns| {
        let columns = ColumnarValue::values_to_arrays(columns)?;
        let hashes = key_hashes(&columns, columns[0].len())?.into_iter();
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from_iter_values(
            hashes.map(|it| u64::from(it) % BUCKETS),
        ))))
    });
    create_udf("bucket", types, DataType::UInt64, Volatility::Immutable, bucket).call(columns)
}
