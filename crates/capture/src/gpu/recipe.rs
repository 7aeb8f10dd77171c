//! What a compiler was given to make some machine code, from which the PTX can be made again.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use cuwhy_ptx::cubin;

use super::cache::{self, Cache};
use crate::os::compilers::{self, LinkerInput, NvrtcInput};

/// The compilers recurse deeply.
const COMPILERS_STACK: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Recipe {
    /// The file of NVRTC or of nvJitLink.
    pub compiler: PathBuf,
    pub input: RecipeInput,
    /// A library asked for it, for a kernel of its own.
    pub library: Option<String>,
}

#[derive(Clone)]
pub(super) enum RecipeInput {
    Source(NvrtcInput),
    Linked(LinkerInput),
}

/// The path that the PTX gives for a source that is a string.
pub(super) fn path_of_source(input: &NvrtcInput) -> String {
    format!("/string/{}", &cache::hash(&[input.source.as_bytes()])[..16])
}

impl Recipe {
    /// `None` unless it is that of this machine code. Compiling is slow, so the result is kept between runs.
    pub(super) fn ptx_of(&self, machine_code: &[u8]) -> Option<Vec<u8>> {
        let source = match &self.input {
            RecipeInput::Source(input) => input.source.as_bytes(),
            RecipeInput::Linked(_) => &[],
        };
        let key = cache::hash(&[b"PTX of", machine_code, source]);
        let cache = Cache::open();
        if let Some(ptx) = cache.as_ref().and_then(|cache| cache.get(&key)) {
            return Some(ptx);
        }
        let make = || match &self.input {
            RecipeInput::Source(input) => compile_again(&self.compiler, input, machine_code),
            RecipeInput::Linked(input) => link_again(&self.compiler, input),
        };
        let ptx = std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().stack_size(COMPILERS_STACK);
            builder.spawn_scoped(scope, make).ok()?.join().ok()?
        })?;
        if let Some(cache) = cache {
            cache.put(&key, &ptx);
        }
        Some(ptx)
    }
}

fn builtins_beside(nvrtc: &Path) -> Option<PathBuf> {
    let mut files = nvrtc.parent()?.read_dir().ok()?.flatten();
    let is_wanted = |name: &str| name.starts_with("libnvrtc-builtins.so.");
    let file = files.find(|file| file.file_name().to_str().is_some_and(is_wanted))?;
    Some(file.path())
}

fn compile_again(nvrtc: &Path, input: &NvrtcInput, machine_code: &[u8]) -> Option<Vec<u8>> {
    let naming = format!("#line 1 \"{}\"\n", path_of_source(input));
    let mut input = input.clone();
    input.source = CString::new([naming.as_bytes(), input.source.as_bytes()].concat()).ok()?;
    // These would leave files behind.
    let writes_a_file = |option: &CString| {
        let option = option.to_string_lossy();
        let starts = ["pch", "create-pch", "use-pch", "time", "fdevice-time-trace"];
        starts
            .iter()
            .any(|start| option.trim_start_matches('-').starts_with(start))
    };
    input.options.retain(|option| !writes_a_file(option));
    let mut with_lines = input.clone();
    with_lines.options.push(c"-lineinfo".into());

    // Asking for lines can change the code.
    let builtins = builtins_beside(nvrtc);
    [with_lines, input].iter().find_map(|input| {
        let output = compilers::compile(nvrtc, builtins.as_deref(), input)?;
        cubin::is_same_code(&output.cubin, machine_code).then_some(output.ptx)
    })
}

fn link_again(linker: &Path, input: &LinkerInput) -> Option<Vec<u8>> {
    const PTX: u32 = 2;
    if let [(PTX, text)] = &input.parts[..] {
        return Some(text.clone());
    }
    // nvJitLink refuses this unless all of the parts are LTO-IR.
    let mut input = input.clone();
    input.options.push(c"-ptx".into());
    compilers::link_to_ptx(linker, &input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_gives_its_ptx_with_lines_only_for_its_own_machine_code() {
        let Some(nvrtc) = std::env::var_os("CUWHY_TEST_NVRTC").map(PathBuf::from) else {
            assert!(std::env::var_os("CI").is_none(), "NVRTC is missing");
            return eprintln!("skipped: there is no NVRTC; run `cargo xtask test`");
        };
        let input = |factor: &str| {
            NvrtcInput {
            source: c"template <int N> __global__ void scale(float *x) {\n x[threadIdx.x] *= FACTOR * N;\n}".into(),
            name: c"scale.cu".into(),
            name_expressions: vec![c"scale<2>".into()],
            options: vec![c"-arch=sm_90".into(), CString::new(format!("-DFACTOR={factor}")).unwrap()],
            ..NvrtcInput::default()
        }
        };
        let builtins = builtins_beside(&nvrtc);
        let machine_code = compilers::compile(&nvrtc, builtins.as_deref(), &input("3"))
            .unwrap()
            .cubin;
        assert_eq!(cubin::embedded_ptx(&machine_code), None);
        assert_eq!(compile_again(&nvrtc, &input("5"), &machine_code), None);

        let ptx = compile_again(&nvrtc, &input("3"), &machine_code).unwrap();
        let module =
            cuwhy_ptx::parse(String::from_utf8(ptx).unwrap().trim_end_matches('\0')).unwrap();
        let kernel = &module.functions[0];
        let mut instructions = kernel.instructions.iter();
        let store = instructions.position(|one| one.access().is_some_and(|access| access.writes()));
        let place = module
            .source_frames(kernel, store.unwrap())
            .remove(0)
            .location
            .unwrap();
        assert_eq!((place.file, place.line), (path_of_source(&input("3")), 2));
    }
}
