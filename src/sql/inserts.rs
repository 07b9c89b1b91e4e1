//! The INSERTs of a script as text, by which a job is told from the other jobs of its script.

use std::collections::HashMap;
use std::sync::Arc;

use super::query::Query;
use super::statement::{Change, Command, Insert, ScriptInsert, Statement, Work};
use super::syntax::TableName;
use crate::checksum::checksum;
use crate::secrets;

/// The setting that names a job.
pub(crate) const JOB_NAME: &str = "pipeline.name";

impl Insert {
    /// Its `PARTITION` clause and its list of columns, as text.
    pub(crate) fn clauses(&self) -> String {
        let partition = self.partition.iter().flat_map(|(column, value)| [column, value]);
        Vec::from_iter(partition.chain(&self.columns).map(|name| name.text.as_str())).join(" ")
    }
}

/// What a script has said so far.
#[derive(Default)]
struct ScriptState {
    catalog: String,
    database: String,
    job_name: Option<String>,
    /// How many INSERTs have had the words with each checksum.
    copies: HashMap<String, usize>,
    inserts: Vec<ScriptInsert>,
}

impl ScriptState {
    fn add(&mut self, table: &TableName, clauses: &str, query: &Query) {
        // A hint may have a secret.
        let masked = query.text.contains("/*").then(|| secrets::mask(&query.text));
        let (name, text) = (table.to_string(), masked.as_deref().unwrap_or(&query.text));
        let scope = [&self.catalog, &self.database, &name, clauses];
        let words = checksum(scope.into_iter().chain(text.split_whitespace()));
        let copy = self.copies.entry(words.clone()).and_modify(|count| *count += 1).or_default();
        self.inserts.push(ScriptInsert {
            table: table.table.text.clone(),
            span: table.span(),
            checksum: checksum([words, copy.to_string()]),
            reads_tables: !query.tables.is_empty(),
            job_name: self.job_name.clone(),
        });
    }

    /// The INSERTs of a set that write one table are one job to it, which is known by the first.
    fn add_job(&mut self, inserts: &[Insert]) {
        let mut first_by_table = HashMap::new();
        for insert @ Insert { table, query, .. } in inserts {
            let next = self.inserts.len();
            match *first_by_table.entry(table.to_string()).or_insert(next) {
                first if first < next => {
                    self.inserts[first].reads_tables |= !query.tables.is_empty()
                }
                _ => self.add(table, &insert.clauses(), query),
            }
        }
    }

    fn note(&mut self, change: &Change) {
        match change {
            Change::Set { key, value } if key.text == JOB_NAME => {
                self.job_name = Some(value.text.clone());
            }
            Change::Reset(key) if key.as_ref().is_none_or(|key| key.text == JOB_NAME) => {
                self.job_name = None;
            }
            Change::UseCatalog(name) => {
                (self.catalog, self.database) = (name.text.clone(), "".into())
            }
            Change::UseDatabase(name) => {
                name.catalog.iter().for_each(|catalog| self.catalog.clone_from(&catalog.text));
                self.database.clone_from(&name.database.text);
            }
            _ => {}
        }
    }
}

pub(super) fn script_inserts<'a>(
    statements: impl Iterator<Item = &'a Statement>,
) -> Arc<[ScriptInsert]> {
    let mut state = ScriptState::default();
    for statement in statements {
        match &statement.command {
            Command::Run(Work::Insert(inserts)) => {
                state.add_job(inserts);
            }
            Command::CreateFrom(create, query) => state.add(&create.name, "", query),
            Command::Change(change) => state.note(change),
            _ => {}
        }
    }
    state.inserts.into()
}
