//! The type of a source's field, and the type that holds the values of two.

use std::fmt;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DataType {
    /// Of a field that has only NULLs.
    #[default]
    Unknown,
    Boolean,
    Smallint,
    Integer,
    Bigint,
    /// With the digits before and after the point, if they are limited.
    Numeric(Option<(i32, i32)>),
    Real,
    Double,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Bytea,
    Text,
    Jsonb,
    Array(Box<Self>),
    /// As another server names it.
    Named(String),
    /// What a field is that cannot be loaded.
    Unsupported(String),
}

impl DataType {
    /// A list of plain values is an array. Deeper ones need not be rectangular, as arrays must.
    pub fn list_of(element: Self) -> Self {
        match element {
            Self::Unsupported(_) => element,
            Self::Array(_) | Self::Jsonb => Self::Jsonb,
            _ => Self::Array(Box::new(element)),
        }
    }

    /// Itself, or an array's elements.
    pub fn scalar(&self) -> &Self {
        if let Self::Array(element) = self { element } else { self }
    }

    /// Whether its values are strings, in which a person may have written anything.
    pub fn is_string(&self) -> bool {
        match self {
            Self::Named(name) => name == "text" || name.starts_with("character") && !name.ends_with(']'),
            _ => matches!(self, Self::Text | Self::Bytea),
        }
    }

    /// A type that holds the values of both. For `bigint` and a float that is so only of integers up to 2^53.
    pub fn joined(&self, other: &Self) -> Option<Self> {
        self.widened_for(other).or_else(|| other.widened_for(self))
    }

    fn widened_for(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (_, Self::Unknown)
            | (Self::Integer, Self::Smallint)
            | (Self::Bigint, Self::Smallint | Self::Integer)
            | (Self::Timestamp | Self::TimestampTz, Self::Date)
            | (Self::Jsonb, Self::Array(_))
            | (Self::Unsupported(_), _) => self.clone(),
            (Self::Real | Self::Double, Self::Smallint | Self::Integer | Self::Bigint | Self::Real) => Self::Double,
            (Self::Numeric(limits), _) if other.digits().is_some() => {
                let both = limits.zip(other.digits()?);
                Self::Numeric(both.map(|(one, other)| (one.0.max(other.0), one.1.max(other.1))))
            }
            (Self::Array(one), Self::Array(other)) => Self::Array(Box::new(one.joined(other)?)),
            (Self::Text, _) if !matches!(other, Self::Bytea | Self::Unsupported(_)) => Self::Text,
            _ => return None,
        })
    }

    /// For exact numbers: their limits, if any.
    fn digits(&self) -> Option<Option<(i32, i32)>> {
        match *self {
            Self::Smallint => Some(Some((5, 0))),
            Self::Integer => Some(Some((10, 0))),
            Self::Bigint => Some(Some((19, 0))),
            Self::Numeric(limits) => Some(limits),
            _ => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Numeric(Some((whole, scale))) => return write!(formatter, "numeric({},{scale})", whole + scale),
            Self::Array(element) => return write!(formatter, "{element}[]"),
            Self::Named(name) | Self::Unsupported(name) => name,
            Self::Unknown | Self::Text => "text",
            Self::Boolean => "boolean",
            Self::Smallint => "smallint",
            Self::Integer => "integer",
            Self::Bigint => "bigint",
            Self::Numeric(None) => "numeric",
            Self::Real => "real",
            Self::Double => "double precision",
            Self::Date => "date",
            Self::Time => "time",
            Self::TimeTz => "timetz",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Interval => "interval",
            Self::Uuid => "uuid",
            Self::Bytea => "bytea",
            Self::Jsonb => "jsonb",
        })
    }
}
