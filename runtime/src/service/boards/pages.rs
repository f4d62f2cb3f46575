//! This process's [news] pages, and which word in them is for which board.
//!
//! A board has one word, except the board of patterns, which has the first word of every page. So a publisher finds the
//! words of both its boards in one page.

use std::sync::Arc;

use nearwire_shm::news::{self, FIRST, News};
use slab::Slab;

use crate::rendezvous::Board;
use crate::types::reference::ProcessId;
use crate::{Error, Placement, Result, numa};

/// How many boards have their words in one page.
const BOARDS_PER_PAGE: usize = news::WORDS - 1;

/// What another process needs to change a word: the page's whereabouts, and the word's index.
pub(super) type Place = ((u32, u32), usize);

#[derive(Clone, Copy)]
pub(super) enum Word {
    /// A board's only word, counted through all pages.
    Own(usize),
    /// The first word of every page.
    Patterns,
}

#[derive(Default)]
pub(super) struct Pages {
    pages: Vec<Arc<News>>,
    /// The numbers of the [`Word::Own`] that are in use.
    taken: Slab<()>,
}

impl Pages {
    /// Whether a page must be added before another word is taken.
    pub(super) fn are_full(&self) -> bool {
        self.taken.vacant_key() == self.pages.len() * BOARDS_PER_PAGE
    }

    pub(super) fn add(&mut self, process: ProcessId) -> Result<()> {
        let placement = Placement::Preferred(numa::current_node());
        let page = News::create(process.into_bytes(), placement)
            .map_err(|error| Error::segment("listening for changes", error))?;
        self.pages.push(Arc::new(page));
        Ok(())
    }

    /// Undoes [`add`](Self::add), before any word of the new page is taken.
    pub(super) fn remove_last(&mut self) {
        self.pages.pop();
    }

    pub(super) fn take_word(&mut self, board: Board) -> Word {
        if board == Board::PATTERNS { Word::Patterns } else { Word::Own(self.taken.insert(())) }
    }

    pub(super) fn free_word(&mut self, word: Word) {
        if let Word::Own(number) = word {
            self.taken.remove(number);
        }
    }

    /// The pages that have a word, and its index in them.
    pub(super) fn locate(&self, word: Word) -> (&[Arc<News>], usize) {
        match word {
            Word::Own(number) => {
                let page = number / BOARDS_PER_PAGE;
                (&self.pages[page..=page], FIRST + 1 + number % BOARDS_PER_PAGE)
            }
            Word::Patterns => (&self.pages, FIRST),
        }
    }

    pub(super) fn places(&self, word: Word) -> Vec<Place> {
        let (pages, index) = self.locate(word);
        pages.iter().map(|page| (page.whereabouts(), index)).collect()
    }

    /// A value that changes when the word does, in any page.
    pub(super) fn value(&self, word: Word) -> u64 {
        let (pages, index) = self.locate(word);
        pages.iter().map(|page| page.word(index)).fold(0, u64::wrapping_add)
    }

    pub(super) fn change(&self, word: Word) {
        let (pages, index) = self.locate(word);
        for page in pages {
            page.change(index);
        }
    }
}
