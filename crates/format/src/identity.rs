//! What a stored column holds, and the optional sections that go with it. A reader ignores those it does not know.

/// What a stored column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role(pub(crate) u8);

impl Role {
    /// An attribute of the table. These columns come first, in the order of their attributes. All others are hidden.
    pub const VALUE: Self = Self(0);
    /// The transaction that inserted each row.
    pub const INSERTER: Self = Self(1);
    /// For each position, the rank of its row's number among the file's. Absent where the two are the same.
    pub const RANKS: Self = Self(2);
    /// For each rank, its position.
    pub const POSITIONS: Self = Self(3);
    /// The types, strings, numbers and containers at one path of a `jsonb` attribute.
    pub(crate) const OF_PATHS: [Self; 4] = [Self(4), Self(5), Self(6), Self(7)];

    /// Whether such a column belongs to no attribute.
    pub(crate) fn is_about_rows(self) -> bool {
        [Self::INSERTER, Self::RANKS, Self::POSITIONS].contains(&self)
    }
}

/// Tells a stored column from the others of its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Counted from 0, which is also what a column about whole rows has.
    pub attribute: u16,
    pub role: Role,
    /// Which part of the attribute's value, in a form that the role defines.
    pub path: Vec<u8>,
}

impl Identity {
    pub fn of_attribute(attribute: usize) -> Self {
        Self { attribute: attribute as u16, role: Role::VALUE, path: Vec::new() }
    }

    /// Of a column that belongs to no attribute.
    pub const fn of_rows(role: Role) -> Self {
        Self { attribute: 0, role, path: Vec::new() }
    }
}

/// The tag of some bytes that a column's record points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section(pub u8);

impl Section {
    pub const BLOOM_FILTERS: Self = Self(1);
    /// Of the first column: what the rows are sorted by.
    pub const SORT_KEY: Self = Self(2);
    /// Of the ranks and the positions: some of their values in full.
    pub const ANCHORS: Self = Self(3);
}
