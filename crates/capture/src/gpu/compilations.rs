//! Follows what a program gives NVRTC and nvJitLink, to know the recipe of the machine code that it then loads.

use std::collections::{HashMap, VecDeque};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cuwhy_abi::libraries::LibraryCall;
use cuwhy_cuda::{ARGUMENT_WORDS, Address};
use cuwhy_debuginfo::ReadMemory;

use super::recipe::{Recipe, RecipeInput};
use super::stop::Stop;
use super::{cache, code};
use crate::observe::Observer;
use crate::os::compilers::{LinkerInput, NvrtcInput};
use crate::procfs;

/// Of one text or one part to link.
const SIZE_LIMIT: usize = 64 << 20;
/// Of options, and of headers.
const COUNT_LIMIT: u32 = 4096;
/// Code is loaded soon after it is made, so only the latest are kept.
const KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Compilations {
    /// By the compiler's handle.
    underway: HashMap<u64, RecipeInput>,
    /// Each with the hash of its machine code, oldest first.
    finished: VecDeque<(String, Recipe)>,
}

fn text(stop: Stop, address: u64) -> CString {
    CString::new(stop.memory.c_string(address, SIZE_LIMIT)).unwrap_or_default()
}

fn texts(stop: Stop, count: u64, array: u64) -> Vec<CString> {
    let count = (count as u32).min(COUNT_LIMIT);
    let addresses =
        (0..count).map_while(|index| stop.memory.word(array.wrapping_add(8 * u64::from(index))));
    addresses.map(|address| text(stop, address)).collect()
}

fn file_of(stop: Stop, name: &str) -> Option<PathBuf> {
    let mut modules = stop.image.modules.iter();
    let module = modules.rfind(|loaded| loaded.name().starts_with(name))?;
    Some(module.path.clone())
}

impl Compilations {
    /// `arguments` is the address of those of a call that has succeeded.
    pub(super) fn note(
        &mut self,
        stop: Stop,
        observer: &Observer,
        call: LibraryCall,
        arguments: Address,
    ) -> Option<()> {
        let [handle, second, third, fourth, fifth, sixth, ..] =
            stop.memory.value::<[u64; ARGUMENT_WORDS]>(arguments)?;
        match (call, self.underway.get_mut(&handle)) {
            (LibraryCall::CreateProgram, _) => {
                let headers = texts(stop, fourth, sixth)
                    .into_iter()
                    .zip(texts(stop, fourth, fifth));
                let input = NvrtcInput {
                    source: text(stop, second),
                    name: text(stop, third),
                    headers: headers.map(Into::into).collect(),
                    ..NvrtcInput::default()
                };
                self.begin(stop.memory.word(handle)?, RecipeInput::Source(input));
            }
            (LibraryCall::CreateLinker, _) => {
                let input = LinkerInput {
                    options: texts(stop, second, third),
                    parts: Vec::new(),
                };
                self.begin(stop.memory.word(handle)?, RecipeInput::Linked(input));
            }
            (LibraryCall::AddName, Some(RecipeInput::Source(input))) => {
                input.name_expressions.push(text(stop, second))
            }
            (LibraryCall::CompileProgram, Some(RecipeInput::Source(input))) => {
                input.options = texts(stop, second, third)
            }
            (LibraryCall::AddData, Some(RecipeInput::Linked(input))) => {
                // One that is cut short makes the link fail.
                let mut bytes = vec![0; (fourth as usize).min(SIZE_LIMIT)];
                stop.memory.read(third, &mut bytes);
                input.parts.push((second as u32, bytes));
            }
            (LibraryCall::AddFile, Some(RecipeInput::Linked(input))) => {
                let name = text(stop, third);
                let path =
                    procfs::as_seen_by(stop.thread, OsStr::from_bytes(name.as_bytes()).as_ref());
                let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten();
                input.parts.push((second as u32, bytes.unwrap_or_default()));
            }
            (LibraryCall::GetProgramsCode | LibraryCall::GetLinkedCode, Some(_)) => {
                self.finish(stop, observer, handle, Address(second))?
            }
            _ => {}
        }
        Some(())
    }

    fn begin(&mut self, handle: u64, input: RecipeInput) {
        // Those that gave no machine code are never finished.
        if self.underway.len() >= KEPT {
            self.underway.clear();
        }
        self.underway.insert(handle, input);
    }

    fn finish(
        &mut self,
        stop: Stop,
        observer: &Observer,
        handle: u64,
        machine_code: Address,
    ) -> Option<()> {
        let input = self.underway.remove(&handle)?;
        let compiler = match input {
            RecipeInput::Source(_) => file_of(stop, "libnvrtc.")?,
            RecipeInput::Linked(_) => file_of(stop, "libnvJitLink.")?,
        };
        let hash = cache::hash(&[&code::read_part(stop.thread, stop.memory, machine_code)]);
        let library = observer.calling_library();
        self.finished.push_back((
            hash,
            Recipe {
                compiler,
                input,
                library,
            },
        ));
        if self.finished.len() > KEPT {
            self.finished.pop_front();
        }
        Some(())
    }

    /// For machine code that the thread has just loaded.
    pub(super) fn recipe_of(
        &self,
        stop: Stop,
        observer: &Observer,
        machine_code: &[u8],
    ) -> Option<Recipe> {
        let seen = || {
            let hash = cache::hash(&[machine_code]);
            let (_, recipe) = self.finished.iter().rfind(|(known, _)| *known == hash)?;
            Some(recipe.clone())
        };
        cupys_recipe(stop, observer).or_else(seen)
    }
}

/// CuPy's cache keeps only machine code, but the function that loads it still has the source. Whether this is read
/// rightly shows when it is compiled, since that must give the same code.
fn cupys_recipe(stop: Stop, observer: &Observer) -> Option<Recipe> {
    let frame = observer.python_call("_compile_with_cache_cuda")?;
    let c_texts = |texts: Vec<String>| {
        texts
            .into_iter()
            .filter_map(|text| CString::new(text).ok())
            .collect()
    };
    let mut options = frame.texts("options")?;
    options.push(format!("-arch=sm_{}", frame.text("arch")?));
    options.push("--device-as-default-execution-space".into());
    let input = NvrtcInput {
        source: CString::new(frame.text("source")?).ok()?,
        name: CString::new(frame.text("name")? + ".cu").ok()?,
        headers: Vec::new(),
        name_expressions: c_texts(frame.texts("name_expressions").unwrap_or_default()),
        options: c_texts(options),
    };
    Some(Recipe {
        compiler: file_of(stop, "libnvrtc.")?,
        input: RecipeInput::Source(input),
        library: (!frame.is_on_behalf_of_the_user()).then(|| "CuPy".into()),
    })
}
