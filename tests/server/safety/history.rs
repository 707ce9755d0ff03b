//! Random interleavings of transactions, which must have the same outcome on heap and on both access methods.
//!
//! One thread takes the steps in turn, and a step that would wait fails by `lock_timeout`, so a seed repeats exactly.

use ao_tests::{METHODS, Outcome, Server, Session, difference, quick_or_soak};
use fastrand::Rng;

use super::{assert_sound, first_seed};

const CLIENTS: usize = 4;
const STEPS: usize = 400;
const KEYS: u32 = 1500;
/// Histories take turns at these. When a row is locked `FOR UPDATE` and then updated, heap counts that as a change of
/// its key or not, depending on whether it has a MultiXact, and only `FOR KEY SHARE` can tell.
const LOCKS: [[&str; 3]; 2] = [["KEY SHARE", "SHARE", "NO KEY UPDATE"], ["SHARE", "NO KEY UPDATE", "UPDATE"]];

/// A connection for each method, and where their transactions stand.
struct Client {
    sessions: [Session; 3],
    in_transaction: bool,
    has_savepoint: bool,
    /// What an open cursor has returned so far.
    cursor: Option<[Outcome; 3]>,
    prepared: bool,
}

impl Client {
    fn run(&mut self, sql: &str) -> [Outcome; 3] {
        let mut methods = METHODS.iter();
        self.sessions.each_mut().map(|session| session.try_rows(&sql.replace("$method", methods.next().unwrap())))
    }

    fn require(&mut self, sql: &str) {
        self.run(sql).into_iter().for_each(|outcome| drop(outcome.expect(sql)));
    }

    /// Returns what to run next, which it assumes to succeed.
    fn choose(&mut self, number: usize, lock: &str, random: &mut Rng) -> String {
        let end = if random.u32(..4) == 0 { "ROLLBACK" } else { "COMMIT" };
        match (self.in_transaction, random.u32(..20)) {
            (false, 0..6) if self.prepared => {
                self.prepared = false;
                format!("{end} PREPARED '$method {number}'")
            }
            (false, 0..6) => "VACUUM (TRUNCATE false) t".into(),
            (false, 6..14) => {
                self.in_transaction = true;
                format!("BEGIN ISOLATION LEVEL {}", if random.bool() { "REPEATABLE READ" } else { "READ COMMITTED" })
            }
            (true, 0..4) => {
                self.forget_transaction();
                if self.prepared || random.u32(..4) > 0 {
                    return end.into();
                }
                self.prepared = true;
                format!("PREPARE TRANSACTION '$method {number}'")
            }
            (true, 4) => {
                self.has_savepoint = true;
                "SAVEPOINT step".into()
            }
            (true, 5) if self.has_savepoint => {
                self.cursor = None;
                "ROLLBACK TO step; CLOSE ALL".into()
            }
            (true, 6..9) if self.cursor.is_none() => {
                self.cursor = Some(self.run("DECLARE rows CURSOR FOR SELECT id, v, note FROM t; FETCH 3 FROM rows"));
                String::new()
            }
            (true, 6..9) => "FETCH ALL FROM rows; CLOSE rows".into(),
            _ => statement(lock, random),
        }
    }

    fn forget_transaction(&mut self) {
        (self.in_transaction, self.has_savepoint, self.cursor) = (false, false, None);
    }

    /// Returns the step, and whether it failed.
    fn step(&mut self, number: usize, lock: &str, random: &mut Rng) -> Result<(String, bool), String> {
        let sql = self.choose(number, lock, random);
        let mut outcomes = self.run(&sql);
        if let Some(earlier) = self.cursor.take_if(|_| sql.starts_with("FETCH")) {
            outcomes.iter_mut().flatten().zip(earlier).for_each(|(rows, first)| rows.extend(first.unwrap()));
        }
        // Heap waits for those who lock an outdated version, and only then reports that it is outdated.
        if let [Err(heap), Err(by_row), Err(by_column)] = &mut outcomes
            && [&heap.code, &by_row.code, &by_column.code] == ["55P03", "40001", "40001"]
        {
            heap.clone_from(by_row);
        }
        for outcome in &mut outcomes {
            match outcome {
                Ok(rows) => rows.sort(),
                // Which of several rows a statement meets first is up to its plan.
                Err(error) if sql.contains("BETWEEN") && ["55P03", "40001", "23505"].contains(&&*error.code) => {
                    *error = Default::default();
                }
                Err(_) => {}
            }
        }
        for (method, outcome) in METHODS.iter().zip(&outcomes) {
            if let Some(difference) = difference(&outcomes[0], outcome) {
                return Err(format!("{number}: {sql}\n{method} differs from heap: {difference}"));
            }
        }
        if outcomes[0].is_err() {
            self.require("ROLLBACK");
            self.forget_transaction();
        }
        Ok((format!("{number}: {sql}"), outcomes[0].is_err()))
    }
}

fn statement(lock: &str, random: &mut Rng) -> String {
    let rows = [1, 1, 1, 1, 4, 400][random.usize(..6)];
    let first = if rows < 400 { random.u32(..10) } else { random.u32(..KEYS) };
    let (last, amount) = (first + rows - 1, random.u32(..100));
    let keys = if rows == 1 { format!("id = {first}") } else { format!("id BETWEEN {first} AND {last}") };
    let insert = format!(
        "INSERT INTO t SELECT id, {amount}, repeat('x', (id % 200 = 7)::int * 9000 + id % 5) \
         FROM generate_series({first}, {last}) id WHERE {keys}"
    );
    match random.u32(..14) {
        0..3 => format!("UPDATE t SET v = (v * 3 + {amount}) % 10007 WHERE {keys} RETURNING id, v"),
        3 => format!("UPDATE t SET id = {} WHERE id = {first} RETURNING id, v", random.u32(..10)),
        4 => format!("DELETE FROM t WHERE {keys} RETURNING id, v"),
        5 => format!("DELETE FROM t WHERE {keys}"),
        6 => insert,
        7 => format!("{insert} ON CONFLICT (id) DO UPDATE SET v = t.v + 1 RETURNING id, v"),
        8 => format!("{insert} ON CONFLICT DO NOTHING RETURNING id"),
        9..11 => format!("SELECT id, v FROM t WHERE {keys} FOR {lock}"),
        11 => format!("SELECT id, v FROM t WHERE id BETWEEN 0 AND 9 FOR {lock} SKIP LOCKED"),
        12 => format!("SELECT id, v, length(note) FROM t WHERE {keys}"),
        _ => "SELECT count(*), sum(v), sum(id), min(id), max(id), sum(length(note)) FROM t".into(),
    }
}

#[test]
fn concurrent_histories_match_heap() {
    let server = Server::start(&["autovacuum = off", "max_parallel_workers_per_gather = 0"]);
    let database = server.database();
    let mut clients: Vec<_> = (0..CLIENTS)
        .map(|_| METHODS.map(|method| database.session_using(method)))
        .map(|sessions| Client { sessions, in_transaction: false, has_savepoint: false, cursor: None, prepared: false })
        .collect();
    let (histories, mut refused) = (quick_or_soak(4, 150), 0);
    for seed in first_seed()..first_seed() + histories {
        clients[0].require(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v int, note text);
             INSERT INTO t SELECT i, i, 'first' FROM generate_series(0, {KEYS}) i"
        ));
        clients.iter_mut().for_each(|client| client.require("SET lock_timeout = 1"));
        let (mut random, mut history) = (Rng::with_seed(seed), Vec::new());
        for _ in 0..STEPS {
            let (number, lock) = (random.usize(..CLIENTS), LOCKS[seed as usize % 2][random.usize(..3)]);
            let (step, failed) = clients[number]
                .step(number, lock, &mut random)
                .unwrap_or_else(|failure| panic!("SEED={seed}\n{}\n{failure}", history.join("\n")));
            history.push(if failed { format!("{step} -- fails") } else { step });
            refused += u64::from(failed);
        }
        for (number, client) in clients.iter_mut().enumerate() {
            client.require("ROLLBACK; RESET lock_timeout");
            client.forget_transaction();
            if std::mem::take(&mut client.prepared) {
                client.require(&format!("COMMIT PREPARED '$method {number}'"));
            }
        }
        clients[0].sessions[1..].iter_mut().for_each(|session| assert_sound(session, "t"));
    }
    let steps = histories * STEPS as u64;
    println!("{histories} histories, {steps} steps, of which {refused} met a lock or a conflict");
    assert!((steps / 50..steps / 2).contains(&refused), "{refused} of {steps} steps failed");
}
