//! A team's temporary files: each member appends to its own, and reads anyone's.
//!
//! They obey `temp_tablespaces` and `temp_file_limit`, and PostgreSQL removes them after an error.

use std::ffi::CString;
use std::io;
use std::sync::atomic::Ordering;

use pgrx::{PgSqlErrorCode, ereport, pg_sys};

use super::Team;

/// The most bytes in one system call.
const MAX_TRANSFER: usize = 1 << 24;
const READ_ONLY: i32 = 0;

/// Where bytes were written.
#[derive(Clone, Copy)]
pub struct FilePlace {
    pub file: u32,
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Files {
    open: Vec<(u32, pg_sys::File)>,
    /// The end of this process's file.
    end: Option<FilePlace>,
}

impl Files {
    pub(super) fn close(self) {
        for (_, file) in self.open {
            // SAFETY: the file is open, and is forgotten with `self`.
            unsafe { pg_sys::FileClose(file) }
        }
    }
}

impl Team {
    /// Writes to the end of this process's file.
    pub fn append(&self, bytes: &[u8]) -> FilePlace {
        let end = self.0.files.borrow().end;
        let place = end.unwrap_or_else(|| self.create_file());
        let file = self.open_file(place.file);
        transfer("write to", bytes.len(), |done, len| {
            let (from, offset) = (bytes[done..].as_ptr().cast_mut(), place.offset + done as u64);
            // SAFETY: the file is open, and `len` bytes at `from` are only read.
            unsafe { pg_sys::FileWrite(file, from.cast(), len as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as i64 }
        });
        self.0.files.borrow_mut().end = Some(FilePlace { offset: place.offset + bytes.len() as u64, ..place });
        self.count_spill(bytes.len() as u64);
        place
    }

    /// Reads what a member has appended.
    pub fn read(&self, place: FilePlace, into: &mut [u8]) {
        let file = self.open_file(place.file);
        transfer("read from", into.len(), |done, len| {
            let (to, offset) = (into[done..].as_mut_ptr(), place.offset + done as u64);
            // SAFETY: the file is open, and there is room for `len` bytes at `to`.
            unsafe { pg_sys::FileRead(file, to.cast(), len as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as i64 }
        });
    }

    fn create_file(&self) -> FilePlace {
        let number = self.run().files.fetch_add(1, Ordering::Relaxed);
        // SAFETY: a query is running, and this process is attached to the file set if there is one.
        let file = unsafe {
            match self.shared() {
                Some(shared) => pg_sys::FileSetCreate(&raw mut (*shared.header).files.fs, name(number).as_ptr()),
                None => {
                    pg_sys::PrepareTempTablespaces();
                    pg_sys::OpenTemporaryFile(false)
                }
            }
        };
        self.0.files.borrow_mut().open.push((number, file));
        FilePlace { file: number, offset: 0 }
    }

    fn open_file(&self, number: u32) -> pg_sys::File {
        if let Some(&(_, file)) = self.0.files.borrow().open.iter().find(|(open, _)| *open == number) {
            return file;
        }
        let shared = self.shared().expect("a team of one reads only its own file");
        // SAFETY: this process is attached to the file set.
        let file = unsafe { pg_sys::FileSetOpen(&raw mut (*shared.header).files.fs, name(number).as_ptr(), READ_ONLY) };
        if file < 0 {
            fail("open", &io::Error::last_os_error());
        }
        self.0.files.borrow_mut().open.push((number, file));
        file
    }
}

fn name(number: u32) -> CString {
    CString::new(format!("ao{number}")).expect("a number holds no zero byte")
}

/// Repeats `step(done, len)`, which returns how many bytes it moved, until `total` are moved.
fn transfer(verb: &str, total: usize, mut step: impl FnMut(usize, usize) -> i64) {
    let mut done = 0;
    while done < total {
        crate::pg::check_for_interrupts();
        match step(done, (total - done).min(MAX_TRANSFER)) {
            ..0 => fail(verb, &io::Error::last_os_error()),
            0 => fail(verb, &io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved as usize,
        }
    }
}

fn fail(verb: &str, cause: &io::Error) -> ! {
    let code = match cause.kind() {
        io::ErrorKind::StorageFull => PgSqlErrorCode::ERRCODE_DISK_FULL,
        _ => PgSqlErrorCode::ERRCODE_IO_ERROR,
    };
    ereport!(ERROR, code, format!("could not {verb} a temporary file: {cause}"));
}
