//! Values in the memory that the processes of a parallel operation share.

use std::ops::Deref;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// A type that several processes may use at once. Structs become so through [`shareable!`].
///
/// # Safety
/// Any bytes are a valid value, it changes only through atomic operations, and it needs no more than 8-byte alignment.
pub unsafe trait Shareable {}

// SAFETY: it is an atomic integer.
unsafe impl Shareable for AtomicU8 {}
// SAFETY: it is an atomic integer.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: it is an atomic integer.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: a shared reference cannot change it.
unsafe impl Shareable for u64 {}
// SAFETY: an array holds nothing but its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Defines a struct that is [`Shareable`]. It compiles only if each field is.
macro_rules! shareable {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$meta])*
        #[repr(C)]
        $visibility struct $name { $($(#[$field_meta])* $field: $type,)+ }

        #[allow(unsafe_code, reason = "the bounds prove it")]
        // SAFETY: the struct holds nothing but its fields, and each of them is shareable.
        unsafe impl $crate::pg::shared_memory::Shareable for $name
        where $($type: $crate::pg::shared_memory::Shareable,)+ {}
    };
}

pub(crate) use shareable;

/// The bytes that PostgreSQL has set aside for one scan or node in a parallel operation's segment.
pub struct SharedSpace {
    start: *mut u8,
    len: usize,
}

impl SharedSpace {
    /// # Safety
    /// `start` is aligned to 8 bytes, and its `len` bytes outlive every use of the result and of what is made from it.
    pub(in crate::pg) unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// For the leader, before any worker starts.
    pub fn initialize<T: Shareable>(self, value: T) -> Shared<T> {
        let shared = self.attach::<T>();
        // SAFETY: the space is aligned and large enough, and no other process has it yet.
        unsafe { shared.0.write(value) };
        shared
    }

    /// The value that the leader put there.
    pub fn attach<T: Shareable>(self) -> Shared<T> {
        assert!(size_of::<T>() <= self.len, "too little shared memory was asked for");
        Shared(self.start.cast())
    }
}

/// The value in a [`SharedSpace`].
pub struct Shared<T>(*mut T);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the space is alive, aligned and large enough, and any bytes are a valid `T`.
        unsafe { &*self.0 }
    }
}
