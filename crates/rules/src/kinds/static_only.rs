//! The kinds that only `cuwhy check` gives. Their rules are in the `check` crate.

use crate::Kind;

pub(crate) const UNINITIALIZED_VALUE: Kind = Kind {
    name: "uninitialized-value",
    explanation: "\
A variable or a buffer is read before anything is stored in it.

Local variables, and memory from malloc and cudaMalloc, start with whatever was there before. That is often zero, so
the program seems to work until one day it does not.

    float sum;                                 // should be float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];

Set a buffer that a kernel adds to with cudaMemset first, and fill all of a buffer that is uploaded.",
};

pub(crate) const WRONG_UNIT: Kind = Kind {
    name: "wrong-unit",
    explanation: "\
A size in bytes is used as a count of elements, or the reverse.

malloc, cudaMalloc, cudaMemcpy and cudaMemset count bytes. Arrays, `new` and std::vector count elements.

    cudaMemcpy(d_x, x, n, cudaMemcpyHostToDevice);     // should be n * sizeof(float)
    float *y = new float[n * sizeof(float)];           // should be n",
};

pub(crate) const POINTER_COMPARISON: Kind = Kind {
    name: "pointer-comparison",
    explanation: "\
A pointer is tested for being less than zero, which it never is.

The test was probably meant for the index, or for the value that the pointer points to:

    if (cells + i < 0) return;                 // should be i < 0

An allocation that fails gives NULL: compare with that.",
};

pub(crate) const UNCHECKED_CALL: Kind = Kind {
    name: "unchecked-call",
    explanation: "\
The results of some CUDA calls are never looked at.

This is advice, and does not fail a check. CUDA never stops a program: a call that fails returns an error and does
nothing, and the program goes wrong somewhere else.

`cuwhy explain ignored-failure` has a macro that tests each call.",
};

pub(crate) const SYNTAX_ERROR: Kind = Kind {
    name: "syntax-error",
    explanation: "\
A file could not be understood, so it was not checked.

The message is clang's. If nvcc builds the file, give cuwhy the same -I and -D options, or -p with the build's
compile_commands.json.

Forums often eat underscores: `global` should be `__global__`.",
};
