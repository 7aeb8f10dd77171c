//! One file a format.

mod captions;
mod destination;
pub mod editor;
pub mod html;
pub mod json;
pub mod markdown;
mod phrases;
pub mod sarif;
pub mod share;

pub mod terminal;

pub use destination::{Destination, Format, Stream};
