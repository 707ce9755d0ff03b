//! A lookup that has been prefetched waits for nothing, and the prefetching takes few rounds.

use std::collections::BTreeSet;
use std::ops::Range;

use ao_format::{ColumnSpec, Orientation, SlowSource, Source};

use crate::conformance::COMPRESSIONS;
use crate::harness::{File, fill, seal};
use crate::samples::{Random, SAMPLES, Value};

/// Bytes arrive one round after they are requested, and may not be read before.
pub struct Slow {
    bytes: Vec<u8>,
    requested: Vec<Range<u64>>,
    arrived: BTreeSet<u64>,
    is_instant: bool,
}

impl Slow {
    /// One that has all its bytes at hand.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, requested: Vec::new(), arrived: BTreeSet::new(), is_instant: true }
    }

    fn has(&self, offset: u64, len: usize) -> bool {
        self.is_instant || (offset..offset + len as u64).all(|byte| self.arrived.contains(&byte))
    }
}

impl Source for Slow {
    fn read(&mut self, offset: u64, into: &mut [u8]) {
        assert!(self.has(offset, into.len()), "{} bytes at {offset} have not arrived", into.len());
        self.bytes.read(offset, into);
    }
}

impl SlowSource for Slow {
    fn request(&mut self, offset: u64, len: usize) -> bool {
        self.requested.push(offset..offset.saturating_add(len as u64));
        self.has(offset, len)
    }
}

#[test]
fn prefetching_requests_every_byte_that_a_lookup_reads() {
    for seed in 0..12 {
        let random = &mut Random(seed);
        let compression = if seed % 2 == 0 { COMPRESSIONS[0] } else { random.pick(&COMPRESSIONS) };
        let (orientation, null_percent) =
            (random.pick(&[Orientation::Row, Orientation::Column]), random.pick(&[0, 30]));
        let specs: Vec<_> =
            SAMPLES.iter().map(|sample| ColumnSpec { compression, ..ColumnSpec::new(sample.kind) }).collect();
        let columns: Vec<_> = SAMPLES.iter().map(|sample| sample.values(9000, null_percent, seed)).collect();
        let bytes = seal(fill(orientation, &specs, &columns));
        let (file, mut source) = (File::open(bytes.clone()), Slow { is_instant: false, ..Slow::new(bytes) });
        for (column, values) in columns.iter().enumerate().flat_map(|column| [column; 3]) {
            let row = random.below(values.len());
            source.arrived.clear();
            let mut rounds = 0..12;
            while !{
                let is_done = file.segment.prefetch(&mut source, column, row as u32).unwrap();
                source.arrived.extend(source.requested.drain(..).flatten());
                is_done
            } {
                rounds.next().expect("a value is a few reads away");
            }
            assert_eq!(Value::of(file.reader().value(&mut source, column, row as u32).unwrap()), values[row]);
        }
    }
}
