//! The text of `EXPLAIN`.

use datafusion::physical_plan::displayable;
use windrow_udtf::Query;

use super::target::{Target, target_of};

/// Both plans of a query. `sink` is the line that stands above them for an INSERT.
pub(super) fn explain(query: &Query, sink: Option<&str>) -> String {
    let logical = query.logical_plan().display_indent().to_string();
    let physical = operators(query);
    let section = |title: &str, plan: &str| {
        let indent = if sink.is_some() { "  " } else { "" };
        let head = [format!("== {title} ==")].into_iter().chain(sink.map(str::to_owned));
        let lines = head.chain(plan.lines().map(|line| format!("{indent}{line}")));
        lines.map(|line| line + "\n").collect::<String>()
    };
    let logical = section("Optimized Logical Plan", &logical);
    format!("{logical}\n{}", section("Physical Plan", &physical))
}

pub(super) fn operators(query: &Query) -> String {
    displayable(query.physical_plan().as_ref()).indent(false).to_string()
}

/// The sink and the operators of each query of a job.
pub(super) fn inserts(queries: &[Query], targets: &[Target]) -> String {
    let plan = |(number, query)| {
        format!("{}\n{}", targets[target_of(targets, number)].explain(), operators(query))
    };
    Vec::from_iter(queries.iter().enumerate().map(plan)).join("\n")
}
