//! Casts of the value at a path, where its stored form shows the result. The others are left to the cast itself, which
//! may raise an error.

use std::rc::Rc;

use ao_vector::functions::min_max;
use ao_vector::jsonb::Type;
use ao_vector::{Data, Decimal, Kind, Scalar, Vector, VectorBuilder, numeric};

use super::Keys;
use super::field::{Columns, Field, FieldSummary, Footer, Types};
use super::tree::{Holding, Node};
use crate::{Bounds, Damage};

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// Of so many bits.
    Int(u32),
    Numeric,
    Float8,
    Boolean,
}

#[derive(Clone)]
pub struct Cast {
    pub keys: Keys,
    /// Whether it is applied to `->>` and not to `->`.
    pub is_of_text: bool,
    pub target: Target,
}

fn fits(value: i128, bits: u32) -> bool {
    matches!(value >> (bits - 1), 0 | -1)
}

impl Cast {
    pub fn operand(&self) -> Field {
        if self.is_of_text { Field::Text(self.keys.clone()) } else { Field::Json(self.keys.clone()) }
    }

    pub(super) fn read(&self, node: &Node, columns: &mut Columns<'_>) -> Result<Vector, Damage> {
        if self.target == Target::Boolean {
            let types = columns.types(node)?;
            let nulls: Vec<_> = types.iter().map(|&of| of != Type::False as u8 && of != Type::True as u8).collect();
            let values = Vector::of_integers(types.iter().map(|&of| (of == Type::True as u8).into()).collect());
            return Ok(values.with_nulls(nulls.contains(&true).then(|| Rc::new(nulls))));
        }
        let numbers = columns.read(node, Holding::Numbers)?;
        let data = match (self.target, &numbers.data) {
            (Target::Numeric, _) | (_, Data::Null) => return Ok(numbers),
            (Target::Int(bits), Data::Decimal(Decimal { units, scale: 0, .. }))
                if bits == i64::BITS || <[i64; 2]>::from(min_max(units)).iter().all(|&end| fits(end.into(), bits)) =>
            {
                Data::Int(units.clone())
            }
            (Target::Float8, Data::Decimal(Decimal { units, scale, .. })) => {
                Data::Float(Rc::new(units.iter().map(|&units| numeric::to_float((units.into(), *scale))).collect()))
            }
            _ => return Ok(self.convert_each(&numbers)),
        };
        Ok(Vector { data, ..numbers })
    }

    fn convert_each(&self, numbers: &Vector) -> Vector {
        let kind = if self.target == Target::Float8 { Kind::Float } else { Kind::Int };
        let mut results = VectorBuilder::with_capacity(kind, numbers.len);
        for row in 0..numbers.len {
            results.push(match (self.target, numeric::of_scalar(numbers.get(row))) {
                (Target::Int(bits), Some((units, 0))) if fits(units, bits) => Scalar::Int(units as i64),
                (Target::Float8, Some(number)) => Scalar::Float(numeric::to_float(number)),
                _ => Scalar::Null,
            });
        }
        results.finish()
    }

    /// `None` unless the stored values show the result in every row.
    pub(super) fn extent(
        &self,
        node: &Node,
        types: Types,
        footer: &mut Footer<'_>,
    ) -> Result<Option<FieldSummary>, Damage> {
        // As text, a JSON null is NULL.
        let taken = if self.target == Target::Boolean { [Type::False, Type::True] } else { [Type::Number; 2] };
        if !types.is_within(&[taken[0], taken[1], if self.is_of_text { Type::Null } else { taken[0] }]) {
            return Ok(None);
        }
        if self.target == Target::Boolean {
            let stored = footer.extent(node, Holding::Types)?;
            return Ok(Some(FieldSummary {
                may_be_null: stored.may_be_null || types.has(Type::Null),
                may_be_present: types.has(Type::False) || types.has(Type::True),
                bounds: Some(Bounds::Int((!types.has(Type::False)).into(), types.has(Type::True).into())),
                column: None,
            }));
        }
        let numbers = footer.extent(node, Holding::Numbers)?;
        let bounds = match (self.target, numbers.bounds) {
            _ if self.target == Target::Numeric || !numbers.may_be_present => return Ok(Some(numbers)),
            (Target::Int(bits), Some(Bounds::Decimal { min, max, scale: 0, uniform: true }))
                if fits(min.into(), bits) && fits(max.into(), bits) =>
            {
                Bounds::Int(min, max)
            }
            (Target::Float8, Some(Bounds::Decimal { min, max, scale, .. })) => {
                Bounds::Float(numeric::to_float((min.into(), scale)), numeric::to_float((max.into(), scale)))
            }
            _ => return Ok(None),
        };
        Ok(Some(FieldSummary { bounds: Some(bounds), column: None, ..numbers }))
    }
}
