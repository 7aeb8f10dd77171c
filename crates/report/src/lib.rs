//! One file a format.

mod destination;
pub mod html;
pub mod json;
pub mod markdown;
mod phrases;
pub mod sarif;
pub mod share;
mod share_numbers;
pub mod terminal;

pub use destination::{Destination, Format, Stream};
