//! Sets `from_pg16` and its like for the chosen major, and generates the bindings of `src/pg/sys.rs`.

use std::error::Error;
use std::path::Path;

use bindgen::{Abi, EnumVariation};
use pgrx_pg_config::{PgConfig, Pgrx};

/// Code asks "from 18 on" and never "is 18", so that a new major takes the newest branch.
const MAJORS: std::ops::RangeInclusive<u16> = 15..=18;

/// Patterns for what pgrx has no binding of.
const MISSING: &[&str] = &[
    "CheckForSerializableConflict(In|Out|OutNeeded)",
    "PredicateLock(Relation|TID)|TransferPredicateLocksToHeapRelation",
    "NewRelationCreateToastTable",
    "CopyFromStateData|CopySource|EolType|CopyFromErrorCallback|RAW_BUF_SIZE",
    "pq_(startmsgread|endmsgread|peekbyte|getbyte|getmessage)|LARGEST_MESSAGE_BYTES",
    "datumCopy",
    "ExecSetupPartitionTupleRouting|ExecCleanupTupleRouting|ExecFindPartition|RelationGetPartitionQual",
    "find_all_inheritors|find_inheritance_children|get_partition_parent",
    "lc_(collate|ctype)_is_c|pg_newlocale_from_collation|pg_locale_t|pg_locale_struct",
    "geqo",
    "log_smgrcreate",
    "PqCommMethods|PQcommMethods",
    "resolve_aggregate_transtype",
    "toast_compress_datum|(COMPRESSED|LARGEST)_TUPLE_BYTES",
    "xl_heap_(insert|update|delete)|HEAP_(INSERT|UPDATE|DELETE)_BYTES|XLH_.*|XLOG_HEAP2?_.*",
    "xl_btree_reuse_page|REUSE_PAGE_RECORD_BYTES",
];

/// Patterns for functions that must be called without pgrx's wrapper, or are too hot for it.
const UNWRAPPED: &[&str] = &[
    "CopyErrorData|ThrowErrorData|geterrcode|errhint",
    "LockBuffer|UnlockReleaseBuffer|MarkBufferDirty",
    "XLog(BeginInsert|RegisterBuffer|RegisterBufData|Insert)",
    "standard_(ExecutorStart|ExecutorRun|ExecutorFinish|ProcessUtility)",
];

/// What `pg_locale_struct` and `CopyFromStateData` hold besides the fields that are read.
const OPAQUE: &str = "collate_methods|locale_t|CopyFromRoutine";

fn main() -> Result<(), Box<dyn Error>> {
    let is_chosen = |major: &u16| std::env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some();
    let chosen = MAJORS.into_iter().find(is_chosen).ok_or("no feature such as pg18 chooses a major")?;
    for major in MAJORS {
        println!("cargo::rustc-check-cfg=cfg(from_pg{major})");
        if major <= chosen {
            println!("cargo::rustc-cfg=from_pg{major}");
        }
    }

    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let installation = PgConfig::from_env().or_else(|_| Pgrx::from_config()?.get(&format!("pg{chosen}")))?;
    bindgen::builder()
        .header("src/pg/sys.h")
        .clang_arg(format!("-I{}", installation.includedir_server()?.display()))
        .clang_args(installation.cppflags()?.to_string_lossy().split_whitespace())
        .allowlist_item([MISSING, UNWRAPPED, &[OPAQUE]].concat().join("|"))
        .opaque_type(OPAQUE)
        // Every other type is pgrx's.
        .allowlist_recursively(false)
        .default_enum_style(EnumVariation::ModuleConsts)
        .override_abi(Abi::CUnwind, ".*")
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(Path::new(&std::env::var("OUT_DIR")?).join("sys.rs"))?;
    Ok(())
}
