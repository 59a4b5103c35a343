//! The database interface of the store: transactions, and statements over integer and text values.

use std::{any::Any, sync::Arc};

use serde::{
    Serialize,
    de::{DeserializeOwned, value::StrDeserializer},
};

use super::state::{InboxKind, StoredState};
use crate::{BoxFuture, Code, Error, Status};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell {
    Null,
    Int(i64),
    Text(Arc<str>),
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Int(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&Arc<str>> for Cell {
    fn from(text: &Arc<str>) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&Option<Arc<str>>> for Cell {
    fn from(text: &Option<Arc<str>>) -> Self {
        text.as_ref().map_or(Self::Null, Self::from)
    }
}

impl From<bool> for Cell {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

impl<T: TextEnum> From<T> for Cell {
    fn from(variant: T) -> Self {
        serde_json::json!(variant).as_str().map_or(Self::Null, Self::from)
    }
}

impl<T: TextEnum> From<Option<T>> for Cell {
    fn from(variant: Option<T>) -> Self {
        variant.map_or(Self::Null, Self::from)
    }
}

/// An enum that is stored as the name of its variant.
pub(super) trait TextEnum: Serialize + DeserializeOwned {}

impl TextEnum for InboxKind {}

impl TextEnum for Status {}

impl TextEnum for StoredState {}

/// A type that a column can be read as.
pub(super) trait FromCell: Sized {
    fn from_cell(cell: &Cell) -> Option<Self>;
}

impl FromCell for u64 {
    fn from_cell(cell: &Cell) -> Option<Self> {
        if let Cell::Int(number) = cell { Self::try_from(*number).ok() } else { None }
    }
}

impl FromCell for bool {
    fn from_cell(cell: &Cell) -> Option<Self> {
        u64::from_cell(cell).map(|number| number != 0)
    }
}

impl FromCell for Arc<str> {
    fn from_cell(cell: &Cell) -> Option<Self> {
        if let Cell::Text(text) = cell { Some(text.clone()) } else { None }
    }
}

impl<T: TextEnum> FromCell for T {
    fn from_cell(cell: &Cell) -> Option<Self> {
        let Cell::Text(name) = cell else { return None };
        T::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: &Cell) -> Option<Self> {
        if *cell == Cell::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

pub(super) struct Row {
    /// Shared by all rows of a result.
    pub column_names: Arc<[Box<str>]>,
    pub cells: Vec<Cell>,
}

impl Row {
    /// Returns `StoreFailed` if the column `column_name` is missing, or its value is not a `T`.
    pub fn get<T: FromCell>(&self, column_name: &str) -> Result<T, Error> {
        let index = self.column_names.iter().position(|name| **name == *column_name);
        index.and_then(|index| T::from_cell(self.cells.get(index)?)).ok_or_else(|| {
            make_store_error(format!(
                "is corrupt: the column `{column_name}` does not hold a `{}`",
                std::any::type_name::<T>()
            ))
        })
    }
}

/// Statements use `$1` for parameters, `NOW_MS` for the database's clock, `REACHABLE_SINCE_MS` for a time since which
/// the database has accepted connections, and `FOR UPDATE` to lock a row.
pub(super) trait Connection: Send + Sync {
    fn query(&self, statement: &'static str, parameters: Vec<Cell>) -> BoxFuture<'_, Result<Vec<Row>, Error>>;
}

pub(super) type Sql = Arc<dyn Connection>;

pub(super) type TransactionResult = Result<Box<dyn Any + Send>, Error>;

/// The body of a transaction. It is retried if the connection fails, possibly after a commit, so it must be idempotent.
pub(super) type TransactionBody = Box<dyn Fn(Sql) -> BoxFuture<'static, TransactionResult> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Reads from one consistent snapshot.
    Read,
    Write,
    /// A write that must also remove every copy of the deleted data.
    Erase,
    /// A write during which no other process may change the schema.
    Migrate,
}

pub(super) trait Database: Send + Sync {
    /// Runs `body` in a transaction. A write is durable once the future resolves. Dropping the future does not roll it
    /// back.
    fn run_transaction(&self, access: Access, body: TransactionBody) -> BoxFuture<'_, TransactionResult>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// Returns a `StoreFailed` error with the message "The database {problem}."
pub(super) fn make_store_error(problem: impl std::fmt::Display) -> Error {
    Error::new(Code::StoreFailed, format!("The database {problem}."))
}

/// Executes a statement and evaluates to its rows. Propagates errors with `?`.
macro_rules! query {
    ($sql:expr, $statement:expr $(, $parameter:expr)* $(,)?) => {
        $sql.query($statement, vec![$($crate::runtime::store::sql::Cell::from($parameter)),*]).await?
    };
}

pub(super) use query;
