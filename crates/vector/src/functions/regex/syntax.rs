//! The part of PostgreSQL's advanced regular expressions that means the same to `regex-automata`.

use regex_syntax::hir::{self, ClassUnicode, ClassUnicodeRange, Hir, Look};

/// PostgreSQL's limit on the bounds in `{m,n}`.
const MOST_REPEATS: u32 = 255;
/// With its repeats written out, an expression has no more parts than this. PostgreSQL finds none such too complex.
const MOST_PARTS: usize = 2000;
const MOST_LEVELS: usize = 20;

pub enum Node {
    /// One character of the set.
    Set(ClassUnicode),
    Look(Look),
    Repeat {
        node: Box<Node>,
        min: u32,
        max: Option<u32>,
    },
    /// Alternatives in parentheses, with the number of the group if it captures.
    Group(Vec<Branch>, Option<u32>),
}

pub type Branch = Vec<Node>;

pub struct Expression {
    pub branches: Vec<Branch>,
    pub groups: u32,
    /// Whether the locale decides what it matches in text that is not printable ASCII.
    pub asks_locale: bool,
    pub has_lazy_repeat: bool,
}

impl Expression {
    /// `None` for one that is malformed, or has back references, lookaround, embedded options or other rare syntax.
    pub fn parse(pattern: &[u8], ignores_case: bool) -> Option<Self> {
        let rest = str::from_utf8(pattern).ok().filter(|text| text.len() <= MOST_PARTS && !text.contains('\0'))?;
        (!ignores_case || rest.is_ascii()).then_some(())?;
        let found = Self { branches: Vec::new(), groups: 0, asks_locale: false, has_lazy_repeat: false };
        let mut parser = Parser { rest, ignores_case, found };
        let branches = parser.branches(0).filter(|branches| parser.rest.is_empty() && parts(branches) <= MOST_PARTS)?;
        Some(Self { branches, ..parser.found })
    }

    /// Lazy repeats become greedy, which changes only where a match ends.
    pub fn hir(&self) -> Hir {
        alternation(&self.branches)
    }
}

fn alternation(branches: &[Branch]) -> Hir {
    Hir::alternation(branches.iter().map(|branch| Hir::concat(branch.iter().map(Node::hir).collect())).collect())
}

fn parts(branches: &[Branch]) -> usize {
    branches.iter().flatten().map(Node::parts).fold(1, usize::saturating_add)
}

impl Node {
    fn hir(&self) -> Hir {
        match self {
            Self::Set(set) => Hir::class(hir::Class::Unicode(set.clone())),
            Self::Look(look) => Hir::look(*look),
            &Self::Repeat { ref node, min, max } => {
                Hir::repetition(hir::Repetition { min, max, greedy: true, sub: Box::new(node.hir()) })
            }
            Self::Group(branches, None) => alternation(branches),
            &Self::Group(ref branches, Some(index)) => {
                Hir::capture(hir::Capture { index, name: None, sub: Box::new(alternation(branches)) })
            }
        }
    }

    fn parts(&self) -> usize {
        match self {
            Self::Set(_) | Self::Look(_) => 1,
            Self::Repeat { node, min, max } => node.parts().saturating_mul(max.unwrap_or(min + 1) as usize),
            Self::Group(branches, _) => parts(branches),
        }
    }

    pub fn captures(&self) -> bool {
        match self {
            Self::Set(_) | Self::Look(_) => false,
            Self::Repeat { node, .. } => node.captures(),
            Self::Group(branches, index) => index.is_some() || branches.iter().flatten().any(Self::captures),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    ignores_case: bool,
    found: Expression,
}

fn set_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(first, last)| ClassUnicodeRange::new(first, last)))
}

impl Parser<'_> {
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn branches(&mut self, level: usize) -> Option<Vec<Branch>> {
        let mut branches = vec![Branch::new()];
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if self.take("|") {
                branches.push(Branch::new());
            } else {
                let atom = self.atom(level)?;
                branches.last_mut()?.push(self.repeated(atom)?);
            }
        }
        Some(branches)
    }

    fn atom(&mut self, level: usize) -> Option<Node> {
        let set = match self.next()? {
            '(' if level < MOST_LEVELS => {
                let captures = !self.take("?:");
                self.found.groups += u32::from(captures);
                let index = captures.then_some(self.found.groups);
                let branches = self.branches(level + 1)?;
                return self.take(")").then_some(Node::Group(branches, index));
            }
            '(' | '*' | '+' | '?' | '{' => return None,
            '^' => return Some(Node::Look(Look::Start)),
            '$' => return Some(Node::Look(Look::End)),
            '.' => set_of(&[('\0', char::MAX)]),
            '[' => return self.brackets().map(Node::Set),
            '\\' => match self.constraint() {
                Some(look) => return Some(Node::Look(look)),
                None => self.escape()?,
            },
            literal => set_of(&[(literal, literal)]),
        };
        Some(Node::Set(self.in_both_cases(set)))
    }

    fn repeated(&mut self, atom: Node) -> Option<Node> {
        let (min, max) = match () {
            () if self.take("*") => (0, None),
            () if self.take("+") => (1, None),
            () if self.take("?") => (0, Some(1)),
            () if self.take("{") => {
                let (bounds, rest) = self.rest.split_once('}')?;
                self.rest = rest;
                let number =
                    |text: &str| text.parse().ok().filter(|&number| number <= MOST_REPEATS && !text.starts_with('+'));
                match bounds.split_once(',').unwrap_or((bounds, bounds)) {
                    (min, "") => (number(min)?, None),
                    (min, max) => (number(min)?, Some(number(max)?)),
                }
            }
            () => return Some(atom),
        };
        self.found.has_lazy_repeat |= self.take("?");
        let is_valid = !matches!(atom, Node::Look(_)) && max.is_none_or(|max| max >= min.max(1));
        is_valid.then(|| Node::Repeat { node: Box::new(atom), min, max })
    }

    /// After a backslash.
    fn constraint(&mut self) -> Option<Look> {
        let looks = [
            ("A", Look::Start),
            ("Z", Look::End),
            ("m", Look::WordStartAscii),
            ("M", Look::WordEndAscii),
            ("y", Look::WordAscii),
        ];
        let (_, look) = looks.into_iter().find(|(letter, _)| self.take(letter))?;
        self.found.asks_locale |= !matches!(look, Look::Start | Look::End);
        Some(look)
    }

    /// After a backslash.
    fn escape(&mut self) -> Option<ClassUnicode> {
        let escaped = self.next()?;
        let literal = match escaped {
            'd' | 's' | 'w' | 'D' | 'S' | 'W' => {
                let name =
                    ["digit", "space", "word"].into_iter().find(|name| name.starts_with(escaped.to_ascii_lowercase()));
                let mut set = self.class(name?)?;
                escaped.is_ascii_uppercase().then(|| set.negate());
                return Some(set);
            }
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            _ => Some(escaped).filter(|escaped| escaped.is_ascii_punctuation() || *escaped == ' ')?,
        };
        Some(set_of(&[(literal, literal)]))
    }

    /// Its members among printable ASCII characters and line breaks, on which all locales agree.
    fn class(&mut self, name: &str) -> Option<ClassUnicode> {
        const DIGITS: (char, char) = ('0', '9');
        const LOWER: (char, char) = ('a', 'z');
        const UPPER: (char, char) = ('A', 'Z');
        self.found.asks_locale = true;
        Some(set_of(match name {
            "digit" => &[DIGITS],
            "lower" => &[LOWER],
            "upper" => &[UPPER],
            "alpha" => &[LOWER, UPPER],
            "alnum" => &[DIGITS, LOWER, UPPER],
            "word" => &[DIGITS, LOWER, UPPER, ('_', '_')],
            "space" => &[('\t', '\r'), (' ', ' ')],
            _ => return None,
        }))
    }

    fn brackets(&mut self) -> Option<ClassUnicode> {
        let (is_negated, mut set, mut is_first) = (self.take("^"), ClassUnicode::empty(), true);
        while is_first || !self.take("]") {
            let is_last = self.rest.starts_with("-]");
            let mut member = self.member(is_first || is_last)?;
            if !self.rest.starts_with("-]") && self.take("-") {
                let (first, last) = (only_character(&member)?, only_character(&self.member(false)?)?);
                member = Some(set_of(&[(first, last)])).filter(|_| first <= last && first != '-')?;
            }
            set.union(&member);
            is_first = false;
        }
        let mut set = self.in_both_cases(set);
        is_negated.then(|| set.negate());
        Some(set)
    }

    fn member(&mut self, may_be_hyphen: bool) -> Option<ClassUnicode> {
        match self.next()? {
            '[' if self.take(":") => {
                let (name, rest) = self.rest.split_once(":]")?;
                self.rest = rest;
                self.class(name)
            }
            '[' if self.rest.starts_with(['.', '=']) => None,
            '-' if !may_be_hyphen => None,
            '\\' => self.escape(),
            literal => Some(set_of(&[(literal, literal)])),
        }
    }

    fn in_both_cases(&self, mut set: ClassUnicode) -> ClassUnicode {
        if self.ignores_case {
            let holds = |letter: &char| set.iter().any(|range| (range.start()..=range.end()).contains(letter));
            let others = ('A'..='Z').chain('a'..='z').filter(holds).map(|letter| char::from(letter as u8 ^ 0x20));
            let others = ClassUnicode::new(others.map(|letter| ClassUnicodeRange::new(letter, letter)));
            set.union(&others);
        }
        set
    }
}

pub fn only_character(set: &ClassUnicode) -> Option<char> {
    if let [range] = set.ranges() { Some(range.start()).filter(|&start| start == range.end()) } else { None }
}
