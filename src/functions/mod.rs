//! The SQL functions of schema `ao`. The install script declares them.

mod inspect;
mod repair;
mod salvage;
