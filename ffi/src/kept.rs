//! The memory behind a view that has lists and texts.

use std::any::Any;
use std::ffi::c_char;

use crate::argument::Terminated;

/// Owns all that views point to. Each value stays in its place until this is dropped.
#[derive(Default)]
pub(crate) struct Kept(Vec<Box<dyn Any>>);

impl Kept {
    pub(crate) fn list<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        let first = values.as_ptr();
        self.0.push(Box::new(values));
        first
    }

    pub(crate) fn value<T: 'static>(&mut self, value: T) -> *const T {
        self.list(vec![value])
    }

    pub(crate) fn text(&mut self, text: &str) -> *const c_char {
        let mut terminated = Terminated::default();
        let pointer = terminated.set(text);
        self.0.push(Box::new(terminated));
        pointer
    }
}
