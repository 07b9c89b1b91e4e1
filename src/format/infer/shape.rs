//! What is known of the values at one place in the rows.

use std::collections::HashMap;
use std::mem::take;

use arrow::datatypes::DataType;

use super::scalars::{Scalars, Spelling};
use super::wider::wider;
use crate::types::SqlType;

/// An object with more keys than this is a MAP if most of its values lack most of them.
const MANY_KEYS: usize = 200;

/// An object with more fields than this, however deep, is a MAP in any case.
const MAX_FIELDS: usize = 4096;

#[derive(Debug, Default)]
pub(crate) enum Shape {
    /// Nothing but NULL.
    #[default]
    Unknown,
    Texts(Scalars),
    /// Scalars that a file stores with this type.
    Typed(SqlType),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
    Row(Row),
    /// Values that only their text can stand for.
    Mixed,
}

#[derive(Debug, Default)]
pub(crate) struct Row {
    /// In the order in which they were first seen.
    members: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
    /// How many rows were seen, and how many members they had together.
    rows: usize,
    values: usize,
    /// Set for a stored ROW, which cannot be read as a MAP.
    pub(super) is_stored: bool,
}

/// Gives the form in which two names count as one, if a file has neither as it is.
pub(crate) type Fold = fn(&str) -> String;

impl Row {
    pub(super) fn member(&mut self, name: &str) -> &mut Shape {
        self.values += 1;
        let position = self.positions.get(name).copied().unwrap_or_else(|| {
            self.positions.insert(name.to_owned(), self.members.len());
            self.members.push((name.to_owned(), Shape::Unknown));
            self.members.len() - 1
        });
        &mut self.members[position].1
    }

    fn merge(&mut self, other: Self, fold: Option<Fold>) {
        let (rows, values) = (self.rows + other.rows, self.values + other.values);
        let mut alike = HashMap::new();
        if let Some(fold) = fold {
            let own = self.members.iter().filter(|(name, _)| !other.positions.contains_key(name));
            alike.extend(own.map(|(name, _)| (fold(name), name.clone())));
        }
        for (name, shape) in other.members {
            let if_new = fold.filter(|_| !self.positions.contains_key(&name));
            let name = if_new.and_then(|fold| alike.remove(&fold(&name))).unwrap_or(name);
            self.member(&name).merge(shape, fold);
        }
        (self.rows, self.values) = (rows, values);
    }

    /// Whether its keys are data, such as ids.
    fn is_map(&self) -> bool {
        let keys = self.members.len();
        !self.is_stored && keys > MANY_KEYS && 10 * self.values < keys * self.rows
    }
}

impl Shape {
    /// Counts one more row. `None` if other values have been seen here.
    pub(super) fn as_row(&mut self) -> Option<&mut Row> {
        *self = match take(self) {
            Self::Unknown => Self::Row(Row { rows: 1, ..Row::default() }),
            Self::Row(row) => Self::Row(Row { rows: row.rows + 1, ..row }),
            _ => Self::Mixed,
        };
        if let Self::Row(row) = self { Some(row) } else { None }
    }

    /// The shape of the elements. `None` if other values have been seen here.
    pub(super) fn as_list(&mut self) -> Option<&mut Self> {
        self.merge(Self::List(Box::default()), None);
        if let Self::List(element) = self { Some(element) } else { None }
    }

    pub(super) fn add_text(&mut self, text: &str, spelling: Spelling) {
        if let Self::Unknown = self {
            *self = Self::Texts(Scalars::default());
        }
        match self {
            Self::Texts(scalars) => scalars.add(text, spelling),
            _ => *self = Self::Mixed,
        }
    }

    pub(crate) fn merge(&mut self, other: Self, fold: Option<Fold>) {
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, other) => *self = other,
            (Self::Texts(own), Self::Texts(other)) => own.merge(&other),
            (Self::Typed(own), Self::Typed(other)) => *own = wider(own, &other),
            (Self::List(own), Self::List(other)) => own.merge(*other, fold),
            (Self::Map(own), Self::Map(other)) => {
                own.iter_mut().zip(*other).for_each(|(own, other)| own.merge(other, fold));
            }
            (Self::Row(own), Self::Row(other)) => own.merge(other, fold),
            _ => *self = Self::Mixed,
        }
    }

    /// The names of its members, if it is of rows.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let members = if let Self::Row(row) = self { row.members.as_slice() } else { &[] };
        members.iter().map(|(name, _)| name.as_str())
    }

    /// The columns of a table whose rows have this shape.
    pub(crate) fn into_columns(self) -> Vec<(String, SqlType)> {
        let Self::Row(row) = self else { return Vec::new() };
        row.members.into_iter().map(|(name, shape)| (name, shape.settled().sql_type())).collect()
    }

    /// With a map for each object whose keys are data.
    fn settled(self) -> Self {
        let mut row = match self {
            Self::Row(row) if !row.is_stored => row,
            Self::List(element) => return Self::List(Box::new(element.settled())),
            other => return other,
        };
        if !row.is_map() && row.members.iter().map(|it| it.1.fields()).sum::<usize>() <= MAX_FIELDS
        {
            row.members.iter_mut().for_each(|(_, member)| *member = take(member).settled());
            return Self::Row(row);
        }
        let mut value = Self::Unknown;
        row.members.into_iter().for_each(|(_, member)| value.merge(member, None));
        Self::Map(Box::new([Self::Mixed, value.settled()]))
    }

    /// Its fields at any depth, counting an object whose keys are data as one.
    fn fields(&self) -> usize {
        match self {
            Self::Row(row) if !row.is_map() && row.members.len() <= MAX_FIELDS => {
                row.members.iter().map(|(_, member)| member.fields()).sum()
            }
            Self::List(element) => element.fields(),
            _ => 1,
        }
    }

    fn sql_type(&self) -> SqlType {
        let of = |arrow: DataType| SqlType::from_arrow(&arrow).unwrap_or(SqlType::STRING);
        match self {
            Self::Texts(scalars) => of(scalars.data_type()),
            Self::Typed(stored) => stored.clone(),
            Self::List(element) => SqlType::Array(Box::new(element.sql_type())),
            Self::Map(entry) => {
                SqlType::Map(entry[0].sql_type().into(), entry[1].sql_type().into())
            }
            Self::Row(row) if !row.members.is_empty() => SqlType::Row(
                row.members.iter().map(|(name, it)| (name.clone(), it.sql_type())).collect(),
            ),
            Self::Row(_) | Self::Unknown | Self::Mixed => SqlType::STRING,
        }
    }
}
