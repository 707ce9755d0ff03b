//! The server's functions and aggregates that have an entry.

use std::sync::LazyLock;

use ao_tests::Server;
use ao_vector::catalog::{Signature, Type};
use ao_vector::{accumulate, functions};

pub struct Declared {
    pub signature: Signature,
    pub is_strict: bool,
    pub is_volatile: bool,
}

/// Every built-in whose types are known.
pub static DECLARED: LazyLock<Vec<Declared>> = LazyLock::new(|| {
    let rows = Server::shared().session("postgres").rows(
        "SELECT proname, (SELECT string_agg(typname, ' ' ORDER BY n) FROM unnest(proargtypes) WITH ORDINALITY a (oid, n)
                          JOIN pg_type USING (oid)),
                (SELECT typname FROM pg_type WHERE oid = prorettype), proisstrict, provolatile
         FROM pg_proc WHERE oid < 10000 ORDER BY 1, 2",
    );
    let declared = rows.into_iter().filter_map(|row| {
        let text = |column: usize| row[column].as_deref().unwrap_or_default();
        let signature = Signature::new(text(0), text(1).split_whitespace(), text(2))?;
        Some(Declared { signature, is_strict: text(3) == "t", is_volatile: text(4) == "v" })
    });
    declared.collect()
});

/// Those with a kernel.
pub static FUNCTIONS: LazyLock<Vec<functions::Builtin>> = LazyLock::new(|| {
    let known = DECLARED.iter().filter_map(|declared| functions::Builtin::find(declared.signature.clone()));
    known.filter(|function| function.entry.has_kernel()).collect()
});

pub static AGGREGATES: LazyLock<Vec<accumulate::Builtin>> = LazyLock::new(|| {
    DECLARED.iter().filter_map(|declared| accumulate::Builtin::find(declared.signature.clone())).collect()
});

/// The type that stands for a declared one in a call.
pub fn concrete(declared: Type) -> &'static str {
    match declared {
        Type::Any | Type::AnyElement => "int4",
        Type::AnyEnum => "mood",
        Type::Char => "\"char\"",
        Type::CString | Type::Unknown => "text",
        Type::AnyArray | Type::TextArray => "text[]",
        other => other.name(),
    }
}

pub fn literal(value: &str, declared: Type) -> String {
    format!("'{}'::{}", value.replace('\'', "''"), concrete(declared))
}

/// A call as SQL. A type's input and output functions are reached by casts.
pub fn call(signature: &Signature, arguments: &[String]) -> String {
    if signature.result == Type::CString || signature.arguments.first() == Some(&Type::CString) {
        return format!("({})::{}", arguments[0], concrete(signature.result));
    }
    if let ([first, path], Some(Type::TextArray)) = (arguments, signature.arguments.last()) {
        return format!("{}({first}, VARIADIC {path})", signature.name);
    }
    format!("\"{}\"({})", signature.name, arguments.join(", "))
}
