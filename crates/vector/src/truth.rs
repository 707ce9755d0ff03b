//! The results of a condition, in three-valued logic.

use std::rc::Rc;

use crate::{Data, Scalar, Vector, mask};

#[derive(Clone, Debug)]
pub struct Truth {
    /// Not set in a NULL row.
    pub is_true: Vec<bool>,
    pub nulls: Option<Rc<Vec<bool>>>,
}

impl Truth {
    /// `flags` may hold anything in NULL rows.
    pub fn new(mut flags: Vec<bool>, nulls: Option<Rc<Vec<bool>>>) -> Self {
        if let Some(nulls) = &nulls {
            mask::and_not(&mut flags, nulls);
        }
        Self { is_true: flags, nulls }
    }

    pub fn of(values: &Vector) -> Self {
        match &values.data {
            Data::Int(flags) => Self::new(mask::within(flags, 0..=0, true), values.nulls.clone()),
            Data::Constant(value) => Self::new(vec![value.get(0) != Scalar::Int(0); values.len], values.nulls.clone()),
            Data::Dictionary { .. } => Self::of(&values.flatten()),
            _ => Self { is_true: vec![false; values.len], nulls: values.null_mask() },
        }
    }

    pub fn to_vector(&self) -> Vector {
        let flags = self.is_true.iter().map(|&flag| i64::from(flag)).collect();
        Vector { len: self.is_true.len(), data: Data::Int(Rc::new(flags)), nulls: self.nulls.clone() }
    }

    pub fn negated(self) -> Self {
        Self::new(mask::not(&self.is_true), self.nulls)
    }

    pub fn or(mut self, other: Self) -> Self {
        mask::or(&mut self.is_true, &other.is_true);
        let nulls = mask::union(self.nulls, other.nulls).map(|nulls| {
            let mut nulls = Rc::unwrap_or_clone(nulls);
            mask::and_not(&mut nulls, &self.is_true);
            Rc::new(nulls)
        });
        Self { is_true: self.is_true, nulls }
    }

    /// The results for `rows` of `len`. The other rows are false.
    pub fn spread(&self, rows: &[u32], len: usize) -> Self {
        let spread = |flags: &[bool]| {
            let mut all = vec![false; len];
            rows.iter().zip(flags).for_each(|(&row, &flag)| all[row as usize] = flag);
            all
        };
        Self { is_true: spread(&self.is_true), nulls: self.nulls.as_ref().map(|nulls| Rc::new(spread(nulls))) }
    }
}
