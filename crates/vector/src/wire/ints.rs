//! Integers as differences from their minimum, in as few whole bytes as hold them.

use super::{Cursor, gather};
use crate::kernel;

pub(super) trait Integer: Copy + Into<i64> {}
impl Integer for i64 {}
impl Integer for u32 {}

#[inline(always)]
fn narrow<const N: usize, T: Integer>(values: &[T], base: i64, out: &mut Vec<u8>, encode: impl Fn(u64) -> [u8; N]) {
    out.push(N as u8);
    let start = out.len();
    out.resize(start + values.len() * N, 0);
    for (bytes, &value) in out[start..].as_chunks_mut().0.iter_mut().zip(values) {
        *bytes = encode(value.into().wrapping_sub(base) as u64);
    }
}

kernel! {
    pub(super) fn write<T: Integer>(values: &[T], out: &mut Vec<u8>) {
        let (min, max) = values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| {
            (min.min(value.into()), max.max(value.into()))
        });
        out.extend_from_slice(&min.to_ne_bytes());
        match max.abs_diff(min) {
            0..=0xff => narrow(values, min, out, |value| [value as u8]),
            0x100..=0xffff => narrow(values, min, out, |value| (value as u16).to_ne_bytes()),
            0x1_0000..=0xffff_ffff => narrow(values, min, out, |value| (value as u32).to_ne_bytes()),
            _ => narrow(values, min, out, u64::to_ne_bytes),
        }
    }
}

/// Where written integers lie.
pub(super) struct Ints {
    base: i64,
    width: u8,
    start: usize,
    len: usize,
}

impl Ints {
    pub(super) fn at(cursor: &mut Cursor<'_>, len: usize) -> Self {
        let base = i64::from_ne_bytes(cursor.array());
        let width = cursor.byte();
        Self { base, width, start: cursor.skip(len * usize::from(width)), len }
    }

    pub(super) fn read<T>(&self, bytes: &[u8], rows: Option<&[u32]>, convert: impl Fn(i64) -> T) -> Vec<T> {
        let bytes = &bytes[self.start..];
        let base = self.base;
        let widen = |difference: i64| convert(base.wrapping_add(difference));
        match self.width {
            1 => gather(bytes, self.len, rows, |[value]| widen(value.into())),
            2 => gather(bytes, self.len, rows, |value| widen(u16::from_ne_bytes(value).into())),
            4 => gather(bytes, self.len, rows, |value| widen(u32::from_ne_bytes(value).into())),
            _ => gather(bytes, self.len, rows, |value| widen(i64::from_ne_bytes(value))),
        }
    }
}
