//! PostgreSQL's built-in types and functions, known by their names in its catalog.

use std::fmt;

use crate::functions::Order;

/// How far a type's comparison operators follow an [`Order`].
#[derive(Clone, Copy)]
pub(crate) enum Comparable {
    No,
    /// Only `=` and `<>` do: the type is not ordered as its signed integers are.
    ForEquality(Order),
    Fully(Order),
    /// As far as the collation compares bytes.
    ByCollation(Order),
}

macro_rules! types {
    ($($variant:ident $name:literal $comparable:expr,)+) => {
        /// The types that functions with an entry take and return.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Type {
            $($variant,)+
        }

        impl Type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// `name` is `pg_type.typname`.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub(crate) fn comparable(self) -> Comparable {
                use Comparable::*;
                match self {
                    $(Self::$variant => $comparable,)+
                }
            }
        }
    };
}

types! {
    Any "any" No,
    AnyEnum "anyenum" ForEquality(Order::Int),
    Bool "bool" Fully(Order::Int),
    Bpchar "bpchar" ByCollation(Order::Padded),
    Bytea "bytea" Fully(Order::Bytes),
    Char "char" ForEquality(Order::Int),
    CString "cstring" No,
    Date "date" Fully(Order::Int),
    Float4 "float4" Fully(Order::Float),
    Float8 "float8" Fully(Order::Float),
    Int2 "int2" Fully(Order::Int),
    Int4 "int4" Fully(Order::Int),
    Int8 "int8" Fully(Order::Int),
    Interval "interval" Fully(Order::Interval),
    Lsn "pg_lsn" ForEquality(Order::Int),
    Macaddr "macaddr" Fully(Order::Bytes),
    Macaddr8 "macaddr8" Fully(Order::Bytes),
    Money "money" Fully(Order::Int),
    Numeric "numeric" Fully(Order::Decimal),
    Oid "oid" ForEquality(Order::Int),
    Text "text" ByCollation(Order::Bytes),
    Time "time" Fully(Order::Int),
    Timestamp "timestamp" Fully(Order::Int),
    Timestamptz "timestamptz" Fully(Order::Int),
    Uuid "uuid" Fully(Order::Bytes),
}

impl Type {
    /// The width of an integer type.
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Int2 => 16,
            Self::Int4 => 32,
            _ => 64,
        }
    }
}

/// A function or an aggregate as `pg_proc` declares it.
#[derive(Clone, Debug)]
pub struct Signature {
    pub name: String,
    pub arguments: Vec<Type>,
    pub result: Type,
}

impl Signature {
    /// From the names in the catalog. `None` if a type is not one of [`Type`].
    pub fn new(name: &str, arguments: impl IntoIterator<Item: AsRef<str>>, result: &str) -> Option<Self> {
        let arguments = arguments.into_iter().map(|name| Type::named(name.as_ref())).collect::<Option<_>>()?;
        Some(Self { name: name.to_owned(), arguments, result: Type::named(result)? })
    }

    /// The first of `entries` whose patterns name this function.
    pub(crate) fn find_in<E>(&self, entries: &[&'static [E]], patterns: fn(&E) -> Patterns) -> Option<&'static E> {
        let text = self.to_string();
        entries.iter().copied().flatten().find(|entry| patterns(entry).iter().any(|pattern| matches(pattern, &text)))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.name()).collect();
        write!(formatter, "{}({})", self.name, arguments.join(", "))
    }
}

/// Signatures with semicolons between them, as in `int{2|4|8}abs; abs({int2|int4|int8})`. Braces hold alternatives.
/// A name alone stands for every function of that name.
#[derive(Clone, Copy)]
pub struct Patterns(pub &'static str);

impl Patterns {
    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split(';').map(str::trim)
    }
}

/// Whether one of [`Patterns`] names the signature that is written as `text`.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('{') else {
        return text.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('('));
    };
    text.strip_prefix(head).zip(rest.split_once('}')).is_some_and(|(text, (alternatives, tail))| {
        alternatives.split('|').filter_map(|word| text.strip_prefix(word)).any(|text| matches(tail, text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_whole_words() {
        assert!(matches("int{2|4|24}pl", "int24pl(int2, int4)"));
        assert!(matches("substr(text, int4{|, int4})", "substr(text, int4)"));
        assert!(!matches("int{2|4}", "int4pl(int4, int4)"));
        assert!(!matches("date(timestamp)", "date(timestamptz)"));
    }
}
