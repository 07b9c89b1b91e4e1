//! `CREATE` and `DROP` of tables and views.

use std::sync::Arc;

use datafusion::execution::SessionState;

use super::table::{Table, check_distinct};
use super::{Catalog, Object, Path, RuntimeMode, View};
use crate::connector::TableSpec;
use crate::error::{Error, Result};
use crate::options::{Options, nearest};
use crate::sql::{CreateTable, CreateView, DropObject, Lifetime, ObjectKind, TableName};

impl Catalog {
    /// Opens no connection: a connector's options are checked when the table is first used.
    pub(crate) async fn create_table(
        &mut self,
        create: &CreateTable,
        state: &SessionState,
    ) -> Result<()> {
        let create = match &create.like {
            Some(like) => &self.expand_like(create, like).await?,
            None => create,
        };
        let CreateTable { name, lifetime, if_not_exists, options, .. } = create;
        let table = Table::new(create, state)?;
        if options.get("connector").is_none() {
            return self.create_paimon_table(create, &table.to_stored(state)?).await;
        }
        if table.is_located() {
            table.check_storable()?;
        }
        if create.using_paimon {
            let error = Error::script("a table cannot have both USING paimon and a 'connector'");
            return Err(error.at(options.span("connector")));
        }
        if let Some(path) = self.vacancy(name, *lifetime, *if_not_exists).await? {
            self.objects.insert((path, *lifetime), Object::Table(Arc::new(table)));
        }
        Ok(())
    }

    async fn create_paimon_table(&mut self, create: &CreateTable, spec: &TableSpec) -> Result<()> {
        if !create.using_paimon {
            check_no_connector_is_meant(&create.options)?;
        }
        if create.lifetime == Lifetime::Temporary {
            return Err(Error::script("a temporary table needs a 'connector'")
                .with_help("a table with none is a Paimon table, and lasts"));
        }
        let path = self.path(&create.name)?;
        if let (Some(database), false) = (&create.name.database, create.using_paimon) {
            self.existing_database(database).await?;
        }
        let Path { database, table: name } = &path;
        if let Some(other) = self.objects.get(&(path.clone(), Lifetime::Regular)) {
            return if create.if_not_exists { Ok(()) } else { Err(exists(other, &create.name)) };
        }
        if create.if_not_exists && self.paimon_table(&path).await?.is_some() {
            return Ok(());
        }
        self.warehouse(database)?.create_table(&database.name, name, spec).await
    }

    pub(crate) async fn create_view(
        &mut self,
        create: &CreateView,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<()> {
        let CreateView { name, lifetime, if_not_exists, columns, query } = create;
        check_distinct(columns)?;
        let view = View {
            query: query.clone(),
            columns: columns.iter().map(|column| column.text.clone()).collect(),
            database: self.current.clone(),
        };
        self.plan_view(&view, state, mode).await?;
        if let Some(path) = self.vacancy(name, *lifetime, *if_not_exists).await? {
            self.objects.insert((path, *lifetime), Object::View(Arc::new(view)));
        }
        Ok(())
    }

    /// Where a new object of the session goes, or `None` if there is one and that is allowed.
    async fn vacancy(
        &self,
        name: &TableName,
        lifetime: Lifetime,
        if_not_exists: bool,
    ) -> Result<Option<Path>> {
        let path = self.path(name)?;
        if let (Some(database), Lifetime::Regular) = (&name.database, lifetime) {
            self.existing_database(database).await?;
        }
        match self.objects.get(&(path.clone(), lifetime)) {
            None => Ok(Some(path)),
            Some(_) if if_not_exists => Ok(None),
            Some(other) => Err(exists(other, name)),
        }
    }

    pub(crate) async fn drop_object(&mut self, drop: &DropObject) -> Result<()> {
        let DropObject { kind, name, lifetime, if_exists } = drop;
        let path = self.path(name)?;
        let statement = |object: &Object, lifetime: &str| {
            format!("write DROP {lifetime}{}", object.kind().to_string().to_uppercase())
        };
        if *lifetime == Lifetime::Regular
            && let Some(temporary) = self.objects.get(&(path.clone(), Lifetime::Temporary))
        {
            let error = Error::script(format!("`{name}` is temporary"));
            return Err(error.with_help(statement(temporary, "TEMPORARY ")));
        }
        let key = (path.clone(), *lifetime);
        let prefix = if *lifetime == Lifetime::Temporary { "TEMPORARY " } else { "" };
        match self.objects.get(&key) {
            Some(object) if object.kind() == *kind => {
                self.objects.remove(&key);
                Ok(())
            }
            Some(_) | None if *if_exists && self.object(&path).is_some() => Ok(()),
            Some(object) => Err(Error::script(format!("`{name}` is a {}", object.kind()))
                .with_help(statement(object, prefix))),
            None if let Some(regular) = self.object(&path) => {
                Err(Error::script(format!("`{name}` is not temporary"))
                    .with_help(statement(regular, "")))
            }
            None => {
                let Path { database, table } = &path;
                if (*kind, *lifetime) == (ObjectKind::Table, Lifetime::Regular)
                    && self.warehouse(database)?.drop_table(&database.name, table).await?
                {
                    return Ok(());
                }
                if *if_exists { Ok(()) } else { Err(self.not_found(*kind, name, &path).await) }
            }
        }
    }
}

fn exists(other: &Object, name: &TableName) -> Error {
    Error::script(format!("the {} `{name}` already exists", other.kind())).at(name.span())
}

/// A table whose `'connector'` is misspelt or forgotten must not become a Paimon table.
fn check_no_connector_is_meant(options: &Options) -> Result<()> {
    if options.get("connector.type").is_some() {
        return Err(Error::unsupported("the old 'connector.type' options are not supported")
            .at(options.span("connector.type"))
            .with_help("write 'connector' = …, with the options that Flink has had since 1.11"));
    }
    let keys = options.iter().map(|(key, _)| key);
    let telling = ["format", "path"].into_iter().find(|key| options.get(key).is_some());
    if nearest("connector", keys).is_some() || telling.is_some() {
        let missing = options.clone().take_required("connector");
        missing.map_err(|error| error.at(telling.and_then(|key| options.span(key))))?;
    }
    Ok(())
}
