//! Time travel: choosing the snapshot that a query reads.

use std::collections::HashMap;

use paimon::Table;

use crate::connector::paimon::handle::Handle;
use crate::error::{Error, Result};
use crate::options::Options;

/// The options that each select a snapshot.
pub(super) const TIME_TRAVEL: [&str; 4] =
    ["scan.snapshot-id", "scan.timestamp-millis", "scan.tag-name", "scan.version"];

/// The table as of the snapshot that `options` select, or else as of its latest.
pub(crate) async fn travel(handle: &Handle, mut options: Options) -> Result<Table> {
    let table = &handle.table;
    let span = TIME_TRAVEL.iter().find_map(|key| options.span(key));
    let selectors: Vec<_> =
        TIME_TRAVEL.iter().filter_map(|key| Some((key.to_string(), options.take(key)?))).collect();
    options.finish("a query of a Paimon table")?;
    let (key, value) = match selectors.as_slice() {
        [] => {
            let latest = handle.latest().await?;
            return Ok(
                latest.map_or_else(|| table.clone(), |it| table.copy_with_pinned_snapshot(&it))
            );
        }
        [selector] => selector.clone(),
        [(first, _), (second, _), ..] => {
            return Err(Error::script(format!("give '{first}' or '{second}', not both")).at(span));
        }
    };
    let name = table.identifier();
    let context = format!("cannot read `{name}` at '{key}' = '{value}'");
    let listing = if key == "scan.tag-name" { "tags" } else { "snapshots" };
    let selector = HashMap::from([(key, value), ("scan.mode".into(), "default".into())]);
    table.copy_with_time_travel_strict(selector).await.map_err(|error| {
        let help = format!("`{}${listing}` lists the table's {listing}", name.object());
        Error::script(Error::from(error)).context(context).at(span).with_help(help)
    })
}
