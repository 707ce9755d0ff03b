//! Seeded random cases over nasty data, on both access methods and on heap.
//!
//! `QUERIES` sets how many, and `SEED` the first one's number. A case's number decides both it and its data.
//! The run ends after `FAILURES` of them have failed, and tries `SHRINKS` smaller forms of each.
//! `MATCHING` leaves out the cases whose SQL lacks any of its texts, which semicolons separate.

mod case;
mod changes;
mod choices;
mod connections;
mod cursors;
mod data;
mod entries;
mod expressions;
mod grammar;
mod oracle;
mod queries;
mod set_operations;
mod sources;
mod subqueries;
mod tripwires;
mod wide_values;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::{env, fs};

use ao_tests::{Database, METHODS, Plan, Server, number_from_env, quick_or_soak, release_directory};

use case::Case;
use choices::Choices;
use connections::{Connections, ROLE, session_settings};
use oracle::{Fault, judge};

const QUERIES_PER_DATABASE: u64 = 1000;
/// Planning a query again takes time, so the nodes are counted for only one in this many.
const PLAN_SAMPLING: u64 = 4;
const EXPECTED_NODES: &[&str] =
    &["AoAggregate", "AoHashJoin", "AoLookup", "AoMemo", "AoScan", "AoSort", "AoWindow", "Gather", "WindowAgg"];
/// A short run may not meet these.
const RARE_NODES: &[&str] = &["AoCte", "AoTopPerGroup", "AoUnnest", "AoUnpivot", "AoWrite"];
const ICU_DATABASE: &str = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US' LOCALE 'C.UTF-8'";

#[test]
fn generated_queries_answer_as_heap_does() {
    let first = number_from_env("SEED", 0);
    let end = first + number_from_env("QUERIES", quick_or_soak(2000, 300_000));
    // Shared buffers count as a backend's memory once it has touched them.
    let server = Server::start(&[
        "autovacuum = off",
        "statement_timeout = '2min'",
        "ao.min_chunk_size = 8kB",
        "shared_buffers = 48MB",
    ]);
    server.session("postgres").run(&create_role());
    let mut tally = Tally::default();
    for world in first / QUERIES_PER_DATABASE..end.div_ceil(QUERIES_PER_DATABASE) {
        let numbers = first.max(world * QUERIES_PER_DATABASE)..end.min((world + 1) * QUERIES_PER_DATABASE);
        let database = build_database(&server, world);
        run_cases(&database, numbers, &mut tally);
        if tally.has_failed_enough() {
            break;
        }
        server.session("postgres").run(&format!("DROP DATABASE {} WITH (FORCE)", database.name()));
    }

    let Tally { cases, errors, unanswered, failures, needed_other_plan, plans, vectorized, nodes } = tally;
    println!("{cases} cases: {errors} raised an error on heap, {needed_other_plan} needed another of heap's plans");
    println!("{unanswered} had no answer on heap");
    let share = |count: u64| 100.0 * count as f64 / plans.max(1) as f64;
    nodes.iter().for_each(|(node, &count)| println!("{:5.1}% used {node}", share(count)));
    println!("{:5.1}% ran vectorized", share(vectorized));
    assert_eq!(failures, 0, "some answers differ from heap's");
    assert!(unanswered <= 1 + cases / 200, "too many cases have no answer on heap");
    if plans >= 100 && env::var("MATCHING").is_err() {
        assert!(share(vectorized) > 70.0, "too few queries ran vectorized");
        let rare = if plans >= 2000 { RARE_NODES } else { &[] };
        let missing: Vec<_> = EXPECTED_NODES.iter().chain(rare).filter(|&&node| !nodes.contains_key(node)).collect();
        assert!(missing.is_empty(), "no query used {missing:?}");
    }
}

#[derive(Default)]
struct Tally {
    cases: u64,
    errors: u64,
    unanswered: u64,
    failures: u64,
    needed_other_plan: u64,
    plans: u64,
    vectorized: u64,
    nodes: BTreeMap<String, u64>,
}

impl Tally {
    fn has_failed_enough(&self) -> bool {
        self.failures >= number_from_env("FAILURES", 5)
    }

    fn count_plan(&mut self, plan: &Plan) {
        let mut names: BTreeSet<String> = plan.nodes().iter().map(|node| node.name().to_owned()).collect();
        names.retain(|name| name.starts_with("Ao") || name.starts_with("Gather") || name == "WindowAgg");
        self.plans += 1;
        self.vectorized += u64::from(names.iter().any(|name| name.starts_with("Ao")));
        names.into_iter().for_each(|name| *self.nodes.entry(name).or_default() += 1);
    }
}

fn create_role() -> String {
    format!("CREATE ROLE {ROLE} IN ROLE pg_read_all_data, pg_write_all_data")
}

fn build_database(server: &Server, world: u64) -> Database<'_> {
    let has_icu = server
        .session("postgres")
        .number("SELECT count(*) FROM pg_collation WHERE collprovider = 'i' AND collname = 'en-x-icu'")
        > 0;
    let database = server.database_with(if has_icu && world % 2 == 1 { ICU_DATABASE } else { "" });
    database.psql(&format!("CREATE EXTENSION pg_ao; {};", data::preamble(has_icu)));
    let mut twins = database.twins();
    twins.run(&format!("GRANT CREATE ON SCHEMA {} TO {ROLE}", METHODS.join(", ")));
    for (statement, is_for_ao) in data::build(&mut Choices::random(world)) {
        if is_for_ao {
            twins.ao().iter_mut().for_each(|session| session.run(&statement));
        } else {
            twins.run(&statement);
        }
    }
    database
}

fn run_cases(database: &Database, numbers: Range<u64>, tally: &mut Tally) {
    let connect = || METHODS.map(|method| Connections::new(database, method));
    let mut connections = connect();
    let wanted = env::var("MATCHING").ok();
    for number in numbers {
        let (case, choices) = Case::generate(Choices::random(number));
        if wanted.as_ref().is_some_and(|texts| !texts.split(';').all(|text| case.script().contains(text))) {
            continue;
        }
        let verdict = judge(&mut connections, &case);
        tally.cases += 1;
        tally.errors += u64::from(verdict.fails_on_heap);
        tally.unanswered += u64::from(verdict.breaks_postgresql);
        tally.needed_other_plan += u64::from(verdict.needed_other_plan);
        let Some(fault) = verdict.fault else {
            if let Some(plan) = (number % PLAN_SAMPLING == 0).then(|| connections[2].plan(&case)).flatten() {
                tally.count_plan(&plan);
            }
            continue;
        };

        let (case, fault) = shrink(&mut connections, case, fault, choices);
        println!("SEED={number} QUERIES=1\n{}\n{}", case.script(), fault.description);
        if !connections.iter_mut().all(Connections::is_connected) {
            print_last_crash(database.server());
        }
        save_script(number, &case);
        tally.failures += 1;
        if tally.has_failed_enough() {
            return;
        }
        connections = connect();
    }
}

fn print_last_crash(server: &Server) {
    let log = server.log();
    let last = |text: &str| log.lines().rfind(|line| line.contains(text)).unwrap_or_default();
    println!("{}\n{}", last("TRAP:"), last("terminated by"));
}

/// Leaves a script for psql that builds the tables on `ao_column` and runs the case.
fn save_script(number: u64, case: &Case) {
    let mut script = vec![create_role(), format!("GRANT CREATE ON SCHEMA public TO {ROLE}"), data::preamble(true)];
    script.push("SET default_table_access_method = ao_column".into());
    let tables = data::build(&mut Choices::random(number / QUERIES_PER_DATABASE));
    script.extend(tables.into_iter().map(|(statement, _)| statement).chain([session_settings(), case.script()]));
    let path = release_directory().with_file_name(format!("query-{number}.sql"));
    fs::write(&path, script.join(";\n") + "\n").unwrap();
    println!("It can be repeated with {}\n", path.display());
}

fn shrink(connections: &mut [Connections; 3], case: Case, fault: Fault, choices: Choices) -> (Case, Fault) {
    let mut smallest = (case, fault);
    let mut tries = 0..number_from_env("SHRINKS", 1000);
    choices.shrink(|choices| {
        if tries.is_empty() {
            return false;
        }
        let (case, _) = Case::generate(choices);
        // A lost connection is another fault, and would seem to go on whatever the case.
        if case.script().len() >= smallest.0.script().len() || !connections.iter_mut().all(Connections::is_connected) {
            return false;
        }
        tries.next();
        let fault = judge(connections, &case).fault.filter(|fault| fault.kind == smallest.1.kind);
        fault.map(|fault| smallest = (case, fault)).is_some()
    });
    smallest
}
