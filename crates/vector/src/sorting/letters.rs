//! Compares Latin text by its first letters that differ, without a call to the collation.
//!
//! That is right only under a collation in which each of these letters weighs the same whatever follows it.

use std::cmp::Ordering;

use super::Alphabet;
use crate::accumulate::Collation;

/// Up to the end of Unicode's Latin Extended-A.
const LETTERS: usize = 0x180;
const FIRST_ACCENTED: usize = 0xc0;

/// The weight of each character that counts as one printable ASCII character, but for accent and case. Others have none.
pub struct Letters([u8; LETTERS]);

impl Letters {
    /// Whether a locale is known to order as Unicode's or ISO 14651's default table does. In others, two letters may count
    /// as one, as `ch` does in Czech, and so may digits.
    pub fn suit(locale: &str) -> bool {
        let locale = locale.to_ascii_lowercase();
        let name = locale.strip_suffix(".utf8").or_else(|| locale.strip_suffix(".utf-8")).unwrap_or(&locale);
        let (language, country) = name.split_once(['-', '_']).unwrap_or((name, ""));
        ["und", "en", "de", "fr", "it", "nl", "pt"].contains(&language) && [0, 2].contains(&country.len())
    }

    /// For text in UTF-8.
    pub fn new(collation: Collation) -> Self {
        let mut alphabet = Alphabet::new(collation, true);
        let codes = (usize::from(b' ')..=usize::from(b'~')).chain(FIRST_ACCENTED..LETTERS);
        let letters: Vec<_> = codes.clone().filter_map(|code| char::from_u32(code as u32)).map(String::from).collect();
        let keys = alphabet.keys(letters.iter().map(String::as_bytes));
        let mut plain: Vec<_> = keys
            .iter()
            .zip(&letters)
            .filter(|(key, letter)| !key.is_empty() && letter.is_ascii())
            .map(|(key, _)| key)
            .collect();
        plain.sort_unstable();
        plain.dedup();
        let mut weights = [0; LETTERS];
        for (code, key) in codes.zip(keys.iter()) {
            weights[code] = plain.binary_search(&key).map_or(0, |place| place as u8 + 1);
        }
        Self(weights)
    }

    /// Takes the first character off. `None` if it has no weight, and zero at the end.
    #[inline(always)]
    fn next(&self, text: &mut &[u8]) -> Option<u8> {
        let code;
        (code, *text) = match **text {
            [] => return Some(0),
            [byte @ ..0x80, ref rest @ ..] => (usize::from(byte), rest),
            [high @ 0xc3..=0xc5, low @ 0x80..0xc0, ref rest @ ..] => {
                (usize::from(high & 0x1f) << 6 | usize::from(low & 0x3f), rest)
            }
            _ => return None,
        };
        Some(self.0[code]).filter(|&weight| weight != 0)
    }

    /// `None` where accents, case or other characters may decide.
    #[inline]
    pub fn compare(&self, mut left: &[u8], mut right: &[u8]) -> Option<Ordering> {
        while let Some(((own, later), (other, others_later))) =
            left.split_first_chunk::<8>().zip(right.split_first_chunk())
            && own == other
            && own.is_ascii()
        {
            (left, right) = (later, others_later);
        }
        loop {
            match (self.next(&mut left)?, self.next(&mut right)?) {
                (0, 0) => return None,
                (own, other) if own != other => return Some(own.cmp(&other)),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_locales_suit() {
        for locale in ["en", "en-US", "en_US.UTF-8", "de_DE.utf8", "und"] {
            assert!(Letters::suit(locale), "{locale}");
        }
        for locale in
            ["cs-CZ", "en-u-kn", "en-US-u-kn-true", "en_US_POSIX", "de@collation=phonebook", "de-DE@colNumeric=yes", ""]
        {
            assert!(!Letters::suit(locale), "{locale}");
        }
    }
}
