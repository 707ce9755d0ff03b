//! Rows of a few groups, laid out so that adding them up does not wait on memory.
//!
//! Neighbouring rows often have the same group, and each addition to its state would have to wait for the last. So
//! each group gets several lanes in a small array, which rows use in turn.

use crate::kernel;

const LEAST_LANES: usize = 4;
const MOST_LANES: usize = 16;
const PLACES: usize = 1 << u8::BITS;

/// The rows of one batch.
#[derive(Clone, Debug)]
pub struct FewGroups {
    groups: Vec<u32>,
    /// The lanes of one group: a power of two.
    width: usize,
    /// For each row, its group's lane.
    places: Vec<u8>,
    /// For each group, how many rows it has.
    counts: Vec<u32>,
}

impl FewGroups {
    /// Whether the layout pays for `rows` rows of groups below `count`.
    pub(super) fn suits(rows: usize, count: usize) -> bool {
        count * LEAST_LANES <= PLACES.min(rows / 4)
    }

    pub(super) fn new(groups: Vec<u32>, count: usize) -> Self {
        let width = (PLACES / count.next_power_of_two()).min(MOST_LANES);
        let places = places_of(&groups, width as u8);
        let mut lanes = [0u32; PLACES];
        places.iter().for_each(|&place| lanes[usize::from(place)] += 1);
        let counts = lanes.chunks(width).take(count).map(|lanes| lanes.iter().sum()).collect();
        Self { groups, width, places, counts }
    }

    pub(super) fn groups(&self) -> &[u32] {
        &self.groups
    }

    pub(super) fn count(&self) -> usize {
        self.counts.len()
    }

    /// Each group that has rows, and how many.
    pub fn counts(&self) -> impl Iterator<Item = (usize, i64)> {
        self.counts.iter().map(|&count| i64::from(count)).enumerate().filter(|&(_, count)| count > 0)
    }

    /// For each of [`Self::counts`], its values combined in some order. `start` changes nothing when combined.
    #[inline(always)]
    pub fn reduce<T: Copy>(&self, values: &[T], start: T, combine: impl Fn(T, T) -> T) -> impl Iterator<Item = T> {
        let mut lanes = [start; PLACES];
        let mut take =
            |(&place, &value): (&u8, &T)| lanes[usize::from(place)] = combine(lanes[usize::from(place)], value);
        // In rounds of a known length, which the compiler unrolls.
        let ((places, last_places), (values, last_values)) = (self.places.as_chunks::<8>(), values.as_chunks::<8>());
        places.iter().zip(values).for_each(|(places, values)| places.iter().zip(values).for_each(&mut take));
        last_places.iter().zip(last_values).for_each(take);
        self.counts()
            .map(move |(group, _)| lanes[group * self.width..][..self.width].iter().copied().fold(start, &combine))
    }
}

kernel! {
    fn places_of(groups: &[u32], width: u8) -> Vec<u8> {
        let mut places = vec![0; groups.len()];
        for (row, (place, &group)) in places.iter_mut().zip(groups).enumerate() {
            *place = (group << width.trailing_zeros()) as u8 | (row as u8 & (width - 1));
        }
        places
    }
}
