//! Finds the matches and groups that PostgreSQL would, or says that it is not sure to.

use std::ops::Range;

use regex_automata::meta::{Cache, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, MatchKind};

use super::agreement::{Agreement, agreement};
use super::syntax::Expression;

/// A search does not check for interrupts, so longer text is left to PostgreSQL.
const MOST_TEXT_BYTES: usize = 64 << 10;

/// PostgreSQL may choose another match in this text.
pub struct Unsure;

/// How much of a match is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Presence,
    Groups,
}

impl Wanted {
    pub fn parse(self, pattern: &[u8], ignores_case: bool) -> Option<Expression> {
        Expression::parse(pattern, ignores_case).filter(|found| self == Self::Presence || agreement(found).is_some())
    }
}

struct Engine(Regex, Cache);

impl Engine {
    fn new(expression: &Expression, kind: MatchKind, captures: WhichCaptures) -> Option<Self> {
        let config = Regex::config().match_kind(kind).which_captures(captures);
        let regex = Regex::builder().configure(config).build_from_hir(&expression.hir()).ok()?;
        let cache = regex.create_cache();
        Some(Self(regex, cache))
    }
}

pub struct Matcher {
    first: Engine,
    /// Present where the first match may not be the longest.
    longest: Option<Engine>,
    /// The start and the end of the last match, and then of each of its groups.
    slots: Vec<Option<NonMaxUsize>>,
    asks_locale: bool,
}

impl Matcher {
    pub fn new(pattern: &[u8], ignores_case: bool, wanted: Wanted) -> Option<Self> {
        let expression = wanted.parse(pattern, ignores_case)?;
        let captures = if wanted == Wanted::Groups { WhichCaptures::All } else { WhichCaptures::Implicit };
        let longest = match wanted == Wanted::Groups && agreement(&expression) == Some(Agreement::IfLongest) {
            true => Some(Engine::new(&expression, MatchKind::All, WhichCaptures::Implicit)?),
            false => None,
        };
        Some(Self {
            first: Engine::new(&expression, MatchKind::LeftmostFirst, captures)?,
            longest,
            slots: vec![None; 2 * (1 + expression.groups as usize)],
            asks_locale: expression.asks_locale,
        })
    }

    pub fn groups(&self) -> usize {
        self.slots.len() / 2 - 1
    }

    /// Whether it can search this text. `None` for text that is damaged.
    #[inline]
    pub fn takes(&self, text: &[u8]) -> Option<bool> {
        let is_printable = text.iter().fold(true, |all, byte| all & (b' '..=b'~').contains(byte));
        let is_common = |byte: &u8| matches!(byte, b'\t'..=b'\r' | b' '..=b'~');
        if !is_printable && (text.contains(&0) || str::from_utf8(text).is_err()) {
            return None;
        }
        Some(text.len() <= MOST_TEXT_BYTES && (is_printable || !self.asks_locale || text.iter().all(is_common)))
    }

    #[inline]
    pub fn is_match(&mut self, text: &[u8]) -> bool {
        self.first.0.search_half_with(&mut self.first.1, &Input::new(text).earliest(true)).is_some()
    }

    /// The first match from a place on. `groups` of its groups are then known.
    #[inline]
    pub fn find(&mut self, text: &[u8], from: usize, groups: usize) -> Result<Option<Range<usize>>, Unsure> {
        let (input, slots) = (Input::new(text).range(from..), 2 * (1 + groups.min(self.groups())));
        let is_found = self.first.0.search_slots_with(&mut self.first.1, &input, &mut self.slots[..slots]).is_some();
        let Some(found) = self.group(0).filter(|_| is_found) else { return Ok(None) };
        if let Some(Engine(longest, cache)) = self.longest.as_mut().filter(|_| found.end < text.len()) {
            let end = longest.search_half_with(cache, &input.range(found.start..).anchored(Anchored::Yes));
            end.filter(|end| end.offset() == found.end).ok_or(Unsure)?;
        }
        Ok(Some(found))
    }

    /// Calls `visit` for each match, as the flag `g` has it, until that returns false.
    pub fn each_match(
        &mut self,
        text: &[u8],
        groups: usize,
        mut visit: impl FnMut(&Self, Range<usize>) -> bool,
    ) -> Result<(), Unsure> {
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.find(text, from, groups)?
            && visit(self, found.clone())
        {
            // After an empty match, the engine itself goes on to the start of a character.
            from = found.end + usize::from(found.is_empty());
            crate::interrupts::check();
        }
        Ok(())
    }

    /// A group of the last match, if it took part. Group 0 is the whole.
    #[inline]
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        Some(self.slots.get(2 * number)?.as_ref()?.get()..self.slots[2 * number + 1]?.get())
    }
}
