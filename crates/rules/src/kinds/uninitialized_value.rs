pub(super) const EXPLANATION: &str = "\
A variable or a buffer is read before anything is stored in it.

Local variables, and memory from malloc and cudaMalloc, start with whatever was there before. That is often zero, so
the program seems to work until one day it does not.

    float sum;                                 // should be float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];

Set a buffer that a kernel adds to with cudaMemset first, and fill all of a buffer that is uploaded.";
