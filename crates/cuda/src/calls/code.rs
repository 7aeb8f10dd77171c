//! Getting kernels and variables to the GPU: what nvcc's generated code registers, and the driver's modules.

use super::shorthand::*;
use Effect::{Code, Register};

const fn load(owner: Arg<Out<OtherHandle>>, image: Arg<Address>) -> Effect {
    Code(CodeChange::Load { owner, image })
}

const fn load_file(owner: Arg<Out<OtherHandle>>, path: Arg<Address>) -> Effect {
    Code(CodeChange::LoadFile { owner, path })
}

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    __cudaRegisterFatBinary(wrapper: Address) => Register(Registration::Binary { wrapper });
    __cudaRegisterFatBinaryEnd(binary: Address) => Register(Registration::Other);
    __cudaUnregisterFatBinary(binary: Address) => Register(Registration::Unregister { binary });
    __cudaInitModule(binary: Address) => Register(Registration::Load { binary });
    __cudaRegisterFunction(
        binary: Address, stand_in: Address, device_name: Address, name: Address, most_threads: i32, thread: Address,
        block_index: Address, block: Address, grid: Address, warp_size: Address,
    ) => Register(Registration::Kernel(Registered { binary, stand_in, name }));
    __cudaRegisterVar(
        binary: Address, stand_in: Address, device_name: Address, name: Address, is_external: i32, size: Bytes,
        is_constant: i32, is_global: i32,
    ) => Register(Registration::Variable(Registered { binary, stand_in, name }));
    __cudaRegisterManagedVar(
        binary: Address, stand_in: Address, device_name: Address, name: Address, is_external: i32, size: Bytes,
        is_constant: i32, is_global: i32,
    ) => Register(Registration::ManagedVariable(Registered { binary, stand_in, name }));
    __cudaRegisterTexture(
        binary: Address, stand_in: Address, device_name: Address, name: Address, dimensions: i32, is_normalised: i32,
        is_external: i32,
    ) => Register(Registration::Other);
    __cudaRegisterSurface(
        binary: Address, stand_in: Address, device_name: Address, name: Address, dimensions: i32, is_external: i32,
    ) => Register(Registration::Other);
    __cudaGetKernel(handle: Out<KernelHandle>, stand_in: KernelHandle)
        => Register(Registration::KernelHandle { handle, stand_in });

    cuModuleLoad(module: Out<OtherHandle>, path: Address) => load_file(module, path);
    cuModuleLoadData(module: Out<OtherHandle>, image: Address) => load(module, image);
    cuModuleLoadDataEx(module: Out<OtherHandle>, image: Address, option_count: u32, options: In<u32>, values: Address)
        => load(module, image);
    cuModuleLoadFatBinary(module: Out<OtherHandle>, image: Address) => load(module, image);
    cuModuleUnload(module: OtherHandle) => Code(CodeChange::Unload(module));
    cuModuleGetFunction(function: Out<KernelHandle>, module: OtherHandle, name: Address)
        => Effect::Ask(Question::Kernel(KernelQuestion::InModule { function, module, name }));
    cudaLibraryLoadData(
        library: Out<OtherHandle>, image: Address, compiler_options: In<u32>, compiler_values: Address,
        compiler_option_count: u32, options: In<u32>, values: Address, option_count: u32,
    ) => load(library, image);
    cudaLibraryLoadFromFile(
        library: Out<OtherHandle>, path: Address, compiler_options: In<u32>, compiler_values: Address,
        compiler_option_count: u32, options: In<u32>, values: Address, option_count: u32,
    ) => load_file(library, path);
    cudaLibraryUnload(library: OtherHandle) => Code(CodeChange::Unload(library));
    cuLibraryLoadData(
        library: Out<OtherHandle>, image: Address, compiler_options: In<u32>, compiler_values: Address,
        compiler_option_count: u32, options: In<u32>, values: Address, option_count: u32,
    ) => load(library, image);
    cuLibraryLoadFromFile(
        library: Out<OtherHandle>, path: Address, compiler_options: In<u32>, compiler_values: Address,
        compiler_option_count: u32, options: In<u32>, values: Address, option_count: u32,
    ) => load_file(library, path);
    cuLibraryUnload(library: OtherHandle) => Code(CodeChange::Unload(library));
    cuLibraryGetModule(module: Out<OtherHandle>, library: OtherHandle)
        => Code(CodeChange::ModuleOfLibrary { module, library });
    cuKernelGetFunction(function: Out<KernelHandle>, kernel: KernelHandle)
        => Code(CodeChange::FunctionOfKernel { function, kernel });

    cuGraphKernelNodeGetParams(node: Node, launch: Out<KernelNode>)
        => Code(CodeChange::KernelOfNode(NodeArgument::Short(launch.cast())));
    cuGraphKernelNodeGetParams_v2(node: Node, launch: Out<LongKernelNode>)
        => Code(CodeChange::KernelOfNode(NodeArgument::Long(launch.cast())));
    cuGraphNodeGetParams(node: Node, work: Out<TaggedNode>)
        => Code(CodeChange::KernelOfNode(NodeArgument::Tagged(work.cast())));
};
