//! Files as sources.

mod columns;
mod edges;
mod layout;
mod lines;
mod row;
mod span;

pub use self::edges::Edges;
pub use self::lines::Lines;
