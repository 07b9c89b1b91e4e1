//! The transactions in the binlog: where each ends, and whether its rows count.

use std::collections::{HashMap, VecDeque};

use super::rows::Rows;
use super::statement::Effect;

#[derive(Debug)]
pub(super) enum Entry {
    /// A place between two transactions.
    Boundary(u64),
    /// The start of a transaction or a statement, which has this place.
    Begin(u64),
    /// A file, and when it was made.
    File(u32, u32),
    /// Those of an XA transaction come when it commits.
    Rows(Rows),
    Statement(Vec<Effect>),
    /// The commit of an XA transaction that was prepared before this connection's start.
    EarlierXa(String),
    /// The log lacks changes, or has some that did not last. It says why.
    Gap(&'static str),
}

#[derive(Default)]
pub(super) struct Transactions {
    pub(super) ready: VecDeque<Entry>,
    open: Option<OpenTransaction>,
    /// The rows of the XA transactions that are prepared, by their ids.
    pub(super) prepared: HashMap<String, Vec<Rows>>,
}

#[derive(Default)]
struct OpenTransaction {
    /// How many events have had rows of our tables: in all, and by each savepoint.
    events: usize,
    savepoints: HashMap<String, usize>,
    /// For an XA transaction, its id once that is known, and its rows.
    xa: Option<(String, Vec<Rows>)>,
}

impl Transactions {
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn begin(&mut self, is_xa: bool) {
        self.open =
            Some(OpenTransaction { xa: is_xa.then(Default::default), ..Default::default() });
    }

    /// Ends the open transaction, if there is one. An XA transaction may only be prepared.
    pub(super) fn end(&mut self, is_committed: bool) {
        match self.open.take().and_then(|it| it.xa) {
            Some((_, rows)) if is_committed => self.ready.extend(rows.into_iter().map(Entry::Rows)),
            Some((id, rows)) => drop(self.prepared.insert(id, rows)),
            None => {}
        }
    }

    /// At a place that no transaction can span. One that is still open was cut short by a crash.
    pub(super) fn abandon(&mut self) {
        const CUT_SHORT: &str =
            "the binlog has changes of a transaction that a crash has cut short";
        let has_rows = self.close();
        self.ready.extend(has_rows.then_some(Entry::Gap(CUT_SHORT)));
    }

    /// Forgets the open transaction, and tells whether rows of it have been given.
    fn close(&mut self) -> bool {
        self.open.take().is_some_and(|it| it.events > 0 && it.xa.is_none())
    }

    pub(super) fn add(&mut self, rows: Rows) {
        let open = self.open.get_or_insert_default();
        open.events += 1;
        match &mut open.xa {
            Some((_, held)) => held.push(rows),
            None => self.ready.push_back(Entry::Rows(rows)),
        }
    }

    /// Takes a statement that steers a transaction, and tells whether `sql` is one. The server itself
    /// writes those, and always spells them alike.
    pub(super) fn steer(&mut self, sql: &str) -> bool {
        const UNDONE: &str = "the binlog has changes that were rolled back, because their \
                              transaction also used a table with no transactions";
        let after = |start| sql.strip_prefix(start).map(str::to_owned);
        if sql == "BEGIN" || sql.starts_with("XA START") {
            self.begin(sql != "BEGIN");
        } else if sql == "COMMIT" || sql == "ROLLBACK" {
            let has_rows = self.close();
            self.ready.extend((has_rows && sql == "ROLLBACK").then_some(Entry::Gap(UNDONE)));
        } else if let Some((name, open)) = after("SAVEPOINT ").zip(self.open.as_mut()) {
            open.savepoints.insert(name, open.events);
        } else if let Some((name, open)) = after("ROLLBACK TO ").zip(self.open.as_ref()) {
            let has_rows = open.events > open.savepoints.get(&name).copied().unwrap_or(0);
            self.ready.extend(has_rows.then_some(Entry::Gap(UNDONE)));
        } else if let Some((id, xa)) =
            after("XA END ").zip(self.open.as_mut().and_then(|it| it.xa.as_mut()))
        {
            xa.0 = id;
        } else if let Some(id) = after("XA COMMIT ") {
            match self.prepared.remove(&id) {
                Some(rows) => self.ready.extend(rows.into_iter().map(Entry::Rows)),
                None => self.ready.push_back(Entry::EarlierXa(id)),
            }
            self.open = None;
        } else if let Some(id) = after("XA ROLLBACK ") {
            self.prepared.remove(&id);
            self.open = None;
        } else {
            return false;
        }
        true
    }
}
