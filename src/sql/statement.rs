//! Statements as parsed. Every name keeps its place in the script.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Span;
use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::query::{Query, Relation};
use super::syntax::{DatabaseName, Name, TableName};
use crate::options::Options;
use crate::types::SqlType;

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub(crate) command: Command,
    /// Where an error with no more exact place points: the statement's subject or its first word.
    pub(crate) span: Option<Span>,
    /// The INSERTs of the statement's whole script, its own included.
    pub(crate) script_inserts: Arc<[ScriptInsert]>,
}

impl Statement {
    pub(super) fn new(command: Command, span: Option<Span>) -> Self {
        Self { command, span, script_inserts: Arc::default() }
    }

    /// Whether it starts a job that writes tables.
    pub(crate) fn is_insert(&self) -> bool {
        matches!(self.command, Command::Run(Work::Insert(_)) | Command::CreateFrom(..))
    }

    /// The table or view that it creates.
    pub(crate) fn defines(&self) -> Option<&TableName> {
        match &self.command {
            Command::Change(Change::CreateTable(it)) | Command::CreateFrom(it, _) => Some(&it.name),
            Command::Change(Change::CreateView(it)) => Some(&it.name),
            _ => None,
        }
    }

    /// The tables and views that it needs.
    pub(crate) fn uses(&self) -> Vec<&TableName> {
        let (mut names, mut queries) = (Vec::new(), Vec::new());
        match &self.command {
            Command::Run(Work::Query(query))
            | Command::Explain(Work::Query(query))
            | Command::CreateFrom(_, query) => queries.push(query),
            Command::Run(Work::Insert(inserts)) | Command::Explain(Work::Insert(inserts)) => {
                (names, queries) = inserts.iter().map(|it| (&it.table, &it.query)).unzip();
            }
            Command::Change(Change::CreateView(create)) => queries.push(&create.query),
            Command::Change(Change::CreateTable(it)) => {
                names.extend(it.like.iter().map(|it| &it.table))
            }
            Command::Change(
                Change::AlterTable { name, .. } | Change::Drop(DropObject { name, .. }),
            )
            | Command::ShowCreate(name)
            | Command::Describe(name) => names.push(name),
            _ => {}
        }
        for mention in queries.into_iter().flat_map(|query| &query.tables) {
            if let Relation::Named(name) = &mention.relation {
                names.push(name);
            }
        }
        names
    }
}

/// One INSERT of a script, or one `CREATE TABLE … AS`.
#[derive(Debug)]
pub(crate) struct ScriptInsert {
    /// The last part of its table's name.
    pub(crate) table: String,
    /// The place of the table's whole name.
    pub(crate) span: Option<Span>,
    /// A checksum of its words, and of the `USE` statements in force. No two INSERTs of a script have the same.
    pub(crate) checksum: String,
    /// Whether its query names a table. One that names none surely ends.
    pub(crate) reads_tables: bool,
    /// What the script has set `pipeline.name` to by then.
    pub(crate) job_name: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Command {
    Change(Change),
    ShowSettings,
    ShowJobs,
    ShowWatermarks,
    StopJob {
        id: Name,
        drains: bool,
    },
    Show {
        listing: Listing,
        like: Option<NamePattern>,
    },
    ShowCreate(TableName),
    Describe(TableName),
    DescribeFiles(Name),
    Call(Call),
    /// `CREATE TABLE … AS`
    CreateFrom(Box<CreateTable>, Query),
    Run(Work),
    Explain(Work),
}

/// What `SHOW` lists.
#[derive(Debug, Clone)]
pub(crate) enum Listing {
    Catalogs,
    Functions,
    CurrentCatalog,
    CurrentDatabase,
    Databases { catalog: Option<Name> },
    Objects { kind: ObjectKind, database: Option<DatabaseName> },
    Columns(TableName),
}

/// `[NOT] LIKE 'pattern'`, or `ILIKE`
#[derive(Debug, Clone)]
pub(crate) struct NamePattern {
    pub(crate) pattern: String,
    pub(crate) is_negated: bool,
    pub(crate) ignores_case: bool,
}

/// `CALL [catalog.]sys.procedure(…)`
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) procedure: TableName,
    /// Each with its name, if it is given by name. Its value is text, or `None` for NULL.
    pub(crate) arguments: Vec<(Option<Name>, Option<Name>)>,
}

/// What `ALTER TABLE` does.
#[derive(Debug, Clone)]
pub(crate) enum Alter {
    Add { columns: Vec<ColumnDefinition>, watermark: Option<Watermark> },
    Set(Options),
    Reset(Vec<Name>),
}

/// A statement that changes the catalog or the settings, and gives no rows.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    AlterTable { name: TableName, if_exists: bool, alter: Box<Alter> },
    CreateCatalog { name: Name, if_not_exists: bool, options: Options },
    DropCatalog { name: Name, if_exists: bool },
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    CreateDatabase { name: DatabaseName, if_not_exists: bool },
    Drop(DropObject),
    DropDatabase { name: DatabaseName, if_exists: bool, cascade: bool },
    UseCatalog(Name),
    UseDatabase(DatabaseName),
    Set { key: Name, value: Name },
    Reset(Option<Name>),
}

/// A statement that moves rows.
#[derive(Debug, Clone)]
pub(crate) enum Work {
    Query(Query),
    /// One, or those of a STATEMENT SET.
    Insert(Vec<Insert>),
}

/// Whether a statement says `TEMPORARY`. A temporary object hides a regular one of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Lifetime {
    Temporary,
    Regular,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ObjectKind {
    Table,
    View,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::View => "view",
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct CreateTable {
    pub(crate) name: TableName,
    pub(crate) lifetime: Lifetime,
    pub(crate) if_not_exists: bool,
    pub(crate) columns: Vec<ColumnDefinition>,
    pub(crate) watermark: Option<Watermark>,
    pub(crate) primary_key: Vec<Name>,
    pub(crate) partition_keys: Vec<Name>,
    pub(crate) comment: Option<String>,
    /// Whether it has Spark's `USING paimon`.
    pub(crate) using_paimon: bool,
    pub(crate) options: Options,
    pub(crate) like: Option<Like>,
}

impl CreateTable {
    /// A definition with nothing in it.
    pub(crate) fn named(name: TableName) -> Self {
        Self {
            name,
            lifetime: Lifetime::Regular,
            if_not_exists: false,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            partition_keys: Vec::new(),
            comment: None,
            using_paimon: false,
            options: Options::default(),
            like: None,
        }
    }
}

/// `LIKE table (…)`
#[derive(Debug, Clone)]
pub(crate) struct Like {
    pub(crate) table: TableName,
    pub(super) merges: Vec<(TablePart, Merge)>,
}

impl Like {
    /// What becomes of a part: as its own word says, or else as `ALL` does.
    pub(crate) fn merge(&self, part: TablePart) -> Merge {
        let named = |part| self.merges.iter().find(|(other, _)| *other == part).map(|pair| pair.1);
        let default =
            if part == TablePart::Options { Merge::Overwriting } else { Merge::Including };
        named(part).or_else(|| named(TablePart::All)).unwrap_or(default)
    }
}

/// What `LIKE` does with a part of the other table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Merge {
    /// Takes it, and refuses a new definition of the same.
    Including,
    Excluding,
    /// Takes it, unless there is a new definition of the same.
    Overwriting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TablePart {
    All,
    Constraints,
    /// No table has one here.
    Distribution,
    Generated,
    Metadata,
    Options,
    Partitions,
    Watermarks,
}

impl TablePart {
    pub(super) const EVERY: [Self; 8] = [
        Self::All,
        Self::Constraints,
        Self::Distribution,
        Self::Generated,
        Self::Metadata,
        Self::Options,
        Self::Partitions,
        Self::Watermarks,
    ];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::All => "ALL",
            Self::Constraints => "CONSTRAINTS",
            Self::Distribution => "DISTRIBUTION",
            Self::Generated => "GENERATED",
            Self::Metadata => "METADATA",
            Self::Options => "OPTIONS",
            Self::Partitions => "PARTITIONS",
            Self::Watermarks => "WATERMARKS",
        }
    }

    pub(crate) fn can_be_overwritten(self) -> bool {
        matches!(self, Self::Generated | Self::Metadata | Self::Options | Self::Watermarks)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ColumnDefinition {
    pub(crate) name: Name,
    pub(crate) kind: ColumnKind,
    pub(crate) comment: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum ColumnKind {
    Stored { sql_type: SqlType, nullable: bool },
    Computed(Expression),
    Metadata(Metadata),
}

/// `type METADATA [FROM 'key'] [VIRTUAL]`
#[derive(Debug, Clone)]
pub(crate) struct Metadata {
    pub(crate) sql_type: SqlType,
    pub(crate) nullable: bool,
    /// `None` when the column's name is the key.
    pub(crate) key: Option<Name>,
    pub(crate) is_virtual: bool,
    /// `CAST(column AS type)`, since the connector gives the value in a type of its own.
    pub(crate) cast: Expression,
}

#[derive(Debug, Clone)]
pub(crate) struct Watermark {
    pub(crate) column: Name,
    pub(crate) expression: Expression,
}

#[derive(Debug, Clone)]
pub(crate) struct CreateView {
    pub(crate) name: TableName,
    pub(crate) lifetime: Lifetime,
    pub(crate) if_not_exists: bool,
    /// Empty when the query's own names hold.
    pub(crate) columns: Vec<Name>,
    pub(crate) query: Query,
}

#[derive(Debug, Clone)]
pub(crate) struct DropObject {
    pub(crate) kind: ObjectKind,
    pub(crate) name: TableName,
    pub(crate) lifetime: Lifetime,
    pub(crate) if_exists: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Insert {
    pub(crate) table: TableName,
    pub(crate) overwrites: bool,
    /// Whether it is that of a `CREATE TABLE … AS`.
    pub(crate) creates_table: bool,
    /// From an `OPTIONS` hint.
    pub(crate) options: Options,
    /// `PARTITION (column = 'value', …)`, each value as text.
    pub(crate) partition: Vec<(Name, Name)>,
    /// Empty when the query fills all columns.
    pub(crate) columns: Vec<Name>,
    pub(crate) query: Query,
    pub(crate) on_conflict: Option<OnConflict>,
}

/// What becomes of several rows of a query that have one primary key in its table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OnConflict {
    /// The job fails.
    Error,
    /// The table keeps the first.
    Nothing,
    /// The table keeps the newest.
    #[default]
    Deduplicate,
}

impl Insert {
    /// With no clause but its query.
    pub(crate) fn plain(table: TableName, query: Query) -> Self {
        let (options, partition, columns, on_conflict) = Default::default();
        Self {
            table,
            overwrites: false,
            creates_table: false,
            options,
            partition,
            columns,
            query,
            on_conflict,
        }
    }
}
