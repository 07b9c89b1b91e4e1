//! The publication, which tells the server whose changes to send.

use std::collections::HashSet;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::client::Client;
use crate::connector::cdc::debezium::Autocreate;
use crate::connector::cdc::server::Request;
use crate::connector::cdc::table::Table;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::connector::jdbc::dialect::list;
use crate::error::Error;

/// The one that Flink makes.
const DEBEZIUM: &str = "dbz_publication";

/// The most bytes that the server keeps of a name.
const MAX_NAME_BYTES: usize = 63;

pub(super) const NEEDS: &str =
    "a publication must send inserts, updates, deletes and truncates, with no WHERE";

/// Those of `tables` whose changes the publication does not send in full. `None` if it is missing.
pub(super) async fn lacking<'a>(
    client: &Client,
    request: &Request,
    name: &str,
    tables: &[&'a Table],
) -> Attempt<Option<Vec<&'a Table>>> {
    let (name, skipped) = (escape_literal(name), request.settings.skipped);
    let sql = format!(
        "SELECT pubinsert, pubupdate, pubdelete, pubtruncate FROM pg_publication WHERE pubname = \
         {name}"
    );
    let Some(sends) = client.ask(&sql).await?.pop() else { return Ok(None) };
    let are_skipped = [skipped.inserts, skipped.updates, skipped.deletes, skipped.truncates];
    if are_skipped.iter().enumerate().any(|(at, is_skipped)| !is_skipped && !sends.is_true(at)) {
        return Ok(Some(tables.to_vec()));
    }
    // Filters came with PostgreSQL 15.
    let sql = format!(
        "SELECT c.oid FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname \
           JOIN pg_class c ON relnamespace = n.oid AND relname = tablename \
         WHERE pubname = {name} AND to_jsonb(t) ->> 'rowfilter' IS NULL"
    );
    let published: HashSet<u32> = client.ask(&sql).await?.iter().map(|it| it.number(0)).collect();
    let is_published = |table: &Table| {
        published.contains(&table.id)
            || (table.is_partitioned && table.partitions.iter().all(|it| published.contains(it)))
    };
    Ok(Some(tables.iter().copied().filter(|it| !is_published(it)).collect()))
}

/// Finds or makes a publication of `tables`, and gives its name. It changes none unless
/// `may_change`.
///
/// Unless the options ask for it, it publishes no other table: the server refuses to update or
/// delete rows of a published table that has no replica identity.
pub(super) async fn ensure(
    client: &Client,
    request: &Request,
    tables: &[&Table],
    may_change: bool,
) -> Attempt<String> {
    let wanted = &request.settings.publication;
    let mut own = format!("windrow_{}", request.settings.slot);
    own.truncate(MAX_NAME_BYTES);
    let choices = wanted.name.as_deref().map_or_else(|| vec![DEBEZIUM, &own], |name| vec![name]);
    let mut missing = None;
    for name in &choices {
        missing = lacking(client, request, name, tables).await?;
        if missing.as_ref().is_some_and(Vec::is_empty) {
            return Ok((*name).to_owned());
        }
    }
    let name = choices[choices.len() - 1];
    let named = list(missing.as_deref().unwrap_or(tables), ", ", |it| {
        format!("ONLY {}", it.quoted(Flavor::Postgres))
    });
    let quoted = escape_identifier(name);
    let sql = match (&missing, wanted.autocreate) {
        (Some(_), _) => format!("ALTER PUBLICATION {quoted} ADD TABLE {named}"),
        (None, Autocreate::AllTables) => {
            format!("CREATE PUBLICATION {quoted} FOR ALL TABLES")
        }
        (None, _) => format!("CREATE PUBLICATION {quoted} FOR TABLE {named}"),
    };
    if !may_change {
        return Err(Error::script("no publication has sent the changes that the slot holds")
            .with_help("name the one that was used with the slot in 'debezium.publication.name'")
            .into());
    }
    let outcome = match wanted.autocreate {
        Autocreate::Disabled => {
            Err(Error::script("'debezium.publication.autocreate.mode' is 'disabled'").into())
        }
        _ => client.ask(&sql).await.map(drop),
    };
    // Another job may have done the same just now.
    if lacking(client, request, name, tables).await?.is_some_and(|it| it.is_empty()) {
        return Ok(name.to_owned());
    }
    Err(match outcome {
        Err(failure @ JobFailure::Passing(_)) => failure,
        Err(failure) => Error::from(failure)
            .context(format!("cannot publish its changes in `{name}`"))
            .with_help(format!("have the tables' owner run {sql}"))
            .with_help(NEEDS)
            .into(),
        Ok(()) => Error::script(format!("the publication `{name}` does not send all its changes"))
            .with_help(NEEDS)
            .into(),
    })
}
