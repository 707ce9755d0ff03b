//! Takes over the rest of a long `COPY … FROM`.
//!
//! PostgreSQL checks the statement, opens its source, reads the header and stores the first rows. It then holds none, and
//! its source is exchanged for a callback. Asked for more input, that loads all other rows and reports the end. So a
//! short load, and all that comes before and after the rows, is PostgreSQL's own.

mod destination;
mod input;
mod source;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, ErrorContextCallback, ffi::pg_guard_ffi_boundary};

pub use self::destination::Destination;
pub use self::source::Source;
use crate::pg::guard;
use crate::pg::storage::table_am::InsertOptions;
use crate::pg::sys::{self, CopyFromStateData, CopySource};

/// So many rows may belong in the tail.
const FIRST_LINES: u64 = 256;

pub struct Callbacks {
    pub is_enabled: fn() -> bool,
    /// Stores all rows that the source has left, and returns how many.
    pub load: fn(Source, &Destination, InsertOptions) -> u64,
}

static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

pub fn install(callbacks: Callbacks) {
    CALLBACKS.get_or_init(|| callbacks);
}

fn callbacks() -> &'static Callbacks {
    CALLBACKS.get().expect("set when the library is loaded")
}

/// How far the innermost `COPY … FROM` has got.
#[derive(Clone, Copy)]
enum Stage {
    /// It may yet be taken over.
    Begun,
    Diverted(Diversion),
    /// With the rows that PostgreSQL has not counted. Also that of a statement which started before the library loaded.
    Settled(u64),
}

thread_local!(static STAGE: Cell<Stage> = const { Cell::new(Stage::Settled(0)) });

struct Enclosing(Stage);

impl Drop for Enclosing {
    fn drop(&mut self) {
        STAGE.set(self.0);
    }
}

/// What PostgreSQL's state has been made to forget.
#[derive(Clone, Copy)]
struct Diversion {
    state: *mut CopyFromStateData,
    options: InsertOptions,
    source: CopySource::Type,
    positions: [c_int; 4],
}

fn exchange_positions(state: &mut CopyFromStateData, positions: [c_int; 4]) -> [c_int; 4] {
    let old = [state.raw_buf_index, state.raw_buf_len, state.input_buf_index, state.input_buf_len];
    [state.raw_buf_index, state.raw_buf_len, state.input_buf_index, state.input_buf_len] = positions;
    old
}

/// Runs a `COPY … FROM` by `run`.
///
/// # Safety
/// `completion` is null, or what `run` fills. `run` may leave by a long jump.
pub(in crate::pg) unsafe fn run_statement(completion: *mut pg_sys::QueryCompletion, run: impl FnOnce() + Copy) {
    guard(|| {
        let stage = if (callbacks().is_enabled)() { Stage::Begun } else { Stage::Settled(0) };
        let _enclosing = Enclosing(STAGE.replace(stage));
        // SAFETY: by the caller's promise.
        unsafe {
            pg_guard_ffi_boundary(run);
            if let (Stage::Settled(rows), Some(completion)) = (STAGE.get(), completion.as_mut()) {
                completion.nprocessed += rows;
            }
        }
    });
}

/// To be called when many rows have been stored at once. If a `COPY` did that, it stores all that it holds before it
/// reads another.
///
/// # Safety
/// `caller` is the top of the error context stack, as the access method's caller had it.
pub(in crate::pg) unsafe fn note_stored_rows(caller: *mut ErrorContextCallback, options: InsertOptions) {
    let of_copy: unsafe extern "C-unwind" fn(*mut c_void) = sys::CopyFromErrorCallback;
    // SAFETY: that callback's argument is the state of a running `COPY`.
    unsafe {
        let is_copy =
            |caller: &&ErrorContextCallback| caller.callback.is_some_and(|it| std::ptr::fn_addr_eq(it, of_copy));
        let (Stage::Begun, Some(caller)) = (STAGE.get(), caller.as_ref().filter(is_copy)) else { return };
        let state = caller.arg.cast::<CopyFromStateData>();
        if (*state).cur_lineno <= FIRST_LINES {
            return;
        }
        if !(Source::new(state).suits_batches() && destination::suits_batches(&*state)) {
            return STAGE.set(Stage::Settled(0));
        }
        let source = std::mem::replace(&mut (*state).copy_src, CopySource::COPY_CALLBACK);
        (*state).data_source_cb = Some(load_rest);
        let positions = exchange_positions(&mut *state, [0; 4]);
        STAGE.set(Stage::Diverted(Diversion { state, options, source, positions }));
    }
}

/// PostgreSQL calls it at the start of a line, with empty buffers. It leaves them so.
unsafe extern "C-unwind" fn load_rest(buffer: *mut c_void, _least: c_int, _most: c_int) -> c_int {
    guard(|| {
        let Stage::Diverted(Diversion { state, options, source, positions }) = STAGE.get() else { return 0 };
        STAGE.set(Stage::Settled(0));
        // SAFETY: the statement is running, and the buffer is its own, with room for far more than a marker.
        unsafe {
            (*state).copy_src = source;
            exchange_positions(&mut *state, positions);
            // It has counted the line that it was about to read.
            (*state).cur_lineno -= 1;
            let destination = Destination::open(&*state, options);
            let rows = (callbacks().load)(Source::new(state), &destination, options);
            destination.close();
            STAGE.set(Stage::Settled(rows));

            (*state).copy_src = CopySource::COPY_CALLBACK;
            exchange_positions(&mut *state, [0; 4]);
            // A program that is not read to its end may die of it, and PostgreSQL must know to forgive that.
            let marker: &[u8] = match (*state).eol_type {
                _ if (*state).raw_reached_eof => b"",
                sys::EolType::EOL_CRNL => b"\\.\r\n",
                _ => b"\\.\n",
            };
            buffer.cast::<u8>().copy_from_nonoverlapping(marker.as_ptr(), marker.len());
            (*state).bytes_processed -= marker.len() as u64;
            marker.len() as c_int
        }
    })
}
