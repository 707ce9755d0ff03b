-- The screens of table $1: for each its SQLSTATE, test, query, reason, the positions of its columns, and its reference.
WITH target AS (
    SELECT c.oid, c.relname, c.relkind FROM pg_class c
    WHERE c.oid = $1 AND c.relkind IN ('r', 'p')
      -- A trigger that runs before the insert may change the row or drop it.
      AND NOT EXISTS (SELECT FROM pg_trigger
                      WHERE (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))
                        AND tgtype & 7 = 7 AND tgenabled <> 'D')),
readable AS (
    SELECT oid, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || oid::regclass AS source FROM pg_class
    WHERE (oid = $1 OR oid IN (SELECT confrelid FROM pg_constraint WHERE conrelid = $1))
      AND has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)),
unique_key AS (
    SELECT x.relname, source, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate,
           ARRAY(SELECT unnest(indkey[:indnkeyatts - 1]) UNION
                 SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid
                                                     AND refobjid = indrelid AND refobjsubid > 0) AS numbers,
           key.*
    FROM pg_index JOIN target ON target.oid = indrelid JOIN pg_class x ON x.oid = indexrelid
    LEFT JOIN readable ON readable.oid = indrelid,
    LATERAL (SELECT string_agg(format('(%s) AS pg_aoload_key%s', term, n), ', ') AS terms,
                    string_agg('pg_aoload_key' || n, ', ') AS keys,
                    string_agg(format('(%s) = pg_aoload_key%s', term, n), ' AND ') AS equal,
                    bool_and(opcdefault) AS is_plain
             FROM generate_series(1, indnkeyatts) n JOIN pg_opclass o ON o.oid = indclass[n - 1],
                  pg_get_indexdef(indexrelid, n, false) term) key
    WHERE indisunique AND indisvalid AND is_plain),
screen (code, test, numbers, query, reason, reference) AS (
    SELECT '23502', 'bad', ARRAY[attnum]::int[],
           format('SELECT pg_aoload_row FROM pg_aoload_rows WHERE %I IS NOT DISTINCT FROM NULL', attname),
           format('null value in column "%s" of relation "%s" violates not-null constraint', attname, relname), NULL::text[]
    FROM pg_attribute JOIN target ON target.oid = attrelid WHERE attnotnull AND attnum > 0
  UNION ALL
    SELECT '23514', 'bad', conkey::int[],
           format('SELECT pg_aoload_row FROM pg_aoload_rows WHERE (%s) IS FALSE', pg_get_expr(conbin, conrelid)),
           format('new row for relation "%s" violates check constraint "%s"', relname, conname), NULL
    FROM pg_constraint c JOIN target ON target.oid = conrelid
    WHERE contype = 'c' AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
  UNION ALL
    SELECT '23514', 'bad', ARRAY(SELECT unnest(partattrs)::int FROM pg_partitioned_table WHERE partrelid = $1),
           format('SELECT pg_aoload_row FROM pg_aoload_rows WHERE (%s) IS NOT TRUE', bounds),
           format('no partition of relation "%s" found for row', relname), NULL
    FROM target, LATERAL (SELECT string_agg(coalesce(pg_get_partition_constraintdef(inhrelid), 'true'), ' OR ')
                          FROM pg_inherits WHERE inhparent = $1) partitions (bounds)
    WHERE relkind = 'p' AND bounds IS NOT NULL
  UNION ALL
    SELECT '23503', CASE WHEN confrelid = conrelid THEN 'orphans' ELSE 'bad' END,
           (conkey || CASE WHEN confrelid = conrelid THEN confkey END)::int[],
           format('SELECT pg_aoload_row, concat_ws('', '', %1$s) FROM pg_aoload_rows r
                   WHERE (%1$s) IS NOT NULL AND NOT EXISTS (SELECT FROM %2$s p WHERE %3$s)', keys, source, equal)
           || CASE WHEN confrelid = conrelid THEN format(' AND NOT EXISTS (SELECT FROM pg_aoload_rows p WHERE %s)', equal)
                   ELSE '' END,
           format('insert or update on table "%s" violates foreign key constraint "%s"', relname, conname),
           ARRAY[own_names, other_names, link]
    FROM pg_constraint c JOIN target ON target.oid = conrelid JOIN readable ON readable.oid = confrelid,
    LATERAL (SELECT string_agg(format('r.%I', own.attname), ', ') AS keys,
                    string_agg('p.' || comparison, ' AND ') AS equal, string_agg('gone.' || comparison, ' AND ') AS link,
                    string_agg(quote_ident(own.attname), ', ') AS own_names,
                    string_agg(quote_ident(other.attname), ', ') AS other_names,
                    bool_and(l.collisdeterministic IS NOT FALSE) AS is_plain
             FROM unnest(conkey, confkey, conpfeqop) k (own_number, other_number, operator)
             JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, own_number)
             JOIN pg_attribute other ON (other.attrelid, other.attnum) = (confrelid, other_number)
             JOIN pg_operator o ON o.oid = operator LEFT JOIN pg_collation l ON l.oid = other.attcollation,
             format('%I OPERATOR(%s.%s) r.%I', other.attname, oprnamespace::regnamespace, oprname, own.attname) comparison) key
    WHERE contype = 'f' AND is_plain AND to_jsonb(c) ->> 'conperiod' IS DISTINCT FROM 'true'
      AND EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = c.oid AND tgrelid = conrelid AND tgenabled = 'O')
      -- Within one tree of partitions, the batch itself may bring the key.
      AND (confrelid = conrelid OR (pg_partition_root(confrelid) = pg_partition_root(conrelid)) IS NOT TRUE)
      -- A trigger may add the missing key before it is checked.
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = conrelid AND NOT tgisinternal AND tgtype & 4 = 4)
  UNION ALL
    SELECT '23505', test, array_remove(numbers::int[], 0), query,
           format('duplicate key value violates unique constraint "%s"', relname), NULL
    FROM unique_key,
    format('(SELECT pg_aoload_row, %s FROM pg_aoload_rows WHERE %s) r', terms, predicate) keyed,
    LATERAL (VALUES
        ('bad', format('SELECT pg_aoload_row, concat_ws('', '', %s) FROM %s WHERE EXISTS (SELECT FROM ', keys, keyed)
                || source || format(' WHERE %s AND %s)', predicate, equal)),
        ('repeats', format('SELECT pg_aoload_row, concat_ws('', '', %1$s), first
                            FROM (SELECT *, min(pg_aoload_row) OVER w AS first, count(*) OVER w AS rows FROM %2$s
                                  WHERE (%1$s) IS NOT NULL WINDOW w AS (PARTITION BY %1$s)) r
                            WHERE rows > 1', keys, keyed))) tests (test, query))
SELECT code, test, query, reason,
       (SELECT string_agg(DISTINCT position::text, ' ')
        FROM unnest(numbers) number,
             LATERAL (SELECT count(*) FROM pg_attribute
                      WHERE attrelid = $1 AND attnum BETWEEN 1 AND number - 1 AND NOT attisdropped) p (position)),
       reference[1], reference[2], reference[3]
FROM screen
WHERE query IS NOT NULL AND 0 < ALL (numbers) AND cardinality(numbers) > 0
  AND NOT EXISTS (SELECT FROM pg_attribute JOIN pg_collation l ON l.oid = attcollation
                  WHERE attrelid = $1 AND attnum = ANY (numbers) AND NOT collisdeterministic)
