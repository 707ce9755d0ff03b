//! Statements that write many rows, beside DuckDB with its checkpoint.

use crate::duckdb::DuckDb;
use crate::lab::{AO_COLUMN, HEAP, Lab};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const RUNS: usize = 3;

const JOIN: &str = "SELECT l_orderkey, l_linenumber, l_quantity, l_extendedprice * (1 - l_discount) AS revenue, \
    l_shipdate, l_shipmode, o_custkey, o_orderdate, o_orderpriority FROM lineitem JOIN orders ON o_orderkey = l_orderkey";

/// A tenth of the rows, from all over the table.
const CHANGES: &str = "CREATE TABLE changes AS SELECT * FROM lineitem WHERE l_partkey % 10 = 0";
const SAME_ROW: &str = "written.l_orderkey = c.l_orderkey AND written.l_linenumber = c.l_linenumber";

/// Each with what makes the table `written` beforehand, and its target.
fn statements(file: &str) -> [(&'static str, String, String, f64); 6] {
    let copy = "CREATE TABLE written AS SELECT * FROM lineitem";
    let merge = format!(
        "MERGE INTO written USING changes c ON {SAME_ROW} WHEN MATCHED THEN UPDATE SET l_quantity = c.l_quantity + 1 \
         WHEN NOT MATCHED THEN INSERT (l_orderkey, l_linenumber) VALUES (c.l_orderkey, c.l_linenumber)"
    );
    let update = format!("UPDATE written SET l_quantity = c.l_quantity + 1 FROM changes c WHERE {SAME_ROW}");
    let empty = format!("CREATE TABLE written AS {JOIN} LIMIT 0");
    [
        ("CREATE TABLE AS over a join", "SELECT 1".into(), format!("CREATE TABLE written AS {JOIN}"), 0.6),
        ("INSERT SELECT over a join", empty, format!("INSERT INTO written {JOIN}"), 0.6),
        ("UPDATE FROM", copy.into(), update, 2.0),
        ("DELETE USING", copy.into(), format!("DELETE FROM written USING changes c WHERE {SAME_ROW}"), 2.0),
        ("MERGE", format!("{copy} WHERE l_partkey % 100 > 0"), merge, 2.0),
        (
            "COPY FROM a CSV file",
            format!("{copy} LIMIT 0"),
            format!("COPY written FROM '{file}' (FORMAT csv, HEADER)"),
            1.3,
        ),
    ]
}

/// The best time of `work`, each time on a table that `run` has just made.
fn best<S>(system: &mut S, run: impl Fn(&mut S, &str), setup: &str, work: impl Fn(&mut S)) -> f64 {
    let once = |_| {
        ["DROP TABLE IF EXISTS written", setup, "CHECKPOINT"].into_iter().for_each(|sql| run(system, sql));
        timing::time(|| work(system)).0
    };
    (0..RUNS).map(once).fold(f64::INFINITY, f64::min)
}

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Writes");
    let (dataset, mut rows) = (options.tpch(), Vec::new());
    let file = dataset.csv("lineitem", &lab.database);
    let mut duckdb = DuckDb::open_copy(dataset, &lab.database);
    duckdb.run(CHANGES);
    let mut sessions = [HEAP, AO_COLUMN].map(|layout| {
        ["lineitem", "orders"].into_iter().for_each(|table| _ = lab.load_table(dataset, table, layout));
        let mut session = lab.warm_session(layout, &["lineitem", "orders"]);
        session.run(&format!("{CHANGES}; ANALYZE changes"));
        (layout, session)
    });
    for (what, setup, sql, target) in statements(&file.display().to_string()) {
        let [heap, ours] = sessions.each_mut().map(|(layout, session)| {
            // The server may not be allowed to read the file.
            let work = |session: &mut ao_tests::Session| match sql.starts_with("COPY") {
                true => {
                    _ = session.copy_in(
                        "COPY written FROM STDIN CSV HEADER",
                        std::fs::File::open(&file).expect("it was just made"),
                    )
                }
                false => session.run(&sql),
            };
            let setup = if setup.starts_with("CREATE") { format!("{setup}; ANALYZE written") } else { setup.clone() };
            let time = best(session, |session, sql| session.run(sql), &setup, work);
            let digest = format!("SELECT count(*), sum(hashtext(written::text)) FROM written -- {what}");
            let outcome = session.try_rows(&digest);
            lab.check_answer(session, *layout, &digest, outcome);
            time
        });
        let with_checkpoint = format!("{sql}; CHECKPOINT");
        let theirs =
            best(&mut duckdb, |duckdb, sql| drop(duckdb.run(sql)), &setup, |duckdb| drop(duckdb.run(&with_checkpoint)));
        rows.push(row(what, [heap, ours, theirs, ours / theirs]));
        lab.report.target(&format!("{what} ÷ DuckDB"), ours / theirs, AtMost(target));
    }
    sessions.iter_mut().for_each(|(_, session)| session.run("DROP TABLE written, changes"));
    lab.report.table(&["ms", "heap", "ao_column", "DuckDB", "ao_column ÷ DuckDB"], &rows);
}
