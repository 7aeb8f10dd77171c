//! One file a format.

mod destination;
pub mod html;
pub mod json;
pub mod markdown;
mod phrases;
pub mod sarif;
pub mod share;
pub mod terminal;

pub use destination::{Destination, Format};
