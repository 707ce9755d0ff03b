//! Each entry against PostgreSQL's own function: its results, its errors, and the properties that it claims.

pub mod catalog;
mod samples;

use ao_tests::{Database, Session, difference, forgive_rounding, quick_or_soak};
use ao_vector::accumulate::{self, Growth};
use ao_vector::catalog::{Patterns, Type, matches};
use ao_vector::functions::{self, Builtin, Failure};
use catalog::{AGGREGATES, DECLARED, FUNCTIONS};
use samples::{column, samples};

/// Makes `heap` and `ao`, with the same rows.
fn with_samples(rows: usize, has_edges: bool, test: impl FnOnce(&mut Session)) {
    let database = Database::create();
    let mut session = database.session();
    session.run(&format!(
        "SET TimeZone = 'America/New_York'; SET max_parallel_workers_per_gather = 0; SET check_function_bodies = off;
         CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad', 'glum');
         CREATE TABLE heap USING heap AS {}; CREATE TABLE ao USING ao_column AS TABLE heap",
        samples::rows(rows, has_edges)
    ));
    test(&mut session);
}

/// A call on the columns of the row `r`.
struct Call {
    sql: String,
    columns: usize,
    failure: Failure,
}

/// A call for each typical value of the fixed arguments. `only` is the one argument to take from a column.
fn calls(function: &Builtin, only: Option<usize>) -> Vec<Call> {
    let (types, fixed) = (&function.signature.arguments, function.entry.fixed);
    let variants = fixed.iter().map(|(_, values)| values.split('|').count()).max().unwrap_or(1);
    let call = |variant: usize| {
        let constant = |position: usize| match fixed.iter().find(|fixed| fixed.0 == position) {
            Some((_, values)) => values.split('|').cycle().nth(variant),
            None => samples(types[position]).0.split('|').nth(1).filter(|_| only.is_some_and(|only| only != position)),
        };
        let argument = |position: usize| match constant(position) {
            Some(value) => catalog::literal(value, types[position]),
            None => format!("r.{}", column(types[position], position)),
        };
        Call {
            sql: catalog::call(&function.signature, &(0..types.len()).map(argument).collect::<Vec<_>>()),
            columns: (0..types.len()).filter(|&position| constant(position).is_none()).count(),
            failure: function.entry.failure(|| constant(1).map(Vec::from)),
        }
    };
    (0..variants).map(call).collect()
}

/// For each row of `heap` that PostgreSQL has a result for, its id. `ao` must raise the same error for each other row.
fn rows_with_results(session: &mut Session, call: &Call) -> String {
    let sql = &call.sql;
    let found = session.rows(&format!(
        "CREATE OR REPLACE FUNCTION attempt(OUT passed int[], OUT failed int) LANGUAGE plpgsql AS $body$
         DECLARE r record; wanted int; expected text; is_null bool;
         BEGIN
             passed := '{{}}'; failed := 0;
             FOR r IN TABLE heap LOOP
                 BEGIN
                     is_null := {sql} IS NULL; passed := passed || r.id;
                 EXCEPTION WHEN OTHERS THEN
                     wanted := r.id; expected := SQLERRM; failed := failed + 1;
                     BEGIN
                         PERFORM {} FROM ao WHERE id = wanted;
                         RAISE 'no error';
                     EXCEPTION WHEN OTHERS THEN
                         ASSERT SQLERRM = expected, format('row %s: %s, and not %s', wanted, SQLERRM, expected);
                     END;
                 END;
             END LOOP;
         END $body$;
         SELECT * FROM attempt()",
        sql.replace("(r.", "(ao.").replace(" r.", " ao.")
    ));
    assert!(call.failure == Failure::OnSomeValues || found[0][1].as_deref() == Some("0"), "{sql} can fail");
    found[0][0].clone().unwrap()
}

/// Whether the kernel gives the result for one of the first rows that have one.
fn runs_for_some_row(session: &mut Session, sql: &str, passed: &str) -> bool {
    let ids =
        format!("SELECT id FROM heap r WHERE CASE WHEN id = ANY ('{passed}') THEN {sql} IS NOT NULL END LIMIT 12");
    session.lines(&ids).iter().any(|id| {
        let scan = session.explain_analyze(&format!("SELECT {sql} FROM ao r WHERE id = {id}")).node("AoScan");
        scan["Row by Row"].is_null() && scan["Row-by-Row Evaluations"].is_null()
    })
}

/// `#` in the query stands for the table.
fn compare(session: &mut Session, query: &str) {
    let on = |table| query.replace("FROM #", &format!("FROM {table} r"));
    let (expected, mut actual) = (session.try_rows(&on("heap")), session.try_rows(&on("ao")));
    if let (Ok(expected), Ok(actual), true) = (&expected, &mut actual, query.contains("GROUP BY")) {
        forgive_rounding(expected, actual, &session.float_columns(&on("heap")));
    }
    if let Some(difference) = difference(&expected, &actual) {
        panic!("{query}\ndiffers from heap: {difference}");
    }
}

#[test]
fn entries_name_functions_that_are_declared_as_they_assume() {
    let of_functions = functions::ENTRIES.iter().copied().flatten().map(|entry| entry.patterns);
    let of_aggregates = accumulate::ENTRIES.iter().copied().flatten().map(|entry| entry.patterns);
    let signatures: Vec<_> = DECLARED.iter().map(|declared| declared.signature.to_string()).collect();
    let is_newest = ao_tests::Server::shared().installation().major() >= 18;
    for pattern in of_functions.chain(of_aggregates).flat_map(Patterns::iter) {
        assert!(
            !is_newest || signatures.iter().any(|signature| matches(pattern, signature)),
            "{pattern} names nothing"
        );
    }
    for declared in DECLARED.iter() {
        let Some(Builtin { entry, signature }) = Builtin::find(declared.signature.clone()) else { continue };
        assert!(!declared.is_volatile && (declared.is_strict == entry.is_strict || !entry.has_kernel()), "{signature}");
    }
}

#[test]
fn kernels_take_everyday_values_and_keep_the_order_that_they_claim() {
    const ROWS: usize = 64;
    with_samples(ROWS, false, |session| {
        for function in FUNCTIONS.iter() {
            let (signature, mut has_run) = (&function.signature, false);
            let free =
                (0..signature.arguments.len()).filter(|&at| function.entry.fixed.iter().all(|fixed| fixed.0 != at));
            let alone = free.clone().filter(|_| free.clone().count() > 1).map(Some);
            for call in [None].into_iter().chain(alone).flat_map(|only| calls(function, only)) {
                let (sql, passed) = (&call.sql, rows_with_results(session, &call));
                let query = format!("SELECT {sql} FROM # WHERE id = ANY ('{passed}')");
                compare(session, &query);
                has_run = has_run || runs_for_some_row(session, sql, &passed);
                // A function that wrongly claims to keep order makes the scan skip the block for one of its results.
                if call.columns == 1 && passed.split(',').count() == ROWS && signature.result != Type::Bool {
                    let results = format!("SELECT DISTINCT {sql} AS v FROM heap r ORDER BY 1");
                    compare(session, &format!("SELECT (SELECT count(*) FROM # WHERE {sql} = v) FROM ({results}) s"));
                }
            }
            let is_unranked = matches("{oid|char|enum_|pg_lsn_|text_|bpchar}{lt|le|gt|ge}", &signature.name);
            assert!(has_run || is_unranked, "the kernel of {signature} never ran");
        }
    });
}

#[test]
fn kernels_give_postgresqls_results_and_errors_at_the_edges() {
    with_samples(96, true, |session| {
        for call in FUNCTIONS.iter().flat_map(|function| calls(function, None)) {
            // Each row is a batch of its own, so that no other makes the kernel decline it.
            let (sql, passed) = (&call.sql, rows_with_results(session, &call));
            compare(session, &format!("SELECT k, (SELECT {sql} FROM # WHERE id = k) FROM unnest('{passed}'::int[]) k"));
        }
    });
}

#[test]
fn logarithms_and_powers_have_postgresqls_digits() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!(
        "CREATE TABLE t AS
         SELECT i, round((hashint4(i) & 2147483647) * 10.0 ^ (-(i % 13)), i % 11) + 0.001 AS x,
                round(1 + hashint4(i + 1) / 1.7e10 / 10.0 ^ (i % 4), 3 + i % 7) AS near,
                round(hashint4(-i) / 2e8, i % 4) AS y
         FROM generate_series(1, {}) i",
        quick_or_soak(5000, 500_000)
    ));
    twins.run("SELECT i, ln(x), ln(near), log(x), log(x + 1, near), exp(y), exp(y / 7), x ^ 0.5, x ^ y, near ^ y, y ^ 3 FROM t");
}

#[test]
fn aggregates_give_postgresqls_results() {
    for has_edges in [false, true] {
        with_samples(96, has_edges, |session| {
            for accumulate::Builtin { signature, entry } in AGGREGATES.iter() {
                let arguments: Vec<_> =
                    signature.arguments.iter().enumerate().map(|(at, &of)| column(of, at)).collect();
                let call = catalog::call(signature, &arguments).replace("()", "(*)");
                // Any of several equal values will do.
                let call = if signature.result == Type::Bpchar { format!("{call}::text") } else { call };
                let query = format!("SELECT {call} FROM # GROUP BY id / 3 ORDER BY id / 3");
                compare(session, &query);
                let on_ao = query.replace('#', "ao");
                assert!(session.explain(&on_ao).node("AoAggregate")["Aggregates Row by Row"].is_null(), "{signature}");
                assert!(entry.growth == Growth::Any || session.try_rows(&on_ao).is_ok(), "{signature} can fail");
                let of_none = session.rows(&format!("SELECT {call} FROM heap WHERE false")).remove(0).remove(0);
                assert_eq!(of_none.as_deref(), (entry.growth == Growth::Count).then_some("0"), "{signature}");
            }
        });
    }
}
