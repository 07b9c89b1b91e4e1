//! `METADATA` columns: what a connector knows about a row, beside the row itself.

use arrow::datatypes::{Field, Fields};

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
    let columns = readable_with_format(spec, connector, offers, &Fields::empty())?.into_iter();
    let own = |(field, origin)| {
        if let Origin::Connector(key) = origin { Some((field, key)) } else { None }
    };
    Ok(columns.filter_map(own).collect())
}

/// What gives a metadata column its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin<K> {
    Connector(K),
    /// A position in [`Format::metadata`](crate::format::Format::metadata).
    Format(usize),
}

/// As [`readable`], for a table whose format offers the metadata `of_format` too.
pub(super) fn readable_with_format<K: Copy>(
    spec: &TableSpec,
    connector: &str,
    offers: &[(&str, SqlType, K)],
    of_format: &Fields,
) -> Result<Vec<(Field, Origin<K>)>> {
    let own = offers
        .iter()
        .map(|(key, of, it)| ((*key).to_owned(), of.to_arrow(), Origin::Connector(*it)));
    let of_format = of_format.iter().enumerate().map(|(at, field)| {
        (format!("value.{}", field.name()), field.data_type().clone(), Origin::Format(at))
    });
    let offers = Vec::from_iter(own.chain(of_format));
    let find = |MetadataColumn { name, key, span, .. }: &MetadataColumn| {
        if let Some((_, of, origin)) = offers.iter().find(|offer| offer.0 == *key) {
            return Ok((Field::new(name, of.clone(), true), *origin));
        }
        let keys: Vec<_> = offers.iter().map(|offer| offer.0.as_str()).collect();
        let message = format!("the '{connector}' connector has no metadata '{key}'");
        let in_value = keys.iter().copied().find(|it| it.strip_prefix("value.") == Some(key));
        let near = in_value
            .or_else(|| nearest(key, keys.clone()))
            .map(|near| format!("did you mean '{near}'?"));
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
