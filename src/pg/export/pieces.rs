//! A function that runs a query, and returns what it makes of the rows as a set of `bytea`.

use std::ptr::null_mut;

use pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;
use pgrx::pg_sys::{self, Datum, ExprDoneCond, QueryDesc, ReturnSetInfo};
use pgrx::{PgList, PgMemoryContexts, varlena};

use super::{run_with_reader, types};
use crate::pg::owned::Extended;
use crate::pg::plan::PlanState;
use crate::pg::result_set;
use crate::pg::sql_function::Call;
use crate::pg::{Error, guard};

/// A row of the result, even in hexadecimal, stays small however large a value is.
const PIECE_BYTES: usize = 4 << 20;

/// It is dropped after an error too, so its drop must call nothing in PostgreSQL.
pub trait Encoder: 'static {
    /// The columns that the second argument names are `as_text`, in UTF-8.
    fn new(top: PlanState, as_text: &[String]) -> Self;

    /// Appends the next bytes, and returns the number of rows in them. `None` after it has appended the last.
    fn encode(&mut self, out: &mut Vec<u8>) -> Option<u64>;
}

struct Export<E> {
    query: *mut QueryDesc,
    as_text: Vec<String>,
    encoder: Option<E>,
    is_done: bool,
    bytes: Vec<u8>,
    returned: usize,
}

/// The function takes a query and an array of names, and is strict.
pub fn call<E: Encoder>(call: Call) -> Datum {
    let info = result_set::info_of(&call);
    // SAFETY: the call is running. The export lasts until `shut_down`, or until an error frees the caller's memory.
    unsafe {
        let (raw, state) = (&mut *call.raw(), &mut (*(*call.raw()).flinfo).fn_extra);
        if state.is_null() {
            let [text, names] = [0, 1].map(|index| raw.args.as_slice(2)[index].value);
            let as_text = types::names_in(names);
            let export = PgMemoryContexts::For((*raw.flinfo).fn_mcxt).switch_to(|_| Export::<E>::allocate(as_text));
            let memory = pg_sys::GetMemoryChunkContext(export.cast());
            Export::<E>::of(export).query = PgMemoryContexts::For(memory).switch_to(|_| start(text));
            // The caller must not go on in parallel mode, so such a plan runs to its end at once.
            if (*(*Export::<E>::of(export).query).plannedstmt).parallelModeNeeded {
                Export::<E>::of(export).store_all(&mut *info);
                Export::<E>::end(export);
                raw.isnull = true;
                return Datum::null();
            }
            *state = export.cast();
            pg_sys::RegisterExprContextCallback((*info).econtext, Some(shut_down::<E>), raw.flinfo.into());
        }
        let piece = Export::<E>::of(state.cast()).next_piece();
        (*info).isDone = if piece.is_some() { ExprDoneCond::ExprMultipleResult } else { ExprDoneCond::ExprEndResult };
        raw.isnull = piece.is_none();
        piece.unwrap_or_else(|| {
            pg_sys::UnregisterExprContextCallback((*info).econtext, Some(shut_down::<E>), raw.flinfo.into());
            Export::<E>::end(std::mem::take(state).cast());
            Datum::null()
        })
    }
}

/// For a caller that wants no more pieces.
unsafe extern "C-unwind" fn shut_down<E: Encoder>(function: Datum) {
    // SAFETY: the callback is registered while the function has an export.
    guard(|| unsafe {
        Export::<E>::end(std::mem::take(&mut (*function.cast_mut_ptr::<pg_sys::FmgrInfo>()).fn_extra).cast());
    });
}

/// Plans and starts a query, in the current memory context.
unsafe fn start(text: Datum) -> *mut QueryDesc {
    // SAFETY: the datum is a text. The plan is copied before SPI frees it, which after an error the abort does.
    unsafe {
        let (memory, text) = (pg_sys::CurrentMemoryContext, pg_sys::text_to_cstring(text.cast_mut_ptr()));
        pg_sys::SPI_connect();
        let prepared = pg_sys::SPI_prepare_cursor(text, 0, null_mut(), pg_sys::CURSOR_OPT_PARALLEL_OK as i32);
        let plan = pg_sys::SPI_plan_get_cached_plan(prepared);
        let statements =
            PgList::<pg_sys::PlannedStmt>::from_pg(plan.as_ref().map_or(null_mut(), |plan| plan.stmt_list));
        let only_reads = |&statement: &*mut pg_sys::PlannedStmt| {
            statements.len() == 1
                && (*statement).commandType == pg_sys::CmdType::CMD_SELECT
                && !(*statement).hasModifyingCTE
        };
        let Some(statement) = statements.head().filter(only_reads) else {
            Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, "ao.export() takes one query that changes no rows")
                .hint("Write a SELECT, VALUES or TABLE.")
                .raise()
        };
        let statement = PgMemoryContexts::For(memory).switch_to(|_| pg_sys::copyObjectImpl(statement.cast()));
        pg_sys::ReleaseCachedPlan(plan, null_mut());
        pg_sys::SPI_finish();

        // As for any query of a volatile function, the snapshot is taken once its tables are locked.
        pg_sys::CommandCounterIncrement();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let (snapshot, receiver) = (pg_sys::GetActiveSnapshot(), pg_sys::None_Receiver);
        let query =
            pg_sys::CreateQueryDesc(statement.cast(), text, snapshot, null_mut(), receiver, null_mut(), null_mut(), 0);
        pg_sys::ExecutorStart(query, 0);
        pg_sys::PopActiveSnapshot();
        query
    }
}

impl<E: Encoder> Export<E> {
    fn allocate(as_text: Vec<String>) -> *mut () {
        let (query, bytes) = (null_mut(), Vec::new());
        Extended::allocate((), Self { query, as_text, encoder: None, is_done: false, bytes, returned: 0 })
    }

    /// # Safety
    /// It came from `allocate`, and has not ended.
    unsafe fn of<'a>(export: *mut ()) -> &'a mut Self {
        // SAFETY: by the caller's promise.
        unsafe { &mut Extended::<(), Self>::of(export).state }
    }

    /// # Safety
    /// As for `of`. Its query has been started.
    unsafe fn end(export: *mut ()) {
        // SAFETY: by the caller's promise.
        unsafe {
            let query = Self::of(export).query;
            pg_sys::PushActiveSnapshot((*query).snapshot);
            pg_sys::ExecutorFinish(query);
            pg_sys::ExecutorEnd(query);
            pg_sys::PopActiveSnapshot();
            pg_sys::FreeQueryDesc(query);
            Extended::<(), Self>::free(export);
        }
    }

    /// Runs the executor, in which `work` may call `encode`.
    fn run(&mut self, mut work: impl FnMut(&mut Self, PlanState) -> u64) {
        let query = self.query;
        // SAFETY: the query has been started, and after an error its portal fails.
        unsafe {
            pg_sys::PushActiveSnapshot((*query).snapshot);
            run_with_reader(query, &mut |top| work(self, top), || {
                pg_sys::ExecutorRun(
                    query,
                    pg_sys::ScanDirection::ForwardScanDirection,
                    0,
                    #[cfg(not(from_pg18))]
                    (*(*query).plannedstmt).parallelModeNeeded,
                );
            });
            pg_sys::PopActiveSnapshot();
        }
    }

    fn encode(&mut self, top: PlanState) -> u64 {
        self.bytes.clear();
        let rows = self.encoder.get_or_insert_with(|| E::new(top, &self.as_text)).encode(&mut self.bytes);
        (self.returned, self.is_done) = (0, rows.is_none());
        rows.unwrap_or(0)
    }

    /// The next of the bytes that have been encoded, in the current memory context.
    fn take_piece(&mut self) -> Option<Datum> {
        let piece = self.bytes[self.returned..].chunks(PIECE_BYTES).next()?;
        self.returned += piece.len();
        Some(varlena::rust_byte_slice_to_bytea(piece).into_pg().into())
    }

    fn next_piece(&mut self) -> Option<Datum> {
        while self.returned == self.bytes.len() && !self.is_done {
            self.run(Self::encode);
        }
        self.take_piece()
    }

    fn store_all(&mut self, info: &mut ReturnSetInfo) {
        // SAFETY: the call is running. The result has one column of `bytea`, and copies each piece.
        unsafe {
            result_set::materialize(info, || {
                let columns = pg_sys::CreateTemplateTupleDesc(1);
                pg_sys::TupleDescInitEntry(columns, 1, c"export".as_ptr(), pg_sys::BYTEAOID, -1, 0);
                columns
            });
            self.run(|export, top| {
                let mut rows = 0;
                while !export.is_done {
                    rows += export.encode(top);
                    while let Some(mut piece) = export.take_piece() {
                        pg_sys::tuplestore_putvalues(
                            info.setResult,
                            info.setDesc,
                            &raw mut piece,
                            [false].as_mut_ptr(),
                        );
                        pg_sys::pfree(piece.cast_mut_ptr());
                    }
                }
                rows
            });
        }
    }
}
