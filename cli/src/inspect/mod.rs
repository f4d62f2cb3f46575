//! The commands that look at a running system. Each takes a `view`; `ls` and `top` show it as `tables`.

mod blame;
mod delays;
mod families;
pub(crate) mod graph;
pub(crate) mod groups;
pub(crate) mod ls;
pub(crate) mod metrics;
mod screen;
mod table;
mod tables;
pub(crate) mod top;
mod view;

pub(crate) use view::Patience;
