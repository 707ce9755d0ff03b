//! A safe wrapper of libpq. Using psql's own library is what makes the loader connect exactly as psql does.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::str::FromStr;

use pq_sys::{ConnStatusType, ExecStatusType, PGTransactionStatusType, PGconn, PGresult};

use super::ServerError;

type Result<T> = std::result::Result<T, ServerError>;

/// libpq keywords and values. What they leave out comes from the environment.
#[derive(Clone, Default)]
pub struct Login(Vec<(&'static str, String)>);

impl Login {
    /// `dbname` may be a URI or a connection string, which overrides the keywords before it.
    pub fn with(mut self, keyword: &'static str, value: Option<&str>) -> Self {
        self.0.extend(value.map(|value| (keyword, value.to_owned())));
        self
    }
}

pub struct Connection(NonNull<PGconn>);

// SAFETY: libpq lets any thread use a connection, one at a time, which `&mut self` ensures.
unsafe impl Send for Connection {}

pub struct Row(Vec<Option<String>>);

impl Row {
    /// A column past the last reads as NULL.
    pub fn optional(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub fn text(&self, column: usize) -> &str {
        self.optional(column).unwrap_or_default()
    }

    pub fn flag(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    /// NULL reads as zero.
    pub fn number<T: FromStr + Default>(&self, column: usize) -> T {
        self.text(column).parse().unwrap_or_default()
    }
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes)
        .map_err(|_| ServerError { message: "text contains a zero byte".to_owned(), ..Default::default() })
}

/// # Safety
/// `text` is null or a terminated string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

fn ask_password() -> Option<String> {
    let terminal = Some(console::Term::stderr()).filter(console::Term::is_term)?;
    terminal.write_str("Password: ").and_then(|()| terminal.read_secure_line()).ok()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

struct Response(NonNull<PGresult>);

impl Response {
    fn error(&self) -> Option<ServerError> {
        // SAFETY: the result is alive, and libpq returns its fields as terminated strings or null.
        unsafe {
            let field = |code: u8| owned(pq_sys::PQresultErrorField(self.0.as_ptr(), c_int::from(code)));
            let status = pq_sys::PQresultStatus(self.0.as_ptr());
            matches!(status, ExecStatusType::PGRES_FATAL_ERROR | ExecStatusType::PGRES_BAD_RESPONSE).then(|| {
                let message = field(b'M').or_else(|| owned(pq_sys::PQresultErrorMessage(self.0.as_ptr())));
                ServerError {
                    code: field(b'C').unwrap_or_default(),
                    message: message.unwrap_or_default().trim_end().to_owned(),
                    detail: field(b'D'),
                    hint: field(b'H'),
                    context: field(b'W').unwrap_or_default().into(),
                    names_a_type: field(b'd').is_some(),
                }
            })
        }
    }

    fn rows(&self) -> Vec<Row> {
        let result = self.0.as_ptr();
        // SAFETY: the result is alive, the positions are within its bounds, and text values are terminated.
        unsafe {
            let value = |row, column| match pq_sys::PQgetisnull(result, row, column) {
                0 => owned(pq_sys::PQgetvalue(result, row, column)),
                _ => None,
            };
            let row = |row| Row((0..pq_sys::PQnfields(result)).map(|column| value(row, column)).collect());
            (0..pq_sys::PQntuples(result)).map(row).collect()
        }
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        // SAFETY: this is the result's only owner.
        unsafe { pq_sys::PQclear(self.0.as_ptr()) }
    }
}

impl Connection {
    pub fn open(login: &Login) -> Result<Self> {
        Self::attempt(login)?.checked()
    }

    /// Connects, and asks at the terminal, if it may, for a password that the server wants and libpq does not have.
    pub fn open_asking(login: &mut Login, may_ask: bool) -> Result<Self> {
        let connection = Self::attempt(login)?;
        // SAFETY: the connection is alive.
        let needs_password = unsafe { pq_sys::PQconnectionNeedsPassword(connection.raw()) } != 0;
        if needs_password
            && may_ask
            && let Some(password) = ask_password()
        {
            login.0.push(("password", password));
            return Self::open(login);
        }
        connection.checked()
    }

    fn attempt(login: &Login) -> Result<Self> {
        let given = || login.0.iter().map(|(keyword, value)| (*keyword, value.as_str()));
        let pairs = || {
            [("fallback_application_name", "pg_aoload")].into_iter().chain(given()).chain([("client_encoding", "UTF8")])
        };
        let keywords = pairs().map(|pair| c_string(pair.0)).collect::<Result<Vec<_>>>()?;
        let values = pairs().map(|pair| c_string(pair.1)).collect::<Result<Vec<_>>>()?;
        // SAFETY: both arrays end in null and hold terminated strings that outlive the call.
        let raw = unsafe { pq_sys::PQconnectdbParams(pointers(&keywords).as_ptr(), pointers(&values).as_ptr(), 1) };
        Ok(Self(NonNull::new(raw).expect("libpq is out of memory")))
    }

    fn checked(self) -> Result<Self> {
        // SAFETY: the connection is alive.
        match unsafe { pq_sys::PQstatus(self.raw()) } {
            ConnStatusType::CONNECTION_OK => Ok(self),
            _ => Err(self.last_error()),
        }
    }

    fn raw(&self) -> *mut PGconn {
        self.0.as_ptr()
    }

    fn last_error(&self) -> ServerError {
        // SAFETY: the connection is alive, and its message is terminated.
        let message = unsafe { owned(pq_sys::PQerrorMessage(self.raw())) }.unwrap_or_default();
        ServerError { message: message.trim_end().to_owned(), ..Default::default() }
    }

    fn respond(&self, raw: *mut PGresult) -> Result<Response> {
        let response = Response(NonNull::new(raw).ok_or_else(|| self.last_error())?);
        response.error().map_or(Ok(response), Err)
    }

    pub fn server_version(&self) -> i32 {
        // SAFETY: the connection is alive.
        unsafe { pq_sys::PQserverVersion(self.raw()) }
    }

    /// The server and the database, without any secret.
    pub fn address(&self) -> String {
        // SAFETY: the connection is alive, and libpq returns terminated strings or null.
        let parts = unsafe { [pq_sys::PQhost, pq_sys::PQport, pq_sys::PQdb].map(|part| owned(part(self.raw()))) };
        parts.map(Option::unwrap_or_default).join(":")
    }

    pub fn in_transaction(&self) -> bool {
        // SAFETY: the connection is alive.
        unsafe { pq_sys::PQtransactionStatus(self.raw()) != PGTransactionStatusType::PQTRANS_IDLE }
    }

    /// Runs any number of statements. If the last is a COPY, its data comes next.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        let sql = c_string(sql)?;
        // SAFETY: the connection is alive, and the string is terminated.
        self.respond(unsafe { pq_sys::PQexec(self.raw(), sql.as_ptr()) }).map(drop)
    }

    pub fn query(&mut self, sql: &str, parameters: &[&dyn AsRef<[u8]>]) -> Result<Vec<Row>> {
        let sql = c_string(sql)?;
        let values = parameters.iter().map(|value| c_string(value.as_ref())).collect::<Result<Vec<_>>>()?;
        let (count, values) = (values.len() as c_int, pointers(&values));
        // SAFETY: the connection is alive, and there are `count` terminated strings, which outlive the call.
        let raw = unsafe {
            pq_sys::PQexecParams(
                self.raw(),
                sql.as_ptr(),
                count,
                ptr::null(),
                values.as_ptr(),
                ptr::null(),
                ptr::null(),
                0,
            )
        };
        Ok(self.respond(raw)?.rows())
    }

    /// Runs a query that always gives one row.
    pub fn query_one(&mut self, sql: &str, parameters: &[&dyn AsRef<[u8]>]) -> Result<Row> {
        let no_row = || ServerError { message: format!("no row from: {sql}"), ..Default::default() };
        self.query(sql, parameters)?.pop().ok_or_else(no_row)
    }

    /// Starts a transaction whose statements see what other connections commit meanwhile, whatever the default is.
    pub fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    /// Runs `work` in the open transaction, or else in one of its own.
    pub fn atomically(&mut self, work: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        if self.in_transaction() {
            return work(self);
        }
        self.begin()?;
        work(self).inspect_err(|_| self.abandon_transaction())?;
        Ok(self.execute("COMMIT")?)
    }

    /// Runs `work` under a savepoint. If it fails and the session can go on, it is undone and gives `None`.
    pub fn try_or_undo<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.execute("SAVEPOINT tried")?;
        match work(self) {
            Ok(value) => self.execute("RELEASE tried").map(|()| Some(value)),
            Err(error) if error.is_recoverable() => self.execute("ROLLBACK TO tried; RELEASE tried").map(|()| None),
            Err(error) => Err(error),
        }
    }

    /// Rolls back after a failure, which stays the one to report even if the connection is lost.
    pub fn abandon_transaction(&mut self) {
        if self.in_transaction() {
            self.execute("ROLLBACK").ok();
        }
    }

    pub fn copy_write(&mut self, data: &[u8]) -> Result<()> {
        // The server reads a whole message into memory, and libpq copies it first.
        for message in data.chunks(64 << 10) {
            // SAFETY: the connection is alive, and the length is that of the buffer.
            if unsafe { pq_sys::PQputCopyData(self.raw(), message.as_ptr().cast(), message.len() as c_int) } != 1 {
                return Err(self.copy_outcome().err().unwrap_or_else(|| self.last_error()));
            }
        }
        Ok(())
    }

    /// Ends a COPY FROM STDIN. Only now does an error in its data show.
    pub fn copy_finish(&mut self) -> Result<()> {
        // SAFETY: the connection is alive.
        if unsafe { pq_sys::PQputCopyEnd(self.raw(), ptr::null()) } != 1 {
            return Err(self.last_error());
        }
        self.copy_outcome()
    }

    /// Appends the next row of a COPY TO STDOUT, or returns false after the last.
    pub fn copy_read(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        let mut buffer = ptr::null_mut();
        // SAFETY: the connection is alive. A positive result is the length of a buffer that is ours to free.
        unsafe {
            match pq_sys::PQgetCopyData(self.raw(), &mut buffer, 0) {
                length @ 1.. => {
                    out.extend_from_slice(std::slice::from_raw_parts(buffer.cast(), length as usize));
                    pq_sys::PQfreemem(buffer.cast());
                    Ok(true)
                }
                -1 => self.copy_outcome().map(|()| false),
                _ => Err(self.last_error()),
            }
        }
    }

    fn copy_outcome(&mut self) -> Result<()> {
        // SAFETY: the connection is alive.
        let next = || unsafe { pq_sys::PQgetResult(self.raw()) };
        let outcome = self.respond(next()).map(drop);
        // libpq takes no new statement until it has returned null.
        drop(NonNull::new(next()).map(Response));
        outcome
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: this is the connection's only owner.
        unsafe { pq_sys::PQfinish(self.raw()) }
    }
}
