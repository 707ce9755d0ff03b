//! The method and options that `ao.convert` gives a table, by the rules of `ALTER TABLE`.

use std::ffi::{CStr, CString};

use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use pgrx::pg_sys::Oid;

use super::alter::{Layout, check_name, starting_layout, store, stored_layout};
use super::{check_level, is_ao, parse, refuse_brin, require_ao};
use crate::pg::options::catalog::Table;
use crate::pg::options::{Name, Options};
use crate::pg::{Error, ddl};

pub struct Storage {
    method: CString,
    options: Options,
}

impl Storage {
    /// `options` is written as in `WITH (…)`.
    pub fn new(method: CString, options: &CStr) -> Self {
        if method.as_c_str() != c"heap" && !is_ao(&method) {
            let message = format!("cannot convert to access method \"{}\"", method.to_string_lossy());
            Error::new(ERRCODE_INVALID_PARAMETER_VALUE, message).hint("Use ao_column, ao_row or heap.").raise();
        }
        let given = ddl::parse_our_options(options).unwrap_or_else(|| {
            let names: Vec<_> = Name::ALL.into_iter().filter(|name| !name.chooses_method()).map(Name::text).collect();
            Error::new(ERRCODE_INVALID_PARAMETER_VALUE, format!("invalid options \"{}\"", options.to_string_lossy()))
                .detail(format!("Write name = value, with the names {}.", names.join(", ")))
                .hint("Set PostgreSQL's own options with ALTER TABLE.")
                .raise()
        });
        given.iter().for_each(|&(name, _)| check_name(name, false));
        let options = parse(given);
        require_ao(&options, &method);
        Self { method, options }
    }

    pub fn method(&self) -> &CStr {
        &self.method
    }

    fn layout(&self, table: &Table) -> Layout {
        if !is_ao(&self.method) {
            return Layout::new();
        }
        let mut layout = starting_layout(table, &stored_layout(table), !table.is_ao());
        let own = layout.entry(None).or_default();
        *own = self.options.clone().over(own);
        check_level(own);
        own.sort_key.iter().for_each(|key| key.check(|name| table.column(name).is_some()));
        layout
    }

    pub fn is_that_of(&self, table: &Table) -> bool {
        table.method().as_ref() == Some(&self.method) && self.options.clone().over(&table.options()) == table.options()
    }

    /// Checks that `table` may be stored so, and gives `holder`, which is the table or its copy, the options for that.
    pub fn store(&self, table: &Table, holder: Oid) {
        let layout = self.layout(table);
        if is_ao(&self.method) && table.has_brin_index() {
            refuse_brin(&table.name().to_string_lossy());
        }
        if layout.get(&None).is_some_and(|own| own.decoded == Some(false)) {
            ddl::require_unpublished(*table);
        }
        let holder = Table::find(holder).expect("it is locked");
        store(&holder, &stored_layout(&holder), layout, &[]);
    }
}
