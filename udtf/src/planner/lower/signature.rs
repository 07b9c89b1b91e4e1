//! What an operator's state means, as the text of its [`StateSignature`].
//!
//! Expressions are written in terms of the stored columns of their table, so that aliases, views
//! and the optimizer's own projections make no difference. DataFusion's way of showing them is not
//! used, since it may change with its version.
//!
//! Two expressions that can differ in value must differ in text. What a name and its arguments
//! leave open stands in braces, as in `inlist{NOT}(city, 'Oslo')`.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, Like, LogicalPlan, Sort, SortExpr};

use crate::operator::{ColumnNames, Frame, Output, Unit};
use crate::planner::groups::Groups;
use crate::planner::nodes::{
    GroupAggregate, StateTtl, TemporalJoin, TopN, WindowAggregate, WindowAssign, node_of,
};
use crate::planner::properties::{JoinKind, join_kind, properties, sides};
use crate::planner::tables::{scanned_columns, stream_table};
use crate::report::sql_name;
use crate::state::StateSignature;
use crate::stream::Stream;
use crate::time::{Interval, Windows};

/// The subject of the aspect that an interval join has if it goes by the clock.
pub(crate) const PROCESSING_TIME: &str = "processing time";

/// `time` is the position in `input` of the column that the windows are laid over.
pub(super) fn window_signature(
    windows: Windows,
    lateness_ms: i64,
    (time, input): (usize, &LogicalPlan),
    config: &ConfigOptions,
) -> StateSignature {
    let zone =
        config.execution.time_zone.clone().filter(|zone| windows.is_zoned && zone != "+00:00");
    StateSignature::default()
        .identity("window", [windows.to_string()])
        .identity("time", [column_text(time, input)])
        .identity("time zone", [zone.unwrap_or_else(|| "UTC".to_owned())])
        .contents("allowed lateness", [Interval(lateness_ms).to_string()])
}

/// `signature`, followed by the aspects of a GROUP BY.
pub(super) fn with_groups(
    signature: StateSignature,
    groups: &Groups,
    input: &LogicalPlan,
) -> StateSignature {
    signature
        .identity("keys", typed(&groups.keys, input))
        .identity("grouping sets", groups.sets.iter().map(|set| set.id.to_string()))
        .named_columns("aggregates", typed(&groups.calls, input))
}

/// The names of the keys and the calls of a GROUP BY.
pub(super) fn group_names(groups: &Groups, input: &LogicalPlan) -> ColumnNames {
    let mut keys = typed(&groups.keys, input);
    keys.extend(groups.sets.first().map(|_| "grouping set".to_owned()));
    ColumnNames { keys, calls: typed(&groups.calls, input), ..ColumnNames::default() }
}

/// Each column of `plan`, with its type.
pub(super) fn typed_columns(plan: &LogicalPlan) -> Vec<String> {
    let fields = plan.schema().fields().iter().enumerate();
    fields
        .map(|(at, field)| format!("{} {}", column_text(at, plan), sql_name(field.data_type())))
        .collect()
}

pub(super) fn frame_texts(frames: &[Frame]) -> Vec<String> {
    let frame = |Frame { unit, start, end }: &Frame| {
        let bound = |bound: &Option<i64>| bound.map_or("unbounded".into(), |at| at.to_string());
        let unit = if *unit == Unit::Rows { "rows" } else { "ms" };
        format!("from {} to {} {unit}", bound(start), bound(end))
    };
    frames.iter().map(frame).collect()
}

/// Each of `exprs` over `input`, with its type.
pub(super) fn typed(exprs: &[Expr], input: &LogicalPlan) -> Vec<String> {
    let typed = |expr: &Expr| {
        let of = expr.get_type(input.schema()).map(|of| sql_name(&of)).unwrap_or_default();
        format!("{} {of}", text(expr, Scope::Plan(input)))
    };
    exprs.iter().map(typed).collect()
}

/// The signature of the conditions and the key that route the changes of `plan`. `key` has the
/// positions of the columns by which its destination replaces rows.
///
/// A retraction must take the same way as the row that it takes back, however long ago that row
/// passed. So these cannot change, although a WHERE over rows that only append can.
pub(crate) fn change_signature(plan: &LogicalPlan, key: &[usize]) -> StateSignature {
    let mut conditions = Vec::new();
    let has_changes = find_conditions(plan, &mut 0, &mut conditions);
    conditions.sort();
    let key = key.iter().filter(|_| has_changes).map(|at| column_text(*at, plan));
    StateSignature::default()
        .contents("conditions on rows that update", [conditions.join(" AND ")])
        .contents("columns for the table's key", key)
}

/// Adds the conditions that changes must pass within `plan`, and tells whether it gives changes.
/// `producers` counts the operators so far that make changes, which tells where a condition stands.
fn find_conditions(plan: &LogicalPlan, producers: &mut usize, found: &mut Vec<String>) -> bool {
    let (mut has_changes, mut joined) = (false, Vec::new());
    for input in plan.inputs() {
        if find_conditions(input, producers, found) {
            has_changes = true;
        } else if matches!(plan, LogicalPlan::Join(join) if matches!(join_kind(join), JoinKind::Lookup { .. }))
        {
            joined.extend(joined_rows(input));
        }
    }
    if has_changes {
        let place = |condition| format!("{condition} after operator {producers}");
        found.extend(conditions(plan).into_iter().chain(joined).map(place));
    }
    let makes_changes = match (plan, node_of::<GroupAggregate>(plan), node_of::<TopN>(plan)) {
        (LogicalPlan::TableScan(_) | LogicalPlan::Join(_), ..) => {
            !has_changes && properties(plan).gives_changes
        }
        (_, Some(groups), _) => groups.gives_changes,
        (.., top) => top.is_some_and(|top| top.ranking.gives_changes),
    };
    *producers += usize::from(makes_changes);
    (has_changes || makes_changes) && node_of::<WindowAggregate>(plan).is_none()
}

/// What the operator at the root of `plan` drops or multiplies rows by.
fn conditions(plan: &LogicalPlan) -> Vec<String> {
    let terms = |predicate: &Expr, scope| {
        split_conjunction(predicate).into_iter().map(|term| text(term, scope)).collect::<Vec<_>>()
    };
    match plan {
        LogicalPlan::Filter(filter) => terms(&filter.predicate, Scope::Plan(&filter.input)),
        LogicalPlan::Unnest(unnest) => {
            let outer = if unnest.options.preserve_nulls { "LEFT " } else { "" };
            let lists = unnest.list_type_columns.iter();
            lists
                .map(|(at, _)| format!("{outer}UNNEST({})", column_text(*at, &unnest.input)))
                .collect()
        }
        LogicalPlan::Join(join) => {
            let equal = |(left, right): &(Expr, Expr)| {
                let left = text(left, Scope::Plan(&join.left));
                format!("({left} = {})", text(right, Scope::Plan(&join.right)))
            };
            let mut found: Vec<_> = join.on.iter().map(equal).collect();
            found.extend(join.filter.iter().flat_map(|filter| terms(filter, Scope::Plan(plan))));
            found.push(format!("{} JOIN", join.join_type.to_string().to_uppercase()));
            found
        }
        _ => Vec::new(),
    }
}

/// What decides the rows of `plan`, which is the side of a join in which changes find their
/// partners.
fn joined_rows(plan: &LogicalPlan) -> Vec<String> {
    let all = |exprs: &[Expr], scope| Vec::from_iter(exprs.iter().map(|expr| text(expr, scope)));
    let mut found = match plan {
        LogicalPlan::TableScan(scan) => {
            let stored = DFSchema::try_from(scan.source.schema()).unwrap_or(DFSchema::empty());
            // The filters pushed into a `StreamTable` only repeat the filter above it.
            let filters = scan.filters.iter().filter(|_| stream_table(scan).is_none());
            let filters = filters.map(|filter| text(filter, Scope::Stored(&stored)));
            filters.chain([format!("rows of {}", scan.table_name)]).collect()
        }
        LogicalPlan::Values(values) => {
            let row = |row: &Vec<Expr>| format!("row ({})", all(row, Scope::Plan(plan)).join(", "));
            values.values.iter().map(row).collect()
        }
        // A SELECT with no FROM.
        LogicalPlan::Projection(it) if matches!(*it.input, LogicalPlan::EmptyRelation(_)) => {
            vec![format!("row ({})", all(&it.expr, Scope::Plan(&it.input)).join(", "))]
        }
        LogicalPlan::Sort(Sort { expr, input, fetch }) => {
            let keys =
                Vec::from_iter(expr.iter().map(|key| {
                    format!("{} {}", text(&key.expr, Scope::Plan(input)), direction(key))
                }));
            let count = fetch.map_or("all".to_owned(), |count| count.to_string());
            vec![format!("{count} in the order ({})", keys.join(", "))]
        }
        LogicalPlan::Limit(_) | LogicalPlan::Aggregate(_) => {
            let kind = if matches!(plan, LogicalPlan::Limit(_)) { "limit" } else { "groups" };
            let exprs = all(&plan.expressions(), Scope::Plan(plan.inputs()[0]));
            vec![format!("{kind} ({})", exprs.join(", "))]
        }
        _ => conditions(plan),
    };
    found.extend(plan.inputs().into_iter().flat_map(joined_rows));
    found
}

/// What the columns of an expression belong to.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Plan(&'a LogicalPlan),
    /// Both sides of a join.
    Join(&'a Join),
    /// The stored columns of a table.
    Stored(&'a DFSchema),
}

fn text(expr: &Expr, scope: Scope) -> String {
    let mut parts = Vec::new();
    let _ = expr.apply_children(|child| {
        parts.push(text(child, scope));
        Ok(TreeNodeRecursion::Continue)
    });
    let details = details(expr, scope);
    let details =
        if details.is_empty() { String::new() } else { format!("{{{}}}", details.join(" ")) };
    let call = |name: &str, is_distinct: bool, nulls: Option<NullTreatment>| {
        let distinct = if is_distinct { "DISTINCT " } else { "" };
        let nulls = if nulls == Some(NullTreatment::IgnoreNulls) { " IGNORE NULLS" } else { "" };
        format!("{name}{details}({distinct}{}{nulls})", parts.join(", "))
    };
    match expr {
        Expr::Alias(_) => parts.concat(),
        Expr::Column(name) => match scope {
            Scope::Plan(input) if let Some(at) = input.schema().maybe_index_of_column(name) => {
                column_text(at, input)
            }
            Scope::Join(join) => {
                let [left, right] =
                    sides(join).map(|side| side.schema().maybe_index_of_column(name));
                let at = left.or(right.map(|at| at + join.left.schema().fields().len()));
                at.and_then(|at| joined_column_text(at, join)).unwrap_or_else(|| name.name.clone())
            }
            _ => name.name.clone(),
        },
        Expr::Literal(value, _) if value.data_type().is_string() => format!("'{value}'{details}"),
        Expr::Literal(value, _) => match value.to_array() {
            Ok(value) => arrow::util::display::array_value_to_string(&value, 0).unwrap_or_default(),
            Err(_) => String::new(),
        },
        Expr::BinaryExpr(binary) => format!("({})", parts.join(&format!(" {} ", binary.op))),
        Expr::ScalarFunction(function) => call(function.name(), false, None),
        Expr::AggregateFunction(function) => {
            call(function.func.name(), function.params.distinct, function.params.null_treatment)
        }
        Expr::WindowFunction(function) => {
            call(function.fun.name(), function.params.distinct, function.params.null_treatment)
        }
        other => call(&other.variant_name().to_lowercase(), false, None),
    }
}

/// The details of the root of `expr` that its name and its children do not show.
fn details(expr: &Expr, scope: Scope) -> Vec<String> {
    let word = |is_so: bool, word: &str| is_so.then(|| word.to_owned());
    let clauses = |has_filter: bool, order: &[SortExpr]| {
        word(has_filter, "FILTER").into_iter().chain(order.iter().map(direction)).collect()
    };
    let words = match expr {
        Expr::InList(list) => vec![word(list.negated, "NOT")],
        Expr::Between(between) => vec![word(between.negated, "NOT")],
        Expr::Like(like) | Expr::SimilarTo(like) => {
            let Like { negated, case_insensitive, escape_char, .. } = like;
            let escape = escape_char.map(|escape| format!("ESCAPE {}", escape.escape_unicode()));
            vec![word(*negated, "NOT"), word(*case_insensitive, "IGNORING CASE"), escape]
        }
        Expr::Case(case) => vec![word(case.expr.is_some(), "OF A VALUE")],
        Expr::Cast(_) | Expr::TryCast(_) | Expr::ScalarFunction(_) => {
            let of = match scope {
                Scope::Plan(input) => expr.get_type(input.schema()),
                Scope::Join(join) => {
                    join.left.schema().join(join.right.schema()).and_then(|it| expr.get_type(&it))
                }
                Scope::Stored(schema) => expr.get_type(schema),
            };
            vec![of.ok().map(|of| sql_name(&of))]
        }
        Expr::Literal(value, _) => {
            // A text with a quote in it could be taken for two.
            let quoting = value.try_as_str().flatten().filter(|text| text.contains('\''));
            vec![word(value.is_null(), "NULL"), quoting.map(|text| format!("{} bytes", text.len()))]
        }
        Expr::AggregateFunction(call) => {
            return clauses(call.params.filter.is_some(), &call.params.order_by);
        }
        Expr::WindowFunction(call) => {
            return clauses(call.params.filter.is_some(), &call.params.order_by);
        }
        _ => Vec::new(),
    };
    words.into_iter().flatten().collect()
}

fn direction(key: &SortExpr) -> String {
    let nulls = if key.nulls_first { "FIRST" } else { "LAST" };
    format!("{} NULLS {nulls}", if key.asc { "ASC" } else { "DESC" })
}

/// The column `at` of `plan`, as the text of an expression over stored columns.
pub(super) fn column_text(at: usize, plan: &LogicalPlan) -> String {
    let (name, input) = (|| plan.schema().field(at).name().clone(), plan.inputs().pop());
    let width = input.map_or(0, |input| input.schema().fields().len());
    let of = |expr: Option<&Expr>| {
        expr.map_or_else(name, |expr| text(expr, Scope::Plan(input.unwrap_or(plan))))
    };
    match (plan, input) {
        (LogicalPlan::TableScan(scan), _) if let Some(table) = stream_table(scan) => {
            let stored = DFSchema::try_from(table.stored_schema()).unwrap_or(DFSchema::empty());
            text(table.column(scanned_columns(scan)[at]), Scope::Stored(&stored))
        }
        (LogicalPlan::Union(union), _) => {
            let inputs: Vec<_> = union.inputs.iter().map(|input| column_text(at, input)).collect();
            format!("({})", inputs.join(" | "))
        }
        (LogicalPlan::Join(join), _) => joined_column_text(at, join).unwrap_or_else(name),
        _ if let Some(TemporalJoin { join, .. }) = node_of(plan) => {
            joined_column_text(at, join).unwrap_or_else(name)
        }
        _ if let Some(StateTtl { input, .. }) = node_of(plan) => column_text(at, input),
        (_, Some(input)) if node_of::<TopN>(plan).is_some() => {
            if at < width {
                column_text(at, input)
            } else {
                "row_number".to_owned()
            }
        }
        (LogicalPlan::Projection(projection), _) => of(projection.expr.get(at)),
        (LogicalPlan::Window(window), _) if at >= width => of(window.window_expr.get(at - width)),
        (LogicalPlan::Unnest(unnest), Some(input)) => {
            column_text(unnest.dependency_indices[at], input)
        }
        (
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Window(_),
            Some(input),
        ) => column_text(at, input),
        (_, Some(input)) if node_of::<WindowAssign>(plan).is_some() && at < width => {
            column_text(at, input)
        }
        _ if let Some(WindowAggregate { groups, outputs, .. }) = node_of(plan) => {
            match outputs[at] {
                Output::Bound(bound) => bound.name().to_owned(),
                Output::Key(key) => of(groups.keys.get(key)),
                Output::Call(call) => of(groups.calls.get(call)),
            }
        }
        _ if let Some(GroupAggregate { groups, .. }) = node_of(plan) => {
            match at.checked_sub(groups.key_columns()) {
                Some(call) => of(groups.calls.get(call)),
                None => of(groups.keys.get(at)),
            }
        }
        _ => name(),
    }
}

/// `signature`, with a note if the windows of its operator take changes.
pub(super) fn of_changes(signature: StateSignature, input: &Stream) -> StateSignature {
    if input.layout.has_kinds {
        signature.contents("input", [input_kind(input)])
    } else {
        signature
    }
}

/// The `terms` of the condition of `join`, as one text.
pub(super) fn condition_text(terms: &[&Expr], join: &Join) -> String {
    let mut terms = Vec::from_iter(terms.iter().map(|term| text(term, Scope::Join(join))));
    terms.sort();
    terms.join(" AND ")
}

/// The column `at` of both sides of `join`.
fn joined_column_text(at: usize, join: &Join) -> Option<String> {
    match at.checked_sub(join.left.schema().fields().len()) {
        None => Some(format!("left.{}", column_text(at, &join.left))),
        // The mark of an EXISTS, whose subquery may have no column.
        Some(at) if at >= join.right.schema().fields().len() => None,
        Some(at) => Some(format!("right.{}", column_text(at, &join.right))),
    }
}

/// Whether an operator takes changes, as its signature says it.
pub(super) fn input_kind(input: &Stream) -> String {
    if input.layout.has_kinds { "changes" } else { "rows" }.to_owned()
}
