//! Files as sources.

mod edges;
mod lines;
mod row;
mod span;

pub use self::edges::Edges;
pub use self::lines::Lines;
