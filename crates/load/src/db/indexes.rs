//! Dropping a table's indexes, with the statements that bring them back as they were.

use anyhow::Result;

use super::{Connection, Row, Table};

/// SQL that restores a part of an index. Rebuilds of one stage can run at once, after those of the stage before.
#[derive(Clone)]
pub struct Rebuild {
    pub index: String,
    pub stage: u32,
    pub sql: String,
}

/// The stage that builds the indexes. Later ones only change the catalogs, under locks that exclude each other.
pub const BUILD_STAGE: u32 = 0;

impl Rebuild {
    pub(super) fn from_row(row: &Row) -> Self {
        Self { index: row.text(0).to_owned(), stage: row.number(1), sql: row.text(2).to_owned() }
    }
}

/// The indexes of the table and its partitions that are no part of another index, with the statement that drops each
/// and any reason to keep it. `$2` says whether unique and exclusion indexes may go.
const CANDIDATES: &str = "
    SELECT i.indexrelid, i.indexrelid::regclass,
           CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', i.indexrelid::regclass)
                ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', i.indrelid::regclass, c.conname) END,
           CASE WHEN (i.indisunique OR i.indisexclusion) AND NOT $2
                THEN 'a duplicate would keep it from coming back (--drop-indexes=all drops it)'
                WHEN NOT i.indisvalid THEN 'it is not valid'
                WHEN EXISTS (SELECT FROM pg_depend
                             WHERE deptype = 'n' AND (refclassid, refobjid) IN (('pg_class'::regclass, i.indexrelid),
                                                                                ('pg_constraint'::regclass, c.oid)))
                THEN 'a foreign key or a view depends on it' END
    FROM pg_index i
    LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid AND c.contype IN ('p', 'u', 'x')
    WHERE (i.indrelid = $1 OR i.indrelid IN (SELECT relid FROM pg_partition_tree($1)))
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid)
    ORDER BY 1";

/// The statements that restore an index and its partitions. A constraint takes over a finished index where the server
/// allows that, so that the build itself needs no lock that would exclude other builds.
const REBUILDS: &str = "
    SELECT i.indexrelid::regclass, stage, sql
    FROM pg_index i
    JOIN pg_class x ON x.oid = i.indexrelid
    LEFT JOIN pg_tablespace s ON s.oid = x.reltablespace
    LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid AND c.contype IN ('p', 'u', 'x')
    LEFT JOIN pg_inherits up ON up.inhrelid = i.indexrelid,
    LATERAL (SELECT format('SET LOCAL default_tablespace = %L; ', coalesce(s.spcname, '')) AS place,
                    format('ALTER TABLE ONLY %s ', i.indrelid::regclass) AS alter_table,
                    c.contype = 'x' OR (c.oid IS NOT NULL AND x.relkind = 'I') AS built_by_constraint) part,
    LATERAL (VALUES
        (0, CASE WHEN built_by_constraint IS NOT TRUE THEN place || pg_get_indexdef(i.indexrelid) END),
        (1, CASE WHEN built_by_constraint
                 THEN place || alter_table || format('ADD CONSTRAINT %I %s', c.conname, pg_get_constraintdef(c.oid))
                 WHEN c.oid IS NOT NULL
                 THEN alter_table || format('ADD CONSTRAINT %I %s USING INDEX %I', c.conname,
                                            CASE c.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, x.relname)
                      || CASE WHEN c.condeferred THEN ' DEFERRABLE INITIALLY DEFERRED'
                              WHEN c.condeferrable THEN ' DEFERRABLE' ELSE '' END END),
        (2, 'ALTER INDEX ' || up.inhparent::regclass || ' ATTACH PARTITION ' || i.indexrelid::regclass),
        (3, CASE WHEN i.indisclustered THEN alter_table || format('CLUSTER ON %I', x.relname) END),
        (3, CASE WHEN i.indisreplident THEN alter_table || format('REPLICA IDENTITY USING INDEX %I', x.relname) END),
        (3, (SELECT string_agg(format('ALTER INDEX %s ALTER %s SET STATISTICS %s',
                                      i.indexrelid::regclass, attnum, attstattarget), '; ')
             FROM pg_attribute WHERE attrelid = i.indexrelid AND attstattarget >= 0)),
        (3, 'COMMENT ON INDEX ' || i.indexrelid::regclass || ' IS ' || quote_literal(obj_description(x.oid, 'pg_class'))),
        (3, format('COMMENT ON CONSTRAINT %s ON %s IS ', quote_ident(c.conname), i.indrelid::regclass)
            || quote_literal(obj_description(c.oid, 'pg_constraint')))) step (stage, sql)
    WHERE (i.indexrelid = $1 OR i.indexrelid IN (SELECT relid FROM pg_partition_tree($1))) AND sql IS NOT NULL";

/// Drops the indexes within the current transaction. Calls `kept` with each one that stays, and why.
pub fn drop_indexes(
    connection: &mut Connection,
    table: &Table,
    unique_too: bool,
    mut kept: impl FnMut(&str, &str),
) -> Result<Vec<Rebuild>> {
    // With no search path the definitions name everything in full, and so mean the same to a later run.
    let search_path = connection.query_one("SHOW search_path", &[])?;
    connection.execute(&format!("LOCK TABLE {}; SET LOCAL search_path = ''", table.name))?;
    let mut rebuilds = Vec::new();
    for index in connection.query(CANDIDATES, &[&table.oid, &unique_too.to_string()])? {
        if let Some(reason) = index.optional(3) {
            kept(index.text(1), reason);
            continue;
        }
        rebuilds.extend(connection.query(REBUILDS, &[&index.text(0)])?.iter().map(Rebuild::from_row));
        connection.execute(index.text(2))?;
    }
    connection.query("SELECT set_config('search_path', $1, true)", &[&search_path.text(0)])?;
    rebuilds.sort_by_key(|rebuild| rebuild.stage);
    Ok(rebuilds)
}
