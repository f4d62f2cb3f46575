//! The actions that an inbox has met, as Python's strings.
//!
//! Programs use the same actions again and again. Finding a string is quicker than making and freeing one, and a
//! dictionary that it is looked up in need not hash it again.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::PyString;

/// With so many, the table starts again.
const MAX_ACTIONS: usize = 8192;

#[derive(Default)]
pub(crate) struct Actions(HashMap<Box<str>, Py<PyString>>);

impl Actions {
    #[inline]
    pub fn get(&mut self, py: Python<'_>, action: &str) -> Py<PyString> {
        match self.0.get(action) {
            Some(known) => known.clone_ref(py),
            None => self.add(py, action),
        }
    }

    #[cold]
    fn add(&mut self, py: Python<'_>, action: &str) -> Py<PyString> {
        if self.0.len() == MAX_ACTIONS {
            self.0.clear();
        }
        let made = PyString::new(py, action).unbind();
        self.0.insert(action.into(), made.clone_ref(py));
        made
    }
}
