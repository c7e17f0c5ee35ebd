//! Column paths and SQL expressions.

pub(crate) mod filter;
pub(crate) mod select;
mod syntax;
