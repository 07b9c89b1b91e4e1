//! `METADATA` columns: what a connector knows about a row, beside the row itself.

use arrow::datatypes::Field;

use super::spec::{MetadataColumn, TableSpec};
use crate::error::{Error, Result};
use crate::options::nearest;
use crate::types::SqlType;

/// Matches a table's metadata columns with the keys that its connector `offers`.
///
/// A source gives the fields after its stored columns. They have the types of their keys, which the
/// catalog casts to the declared ones.
pub(super) fn readable<K: Copy>(
    spec: &TableSpec,
    connector: &str,
    offers: &[(&str, SqlType, K)],
) -> Result<Vec<(Field, K)>> {
    let find = |MetadataColumn { name, key, span, .. }: &MetadataColumn| {
        if let Some((_, of, offered)) = offers.iter().find(|offer| offer.0 == key) {
            return Ok((Field::new(name, of.to_arrow(), true), *offered));
        }
        let keys: Vec<_> = offers.iter().map(|offer| offer.0).collect();
        let message = format!("the '{connector}' connector has no metadata '{key}'");
        let near = nearest(key, keys.clone()).map(|near| format!("did you mean '{near}'?"));
        let error = near.into_iter().fold(Error::script(message).at(*span), Error::with_help);
        Err(error.with_help(match keys.is_empty() {
            true => "it has none: remove the column, or write LIKE … (EXCLUDING METADATA)".into(),
            false => format!("its keys are '{}'", keys.join("', '")),
        }))
    };
    spec.metadata.iter().map(find).collect()
}

/// The names of the metadata columns that an INSERT fills, each with the key that its connector
/// `takes` for it.
pub(super) fn check_written<K: Copy>(
    spec: &TableSpec,
    connector: &str,
    takes: &[(&str, K)],
) -> Result<Vec<(String, K)>> {
    let find = |MetadataColumn { name, key, span, .. }: &MetadataColumn| {
        let taken = takes.iter().find(|(known, _)| known == key);
        taken.map(|(_, taken)| (name.clone(), *taken)).ok_or_else(|| {
            Error::script(format!("the '{connector}' connector cannot write the metadata '{key}'"))
                .at(*span)
                .with_help(format!("declare `{name}` as VIRTUAL, so that an INSERT leaves it out"))
        })
    };
    spec.metadata.iter().filter(|column| !column.is_virtual).map(find).collect()
}
