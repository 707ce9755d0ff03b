//! Batches of texts as the lines of `COPY`'s text and CSV formats.

use crate::{Batch, Bytes, BytesBuilder, Data, Scalar, Span, Vector};

/// A field up to this long is copied in one move, with whatever follows it.
const STEP: usize = 32;

pub struct Dialect {
    pub delimiter: u8,
    pub null: Vec<u8>,
    /// `None` for the text format, which escapes with backslashes.
    pub quoting: Option<Quoting>,
}

pub struct Quoting {
    pub quote: u8,
    pub escape: u8,
    /// For each column, whether every value is quoted.
    pub forced: Vec<bool>,
}

impl Dialect {
    /// Whether there is a byte that keeps a value from being written as it is. Without branches, many go at once.
    #[inline]
    fn has_special(&self, text: &[u8]) -> bool {
        let delimiter = self.delimiter;
        let any = |is_special: &dyn Fn(&[u8]) -> bool| text.chunks(256).any(is_special);
        match self.quoting {
            Some(Quoting { quote, .. }) => any(&|part| {
                part.iter().fold(false, |any, &byte| {
                    any | (byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
                })
            }),
            None => any(&|part| {
                part.iter()
                    .fold(false, |any, &byte| any | (byte == delimiter) | (byte == b'\\') | (8..=13).contains(&byte))
            }),
        }
    }

    /// Whether CSV must quote a value that has no special byte, lest it read as NULL or as the end of the data.
    #[inline]
    fn is_ambiguous(&self, value: &[u8]) -> bool {
        self.quoting.as_ref().is_some_and(|csv| value == self.null || csv.forced.len() == 1 && value == b"\\.")
    }

    fn write(&self, value: &[u8], out: &mut Vec<u8>) {
        let Some(Quoting { quote, escape, .. }) = self.quoting else {
            for &byte in value {
                match byte {
                    8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                    _ if byte == b'\\' || byte == self.delimiter => out.extend([b'\\', byte]),
                    _ => out.push(byte),
                }
            }
            return;
        };
        out.push(quote);
        let mut start = 0;
        for place in memchr::memchr2_iter(quote, escape, value) {
            out.extend_from_slice(&value[start..place]);
            out.push(escape);
            start = place;
        }
        out.extend_from_slice(&value[start..]);
        out.push(quote);
    }

    /// What each row of a column is written as.
    fn fields(&self, column: usize, texts: &Vector) -> Bytes {
        let (texts, is_forced) = (texts.flatten(), self.quoting.as_ref().is_some_and(|csv| csv.forced[column]));
        let strings = if let Data::Bytes(strings) = &texts.data { Some(strings) } else { None };
        let bytes = strings.map_or(0, Bytes::total_len);
        // One pass over the buffer is quicker than one for each string, unless most of it belongs to other rows.
        let is_plain = strings.is_some_and(|strings| {
            let around =
                if strings.buffer.len() <= 2 * bytes { Some(0..strings.buffer.len()) } else { strings.packed_range() };
            around.is_some_and(|range| !self.has_special(&strings.buffer[range]))
        });
        if let Some(strings) = strings.filter(|_| is_plain && !is_forced && texts.nulls.is_none())
            && (self.quoting.is_none() || !strings.iter().any(|value| self.is_ambiguous(value)))
        {
            return strings.clone();
        }
        let mut fields = BytesBuilder::with_capacity(texts.len, bytes + 2 * texts.len);
        for row in 0..texts.len {
            match texts.get(row) {
                Scalar::Bytes(value)
                    if is_forced || self.is_ambiguous(value) || !is_plain && self.has_special(value) =>
                {
                    fields.push_with(|out| self.write(value, out));
                }
                Scalar::Bytes(value) => fields.push(value),
                _ => fields.push(&self.null),
            }
        }
        fields.finish()
    }
}

/// The lines of one batch at a time.
pub struct Lines {
    dialect: Dialect,
    /// It may go on after the last line.
    buffer: Vec<u8>,
    /// A zero, and then where each line ends.
    ends: Vec<usize>,
}

impl Lines {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, buffer: Vec::new(), ends: vec![0] }
    }

    /// Replaces the lines by those of a batch of texts.
    pub fn format(&mut self, texts: &Batch) {
        let fields: Vec<_> =
            texts.columns.iter().enumerate().map(|(at, texts)| self.dialect.fields(at, texts)).collect();
        let room = fields.iter().map(Bytes::total_len).sum::<usize>() + texts.len * (fields.len() + 1) + STEP;
        self.buffer.resize(room.max(self.buffer.len()), 0);
        self.ends.truncate(1);

        let columns: Vec<(&[Span], &[u8])> = fields.iter().map(|field| (&field.spans[..], &field.buffer[..])).collect();
        let (out, delimiter, mut end) = (&mut self.buffer[..], self.dialect.delimiter, 0);
        for row in 0..texts.len {
            for &(spans, buffer) in &columns {
                let (rest, len) = (&buffer[spans[row].start as usize..], spans[row].len as usize);
                match rest.first_chunk::<STEP>() {
                    Some(step) if len <= STEP => out[end..end + STEP].copy_from_slice(step),
                    _ => out[end..end + len].copy_from_slice(&rest[..len]),
                }
                out[end + len] = delimiter;
                end += len + 1;
            }
            end += usize::from(columns.is_empty());
            out[end - 1] = b'\n';
            self.ends.push(end);
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.buffer[..self.ends[self.ends.len() - 1]]
    }

    /// Each with its line feed.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ends.windows(2).map(|ends| &self.buffer[ends[0]..ends[1]])
    }
}
