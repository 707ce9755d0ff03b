//! The SQL functions of schema `ao`. The scripts in `sql/` declare them.

mod convert;
mod estimate;
mod inspect;
mod repair;
mod salvage;
mod update;
