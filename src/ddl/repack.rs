//! pg_repack fills a working copy of a table, and swaps the two files. It names no access method, so its tables would
//! get the default one.

use pgrx::pg_sys::Oid;

use crate::pg::ddl::{CreateTable, Pending};
use crate::pg::options::catalog::Table;

/// A table that pg_repack makes, in its own schema and named after the OID of the original.
pub enum WorkTable {
    CopyOf(Table),
    /// A queue of the changes that are made meanwhile.
    Log,
}

impl WorkTable {
    pub fn made_by(statement: &CreateTable) -> Option<Self> {
        if statement.name.schema()?.as_c_str() != c"repack" || statement.method().is_some() {
            return None;
        }
        let name = statement.name.unqualified();
        let (role, oid) = name.to_str().ok()?.split_once('_')?;
        let original = Table::find(Oid::from(oid.parse::<u32>().ok()?)).filter(Table::holds_rows)?;
        match role {
            "table" => Some(Self::CopyOf(original)),
            "log" => Some(Self::Log),
            _ => None,
        }
    }

    pub fn prepare(self, mut statement: CreateTable) -> Option<Pending> {
        let Self::CopyOf(original) = self else {
            statement.set_method(Some(c"heap"));
            return None;
        };
        statement.options.take_ours();
        statement.set_method(original.method().as_deref());
        original.is_ao().then(|| Pending {
            table_name: statement.name.unqualified(),
            table: Some(original.options()),
            columns: original.column_options(),
        })
    }
}
