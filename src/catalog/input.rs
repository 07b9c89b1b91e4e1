//! Declaring a table over rows that a program feeds.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::SessionState;

use super::table::Table;
use super::{Catalog, Object};
use crate::connector::input::{self, Feed};
use crate::error::{Error, Result};
use crate::sql::{ColumnDefinition, ColumnKind, CreateTable, Lifetime, Name, TableName, Watermark};
use crate::types::SqlType;

impl Catalog {
    /// The table is temporary, and replaces any such of its name.
    pub(crate) fn register(
        &mut self,
        name: TableName,
        (schema, watermark): (&Schema, Option<Watermark>),
        feed: Feed,
        state: &SessionState,
    ) -> Result<()> {
        let (path, mut create) = (self.path(&name)?, CreateTable::named(name));
        for field in schema.fields() {
            let (text, of) = (field.name().clone(), field.data_type());
            let sql_type = SqlType::from_arrow(of).ok_or_else(|| {
                Error::unsupported(format!("the column `{text}` is {of}, which no SQL type holds"))
            })?;
            let kind = ColumnKind::Stored { sql_type, nullable: true };
            create.columns.push(ColumnDefinition {
                name: Name { text, span: None },
                kind,
                comment: None,
            });
        }
        let key = format!("{}.{}", path.database, path.table);
        create.watermark = watermark;
        create.options.insert("connector", input::CONNECTOR, None);
        create.options.insert(input::NAME, &key, None);
        let table = Table::new(&create, state)?;
        self.connectors.inputs.insert(key, feed);
        self.objects.insert((path, Lifetime::Temporary), Object::Table(Arc::new(table)));
        Ok(())
    }
}
