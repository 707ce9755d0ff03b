//! PostgreSQL's lists.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, ListCell, Oid};

use super::{Node, Raw};

/// A list in PostgreSQL's memory. Build one with `collect`.
pub struct List<T>(*mut pg_sys::List, PhantomData<T>);

/// What a list can hold.
pub trait Item: Copy {
    /// # Safety
    /// The cell holds a `Self`.
    unsafe fn read(cell: ListCell) -> Self;

    /// # Safety
    /// The list is empty or holds `Self`s.
    unsafe fn append_to(self, list: *mut pg_sys::List) -> *mut pg_sys::List;
}

macro_rules! items {
    ($([$($generic:ident)?] $type:ty: $field:ident, $append:ident;)+) => {$(
        impl<$($generic)?> Item for $type {
            unsafe fn read(cell: ListCell) -> Self {
                // SAFETY: the caller vouches for the cell's content.
                unsafe { Raw::wrap(cell.$field) }
            }

            unsafe fn append_to(self, list: *mut pg_sys::List) -> *mut pg_sys::List {
                // SAFETY: the caller vouches for the list's type.
                unsafe { pg_sys::$append(list, self.unwrap_raw()) }
            }
        }
    )+};
}

items! {
    [T] Node<T>: ptr_value, lappend;
    [T] List<T>: ptr_value, lappend;
    [] i32: int_value, lappend_int;
    [] Oid: oid_value, lappend_oid;
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for List<T> {}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(std::ptr::null_mut(), PhantomData)
    }
}

impl<T, R> Raw<*mut R> for List<T> {
    fn unwrap_raw(self) -> *mut R {
        self.0.cast()
    }

    unsafe fn wrap(raw: *mut R) -> Self {
        Self(raw.cast(), PhantomData)
    }
}

impl<T: Item> List<T> {
    pub fn raw(self) -> *mut pg_sys::List {
        self.0
    }

    pub fn len(self) -> usize {
        // SAFETY: a list is null or live.
        unsafe { self.0.as_ref() }.map_or(0, |list| list.length as usize)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self, index: usize) -> Option<T> {
        // SAFETY: the cell exists, and holds a `T`.
        (index < self.len()).then(|| unsafe { T::read((*self.0).elements.add(index).read()) })
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = T> + DoubleEndedIterator + Clone {
        (0..self.len()).map(move |index| self.get(index).expect("a list shrank while it was read"))
    }

    /// The items, if there are exactly `N`.
    pub fn exactly<const N: usize>(self) -> Option<[T; N]> {
        self.iter().collect::<Vec<_>>().try_into().ok()
    }
}

impl<T: Item> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        // SAFETY: the list is new, and gets only `T`s.
        Self(items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { item.append_to(list) }), PhantomData)
    }
}
