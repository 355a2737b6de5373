//! Which messages still await a worker, and how much memory they hold.

use std::sync::Arc;
use std::task::Waker;

use slab::Slab;

use super::confirm::{Lines, Page};
use super::failures::Failures;
use super::{Confirm, ProducerError};

const LINES: usize = Lines::BITS as usize;
/// A sheet and its page, which one slow message can keep alive.
const SHEET_BYTES: usize = size_of::<Sheet>() + size_of::<Page>();

/// A message's place in the ledger.
#[derive(Clone, Copy)]
pub struct Ticket {
    sheet: u32,
    line: u8,
}

/// The producer's side of a [`Page`].
struct Sheet {
    page: Arc<Page>,
    /// For each line, how many workers have yet to answer.
    awaited: [u32; LINES],
    issued: Lines,
    settled: Lines,
    has_news: bool,
}

#[derive(Default)]
pub struct Ledger {
    sheets: Slab<Sheet>,
    /// The sheet that has lines left.
    current: Option<usize>,
    /// The sheets that have settled lines which their pages do not show yet.
    with_news: Vec<usize>,
    awaited_bytes: usize,
    pub failures: Failures,
}

impl Ledger {
    /// Enters a message that is settled once this many workers have each answered for it.
    pub fn issue(&mut self, workers: u32) -> (Ticket, Confirm) {
        let key = self.current.unwrap_or_else(|| {
            let (page, awaited) = (Arc::default(), [0; LINES]);
            self.sheets.insert(Sheet { page, awaited, issued: 0, settled: 0, has_news: false })
        });
        let sheet = &mut self.sheets[key];
        let line = sheet.issued.trailing_ones() as usize;
        sheet.issued |= 1 << line;
        sheet.awaited[line] = workers;
        self.current = (line + 1 < LINES).then_some(key);
        (Ticket { sheet: key as u32, line: line as u8 }, Confirm::new(&sheet.page, 1 << line))
    }

    pub fn charge(&mut self, bytes: usize) {
        self.awaited_bytes += bytes;
    }

    /// Notes one worker's answer, and releases what was charged for its copy.
    pub fn answer(&mut self, ticket: Ticket, bytes: usize, failure: Option<&Arc<ProducerError>>) {
        let (key, line) = (ticket.sheet as usize, usize::from(ticket.line));
        let sheet = &mut self.sheets[key];
        if let Some(error) = failure {
            sheet.page.fail(1 << line, error);
            self.failures.note(error);
        }
        self.awaited_bytes -= bytes;
        sheet.awaited[line] -= 1;
        if sheet.awaited[line] == 0 {
            sheet.settled |= 1 << line;
            if !std::mem::replace(&mut sheet.has_news, true) {
                self.with_news.push(key);
            }
        }
    }

    /// Lets the confirms see what has been settled, and collects those who wait for them.
    pub fn announce(&mut self, woken: &mut Vec<Waker>) {
        for key in self.with_news.drain(..) {
            let sheet = &mut self.sheets[key];
            sheet.has_news = false;
            sheet.page.settle(sheet.settled, woken);
            if sheet.settled == Lines::MAX {
                self.sheets.remove(key);
            }
        }
    }

    /// It is 0 when every message is settled and announced.
    pub fn unconfirmed_bytes(&self) -> usize {
        self.awaited_bytes + (self.sheets.len() - usize::from(self.current.is_some())) * SHEET_BYTES
    }

    /// Confirms that between them cover just the messages that are not settled.
    pub fn unsettled(&self) -> Vec<Confirm> {
        let confirm = |sheet: &Sheet| Confirm::new(&sheet.page, sheet.issued & !sheet.settled);
        self.sheets.iter().map(|(_, sheet)| confirm(sheet)).collect()
    }
}
