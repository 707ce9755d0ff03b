//! pg_partman makes a partition with `CREATE TABLE … (LIKE parent)`, copies its template's options to it, and attaches
//! it. It names no access method, so its partitions would get the default one.

use ao_vector::Scalar;
use pgrx::Spi;
use pgrx::pg_sys::Oid;

use super::{inherited_method, is_ao};
use crate::pg::Snapshot;
use crate::pg::access::with_table;
use crate::pg::ddl::CreateTable;
use crate::pg::options::catalog::Table;
use crate::pg::storage::relation::Relation;

/// pg_partman's list of parents, if the user may read it.
const CONFIGURATION: &str = "
    SELECT class.oid
    FROM pg_catalog.pg_extension
    JOIN pg_catalog.pg_class AS class ON relnamespace OPERATOR(pg_catalog.=) extnamespace
    WHERE extname OPERATOR(pg_catalog.=) 'pg_partman' AND relname OPERATOR(pg_catalog.=) 'part_config'
      AND relkind OPERATOR(pg_catalog.=) 'r' AND pg_catalog.has_table_privilege(class.oid, 'SELECT')
      AND pg_catalog.has_schema_privilege(extnamespace, 'USAGE')";

/// For a table that is made like a parent that pg_partman manages: that parent or else its template, if it is AO.
pub fn model(statement: &CreateTable) -> Option<Table> {
    let parent = statement.like?.find().filter(Table::is_partitioned)?;
    let configuration: Oid = Spi::get_one(CONFIGURATION).ok()??;
    let template = with_table(configuration, |configuration| template_name(configuration, parent))??;
    let template = std::iter::once_with(|| Table::of_users().into_iter().find(|table| table.is_called(&template)));
    let is_model = |&table: &Table| inherited_method(table).is_some_and(|method| is_ao(&method));
    [parent].into_iter().chain(template.flatten()).find(is_model)
}

/// `None` if the list lacks the parent, and empty if the parent has no template.
///
/// Any user may install pg_partman and so own the list. Planning a query on it would run that user's functions, such as
/// those of an index expression, with the rights of whoever creates a table.
fn template_name(configuration: Relation, parent: Table) -> Option<Vec<u8>> {
    let columns = configuration.descriptor();
    let find = |name: &[u8]| (0..columns.columns()).find(|&column| columns.name(column) == name);
    let (columns, mut found) = ([find(b"parent_table")?, find(b"template_table")?], None);
    Snapshot::with_fresh(|snapshot| {
        configuration.scan_rows(snapshot, |slot| {
            let [name, template] = columns.map(|column| match slot.values().get(column) {
                Scalar::Bytes(text) => text.to_vec(),
                _ => Vec::new(),
            });
            if parent.is_called(&name) {
                found = Some(template);
            }
        });
    });
    found
}
