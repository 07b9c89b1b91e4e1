//! `CALL`: Paimon's procedures for the upkeep of a table, with its names, order and results.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;

use super::suggest::did_you_mean;
use super::write::partition_values;
use super::{Catalog, Object, Path};
use crate::connector::paimon::{Effort, Expiry, PaimonTable, PartitionValues, SAFE_AGE_MS};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{self, Call, DatabaseName, Name};
use crate::types::SqlType;

#[derive(Clone, Copy)]
enum Procedure {
    Compact,
    Expire,
    RemoveOrphans,
}

/// Each with its parameters, in order.
const PROCEDURES: [(&str, Procedure, &[&str]); 3] = [
    (
        "compact",
        Procedure::Compact,
        &[
            "table",
            "partitions",
            "order_strategy",
            "order_by",
            "options",
            "where",
            "partition_idle_time",
            "compact_strategy",
        ],
    ),
    (
        "expire_snapshots",
        Procedure::Expire,
        &["table", "retain_max", "retain_min", "older_than", "max_deletes", "options"],
    ),
    (
        "remove_orphan_files",
        Procedure::RemoveOrphans,
        &["table", "older_than", "dry_run", "parallelism", "mode"],
    ),
];

impl Catalog {
    /// Gives the lines of the result. A time with no offset is in `zone`.
    pub(crate) async fn call(&self, call: &Call, zone: &str) -> Result<Vec<String>> {
        let (name, database) = (&call.procedure, call.procedure.database.as_ref());
        let known =
            PROCEDURES.iter().find(|(known, ..)| name.table.text.eq_ignore_ascii_case(known));
        let (Some((_, procedure, parameters)), Some(sys)) =
            (known, database.filter(|it| it.database.text == "sys"))
        else {
            let help =
                "the procedures are sys.compact, sys.expire_snapshots and sys.remove_orphan_files";
            return Err(Error::unsupported(format!("the procedure `{name}` is not supported"))
                .with_help(help));
        };
        let mut arguments = bind(call, parameters)?;
        let takes_many = matches!(procedure, Procedure::RemoveOrphans);
        let (table, span) = (arguments.take("table"), arguments.span("table"));
        let table =
            table.ok_or_else(|| Error::script(format!("`{name}` needs a table, as in 'db.t'")))?;
        let tables =
            self.subjects(sys, &table, takes_many).await.map_err(|error| error.at(span))?;
        match procedure {
            Procedure::Compact => {
                let table = tables[0].clone().tuned(&tuning(&mut arguments)?)?;
                let partitions = partitions(&table, &mut arguments, zone)?;
                let efforts = [("full", Effort::Full), ("minor", Effort::Needed)];
                let effort = arguments.take_choice("compact_strategy", &efforts)?;
                refuse_rest(&arguments)?;
                if self.dry_run.is_none() {
                    table.compact(&partitions, effort.unwrap_or(Effort::Full)).await?;
                }
                Ok(vec!["Success".to_owned()])
            }
            Procedure::Expire => {
                let table = tables[0].clone().tuned(&tuning(&mut arguments)?)?;
                let wish = Expiry {
                    retain_max: count(&mut arguments, "retain_max")?,
                    retain_min: count(&mut arguments, "retain_min")?,
                    older_than_ms: older_than_ms(&mut arguments, zone)?,
                    max_deletes: count(&mut arguments, "max_deletes")?,
                };
                if self.dry_run.is_some() {
                    return Ok(Vec::new());
                }
                Ok(vec![table.expire_snapshots(&wish).await?.to_string()])
            }
            Procedure::RemoveOrphans if self.dry_run.is_some() => {
                remove_orphans(&[], arguments, zone).await
            }
            Procedure::RemoveOrphans => remove_orphans(&tables, arguments, zone).await,
        }
    }

    /// The table that `text` names in the procedure's catalog, or if `takes_many` all of `db.*`.
    async fn subjects(
        &self,
        sys: &DatabaseName,
        text: &str,
        takes_many: bool,
    ) -> Result<Vec<PaimonTable>> {
        let mut current = self.database_from(sys, &self.current)?;
        current.name.clone_from(&self.current.name);
        let all = text.strip_suffix(".*").filter(|_| takes_many);
        let name = sql::parse_table_name(
            &all.map_or(text.to_owned(), |database| format!("{database}.t")),
        )?;
        let path = self.path_from(&name, &current)?;
        if let (Some(_), Some(database)) = (all, &name.database) {
            let catalog = Some(Name { text: path.database.catalog.clone(), span: None });
            self.existing_database(&DatabaseName { catalog, ..database.clone() }).await?;
            let mut tables = Vec::new();
            for table in self.warehouse(&path.database)?.list_tables(&path.database.name).await? {
                tables.extend(self.paimon_table(&Path { table, ..path.clone() }).await?);
            }
            return Ok(tables);
        }
        Ok(vec![match self.object(&path) {
            None => self.existing_paimon_table(&name, &path).await?,
            Some(Object::Table(table)) if table.is_located() => {
                self.located(table.spec.clone(), false).await?.table
            }
            Some(_) => return Err(Error::script(format!("`{name}` is not a Paimon table"))),
        }])
    }
}

async fn remove_orphans(
    tables: &[PaimonTable],
    mut arguments: Options,
    zone: &str,
) -> Result<Vec<String>> {
    let now_ms = chrono::Utc::now().timestamp_millis();
    let older_than_ms = older_than_ms(&mut arguments, zone)?.unwrap_or(now_ms - SAFE_AGE_MS);
    if older_than_ms > now_ms {
        let message = "'older_than' is in the future, so files that are being written would count";
        return Err(Error::script(message).at(arguments.span("older_than")));
    }
    // The other arguments tune a cluster.
    let is_dry_run = arguments.take_bool("dry_run")?.unwrap_or(false);
    let (mut files, mut bytes) = (0, 0);
    for table in tables {
        let removed = table.remove_orphans(older_than_ms, is_dry_run).await?;
        (files, bytes) = (files + removed.0, bytes + removed.1);
    }
    Ok(vec![files.to_string(), bytes.to_string()])
}

/// The arguments by name. As in Paimon, an empty string stands for none.
fn bind(call: &Call, parameters: &[&str]) -> Result<Options> {
    let (mut arguments, mut bound) = (Options::default(), Vec::new());
    for (at, (name, value)) in call.arguments.iter().enumerate() {
        let span = name.as_ref().or(value.as_ref()).and_then(|it| it.span);
        let wrong =
            |problem: String| Error::script(format!("`{}` {problem}", call.procedure)).at(span);
        let parameter = match name {
            Some(name) if parameters.contains(&name.text.as_str()) => name.text.as_str(),
            Some(name) => {
                let error = wrong(format!("has no parameter `{name}`"));
                return Err(did_you_mean(error, &name.text, parameters.iter().copied()));
            }
            None => parameters
                .get(at)
                .ok_or_else(|| wrong(format!("takes at most {} arguments", parameters.len())))?,
        };
        if bound.contains(&parameter) {
            return Err(wrong(format!("is given `{parameter}` twice")));
        }
        bound.push(parameter);
        value
            .iter()
            .filter(|it| !it.text.is_empty())
            .for_each(|it| arguments.insert(parameter, &it.text, it.span));
    }
    Ok(arguments)
}

fn refuse_rest(arguments: &Options) -> Result<()> {
    arguments.iter().next().map_or(Ok(()), |(key, _)| {
        Err(Error::unsupported(format!("the argument `{key}` is not supported"))
            .at(arguments.span(key)))
    })
}

fn count(arguments: &mut Options, key: &str) -> Result<Option<i64>> {
    let parse = |text: &str| text.parse::<i32>().ok().filter(|count| *count > 0).map(i64::from);
    arguments.take_parsed(key, "a positive number", parse)
}

fn older_than_ms(arguments: &mut Options, zone: &str) -> Result<Option<i64>> {
    arguments.take_parsed("older_than", "a time such as '2026-01-01 12:00:00'", |text| {
        let instant = sql::read_constant(text, &SqlType::TimestampLtz(3).to_arrow(), zone)?;
        Some(instant.as_primitive::<TimestampMillisecondType>().value(0))
    })
}

/// `key=value,key=value`
fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        pair.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()))
    };
    text.split(',').map(pair).collect()
}

/// The table options that hold for this call alone.
fn tuning(arguments: &mut Options) -> Result<Options> {
    let mut options = Options::default();
    for (key, value) in
        arguments.take_parsed("options", "like 'key=value,key=value'", pairs)?.unwrap_or_default()
    {
        options.insert(&key, &value, arguments.span("options"));
    }
    Ok(options)
}

fn partitions(
    table: &PaimonTable,
    arguments: &mut Options,
    zone: &str,
) -> Result<Vec<PartitionValues>> {
    let (spec, span) = (table.spec()?, arguments.span("partitions"));
    let parse = |text: &str| text.split(';').map(pairs).collect::<Option<Vec<_>>>();
    let chosen =
        arguments.take_parsed("partitions", "like 'dt=2026-01-01,hh=8;dt=2026-01-02'", parse)?;
    let values = |pairs: Vec<(String, String)>| {
        let names = pairs
            .into_iter()
            .map(|(key, value)| (Name { text: key, span }, Name { text: value, span }));
        partition_values(&spec, &names.collect::<Vec<_>>(), zone)
    };
    chosen.unwrap_or_default().into_iter().map(values).collect()
}
