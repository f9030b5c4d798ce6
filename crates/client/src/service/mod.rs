//! Long-running services: the calls that change and read them, and their built-in master.

mod calls;
mod check;
mod definition;
mod master;
mod message;
mod roster;
mod slot;

pub use calls::Changed;
pub use definition::request_id;
pub use master::run_master;
pub use message::send_message;
