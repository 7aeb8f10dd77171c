//! Tells who has written a kernel, which is not plain for one that is compiled at run time.

use std::path::Path;

use cuwhy_debuginfo::{CodeLanguage, KnownCode, is_users};
use cuwhy_evidence::KernelLanguage;

use super::checker::Planned;
use super::recipe::{self, RecipeInput};
use super::stop::Stop;
use crate::modules;
use crate::observe::Observer;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KernelAuthor {
    /// Its compiler decides what each thread does, so races between them are not the user's.
    Triton,
    /// Numba's or CuPy's, whose arguments are arrays.
    Python,
    Other,
}

/// The name of the library, if it is not the user's kernel.
pub(super) fn library_of(stop: Stop, planned: &Planned) -> Option<String> {
    let code = planned.code.as_ref()?;
    if code.library.is_some() || !code.is_made_at_run_time {
        return code.library.clone();
    }
    if let Some(library) = code
        .recipe
        .as_ref()
        .and_then(|recipe| recipe.library.clone())
    {
        return Some(library);
    }
    // CuPy makes many of them with no Python frame of its own.
    if planned.name.starts_with("cupy_") || planned.name.starts_with("cupyx_") {
        return Some("CuPy".into());
    }
    let (module, kernel) = planned.ptx(stop.thread).ok()?.function(&planned.name)?;
    let path = module.file_of(kernel)?;
    if is_users(KnownCode {
        language: CodeLanguage::Python,
        ..KnownCode::in_source(&path)
    }) {
        return None;
    }
    let (_, in_packages) = path.rsplit_once("-packages/")?;
    in_packages.split('/').next().map(String::from)
}

/// Also tells the observer where its source is, if that is a string in the user's code.
pub(super) fn of_users_kernel(stop: Stop, observer: &Observer, planned: &Planned) -> KernelAuthor {
    let Some(code) = &planned.code else {
        return KernelAuthor::Other;
    };
    let has_python = stop.image.modules.iter().any(modules::is_python);
    if let Some(RecipeInput::Source(input)) = code.recipe.as_ref().map(|recipe| &recipe.input) {
        let text = input.source.to_string_lossy().into_owned();
        observer.note_quoted_source(recipe::path_of_source(input), Some(text));
        return if has_python {
            KernelAuthor::Python
        } else {
            KernelAuthor::Other
        };
    }
    if !has_python {
        return KernelAuthor::Other;
    }
    let Some((module, kernel)) = planned
        .ptx(stop.thread)
        .ok()
        .and_then(|ptx| ptx.function(&planned.name))
    else {
        return KernelAuthor::Other;
    };
    // PyTorch's `load_inline` writes its strings to a file of this name.
    if let Some(path) = module.file_of(kernel)
        && Path::new(&path).ends_with("cuda.cu")
    {
        observer.note_quoted_source(path, None);
    }
    match module.language_of(kernel) {
        KernelLanguage::Triton => KernelAuthor::Triton,
        KernelLanguage::Numba => KernelAuthor::Python,
        KernelLanguage::Cuda => KernelAuthor::Other,
    }
}
