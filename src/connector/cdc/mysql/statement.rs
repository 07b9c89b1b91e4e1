//! What a statement in the binlog does to tables and their columns.

use super::tokens::{Tokens, tokens};

/// What an item of a table's definition begins with if it is no column.
const NO_COLUMN: [&str; 11] = [
    "CHECK",
    "CONSTRAINT",
    "FOREIGN",
    "FULLTEXT",
    "INDEX",
    "KEY",
    "PARTITION",
    "PERIOD FOR",
    "PRIMARY",
    "SPATIAL",
    "UNIQUE",
];

/// The parts of ALTER TABLE that add or remove rows, and log none.
const UNLOGGED_ROWS: [&str; 7] = [
    "CONVERT PARTITION",
    "CONVERT TABLE",
    "DISCARD",
    "DROP PARTITION",
    "EXCHANGE PARTITION",
    "IMPORT",
    "TRUNCATE PARTITION",
];

/// A database and a table.
pub(super) type Name = (String, String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Effect {
    /// `columns` is empty if the statement does not tell them.
    Create {
        table: Name,
        columns: Vec<String>,
        like: Option<Name>,
        may_exist: bool,
    },
    Alter(Name, Vec<Alteration>),
    Rename(Name, Name),
    /// Removes rows, or adds some, with no word of them in the log.
    Truncate(Name),
    Drop(Name),
    DropDatabase(String),
    /// An INSERT, UPDATE or DELETE that was logged as such, and not as rows.
    Write(Name),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Alteration {
    Add(String, Option<Place>),
    Drop(String),
    /// Gives a column a new definition or name, or both.
    Change {
        from: String,
        to: String,
        place: Option<Place>,
    },
    /// Gives all the text columns another character set.
    Convert,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    First,
    After(String),
}

/// The effects of `sql`, which ran in `database`. `folded` gives a table's name in one spelling.
pub(super) fn effects(sql: &str, database: &str, folded: &dyn Fn(&str) -> String) -> Vec<Effect> {
    let tokens = Vec::from_iter(tokens(sql));
    let mut statement = Tokens(&tokens);
    if statement.take("SET STATEMENT") {
        statement = statement.split_at("FOR").1.unwrap_or(statement);
    }
    Parser { database, folded }.effects(statement).unwrap_or_default()
}

struct Parser<'a> {
    database: &'a str,
    folded: &'a dyn Fn(&str) -> String,
}

impl Parser<'_> {
    fn effects(&self, mut rest: Tokens) -> Option<Vec<Effect>> {
        let verb = rest.name()?.to_uppercase();
        let replaces = rest.take("OR REPLACE");
        rest.take_any(&["ONLINE", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK"]);
        let is_of_table = rest.take_any(&["TABLE", "TABLES"]);
        let is_of_database = !is_of_table && rest.take_any(&["DATABASE", "SCHEMA"]);
        rest.take("IF EXISTS");
        Some(match verb.as_str() {
            "CREATE" if is_of_table => vec![self.create(rest)?],
            "ALTER" if is_of_table => self.alter(self.table(&mut rest)?, rest),
            "RENAME" if is_of_table => rest.items().filter_map(|it| self.rename(it)).collect(),
            "TRUNCATE" => vec![Effect::Truncate(self.table(&mut rest)?)],
            "DROP" if is_of_table => {
                rest.items().filter_map(|mut it| self.table(&mut it)).map(Effect::Drop).collect()
            }
            "DROP" | "CREATE" if is_of_database && (verb == "DROP" || replaces) => {
                vec![Effect::DropDatabase((self.folded)(&rest.name()?))]
            }
            "INSERT" | "REPLACE" => {
                rest.take("INTO");
                vec![Effect::Write(self.table(&mut rest)?)]
            }
            "LOAD" => vec![Effect::Write(self.table(&mut rest.split_at("TABLE").1?)?)],
            "UPDATE" => self.writes(rest.split_at("SET").0),
            "DELETE" => self.writes(rest.split_at("WHERE").0),
            "WITH" => {
                let update = rest.split_at("UPDATE").1.map(|it| it.split_at("SET").0);
                self.writes(update.or(rest.split_at("DELETE").1)?.split_at("WHERE").0)
            }
            _ => return None,
        })
    }

    fn table(&self, rest: &mut Tokens) -> Option<Name> {
        let first = rest.name()?;
        let (database, table) = match rest.take(".") {
            true => (first, rest.name()?),
            false => (self.database.to_owned(), first),
        };
        Some(((self.folded)(&database), (self.folded)(&table)))
    }

    /// Any name among the tables of an UPDATE or a DELETE may be the one that is written.
    fn writes(&self, mut tables: Tokens) -> Vec<Effect> {
        std::iter::from_fn(|| self.table(&mut tables)).map(Effect::Write).collect()
    }

    fn rename(&self, mut rest: Tokens) -> Option<Effect> {
        Some(Effect::Rename(self.table(&mut rest)?, self.table(&mut rest.split_at("TO").1?)?))
    }

    fn create(&self, mut rest: Tokens) -> Option<Effect> {
        let may_exist = rest.take("IF NOT EXISTS");
        let table = self.table(&mut rest)?;
        let mut body = rest.parenthesized().unwrap_or(rest);
        let like = body.take("LIKE").then(|| self.table(&mut body)).flatten();
        let is_listed =
            like.is_none() && rest.starts_with(&["("]) && rest.split_at("SELECT").1.is_none();
        let columns = body.items().filter(|_| is_listed).filter_map(|mut it| column(&mut it));
        Some(Effect::Create { table, columns: columns.collect(), like, may_exist })
    }

    fn alter(&self, table: Name, mut rest: Tokens) -> Vec<Effect> {
        if rest.take("WAIT") {
            rest.name();
        }
        rest.take("NOWAIT");
        let (mut alterations, mut others) = (Vec::new(), Vec::new());
        for mut item in rest.items() {
            if item.starts_with(&UNLOGGED_ROWS) {
                others.push(Effect::Truncate(table.clone()));
                let other = item.split_at("TABLE").1.and_then(|mut it| self.table(&mut it));
                others.extend(other.map(Effect::Truncate));
            } else if !item.starts_with(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"])
                && item.take("RENAME")
            {
                item.take_any(&["TO", "AS", "="]);
                others.extend(self.table(&mut item).map(|to| Effect::Rename(table.clone(), to)));
            } else {
                alterations.extend(alteration(item).unwrap_or_default());
            }
        }
        let alter = (!alterations.is_empty()).then_some(Effect::Alter(table, alterations));
        alter.into_iter().chain(others).collect()
    }
}

fn alteration(mut item: Tokens) -> Option<Vec<Alteration>> {
    let verb = item.name()?.to_uppercase();
    item.take_any(&["COLUMN", "IF EXISTS", "IF NOT EXISTS"]);
    Some(match verb.as_str() {
        "ADD" => {
            let add = |mut it: Tokens| Some(Alteration::Add(column(&mut it)?, place(it)));
            item.parenthesized().unwrap_or(item).items().filter_map(add).collect()
        }
        "DROP" => vec![Alteration::Drop(column(&mut item)?)],
        "MODIFY" | "CHANGE" | "RENAME" => {
            let from = column(&mut item)?;
            item.take("TO");
            let to = if verb == "MODIFY" { from.clone() } else { item.name()? };
            vec![Alteration::Change { from, to, place: place(item) }]
        }
        "CONVERT" => vec![Alteration::Convert],
        _ => return None,
    })
}

/// The name that an item begins with, if that is of a column.
fn column(item: &mut Tokens) -> Option<String> {
    let is_other = item.starts_with(&NO_COLUMN)
        || item.starts_with(&["SYSTEM VERSIONING", "VECTOR INDEX", "VECTOR KEY"]);
    if is_other { None } else { item.name() }
}

/// The place that a column's definition ends with.
fn place(definition: Tokens) -> Option<Place> {
    let definition = definition.split_at("PARTITION").0;
    match definition.0 {
        [.., after, name] if after.eq_ignore_ascii_case("AFTER") => {
            Tokens(&[*name]).name().map(Place::After)
        }
        [.., first] if first.eq_ignore_ascii_case("FIRST") => Some(Place::First),
        _ => None,
    }
}

/// The columns of a table after `alterations`. As in the server, a drop or a change names a column
/// as it was before the statement, and a place names one as it is afterwards.
pub(super) fn altered(names: &[String], alterations: &[Alteration]) -> Vec<String> {
    let renamed = |name: &String| {
        let fate = alterations.iter().find_map(|alteration| match alteration {
            Alteration::Drop(dropped) if is_same(dropped, name) => Some(None),
            Alteration::Change { from, to, .. } if is_same(from, name) => Some(Some(to.clone())),
            _ => None,
        });
        fate.unwrap_or_else(|| Some(name.clone()))
    };
    let mut names: Vec<_> = names.iter().filter_map(renamed).collect();
    for alteration in alterations {
        let position = |names: &[String], name| names.iter().position(|it| is_same(it, name));
        let (name, place) = match alteration {
            Alteration::Add(name, place) if position(&names, name).is_none() => {
                (name.clone(), place)
            }
            Alteration::Change { to, place: place @ Some(_), .. } => match position(&names, to) {
                Some(at) => (names.remove(at), place),
                None => continue,
            },
            _ => continue,
        };
        let at = match place {
            Some(Place::First) => Some(0),
            Some(Place::After(other)) => position(&names, other).map(|at| at + 1),
            None => None,
        };
        names.insert(at.unwrap_or(names.len()), name);
    }
    names
}

/// MySQL ignores the case of a column's name.
pub(super) fn is_same(left: &str, right: &str) -> bool {
    left == right || left.to_lowercase() == right.to_lowercase()
}
