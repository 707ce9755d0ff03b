//! The executor's callbacks for a custom scan node.

use std::any::Any;
use std::cell::{OnceCell, RefCell, RefMut};
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use pgrx::pg_sys;

use super::counters::Counters;
use super::explain::Explain;
use super::tuples::Slot;
use super::{List, Node, PlanState, Raw};
use crate::pg::guard;
use crate::pg::shared_memory::SharedSpace;
use crate::pg::team::Team;

/// A running node.
///
/// It is dropped at the node's end, or after an error with the query's memory. PostgreSQL has then released what the
/// node held, so dropping must call nothing in PostgreSQL.
pub trait Executable: Any {
    fn next_tuple(&mut self) -> Option<Slot>;
    /// If it starts again, it restarts its team.
    fn rescan(&mut self);
    fn explain(&self, explain: &Explain);
    fn team(&mut self) -> &mut Team;
    fn counters(&self) -> &Rc<Counters>;
    /// The shared memory that a parallel-aware node wants besides its team's.
    fn shared_bytes(&self) -> usize;
    fn share(&mut self, event: Sharing);
    /// Releases what the node holds in PostgreSQL. Not called after an error.
    fn end(&mut self);
}

/// What happens to the [`Executable::shared_bytes`] of a parallel-aware node.
pub enum Sharing {
    /// In the leader, before workers start: this memory is to be filled.
    Initialize(SharedSpace),
    /// In the leader, before workers start again for a rescan.
    Reset,
    /// In a worker: this memory is what the leader filled.
    Attach(SharedSpace),
    /// The memory is about to go.
    Detach,
}

/// What a node starts from.
pub struct Launch {
    pub plan: Node<pg_sys::CustomScan>,
    pub state: Node<pg_sys::CustomScanState>,
}

type Launcher = fn(Launch) -> Box<dyn Executable>;

#[repr(C)]
struct State {
    base: pg_sys::CustomScanState,
    launcher: Launcher,
    node: OnceCell<RefCell<Box<dyn Executable>>>,
    is_sharing: bool,
    /// In the leader, while the node shares memory.
    parallel_context: *mut pg_sys::ParallelContext,
    cleanup: pg_sys::MemoryContextCallback,
}

struct Methods(pg_sys::CustomExecMethods);

// SAFETY: the table never changes.
unsafe impl Sync for Methods {}

static METHODS: Methods = Methods(pg_sys::CustomExecMethods {
    CustomName: c"pg_ao".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(next_tuple),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    MarkPosCustomScan: None,
    RestrPosCustomScan: None,
    EstimateDSMCustomScan: Some(estimate_shared),
    InitializeDSMCustomScan: Some(initialize_shared),
    ReInitializeDSMCustomScan: Some(reset_shared),
    InitializeWorkerCustomScan: Some(attach_shared),
    ShutdownCustomScan: Some(shut_down),
    ExplainCustomScan: Some(explain),
});

pub(super) fn create(launcher: Launcher) -> *mut pg_sys::Node {
    let mut base = pg_sys::CustomScanState { methods: &raw const METHODS.0, ..Default::default() };
    base.ss.ps.type_ = pg_sys::NodeTag::T_CustomScanState;
    // SAFETY: the state and its callback are in the current memory context, which runs callbacks before it frees.
    unsafe {
        let state = pg_sys::palloc(size_of::<State>()).cast::<State>();
        let cleanup = pg_sys::MemoryContextCallback { func: Some(drop_node), arg: state.cast(), ..Default::default() };
        state.write(State {
            base,
            launcher,
            node: OnceCell::new(),
            is_sharing: false,
            parallel_context: std::ptr::null_mut(),
            cleanup,
        });
        pg_sys::MemoryContextRegisterResetCallback(pg_sys::CurrentMemoryContext, &raw mut (*state).cleanup);
        state.cast()
    }
}

/// Calls `work` with the node that runs `state`, if that is an `E`.
pub fn with_node<E: Executable, R>(state: PlanState, work: impl FnOnce(&mut E) -> R) -> Option<R> {
    let state = state.cast::<pg_sys::CustomScanState>().filter(|state| state.methods == &raw const METHODS.0)?;
    // SAFETY: only `create` uses these methods.
    let node: &mut dyn Any = &mut **unsafe { node(state.raw()) };
    node.downcast_mut().map(work)
}

/// # Safety
/// [`create`] made the state, and the borrow ends before the node does.
unsafe fn node<'a>(state: *mut pg_sys::CustomScanState) -> RefMut<'a, Box<dyn Executable>> {
    // SAFETY: the caller vouches for it.
    unsafe { (*state.cast::<State>()).node.get().expect("the node is running").borrow_mut() }
}

unsafe extern "C-unwind" fn drop_node(state: *mut c_void) {
    guard(|| {
        // SAFETY: the argument is a `State`, and no callback of it is running.
        drop(unsafe { (*state.cast::<State>()).node.take() });
    })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, estate: *mut pg_sys::EState, flags: c_int) {
    guard(|| {
        // Children are read once, forwards.
        let flags = flags & !(pg_sys::EXEC_FLAG_BACKWARD | pg_sys::EXEC_FLAG_MARK) as c_int;
        // SAFETY: the arguments are the executor's own, for a state of ours.
        unsafe {
            let plan = Node::<pg_sys::CustomScan>::wrap((*state).ss.ps.plan);
            super::windows::make_explainable(plan);
            let start = |child: super::Plan| PlanState::wrap(pg_sys::ExecInitNode(child.raw(), estate, flags));
            (*state).custom_ps = plan.custom_plans().iter().map(start).collect::<List<_>>().raw();
            if let Some(input) = plan.base().lefttree() {
                (*state).ss.ps.lefttree = start(input).raw();
                // An interposed node may return its input's slots, of whatever kind.
                (*state).ss.ps.resultopsfixed = false;
            }
            let node = ((*state.cast::<State>()).launcher)(Launch { plan, state: Node::wrap(state) });
            (*state.cast::<State>()).node = RefCell::new(node).into();
        }
    })
}

unsafe extern "C-unwind" fn next_tuple(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    guard(|| {
        // SAFETY: the state is ours.
        unsafe { node(state) }.next_tuple().unwrap_raw()
    })
}

unsafe extern "C-unwind" fn rescan(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is ours, and so are its children.
        unsafe {
            let changed = (*state).ss.ps.chgParam;
            if !changed.is_null() {
                for child in List::<PlanState>::wrap((*state).custom_ps).iter() {
                    pg_sys::UpdateChangedParamSet(child.raw(), changed);
                }
            }
            if !(*state).ss.ss_currentRelation.is_null() {
                // It forgets the cursor's current row, and lets a recheck's row be returned again.
                pg_sys::ExecScanReScan(&raw mut (*state).ss);
            }
            node(state).rescan();
        }
    })
}

unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is ours, and so are its children.
        unsafe {
            node(state).end();
            node(state).team().restart();
            drop_node(state.cast());
            for child in List::<PlanState>::wrap((*state).custom_ps).iter() {
                pg_sys::ExecEndNode(child.raw());
            }
            pg_sys::ExecEndNode((*state).ss.ps.lefttree);
        }
    })
}

unsafe extern "C-unwind" fn explain(
    state: *mut pg_sys::CustomScanState,
    ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
) {
    guard(|| {
        // SAFETY: the arguments are the executor's own, for a state of ours.
        unsafe { node(state).explain(&Explain::new(Node::wrap(state), ancestors, output)) }
    })
}

/// Shared memory holds the team's part, the node's, and then the counters.
const NODE_OFFSET: usize = Team::SHARED_BYTES.next_multiple_of(8);

fn counters_offset(node: &dyn Executable) -> usize {
    NODE_OFFSET + node.shared_bytes().next_multiple_of(8)
}

unsafe extern "C-unwind" fn estimate_shared(
    state: *mut pg_sys::CustomScanState,
    context: *mut pg_sys::ParallelContext,
) -> usize {
    guard(|| {
        // SAFETY: the arguments are the executor's own, for a state of ours.
        let (node, workers) = unsafe { (node(state), (*context).nworkers as usize) };
        counters_offset(&**node) + node.counters().shared_bytes(workers)
    })
}

unsafe extern "C-unwind" fn initialize_shared(
    state: *mut pg_sys::CustomScanState,
    context: *mut pg_sys::ParallelContext,
    memory: *mut c_void,
) {
    guard(|| {
        // SAFETY: the memory has the size that `estimate_shared` asked for, and `shut_down` runs before it goes.
        unsafe {
            let mut node = node(state);
            node.team().restart();
            *node.team() = Team::lead(memory, context, (*state).ss.ps.state);
            node.counters().lead(memory.byte_add(counters_offset(&**node)).cast(), context);
            let space = SharedSpace::new(memory.byte_add(NODE_OFFSET).cast(), node.shared_bytes());
            node.share(Sharing::Initialize(space));
            (*state.cast::<State>()).parallel_context = context;
            (*state.cast::<State>()).is_sharing = true;
        }
    })
}

unsafe extern "C-unwind" fn reset_shared(
    state: *mut pg_sys::CustomScanState,
    _context: *mut pg_sys::ParallelContext,
    _memory: *mut c_void,
) {
    guard(|| {
        // SAFETY: the state is ours, and the workers of the last run have ended.
        unsafe {
            let mut node = node(state);
            node.share(Sharing::Reset);
            node.team().reinitialize();
        }
    })
}

unsafe extern "C-unwind" fn attach_shared(
    state: *mut pg_sys::CustomScanState,
    _table: *mut pg_sys::shm_toc,
    memory: *mut c_void,
) {
    guard(|| {
        // SAFETY: the leader filled the memory in `initialize_shared`.
        unsafe {
            let mut node = node(state);
            *node.team() = Team::follow(memory, (*state).ss.ps.state);
            node.counters().follow(memory.byte_add(counters_offset(&**node)).cast());
            let space = SharedSpace::new(memory.byte_add(NODE_OFFSET).cast(), node.shared_bytes());
            node.share(Sharing::Attach(space));
            (*state.cast::<State>()).is_sharing = true;
        }
    })
}

/// PostgreSQL also calls this after each fetch from a cursor, which shares nothing and must go on.
unsafe extern "C-unwind" fn shut_down(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is ours. The Gather above is shut down next, and only then destroys its context.
        unsafe {
            if std::mem::take(&mut (*state.cast::<State>()).is_sharing) {
                let mut node = node(state);
                node.share(Sharing::Detach);
                node.counters().publish();
                node.team().shut_down();
            }
            if let Some(context) = std::mem::take(&mut (*state.cast::<State>()).parallel_context).as_mut() {
                crate::pg::team::dismiss_workers(context);
            }
        }
    })
}
