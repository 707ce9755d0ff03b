//! The stored values of one key column, one for each group.

use std::rc::Rc;

use crate::bytes::move_strings;
use crate::cpu::prefetch;
use crate::key::KeyKind;
use crate::{Bytes, Data, Kind, Scalar, Span, Vector, VectorBuilder};

/// Strings that take less than this are likely to be in the CPU's cache.
const CACHED_BYTES: usize = 128 << 10;

pub(super) struct Column {
    values: Values,
    /// Ends at the last NULL.
    nulls: Vec<bool>,
}

enum Values {
    Int(Vec<i64>),
    /// The buffer is shared with the vectors that `take` returns.
    Bytes(Vec<Span>, Rc<Vec<u8>>),
    Other(Kind, VectorBuilder),
}

impl Column {
    pub(super) fn new(kind: Kind) -> Self {
        let values = match kind {
            Kind::Int => Values::Int(Vec::new()),
            Kind::Bytes => Values::Bytes(Vec::new(), Rc::default()),
            Kind::Float | Kind::Numeric => Values::Other(kind, VectorBuilder::new(kind)),
        };
        Self { values, nulls: Vec::new() }
    }

    fn len(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Bytes(spans, _) => spans.len(),
            Values::Other(_, values) => values.len(),
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.nulls.len()
            + match &self.values {
                Values::Int(values) => size_of_val(values.as_slice()),
                Values::Bytes(spans, buffer) => size_of_val(spans.as_slice()) + buffer.len(),
                Values::Other(_, values) => values.bytes(),
            }
    }

    pub(super) fn clear(&mut self) {
        self.nulls.clear();
        match &mut self.values {
            Values::Int(values) => values.clear(),
            Values::Bytes(spans, buffer) => {
                spans.clear();
                match Rc::get_mut(buffer) {
                    Some(unshared) => unshared.clear(),
                    None => *buffer = Rc::new(Vec::with_capacity(buffer.len())),
                }
            }
            Values::Other(kind, values) => *values = VectorBuilder::new(*kind),
        }
    }

    fn is_null(&self, group: usize) -> bool {
        self.nulls.get(group) == Some(&true)
    }

    pub(super) fn get(&self, group: u32) -> Scalar<'_> {
        let group = group as usize;
        match &self.values {
            _ if self.is_null(group) => Scalar::Null,
            Values::Int(values) => Scalar::Int(values[group]),
            Values::Bytes(spans, buffer) => Scalar::Bytes(within(buffer, spans[group])),
            Values::Other(_, values) => values.get(group),
        }
    }

    /// Appends the given rows of a flat vector.
    pub(super) fn append(&mut self, flat: &Vector, rows: &[u32]) {
        if let Some(nulls) = flat.null_mask() {
            self.nulls.resize(self.len(), false);
            self.nulls.extend(rows.iter().map(|&row| nulls[row as usize]));
        }
        let (positions, rows) = (rows, rows.iter().map(|&row| row as usize));
        match (&mut self.values, &flat.data) {
            (Values::Int(stored), Data::Int(values)) => stored.extend(rows.map(|row| values[row])),
            (Values::Bytes(spans, buffer), Data::Bytes(values)) => {
                let first = spans.len();
                spans.extend(rows.map(|row| values.spans[row]));
                move_strings(&values.buffer, &mut spans[first..], Rc::make_mut(buffer));
            }
            (Values::Int(stored), Data::Null) => stored.extend(rows.map(|_| 0)),
            (Values::Bytes(spans, _), Data::Null) => spans.extend(rows.map(|_| Span::default())),
            (Values::Other(_, stored), _) => stored.extend(flat, positions),
            _ => unreachable!("a key's values are not of its kind"),
        }
    }

    /// Whether each of the given rows of a flat vector equals the value of its group.
    pub(super) fn all_equal(&self, equality: &KeyKind, flat: &Vector, rows: &[u32], groups: &[u32]) -> bool {
        let mut pairs = rows.iter().map(|&row| (row as usize, groups[row as usize] as usize));
        match (equality, &self.values, &flat.data) {
            (KeyKind::Foreign(_), ..) => {}
            (_, Values::Int(stored), Data::Int(values)) => {
                return self.all_agree(flat, pairs, |row, group| values[row] == stored[group]);
            }
            (_, Values::Bytes(spans, buffer), Data::Bytes(values)) => {
                // Fetching all before comparing any lets the cache misses overlap.
                if buffer.len() > CACHED_BYTES {
                    pairs
                        .clone()
                        .for_each(|(_, group)| prefetch(buffer.as_ptr().wrapping_add(spans[group].start as usize)));
                }
                let (own, others, buffer) = (values.spans.as_slice(), values.buffer.as_slice(), buffer.as_slice());
                return self.all_agree(flat, pairs, |row, group| {
                    same_bytes(within(others, own[row]), within(buffer, spans[group]))
                });
            }
            _ => {}
        }
        pairs.all(|(row, group)| equality.equal(flat.get(row), self.get(group as u32)))
    }

    #[inline(always)]
    fn all_agree(
        &self,
        flat: &Vector,
        mut pairs: impl Iterator<Item = (usize, usize)>,
        same: impl Fn(usize, usize) -> bool,
    ) -> bool {
        let nulls = flat.nulls.as_deref();
        let may_be_null = nulls.is_some() || !self.nulls.is_empty();
        pairs.all(|(row, group)| {
            let is_null = may_be_null && nulls.is_some_and(|nulls| nulls[row]);
            (!may_be_null || is_null == self.is_null(group)) && (is_null || same(row, group))
        })
    }

    pub(super) fn take(&self, groups: &[u32]) -> Vector {
        let positions = groups.iter().map(|&group| group as usize);
        let data = match &self.values {
            Values::Int(values) => Data::Int(Rc::new(positions.clone().map(|group| values[group]).collect())),
            Values::Bytes(spans, buffer) => Data::Bytes(Bytes {
                spans: Rc::new(positions.clone().map(|group| spans[group]).collect()),
                buffer: buffer.clone(),
            }),
            Values::Other(kind, values) => return values.take(*kind, groups),
        };
        let nulls = (!self.nulls.is_empty()).then(|| positions.map(|group| self.is_null(group)).collect::<Vec<_>>());
        Vector { len: groups.len(), data, nulls: nulls.filter(|nulls| nulls.contains(&true)).map(Rc::new) }
    }
}

#[inline(always)]
fn within(buffer: &[u8], span: Span) -> &[u8] {
    &buffer[span.start as usize..][..span.len as usize]
}

/// `==`, without a call for short strings.
#[inline(always)]
pub(super) fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk()) & (left.last_chunk::<N>() == right.last_chunk())
    }
    match left.len() {
        len if len != right.len() => false,
        0 => true,
        4..8 => same_ends::<4>(left, right),
        8..16 => same_ends::<8>(left, right),
        16..=32 => same_ends::<16>(left, right),
        _ => left == right,
    }
}
