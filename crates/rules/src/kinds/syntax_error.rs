pub(super) const EXPLANATION: &str = "\
A file could not be understood, so it was not checked.

The message is clang's. If nvcc builds the file, give cuwhy the same -I and -D options, or -p with the build's
compile_commands.json.

Forums often eat underscores: `global` should be `__global__`.";
