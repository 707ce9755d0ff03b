//! The rows of one block that a reader wants.

use std::ops::Range;

/// At least one row.
#[derive(Clone, Debug)]
pub struct Selection<'a> {
    /// From the first wanted row to the last.
    pub span: Range<usize>,
    /// Ascending, from any origin: the first stands for `span.start`. Absent when the whole span is wanted.
    pub picked: Option<&'a [u32]>,
}

impl<'a> Selection<'a> {
    pub fn all(span: Range<usize>) -> Self {
        Self { span, picked: None }
    }

    /// The row `first`, and others as far from it as they are from the first of `picked`.
    pub fn picked(first: usize, picked: &'a [u32]) -> Self {
        let len = (picked[picked.len() - 1] - picked[0]) as usize + 1;
        Self { span: first..first + len, picked: (picked.len() != len).then_some(picked) }
    }

    pub fn len(&self) -> usize {
        self.picked.map_or(self.span.len(), <[u32]>::len)
    }

    /// Whether at most one row in `ratio` of the span is wanted.
    pub fn is_sparser_than(&self, ratio: usize) -> bool {
        self.len() * ratio <= self.span.len()
    }

    /// The wanted rows, counted from the start of the span, unless that is all of them.
    #[inline]
    pub fn offsets(&self) -> Option<impl ExactSizeIterator<Item = usize> + Clone + use<'a>> {
        let picked = self.picked?;
        let origin = picked[0];
        Some(picked.iter().map(move |row| (row - origin) as usize))
    }

    /// The wanted ones of the span's values.
    pub fn keep<T: Copy>(&self, values: Vec<T>) -> Vec<T> {
        match self.offsets() {
            Some(_) if (values.len() - self.len()) * 32 <= values.len() => self.close_gaps(values),
            Some(offsets) => offsets.map(|offset| values[offset]).collect(),
            None => values,
        }
    }

    /// [`Self::keep`] where few rows are left out, so that most move eight at a time.
    fn close_gaps<T: Copy>(&self, mut values: Vec<T>) -> Vec<T> {
        let picked = self.picked.unwrap_or_default();
        let offset = |row: u32| (row - picked[0]) as usize;
        for (to, rows) in (0..).step_by(8).zip(picked.chunks(8)) {
            match *rows {
                [first, _, _, _, _, _, _, last] if last - first == 7 => {
                    values.copy_within(offset(first)..offset(first) + 8, to)
                }
                _ => (to..).zip(rows).for_each(|(to, &row)| values[to] = values[offset(row)]),
            }
        }
        values.truncate(picked.len());
        values
    }
}
