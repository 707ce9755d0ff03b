//! Makes a failed allocation in Rust an error of the statement, as one in PostgreSQL is.

use std::alloc::Layout;
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::PgSqlErrorCode;

use super::Error;

/// Raising an error, copying its report and unwinding allocate too, so memory is set aside for them. It comes in pieces,
/// since all of it may not be had again after an error. It is never written, so it takes only address space.
const PIECES: usize = 8;
const PIECE_BYTES: usize = 256 << 10;

// It fills from the start.
thread_local!(static RESERVE: [Cell<*mut c_void>; PIECES] = const { [const { Cell::new(null_mut()) }; PIECES] });

pub fn install() {
    std::alloc::set_alloc_error_hook(raise);
}

/// Takes the reserve again after an error has used it, as far as memory allows.
#[inline]
pub(super) fn keep_reserve() {
    if RESERVE.with(|pieces| pieces[PIECES - 1].get().is_null()) {
        refill_reserve();
    }
}

#[cold]
fn refill_reserve() {
    RESERVE.with(|pieces| {
        for piece in pieces.iter().filter(|piece| piece.get().is_null()) {
            // SAFETY: a plain allocation, which may fail.
            piece.set(unsafe { libc::malloc(PIECE_BYTES) });
            if piece.get().is_null() {
                break;
            }
        }
    });
}

pub(super) fn release_reserve() {
    // SAFETY: each piece is null or came from `malloc`, and is forgotten here.
    RESERVE.with(|pieces| pieces.iter().for_each(|piece| unsafe { libc::free(piece.replace(null_mut())) }));
}

fn raise(request: Layout) {
    release_reserve();
    Error::new(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory")
        .detail(format!("pg_ao could not get {} bytes.", request.size()))
        .raise()
}
