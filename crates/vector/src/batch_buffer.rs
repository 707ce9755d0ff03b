//! Collects batches into one, and knows how much memory they take.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::{Batch, Data, Dictionary, Span, Vector, interrupts};

/// What a vector costs besides its values.
const VECTOR_OVERHEAD: usize = 128;

/// Dictionaries may take this much more than the rows are counted for.
const DICTIONARY_SLACK: usize = 1 << 20;

#[derive(Default)]
pub struct BatchBuffer {
    /// The dictionaries that the batches keep alive, and their size.
    dictionaries: HashSet<u64, foldhash::fast::FixedState>,
    dictionary_bytes: usize,
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
}

impl BatchBuffer {
    pub fn push(&mut self, mut batch: Batch) {
        self.bytes += Self::bytes_of(&batch);
        for column in &mut batch.columns {
            if !self.can_keep(column) {
                *column = Vector::concat(&[column.flatten()]);
            }
        }
        self.rows += batch.len;
        self.batches.push(batch);
    }

    /// False if the vector would keep far more alive than its rows are counted for.
    fn can_keep(&mut self, vector: &Vector) -> bool {
        match &vector.data {
            Data::Bytes(strings) => strings.buffer.len() <= 2 * strings.total_len(),
            Data::Dictionary { dictionary, .. } if !self.dictionaries.contains(&dictionary.id) => {
                let buffer = if let Data::Bytes(entries) = &dictionary.values.data { entries.buffer.len() } else { 0 };
                let total = self.dictionary_bytes + buffer + dictionary.values.len * size_of::<Span>();
                let fits = total <= self.bytes + DICTIONARY_SLACK;
                if fits {
                    self.dictionaries.insert(dictionary.id);
                    self.dictionary_bytes = total;
                }
                fits
            }
            _ => true,
        }
    }

    /// What a batch adds to [`Self::bytes`].
    pub fn bytes_of(batch: &Batch) -> usize {
        batch.columns.iter().map(|column| VECTOR_OVERHEAD + memory(column)).sum()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub fn into_batches(self) -> Vec<Batch> {
        self.batches
    }

    /// All rows in order. Empties the buffer.
    pub fn take_all(&mut self) -> Batch {
        self.take(self.batches.first().map_or(0, |batch| batch.columns.len()), |_| true)
    }

    /// All rows in order, in `width` columns, of which those that are not `wanted` are NULL. Empties the buffer.
    pub fn take(&mut self, width: usize, wanted: impl Fn(usize) -> bool) -> Batch {
        let Self { mut batches, rows, .. } = std::mem::take(self);
        // Column by column, so that only one is ever held twice.
        let columns = (0..width).map(|column| {
            let parts = batches.iter_mut().map(|batch| std::mem::replace(&mut batch.columns[column], Vector::null(0)));
            let parts: Vec<Vector> = parts.collect();
            let values = if wanted(column) { concat(&parts, rows) } else { Vector::null(rows) };
            // Freeing them takes time too.
            parts.into_iter().for_each(|_| interrupts::check());
            values
        });
        Batch { len: rows, columns: columns.collect() }
    }
}

/// The bytes that the rows will take once joined to others.
fn memory(vector: &Vector) -> usize {
    let places = match &vector.data {
        Data::WideDecimal(_) => size_of::<i128>(),
        Data::Null => 0,
        _ => size_of::<i64>(),
    };
    vector.len * places + vector.string_bytes() + vector.nulls.as_ref().map_or(0, |nulls| nulls.len())
}

/// Like [`Vector::concat`], but strings stay codes where their dictionaries together are small, and other values
/// never do.
pub(crate) fn concat(parts: &[Vector], rows: usize) -> Vector {
    if let Some(merged) = merge_dictionaries(parts, rows) {
        return merged;
    }
    match parts {
        [only] => only.flatten(),
        _ => Vector::concat(&parts.iter().inspect(|_| interrupts::check()).map(Vector::flatten).collect::<Vec<_>>()),
    }
}

fn merge_dictionaries(parts: &[Vector], rows: usize) -> Option<Vector> {
    let mut dictionaries: Vec<&Rc<Dictionary>> = Vec::new();
    let mut first_codes = HashMap::with_hasher(foldhash::fast::FixedState::default());
    let mut entries = 0;
    let mut shifted = Vec::with_capacity(parts.len());
    for part in parts {
        let Data::Dictionary { codes, dictionary } = &part.data else { return None };
        let first_code = *first_codes.entry(dictionary.id).or_insert_with(|| {
            dictionaries.push(dictionary);
            entries += dictionary.values.len;
            entries - dictionary.values.len
        });
        if !matches!(dictionary.values.data, Data::Bytes(_)) || (dictionaries.len() > 1 && entries > rows / 2) {
            return None;
        }
        shifted.push((codes, first_code as u32, part));
    }
    let dictionary = match dictionaries[..] {
        [] => return None,
        [only] => only.clone(),
        _ => Dictionary::new(Vector::concat(&dictionaries.iter().map(|each| each.values.clone()).collect::<Vec<_>>())),
    };
    let recoded = shifted.into_iter().map(|(codes, first_code, part)| {
        let codes =
            if first_code == 0 { codes.clone() } else { Rc::new(codes.iter().map(|c| c + first_code).collect()) };
        Vector {
            len: part.len,
            data: Data::Dictionary { codes, dictionary: dictionary.clone() },
            nulls: part.nulls.clone(),
        }
    });
    Some(Vector::concat(&recoded.collect::<Vec<_>>()))
}
