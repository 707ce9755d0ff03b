//! Recognizes the expressions that look at only some paths of a `jsonb` column.

use ao_format::documents::{Cast, Condition, Field, JsonPath, Keys, Target};
use ao_vector::Scalar;
use ao_vector::functions::{Encoding, Environment};
use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::plan::environment::{ArrayReader, Collation};
use crate::pg::plan::{Expr, Node, expr, state};

/// An expression of one column.
pub struct Use {
    pub var: Node<pg_sys::Var>,
    /// All that it depends on lies on these, or below them.
    pub paths: Vec<Keys>,
    /// What the columns of the paths tell of it. Without one, it must be applied to documents.
    pub field: Option<Field>,
}

impl Use {
    pub fn of(source: Expr) -> Option<Self> {
        let (var, field) = match path(source) {
            Some(Path { keys, .. }) if keys.is_empty() => return None,
            Some(Path { var, keys, may_index: true, .. }) => return Some(Self { var, paths: vec![keys], field: None }),
            Some(Path { var, keys, is_text, .. }) => (var, if is_text { Field::Text(keys) } else { Field::Json(keys) }),
            None => match cast(source).or_else(|| condition(source)) {
                Some(found) => found,
                None => return Self::of_jsonpath(source),
            },
        };
        Some(Self { var, paths: field.paths(), field: Some(field) })
    }

    fn of_jsonpath(source: Expr) -> Option<Self> {
        let (function, arguments) = call(source).filter(|(function, _)| JSONPATH_FUNCTIONS.contains(function))?;
        let (Path { var, keys, .. }, text) = (subject(arguments[0])?, literal(arguments[1])?);
        let jsonpath = JsonPath::new(&text, &keys, Collation(Oid::INVALID).encoding() == Encoding::Utf8)?;
        // The functions raise an error unless their variables are an object.
        let has_no_variables = || match arguments[2..] {
            [variables, silent] => {
                literal(variables).is_some_and(|variables| is_empty_object(&variables)) && constant(silent).is_some()
            }
            _ => true,
        };
        let condition = match function {
            pg_sys::F_JSONB_PATH_EXISTS_OPR | pg_sys::F_JSONB_PATH_EXISTS => jsonpath.exists(),
            pg_sys::F_JSONB_PATH_MATCH_OPR | pg_sys::F_JSONB_PATH_MATCH => jsonpath.matches(),
            _ => None,
        };
        if let Some(field) = condition.filter(|_| has_no_variables()).map(Field::Condition) {
            return Some(Self { var, paths: field.paths(), field: Some(field) });
        }
        let paths = jsonpath.paths().filter(|paths| paths.iter().all(|keys| !keys.is_empty()))?;
        (expr::vars(source).len() == 1 && !expr::has_subplan(source)).then_some(Self { var, paths, field: None })
    }

    /// Whether it raises no error, so that it may be evaluated for rows that do not need it.
    pub fn is_total(&self) -> bool {
        matches!(self.field, Some(Field::Json(_) | Field::Text(_) | Field::Condition(_)))
    }
}

const JSONPATH_FUNCTIONS: [u32; 10] = [
    pg_sys::F_JSONB_PATH_EXISTS_OPR,
    pg_sys::F_JSONB_PATH_MATCH_OPR,
    pg_sys::F_JSONB_PATH_EXISTS,
    pg_sys::F_JSONB_PATH_MATCH,
    pg_sys::F_JSONB_PATH_QUERY_FIRST,
    pg_sys::F_JSONB_PATH_QUERY_ARRAY,
    pg_sys::F_JSONB_PATH_EXISTS_TZ,
    pg_sys::F_JSONB_PATH_MATCH_TZ,
    pg_sys::F_JSONB_PATH_QUERY_FIRST_TZ,
    pg_sys::F_JSONB_PATH_QUERY_ARRAY_TZ,
];

fn is_empty_object(document: &[u8]) -> bool {
    matches!(ao_vector::jsonb::Value::of(document), Some(ao_vector::jsonb::Value::Object(pairs)) if pairs.count == 0)
}

fn call(source: Expr) -> Option<(u32, Vec<Expr>)> {
    matches!(source.tag(), NodeTag::T_OpExpr | NodeTag::T_FuncExpr).then_some(())?;
    expr::as_call(source).map(|(function, _, arguments)| (function.to_u32(), arguments.iter().collect()))
}

/// A constant that is not NULL.
fn constant(source: Expr) -> Option<Node<pg_sys::Const>> {
    expr::without_relabeling(source).cast::<pg_sys::Const>().filter(|constant| !constant.constisnull)
}

/// Its bytes. An integer is written out, as it is for a subscript.
fn literal(source: Expr) -> Option<Vec<u8>> {
    match expr::constant_value(constant(source)?).get(0) {
        Scalar::Bytes(bytes) => Some(bytes.to_vec()),
        Scalar::Int(index) => Some(index.to_string().into_bytes()),
        _ => None,
    }
}

/// The elements of a constant `text[]` without NULLs.
fn literals(source: Expr) -> Option<Keys> {
    let elements = ArrayReader::new().elements(&literal(source)?);
    (0..elements.len)
        .map(|at| if let Scalar::Bytes(key) = elements.get(at) { Some(key.to_vec()) } else { None })
        .collect()
}

/// The value that some keys lead to.
struct Path {
    var: Node<pg_sys::Var>,
    keys: Keys,
    /// Whether a key would also pick an element of an array.
    may_index: bool,
    is_text: bool,
}

fn path(source: Expr) -> Option<Path> {
    state::check_stack_depth();
    if let Some(var) = expr::without_relabeling(source).cast::<pg_sys::Var>() {
        return Some(Path { var, keys: Vec::new(), may_index: false, is_text: false });
    }
    let (container, keys, takes_indexes) = if let Some(subscripts) = source.cast::<pg_sys::SubscriptingRef>() {
        (subscripts.refcontainertype == pg_sys::JSONBOID && subscripts.refassgnexpr.is_null()).then_some(())?;
        (subscripts.refexpr(), subscripts.refupperindexpr().iter().map(literal).collect::<Option<Keys>>()?, true)
    } else {
        match call(source)? {
            (pg_sys::F_JSONB_OBJECT_FIELD | pg_sys::F_JSONB_OBJECT_FIELD_TEXT, arguments) => {
                (arguments[0], vec![literal(arguments[1])?], false)
            }
            (pg_sys::F_JSONB_EXTRACT_PATH | pg_sys::F_JSONB_EXTRACT_PATH_TEXT, arguments) => {
                (arguments[0], literals(arguments[1]).filter(|keys| !keys.is_empty())?, true)
            }
            _ => return None,
        }
    };
    let outer = path(container).filter(|outer| !outer.is_text)?;
    let is_index =
        |key: &Vec<u8>| key.last().is_some_and(u8::is_ascii_digit) && !key.iter().any(u8::is_ascii_alphabetic);
    Some(Path {
        may_index: outer.may_index || takes_indexes && keys.iter().any(is_index),
        keys: [outer.keys, keys].concat(),
        is_text: expr::type_of(source) == pg_sys::TEXTOID,
        ..outer
    })
}

/// A `jsonb` value that keys alone lead to.
fn subject(source: Expr) -> Option<Path> {
    path(source).filter(|path| !path.may_index && !path.is_text)
}

/// The operand and the target of a cast that a number or a boolean in a document may go through. It keeps NULLs.
pub fn cast_of_path(source: Expr) -> Option<(Expr, Target)> {
    use pg_sys::{F_BOOL_JSONB, F_FLOAT8_JSONB, F_INT2_JSONB, F_INT4_JSONB, F_INT8_JSONB, F_NUMERIC_JSONB};
    let operand = match (source.cast::<pg_sys::CoerceViaIO>(), call(source)) {
        (Some(cast), _) if expr::type_of(cast.arg()) == pg_sys::TEXTOID => cast.arg(),
        (
            _,
            Some((
                F_INT2_JSONB | F_INT4_JSONB | F_INT8_JSONB | F_NUMERIC_JSONB | F_FLOAT8_JSONB | F_BOOL_JSONB,
                operands,
            )),
        ) => operands[0],
        _ => return None,
    };
    let target = match expr::type_of(source) {
        pg_sys::INT2OID => Target::Int(i16::BITS),
        pg_sys::INT4OID => Target::Int(i32::BITS),
        pg_sys::INT8OID => Target::Int(i64::BITS),
        pg_sys::NUMERICOID => Target::Numeric,
        pg_sys::FLOAT8OID => Target::Float8,
        pg_sys::BOOLOID => Target::Boolean,
        _ => return None,
    };
    Some((operand, target))
}

fn cast(source: Expr) -> Option<(Node<pg_sys::Var>, Field)> {
    let (operand, target) = cast_of_path(source)?;
    let Path { var, keys, is_text, .. } = path(operand).filter(|path| !path.may_index && !path.keys.is_empty())?;
    Some((var, Field::Cast(Cast { keys, is_of_text: is_text, target })))
}

fn condition(source: Expr) -> Option<(Node<pg_sys::Var>, Field)> {
    use pg_sys::{
        F_JSONB_CONTAINED, F_JSONB_CONTAINS, F_JSONB_EQ, F_JSONB_EXISTS, F_JSONB_EXISTS_ALL, F_JSONB_EXISTS_ANY,
    };
    let (function, arguments) = call(source)?;
    let (tested, other) = match (function, &arguments[..]) {
        (F_JSONB_CONTAINED, &[left, right]) => (right, left),
        (F_JSONB_EQ, &[left, right]) if constant(left).is_some() => (right, left),
        (F_JSONB_CONTAINS | F_JSONB_EQ | F_JSONB_EXISTS | F_JSONB_EXISTS_ANY | F_JSONB_EXISTS_ALL, &[left, right]) => {
            (left, right)
        }
        _ => return None,
    };
    let Path { var, keys, .. } = subject(tested)?;
    let condition = match function {
        F_JSONB_CONTAINS | F_JSONB_CONTAINED => Condition::contains(&keys, &literal(other)?),
        F_JSONB_EQ => Condition::equals(&keys, &literal(other)?),
        F_JSONB_EXISTS => Condition::has_keys(&keys, &[literal(other)?], true),
        _ => Condition::has_keys(&keys, &literals(other)?, function == F_JSONB_EXISTS_ALL),
    };
    Some((var, Field::Condition(condition?)))
}
