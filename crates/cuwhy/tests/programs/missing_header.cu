// Neither header exists. `cuwhy check` must leave out what depends on them, and check the rest. Nothing here is run.
#include <cstdio>
#include <cublas_of_nowhere.h>
#include <tensors/types.h>
__global__ void fill(float *p) { p[threadIdx.x] = 1; }
cublasHandle_t handle;
typedef cuThing Thing;
Thing thing;
#define MAKE(p) makeIt(handle, &p)
#define MAKE_QUIETLY(p) (void)(handle, cudaMalloc(&p, 128))
struct Holder {
    cublasHandle_t h;
    float *p = nullptr;
    void get(float **q) { cudaMalloc(q, 128); }
};
Holder &holder();
struct Net : tensors::nn::Module {
    void forward() {
        float *q = nullptr;
        alloc(q);
        fill<<<1, 32>>>(q);
    }
};
void by_call() {
    float *q = nullptr;
    cublasAlloc(32, 4, &q);
    fill<<<1, 32>>>(q);
}
void by_global() {
    float *q = nullptr;
    thing.alloc(&q);
    fill<<<1, 32>>>(q);
}
void by_macro() {
    float *q = nullptr;
    MAKE(q);
    fill<<<1, 32>>>(q);
}
void by_quiet_macro() {
    float *q = nullptr;
    MAKE_QUIETLY(q);
    fill<<<1, 32>>>(q);
}
void by_result() {
    float *q = nullptr;
    holder().get(&q);
    fill<<<1, 32>>>(q);
}
void helper(float **q) { cublasAlloc(32, 4, q); }
void by_helper() {
    float *q = nullptr;
    helper(&q);
    fill<<<1, 32>>>(q);
}
tensors::Tensor add(tensors::Tensor a) {
    fill<<<1, 32>>>(a.data_ptr<float>());
    DISPATCH(a.type(), "x", ([&] { fill<<<1, 1>>>(a.data<scalar_t>()); }));
    return a;
}
template <class T> void generic(T **q) { cublasAlloc(32, 4, q); }
void by_template() {
    float *q = nullptr;
    generic(&q);
    fill<<<1, 32>>>(q);
}
void needs_no_header() {
    float *q;
    cudaMalloc(&q, 32); // @kernel-out-of-bounds
    fill<<<1, 32>>>(q);
}
BIND_MODULE(EXTENSION_NAME, m) { m.def("add", &add); }
