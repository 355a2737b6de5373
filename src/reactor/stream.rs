//! A connection's socket and the count of what it has sent, which every backend keeps alike.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;

use socket2::Socket;

use super::{SendProgress, os};
use crate::buffer::Written;

pub(super) struct Stream {
    pub socket: Socket,
    sent_bytes: u64,
}

impl Stream {
    pub fn new(socket: Socket) -> Self {
        Self { socket, sent_bytes: 0 }
    }

    pub fn send(&mut self, slices: &[IoSlice<'_>]) -> Written {
        let result = match slices {
            // Cheaper than the vectored call, which has a header and a list to copy in.
            [only] => self.socket.send_with_flags(only, os::SEND_FLAGS),
            _ => self.socket.send_vectored_with_flags(slices, os::SEND_FLAGS),
        };
        self.note_sent(result)
    }

    pub fn note_sent(&mut self, result: io::Result<usize>) -> Written {
        match result {
            Ok(taken) => {
                self.sent_bytes += taken as u64;
                Written::Bytes(taken)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Written::Bytes(0),
            Err(_) => {
                // Usually the connection is gone already. If not, it must not go on with a hole.
                self.shutdown(Shutdown::Both);
                Written::Failed
            }
        }
    }

    pub fn progress(&self) -> SendProgress {
        let unsent = os::unsent_bytes(&self.socket);
        SendProgress { departed: self.sent_bytes.saturating_sub(unsent), is_behind: unsent > 0 }
    }

    pub fn shutdown(&self, how: Shutdown) {
        // It fails only if the connection is gone, which receiving reports.
        _ = self.socket.shutdown(how);
    }
}

/// Whether the socket was too full for all of the slices.
pub(super) fn is_short(outcome: Written, slices: &[IoSlice<'_>]) -> bool {
    matches!(outcome, Written::Bytes(taken) if taken < slices.iter().map(|slice| slice.len()).sum())
}
