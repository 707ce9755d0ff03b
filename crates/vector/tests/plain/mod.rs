//! What kernels ask of PostgreSQL, without it.

use std::rc::Rc;

use ao_vector::accumulate::Collation;
use ao_vector::catalog::Signature;
use ao_vector::functions::{CaseRules, Encoding, Environment, Period, Styles, ZoneRules};

pub const DAY: i64 = 86_400;

pub fn signature(name: &str, arguments: &[&str], result: &str) -> Signature {
    Signature::new(name, arguments, result).unwrap()
}

/// The C locale, in a zone that is an hour ahead of UTC for every other ten days.
pub struct Plain;

impl Environment for Plain {
    fn major(&self) -> u32 {
        18
    }

    fn encoding(&self) -> Encoding {
        Encoding::Utf8
    }

    fn equates_bytewise(&self) -> bool {
        true
    }

    fn orders_bytewise(&self) -> bool {
        true
    }

    fn collation(&self) -> Collation {
        Rc::new(|left, right| left.cmp(right))
    }

    fn case_rules(&self) -> CaseRules {
        CaseRules::Ascii
    }

    fn styles(&self) -> fn() -> Styles {
        || Styles { has_iso_dates: true, has_shortest_floats: true }
    }

    fn zone_rules(&self) -> Rc<dyn ZoneRules> {
        Rc::new(Self)
    }
}

impl ZoneRules for Plain {
    fn identity(&self) -> usize {
        1
    }

    fn period(&self, time: i64) -> Option<Period> {
        let number = time.div_euclid(10 * DAY);
        Some(Period { offset: 3600 * (number % 2), end: Some((number + 1) * 10 * DAY) })
    }

    fn named(&self, _name: &[u8]) -> Option<Rc<dyn ZoneRules>> {
        None
    }
}
