//! Custom paths, and the plans that they become.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::marker::PhantomData;

use pgrx::pg_sys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::custom_state::{self, Executable, Launch};
use super::{Expr, List, Node, Path, Plan, Raw, Rel, Target, expr};
use crate::pg::guard;

/// A kind of custom scan node.
pub trait Provider: 'static {
    /// What `EXPLAIN` calls the node.
    const NAME: &'static CStr;
    /// What the planner tells the node, other than expressions.
    type Settings: Serialize + DeserializeOwned;

    fn plan(path: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings>;

    fn launch(launch: Launch, settings: Self::Settings) -> Box<dyn Executable>;
}

/// A kind of node that has no path, but is put above a finished plan, whose columns it has.
pub trait Interposed: 'static {
    /// What `EXPLAIN` calls the node.
    const NAME: &'static CStr;
    type Settings: Serialize + DeserializeOwned;

    fn launch(launch: Launch, settings: Self::Settings) -> Box<dyn Executable>;
}

struct WithoutPath<I>(PhantomData<I>);

impl<I: Interposed> Provider for WithoutPath<I> {
    const NAME: &'static CStr = I::NAME;
    type Settings = I::Settings;

    fn plan(_: ChosenPath<I::Settings>) -> NodePlan<I::Settings> {
        unreachable!("the node has no path")
    }

    fn launch(launch: Launch, settings: I::Settings) -> Box<dyn Executable> {
        I::launch(launch, settings)
    }
}

pub fn register_interposed<I: Interposed>() {
    register::<WithoutPath<I>>();
}

/// With `is_shared`, the node is parallel-aware.
pub fn interpose<I: Interposed>(input: Plan, is_shared: bool, settings: &I::Settings) -> Plan {
    /// Added to the input's id, it gives one that no other node has.
    const ID_OFFSET: i32 = 1 << 30;

    let output = |(column, entry): (usize, Node<pg_sys::TargetEntry>)| {
        let copy = entry.shallow_copy();
        // An `INSERT` insists on a constant for a dropped column.
        if entry.expr().tag() != pg_sys::NodeTag::T_Const {
            let var = expr::column_reference(column, entry.expr());
            var.cast::<pg_sys::Var>().inspect(|var| var.update(|var| var.varno = pg_sys::OUTER_VAR));
            copy.update(|copy| copy.expr = var.raw());
        }
        copy
    };
    let node = Node::<pg_sys::CustomScan>::zeroed();
    node.update(|custom| {
        // It has the input's estimates, and depends on the same parameters.
        custom.scan.plan = pg_sys::Plan {
            type_: pg_sys::NodeTag::T_CustomScan,
            plan_node_id: input.plan_node_id + ID_OFFSET,
            parallel_aware: is_shared,
            async_capable: false,
            targetlist: input.targetlist().iter().enumerate().map(output).collect::<List<_>>().raw(),
            qual: std::ptr::null_mut(),
            lefttree: input.raw(),
            righttree: std::ptr::null_mut(),
            initPlan: std::ptr::null_mut(),
            ..*input
        };
        custom.custom_private = pack(settings, Vec::new());
        custom.methods = Methods::<WithoutPath<I>>::PLAN;
    });
    node.base()
}

/// What a node can do for its parent. The planner and the executor both go by it.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub yields_batches: bool,
    pub filters: Filters,
    /// Whether it does most of its work before its first row, so that its rows are worth keeping for a rescan.
    pub replays: bool,
}

/// What a node does with a parent's run-time filter.
#[derive(Clone, Copy, PartialEq)]
pub enum Filters {
    Declines,
    /// It passes the filter to the child that the column comes from.
    PassesOn,
    /// It tests the filter while it reads, together with the plan's own conditions.
    Applies,
}

impl Capabilities {
    pub const BATCHES: Self = Self { yields_batches: true, filters: Filters::Declines, replays: false };

    /// They travel in the bits of a path's flags that PostgreSQL does not use, so that its copies keep them.
    const FIRST_BIT: u32 = 24;

    fn to_flags(self) -> u32 {
        (u32::from(self.yields_batches) | u32::from(self.replays) << 1 | (self.filters as u32) << 2) << Self::FIRST_BIT
    }

    fn of_flags(flags: u32) -> Self {
        let bits = flags >> Self::FIRST_BIT;
        let filters = [Filters::Declines, Filters::PassesOn, Filters::Applies][bits as usize >> 2];
        Self { yields_batches: bits & 1 != 0, replays: bits & 2 != 0, filters }
    }
}

/// A path to offer to the planner. It can always project.
pub struct NewPath<S> {
    pub rel: Rel,
    pub target: Target,
    pub param_info: Option<Node<pg_sys::ParamPathInfo>>,
    pub pathkeys: List<Node<pg_sys::PathKey>>,
    pub rows: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
    /// Whether the node shares state with its copies in other processes.
    pub parallel_aware: bool,
    pub parallel_safe: bool,
    pub parallel_workers: i32,
    pub children: Vec<Path>,
    /// Handed to [`Provider::plan`].
    pub expressions: Vec<List<Expr>>,
    pub settings: S,
}

/// The path that the planner chose.
pub struct ChosenPath<S> {
    pub path: Path,
    /// A base relation's restrictions, in the order in which PostgreSQL would test them.
    pub clauses: List<Node<pg_sys::RestrictInfo>>,
    /// Each has exactly the target of its path.
    pub children: List<Plan>,
    pub expressions: Vec<List<Expr>>,
    pub settings: S,
}

impl<S> ChosenPath<S> {
    /// The plan of a node that returns rows of its input.
    pub fn with_input_columns(self) -> NodePlan<S> {
        let columns = self.children.iter().flat_map(|child| expr::of_entries(child.targetlist()).iter()).collect();
        NodePlan { table: 0, columns, filter: List::default(), expressions: self.expressions, settings: self.settings }
    }
}

/// What a path becomes.
pub struct NodePlan<S> {
    /// The range table index of the table that the node reads itself, or 0.
    pub table: pg_sys::Index,
    /// The node's own columns. The path's target, `filter` and `expressions` must follow from them: in the finished
    /// plan, each part of those that equals a column has become a reference to it.
    pub columns: List<Expr>,
    pub filter: List<Expr>,
    pub expressions: Vec<List<Expr>>,
    pub settings: S,
}

struct Methods<P>(PhantomData<P>);

impl<P: Provider> Methods<P> {
    const PATH: &'static pg_sys::CustomPathMethods = &pg_sys::CustomPathMethods {
        CustomName: P::NAME.as_ptr(),
        PlanCustomPath: Some(plan_path::<P>),
        ReparameterizeCustomPathByChild: None,
    };
    const PLAN: &'static pg_sys::CustomScanMethods =
        &pg_sys::CustomScanMethods { CustomName: P::NAME.as_ptr(), CreateCustomScanState: Some(create_state::<P>) };
}

thread_local!(static REGISTERED: RefCell<Vec<&'static CStr>> = const { RefCell::new(Vec::new()) });

/// Lets parallel workers find the node by its name.
pub fn register<P: Provider>() {
    REGISTERED.with_borrow_mut(|names| names.push(P::NAME));
    // SAFETY: the table is static.
    unsafe { pg_sys::RegisterCustomScanMethods(Methods::<P>::PLAN) }
}

/// The node name of a custom path, whoever provides it.
pub fn name_of(path: Path) -> Option<&'static CStr> {
    // SAFETY: every custom path has a static table of methods, with a name.
    path.cast::<pg_sys::CustomPath>().map(|path| unsafe { CStr::from_ptr((*path.methods).CustomName) })
}

/// The same for a plan.
pub fn plan_name(plan: Plan) -> Option<&'static CStr> {
    // SAFETY: as for a path.
    plan.cast::<pg_sys::CustomScan>().map(|plan| unsafe { CStr::from_ptr((*plan.methods).CustomName) })
}

/// The expressions of a path for our node of that name.
pub fn expressions_of(path: Path, name: &CStr) -> Option<Vec<List<Expr>>> {
    let custom = path.cast::<pg_sys::CustomPath>().filter(|_| name_of(path) == Some(name))?;
    // SAFETY: `create` made the path.
    Some(unsafe { unpack::<serde::de::IgnoredAny>(custom.custom_private) }.1)
}

/// For a plan of ours. Settings of another kind of node raise an error.
pub fn change_settings<S: Serialize + DeserializeOwned>(plan: Node<pg_sys::CustomScan>, change: impl FnOnce(&mut S)) {
    let is_ours = |name| REGISTERED.with_borrow(|names| names.contains(&name));
    assert!(plan_name(plan.base()).is_some_and(is_ours), "the plan is ours");
    // SAFETY: `plan_path` made the plan.
    let (mut settings, _) = unsafe { unpack(plan.custom_private) };
    change(&mut settings);
    let packed = pack(&settings, Vec::new());
    plan.update(|plan| plan.custom_private = packed);
}

/// `None` for a path that is not ours.
pub fn capabilities(path: Path) -> Option<Capabilities> {
    name_of(path).filter(|name| REGISTERED.with_borrow(|names| names.contains(name)))?;
    Some(Capabilities::of_flags(path.cast::<pg_sys::CustomPath>()?.flags))
}

pub fn create<P: Provider>(capabilities: Capabilities, new: NewPath<P::Settings>) -> Path {
    let node = Node::<pg_sys::CustomPath>::zeroed();
    node.update(|custom| {
        let path = &mut custom.path;
        path.pathtype = pg_sys::NodeTag::T_CustomScan;
        path.parent = new.rel.raw();
        path.pathtarget = new.target.raw();
        path.param_info = new.param_info.unwrap_raw();
        path.pathkeys = new.pathkeys.raw();
        (path.rows, path.startup_cost, path.total_cost) = (new.rows, new.startup_cost, new.total_cost);
        path.parallel_aware = new.parallel_aware;
        path.parallel_safe = new.parallel_safe;
        path.parallel_workers = new.parallel_workers;
        #[cfg(from_pg18)]
        {
            path.disabled_nodes = new.children.iter().map(|child| child.disabled_nodes).sum();
        }
        custom.flags = pg_sys::CUSTOMPATH_SUPPORT_PROJECTION | capabilities.to_flags();
        custom.custom_paths = List::from_iter(new.children).raw();
        custom.custom_private = pack(&new.settings, new.expressions);
        custom.methods = Methods::<P>::PATH;
    });
    node.base()
}

/// A list that PostgreSQL can copy and send to workers: the settings as text, then the lists of expressions.
fn pack(settings: &impl Serialize, expressions: Vec<List<Expr>>) -> *mut pg_sys::List {
    let text = serde_json::to_vec(settings).ok().and_then(|json| CString::new(json).ok()).expect("settings serialize");
    // SAFETY: the text is copied into PostgreSQL's memory, and the list holds only nodes.
    unsafe {
        pg_sys::lcons(pg_sys::makeString(pg_sys::pstrdup(text.as_ptr())).cast(), List::from_iter(expressions).raw())
    }
}

/// # Safety
/// [`pack`] made the list.
unsafe fn unpack<S: DeserializeOwned>(packed: *mut pg_sys::List) -> (S, Vec<List<Expr>>) {
    // SAFETY: the first item is a string node, and only the others are read as lists.
    unsafe {
        let text = List::<Node<pg_sys::String>>::wrap(packed).get(0).expect("settings come first");
        let settings = serde_json::from_slice(CStr::from_ptr(text.sval).to_bytes()).expect("settings deserialize");
        (settings, List::<List<Expr>>::wrap(packed).iter().skip(1).collect())
    }
}

unsafe extern "C-unwind" fn plan_path<P: Provider>(
    _root: *mut pg_sys::PlannerInfo,
    _rel: *mut pg_sys::RelOptInfo,
    path: *mut pg_sys::CustomPath,
    target_list: *mut pg_sys::List,
    clauses: *mut pg_sys::List,
    children: *mut pg_sys::List,
) -> *mut pg_sys::Plan {
    guard(|| {
        // SAFETY: the arguments are the planner's own, and `create` made the path.
        let planned = P::plan(unsafe {
            let (settings, expressions) = unpack((*path).custom_private);
            ChosenPath {
                path: Node::wrap(path),
                clauses: List::wrap(clauses),
                children: List::wrap(children),
                expressions,
                settings,
            }
        });
        let node = Node::<pg_sys::CustomScan>::zeroed();
        node.update(|scan| {
            scan.scan.scanrelid = planned.table;
            scan.scan.plan.targetlist = target_list;
            scan.scan.plan.qual = planned.filter.raw();
            scan.flags = pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;
            scan.custom_plans = children;
            scan.custom_exprs = List::from_iter(planned.expressions).raw();
            scan.custom_private = pack(&planned.settings, Vec::new());
            scan.custom_scan_tlist = target_entries(planned.columns).raw();
            scan.methods = Methods::<P>::PLAN;
        });
        node.base().raw()
    })
}

fn target_entries(columns: List<Expr>) -> List<Node<pg_sys::TargetEntry>> {
    let entry = |(number, column): (i16, Expr)| {
        // Finishing a plan may change these in place, so they must not be shared with a child's target list.
        let column = expr::copy(column);
        // SAFETY: an entry needs no name.
        unsafe { Node::wrap(pg_sys::makeTargetEntry(column.raw(), number, std::ptr::null_mut(), false)) }
    };
    (1..).zip(columns.iter()).map(entry).collect()
}

unsafe extern "C-unwind" fn create_state<P: Provider>(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    guard(|| {
        custom_state::create(|launch| {
            // SAFETY: `plan_path` made the plan.
            let (settings, _) = unsafe { unpack(launch.plan.custom_private) };
            P::launch(launch, settings)
        })
    })
}
