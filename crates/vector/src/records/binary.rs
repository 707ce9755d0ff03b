//! The records of the binary format: a count of fields, and each field after its length.

use super::{End, NULL, Places, Stop};

#[inline(always)]
pub(super) fn split(input: &[u8], start: usize, mut places: Places) -> Result<End, Stop> {
    let count = i16::from_be_bytes(*input[start..].first_chunk().ok_or(Stop::Incomplete)?);
    if usize::try_from(count) != Ok(places.width) {
        return Err(Stop::Unusual);
    }
    let mut at = start + size_of_val(&count);
    for column in 0..places.width {
        let len = i32::from_be_bytes(*input.get(at..).and_then(<[u8]>::first_chunk).ok_or(Stop::Incomplete)?);
        at += size_of_val(&len);
        match usize::try_from(len) {
            Ok(len) => {
                places.set(column, at..at + len, 0)?;
                at += len;
            }
            Err(_) if len == -1 => places.set(column, at..at, NULL)?,
            Err(_) => return Err(Stop::Unusual),
        }
    }
    if at <= input.len() { Ok(End { content: at, next: at, lines: 1 }) } else { Err(Stop::Incomplete) }
}
