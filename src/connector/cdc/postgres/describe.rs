//! Asking a server which tables it has, and what their columns are.

use std::collections::{HashMap, HashSet};

use super::client::{Client, Fields};
use crate::connector::cdc::server::Request;
use crate::connector::cdc::table::{Column, Kind, Table, find_column};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::client::Attempt;
use crate::error::{Error, Result};

const TABLES: &str = "\
    SELECT c.oid, nspname, relname, relkind = 'p', relreplident, \
      (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't' \
      AND nspname NOT IN ('pg_catalog', 'information_schema') ORDER BY 2, 3";

/// A domain prints its values by the function of its base type. The last two are a
/// [`Column::version`]. `ALTER … TYPE` makes a column's default anew. Any rewrite alters a column
/// that `atthasmissing`. A table's first file has the number of its OID.
const COLUMNS: &str = "\
    SELECT attname, format_type(atttypid, atttypmod), attnum, atttypid, atttypmod, t.typoutput, \
      (SELECT e.typoutput FROM pg_type e WHERE e.oid = COALESCE(b.typelem, t.typelem)), \
      (SELECT format('%I.%I', nspname, collname) FROM pg_collation o \
        JOIN pg_namespace n ON n.oid = collnamespace WHERE o.oid = attcollation), \
      attnotnull, attgenerated <> '', \
      (SELECT opcnamespace::regnamespace \
        FROM pg_index, unnest(indkey::int2[], indclass::oid[]) AS u(number, class), pg_opclass c \
        WHERE indrelid = attrelid AND indisunique AND number = attnum AND c.oid = class \
          AND opcnamespace <> 'pg_catalog'::regnamespace LIMIT 1), \
      (SELECT string_agg(hashtext(format('%s %s', n.oid, enumlabel))::text, ' ') FROM pg_enum n \
        WHERE enumtypid IN (t.oid, t.typelem, b.oid, b.typelem)), \
      COALESCE((SELECT d.oid::text FROM pg_attrdef d WHERE adrelid = attrelid AND adnum = attnum), \
        CASE WHEN NOT atthasmissing THEN a.xmin::text END), \
      (SELECT sum(relfilenode::bigint - oid::bigint) FROM pg_class WHERE oid IN ($parts)) \
    FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid \
      LEFT JOIN pg_type b ON b.oid = t.typbasetype \
    WHERE attnum > 0 AND NOT attisdropped AND attrelid = $table ORDER BY attnum";

/// The best key comes first: the one that the log has for every change.
const KEYS: &str = "\
    SELECT indkey, indnkeyatts, indisreplident, indisprimary AND indimmediate FROM pg_index \
    WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
      AND indrelid = $table \
    ORDER BY indisreplident DESC, indisprimary DESC, indexrelid";

/// Of a partition that is not empty: its name, the transaction and command that attached it,
/// whether that transaction also made it, and whether the user may read it.
const ATTACHMENT: &str = "\
    SELECT attrelid::regclass, i.xmin, i.cmin, a.xmin = i.xmin, \
      has_table_privilege(attrelid, 'SELECT') \
    FROM pg_attribute a, pg_inherits i \
    WHERE attrelid = $table AND attnum = -1 AND pg_relation_size(attrelid) > 0 \
      AND inhrelid IN (SELECT pg_partition_ancestors(attrelid)) \
    ORDER BY age(i.xmin) LIMIT 1";

/// The same of a table that was renamed or moved to its schema, since that alters its row type. So
/// does a new owner.
const NAMING: &str = "\
    SELECT attrelid::regclass, t.xmin, t.cmin, a.xmin = t.xmin, \
      has_table_privilege(attrelid, 'SELECT') \
    FROM pg_attribute a, pg_type t \
    WHERE attrelid = $table AND attnum = -1 AND typrelid = attrelid \
      AND NOT (a.xmin = t.xmin AND a.cmin = t.cmin) \
      AND (pg_relation_size(attrelid) > 0 OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = $table))";

const FULL_IDENTITY: &str = "f";

/// A table that the request names, with no columns yet.
pub(super) struct Listed {
    pub(super) table: Table,
    /// Its quoted name and its `relreplident`, and then those of its partitions.
    identities: Vec<(String, String)>,
}

/// The tables that the request names. A partition is left out if its table is among them.
pub(super) async fn list(client: &Client, request: &Request) -> Attempt<Vec<Listed>> {
    let all = client.ask(TABLES).await?;
    let parents: HashMap<u32, u32> = all.iter().map(|it| (it.number(0), it.number(5))).collect();
    let is_named = |it: &&Fields| request.settings.tables.matches(it.text(1), it.text(2));
    let named: HashSet<u32> = all.iter().filter(is_named).map(|it| it.number(0)).collect();
    let (mut listed, mut partitions) = (Vec::new(), HashMap::<u32, Vec<_>>::new());
    for fields in &all {
        let (id, schema, name) =
            (fields.number(0), fields.text(1).to_owned(), fields.text(2).to_owned());
        let lineage = std::iter::successors(Some(id), |id| parents.get(id).copied());
        let Some(root) = lineage.filter(|id| named.contains(id)).last() else { continue };
        let table =
            Table { schema, name, id, is_partitioned: fields.is_true(3), ..Table::default() };
        let identity = (table.quoted(Flavor::Postgres), fields.text(4).to_owned());
        match root == id {
            true => listed.push(Listed { table, identities: vec![identity] }),
            false if table.is_partitioned => {}
            false => partitions.entry(root).or_default().push((id, identity)),
        }
    }
    for it in &mut listed {
        for (id, identity) in partitions.remove(&it.table.id).unwrap_or_default() {
            it.table.partitions.push(id);
            it.identities.push(identity);
        }
        it.table.partitions.sort_unstable();
    }
    Ok(listed)
}

/// Whether the partition `id` may have rows from before it was attached. The log has none of those.
pub(super) async fn was_attached_with_rows(client: &Client, id: u32) -> Attempt<bool> {
    has_rows_before(client, ATTACHMENT, id).await
}

/// Whether the table `id` may have rows from before it got its name.
pub(super) async fn was_renamed_with_rows(client: &Client, id: u32) -> Attempt<bool> {
    has_rows_before(client, NAMING, id).await
}

async fn has_rows_before(client: &Client, event: &str, id: u32) -> Attempt<bool> {
    let Some(found) = client.ask(&event.replace("$table", &id.to_string())).await?.pop() else {
        return Ok(false);
    };
    let (name, is_older) = (found.text(0), !found.is_true(3));
    if !found.is_true(4) {
        return Ok(is_older);
    }
    let (transaction, command) = (found.number::<u32>(1), found.number::<u32>(2));
    let earlier_row = format!(
        "SELECT FROM {name} WHERE ({is_older} AND age(xmin) > age('{transaction}'::xid)) \
         OR (xmin = '{transaction}'::xid AND cmin::text::bigint < {command}) LIMIT 1"
    );
    Ok(!client.ask(&earlier_row).await?.is_empty())
}

/// `table` with its columns as they are now. `None` if it is gone.
pub(super) async fn describe(
    client: &Client,
    request: &Request,
    table: &Table,
) -> Attempt<Option<Table>> {
    let (id, path) = (table.id.to_string(), table.path());
    let parts = Vec::from_iter(table.partitions.iter().chain([&table.id]).map(u32::to_string));
    let all =
        client.ask(&COLUMNS.replace("$table", &id).replace("$parts", &parts.join(","))).await?;
    if all.is_empty() {
        return Ok(None);
    }
    let find = |declared: &String| {
        let fields = &all[find_column(declared, all.iter().map(|it| it.text(0)), &path)?];
        if fields.is_true(9) && request.settings.startup.has_log() {
            return Err(Error::unsupported(format!(
                "the column `{declared}` of `{path}` is generated, so the log lacks it"
            ))
            .with_help("declare it as a computed column"));
        }
        Ok(column(fields))
    };
    let columns = request.columns.iter().map(find).collect::<Result<_>>()?;
    let key_column = |number: &str| {
        all.iter().find(|it| it.text(2) == number && it.is_true(8) && !it.is_true(9)).map(column)
    };
    let key_of =
        |index: &Fields| index.text(0).split(' ').take(index.number(1)).map(key_column).collect();
    let key = client.ask(&KEYS.replace("$table", &id)).await?.iter().find_map(key_of);
    Ok(Some(Table { columns, key: key.unwrap_or_default(), ..table.clone() }))
}

impl Listed {
    /// Fails unless the log has what the job needs of a row that is updated or deleted.
    pub(super) async fn check_identity(
        &self,
        client: &Client,
        request: &Request,
        described: &Table,
    ) -> Attempt<()> {
        let settings = &request.settings;
        let lacking: Vec<_> =
            self.identities.iter().filter(|(_, identity)| identity != FULL_IDENTITY).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let index = client.ask(&KEYS.replace("$table", &self.table.id.to_string())).await?;
        let is_key_logged = |(_, identity): &&(String, String)| {
            index.first().is_some_and(|it| it.is_true(if identity == "i" { 2 } else { 3 }))
                && identity != "n"
        };
        let is_in_key = |declared: &String| {
            described.key.iter().any(|it| it.name.eq_ignore_ascii_case(declared))
        };
        // Even a job that reads only inserts needs some identity: without one, the server would
        // refuse to update the table once it is published.
        let has_key = (settings.skipped.updates && settings.skipped.deletes)
            || (settings.is_upsert && settings.primary_key.iter().all(is_in_key));
        match lacking.into_iter().find(|it| !has_key || !is_key_logged(it)) {
            Some((name, _)) => Err(lacks_old_rows(name, request).into()),
            None => Ok(()),
        }
    }
}

/// The error for a table, with the `quoted` name, whose log has too little of an old row.
pub(super) fn lacks_old_rows(quoted: &str, request: &Request) -> Error {
    let lacking = if request.settings.is_upsert { "the declared key" } else { "the old row" };
    let error =
        Error::data(format!("the log of {quoted} lacks {lacking} of an update or a delete"))
            .with_help(full_identity(quoted));
    match request.settings.is_upsert {
        true => error.with_help("or declare the primary key that the table has"),
        false => error.with_help("or declare its primary key, and set 'changelog-mode' = 'upsert'"),
    }
}

/// The advice that makes the log have whole old rows.
pub(super) fn full_identity(quoted: &str) -> String {
    format!("run ALTER TABLE {quoted} REPLICA IDENTITY FULL")
}

fn column(fields: &Fields) -> Column {
    Column {
        name: fields.text(0).to_owned(),
        type_name: fields.text(1).to_owned(),
        kind: match fields.text(5) {
            "array_out" => Kind::Array(Box::new(kind(fields.text(6)))),
            function => kind(function),
        },
        collation: Some(fields.text(7).to_owned()).filter(|it| !it.is_empty()),
        ids: (fields.number(2), fields.number(3), fields.number(4)),
        operators: Some(fields.text(10).to_owned()).filter(|it| !it.is_empty()),
        labels: fields.text(11).split(' ').filter_map(|it| it.parse().ok()).collect(),
        version: (fields.number(12), fields.number(13)),
    }
}

/// By the function that prints the type.
fn kind(function: &str) -> Kind {
    match function {
        "int2out" | "int4out" | "int8out" => Kind::Integer { is_unsigned: false },
        "boolout" => Kind::Boolean,
        "byteaout" => Kind::HexBytes,
        _ => Kind::Plain,
    }
}
