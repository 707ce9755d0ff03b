//! Lets us see and edit the statements that define tables, before PostgreSQL runs them.

mod hooks;
mod publications;
mod settings;
mod statements;

pub(super) use hooks::run_utility;
pub use hooks::{Pending, install};
pub use publications::require_unpublished;
pub use settings::{TextSetting, default_method, default_method_was_set_in_session};
pub use statements::{AlterTable, Change, CreateTable, Statement, parse_our_options};
