use std::ops::AddAssign;

/// Makes one value of two. It is applied in any grouping, so it should be associative and
/// commutative. Any `Fn(&mut M, M)` is one.
pub trait Combiner<M>: 'static {
    /// Folds `other` into `value`.
    fn combine(&self, value: &mut M, other: M);
}

/// Adds.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Keeps the least.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Keeps the greatest.
#[derive(Clone, Copy, Debug)]
pub struct Max;

impl<M: AddAssign> Combiner<M> for Sum {
    #[inline]
    fn combine(&self, value: &mut M, other: M) {
        *value += other;
    }
}

impl<M: PartialOrd> Combiner<M> for Min {
    #[inline]
    fn combine(&self, value: &mut M, other: M) {
        if other < *value {
            *value = other;
        }
    }
}

impl<M: PartialOrd> Combiner<M> for Max {
    #[inline]
    fn combine(&self, value: &mut M, other: M) {
        if other > *value {
            *value = other;
        }
    }
}

impl<M, F: Fn(&mut M, M) + 'static> Combiner<M> for F {
    #[inline]
    fn combine(&self, value: &mut M, other: M) {
        self(value, other);
    }
}
