//! The variable-length numbers that headers and footers are made of.

use crate::Damage;

/// Fails with `problem` unless `holds`.
#[inline]
pub fn ensure(holds: bool, problem: &str) -> Result<(), Damage> {
    if holds { Ok(()) } else { Err(damage(problem)) }
}

#[cold]
pub fn damage(problem: &str) -> Damage {
    Damage(problem.to_owned())
}

/// Writes what [`Wire`] reads.
pub trait Put {
    fn put(&mut self, value: u64);

    fn put_bytes(&mut self, bytes: &[u8]);

    fn put_count(&mut self, count: usize) {
        self.put(count as u64);
    }

    fn put_signed(&mut self, value: i64) {
        self.put(((value << 1) ^ (value >> 63)) as u64);
    }
}

impl Put for Vec<u8> {
    fn put(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_count(bytes.len());
        self.extend_from_slice(bytes);
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    #[inline]
    pub fn byte(&mut self) -> Result<u8, Damage> {
        self.0.split_off_first().copied().ok_or_else(|| damage("a header ends early"))
    }

    #[inline]
    pub fn flag(&mut self) -> Result<bool, Damage> {
        Ok(self.count(1)? == 1)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Damage> {
        let (mut value, mut shift) = (0, 0);
        while let (Some(&byte), ..64) = (self.0.split_off_first(), shift) {
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(damage("a number in a header has no end"))
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Damage> {
        let folded = self.number()?;
        Ok((folded >> 1) as i64 ^ -((folded & 1) as i64))
    }

    /// A number that fits in a `T`.
    #[inline]
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Result<T, Damage> {
        T::try_from(self.number()?).map_err(|_| damage("a number in a header is out of range"))
    }

    /// A number that is at most `most`.
    #[inline(always)]
    pub fn count(&mut self, most: usize) -> Result<usize, Damage> {
        let count = self.number()?;
        ensure(count <= most as u64, "a number in a header is out of range")?;
        Ok(count as usize)
    }

    /// A length, and that many bytes.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Damage> {
        let len = self.count(usize::MAX)?;
        self.0.split_off(..len).ok_or_else(|| damage("a header ends early"))
    }
}
