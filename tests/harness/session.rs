//! A connection that speaks in text, as psql does.

use std::fmt;
use std::io::{self, Read};
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex};

use postgres::error::DbError;
use postgres::types::Type;
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{Plan, wait_until};

/// Values as PostgreSQL prints them; `None` is NULL.
pub type Row = Vec<Option<String>>;
pub type Outcome = Result<Vec<Row>, SqlError>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SqlError {
    /// The SQLSTATE, or nothing if the connection was lost.
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl From<postgres::Error> for SqlError {
    fn from(error: postgres::Error) -> Self {
        let Some(report) = error.as_db_error() else {
            return SqlError { message: format!("{error:?}"), ..SqlError::default() };
        };
        SqlError {
            code: report.code().code().to_owned(),
            message: report.message().to_owned(),
            detail: report.detail().unwrap_or_default().to_owned(),
            hint: report.hint().unwrap_or_default().to_owned(),
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "ERROR {}: {} {} {}", self.code, self.message, self.detail, self.hint)
    }
}

pub struct Session {
    client: Client,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Session {
    pub(crate) fn connect(socket_directory: &Path, database: &str) -> Result<Session, SqlError> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = notices.clone();
        let keep = move |notice: DbError| {
            sink.lock().expect("pushing cannot panic").push(format!("{}: {}", notice.severity(), notice.message()));
        };
        let mut config = Client::configure();
        config.host_path(socket_directory).user("postgres").dbname(database).notice_callback(keep);
        Ok(Session { client: config.connect(NoTls)?, notices })
    }

    /// The rows of the last statement that returns any. Several statements run as one transaction.
    pub fn try_rows(&mut self, sql: &str) -> Outcome {
        let mut rows = Vec::new();
        for message in self.client.simple_query(sql)? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows.push((0..row.len()).map(|i| row.get(i).map(Into::into)).collect()),
                _ => {}
            }
        }
        Ok(rows)
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\n{error}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// Each row as one line, with `|` between values and nothing for NULL.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        let join = |row: Row| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|");
        self.rows(sql).into_iter().map(join).collect()
    }

    /// The only row, as `lines` prints it.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut lines = self.lines(sql);
        assert_eq!(lines.len(), 1, "{sql}\nshould return one row");
        lines.remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        let value = self.value(sql);
        value.parse().unwrap_or_else(|_| panic!("{sql}\nreturned {value:?}, not an integer"))
    }

    /// The error of a statement that must fail.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> SqlError {
        self.try_rows(sql).expect_err(sql)
    }

    /// Repeats a query until it returns true.
    #[track_caller]
    pub fn wait_until(&mut self, sql: &str) {
        wait_until(sql, || self.lines(sql) == ["t"]);
    }

    /// Runs `COPY … FROM STDIN` and returns the number of rows.
    #[track_caller]
    pub fn copy_in(&mut self, sql: &str, mut data: impl Read) -> u64 {
        let mut writer = self.client.copy_in(sql).expect(sql);
        io::copy(&mut data, &mut writer).expect(sql);
        writer.finish().expect(sql)
    }

    fn plan(&mut self, options: &str, sql: &str) -> Result<Plan, SqlError> {
        let rows = self.try_rows(&format!("EXPLAIN (FORMAT JSON, VERBOSE, {options}) {sql}"))?;
        Ok(Plan::parse(rows[0][0].as_deref().unwrap_or_default()))
    }

    pub fn try_explain(&mut self, sql: &str) -> Result<Plan, SqlError> {
        self.plan("ANALYZE OFF", sql)
    }

    #[track_caller]
    pub fn explain(&mut self, sql: &str) -> Plan {
        self.try_explain(sql).expect(sql)
    }

    pub fn try_explain_analyze(&mut self, sql: &str) -> Result<Plan, SqlError> {
        self.plan("ANALYZE, TIMING OFF", sql)
    }

    #[track_caller]
    pub fn explain_analyze(&mut self, sql: &str) -> Plan {
        self.try_explain_analyze(sql).expect(sql)
    }

    /// The positions of a query's floating-point columns. Empty if the query is not valid.
    pub fn float_columns(&mut self, sql: &str) -> Vec<usize> {
        let Ok(statement) = self.client.prepare(sql) else { return Vec::new() };
        let is_float = |&at: &usize| [Type::FLOAT4, Type::FLOAT8].contains(statement.columns()[at].type_());
        (0..statement.columns().len()).filter(is_float).collect()
    }

    /// The notices and warnings since the last call, each as `SEVERITY: message`.
    pub fn notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices.lock().expect("pushing cannot panic"))
    }

    pub fn pid(&mut self) -> u32 {
        self.number("SELECT pg_backend_pid()") as u32
    }

    /// For the extended protocol, `COPY TO` and cancel tokens.
    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }
}
