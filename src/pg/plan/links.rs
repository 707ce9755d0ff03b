//! The types of node in use, and the types of their pointer fields.

use pgrx::pg_sys::{self, NodeTag};

use super::node::Tagged;
use super::{Expr, List, Node, Path, Plan, PlanState, Rel, Root, Target, links};

macro_rules! tagged {
    ($($base:ident { $($node:ident: $($tag:ident)|+),+ $(,)? })+) => {$($(
        impl Tagged for pg_sys::$node {
            const TAGS: &'static [NodeTag] = &[$(NodeTag::$tag),+];
            type Base = pg_sys::$base;
        }
    )+)+};
}

tagged! {
    Expr {
        Aggref: T_Aggref,
        AlternativeSubPlan: T_AlternativeSubPlan,
        ArrayExpr: T_ArrayExpr,
        BoolExpr: T_BoolExpr,
        BooleanTest: T_BooleanTest,
        CaseExpr: T_CaseExpr,
        CaseTestExpr: T_CaseTestExpr,
        CaseWhen: T_CaseWhen,
        CoalesceExpr: T_CoalesceExpr,
        CoerceViaIO: T_CoerceViaIO,
        Const: T_Const,
        FromExpr: T_FromExpr,
        FuncExpr: T_FuncExpr,
        GroupingFunc: T_GroupingFunc,
        JoinExpr: T_JoinExpr,
        MinMaxExpr: T_MinMaxExpr,
        NullTest: T_NullTest,
        OpExpr: T_OpExpr | T_DistinctExpr | T_NullIfExpr,
        Param: T_Param,
        PlaceHolderVar: T_PlaceHolderVar,
        Query: T_Query,
        RangeTblEntry: T_RangeTblEntry,
        RangeTblFunction: T_RangeTblFunction,
        RangeTblRef: T_RangeTblRef,
        RelabelType: T_RelabelType,
        RowCompareExpr: T_RowCompareExpr,
        RowExpr: T_RowExpr,
        ScalarArrayOpExpr: T_ScalarArrayOpExpr,
        SetOperationStmt: T_SetOperationStmt,
        SubscriptingRef: T_SubscriptingRef,
        SubLink: T_SubLink,
        SubPlan: T_SubPlan,
        TargetEntry: T_TargetEntry,
        Var: T_Var,
        WindowFunc: T_WindowFunc,
    }
    Path {
        AppendPath: T_AppendPath,
        BitmapHeapPath: T_BitmapHeapPath,
        IndexPath: T_IndexPath,
        CustomPath: T_CustomPath,
        HashPath: T_HashPath,
        MemoizePath: T_MemoizePath,
        NestPath: T_NestPath,
        ProjectionPath: T_ProjectionPath,
        ProjectSetPath: T_ProjectSetPath,
        SortPath: T_SortPath | T_IncrementalSortPath,
        SubqueryScanPath: T_SubqueryScanPath,
        WindowAggPath: T_WindowAggPath,
    }
    Plan {
        Append: T_Append,
        CustomScan: T_CustomScan,
        MergeAppend: T_MergeAppend,
        SubqueryScan: T_SubqueryScan,
        Gather: T_Gather,
        IndexScan: T_IndexScan,
        ModifyTable: T_ModifyTable,
    }
    PlanState {
        AggState: T_AggState,
        AppendState: T_AppendState,
        CteScanState: T_CteScanState,
        CustomScanState: T_CustomScanState,
        ModifyTableState: T_ModifyTableState,
        ResultState: T_ResultState,
        SubqueryScanState: T_SubqueryScanState,
    }
}

type TargetList = List<Node<pg_sys::TargetEntry>>;
type Clauses = List<Node<pg_sys::RestrictInfo>>;
type SortClauses = List<Node<pg_sys::SortGroupClause>>;
type PathKeys = List<Node<pg_sys::PathKey>>;

links! {
    AlternativeSubPlan { subplans: List<Node<pg_sys::SubPlan>> }
    ArrayExpr { elements: List<Expr> }
    BoolExpr { args: List<Expr> }
    BooleanTest { arg: Expr }
    CaseExpr { arg: Option<Expr>, args: List<Node<pg_sys::CaseWhen>>, defresult: Expr }
    CaseWhen { expr: Expr, result: Expr }
    CoalesceExpr { args: List<Expr> }
    CoerceViaIO { arg: Expr }
    FuncExpr { args: List<Expr> }
    MinMaxExpr { args: List<Expr> }
    NullTest { arg: Expr }
    OpExpr { args: List<Expr> }
    RelabelType { arg: Expr }
    RowExpr { args: List<Expr> }
    ScalarArrayOpExpr { args: List<Expr> }
    SubscriptingRef { refexpr: Expr, refupperindexpr: List<Expr> }
    SubPlan { testexpr: Option<Expr>, args: List<Expr> }
    TargetEntry { expr: Expr }

    Query {
        targetList: TargetList,
        sortClause: SortClauses,
        limitCount: Option<Expr>,
        limitOffset: Option<Expr>,
    }
    PlannerInfo {
        parse: Node<pg_sys::Query>,
        glob: Node<pg_sys::PlannerGlobal>,
        parent_root: Option<Root>,
        sort_pathkeys: PathKeys,
        distinct_pathkeys: PathKeys,
        processed_tlist: TargetList,
    }
    RelOptInfo {
        reltarget: Target,
        pathlist: List<Path>,
        partial_pathlist: List<Path>,
        cheapest_total_path: Option<Path>,
        baserestrictinfo: Clauses,
    }
    RestrictInfo { clause: Expr }
    PathTarget { exprs: List<Expr> }
    Path { parent: Rel, pathtarget: Target, param_info: Option<Node<pg_sys::ParamPathInfo>>, pathkeys: PathKeys }
    AppendPath { subpaths: List<Path> }
    BitmapHeapPath { bitmapqual: Path }
    CustomPath { custom_paths: List<Path> }
    MemoizePath { subpath: Path }
    ProjectionPath { subpath: Path }
    SubqueryScanPath { subpath: Path }

    Plan { targetlist: TargetList, qual: List<Expr> }
    CustomScan { custom_plans: List<Plan>, custom_exprs: List<List<Expr>>, custom_scan_tlist: TargetList }
    PlanState { plan: Plan, lefttree: Option<PlanState> }
    CteScanState { cteplanstate: PlanState }
    CustomScanState { custom_ps: List<PlanState> }
    SubqueryScanState { subplan: PlanState }
}
