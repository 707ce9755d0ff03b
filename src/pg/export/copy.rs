//! Takes over the rows of a `COPY … TO`. PostgreSQL still checks the statement, opens its target and writes its header.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::OnceLock;

use ao_vector::lines::{Dialect, Quoting};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, CopyFormatOptions, CopyStmt, NodeTag, Oid, QueryDesc};
use pgrx::{PgBox, PgList};

pub use super::copy_target::Target;
use super::run_with_reader;
use crate::pg::plan::hooks::is_plan_vectorized;
use crate::pg::plan::{Node, Plan, PlanState, Raw, expr, finished};
use crate::pg::settings::with_settings;
use crate::pg::storage::relation::{Descriptor, Relation};
use crate::pg::{guard, sys};

pub struct Callbacks {
    pub is_enabled: fn() -> bool,
    /// Writes all rows of a plan's top node.
    pub write_rows: fn(PlanState, Dialect, &mut Target),
}

struct Chain {
    callbacks: Callbacks,
    run: pg_sys::ExecutorRun_hook_type,
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

fn chain() -> &'static Chain {
    CHAIN.get().expect("hooks run only once installed")
}

pub fn install(callbacks: Callbacks) {
    // SAFETY: the backend has one thread, and the new hook calls the one that it replaces.
    CHAIN.get_or_init(|| unsafe {
        Chain { callbacks, run: (&raw mut pg_sys::ExecutorRun_hook).replace(Some(run_executor)) }
    });
}

/// A `COPY` whose query has yet to run.
#[derive(Clone, Copy)]
struct Announced {
    statement: *mut CopyStmt,
    text: *const c_char,
    /// The table that the statement named, before it was given a query.
    table: Option<Oid>,
}

thread_local!(static ANNOUNCED: Cell<Option<Announced>> = const { Cell::new(None) });

struct Enclosing(Option<Announced>);

impl Drop for Enclosing {
    fn drop(&mut self) {
        ANNOUNCED.set(self.0);
    }
}

/// A table is copied in the order of its rows.
const IN_ORDER: [(&CStr, &CStr); 3] =
    [(c"max_parallel_workers_per_gather", c"0"), (c"enable_indexonlyscan", c"off"), (c"enable_seqscan", c"on")];

/// Runs a `COPY … TO` by `run`.
///
/// # Safety
/// The arguments are those of PostgreSQL's utility hook. `run` may leave by a long jump.
pub(in crate::pg) unsafe fn run_statement(
    planned: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    run: impl FnOnce(*mut pg_sys::PlannedStmt) + Copy,
) {
    // SAFETY: by the caller's promise. Only a copy of the statement is changed.
    unsafe {
        let statement = (*planned).utilityStmt.cast::<CopyStmt>();
        if (*statement).is_program || !(chain().callbacks.is_enabled)() {
            return run(planned);
        }
        guard(|| {
            let (mut planned, mut table) = (planned, None);
            if let Some((oid, columns)) = ao_columns(&*statement, text) {
                (planned, table) = (pg_sys::copyObjectImpl(planned.cast()).cast(), Some(oid));
                select_from_table(&mut *(*planned).utilityStmt.cast(), &columns);
            }
            let _enclosing = Enclosing(ANNOUNCED.replace(Some(Announced { statement, text, table })));
            let run = || pg_guard_ffi_boundary(|| run(planned));
            if table.is_some() { with_settings(&IN_ORDER, run) } else { run() }
        });
    }
}

/// The statement's table and the names of its columns, if a query of them would give the same lines, and faster.
unsafe fn ao_columns(statement: &CopyStmt, text: *const c_char) -> Option<(Oid, Vec<*mut c_char>)> {
    let writes_files = Oid::from_u32(pg_sys::ROLE_PG_WRITE_SERVER_FILES);
    // SAFETY: the statement is whole, and its table is locked as PostgreSQL is about to lock it.
    unsafe {
        let may_write = statement.filename.is_null() || pg_sys::has_privs_of_role(pg_sys::GetUserId(), writes_files);
        (may_write && !statement.relation.is_null()).then_some(())?;
        let oid =
            pg_sys::RangeVarGetRelidExtended(statement.relation, pg_sys::AccessShareLock as i32, 0, None, null_mut());
        let names = Relation::with(oid, |table| {
            let is_plain = table.is_ao()
                && table.class().relkind as u8 == pg_sys::RELKIND_RELATION
                && pg_sys::check_enable_rls(oid, Oid::INVALID, true)
                    != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32;
            is_plain.then(|| {
                let numbers = pg_sys::CopyGetAttnums(table.data().rd_att, table.raw(), statement.attlist);
                let name = |number| pg_sys::get_attname(oid, number as i16, false);
                PgList::<i32>::from_pg(numbers).iter_int().map(name).collect::<Vec<_>>()
            })
        })?;
        // For any other name, PostgreSQL's error mentions the table.
        let is_copied = |quoted: &&CStr| names.iter().any(|&name| CStr::from_ptr(name) == *quoted);
        let is_known = quoted_names(&text_options(statement, text)?).iter().all(is_copied);
        (is_known && !names.is_empty()).then_some((oid, names))
    }
}

/// Turns `COPY table` into `COPY (SELECT columns FROM ONLY table)`.
unsafe fn select_from_table(statement: &mut CopyStmt, columns: &[*mut c_char]) {
    // SAFETY: each node gets the fields that the parser would give it.
    unsafe {
        let mut select = PgBox::<pg_sys::SelectStmt>::alloc_node(NodeTag::T_SelectStmt);
        for &name in columns {
            let mut column = PgBox::<pg_sys::ColumnRef>::alloc_node(NodeTag::T_ColumnRef);
            (column.fields, column.location) = (pg_sys::lappend(null_mut(), pg_sys::makeString(name).cast()), -1);
            let mut output = PgBox::<pg_sys::ResTarget>::alloc_node(NodeTag::T_ResTarget);
            (output.val, output.location) = (column.into_pg().cast(), -1);
            select.targetList = pg_sys::lappend(select.targetList, output.into_pg().cast());
        }
        (*statement.relation).inh = false;
        select.fromClause = pg_sys::lappend(null_mut(), statement.relation.cast());
        (statement.query, statement.relation, statement.attlist) = (select.into_pg().cast(), null_mut(), null_mut());
    }
}

/// `None` for the binary format, and for text in another encoding than the database's.
unsafe fn text_options(statement: &CopyStmt, text: *const c_char) -> Option<CopyFormatOptions> {
    // SAFETY: the statement is whole, and PostgreSQL checks its options.
    unsafe {
        let (parser, mut options) = (pg_sys::make_parsestate(null_mut()), CopyFormatOptions::default());
        (*parser).p_sourcetext = text;
        pg_sys::ProcessCopyOptions(parser, &mut options, false, statement.options);
        let encoding = if options.file_encoding < 0 { pg_sys::pg_get_client_encoding() } else { options.file_encoding };
        let is_unconverted = [pg_sys::GetDatabaseEncoding(), pg_sys::pg_enc::PG_SQL_ASCII as i32].contains(&encoding);
        (!options.binary && is_unconverted).then_some(options)
    }
}

unsafe fn quoted_names<'a>(options: &CopyFormatOptions) -> Vec<&'a CStr> {
    // SAFETY: the list holds strings of the statement.
    unsafe {
        PgList::<pg_sys::String>::from_pg(options.force_quote)
            .iter_ptr()
            .map(|name| CStr::from_ptr((*name).sval))
            .collect()
    }
}

unsafe fn dialect(options: &CopyFormatOptions, columns: Descriptor) -> Dialect {
    // SAFETY: PostgreSQL has filled in the format's defaults, and has checked that the marks are single bytes.
    unsafe {
        let (names, mut forced) = (quoted_names(options), vec![options.force_quote_all; columns.columns()]);
        // A name stands for the first column that has it.
        for name in names {
            let has_name =
                |column: &pg_sys::FormData_pg_attribute| CStr::from_ptr(column.attname.data.as_ptr()) == name;
            columns.attributes().iter().position(has_name).into_iter().for_each(|column| forced[column] = true);
        }
        Dialect {
            delimiter: *options.delim as u8,
            null: CStr::from_ptr(options.null_print).to_bytes().to_vec(),
            quoting: options.csv_mode.then(|| Quoting {
                quote: *options.quote as u8,
                escape: *options.escape as u8,
                forced,
            }),
        }
    }
}

/// Runs the query of a `COPY` by `run`, which may leave by a long jump.
unsafe fn run_query(query: *mut QueryDesc, run: impl FnOnce() + Copy) {
    // SAFETY: the query has been started, for the receiver of the statement that is announced with its text.
    unsafe {
        let run = || pg_guard_ffi_boundary(run);
        let is_suited = (*query).operation == pg_sys::CmdType::CMD_SELECT
            && is_plan_vectorized(Node::wrap((*query).plannedstmt))
            // Such a function could change the settings by which its row is written.
            && !finished::nodes(Node::wrap((*query).plannedstmt)).into_iter().flat_map(Plan::expressions).any(expr::is_volatile);
        let announced = ANNOUNCED.take().filter(|announced| announced.text == (*query).sourceText);
        let Some(Announced { statement, text, table }) = announced else { return run() };
        table.into_iter().for_each(Target::show_table);
        let Some(options) = is_suited.then(|| text_options(&*statement, text)).flatten() else { return run() };
        let mut target = Target::new((*query).dest);
        let mut reader = |top| {
            (chain().callbacks.write_rows)(top, dialect(&options, Descriptor::new((*query).tupDesc)), &mut target);
            target.rows()
        };
        run_with_reader(query, &mut reader, run);
    }
}

/// It sees every query of the backend, so it calls on to PostgreSQL outside any guard.
unsafe extern "C-unwind" fn run_executor(
    query: *mut QueryDesc,
    direction: pg_sys::ScanDirection::Type,
    count: u64,
    #[cfg(not(from_pg18))] is_only_run: bool,
) {
    // SAFETY: the arguments are the executor's own.
    unsafe {
        let run = || {
            chain().run.unwrap_or(sys::standard_ExecutorRun)(
                query,
                direction,
                count,
                #[cfg(not(from_pg18))]
                is_only_run,
            )
        };
        if (*(*query).dest).mydest == pg_sys::CommandDest::DestCopyOut {
            guard(|| run_query(query, run))
        } else {
            run()
        }
    }
}
