//! The numbered events that a master has yet to read.

use hawser_model::{Completion, ContainerId, Cursor, Grant, NodeId, NodeState, Resize};
use imbl::Vector;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Granted(Grant),
    Completed(Completion),
    /// Of a node on which the application has had a container.
    NodeChanged(NodeId, NodeState),
    /// The grant has the new size.
    Resized {
        grant: Grant,
        grew: bool,
    },
    ResizeRefused(Box<ResizeRefusal>),
    /// Says nothing, and only moves the cursor past a change: Hadoop's masters have no other way to order theirs.
    Amended,
    TokenRenewed,
    Warned(ContainerId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeRefusal {
    pub resize: Resize,
    pub fault: ResizeFault,
    /// The container's own, if there is such a container.
    pub version: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeFault {
    UnknownContainer,
    WrongVersion,
    OutOfRange,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outbox {
    /// The number of the first event that is kept.
    pub start: Cursor,
    pub events: Vector<Event>,
}

impl Outbox {
    /// With this many events unread the attempt gets no more grants. No event is ever dropped, and other events are
    /// bounded by the containers and nodes that it has.
    pub const FULL: usize = 20_000;

    pub fn end(&self) -> Cursor {
        Cursor(self.start.0 + self.events.len() as u64)
    }

    pub fn room_for_grants(&self) -> usize {
        Self::FULL.saturating_sub(self.events.len())
    }

    fn count_before(&self, cursor: Cursor) -> usize {
        (cursor.min(self.end()).0.saturating_sub(self.start.0)) as usize
    }

    /// The events that are kept, from `cursor` on.
    pub fn unread(&self, cursor: Cursor) -> Vector<Event> {
        self.events.skip(self.count_before(cursor))
    }

    pub(crate) fn advance(&mut self, cursor: Cursor) {
        let read = self.count_before(cursor);
        if read > 0 {
            self.events = self.events.split_off(read);
            self.start.0 += read as u64;
        }
    }
}
