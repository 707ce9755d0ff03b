//! Consumes and refills the buffer of a `COPY … FROM`, and leaves it as PostgreSQL's own reader expects it.
//!
//! The end of the input, and every problem with it, is left for that reader to find.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use crate::pg::Error;
use crate::pg::sys::{self, CopyFromStateData, CopySource};

const COPY_DATA: i32 = b'd' as i32;

/// The state is that of a running statement, between two records.
impl CopyFromStateData {
    /// The bytes that come next. Text is valid, and in the database's encoding.
    pub(super) fn unread(&self) -> &[u8] {
        let (buffer, start, end) = match self.opts.binary {
            true => (self.raw_buf, self.raw_buf_index, self.raw_buf_len),
            false => (self.input_buf, self.input_buf_index, self.input_buf_len),
        };
        // SAFETY: the buffer is filled that far.
        unsafe { &std::slice::from_raw_parts(buffer.cast(), end as usize)[start as usize..] }
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        assert!(bytes <= self.unread().len());
        *if self.opts.binary { &mut self.raw_buf_index } else { &mut self.input_buf_index } += bytes as i32;
    }

    /// Says whether anything was added.
    pub(super) fn refill(&mut self) -> bool {
        let is_text = !self.opts.binary;
        if self.raw_reached_eof || self.input_reached_error || (is_text && self.need_transcoding) {
            return false;
        }
        // Without a conversion, the input is the part of the raw buffer that has been verified.
        let (read, before) = (if is_text { self.input_buf_index } else { self.raw_buf_index }, self.unread().len());
        (self.raw_buf_index, self.raw_buf_len) = (0, self.raw_buf_len - read);
        // SAFETY: the buffer has room for that many bytes, and a zero after them.
        unsafe {
            let kept = self.raw_buf_len as usize;
            self.raw_buf.copy_from(self.raw_buf.add(read as usize), kept);
            let added = self
                .read(std::slice::from_raw_parts_mut(self.raw_buf.add(kept).cast(), sys::RAW_BUF_SIZE as usize - kept));
            self.raw_buf.add(kept + added).write(0);
            self.raw_buf_len += added as i32;
            self.bytes_processed += added as u64;
            pg_sys::pgstat_progress_update_param(
                pg_sys::PROGRESS_COPY_BYTES_PROCESSED as i32,
                self.bytes_processed as i64,
            );
            if is_text {
                let unverified = self.raw_buf_len - before as i32;
                let valid = pg_sys::pg_encoding_verifymbstr(self.file_encoding, self.raw_buf.add(before), unverified);
                (self.input_buf_index, self.input_buf_len) = (0, before as i32 + valid);
            }
        }
        self.unread().len() > before
    }

    fn read(&mut self, room: &mut [u8]) -> usize {
        // SAFETY: the file or the message buffer is that of the statement's source.
        unsafe {
            if self.copy_src == CopySource::COPY_FILE {
                return libc::fread(room.as_mut_ptr().cast(), 1, room.len(), self.copy_file.cast());
            }
            let message = self.fe_msgbuf;
            if (*message).cursor >= (*message).len && (room.is_empty() || !receive_data(message)) {
                return 0;
            }
            let count = room.len().min(((*message).len - (*message).cursor) as usize);
            room.as_mut_ptr().copy_from_nonoverlapping((*message).data.add((*message).cursor as usize).cast(), count);
            (*message).cursor += count as i32;
            count
        }
    }
}

/// Waits for the client's next message, and takes it if it has data.
unsafe fn receive_data(message: pg_sys::StringInfo) -> bool {
    // SAFETY: no message is being read. A cancel inside one would lose the protocol's place.
    let (is_data, is_whole) = unsafe {
        pg_guard_ffi_boundary(|| {
            pg_sys::QueryCancelHoldoffCount += 1;
            sys::pq_startmsgread();
            let is_data = sys::pq_peekbyte() == COPY_DATA;
            let is_whole = if is_data {
                sys::pq_getbyte();
                sys::pq_getmessage(message, sys::LARGEST_MESSAGE_BYTES) == 0
            } else {
                sys::pq_endmsgread();
                true
            };
            pg_sys::QueryCancelHoldoffCount -= 1;
            (is_data, is_whole)
        })
    };
    if !is_whole {
        let message = "unexpected EOF on client connection with an open transaction";
        Error::new(PgSqlErrorCode::ERRCODE_CONNECTION_FAILURE, message).raise()
    }
    is_data
}
