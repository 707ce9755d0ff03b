//! Concurrent transactions that each do the same to three tables, and readers that check that they are equal.
//!
//! A statement runs first on a table chosen at random, and then on the same keys of the others. A transaction holds its
//! rows in all three until it ends, so any snapshot must see three equal tables.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use ao_tests::{Database, FORCE_PARALLEL, METHODS, Session, SqlError, wait_until};
use fastrand::Rng;

pub const TABLES: [&str; 3] = ["t_heap", "t_row", "t_column"];
/// Deadlocks are part of the workload, and should not stall it.
pub const SETTINGS: [&str; 4] = [
    "deadlock_timeout = 10ms",
    "ao.min_chunk_size = 4096",
    "ao.pack_threshold = 512",
    "log_min_error_statement = panic",
];

const KEYS: u32 = 4000;
const WRITERS: u64 = 3;

const UNIQUE_VIOLATION: &str = "23505";
/// With a deadlock and a serialization failure.
const CONFLICTS: [&str; 3] = [UNIQUE_VIOLATION, "40P01", "40001"];

/// Every way to read a table.
const READERS: [(&str, &str); 6] = [
    ("SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off", "AoScan"),
    (
        "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL ao.enable_vectorization = off",
        "Seq Scan",
    ),
    ("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off", "Index Scan"),
    ("SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off", "Bitmap Heap Scan"),
    ("SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off", "Gather"),
    (
        "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL ao.enable_vectorization = off",
        "Gather",
    ),
];

pub fn create_tables(session: &mut Session) {
    session.run(&format!("DROP TABLE IF EXISTS {}; {}", TABLES.join(", "), include_str!("workload.sql")));
}

/// The statement for each table in turn, whose name replaces `$t`.
pub fn on_each(sql: &str) -> String {
    TABLES.map(|table| sql.replace("$t", table)).join("; ")
}

pub fn load(keys: &str) -> String {
    format!("INSERT INTO $t (id, v, note) SELECT i, i, note(i) FROM generate_series({keys}) i")
}

fn digest_query(table: &str) -> String {
    format!("SELECT count(*), sum(hashtext(concat(id, ':', v, ':', note))) FROM {table} WHERE id >= 0")
}

/// Takes its locks before its snapshot, as it must where tables are rewritten or truncated.
fn begin_repeatable_read() -> String {
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK {} IN ACCESS SHARE MODE", TABLES.join(", "))
}

fn try_compare(session: &mut Session, (settings, node): (&str, &str), checks_plan: bool) -> Result<String, SqlError> {
    let workers = match node {
        "Gather" => FORCE_PARALLEL.replace("SET", "SET LOCAL").replace("= 3", "= 2"),
        _ => "SET LOCAL max_parallel_workers_per_gather = 0".into(),
    };
    session.try_rows(&format!("{}; {settings}; {workers}", begin_repeatable_read()))?;
    let expected = session.try_rows(&format!("{} OFFSET 0", digest_query(TABLES[0])))?;
    for table in &TABLES[1..] {
        assert_eq!(session.try_rows(&digest_query(table))?, expected, "{table} differs from heap, read by {node}");
        if checks_plan && expected[0][1].is_some() {
            let plan = session.try_explain(&digest_query(table))?;
            assert!(plan.has(node), "no {node} in\n{plan}");
        }
    }
    session.try_rows("COMMIT")?;
    Ok(format!("{expected:?}"))
}

/// Compares the tables by a reader chosen at random.
pub fn try_compare_once(session: &mut Session, random: &mut Rng) -> Result<String, SqlError> {
    try_compare(session, READERS[random.usize(..READERS.len())], false)
}

/// Compares the tables by sequential, index and bitmap scans, checks their structures, and returns a digest of the rows.
#[track_caller]
pub fn assert_equal(session: &mut Session) -> String {
    let digests: Vec<_> = READERS[..4].iter().map(|reader| try_compare(session, *reader, true).unwrap()).collect();
    TABLES[1..].iter().for_each(|table| super::assert_sound(session, table));
    digests[0].clone()
}

/// Runs `sql` on a random table, and then on the rows that it returned in the others, which must return the same.
fn change(session: &mut Session, random: &mut Rng, sql: &str, keys: &str) -> Result<(), SqlError> {
    let lead = random.usize(..TABLES.len());
    let mut run = |table: usize, keys: &str| {
        let statement = sql.replace("$t", TABLES[table % TABLES.len()]).replace("$keys", keys);
        let summary = "coalesce(array_agg(id ORDER BY id), '{}'), sum(hashtext(concat(id, ':', v, ':', note)))";
        let query = format!("WITH changed AS ({statement} RETURNING id, v, note) SELECT {summary} FROM changed");
        session.try_rows(&query).map(|mut rows| rows.remove(0))
    };
    let expected = run(lead, keys)?;
    let keys = format!("id = ANY ('{}')", expected[0].as_deref().unwrap());
    for table in [lead + 1, lead + 2] {
        let found = run(table, &keys);
        let differs = found.as_ref().map_or_else(|error| error.code == UNIQUE_VIOLATION, |row| *row != expected);
        assert!(!differs, "{sql} on {}: {found:?}, but {expected:?} on {}", TABLES[table % 3], TABLES[lead]);
        found?;
    }
    Ok(())
}

/// As [`change`], but without `RETURNING` on the other tables, so that they take many rows at a time. `direct` is for
/// the first table, and `batched` for the others, where `$ids` is an array of the keys that the first has returned.
fn change_in_batches(session: &mut Session, random: &mut Rng, direct: &str, batched: &str) -> Result<(), SqlError> {
    let lead = random.usize(..TABLES.len());
    let changed = session.try_rows(&format!("{} RETURNING id", direct.replace("$t", TABLES[lead])))?;
    let ids: Vec<_> = changed.into_iter().flatten().flatten().collect();
    for table in [1, 2].map(|later| TABLES[(lead + later) % TABLES.len()]) {
        let sql = batched.replace("$ids", &format!("'{{{}}}'::int[]", ids.join(",")));
        let sql = sql.replace("$t", table).replace("$lead", TABLES[lead]);
        assert_eq!(session.client().execute(&sql, &[])?, ids.len() as u64, "{sql}");
    }
    Ok(())
}

fn statement(session: &mut Session, random: &mut Rng) -> Result<(), SqlError> {
    let rows = [1, 1, 1, 5, 40, 700][random.usize(..6)];
    // A few rows are hot, so that writers meet.
    let first = if rows == 1 && random.bool() { random.u32(..8) } else { random.u32(..KEYS) };
    let (last, amount) = (first + rows - 1, random.u32(..1000));
    let keys = format!("id BETWEEN {first} AND {last}");
    let insert = load(&format!("{first}, {last}"));
    let set = format!("SET v = (v * 3 + {amount}) % 1000003, note = note(v)");
    match random.u32(..12) {
        0..3 => change(session, random, &format!("UPDATE $t {set} WHERE $keys"), &keys),
        9..11 => {
            let batched = match random.bool() {
                true => format!("UPDATE $t {set} WHERE id = ANY ($ids)"),
                false => format!("MERGE INTO $t USING unnest($ids) key ON id = key WHEN MATCHED THEN UPDATE {set}"),
            };
            change_in_batches(session, random, &format!("UPDATE $t {set} WHERE {keys}"), &batched)
        }
        3 => change(session, random, "DELETE FROM $t WHERE $keys", &format!("{keys} AND id % 3 = {}", amount % 3)),
        4..6 => change(session, random, &format!("{insert} ON CONFLICT (id) DO UPDATE SET v = $t.v + {amount}"), ""),
        6..9 => {
            let delete = format!("DELETE FROM $t WHERE {keys}");
            change_in_batches(session, random, &delete, "DELETE FROM $t WHERE id = ANY ($ids)")?;
            let copy = "INSERT INTO $t (id, v, note) SELECT id, v, note FROM $lead WHERE id + 0 = ANY ($ids)";
            if rows > 1 && random.bool() {
                change_in_batches(session, random, &insert, copy)
            } else {
                change(session, random, &insert, "")
            }
        }
        _ => {
            let mode = ["KEY SHARE", "KEY SHARE", "SHARE", "UPDATE"][random.usize(..4)];
            session.try_rows(&format!("SELECT FROM {} WHERE {keys} FOR {mode}", TABLES[random.usize(1..3)])).map(drop)
        }
    }
}

fn transaction(session: &mut Session, random: &mut Rng) -> Result<(), SqlError> {
    session.try_rows(&if random.u32(..4) == 0 { begin_repeatable_read() } else { "BEGIN".into() })?;
    for _ in 0..random.u32(1..4) {
        let savepoint = ["", "", "RELEASE", "ROLLBACK TO"][random.usize(..4)];
        if !savepoint.is_empty() {
            session.try_rows("SAVEPOINT step")?;
        }
        statement(session, random)?;
        if !savepoint.is_empty() {
            session.try_rows(&format!("{savepoint} step"))?;
        }
    }
    let end = if random.u32(..6) == 0 { "ROLLBACK" } else { "COMMIT" };
    match random.u32(..4) {
        0 => {
            let name = random.u64(..);
            session.try_rows(&format!("PREPARE TRANSACTION '{name}'"))?;
            session.try_rows("SELECT pg_sleep(0.005)")?;
            session.try_rows(&format!("{end} PREPARED '{name}'"))
        }
        1 => session.try_rows(&format!("SET LOCAL synchronous_commit = off; {end}")),
        _ => session.try_rows(end),
    }
    .map(drop)
}

const LAYOUTS: [&str; 3] =
    ["SET (sortkey = 'note, id DESC', bloom)", "SET (sortkey = 'v DESC')", "RESET (sortkey, bloom)"];

fn maintenance(session: &mut Session, random: &mut Rng, chores: Chores) -> Result<(), SqlError> {
    let table = TABLES[random.usize(1..3)];
    if chores == Chores::Conversion {
        return session.try_rows(&format!("CALL ao.convert('{table}', '{}')", METHODS[random.usize(..3)])).map(drop);
    }
    let sql = match random.u32(..if chores == Chores::VacuumAndDdl { 40 } else { 32 }) {
        0..2 => "VACUUM t_heap".into(),
        2 => "CHECKPOINT".into(),
        3 => "ANALYZE $t".into(),
        // Waiting for the lock to truncate takes most of the time.
        4..6 => "VACUUM $t".into(),
        6 => "SELECT FROM ao.purge('$t')".into(),
        7..9 => "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM ao.verify('$t')), 'damage'; END $$".into(),
        // Files with and without sort keys and Bloom filters come to lie side by side.
        9..11 => format!("ALTER TABLE $t {}", LAYOUTS[random.usize(..LAYOUTS.len())]),
        11..32 => "VACUUM (TRUNCATE false) $t".into(),
        32 => "VACUUM FULL $t".into(),
        33 => "CLUSTER $t USING $t_pkey".into(),
        34 => "ALTER TABLE $t DROP COLUMN IF EXISTS extra, ADD COLUMN extra text DEFAULT 'added'".into(),
        35 => format!("ALTER TABLE $t ALTER COLUMN v TYPE {}", if random.bool() { "int" } else { "bigint" }),
        36 => "CREATE INDEX CONCURRENTLY IF NOT EXISTS $t_v ON $t (v)".into(),
        37 => "DROP INDEX IF EXISTS $t_v; REINDEX TABLE $t".into(),
        38 => "ALTER TABLE $t SET ACCESS METHOD heap; ALTER TABLE $t SET ACCESS METHOD $method".into(),
        _ => format!("TRUNCATE {}; {}", TABLES.join(", "), on_each(&load(&format!("1, {}", random.u32(..KEYS))))),
    };
    session.try_rows(&sql.replace("$t", table).replace("$method", &table.replace("t_", "ao_"))).map(drop)
}

/// What one more session does beside the writers and the reader.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Chores {
    #[default]
    None,
    Vacuum,
    VacuumAndDdl,
    /// It may leave the AO tables with any method.
    Conversion,
}

#[derive(Default)]
pub struct Workload {
    chores: Chores,
    transactions: AtomicU64,
    has_failed: AtomicBool,
    is_over: AtomicBool,
    may_lose_connections: AtomicBool,
}

/// Sets a flag when dropped, also by a panic.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Workload {
    /// Runs for as long as `control` does, which gets the backends' process ids. Returns the number of transactions.
    pub fn run(database: &Database, seed: u64, chores: Chores, control: impl FnOnce(&Self, &[u32])) -> u64 {
        let workload = &Self { chores, ..Self::default() };
        let mut sessions: Vec<_> = (0..WRITERS + 2).map(|_| database.session()).collect();
        let pids: Vec<_> = sessions.iter_mut().map(Session::pid).collect();
        let mut seeds = Rng::with_seed(seed);
        thread::scope(|scope| {
            for (role, session) in (0..).zip(sessions) {
                let random = seeds.fork();
                scope.spawn(move || workload.work(role, session, random));
            }
            let _over = Raise(&workload.is_over);
            control(workload, &pids);
        });
        workload.transactions.load(Relaxed)
    }

    fn work(&self, role: u64, mut session: Session, mut random: Rng) {
        let _failed = Raise(&self.has_failed);
        // The first writer seals a segment file every few hundred rows.
        let mut outcome = session.try_rows(if role == 2 { "SET ao.write_buffer_size = 64" } else { "" }).map(drop);
        while !self.is_over.load(Relaxed) {
            outcome = match outcome {
                Ok(()) if role == 0 && self.chores != Chores::None => {
                    maintenance(&mut session, &mut random, self.chores)
                }
                Ok(()) if role == 1 => try_compare_once(&mut session, &mut random).map(drop),
                Ok(()) => transaction(&mut session, &mut random).map(|()| _ = self.transactions.fetch_add(1, Relaxed)),
                Err(error) if CONFLICTS.contains(&&*error.code) => session.try_rows("ROLLBACK").map(drop),
                Err(error) => {
                    let is_lost = ["", "57P01", "57P02"].contains(&&*error.code) || error.message.contains("worker");
                    return assert!(is_lost && self.may_lose_connections.load(Relaxed), "{error}");
                }
            };
        }
    }

    /// Waits for so many more transactions.
    pub fn wait_for(&self, transactions: u64) {
        let target = self.transactions.load(Relaxed) + transactions;
        wait_until("the workload has made progress", || {
            assert!(!self.has_failed.load(Relaxed), "a session of the workload has failed");
            self.transactions.load(Relaxed) >= target
        });
    }

    pub fn expect_crash(&self) {
        self.may_lose_connections.store(true, Relaxed);
    }
}

/// Leaves a transaction prepared. Whoever needs its rows waits from then on.
pub fn leave_prepared(session: &mut Session, random: &mut Rng) {
    session.run("BEGIN");
    while let Err(error) = statement(session, random) {
        assert!(CONFLICTS.contains(&&*error.code), "{error}");
        session.run("ROLLBACK; BEGIN");
    }
    session.run("PREPARE TRANSACTION 'left behind'");
}

/// Commits or rolls back what was prepared when a server was cut off. Returns how many there were.
pub fn finish_prepared(session: &mut Session, random: &mut Rng) -> usize {
    let names = session.lines("SELECT gid FROM pg_prepared_xacts");
    for name in &names {
        session.run(&format!("{} PREPARED '{name}'", if random.bool() { "COMMIT" } else { "ROLLBACK" }));
    }
    names.len()
}
