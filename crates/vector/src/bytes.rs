//! Byte strings that share one buffer.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use crate::cpu::prefetch;
use crate::{BATCH_ROWS, Data, Vector, interrupts};

/// Where one string lies in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    /// `range` counts from its start.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start as u32, len: range.len() as u32 }
    }

    #[inline]
    pub fn end(self) -> usize {
        self.start as usize + self.len as usize
    }
}

/// Strings as spans of a shared buffer, so that filters, joins and substrings copy no bytes.
#[derive(Clone, Debug, Default)]
pub struct Bytes {
    pub spans: Rc<Vec<Span>>,
    pub buffer: Rc<Vec<u8>>,
}

impl Bytes {
    pub fn of_places(buffer: Vec<u8>, places: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self {
            spans: Rc::new(places.into_iter().map(|place| Span::default().part(place)).collect()),
            buffer: Rc::new(buffer),
        }
    }

    /// A part of each string. No bytes are copied.
    #[inline]
    pub fn parts(&self, parts: impl IntoIterator<Item = Range<usize>>) -> Self {
        let spans = self.spans.iter().zip(parts).map(|(span, part)| span.part(part)).collect();
        Self { spans: Rc::new(spans), buffer: self.buffer.clone() }
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        let span = self.spans[row];
        &self.buffer[span.start as usize..][..span.len as usize]
    }

    /// The part of the buffer that the strings fill, if they are in order and fill most of it.
    pub fn packed_range(&self) -> Option<Range<usize>> {
        let mut spans = self.spans.iter().filter(|span| span.len > 0).peekable();
        let start = spans.peek()?.start as usize;
        let (end, filled) = spans.try_fold((start, 0), |(end, filled), span| {
            (span.start as usize >= end).then(|| (span.end(), filled + span.len as usize))
        })?;
        (2 * filled >= end - start).then_some(start..end)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.spans.len()).map(|row| self.get(row))
    }
}

impl Vector {
    /// Appends a flat vector's strings to `out`, and calls `ended` with where each ends. NULL is empty.
    pub fn pack_strings(&self, out: &mut Vec<u8>, mut ended: impl FnMut(usize)) {
        let mut end = out.len();
        let Data::Bytes(strings) = &self.data else { return (0..self.len).for_each(|_| ended(end)) };
        let mut spans = Cow::from(&strings.spans[..]);
        if let Some(nulls) = &self.nulls {
            spans.to_mut().iter_mut().zip(nulls.iter()).for_each(|(span, &is_null)| span.len *= u32::from(!is_null));
        }
        append_strings(&strings.buffer, &spans, out);
        for span in spans.iter() {
            end += span.len as usize;
            ended(end);
        }
    }
}

/// A `char(n)` value without its trailing blanks.
#[inline]
pub fn without_padding(value: &[u8]) -> &[u8] {
    &value[..value.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Copies strings of a buffer to the end of `out`, and makes their spans point there.
pub(crate) fn move_strings(buffer: &[u8], spans: &mut [Span], out: &mut Vec<u8>) {
    let mut start = out.len() as u32;
    append_strings(buffer, spans, out);
    assert!(out.len() <= u32::MAX as usize, "the values of one batch exceed 4 GB");
    for span in spans {
        (span.start, start) = (start, start + span.len);
    }
}

/// Appends strings of a buffer to `out`, one after another.
pub(crate) fn append_strings(buffer: &[u8], spans: &[Span], out: &mut Vec<u8>) {
    for spans in spans.chunks(BATCH_ROWS) {
        interrupts::check();
        let (total, longest) =
            spans.iter().fold((0, 0), |(total, longest), span| (total + span.len as usize, span.len.max(longest)));
        match longest {
            ..=16 => append_in_steps::<16>(buffer, spans, total, out),
            17..=32 => append_in_steps::<32>(buffer, spans, total, out),
            _ => append_in_steps::<96>(buffer, spans, total, out),
        }
    }
}

/// Copies `STEP` bytes for each string that is no longer, which spares a call and a branch on its length.
fn append_in_steps<const STEP: usize>(buffer: &[u8], spans: &[Span], total: usize, out: &mut Vec<u8>) {
    out.reserve(total + STEP);
    let mut end = out.spare_capacity_mut().as_mut_ptr().cast::<u8>();
    for (index, span) in spans.iter().enumerate() {
        if let Some(ahead) = spans.get(index + 8) {
            prefetch(buffer.as_ptr().wrapping_add(ahead.start as usize));
        }
        let (rest, len) = (&buffer[span.start as usize..], span.len as usize);
        // SAFETY: `out` has room for all strings and one step more.
        unsafe {
            match rest.first_chunk::<STEP>() {
                Some(step) if len <= STEP => end.cast::<[u8; STEP]>().write(*step),
                _ => end.copy_from_nonoverlapping(rest[..len].as_ptr(), len),
            }
            end = end.add(len);
        }
    }
    // SAFETY: the strings have filled that much.
    unsafe { out.set_len(out.len() + total) };
}

/// Collects strings into [`Bytes`].
#[derive(Debug, Default)]
pub struct BytesBuilder {
    spans: Vec<Span>,
    buffer: Vec<u8>,
}

impl BytesBuilder {
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        Self { spans: Vec::with_capacity(rows), buffer: Vec::with_capacity(bytes) }
    }

    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(|buffer| buffer.extend_from_slice(value));
    }

    /// Adds the string that `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        write(&mut self.buffer);
        assert!(self.buffer.len() <= u32::MAX as usize, "the values of one batch exceed 4 GB");
        self.spans.push(Span { start: start as u32, len: (self.buffer.len() - start) as u32 });
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        let span = self.spans[row];
        &self.buffer[span.start as usize..][..span.len as usize]
    }

    /// The memory that the strings take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.buffer.len() + self.spans.len() * size_of::<Span>()
    }

    pub fn finish(self) -> Bytes {
        Bytes { spans: Rc::new(self.spans), buffer: Rc::new(self.buffer) }
    }
}
