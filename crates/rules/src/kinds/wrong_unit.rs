pub(super) const EXPLANATION: &str = "\
A size in bytes is used as a count of elements, or the reverse.

malloc, cudaMalloc, cudaMemcpy and cudaMemset count bytes. Arrays, `new` and std::vector count elements.

    cudaMemcpy(d_x, x, n, cudaMemcpyHostToDevice);     // should be n * sizeof(float)
    float *y = new float[n * sizeof(float)];           // should be n";
