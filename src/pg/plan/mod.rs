//! Expressions, paths, plans and the custom scan interface.

pub mod builtins;
pub mod call;
mod constraints;
pub mod counters;
pub mod custom_path;
pub mod custom_state;
mod domains;
pub mod environment;
pub mod equalities;
pub mod explain;
pub mod expr;
pub mod finished;
pub mod grouping;
pub mod hooks;
pub mod index_backlog;
pub mod interpreter;
pub mod joins;
mod levels;
mod links;
mod list;
pub mod modify;
pub mod new_table;
mod node;
mod order_inputs;
pub mod parameters;
pub mod paths;
pub mod places;
pub mod privileges;
pub mod quantifiers;
pub mod query;
pub mod range_test;
mod rechecks;
pub mod scans;
pub mod set_functions;
pub mod set_operations;
pub mod sorting;
pub mod state;
pub mod statistics;
pub mod supplied_statistics;
pub mod tuple_writer;
pub mod tuples;
pub mod windows;
pub mod writers;

pub use list::List;
pub use node::{Node, Raw};
pub(crate) use node::{functions, links};

use pgrx::pg_sys;

pub type Expr = Node<pg_sys::Expr>;
pub type Path = Node<pg_sys::Path>;
pub type Plan = Node<pg_sys::Plan>;
pub type PlanState = Node<pg_sys::PlanState>;
pub type Rel = Node<pg_sys::RelOptInfo>;
pub type Root = Node<pg_sys::PlannerInfo>;
pub type Target = Node<pg_sys::PathTarget>;
