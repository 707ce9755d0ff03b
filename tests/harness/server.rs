//! Servers, and the databases in them.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once};
use std::thread;

use crate::{Installation, Run, Session, SqlError, Twins, wait_until};

const BASE_SETTINGS: &[&str] = &[
    "listen_addresses = ''",
    "port = 5432",
    "fsync = off",
    "jit = off",
    "timezone = 'UTC'",
    "max_prepared_transactions = 16",
    "max_worker_processes = 24",
    "max_parallel_workers = 20",
];

/// Stopped and removed when dropped.
pub struct Server {
    installation: Arc<Installation>,
    directory: PathBuf,
    postmaster: Mutex<Option<Child>>,
    template: Once,
}

impl Server {
    /// The server of all tests that neither stop it nor change its configuration. Autovacuum is off, since it would
    /// change their files and plans at any moment.
    pub fn shared() -> &'static Server {
        static SHARED: LazyLock<Server> =
            LazyLock::new(|| Server::start(&["max_connections = 200", "autovacuum = off"]));
        &SHARED
    }

    /// A server of one's own. Each setting is a line of `postgresql.conf`.
    pub fn start(settings: &[&str]) -> Server {
        let server = Server::create(Installation::current(), settings);
        server.resume();
        server
    }

    /// Like `start`, but without PostgreSQL's page checksums.
    pub fn start_without_checksums(settings: &[&str]) -> Server {
        let server = Server::create(Installation::current(), settings);
        server.tool("pg_checksums").args(["--disable", "--no-sync"]).arg(server.data()).run();
        server.resume();
        server
    }

    /// A new cluster that is not running yet.
    pub fn create(installation: Arc<Installation>, settings: &[&str]) -> Server {
        let server = Server::without_data(installation);
        server.tool("/bin/cp").arg("-a").arg(server.installation.empty_cluster()).arg(server.data()).run();
        server.configure(BASE_SETTINGS);
        server.configure(settings);
        server
    }

    fn without_data(installation: Arc<Installation>) -> Server {
        let directory = installation.private_directory();
        Server { installation, directory, postmaster: Mutex::new(None), template: Once::new() }
    }

    /// A server, not running yet, that takes over the data directory that `leave_data` left.
    pub fn adopt(data: &Path) -> Server {
        let server = Server::without_data(Installation::current());
        Command::new("mv").arg(data).arg(server.data()).run();
        server
    }

    /// Stops the server, and moves its data directory to where it outlives this process.
    pub fn leave_data(&self, target: &Path) {
        self.stop();
        Command::new("mv").arg("--no-target-directory").arg(self.data()).arg(target).run();
    }

    /// Stops the server, and returns a running one of the current installation that `pg_upgrade` has filled from it.
    pub fn upgrade(&self) -> Server {
        self.stop();
        let new = Server::create(Installation::current(), &[]);
        let mut pg_upgrade = new.tool("pg_upgrade");
        pg_upgrade
            .args(["--no-sync", "-b"])
            .arg(self.installation.binaries())
            .arg("-B")
            .arg(new.installation.binaries());
        pg_upgrade.env_remove("PGHOST").arg("-d").arg(self.data()).arg("-D").arg(new.data()).run();
        new.resume();
        new
    }

    /// A copy by `pg_basebackup`, not running yet.
    pub fn backup(&self, arguments: &[&str]) -> Server {
        let copy = Server::without_data(self.installation.clone());
        self.tool("pg_basebackup")
            .args(["--checkpoint=fast", "--no-sync", "-D"])
            .arg(copy.data())
            .args(arguments)
            .run();
        copy
    }

    /// A running standby that streams from this server.
    pub fn standby(&self, settings: &[&str]) -> Server {
        let standby = self.backup(&["--write-recovery-conf"]);
        standby.configure(settings);
        standby.resume();
        standby
    }

    /// Waits until this standby has replayed all that `primary` has committed.
    pub fn catch_up_with(&self, primary: &Server) {
        let mut source = primary.session("postgres");
        // A commit flushes the records before it.
        source.run("SELECT pg_logical_emit_message(true, 'flush', '')");
        let position = source.value("SELECT pg_current_wal_flush_lsn()");
        self.session("postgres").wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &[&str]) {
        let mut file = OpenOptions::new().append(true).open(self.data().join("postgresql.conf")).expect("it has data");
        writeln!(file, "{}", settings.join("\n")).expect("the configuration is writable");
    }

    /// `postgres`, under Memcheck if `VALGRIND` has that program's path. A report then ends the process that it is about.
    fn postmaster_command(&self) -> Command {
        let postgres = self.tool("postgres");
        let Some(valgrind) = std::env::var_os("VALGRIND") else { return postgres };
        let suppressions = self.directory.join("valgrind.supp");
        std::fs::write(&suppressions, include_str!("../valgrind.supp")).expect("the directory is writable");
        let mut command = self.tool(valgrind);
        command.args(["--quiet", "--leak-check=no", "--exit-on-first-error=yes", "--error-exitcode=128"]);
        // PostgreSQL itself writes structs with uninitialized padding to its files.
        command.arg("--undef-value-errors=no").arg(format!("--suppressions={}", suppressions.display()));
        command.arg(postgres.get_program());
        command
    }

    /// Starts the server on the data that it has, and waits until it takes connections.
    pub fn resume(&self) {
        let log = File::options().create(true).append(true).open(self.directory.join("log")).expect("a log file");
        let mut postgres = self.postmaster_command();
        postgres.arg("-D").arg(self.data()).arg("-k").arg(&self.directory);
        postgres.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
        let mut postmaster = self.postmaster.lock().expect("no start has failed");
        assert!(postmaster.is_none(), "the server is running already");
        let child = postmaster.insert(postgres.spawn().expect("postgres runs"));
        wait_until("the server takes connections", || {
            assert!(matches!(child.try_wait(), Ok(None)), "the server did not start:\n{}", self.log());
            self.try_session("postgres").is_ok()
        });
    }

    pub fn stop(&self) {
        self.end("INT");
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    /// Ends every process of the server with `kill -9`. `resume` then recovers.
    pub fn kill(&self) {
        let pid = self.postmaster.lock().expect("no start has failed").as_ref().expect("the server runs").id();
        // A stopped postmaster starts no child that the list would miss.
        signal("STOP", pid);
        let children = children_of(pid);
        signal_all("KILL", &children);
        self.end("KILL");
        // A new postmaster refuses to start while any old process has the shared memory mapped.
        let is_gone = |child| fs::read(format!("/proc/{child}/maps")).map_or(true, |maps| maps.is_empty());
        wait_until("the killed processes are gone", || children.iter().all(is_gone));
    }

    /// `kill -9` of the whole server, then recovery.
    pub fn crash(&self) {
        self.kill();
        self.resume();
    }

    /// `kill -9` of one backend. Returns once the server has recovered.
    pub fn crash_backend(&self, pid: u32) {
        self.recover_from(|| signal("KILL", pid));
    }

    /// Runs what makes a backend crash, and waits until the server has recovered.
    pub fn recover_from(&self, crash: impl FnOnce()) {
        let recoveries = || self.log().matches("database system is ready to accept").count();
        let before = recoveries();
        crash();
        wait_until("the server has recovered", || recoveries() > before);
    }

    /// Runs `body` while the WAL writer is stopped, so that records stay in memory until someone flushes them.
    pub fn without_wal_writer(&self, body: impl FnOnce()) {
        let writer =
            self.session("postgres").number("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
        signal("STOP", writer as u32);
        body();
        if self.postmaster.lock().expect("no start has failed").is_some() {
            signal("CONT", writer as u32);
        }
    }

    fn end(&self, signal_name: &str) {
        let running = self.postmaster.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
        if let Some(mut postmaster) = running {
            if matches!(postmaster.try_wait(), Ok(None)) {
                signal(signal_name, postmaster.id());
            }
            postmaster.wait().expect("the postmaster is our child");
        }
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// Holds the socket, the log and the data directory. Tools run in it and may leave files there.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.join("log")).unwrap_or_default()).into_owned()
    }

    /// A program that connects to this server and runs as the caller: one of PostgreSQL's, or an absolute path.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.installation.command(program);
        command.env("PGHOST", &self.directory).env("PGPORT", "5432");
        command
    }

    /// Like `client`, but run as the server's owner and in its directory, for programs that touch its files.
    pub fn tool(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.client(program);
        self.installation.run_as_owner(&mut command, &self.directory);
        command
    }

    pub fn try_session(&self, database: &str) -> Result<Session, SqlError> {
        Session::connect(&self.directory, database)
    }

    #[track_caller]
    pub fn session(&self, database: &str) -> Session {
        self.try_session(database).unwrap_or_else(|error| panic!("cannot connect to {database}: {error}"))
    }

    /// A new database that has the extension.
    pub fn database(&self) -> Database<'_> {
        self.template.call_once(|| {
            self.session("postgres").run("CREATE DATABASE with_pg_ao");
            self.session("with_pg_ao").run("CREATE EXTENSION pg_ao");
        });
        self.database_with("TEMPLATE with_pg_ao")
    }

    /// A new database made with these clauses of `CREATE DATABASE`, and so by default without the extension.
    pub fn database_with(&self, clauses: &str) -> Database<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.session("postgres").run(&format!("CREATE DATABASE {name} {clauses}"));
        self.existing_database(&name)
    }

    pub fn existing_database(&self, name: &str) -> Database<'_> {
        Database { server: self, name: name.to_owned() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end("QUIT");
        fs::remove_dir_all(&self.directory).ok();
    }
}

/// A process that has just ended needs no signal, so failure is ignored.
fn signal(name: &str, pid: u32) {
    signal_all(name, &[pid]);
}

fn signal_all(name: &str, pids: &[u32]) {
    Command::new("sh").args(["-c", r#"kill -s "$0" "$@""#, name]).args(pids.iter().map(u32::to_string)).try_run(b"");
}

fn children_of(parent: u32) -> Vec<u32> {
    let parent_line = format!("\nPPid:\t{parent}\n");
    let processes = fs::read_dir("/proc").expect("this is Linux").flatten();
    processes
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|pid| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains(&parent_line)))
        .collect()
}

/// Prints the end of the server's log if it is dropped by a failing test.
pub struct Database<'a> {
    server: &'a Server,
    name: String,
}

impl Database<'static> {
    /// A new database on the shared server.
    pub fn create() -> Self {
        Server::shared().database()
    }

    /// Like `create`, and new tables use `method` in every session.
    pub fn create_using(method: &str) -> Self {
        let database = Self::create();
        database.session().run(&format!("ALTER DATABASE {} SET default_table_access_method = {method}", database.name));
        database
    }
}

impl<'a> Database<'a> {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &'a Server {
        self.server
    }

    /// The same database on a standby or a backup.
    pub fn on<'b>(&self, server: &'b Server) -> Database<'b> {
        server.existing_database(&self.name)
    }

    #[track_caller]
    pub fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// A session whose new tables use `method` and lie in a schema of that name.
    #[track_caller]
    pub fn session_using(&self, method: &str) -> Session {
        let mut session = self.session();
        if session.value(&format!("SELECT to_regnamespace('{method}') IS NULL")) == "t" {
            session.run(&format!("CREATE SCHEMA {method}"));
        }
        session.run(&format!("SET search_path = {method}, public; SET default_table_access_method = {method}"));
        session
    }

    /// A session for each method. Further calls give further sessions on the same tables.
    #[track_caller]
    pub fn twins(&self) -> Twins {
        Twins::new(self)
    }

    /// A program that connects to this database: see `Server::client`.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.server.client(program);
        command.env("PGDATABASE", &self.name);
        command
    }

    /// Runs a script, which must not fail, and returns its rows unaligned.
    #[track_caller]
    pub fn psql(&self, script: &str) -> String {
        self.client("psql").args(["-XqAt", "-v", "ON_ERROR_STOP=1"]).run_on(script.as_bytes())
    }
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.server.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("The server's log ends with:");
            lines[lines.len().saturating_sub(25)..].iter().for_each(|line| eprintln!("    {line:.300}"));
        }
    }
}
