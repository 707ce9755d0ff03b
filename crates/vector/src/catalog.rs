//! PostgreSQL's built-in types and functions, known by their names in its catalog.

use std::fmt;

use crate::Kind;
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

/// How a type's values lie in an array.
#[derive(Clone, Copy)]
pub struct Layout {
    pub(crate) kind: Kind,
    /// `None` for values that start with their length.
    pub(crate) width: Option<usize>,
    pub(crate) alignment: usize,
}

const fn fixed(kind: Kind, width: usize, alignment: usize) -> Option<Layout> {
    Some(Layout { kind, width: Some(width), alignment })
}

const fn varying(kind: Kind) -> Option<Layout> {
    Some(Layout { kind, width: None, alignment: 4 })
}

macro_rules! types {
    ($($variant:ident $name:literal $comparable:expr, $layout:expr;)+) => {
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

            pub fn layout(self) -> Option<Layout> {
                match self {
                    $(Self::$variant => $layout,)+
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
    Any "any" No, None;
    AnyEnum "anyenum" ForEquality(Order::Int), None;
    AnyArray "anyarray" No, None;
    AnyElement "anyelement" No, None;
    Bool "bool" Fully(Order::Int), fixed(Kind::Int, 1, 1);
    Bpchar "bpchar" ByCollation(Order::Padded), varying(Kind::Bytes);
    Bytea "bytea" Fully(Order::Bytes), varying(Kind::Bytes);
    Char "char" ForEquality(Order::Int), fixed(Kind::Int, 1, 1);
    CString "cstring" No, None;
    Date "date" Fully(Order::Int), fixed(Kind::Int, 4, 4);
    Float4 "float4" Fully(Order::Float), fixed(Kind::Float, 4, 4);
    Float8 "float8" Fully(Order::Float), fixed(Kind::Float, 8, 8);
    Int2 "int2" Fully(Order::Int), fixed(Kind::Int, 2, 2);
    Int4 "int4" Fully(Order::Int), fixed(Kind::Int, 4, 4);
    Int8 "int8" Fully(Order::Int), fixed(Kind::Int, 8, 8);
    Interval "interval" Fully(Order::Interval), fixed(Kind::Bytes, 16, 8);
    Jsonb "jsonb" No, varying(Kind::Bytes);
    Lsn "pg_lsn" ForEquality(Order::Int), fixed(Kind::Int, 8, 8);
    Macaddr "macaddr" Fully(Order::Bytes), fixed(Kind::Bytes, 6, 4);
    Macaddr8 "macaddr8" Fully(Order::Bytes), fixed(Kind::Bytes, 8, 4);
    Money "money" Fully(Order::Int), fixed(Kind::Int, 8, 8);
    Numeric "numeric" Fully(Order::Decimal), varying(Kind::Numeric);
    Oid "oid" ForEquality(Order::Int), fixed(Kind::Int, 4, 4);
    Text "text" ByCollation(Order::Bytes), varying(Kind::Bytes);
    TextArray "_text" No, None;
    Time "time" Fully(Order::Int), fixed(Kind::Int, 8, 8);
    Timestamp "timestamp" Fully(Order::Int), fixed(Kind::Int, 8, 8);
    Timestamptz "timestamptz" Fully(Order::Int), fixed(Kind::Int, 8, 8);
    Unknown "unknown" No, None;
    Uuid "uuid" Fully(Order::Bytes), fixed(Kind::Bytes, 16, 1);
    Varchar "varchar" ByCollation(Order::Bytes), varying(Kind::Bytes);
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
}

/// An entry of the list of known functions, or of that of known aggregates.
pub trait Listed: Sized + 'static {
    const ALL: &'static [&'static [Self]];

    fn patterns(&self) -> Patterns;
}

/// A function or an aggregate that has an entry.
pub struct Builtin<E: Listed> {
    pub signature: Signature,
    pub entry: &'static E,
}

impl<E: Listed> Builtin<E> {
    /// With the first entry that names it. It goes through all entries, so callers keep the result.
    pub fn find(signature: Signature) -> Option<Self> {
        let text = signature.to_string();
        let names_it = |entry: &&E| entry.patterns().iter().any(|pattern| matches(pattern, &text));
        Some(Self { entry: E::ALL.iter().copied().flatten().find(names_it)?, signature })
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
