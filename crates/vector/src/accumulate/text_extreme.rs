//! `min` and `max` of strings, and of other values that are held as bytes.

use std::cmp::Ordering;

use super::states::collect;
use super::{Accumulator, Collation, End, Output, Overflow, Summary};
use crate::functions::Order;
use crate::group::Groups;
use crate::key::hash_int;
use crate::{Data, Kind, Scalar, Vector, mask};

/// How many pairs of a group and a dictionary entry are remembered.
const OFFERS_KEPT: usize = 1 << 14;

/// Where a group's best value lies in the buffer. `room` is zero until it has one.
#[derive(Clone, Copy, Default)]
struct Place {
    start: usize,
    len: u32,
    room: u32,
    /// Its [`Order::rough_rank`], by which most other values lose without a look at the buffer.
    rank: i64,
}

pub(super) struct TextExtreme {
    end: End,
    order: Option<Order>,
    collation: Option<Collation>,
    places: Vec<Place>,
    buffer: Vec<u8>,
    /// Entries of this dictionary that groups have been offered, since comparing under a collation is slow.
    dictionary: u64,
    offered: Vec<(u32, u32)>,
}

impl TextExtreme {
    pub(super) fn new(end: End, order: Option<Order>, collation: Option<Collation>) -> Self {
        Self { end, order, collation, places: Vec::new(), buffer: Vec::new(), dictionary: 0, offered: Vec::new() }
    }

    #[inline]
    fn best(&self, group: usize) -> Option<&[u8]> {
        let place = self.places[group];
        (place.room != 0).then(|| &self.buffer[place.start..][..place.len as usize])
    }

    #[inline]
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        match &self.collation {
            None => left.cmp(right),
            Some(_) if left == right => Ordering::Equal,
            Some(collation) => collation(left, right),
        }
    }

    #[inline(always)]
    fn offer(&mut self, group: usize, value: &[u8]) {
        let (rank, best) = (self.order.map_or(0, |order| order.rough_rank(value)), &self.places[group]);
        let loses = if self.end == End::Least { rank > best.rank } else { rank < best.rank };
        if best.room == 0 || !loses {
            self.offer_ranked(group, value, rank);
        }
    }

    fn offer_ranked(&mut self, group: usize, value: &[u8], rank: i64) {
        if self.best(group).is_some_and(|best| !self.end.prefers(self.compare(value, best))) {
            return;
        }
        let place = &mut self.places[group];
        (place.len, place.rank) = (value.len() as u32, rank);
        if place.room <= place.len {
            // Growing by half bounds the space that earlier values leave behind.
            place.room = (place.len + 1).max(place.room + place.room / 2);
            place.start = self.buffer.len();
            self.buffer.resize(place.start + place.room as usize, 0);
        }
        self.buffer[place.start..][..value.len()].copy_from_slice(value);
    }

    /// The rows whose entry may be new to their group.
    fn fresh_rows(&mut self, groups: &Groups, codes: &[u32], dictionary: u64) -> Vec<u32> {
        if std::mem::replace(&mut self.dictionary, dictionary) != dictionary {
            self.offered.clear();
            self.offered.resize(OFFERS_KEPT, (u32::MAX, 0));
        }
        let mut is_fresh = vec![false; codes.len()];
        groups.for_each(|group, row| {
            let offer = (group as u32, codes[row]);
            let position = (hash_int(group as i64) as usize).wrapping_add(codes[row] as usize) % OFFERS_KEPT;
            is_fresh[row] = std::mem::replace(&mut self.offered[position], offer) != offer;
        });
        mask::selection(&is_fresh)
    }

    fn offer_all(&mut self, groups: &Groups, values: &Vector) {
        if let (Data::Bytes(strings), None) = (&values.data, &values.nulls) {
            return groups.for_each(|group, row| self.offer(group, strings.get(row)));
        }
        groups.for_each(|group, row| {
            if let Scalar::Bytes(value) = values.get(row) {
                self.offer(group, value);
            }
        });
    }

    fn values(&self, groups: &[u32]) -> Vector {
        collect(Kind::Bytes, groups.iter().map(|&group| self.best(group as usize).map_or(Scalar::Null, Scalar::Bytes)))
    }
}

impl Accumulator for TextExtreme {
    fn grow(&mut self, groups: usize) {
        self.places.resize(groups, Place::default());
    }

    fn clear(&mut self) {
        self.places.clear();
        self.buffer.clear();
        self.dictionary = 0;
    }

    fn memory(&self) -> usize {
        size_of_val(self.places.as_slice()) + self.buffer.len()
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        match &arguments[0].data {
            Data::Dictionary { codes, dictionary } => {
                let rows = self.fresh_rows(groups, codes, dictionary.id);
                self.offer_all(&groups.take(&rows), &arguments[0].take(&rows).flatten());
            }
            _ => self.offer_all(groups, &arguments[0]),
        }
        Ok(())
    }

    fn accepts(&self, summary: &Summary<'_>) -> bool {
        self.collation.is_none() && self.end.of(summary) != Scalar::Null
    }

    fn add_summary(&mut self, summary: &Summary<'_>) {
        if let Scalar::Bytes(value) = self.end.of(summary) {
            self.offer(0, value);
        }
    }

    fn state_width(&self) -> Option<usize> {
        Some(1)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        vec![self.values(groups)]
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        self.offer_all(groups, &states[0]);
        Ok(())
    }

    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        let mut value = Vec::new();
        for &(into, from) in steps {
            let Some(best) = self.best(from as usize) else { continue };
            best.clone_into(&mut value);
            self.offer(into as usize, &value);
        }
        Ok(())
    }

    fn finish(&mut self, _: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        Ok(self.values(groups))
    }
}
