//! What the catalogs say about a target table, and making one.

use anyhow::{Context, Result, ensure};

use super::{Connection, Row, quote_identifier};
use crate::typed::DataType;
use crate::value::{Element, Kind};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub sql_type: String,
    pub kind: Kind,
    pub element: Option<Element>,
    /// A domain's constraints can refuse a value that is valid for its kind.
    pub is_domain: bool,
    pub is_generated: bool,
    pub has_default: bool,
    /// A `COLLATE` clause, or nothing.
    pub collation: String,
}

impl Column {
    pub fn text(name: String) -> Self {
        Self {
            name,
            sql_type: "text".to_owned(),
            kind: Kind::ANY_TEXT,
            element: None,
            is_domain: false,
            is_generated: false,
            has_default: false,
            collation: String::new(),
        }
    }
}

/// A column as a source describes it, or as a new table will have it.
#[derive(Clone, Debug)]
pub struct NewColumn {
    pub name: String,
    pub data_type: DataType,
}

pub struct Table {
    pub oid: String,
    /// Qualified and quoted, for SQL.
    pub name: String,
    /// As the server's messages spell it.
    pub bare_name: String,
    pub schema: String,
    pub columns: Vec<Column>,
    /// Whether rows that are committed here survive a crash together with a record of them.
    pub is_durable: bool,
    /// The OIDs of the tables that its foreign keys refer to.
    pub references: Vec<String>,
    /// The OID of the table or of one of its partitions, if that is append-optimized.
    pub ao_part: Option<u32>,
}

const TABLE: &str = "
    SELECT c.oid, format('%I.%I', n.nspname, c.relname), c.relname, quote_ident(n.nspname),
           c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND NOT EXISTS (
               SELECT FROM pg_partition_tree(c.oid) JOIN pg_class part ON part.oid = relid
               WHERE part.relkind = 'f' OR part.relpersistence <> 'p'),
           array_to_string(ARRAY(SELECT confrelid FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f'), ' '),
           has_any_column_privilege(c.oid, 'INSERT'),
           current_setting('TimeZone') IN ('UTC', 'Etc/UTC', 'GMT', 'Etc/GMT'),
           1.5::money::text LIKE '%1.5%',
           (SELECT min(part.oid) FROM pg_class part JOIN pg_am am ON am.oid = part.relam
            WHERE am.amname IN ('ao_row', 'ao_column') AND part.relkind = 'r'
              AND part.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1)";

/// A domain counts as the type at the bottom of its chain, also as an array's element.
const COLUMNS: &str = "
    SELECT a.attname, format_type(a.atttypid, a.atttypmod), t.typtype = 'd', a.attgenerated <> '',
           ' COLLATE ' || nullif(a.attcollation, 0)::regcollation,
           CASE WHEN base.typtype = 'e' THEN 'enum' WHEN base.typcategory = 'A' THEN 'array'
                WHEN base.typnamespace = 'pg_catalog'::regnamespace THEN base.typname END,
           greatest(a.atttypmod, t.typtypmod), a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL, e.oid,
           CASE WHEN item.typtype = 'e' THEN 'enum' WHEN item.typnamespace = 'pg_catalog'::regnamespace THEN item.typname END
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid,
         LATERAL (WITH RECURSIVE chain AS (
                      SELECT t.oid, t.typbasetype, t.typtype, t.typcategory, t.typnamespace, t.typname, t.typelem
                      UNION ALL
                      SELECT b.oid, b.typbasetype, b.typtype, b.typcategory, b.typnamespace, b.typname, b.typelem
                      FROM chain JOIN pg_type b ON b.oid = chain.typbasetype)
                  SELECT * FROM chain WHERE typbasetype = 0 LIMIT 1) base
         LEFT JOIN pg_type e ON e.oid = base.typelem AND e.typarray = base.oid
         LEFT JOIN LATERAL (WITH RECURSIVE chain (oid) AS (
                                SELECT e.oid UNION ALL SELECT typbasetype FROM chain JOIN pg_type USING (oid))
                            SELECT * FROM chain JOIN pg_type USING (oid) WHERE typbasetype = 0) item ON true
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

fn kind_of(type_name: &str, modifier: i32, session_is_utc: bool, money_has_point: bool) -> Kind {
    // Length and precision modifiers are stored with four added.
    let limit = (modifier >= 4).then(|| modifier - 4);
    match (type_name, limit) {
        ("bool", _) => Kind::Bool,
        ("int2", _) => Kind::Int16,
        ("int4", _) => Kind::Int32,
        ("int8", _) => Kind::Int64,
        ("float4", _) => Kind::Float32,
        ("float8", _) => Kind::Float64,
        ("numeric", None) => Kind::ANY_NUMERIC,
        // The precision is in the upper half, and the scale is the lowest 11 bits, signed.
        ("numeric", Some(limit)) => Kind::Numeric { max_integer_digits: (limit >> 16) - (limit << 21 >> 21) },
        ("money", _) if money_has_point => Kind::Money,
        ("varchar" | "bpchar", Some(limit)) => Kind::Text { max_characters: limit as usize },
        ("text" | "varchar" | "bpchar", _) => Kind::ANY_TEXT,
        ("date", _) => Kind::Date,
        ("time", _) => Kind::Time,
        ("timetz", _) => Kind::TimeTz,
        ("interval", _) => Kind::Interval,
        ("timestamp", _) => Kind::Timestamp,
        ("timestamptz", _) => Kind::TimestampTz { session_is_utc },
        ("uuid", _) => Kind::Uuid,
        ("bytea", _) => Kind::Bytea,
        ("enum", _) => Kind::Enum,
        ("json", _) => Kind::Json,
        ("jsonb", _) => Kind::Jsonb,
        ("array", _) => Kind::Array,
        _ => Kind::Other,
    }
}

pub fn require_method(connection: &mut Connection, method: &str) -> Result<()> {
    let exists = connection.query_one("SELECT EXISTS (SELECT FROM pg_am WHERE amname = $1)", &[&method])?;
    ensure!(
        exists.flag(0),
        "this database has no access method {method}: run CREATE EXTENSION pg_ao, or add --using heap"
    );
    Ok(())
}

impl Table {
    /// Looks up a name as SQL would, along the search path.
    pub fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let rows = connection.query(TABLE, &[&name]).with_context(|| format!("table {name}"))?;
        let Some(table) = rows.first() else { return Ok(None) };
        ensure!(table.flag(6), "permission denied: no right to insert into {}", table.text(1));
        let kind = |row: &Row, name| kind_of(row.text(name), row.number(6), table.flag(7), table.flag(8));
        let column = |row: &Row| Column {
            name: row.text(0).to_owned(),
            sql_type: row.text(1).to_owned(),
            is_domain: row.flag(2),
            is_generated: row.flag(3),
            collation: row.text(4).to_owned(),
            has_default: row.flag(7),
            kind: kind(row, 5),
            element: row.optional(8).map(|_| Element { kind: kind(row, 9), oid: row.number(8) }),
        };
        Ok(Some(Self {
            oid: table.text(0).to_owned(),
            name: table.text(1).to_owned(),
            bare_name: table.text(2).to_owned(),
            schema: table.text(3).to_owned(),
            columns: connection.query(COLUMNS, &[&table.text(0)])?.iter().map(column).collect(),
            is_durable: table.flag(4),
            references: table.text(5).split_whitespace().map(str::to_owned).collect(),
            ao_part: table.optional(9).map(|_| table.number(9)),
        }))
    }

    /// The qualified name that a table created under this name would have.
    pub fn full_name(connection: &mut Connection, name: &str) -> Result<String> {
        let sql = "SELECT concat_ws('.', quote_ident(coalesce(parts[cardinality(parts) - 1], current_schema())),
                                    quote_ident(parts[cardinality(parts)])) FROM parse_ident($1) parts";
        Ok(connection.query_one(sql, &[&name])?.text(0).to_owned())
    }

    /// Creates the table, and its schema if need be. Returns the statement.
    pub fn create(connection: &mut Connection, name: &str, columns: &[NewColumn], method: &str) -> Result<String> {
        require_method(connection, method)?;
        let parts =
            "SELECT quote_ident(part), to_regnamespace(quote_ident(part)) IS NULL FROM unnest(parse_ident($1)) part";
        let parts = connection.query(parts, &[&name])?;
        if let [schema, _] = parts.as_slice()
            && schema.flag(1)
        {
            connection.execute(&format!("CREATE SCHEMA {}", schema.text(0)))?;
        }
        let mut definitions = Vec::new();
        for NewColumn { name, data_type } in columns {
            let sql_type = data_type.to_string();
            // A type name can come from another server, and must be nothing more than that.
            let is_known = connection.query_one("SELECT to_regtype($1) IS NOT NULL", &[&sql_type])?;
            ensure!(is_known.flag(0), "column \"{name}\" has type {sql_type}, which this database lacks");
            definitions.push(format!("{} {sql_type}", quote_identifier(name)));
        }
        let name = parts.iter().map(|part| part.text(0)).collect::<Vec<_>>().join(".");
        let statement = format!("CREATE TABLE {name} ({}) USING {}", definitions.join(", "), quote_identifier(method));
        connection.query(&statement, &[])?;
        Ok(statement)
    }

    pub fn refers_to_itself(&self) -> bool {
        self.references.contains(&self.oid)
    }

    /// Whether the table is known to hold no row. That takes the right to read it.
    pub fn is_empty(&self, connection: &mut Connection) -> Result<bool> {
        let sql = format!("SELECT NOT EXISTS (SELECT FROM {})", self.name);
        Ok(connection.try_or_undo(|connection| connection.query_one(&sql, &[]))?.is_some_and(|row| row.flag(0)))
    }
}
