//! Telling a journal where a reader's cursor stands.

use crate::Result;
use crate::journal::connection::Connection;
use crate::journal::frame::Request;

/// What a reader has told its journal of its cursor, and what the journal has answered.
pub(super) struct Cursor {
    name: String,
    /// The last position that the journal has been told since the last opening.
    told: Option<u64>,
    /// The last position since that opening for which an answer has been asked.
    asked: Option<u64>,
    /// The last position that the journal has on disk, as far as it has said.
    saved: Option<u64>,
    /// Why the journal has refused a move, until a save fails with that.
    refusal: Option<String>,
}

impl Cursor {
    pub(super) fn new(name: String) -> Self {
        Self { name, told: None, asked: None, saved: None, refusal: None }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// For a new opening: what was sent before it may have been lost.
    pub(super) fn forget_requests(&mut self) {
        self.told = None;
        self.asked = None;
    }

    pub(super) fn has_told(&self, position: u64) -> bool {
        self.told == Some(position)
    }

    /// Moves the cursor with no answer, if the request can be sent just now.
    pub(super) fn tell(&mut self, connection: &mut Connection, position: u64) -> Result<()> {
        if self.has_told(position) {
            return Ok(());
        }
        let request = Request::Cursor { name: self.name.clone(), position, is_awaited: false };
        if connection.request(&request)? {
            self.told = Some(position);
        }
        Ok(())
    }

    pub(super) fn has_asked(&self, wanted: u64) -> bool {
        self.asked >= Some(wanted)
    }

    /// As [`tell`](Self::tell), but the journal answers once the cursor is on disk.
    pub(super) fn ask_to_save(&mut self, connection: &mut Connection, position: u64) -> Result<()> {
        let request = Request::Cursor { name: self.name.clone(), position, is_awaited: true };
        if connection.request(&request)? {
            self.asked = Some(position);
            self.refusal = None;
        }
        Ok(())
    }

    pub(super) fn take_answer(&mut self, position: u64, problem: Option<String>) {
        if problem.is_none() {
            self.saved = Some(position);
        }
        self.refusal = problem;
    }

    /// Whether the cursor is on disk at `wanted` or later.
    pub(super) fn is_saved(&self, wanted: u64) -> bool {
        self.saved >= Some(wanted)
    }

    /// Gives the cause of a refusal once. The next save asks again.
    pub(super) fn take_refusal(&mut self) -> Option<String> {
        if self.refusal.is_some() {
            self.asked = None;
        }
        self.refusal.take()
    }
}
