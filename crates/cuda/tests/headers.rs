//! Holds the descriptions against the headers of each toolkit: that of `nvcc`, and those in `CUWHY_TEST_RUNTIMES`.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::mem::offset_of;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use cuwhy_cuda::structs::*;
use cuwhy_cuda::{
    Api, Callee, CudaFunction, Error, HandleKind, ParameterType, PropertiesHeader, Release, calls,
    properties,
};

const INCLUDES: &str = "#include <cuda_runtime_api.h>\n#include <cuda.h>\n";

struct Toolkit {
    includes: Vec<PathBuf>,
    version: u32,
    release: Release,
    /// The headers after the preprocessor.
    text: String,
}

fn toolkits() -> Vec<Toolkit> {
    const ADVICE: &str = "run the tests with `cargo xtask test`";
    let path = env::var_os("PATH").unwrap();
    let nvcc = env::split_paths(&path).find(|folder| folder.join("nvcc").exists());
    let mut toolkits = vec![Toolkit::open(vec![nvcc.expect(ADVICE).join("../include")])];
    for wheels in env::split_paths(&env::var_os("CUWHY_TEST_RUNTIMES").expect(ADVICE)) {
        let packages = fs::read_dir(wheels.join("nvidia")).unwrap();
        let includes = packages.map(|package| package.unwrap().path().join("include"));
        toolkits.push(Toolkit::open(
            includes.filter(|folder| folder.is_dir()).collect(),
        ));
    }
    let releases: BTreeSet<_> = toolkits.iter().map(|toolkit| toolkit.release).collect();
    assert_eq!(releases, Release::ALL.into());
    toolkits
}

fn compile(includes: &[PathBuf], option: &str, source: &str) -> Output {
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    fs::write(&file, format!("{INCLUDES}{source}")).unwrap();
    let mut command = Command::new("g++");
    for folder in includes {
        command.arg("-I").arg(folder);
    }
    command
        .args(["-std=c++17", "-w", option])
        .arg(file.path())
        .output()
        .unwrap()
}

impl Toolkit {
    fn open(includes: Vec<PathBuf>) -> Self {
        let output = compile(&includes, "-E", "CUDART_VERSION");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let text = String::from_utf8(output.stdout).unwrap();
        let version = text.split_whitespace().last().unwrap().parse().unwrap();
        let release = Release::of_version(version).unwrap();
        Self {
            includes,
            version,
            release,
            text,
        }
    }

    /// Every name of CUDA's that follows a function's result type.
    fn functions(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for (before, _) in self
            .text
            .match_indices('(')
            .map(|(index, _)| self.text.split_at(index))
        {
            let is_separator =
                |character: char| !character.is_ascii_alphanumeric() && character != '_';
            let name = before.trim_end().rsplit(is_separator).next().unwrap();
            let is_type = name.ends_with("_t") || name == "CUresult";
            if Api::of(name.as_bytes()) != Api::CLibrary && !is_type {
                names.insert(name);
            }
        }
        assert!(
            names.len() > 500 && names.contains("cudaMalloc") && names.contains("cuMemAlloc_v2")
        );
        names
    }

    fn assert_compiles(&self, assertions: &str) {
        let output = compile(&self.includes, "-fsyntax-only", assertions);
        let complaints = String::from_utf8_lossy(&output.stderr);
        let errors: Vec<_> = complaints
            .lines()
            .filter(|line| line.contains("error"))
            .collect();
        assert!(
            output.status.success(),
            "in CUDA {}:\n{}",
            self.version,
            errors.join("\n")
        );
    }
}

#[test]
fn each_function_is_described_or_listed_as_inert() {
    for toolkit in toolkits() {
        let mut unknown = toolkit.functions();
        unknown.retain(|name| Callee::find(name.as_bytes(), toolkit.release).is_none());
        unknown.retain(|name| !calls::is_inert(name.as_bytes()));
        assert!(
            unknown.is_empty(),
            "CUDA {} also has {unknown:?}",
            toolkit.version
        );
    }
}

/// A condition in C++ that the type `T` is what the description says.
fn condition(of_type: ParameterType) -> String {
    let points_to = |size| match size {
        0 => "std::is_pointer_v<T>".to_owned(),
        _ => format!("sizeof(*std::declval<T>()) == {size}"),
    };
    match of_type {
        ParameterType::Pointer => "std::is_pointer_v<T> || std::is_same_v<T, CUdeviceptr>".into(),
        ParameterType::Input(size) => points_to(size),
        ParameterType::Output(size) => {
            format!(
                "{} && !std::is_const_v<std::remove_pointer_t<T>>",
                points_to(size)
            )
        }
        ParameterType::Direction => "std::is_same_v<T, cudaMemcpyKind>".into(),
        ParameterType::Handle(HandleKind::Stream) => "std::is_same_v<T, CUstream>".into(),
        ParameterType::Handle(HandleKind::Event) => "std::is_same_v<T, CUevent>".into(),
        ParameterType::Handle(HandleKind::Graph) => "std::is_same_v<T, CUgraph>".into(),
        ParameterType::Handle(HandleKind::Executable) => "std::is_same_v<T, CUgraphExec>".into(),
        ParameterType::Handle(HandleKind::Node) => "std::is_same_v<T, CUgraphNode>".into(),
        ParameterType::Handle(_) => "sizeof(T) == 8".into(),
        // The driver's 8-bit and 16-bit values come in the same register.
        ParameterType::Int => "sizeof(T) <= 4 && !std::is_floating_point_v<T>".into(),
        other => format!("sizeof(T) == {} && !std::is_pointer_v<T>", other.size()),
    }
}

fn signature_assertions(function: &CudaFunction, source: &mut String) {
    let name = function.name;
    let count = function.parameters.len();
    writeln!(source, "#undef {name}").unwrap();
    writeln!(source, "using {name}_ = decltype(parameters({name}));").unwrap();
    writeln!(
        source,
        "static_assert(std::tuple_size_v<{name}_> == {count}, \"{name}\");"
    )
    .unwrap();
    for (index, parameter) in function.parameters.iter().enumerate() {
        writeln!(
            source,
            "namespace {name}_{index} {{ using T = std::tuple_element_t<{index}, {name}_>; \
             static_assert({}, \"{name}: {}\"); }}",
            condition(parameter.of_type),
            parameter.name
        )
        .unwrap();
    }
}

#[test]
fn each_signature_is_the_headers() {
    for toolkit in toolkits() {
        let mut source = "#include <tuple>\n\
                          template <class R, class... P> std::tuple<P...> parameters(R (*)(P...));\n"
            .to_owned();
        for name in toolkit.functions() {
            if let Some(callee) = Callee::find(name.as_bytes(), toolkit.release) {
                signature_assertions(callee.function(), &mut source);
            }
        }
        toolkit.assert_compiles(&source);
    }
}

/// Asserts that each of C's members lies where one of ours does, in the toolkits that have the struct.
macro_rules! layouts {
    ($toolkit:expr, $($ours:ident = $theirs:ident { $($($field:ident).+ = $member:literal),* })*) => {{
        let mut source = "#include <cstddef>\n".to_owned();
        $(if $toolkit.text.contains(stringify!($theirs)) {
            $(
                let offset = offset_of!($ours, $($field).+);
                let (theirs, member) = (stringify!($theirs), $member);
                writeln!(source, "static_assert(offsetof({theirs}, {member}) == {offset}, \"{theirs}.{member}\");").unwrap();
            )*
        })*
        source
    }};
}

#[test]
fn each_struct_is_the_headers() {
    for toolkit in toolkits() {
        let mut source = layouts! {
            toolkit,
            VolumeCopy = cudaMemcpy3DParms {
                source.position.z = "srcPos.z", source.pointer.pitch = "srcPtr.pitch", destination.array = "dstArray",
                destination.pointer.height = "dstPtr.ysize", extent.depth = "extent.depth", direction = "kind"
            }
            PeerVolumeCopy = cudaMemcpy3DPeerParms { destination.pointer = "dstPtr", extent = "extent" }
            DriverRowsCopy = CUDA_MEMCPY2D {
                source.y = "srcY", source.place.memory_type = "srcMemoryType", source.place.host = "srcHost",
                destination.place.device = "dstDevice", destination.place.array = "dstArray",
                destination.pitch = "dstPitch", height = "Height"
            }
            DriverVolumeCopy = CUDA_MEMCPY3D {
                source.position.z = "srcZ", source.place.host = "srcHost", source.pitch = "srcPitch",
                destination.height = "dstHeight", extent.width = "WidthInBytes"
            }
            BatchCopy = cudaMemcpy3DBatchOp {
                source.address_or_array = "src.op.array.array", destination.address_or_array = "dst.op.ptr.ptr",
                destination.row_length = "dst.op.ptr.rowLength", source.layer_height = "src.op.ptr.layerHeight",
                extent = "extent"
            }
            FillNode = cudaMemsetParams { value = "value", element_size = "elementSize", height = "height" }
            AllocationNode = cudaMemAllocNodeParams { size = "bytesize", address = "dptr" }
            KernelNode = cudaKernelNodeParams {
                block = "blockDim", dynamic_shared = "sharedMemBytes", parameters = "kernelParams", extra = "extra"
            }
            TaggedNode = CUgraphNodeParams { kernel.library_kernel = "kernel.kern" }
            LaunchConfiguration = cudaLaunchConfig_t {
                dynamic_shared = "dynamicSmemBytes", stream = "stream", attribute_count = "numAttrs"
            }
            DriverLaunchConfiguration = CUlaunchConfig { dynamic_shared = "sharedMemBytes", stream = "hStream" }
            LaunchAttribute = cudaLaunchAttribute { value = "val" }
            PointerAttributes = cudaPointerAttributes { device = "device", host_pointer = "hostPointer" }
            KernelAttributes = cudaFuncAttributes {
                local = "localSizeBytes", registers = "numRegs", architecture = "binaryVersion",
                shared_carveout = "preferredShmemCarveout"
            }
            PropertiesHeader = cudaDeviceProp { total_memory = "totalGlobalMem" }
        };
        let written = KernelAttributes::size_in(toolkit.release);
        writeln!(
            source,
            "static_assert(sizeof(cudaFuncAttributes) >= {written});"
        )
        .unwrap();
        for (offset, property) in properties(toolkit.release) {
            let (name, size) = (property.name, property.width * property.attributes.len());
            writeln!(
                source,
                "static_assert(offsetof(cudaDeviceProp, {name}) == {offset}, \"{name}\");"
            )
            .unwrap();
            writeln!(
                source,
                "static_assert(sizeof(cudaDeviceProp::{name}) == {size}, \"{name}\");"
            )
            .unwrap();
        }
        toolkit.assert_compiles(&source);
    }
}

#[test]
fn each_error_has_the_headers_number() {
    let mut unseen: Vec<_> = Error::NAMED.to_vec();
    for toolkit in toolkits() {
        let mut source = String::new();
        for error in Error::NAMED {
            let name = error.name().unwrap();
            if toolkit.text.contains(name) {
                writeln!(
                    source,
                    "static_assert({name} == {}, \"{name}\");",
                    error.code()
                )
                .unwrap();
                unseen.retain(|other| other != error);
            }
        }
        toolkit.assert_compiles(&source);
    }
    assert_eq!(unseen, []);
}
