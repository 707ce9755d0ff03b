//! Views of the parse trees that bear on how a table is stored.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys::AlterTableType as Subtype;
use pgrx::pg_sys::{self, NodeTag};
use pgrx::{PgList, is_a};

use crate::pg::options::Name;
use crate::pg::options::catalog::Table;

pub enum Statement<'a> {
    Create(CreateTable<'a>),
    Alter(AlterTable<'a>),
    CreateBrinIndex(TableName<'a>),
}

impl Statement<'_> {
    /// `None` for a statement of any other kind. It calls nothing that can fail.
    ///
    /// # Safety
    /// `tree` is null or a node that outlives the result, and is only read unless it may be edited.
    pub(super) unsafe fn new(tree: *mut pg_sys::Node) -> Option<Self> {
        // SAFETY: each cast follows the node's tag.
        unsafe {
            match tree.as_ref()?.type_ {
                NodeTag::T_CreateStmt => {
                    let create = &mut *tree.cast::<pg_sys::CreateStmt>();
                    let parent = PgList::<pg_sys::RangeVar>::from_pg(create.inhRelations).head();
                    let first = PgList::<pg_sys::Node>::from_pg(create.tableElts).head();
                    let like = first.filter(|&first| is_a(first, NodeTag::T_TableLikeClause));
                    Some(Self::Create(CreateTable {
                        like: like.map(|like| TableName(&*(*like.cast::<pg_sys::TableLikeClause>()).relation)),
                        name: TableName(&*create.relation),
                        partition_of: parent.filter(|_| !create.partbound.is_null()).map(|name| TableName(&*name)),
                        is_partitioned: !create.partspec.is_null(),
                        options: OptionList(&mut create.options),
                        method: &mut create.accessMethod,
                    }))
                }
                NodeTag::T_CreateTableAsStmt => {
                    let into = &mut *(*tree.cast::<pg_sys::CreateTableAsStmt>()).into;
                    Some(Self::Create(CreateTable {
                        name: TableName(&*into.rel),
                        like: None,
                        partition_of: None,
                        is_partitioned: false,
                        options: OptionList(&mut into.options),
                        method: &mut into.accessMethod,
                    }))
                }
                NodeTag::T_ExplainStmt => {
                    let query = (*tree.cast::<pg_sys::ExplainStmt>()).query;
                    is_a(query, NodeTag::T_Query).then(|| Self::new((*query.cast::<pg_sys::Query>()).utilityStmt))?
                }
                NodeTag::T_AlterTableStmt => Some(Self::Alter(AlterTable(&mut *tree.cast()))),
                NodeTag::T_IndexStmt => {
                    let index = &*tree.cast::<pg_sys::IndexStmt>();
                    let table = TableName(index.relation.as_ref()?);
                    (text(index.accessMethod)?.as_c_str() == c"brin").then_some(Self::CreateBrinIndex(table))
                }
                _ => None,
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct TableName<'a>(&'a pg_sys::RangeVar);

impl TableName<'_> {
    pub fn unqualified(self) -> CString {
        // SAFETY: the field is a C string.
        unsafe { text(self.0.relname) }.unwrap_or_default()
    }

    pub fn schema(self) -> Option<CString> {
        // SAFETY: the field is null or a C string.
        unsafe { text(self.0.schemaname) }
    }

    /// Takes no lock: the statement takes its own when it runs.
    pub fn find(self) -> Option<Table> {
        let missing_ok = pg_sys::RVROption::RVR_MISSING_OK;
        // SAFETY: the node is a relation's name.
        Table::find(unsafe {
            pg_sys::RangeVarGetRelidExtended(self.0, pg_sys::NoLock as i32, missing_ok, None, null_mut())
        })
    }
}

/// `CREATE TABLE`, `CREATE TABLE AS`, `SELECT INTO` or `CREATE MATERIALIZED VIEW`.
pub struct CreateTable<'a> {
    pub name: TableName<'a>,
    pub partition_of: Option<TableName<'a>>,
    /// The table of a `LIKE` that comes first among its columns.
    pub like: Option<TableName<'a>>,
    pub is_partitioned: bool,
    pub options: OptionList<'a>,
    method: &'a mut *mut c_char,
}

impl CreateTable<'_> {
    pub fn method(&self) -> Option<CString> {
        // SAFETY: the field is null or a C string.
        unsafe { text(*self.method) }
    }

    pub fn set_method(&mut self, method: Option<&CStr>) {
        // SAFETY: the name is a C string.
        *self.method = method.map_or(null_mut(), |name| unsafe { pg_sys::pstrdup(name.as_ptr()) });
    }
}

/// The list in `WITH (…)`, `SET (…)` or `RESET (…)`.
pub struct OptionList<'a>(&'a mut *mut pg_sys::List);

impl OptionList<'_> {
    /// Removes our options, which PostgreSQL would refuse, and returns each with its value, if it has one.
    pub fn take_ours(&mut self) -> Vec<(Name, Option<CString>)> {
        let (mut ours, mut others) = (Vec::new(), PgList::new());
        // SAFETY: the list holds `DefElem`s.
        unsafe {
            for element in PgList::<pg_sys::DefElem>::from_pg(*self.0).iter_ptr() {
                match Name::parse(CStr::from_ptr((*element).defname).to_bytes()) {
                    Some(name) if (*element).defnamespace.is_null() => {
                        let has_value = !(*element).arg.is_null();
                        ours.push((name, has_value.then(|| text(pg_sys::defGetString(element))).flatten()));
                    }
                    _ => others.push(element),
                }
            }
        }
        *self.0 = others.into_pg();
        ours
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_null()
    }
}

/// Reads the inside of a `WITH (…)` with PostgreSQL's parser. `None` if it holds anything but options of ours.
pub fn parse_our_options(list: &CStr) -> Option<Vec<(Name, Option<CString>)>> {
    if list.to_bytes().trim_ascii().is_empty() {
        return Some(Vec::new());
    }
    let text = CString::new([b"ALTER TABLE t SET (", list.to_bytes(), b"\n)"].concat()).ok()?;
    // SAFETY: the parser returns a list of new statements. Nothing is run.
    let statement = unsafe {
        let statements = pg_sys::raw_parser(text.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
        let statements = PgList::<pg_sys::RawStmt>::from_pg(statements);
        Statement::new((*statements.head().filter(|_| statements.len() == 1)?).stmt)?
    };
    let Statement::Alter(mut statement) = statement else { return None };
    let [Change::Options { list, .. }] = &mut statement.changes()[..] else { return None };
    Some(list.take_ours()).filter(|_| list.is_empty())
}

/// What a subcommand of `ALTER TABLE` does, as far as it matters here.
pub enum Change<'a> {
    /// `column` is `None` for the table's own options.
    Options {
        column: Option<CString>,
        is_reset: bool,
        list: OptionList<'a>,
    },
    /// `None` is `DEFAULT`.
    Method(Option<CString>),
    AddColumn(CString),
    DropColumn(CString),
    Other,
}

/// `ALTER TABLE` or one of its kin, such as `ALTER MATERIALIZED VIEW`.
pub struct AlterTable<'a>(&'a mut pg_sys::AlterTableStmt);

impl AlterTable<'_> {
    pub(super) fn name(&self) -> TableName<'_> {
        // SAFETY: the statement names a relation.
        TableName(unsafe { &*self.0.relation })
    }

    /// Takes the lock that the statement will take, after the same check of ownership.
    pub fn lock_table(&mut self) -> Option<Table> {
        // SAFETY: the statement is whole.
        Table::find(unsafe { pg_sys::AlterTableLookupRelation(self.0, pg_sys::AlterTableGetLockLevel(self.0.cmds)) })
    }

    pub fn changes(&mut self) -> Vec<Change<'_>> {
        // SAFETY: each subcommand is visited once, and lives as long as the statement.
        self.subcommands().into_iter().map(|command| unsafe { change(&mut *command) }).collect()
    }

    pub fn remove(&mut self, unwanted: impl Fn(&Change) -> bool) {
        self.extract(unwanted);
    }

    /// Runs the chosen subcommands now, ahead of the rest of the statement.
    pub fn run_early(&mut self, table: &Table, chosen: impl Fn(&Change) -> bool) {
        let commands = self.extract(chosen);
        if commands.is_null() {
            return;
        }
        // SAFETY: the table is locked, and a running event trigger's collector needs the pair of calls around the work.
        unsafe {
            pg_sys::EventTriggerAlterTableStart((&raw mut *self.0).cast());
            pg_sys::AlterTableInternal(table.oid(), commands, false);
            pg_sys::EventTriggerAlterTableEnd();
            pg_sys::CommandCounterIncrement();
        }
    }

    fn extract(&mut self, chosen: impl Fn(&Change) -> bool) -> *mut pg_sys::List {
        let (mut extracted, mut kept) = (PgList::new(), PgList::new());
        for command in self.subcommands() {
            // SAFETY: the subcommand lives as long as the statement.
            let is_chosen = chosen(&unsafe { change(&mut *command) });
            (if is_chosen { &mut extracted } else { &mut kept }).push(command);
        }
        self.0.cmds = kept.into_pg();
        extracted.into_pg()
    }

    fn subcommands(&self) -> Vec<*mut pg_sys::AlterTableCmd> {
        // SAFETY: the list holds subcommands.
        unsafe { PgList::from_pg(self.0.cmds) }.iter_ptr().collect()
    }
}

/// # Safety
/// `command` is as the parser made it.
unsafe fn change(command: &mut pg_sys::AlterTableCmd) -> Change<'_> {
    // SAFETY: the subtype says what `def` points at.
    unsafe {
        let name = text(command.name);
        let list = OptionList(&mut *(&raw mut command.def).cast());
        match command.subtype {
            Subtype::AT_SetRelOptions | Subtype::AT_SetOptions => {
                Change::Options { column: name, is_reset: false, list }
            }
            Subtype::AT_ResetRelOptions | Subtype::AT_ResetOptions => {
                Change::Options { column: name, is_reset: true, list }
            }
            Subtype::AT_SetAccessMethod => Change::Method(name),
            Subtype::AT_AddColumn => {
                text((*command.def.cast::<pg_sys::ColumnDef>()).colname).map_or(Change::Other, Change::AddColumn)
            }
            Subtype::AT_DropColumn => name.map_or(Change::Other, Change::DropColumn),
            _ => Change::Other,
        }
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<CString> {
    // SAFETY: by the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_owned())
}
