//! The results that a condition can have in a run of rows.

/// What a condition may be for some row.
#[derive(Clone, Copy, PartialEq)]
pub struct Outcomes {
    pub can_be_true: bool,
    pub can_be_false: bool,
    pub can_be_null: bool,
}

impl Outcomes {
    pub const ANY: Self = Self { can_be_true: true, can_be_false: true, can_be_null: true };
    pub const TRUE: Self = Self { can_be_true: true, can_be_false: false, can_be_null: false };
    pub const FALSE: Self = Self::TRUE.negated();
    pub const NULL: Self = Self { can_be_true: false, can_be_false: false, can_be_null: true };

    pub const fn negated(self) -> Self {
        Self { can_be_true: self.can_be_false, can_be_false: self.can_be_true, ..self }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true || other.can_be_true,
            can_be_false: self.can_be_false && other.can_be_false,
            can_be_null: (self.can_be_null || other.can_be_null) && self != Self::TRUE && other != Self::TRUE,
        }
    }

    /// What two findings about the same condition leave.
    pub fn intersection(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true && other.can_be_true,
            can_be_false: self.can_be_false && other.can_be_false,
            can_be_null: self.can_be_null && other.can_be_null,
        }
    }
}
