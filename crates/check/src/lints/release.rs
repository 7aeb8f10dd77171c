//! Releases by the wrong function, or of what is already free.

use cuwhy_rules::{Draft, Repair, Severity};

use super::quoted;
use crate::evaluate::{Contents, Evaluator, Given, state};
use crate::ir::{At, Storage};

const RESET: &str = "cudaDeviceReset";

impl Evaluator<'_> {
    pub(crate) fn release(&mut self, function: &str, given: &Given) {
        let (value, at, name) = (given.value(0), given.at, given.name(0));
        let Some(pointer) = value.pointer() else {
            return;
        };
        let (id, object, contents) = (
            pointer.object,
            &self.objects[pointer.object],
            self.contents(pointer.object),
        );
        let right = match (&*object.allocator, object.storage) {
            ("" | "std::vector", _) => None,
            ("new", _) => Some("delete"),
            (_, Storage::Heap) => Some("free"),
            (_, Storage::Pinned) => Some("cudaFreeHost"),
            _ => Some("cudaFree"),
        };
        let title = quoted(&name, "a pointer");
        let mismatched = |message: String| {
            self.mark_origin(
                Draft::new("mismatched-free", message).mark(at, function, "released here"),
                id,
            )
        };
        let draft =
            match (right, &contents.freed) {
                // Programs often tidy up after a reset, and the error that they get does no harm.
                (_, Some((_, by))) if &**by == RESET => return,
                (Some(right), _) if right != function => {
                    let mut draft = mismatched(format!(
                        "{title} came from `{}`, so it needs `{right}`, not `{function}`",
                        object.allocator
                    ))
                    .help(if right == "delete" {
                        "use `delete[]` for an array, and `delete` for one object".into()
                    } else {
                        format!("use `{right}`")
                    });
                    if object.storage == Storage::Heap && !function.starts_with("cuda") {
                        draft = draft.graded(Severity::Warning);
                    }
                    let repair = Repair::Release {
                        old: function.into(),
                        new: right.into(),
                        pointer: name,
                    };
                    Some(if right == "delete" {
                        draft
                    } else {
                        draft.repair(repair)
                    })
                }
                (None, _) => Some(
                    mismatched(format!(
                        "`{function}` is given {title}, which no allocation returned"
                    ))
                    .help("leave the release out"),
                ),
                (_, Some((first, by))) if !pointer.may_be_null => {
                    let draft = Draft::new("double-free", format!("{title} is released twice"))
                        .mark(at, function, "released again here");
                    Some(
                        self.mark_origin(draft.mark(first, by, "released here first"), id)
                            .help("release it once"),
                    )
                }
                _ if pointer
                    .offset
                    .as_ref()
                    .and_then(|it| it.constant())
                    .is_some_and(|it| it != 0) =>
                {
                    Some(
                        mismatched(format!(
                            "`{function}` is given {title}, which is not the start of its block"
                        ))
                        .help("release the pointer that the allocation returned"),
                    )
                }
                _ => None,
            };
        let is_freed = draft.is_none() && !pointer.may_be_null && !object.is_stand_in;
        if let Some(draft) = draft {
            let picture = self.picture(draft.kind, id, at).filter(|_| right.is_some());
            self.report(self.mark_path(draft).drawn(picture), at);
        }
        // A destructor may do anything with the members.
        self.escape(state::targets(&contents.cells));
        if is_freed {
            *self.contents_mut(id) = Contents {
                freed: Some((at.clone(), function.into())),
                ..Contents::unknown()
            };
        }
    }

    /// Only the current GPU is reset, so nothing is concluded for a program that has several.
    pub(crate) fn reset(&mut self, at: &At) {
        let is_cudas = |id: &usize| {
            self.objects[*id].allocator.starts_with("cuda")
                && !self.objects[*id].is_stand_in
                && !self.program.mentions.several_devices
        };
        for id in self
            .state
            .contents
            .keys()
            .copied()
            .filter(is_cudas)
            .collect::<Vec<_>>()
        {
            self.contents_mut(id)
                .freed
                .get_or_insert((at.clone(), RESET.into()));
        }
    }
}
