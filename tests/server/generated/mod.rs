//! Seeded random queries over nasty data, on both access methods and on heap.
//!
//! `QUERIES` sets how many, and `SEED` the first one's number. A query's number decides both it and its data.

mod choices;
mod data;
mod expressions;
mod grammar;
mod queries;
mod sources;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use ao_tests::{
    Database, FORCE_PARALLEL, METHODS, Outcome, Server, Session, SqlError, difference, forgive_rounding,
    number_from_env, quick_or_soak, release_directory,
};

use choices::Choices;
use queries::Query;

const QUERIES_PER_DATABASE: u64 = 1000;
const MOST_FAILURES: usize = 5;
const ICU_DATABASE: &str = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US' LOCALE 'C.UTF-8'";

#[test]
fn generated_queries_answer_as_heap_does() {
    let first = number_from_env("SEED", 0);
    let end = first + number_from_env("QUERIES", quick_or_soak(2000, 300_000));
    let server = Server::start(&["autovacuum = off", "statement_timeout = '2min'", "ao.min_chunk_size = 8kB"]);
    let mut tally = Tally::default();
    for world in first / QUERIES_PER_DATABASE..end.div_ceil(QUERIES_PER_DATABASE) {
        let numbers = first.max(world * QUERIES_PER_DATABASE)..end.min((world + 1) * QUERIES_PER_DATABASE);
        let database = build_database(&server, world);
        run_queries(&database, numbers, &mut tally);
        if tally.failures >= MOST_FAILURES {
            break;
        }
        server.session("postgres").run(&format!("DROP DATABASE {} WITH (FORCE)", database.name()));
    }

    let share = |count: usize| 100.0 * count as f64 / tally.queries as f64;
    println!("{} queries, of which {:.1}% raised an error on heap", tally.queries, share(tally.errors));
    tally.nodes.iter().for_each(|(node, &count)| println!("{:5.1}% used {node}", share(count)));
    println!("{:5.1}% ran vectorized", share(tally.vectorized));
    assert_eq!(tally.failures, 0, "some answers differ from heap's");
    assert!(tally.queries < 100 || share(tally.vectorized) > 80.0, "too few queries ran vectorized");
}

#[derive(Default)]
struct Tally {
    queries: usize,
    errors: usize,
    failures: usize,
    vectorized: usize,
    nodes: BTreeMap<String, usize>,
}

impl Tally {
    fn count_plan(&mut self, session: &mut Session, query: &Query) {
        // A query can fail while it is planned.
        let Ok(plan) = session.try_explain(&query.sql) else { return };
        let mut names: Vec<String> = plan.nodes().iter().map(|node| node.name().to_owned()).collect();
        names.retain(|name| name.starts_with("Ao") || name.starts_with("Gather"));
        names.sort();
        names.dedup();
        self.vectorized += usize::from(names.iter().any(|name| name.starts_with("Ao")));
        names.into_iter().for_each(|name| *self.nodes.entry(name).or_default() += 1);
    }
}

fn build_database(server: &Server, world: u64) -> Database<'_> {
    let database = server.database_with(if world % 2 == 1 { ICU_DATABASE } else { "" });
    database.psql(&format!("CREATE EXTENSION pg_ao; {};", data::PREAMBLE));
    let mut twins = database.twins();
    for (statement, is_for_ao) in data::build(&mut Choices::random(world)) {
        if is_for_ao {
            twins.ao().iter_mut().for_each(|session| session.run(&statement));
        } else {
            twins.run(&statement);
        }
    }
    database
}

fn connect(database: &Database) -> [Session; 3] {
    ao_tests::wait_until("the server takes connections", || database.server().try_session("postgres").is_ok());
    METHODS.map(|method| {
        let mut session = database.session_using(method);
        session.run(FORCE_PARALLEL);
        session
    })
}

fn run_queries(database: &Database, numbers: Range<u64>, tally: &mut Tally) {
    let mut sessions = connect(database);
    for number in numbers {
        let (query, choices) = Query::generate(Choices::random(number));
        let (heap, fault) = check(&mut sessions, &query);
        tally.queries += 1;
        tally.errors += usize::from(heap.is_err());
        let Some(fault) = fault else {
            tally.count_plan(&mut sessions[2], &query);
            continue;
        };

        let is_connected = sessions.iter_mut().all(|session| session.try_rows("").is_ok());
        let (query, fault) = if is_connected { shrink(&mut sessions, query, fault, choices) } else { (query, fault) };
        println!("SEED={number} QUERIES=1\n{}\n{fault}\n", describe(&query));
        save_script(number, &query);
        tally.failures += 1;
        if tally.failures >= MOST_FAILURES {
            return;
        }
        sessions = connect(database);
    }
}

/// Leaves a script for psql that builds the tables on `ao_column` and runs the query.
fn save_script(number: u64, query: &Query) {
    let tables = data::build(&mut Choices::random(number / QUERIES_PER_DATABASE));
    let tables: Vec<String> = tables.into_iter().map(|(statement, _)| statement).collect();
    let script = [data::PREAMBLE, "SET default_table_access_method = ao_column", &tables.join(";\n"), FORCE_PARALLEL];
    let path = release_directory().with_file_name(format!("query-{number}.sql"));
    fs::write(&path, format!("{};\n{};\n{};\n", script.join(";\n"), query.settings(false), query.sql)).unwrap();
    println!("It can be repeated with {}\n", path.display());
}

fn describe(query: &Query) -> String {
    format!("SET timezone = '{}'; {};\n{};", query.time_zone, query.plan_settings.join("; "), query.sql)
}

fn shrink(sessions: &mut [Session; 3], query: Query, fault: String, choices: Choices) -> (Query, String) {
    let mut smallest = (query, fault);
    choices.shrink(|choices| {
        let (query, _) = Query::generate(choices);
        let is_smaller = describe(&query).len() < describe(&smallest.0).len();
        let Some((_, Some(fault))) = is_smaller.then(|| check(sessions, &query)) else { return false };
        // A lost connection is another fault, and would seem to go on whatever the query.
        let is_connected = sessions.iter_mut().all(|session| session.try_rows("").is_ok());
        is_connected.then(|| smallest = (query, fault)).is_some()
    });
    smallest
}

/// Heap's outcome, and how another method's differs from it.
fn check([heap, ao @ ..]: &mut [Session; 3], query: &Query) -> (Outcome, Option<String>) {
    let run = |session: &mut Session, for_heap: bool| {
        session.try_rows(&query.settings(for_heap))?;
        let mut rows = session.try_rows(&query.sql)?;
        if !query.is_ordered {
            rows.sort();
        }
        Ok(rows)
    };
    let expected: Outcome = run(heap, true);
    if let Err(error) = &expected
        && (query.ways_to_fail == 0 || !is_about_data(error))
    {
        let fault = format!("the generator did not mean this to fail on heap: {error}");
        return (expected, Some(fault));
    }
    let fault = METHODS[1..].iter().zip(ao).rev().find_map(|(method, session)| {
        let mut actual = run(session, false);
        match (&expected, &mut actual) {
            (Ok(expected), Ok(rows)) if query.has_inexact_output && expected.len() == rows.len() => {
                let last_column = rows.first().map_or(0, |row| row.len() - 1);
                forgive_rounding(expected, rows, &[last_column]);
            }
            (Err(_), Ok(_)) if query.may_avoid_failure && query.ways_to_fail > 0 => return None,
            (Err(_), Err(error)) if query.ways_to_fail > 1 && is_about_data(error) => return None,
            // A plan that makes its groups in order can stop before the one that fails; a plan that hashes cannot.
            (Ok(_), Err(error)) if query.ways_to_fail > 0 && is_about_data(error) => {
                let unlimited = query
                    .sql
                    .rsplit_once(" LIMIT ")
                    .filter(|(rest, _)| rest.contains(" GROUP BY ") || rest.contains("DISTINCT"));
                if unlimited.is_some_and(|(sql, _)| heap.try_rows(sql).is_err_and(|error| is_about_data(&error))) {
                    return None;
                }
            }
            _ => {}
        }
        difference(&expected, &actual).map(|how| format!("{method} differs from heap {how}"))
    });
    (expected, fault)
}

/// Casting NaN or infinity to an integer counts as an unsupported feature.
fn is_about_data(error: &SqlError) -> bool {
    error.code.starts_with("22") || error.message.starts_with("cannot convert")
}
