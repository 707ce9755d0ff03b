//! Text that depends only on a day or another period, written once for each period and kept as a dictionary.

use std::ops::Range;
use std::rc::Rc;

use super::datetime::usual_extent;
use super::operand::{map, min_max};
use super::output::write_all;
use crate::{Data, Dictionary, Vector};

const MOST_PERIODS: i64 = 1 << 15;

#[derive(Default)]
pub struct ByPeriod {
    /// The first period, and the texts from that one on.
    known: Option<(i64, Rc<Dictionary>)>,
    /// The rows since they were written. Writing no more texts than that at most doubles the work.
    rows: i64,
}

impl ByPeriod {
    /// Declines unless all periods are `usual`. `write` must be the same each time.
    pub fn texts(&mut self, periods: &[i64], usual: Range<i64>, write: impl Fn(i64, &mut Vec<u8>)) -> Option<Data> {
        let (least, greatest) = usual_extent(min_max(periods), usual.clone())?;
        self.rows += periods.len() as i64;
        self.known.take_if(|(first, texts)| least < *first || greatest >= *first + texts.values.len as i64);
        let affordable = self.rows.min(MOST_PERIODS);
        if self.known.is_none() && greatest - least < affordable {
            // Later rows may lie a little to either side, or go on in order.
            let margin = ((affordable - (greatest - least)) / 2).min(64 + (greatest - least));
            let range = (least - margin).max(usual.start)..(greatest + 1 + margin).min(usual.end);
            let len = (range.end - range.start) as usize;
            let data = Data::Bytes(write_all((0..len).map(|offset| range.start + offset as i64), &write));
            (self.known, self.rows) = (Some((range.start, Dictionary::new(Vector { len, data, nulls: None }))), 0);
        }
        Some(match &self.known {
            &Some((first, ref texts)) => Data::Dictionary {
                codes: Rc::new(map(periods, move |period| (period - first) as u32)),
                dictionary: texts.clone(),
            },
            None => Data::Bytes(write_all(periods.iter().copied(), write)),
        })
    }
}
