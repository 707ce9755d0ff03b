//! Runs cases on one access method's tables.

use std::{mem, thread};

use ao_tests::{Database, FORCE_PARALLEL, Outcome, Plan, Row, Session, SqlError, process_kilobytes, wait_until};
use postgres::Portal;

use super::case::{Case, HANDLE, Step};

/// Row security applies to this role.
pub const ROLE: &str = "reader";

/// What a case did.
pub struct Transcript {
    /// One for each step, up to the first that fails.
    pub outcomes: Vec<Outcome>,
    /// Sorted, and each only once.
    pub notices: Vec<String>,
    /// The most memory that the backend has had since it started.
    pub peak_kilobytes: u64,
}

pub struct Connections<'a> {
    database: &'a Database<'a>,
    pub method: &'static str,
    session: Session,
    pid: u32,
    /// Makes fixtures and rival changes.
    other: Session,
}

pub fn session_settings() -> String {
    format!("SET ROLE {ROLE}; {FORCE_PARALLEL}; SET max_parallel_workers_per_gather = 0")
}

fn connect(database: &Database, method: &str) -> Session {
    let mut session = database.session_using(method);
    session.run(&session_settings());
    session
}

impl<'a> Connections<'a> {
    pub fn new(database: &'a Database<'a>, method: &'static str) -> Self {
        wait_until("the server takes connections", || database.server().try_session("postgres").is_ok());
        let [mut session, other] = [(); 2].map(|()| connect(database, method));
        Self { database, method, pid: session.pid(), session, other }
    }

    pub fn is_connected(&mut self) -> bool {
        self.session.try_rows("").is_ok() && self.other.try_rows("").is_ok()
    }

    pub fn reconnect(&mut self) {
        self.session = connect(self.database, self.method);
        self.pid = self.session.pid();
    }

    pub fn run(&mut self, case: &Case, plan_settings: &[&str]) -> Transcript {
        let mut outcomes = Vec::new();
        if let Err(error) = self.run_steps(case, plan_settings, &mut outcomes) {
            outcomes.push(Err(error));
        }
        self.end(case);
        let mut notices = self.session.notices();
        notices.sort();
        notices.dedup();
        let peak_kilobytes = process_kilobytes(self.pid, "VmHWM").unwrap_or(0);
        Transcript { outcomes, notices, peak_kilobytes }
    }

    /// The plan of a case that is a single query, unless it fails while it is planned.
    pub fn plan(&mut self, case: &Case) -> Option<Plan> {
        let [Step::Run(statement)] = &case.steps[..] else { return None };
        let begun = self.session.try_rows(&case.beginning(&case.plan_settings));
        let plan = begun.and_then(|_| self.session.try_explain(&statement.sql));
        self.end(case);
        self.session.notices();
        plan.ok()
    }

    fn end(&mut self, case: &Case) {
        _ = self.session.try_rows("ROLLBACK");
        // A prepared statement outlives its transaction. There is none if `PREPARE` failed.
        if case.steps.iter().filter_map(Step::statement).any(|statement| statement.sql.starts_with("PREPARE")) {
            _ = self.session.try_rows(&format!("DEALLOCATE {HANDLE}"));
        }
    }

    fn run_steps(&mut self, case: &Case, plan_settings: &[&str], outcomes: &mut Vec<Outcome>) -> Result<(), SqlError> {
        if case.is_first_on_connection {
            self.reconnect();
        }
        if !case.fixtures.is_empty() {
            self.other.try_rows(&case.fixtures.join("; "))?;
        }
        self.session.try_rows(&case.beginning(plan_settings))?;
        let mut bound: Option<(Portal, String)> = None;
        for step in &case.steps {
            let mut rows = match step {
                Step::Run(statement) => match &bound {
                    Some((_, name)) => self.session.try_rows(&statement.sql.replace(HANDLE, name))?,
                    None => self.session.try_rows(&statement.sql)?,
                },
                Step::Bind(sql) => {
                    bound = Some(self.bind(sql)?);
                    Vec::new()
                }
                Step::Contend { rival, statement } => self.contend(rival, &statement.sql)?,
                Step::Guess(queries) => self.telling_counters(queries)?,
            };
            if step.statement().is_some_and(|statement| !statement.is_ordered) {
                rows.sort();
            }
            outcomes.push(Ok(rows));
        }
        Ok(())
    }

    /// The portal, which closes when it is dropped, and the name that the driver gave it.
    fn bind(&mut self, sql: &str) -> Result<(Portal, String), SqlError> {
        // The driver binds only in a transaction of its own making, which it would roll back when dropped.
        let mut transaction = mem::ManuallyDrop::new(self.session.client().transaction()?);
        let portal = transaction.bind(sql, &[])?;
        Ok((portal, self.session.value("SELECT name FROM pg_cursors WHERE name <> ''")))
    }

    fn contend(&mut self, rival: &str, sql: &str) -> Outcome {
        let Self { session, other, pid, .. } = self;
        let is_waiting = format!("SELECT WHERE pg_backend_pid() = ANY (pg_blocking_pids({pid}))");
        let begun = other.try_rows(&format!("BEGIN; {rival}"));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| session.try_rows(sql));
            wait_until("the statement waits or ends", || {
                waiter.is_finished() || !other.try_rows(&is_waiting).is_ok_and(|rows| rows.is_empty())
            });
            let committed = other.try_rows("COMMIT");
            begun.and(committed).and(waiter.join().expect("a failed statement is an outcome"))
        })
    }

    fn telling_counters(&mut self, queries: &[String; 2]) -> Outcome {
        // A first run also counts the buffers that fill the backend's caches.
        self.session.try_rows(&queries.join("; "))?;
        let right = self.session.try_explain_analyze(&queries[0])?.nodes();
        let wrong = self.session.try_explain_analyze(&queries[1])?.nodes();
        // The planner may take another way for another constant, without having seen a row.
        if !right.iter().map(Plan::name).eq(wrong.iter().map(Plan::name)) {
            return Ok(Vec::new());
        }
        let mut rows: Vec<Row> = Vec::new();
        for (right, wrong) in right.iter().zip(&wrong) {
            let is_estimate = |key: &str| key.starts_with("Plan ") || key.ends_with(" Cost");
            let mut keys: Vec<&str> = right.numeric_keys().chain(wrong.numeric_keys()).collect();
            keys.retain(|key| !is_estimate(key) && right[key] != wrong[key]);
            rows.extend(keys.iter().map(|key| vec![Some(format!("{key}: {} or {}", right[key], wrong[key]))]));
        }
        Ok(rows)
    }
}
