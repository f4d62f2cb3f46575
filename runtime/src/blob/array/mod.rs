//! Arrays: blobs that describe themselves, in the layout of NumPy's `.npy` files.
//!
//! A [header] gives the shape and the [type of the elements](element_type), which follow it in C order. Nothing else in
//! the runtime knows of arrays, so they go wherever blobs do.
//!
//! The header is Python source. [literal] reads its tokens, and [descr] reads and writes the part that is the type.

mod descr;
mod element_type;
mod frozen;
mod header;
mod literal;
#[cfg(test)]
mod tests;
mod writable;

pub use element_type::{Element, ElementKind, ElementType};
pub use frozen::{Array, describe_array};
#[cfg(fuzzing)]
pub use header::fuzz;
pub use writable::ArrayMut;
