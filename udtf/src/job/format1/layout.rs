//! Checking that state of format 1 is compatible with a job. That format describes each query as
//! one list of texts.

use datafusion::common::{Result, plan_err};
use serde::Deserialize;

use crate::job::identity::{
    JobLayout, NodeLayout, OTHER_OPERATOR, QueryLayout, describe_change, without_details,
};
use crate::planner::PROCESSING_TIME;
use crate::state::{SignaturePart, StateSignature};

/// The name of each query, with the subject and the text of each aspect of its state signatures.
#[derive(Deserialize)]
pub(crate) struct Format1Layout(Vec<(String, Vec<(String, String)>)>);

/// Fails with the first difference between the `saved` layout and that of the job `now`.
pub(crate) fn check_format1(saved: &Format1Layout, now: &JobLayout) -> Result<()> {
    now.check_names(saved.0.iter().map(|(name, _)| name.as_str()))?;
    for ((name, was), query) in saved.0.iter().zip(&now.0) {
        // The first release saved neither what decides where changes go nor the details of
        // expressions.
        let has_subject =
            |aspect: &SignaturePart| was.iter().any(|(subject, _)| *subject == aspect.subject);
        let is_detailed = query.changes.0.first().is_some_and(has_subject);
        let is = describe(query, is_detailed);
        let differs = |(was, is): &(&(String, String), &(String, String))| match is_detailed {
            true => was != is,
            false => was.0 != is.0 || without_details(&was.1) != without_details(&is.1),
        };
        let difference = match was.iter().zip(&is).find(differs) {
            None if was.len() == is.len() => continue,
            Some(((subject, was), (same, is))) if subject == same => {
                describe_change(subject, was, is)
            }
            _ => OTHER_OPERATOR.to_owned(),
        };
        return plan_err!("the query for `{name}` {difference}");
    }
    Ok(())
}

/// Whether format 1 had an operator before `node` that put the rows of its sides in order.
pub(super) fn had_interleave(node: &NodeLayout) -> bool {
    let has = |subject| node.signature.0.iter().any(|aspect| aspect.subject == subject);
    has("interval") && !has(PROCESSING_TIME)
}

/// A query as format 1 described it.
fn describe(query: &QueryLayout, is_detailed: bool) -> Vec<(String, String)> {
    let pair = |subject: &str, text: &str| (subject.to_owned(), text.to_owned());
    let pairs = |signature: &StateSignature| {
        let known = signature.0.iter().filter(|aspect| aspect.subject != PROCESSING_TIME);
        Vec::from_iter(known.map(|aspect| (aspect.subject.clone(), aspect.text())))
    };
    let mut all = Vec::new();
    for (node, table) in query.nodes.iter().filter_map(|it| Some((it, it.table.as_ref()?))) {
        all.extend([pair("table", &table.name)].into_iter().chain(pairs(&node.signature)));
    }
    if all.is_empty() {
        return all;
    }
    let count =
        query.operators().count() + query.operators().filter(|it| had_interleave(it)).count();
    all.push(pair("number of stateful operators", &count.to_string()));
    for node in query.operators() {
        let own = pairs(&node.signature);
        if had_interleave(node) {
            let of_join = own.iter().take_while(|(subject, _)| subject != "time");
            let united = Vec::from_iter(of_join.map(|(_, text)| text.as_str())).join("; ");
            all.push(pair("united columns", &united));
            all.extend(own.iter().filter(|(subject, _)| subject == "dropped rows").cloned());
            all.push(pair("order of results", "defined"));
        }
        all.extend(own);
    }
    all.extend(pairs(&query.changes).into_iter().filter(|_| is_detailed));
    all
}
