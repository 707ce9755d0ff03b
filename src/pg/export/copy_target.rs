//! The client or the file that a `COPY … TO` writes to.

use std::io;

use ao_vector::lines::Lines;
use pgrx::PgSqlErrorCode::{ERRCODE_DISK_FULL, ERRCODE_IO_ERROR, ERRCODE_PROGRAM_LIMIT_EXCEEDED};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use crate::pg::storage::vacuum::report_progress;
use crate::pg::{Error, sys};

const LONGEST_LINE: usize = (1 << 30) - 2;

/// `DR_copy`, which no header declares.
#[repr(C)]
struct Receiver {
    base: pg_sys::DestReceiver,
    state: *const StateHead,
    rows: u64,
}

/// How `CopyToStateData` starts, which no header declares either.
#[repr(C)]
struct StateHead {
    #[cfg(from_pg18)]
    routine: *const std::ffi::c_void,
    destination: u32,
    file: *mut libc::FILE,
}

const TO_FILE: u32 = 0;
const TO_CLIENT: u32 = 1;

pub struct Target {
    receiver: *mut Receiver,
    /// `None` for the client.
    file: Option<*mut libc::FILE>,
    bytes: u64,
}

impl Target {
    /// # Safety
    /// The receiver is that of a `COPY` statement, which is running for as long as the result is used.
    pub(super) unsafe fn new(receiver: *mut pg_sys::DestReceiver) -> Self {
        let receiver = receiver.cast::<Receiver>();
        // SAFETY: by the caller's promise. The backend's status holds the size of the header.
        unsafe {
            let StateHead { destination, file, .. } = *(*receiver).state;
            assert_eq!(
                destination,
                if file.is_null() { TO_CLIENT } else { TO_FILE },
                "COPY's state has another layout"
            );
            let bytes = (*pg_sys::MyBEEntry).st_progress_param[pg_sys::PROGRESS_COPY_BYTES_PROCESSED as usize] as u64;
            Self { receiver, file: (!file.is_null()).then_some(file), bytes }
        }
    }

    /// Names a table in `pg_stat_progress_copy`.
    pub(super) fn show_table(table: Oid) {
        // SAFETY: it is the backend's own status, and readers see either value whole.
        unsafe { (&raw mut (*pg_sys::MyBEEntry).st_progress_command_target).write_volatile(table) }
    }

    pub(super) fn rows(&self) -> u64 {
        // SAFETY: the statement is running.
        unsafe { (*self.receiver).rows }
    }

    pub fn write(&mut self, lines: &Lines) {
        let text = lines.text();
        if text.len() > LONGEST_LINE && lines.iter().any(|line| line.len() > LONGEST_LINE) {
            Error::new(ERRCODE_PROGRAM_LIMIT_EXCEEDED, "a line of COPY would be longer than 1 GB").raise();
        }
        // SAFETY: the statement is running, so its file is open or its client is in copy mode.
        unsafe {
            match self.file {
                Some(file) if libc::fwrite(text.as_ptr().cast(), 1, text.len(), file) != text.len() => write_failed(),
                Some(_) => {}
                // Clients rely on a message for each row.
                None => pg_guard_ffi_boundary(|| {
                    let send = (*sys::PqCommMethods).putmessage.unwrap_unchecked();
                    lines.iter().for_each(|line| _ = send(b'd' as _, line.as_ptr().cast(), line.len()));
                }),
            }
            (*self.receiver).rows += lines.iter().len() as u64;
        }
        self.bytes += text.len() as u64;
        report_progress(pg_sys::PROGRESS_COPY_BYTES_PROCESSED, self.bytes);
        report_progress(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED, self.rows());
    }
}

fn write_failed() -> ! {
    let cause = io::Error::last_os_error();
    let code = if cause.kind() == io::ErrorKind::StorageFull { ERRCODE_DISK_FULL } else { ERRCODE_IO_ERROR };
    let cause = cause.to_string();
    let reason = cause.split(" (os error").next().unwrap_or_default();
    Error::new(code, format!("could not write to COPY file: {reason}")).raise()
}
