//! Each picture is made of boxes, so that its words wrap and stay legible on any screen.

mod memory;
mod threads;

use cuwhy_rules::Picture;
use maud::{Markup, html};

use super::prose;
use crate::captions::caption;

fn share(part: f64, whole: f64) -> String {
    format!("{:.2}%", (100.0 * part / whole.max(1.0)).clamp(0.0, 100.0))
}

fn drawing(picture: &Picture) -> Markup {
    match *picture {
        Picture::Stack {
            limit,
            needed,
            ref parts,
        } => memory::stack(limit, needed, parts),
        Picture::Buffer {
            ref name,
            size,
            start,
            length,
            element,
        } => memory::buffer(name, size, start, length, element),
        Picture::Sides {
            ref name,
            points_to_gpu,
            size,
        } => memory::sides(name, points_to_gpu, size),
        Picture::Life { ref steps, .. } => memory::life(steps),
        Picture::Unset {
            ref name,
            size,
            ref unset,
            read,
        } => memory::unset(name, size, unset, read),
        Picture::Grid {
            grid,
            block,
            block_index,
            thread_index,
            first_spare,
        } => {
            let width = u64::from(block[0]).max(1);
            let first_block = first_spare.map(|first| first / width);
            let first_thread =
                first_spare.map(|first| first.saturating_sub(width * u64::from(block_index[0])));
            html! {
                div.launch {
                    (threads::squares("Block", grid, block_index, first_block))
                    (threads::squares("Thread", block, thread_index, first_thread))
                }
            }
        }
        Picture::Timeline {
            ref earlier,
            ref later,
            ref missing,
        } => threads::timeline(earlier, later, missing),
        Picture::Lanes {
            mask,
            calling,
            absent,
        } => threads::lanes(mask, calling, absent),
        Picture::Barrier { arrived, threads } => threads::barrier(arrived, threads),
    }
}

pub(super) fn figure(picture: &Picture) -> Markup {
    html! {
        figure {
            div aria-hidden="true" { (drawing(picture)) }
            figcaption { (prose(&caption(picture))) }
        }
    }
}
