//! Pointers to PostgreSQL's nodes.

use std::ops::Deref;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, NodeTag};

/// A node that PostgreSQL keeps for as long as the planning or the execution that it belongs to.
pub struct Node<T>(NonNull<T>);

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Node<T> {}

/// The same node, not an equal one.
impl<T> PartialEq for Node<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `Raw::wrap` requires a live node.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Node<T> {
    pub fn raw(self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn tag(self) -> NodeTag {
        // SAFETY: every node starts with its tag.
        unsafe { self.0.cast::<NodeTag>().read() }
    }

    /// The node as a `U`, if that is what it is.
    pub fn cast<U: Tagged>(self) -> Option<Node<U>> {
        U::TAGS.contains(&self.tag()).then(|| Node(self.0.cast()))
    }

    /// A copy in the current memory context, which points at the same nodes.
    pub fn shallow_copy(self) -> Self {
        // SAFETY: the allocation has the node's size.
        unsafe {
            let copy = pg_sys::palloc(size_of::<T>()).cast::<T>();
            copy.copy_from_nonoverlapping(self.raw(), 1);
            Self::wrap(copy)
        }
    }

    /// Changes fields in place.
    pub(in crate::pg) fn update(self, change: impl FnOnce(&mut T)) {
        // SAFETY: the node is live, and references to it last only for one field access.
        change(unsafe { &mut *self.raw() });
    }
}

impl<T: Tagged> Node<T> {
    /// A node of zeros in the current memory context.
    pub(in crate::pg) fn zeroed() -> Self {
        // SAFETY: zeros are valid in every field of a node, and its tag comes first.
        unsafe {
            let node = pg_sys::palloc0(size_of::<T>());
            node.cast::<NodeTag>().write(T::TAGS[0]);
            Self::wrap(node)
        }
    }

    /// The node as the type that it starts with: an `Expr`, a `Path`, a `Plan` or a `PlanState`.
    pub fn base(self) -> Node<T::Base> {
        Node(self.0.cast())
    }
}

/// A type of node.
pub trait Tagged {
    /// The tags of the nodes that have this layout.
    const TAGS: &'static [NodeTag];
    type Base;
}

/// A safe stand-in for the C value `R`.
pub trait Raw<R>: Sized {
    fn unwrap_raw(self) -> R;

    /// # Safety
    /// A pointer must be null only where `Self` allows it, and else point to what `Self` says, for as long as it is used.
    unsafe fn wrap(raw: R) -> Self;
}

macro_rules! plain_values {
    ($($type:ty),+) => {$(
        impl Raw<$type> for $type {
            fn unwrap_raw(self) -> Self {
                self
            }

            unsafe fn wrap(raw: Self) -> Self {
                raw
            }
        }
    )+};
}

plain_values!((), bool, i8, u8, i16, i32, u32, i64, usize, f64, pg_sys::Oid);

impl<T, R> Raw<*mut R> for Option<Node<T>> {
    fn unwrap_raw(self) -> *mut R {
        self.map_or(std::ptr::null_mut(), |node| node.raw().cast())
    }

    unsafe fn wrap(raw: *mut R) -> Self {
        NonNull::new(raw.cast()).map(Node)
    }
}

impl<T, R> Raw<*mut R> for Node<T> {
    fn unwrap_raw(self) -> *mut R {
        self.raw().cast()
    }

    unsafe fn wrap(raw: *mut R) -> Self {
        Self(NonNull::new(raw.cast()).expect("a node is missing"))
    }
}

impl<T: Raw<*mut R>, R> Raw<*const R> for T {
    fn unwrap_raw(self) -> *const R {
        Raw::<*mut R>::unwrap_raw(self).cast_const()
    }

    unsafe fn wrap(raw: *const R) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { Raw::<*mut R>::wrap(raw.cast_mut()) }
    }
}

/// Gives `Node<T>` a method for each pointer field listed, with the type that the field points to.
macro_rules! links {
    ($($node:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        impl $crate::pg::plan::Node<pgrx::pg_sys::$node> {$(
            #[allow(non_snake_case, reason = "named as PostgreSQL names the field")]
            pub fn $field(self) -> $type {
                // SAFETY: PostgreSQL keeps a value of the listed type in this field.
                unsafe { $crate::pg::plan::Raw::wrap((*self).$field) }
            }
        )+}
    )+};
}

/// Declares safe forms of PostgreSQL's functions. After the `=` is the C function, which takes the same arguments.
macro_rules! functions {
    ($($(#[$meta:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? = $c:ident;)+) => {$(
        $(#[$meta])*
        $vis fn $name($($arg: $type),*) $(-> $result)? {
            // SAFETY: the listed types are those that the C function takes and returns.
            unsafe { $crate::pg::plan::Raw::wrap(pgrx::pg_sys::$c($($crate::pg::plan::Raw::unwrap_raw($arg)),*)) }
        }
    )+};
}

pub(crate) use {functions, links};
