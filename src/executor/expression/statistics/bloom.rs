//! A column's Bloom filters, which can tell that none of a few values is there.

use ao_format::Sought;
use ao_vector::Data;
use ao_vector::functions::{Comparison, Relation};
use ao_vector::key::KeyKind;

use super::{Blocks, Outcomes, Question};

pub(super) fn answer(blocks: &mut dyn Blocks, column: usize, question: &Question<'_>) -> Option<Outcomes> {
    let only;
    let sought = match *question {
        Question::Compares(Comparison { relation: Relation::Equal, order }, other) => {
            let value = other.ends.as_ref().filter(|ends| matches!(ends.data, Data::Constant(_)))?.get(0);
            only = Sought::new(&KeyKind::of(order)?, [value])?;
            &only
        }
        Question::IsPadded(text) => {
            only = Sought::new(&KeyKind::PaddedBytes, [ao_vector::Scalar::Bytes(text)])?;
            &only
        }
        Question::IsAmong(members) => members.few()?,
        _ => return None,
    };
    Some(Outcomes { can_be_true: blocks.may_hold(column, sought)?, ..Outcomes::ANY })
}
