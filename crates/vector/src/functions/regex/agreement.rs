//! Where two rules for choosing among matches choose the same.
//!
//! Both take the leftmost start. PostgreSQL then takes the longest match, and gives each *segment* in turn as much of
//! it as it can. A segment is a part that captures, or the run of parts between two such. `regex-automata` instead takes
//! the first way that succeeds, trying earlier alternatives and more repeats first.
//!
//! An expression is *deterministic* if the next character always decides the way, and going on is tried before
//! stopping. Its ways are then tried from the longest to the shortest. So if each segment is deterministic, and the first
//! way is also the longest, the rules agree on every group.

use regex_syntax::hir::ClassUnicode;

use super::syntax::{Branch, Expression, Node};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    Always,
    /// For the texts in which the first match is also the longest.
    IfLongest,
}

pub fn agreement(expression: &Expression) -> Option<Agreement> {
    let stop = || Next { characters: ClassUnicode::empty(), may_stop: true };
    if expression.has_lazy_repeat {
        return None;
    } else if before_branches(&expression.branches, &stop()).is_some() {
        return Some(Agreement::Always);
    }
    let agrees = match &expression.branches[..] {
        _ if expression.groups == 0 => true,
        [parts] => {
            let mut segments = parts.chunk_by(|left, right| !left.captures() && !right.captures());
            segments.all(|segment| before_all(segment, &stop()).is_some())
        }
        _ => false,
    };
    agrees.then_some(Agreement::IfLongest)
}

/// What can come next at some place.
#[derive(Clone)]
struct Next {
    characters: ClassUnicode,
    may_stop: bool,
}

impl Next {
    /// A choice between two ways, of which `self` is tried first. `None` unless it is deterministic.
    fn or_else(mut self, other: &Self) -> Option<Self> {
        let mut shared = self.characters.clone();
        shared.intersect(&other.characters);
        (shared.ranges().is_empty() && !self.may_stop).then_some(())?;
        self.characters.union(&other.characters);
        Some(Self { may_stop: other.may_stop, ..self })
    }
}

fn before_branches(branches: &[Branch], after: &Next) -> Option<Next> {
    let mut starts = branches.iter().map(|branch| before_all(branch, after));
    let first = starts.next()??;
    starts.try_fold(first, |earlier, start| earlier.or_else(&start?))
}

fn before_all(nodes: &[Node], after: &Next) -> Option<Next> {
    nodes.iter().rev().try_fold(after.clone(), |after, node| before(node, &after))
}

/// What can come next before a node, from what can after it. `None` unless the node is deterministic there.
fn before(node: &Node, after: &Next) -> Option<Next> {
    match node {
        Node::Set(set) => Some(Next { characters: set.clone(), may_stop: false }),
        Node::Look(_) => Some(after.clone()),
        Node::Group(branches, _) => before_branches(branches, after),
        Node::Repeat { node, min, max } => {
            // The rules differ on repeats of nothing, and on what a group holds after several.
            let again = first_characters(node).filter(|_| *max == Some(1) || !node.captures())?;
            let again = Next { characters: again, may_stop: false };
            let mut either = after.clone();
            either.characters.union(&again.characters);
            before(node, if *max == Some(1) { after } else { &either })?;
            if *max != Some(*min) {
                again.clone().or_else(after)?;
            }
            Some(if *min == 0 { either } else { again })
        }
    }
}

/// `None` if the node may match no characters.
fn first_characters(node: &Node) -> Option<ClassUnicode> {
    let mut first = ClassUnicode::empty();
    (!add_first(node, &mut first)).then_some(first)
}

/// Says whether the node may match no characters.
fn add_first(node: &Node, first: &mut ClassUnicode) -> bool {
    match node {
        Node::Set(set) => {
            first.union(set);
            false
        }
        Node::Look(_) => true,
        Node::Repeat { node, min, .. } => add_first(node, first) | (*min == 0),
        Node::Group(branches, _) => {
            branches.iter().filter(|branch| branch.iter().all(|node| add_first(node, first))).count() > 0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_patterns_agree_and_ambiguous_groups_do_not() {
        for (pattern, expected) in [
            ("https?://([^/]+)", Some(Agreement::Always)),
            (r"(?:^|&)id=(\d{1,9})(&|$)", Some(Agreement::Always)),
            (r"^https?://(?:www\.)?([^/]+)/.*$", Some(Agreement::IfLongest)),
            ("(.*)@(.*)", Some(Agreement::IfLongest)),
            ("a|ab", Some(Agreement::IfLongest)),
            ("(a|ab)(b?)", None),
            ("a?(?:ab)?(b?)", None),
            ("(a)+", None),
            ("(.*?)x", None),
        ] {
            assert_eq!(agreement(&Expression::parse(pattern.as_bytes(), false).unwrap()), expected, "{pattern}");
        }
    }
}
