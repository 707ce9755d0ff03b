//! pg_partman makes a partition with `CREATE TABLE … (LIKE parent)`, copies its template's options to it, and attaches
//! it. It names no access method, so its partitions would get the default one.

use pgrx::Spi;
use pgrx::pg_sys::Oid;

use super::{inherited_method, is_ao};
use crate::pg::ddl::CreateTable;
use crate::pg::options::catalog::Table;

/// The name of pg_partman's list of parents, if the user may read it.
const CONFIGURATION: &str = "
    SELECT class.oid::pg_catalog.regclass::pg_catalog.text
    FROM pg_catalog.pg_extension
    JOIN pg_catalog.pg_class AS class ON relnamespace OPERATOR(pg_catalog.=) extnamespace
    WHERE extname OPERATOR(pg_catalog.=) 'pg_partman' AND relname OPERATOR(pg_catalog.=) 'part_config'
      AND relowner OPERATOR(pg_catalog.=) extowner AND pg_catalog.has_table_privilege(class.oid, 'SELECT')
      AND pg_catalog.has_schema_privilege(extnamespace, 'USAGE')";

/// For a table that is made like a parent that pg_partman manages: that parent or else its template, if it is AO.
pub fn model(statement: &CreateTable) -> Option<Table> {
    let parent = statement.like?.find().filter(Table::is_partitioned)?;
    let configuration: String = Spi::get_one(CONFIGURATION).ok()??;
    // pg_partman keeps names as `schema.table`, with no quotes.
    let named = |alias: &str, column: &str| {
        format!(
            "(pg_catalog.pg_class AS {alias}
              JOIN pg_catalog.pg_namespace AS {alias}_schema ON {alias}_schema.oid OPERATOR(pg_catalog.=) {alias}.relnamespace)
             ON {column} OPERATOR(pg_catalog.=) pg_catalog.concat({alias}_schema.nspname, '.', {alias}.relname)"
        )
    };
    let query = format!(
        "SELECT template.oid FROM {configuration} JOIN {} LEFT JOIN {} WHERE parent.oid OPERATOR(pg_catalog.=) $1",
        named("parent", "parent_table"),
        named("template", "template_table")
    );
    let template = Spi::get_one_with_args::<Oid>(&query, &[parent.oid().into()]).ok()?.and_then(Table::find);
    [parent].into_iter().chain(template).find(|&table| inherited_method(table).is_some_and(|method| is_ao(&method)))
}
