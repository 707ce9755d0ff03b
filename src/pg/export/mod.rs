//! Lets `COPY … TO` and `ao.export` read a query's rows as batches.

pub mod copy;
mod copy_target;
pub mod pieces;
pub mod types;

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::pg::guard;
use crate::pg::plan::{PlanState, Raw};

/// Reads rows from a plan's top node, and returns how many.
type Reader<'a> = &'a mut dyn FnMut(PlanState) -> u64;

#[derive(Clone, Copy)]
struct Diversion {
    reader: *mut Reader<'static>,
    original: pg_sys::ExecProcNodeMtd,
}

thread_local!(static DIVERSION: Cell<Option<Diversion>> = const { Cell::new(None) });

/// Calls `run`, which runs the executor. Where that would ask for the first tuple, `reader` is called, and the run
/// ends. So parallel mode, instrumentation and other libraries' hooks work as for any query.
///
/// # Safety
/// The query has been started. If `run` unwinds, it is not run again.
unsafe fn run_with_reader(query: *mut pg_sys::QueryDesc, mut reader: Reader, run: impl FnOnce()) {
    struct Restore(Option<Diversion>);

    impl Drop for Restore {
        fn drop(&mut self) {
            DIVERSION.set(self.0);
        }
    }

    // SAFETY: the node is live, and the reader is forgotten before this frame ends.
    let original = unsafe { (*(*query).planstate).ExecProcNode.replace(divert) };
    let _outer = Restore(DIVERSION.replace(Some(Diversion { reader: (&raw mut reader).cast(), original })));
    run();
}

unsafe extern "C-unwind" fn divert(top: *mut pg_sys::PlanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: the innermost `run_with_reader` is running this node.
    guard(|| unsafe {
        let diversion = DIVERSION.get().expect("a diverted node has a reader");
        (*top).ExecProcNode = diversion.original;
        let rows = (*diversion.reader)(PlanState::wrap(top));
        (*(*top).state).es_processed += rows;
    });
    null_mut()
}
