//! A picture with stand-ins.

use cuwhy_rules::{Picture, TimelineTrack};

use super::code::CodeContext;
use super::names::{Names, Noun};
use super::numbers::{is_plain, rounded};

/// Those that might be data that was passed by mistake.
fn numbers_of(picture: &Picture) -> Vec<u64> {
    match picture {
        // The stack's are posted rounded.
        Picture::Stack { .. } | Picture::Timeline { .. } | Picture::Lanes { .. } => Vec::new(),
        Picture::Buffer {
            name: _,
            size,
            start,
            length,
            element,
        } => {
            // Just past the end of its buffer, it tells no more than the size does.
            let is_near_the_end = (*start as u64).abs_diff(*size) < 1 << 16;
            let start = if is_near_the_end { 0 } else { *start as u64 };
            vec![*size, start, *length, *element]
        }
        Picture::Sides {
            name: _,
            points_to_gpu: _,
            size,
        }
        | Picture::Life {
            name: _,
            size,
            steps: _,
        } => Vec::from_iter(*size),
        Picture::Grid {
            grid,
            block,
            block_index: _,
            thread_index: _,
            first_spare,
        } => {
            let sizes = grid.iter().chain(block).map(|&size| size.into());
            sizes.chain(*first_spare).collect()
        }
        Picture::Barrier { arrived, threads } => vec![u64::from(*arrived), *threads],
        Picture::Unset {
            name: _,
            size,
            unset,
            read,
        } => [*size, unset.start, unset.end]
            .into_iter()
            .chain(*read)
            .collect(),
    }
}

impl Names {
    fn track(&mut self, track: &TimelineTrack) -> TimelineTrack {
        TimelineTrack {
            title: self.sentence(&track.title),
            deed: self.sentence(&track.deed),
            at: track.at.as_ref().map(|at| self.location(at)),
        }
    }

    /// `None` if one of its numbers can't be posted.
    pub(super) fn picture(&mut self, picture: &Picture) -> Option<Picture> {
        if !numbers_of(picture).into_iter().all(is_plain) {
            return None;
        }
        let mut shared = picture.clone();
        let context = CodeContext::default();
        // Each field is named, so that a new one does not compile until it has been thought about.
        match &mut shared {
            Picture::Stack {
                limit,
                needed,
                parts,
            } => {
                (*limit, *needed) = (rounded(*limit), rounded(*needed));
                for (name, bytes) in parts {
                    *name = self.code(name, Noun::Variable, &context);
                    *bytes = rounded(*bytes);
                }
            }
            Picture::Buffer {
                name,
                size: _,
                start: _,
                length: _,
                element: _,
            }
            | Picture::Sides {
                name,
                points_to_gpu: _,
                size: _,
            }
            | Picture::Unset {
                name,
                size: _,
                unset: _,
                read: _,
            } => *name = self.code(name, Noun::Variable, &context),
            Picture::Life {
                name,
                size: _,
                steps,
            } => {
                *name = self.code(name, Noun::Variable, &context);
                for (_, at) in steps {
                    *at = at.as_ref().map(|at| self.location(at));
                }
            }
            Picture::Timeline {
                earlier,
                later,
                missing,
            } => {
                **earlier = self.track(earlier);
                **later = self.track(later);
                *missing = self.sentence(missing);
            }
            Picture::Grid { .. } | Picture::Lanes { .. } | Picture::Barrier { .. } => {}
        }
        Some(shared)
    }
}
