//! `ALTER TABLE`.

use std::sync::Arc;

use datafusion::execution::SessionState;

use super::stored::check_not_derived;
use super::table::Table;
use super::{Catalog, Object};
use crate::connector::paimon::Alteration;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{Alter, Lifetime, TableName};

impl Catalog {
    pub(crate) async fn alter_table(
        &mut self,
        name: &TableName,
        if_exists: bool,
        alter: &Alter,
        state: &SessionState,
    ) -> Result<()> {
        let path = self.path(name)?;
        if if_exists && self.object(&path).is_none() && self.paimon_table(&path).await?.is_none() {
            return Ok(());
        }
        let old = self.definition(name, "ALTER TABLE").await?;
        let (mut create, mut alteration) = (old.to_create(name), Alteration::default());
        match alter {
            Alter::Add { columns, watermark } => {
                if let (Some(_), Some(new)) = (&old.watermark, watermark) {
                    return Err(Error::script(format!("`{name}` already has a watermark"))
                        .at(new.column.span));
                }
                if let Some(new) = columns
                    .iter()
                    .find(|new| old.columns.iter().any(|it| it.name.text == new.name.text))
                {
                    let message = format!("`{name}` already has a column `{}`", new.name);
                    return Err(Error::script(message).at(new.name.span));
                }
                create.columns.extend(columns.iter().cloned());
                create.watermark = create.watermark.or(watermark.clone());
            }
            Alter::Set(options) => {
                create.options.overlay(options);
                alteration.set = options.clone();
            }
            Alter::Reset(keys) => {
                for key in keys {
                    create.options.take(&key.text);
                    alteration.reset.insert(&key.text, "", key.span);
                }
            }
        }
        let new = Table::new(&create, state)?;
        if self.object(&path).is_some() {
            return self.alter_session_table(name, &old, new);
        }
        check_not_derived(&alteration.reset)?;
        let (table, stored) =
            (self.existing_paimon_table(name, &path).await?, new.to_stored(state)?);
        alteration.columns = stored.columns[old.spec.columns.len()..].to_vec();
        alteration.set.overlay(&new_options(&table.spec()?.options, &stored.options));
        table.alter(&alteration).await
    }

    fn alter_session_table(&mut self, name: &TableName, old: &Table, new: Table) -> Result<()> {
        if old.spec.options.get("connector") != new.spec.options.get("connector") {
            return Err(Error::script("the 'connector' of a table cannot change"));
        }
        if old.is_located() && old.spec.columns != new.spec.columns {
            return Err(Error::unsupported("a stored column cannot be added through a 'path'")
                .with_help("CREATE CATALOG on the table's warehouse, and alter it there"));
        }
        let path = self.path(name)?;
        let is_temporary = self.objects.contains_key(&(path.clone(), Lifetime::Temporary));
        let lifetime = if is_temporary { Lifetime::Temporary } else { Lifetime::Regular };
        self.objects.insert((path, lifetime), Object::Table(Arc::new(new)));
        Ok(())
    }
}

/// Those of `after` whose keys `before` lacks.
fn new_options(before: &Options, after: &Options) -> Options {
    let mut new = after.clone();
    before.iter().for_each(|(key, _)| drop(new.take(key)));
    new
}
