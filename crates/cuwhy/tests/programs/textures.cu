// Arrays, textures and surfaces. What the correct scenarios print was recorded on a GPU.
#include "scenario.h"
#include <cuda_fp16.h>
#include <vector>

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))
#define MUST(call) REQUIRE((call) == cudaSuccess)

// From 0 to 1, in steps that a float holds exactly.
__host__ __device__ float scattered(unsigned number) {
    number = (number + 1) * 2654435761u;
    number = (number ^ number >> 15) * 2246822519u;
    return (number >> 18) / 16384.0f;
}

template <class T> std::vector<T> pattern(size_t count) {
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++) values[i] = T(int(scattered(i + 999) * 200) - 60);
    return values;
}

// `count` is the number of channels.
template <class T> cudaChannelFormatDesc format_of(int count) {
    cudaChannelFormatDesc format = std::is_same<T, __half>() ? cudaCreateChannelDescHalf() : cudaCreateChannelDesc<T>();
    return {format.x, count > 1 ? format.x : 0, count > 2 ? format.x : 0, count > 2 ? format.x : 0, format.f};
}

template <class T> void fill(cudaArray_t array, cudaExtent extent, int channels, size_t first = 0) {
    extent = {extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1)};
    std::vector<T> values = pattern<T>(first + extent.width * extent.height * extent.depth * channels);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = {&values[first], extent.width * channels * sizeof(T), extent.width, extent.height};
    copy.dstArray = array;
    copy.extent = extent;
    copy.kind = cudaMemcpyHostToDevice;
    MUST(cudaMemcpy3D(&copy));
}

template <class T> cudaResourceDesc array_of(cudaExtent extent, int channels = 1, unsigned flags = 0) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaChannelFormatDesc format = format_of<T>(channels);
    MUST(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
    fill<T>(resource.res.array.array, extent, channels);
    return resource;
}

cudaTextureDesc sampling(int address_mode, int is_linear, int is_normalised, int reads_fractions = 0) {
    cudaTextureDesc description = {};
    for (auto &mode : description.addressMode) mode = cudaTextureAddressMode(address_mode);
    description.filterMode = cudaTextureFilterMode(is_linear);
    description.readMode = cudaTextureReadMode(reads_fractions);
    description.normalizedCoords = is_normalised;
    description.borderColor[0] = 7;
    return description;
}

enum Form { LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES, GATHER, LEVEL, FETCH, WHOLE_NUMBERS };

// Coordinates reach from -1/2 to 3/2 of `size`.
__global__ void sample(cudaTextureObject_t texture, Form form, float size, float4 *results) {
    int i = threadIdx.x;
    float x = (scattered(3 * i) * 2 - 0.5f) * size;
    float y = (scattered(3 * i + 1) * 2 - 0.5f) * size;
    float z = (scattered(3 * i + 2) * 2 - 0.5f) * size;
    if (form == LINE) results[i] = tex1D<float4>(texture, x);
    if (form == PLANE) results[i] = tex2D<float4>(texture, x, y);
    if (form == VOLUME) results[i] = tex3D<float4>(texture, x, y, z);
    if (form == LINES) results[i] = tex1DLayered<float4>(texture, x, i % 4);
    if (form == PLANES) results[i] = tex2DLayered<float4>(texture, x, y, i % 4);
    if (form == CUBE) results[i] = texCubemap<float4>(texture, x - 0.5f, y - 0.5f, z - 0.5f);
    if (form == CUBES) results[i] = texCubemapLayered<float4>(texture, x - 0.5f, y - 0.5f, z - 0.5f, i % 2);
    if (form == GATHER) results[i] = tex2Dgather<float4>(texture, x, y, 1);
    if (form == LEVEL) results[i] = tex2DLod<float4>(texture, x, y, i % 16 / 4.0f - 0.5f);
    if (form == FETCH) results[i] = tex1Dfetch<float4>(texture, i - 3);
    if (form == WHOLE_NUMBERS) {
        int4 texel = tex2D<int4>(texture, x, y);
        results[i] = make_float4(texel.x, texel.y, texel.z, texel.w);
    }
}

void print_samples(const char *title, cudaResourceDesc resource, cudaTextureDesc description, Form form,
                   int channels = 1) {
    constexpr int COUNT = 24;
    cudaTextureObject_t texture;
    MUST(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
    float4 *results;
    MUST(cudaMallocManaged(&results, COUNT * sizeof(float4)));
    sample<<<1, COUNT>>>(texture, form, description.normalizedCoords ? 1 : 4, results);
    MUST(cudaDeviceSynchronize());
    printf("%s, mode %d, filter %d, normalised %d:", title, description.addressMode[0], description.filterMode,
           description.normalizedCoords);
    for (int i = 0; i < COUNT; i++) {
        for (int channel = 0; channel < channels; channel++) printf(" %.7g", (&results[i].x)[channel]);
    }
    printf("\n");
    MUST(cudaDestroyTextureObject(texture));
}

void print_each_mode(const char *title, cudaResourceDesc resource, Form form) {
    for (int mode = 0; mode < 16; mode++)
        print_samples(title, resource, sampling(mode % 4, mode / 4 % 2, mode / 8), form);
}

// expect nothing
SCENARIO(each_mode_addresses_and_filters) {
    print_each_mode("line", array_of<float>({5, 0, 0}), LINE);
    print_each_mode("plane", array_of<float>({5, 4, 0}), PLANE);
    print_each_mode("volume", array_of<float>({5, 4, 3}), VOLUME);
}

// expect nothing
SCENARIO(layers_and_cubes_are_chosen) {
    for (int filter = 0; filter < 2; filter++) {
        print_samples("lines", array_of<float>({5, 0, 3}, 1, cudaArrayLayered), sampling(1, filter, 0), LINES);
        print_samples("planes", array_of<float>({5, 4, 3}, 1, cudaArrayLayered), sampling(0, filter, 1), PLANES);
        for (int mode = 0; mode < 2; mode++) {
            print_samples("cube", array_of<float>({4, 4, 6}, 1, cudaArrayCubemap), sampling(mode, filter, 1), CUBE);
        }
        cudaResourceDesc cubes = array_of<float>({4, 4, 12}, 1, cudaArrayCubemap | cudaArrayLayered);
        print_samples("cubes", cubes, sampling(1, filter, 1), CUBES);
    }
    print_samples("gather", array_of<float>({5, 4, 0}, 2, cudaArrayTextureGather), sampling(1, 0, 0), GATHER, 4);
}

// expect nothing
SCENARIO(formats_are_converted) {
    for (int filter = 0; filter < 2; filter++) {
        print_samples("u8", array_of<unsigned char>({5, 4, 0}, 4), sampling(1, filter, 0, 1), PLANE, 4);
        print_samples("s8", array_of<signed char>({5, 4, 0}), sampling(1, filter, 0, 1), PLANE);
        print_samples("u16", array_of<unsigned short>({5, 4, 0}), sampling(1, filter, 0, 1), PLANE);
        print_samples("s16", array_of<short>({5, 4, 0}), sampling(1, filter, 0, 1), PLANE);
        print_samples("half", array_of<__half>({5, 4, 0}), sampling(1, filter, 0), PLANE);
        print_samples("two floats", array_of<float>({5, 4, 0}, 2), sampling(1, filter, 0), PLANE, 4);
    }
    print_samples("s8", array_of<signed char>({5, 4, 0}, 2), sampling(1, 0, 0), WHOLE_NUMBERS, 4);
    print_samples("u16", array_of<unsigned short>({5, 4, 0}), sampling(3, 0, 0), WHOLE_NUMBERS);
    print_samples("s32", array_of<int>({5, 4, 0}, 4), sampling(1, 0, 0), WHOLE_NUMBERS, 4);
}

float *uploaded(size_t count) {
    float *values;
    MUST(cudaMalloc(&values, count * sizeof(float)));
    MUST(cudaMemcpy(values, pattern<float>(count).data(), count * sizeof(float), cudaMemcpyHostToDevice));
    return values;
}

cudaResourceDesc linear_of(float *values, size_t count) {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {values, format_of<float>(1), count * sizeof(float)};
    return resource;
}

// expect nothing
SCENARIO(linear_memory_is_sampled) {
    for (int mode = 0; mode < 4; mode++)
        print_samples("fetch", linear_of(uploaded(64), 16), sampling(mode, 0, 0), FETCH);
    cudaResourceDesc pitched = {cudaResourceTypePitch2D};
    pitched.res.pitch2D = {uploaded(64), format_of<float>(1), 5, 4, 64};
    print_each_mode("pitched", pitched, PLANE);
}

// expect nothing
SCENARIO(levels_are_chosen_and_blended) {
    cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
    cudaChannelFormatDesc format = format_of<float>(1);
    MUST(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {8, 4, 0}, 4));
    for (int level = 0; level < 4; level++) {
        cudaArray_t array;
        cudaExtent extent;
        MUST(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
        MUST(cudaArrayGetInfo(nullptr, &extent, nullptr, array));
        printf("level %d: %zu %zu %zu\n", level, extent.width, extent.height, extent.depth);
        fill<float>(array, extent, 1, 100 * level);
    }
    for (int filters = 0; filters < 4; filters++) {
        cudaTextureDesc description = sampling(1, filters % 2, 1);
        description.mipmapFilterMode = cudaTextureFilterMode(filters / 2);
        description.maxMipmapLevelClamp = 3;
        print_samples("levels", resource, description, LEVEL);
    }
    MUST(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
}

void print_array(cudaArray_t array, int width, int height) {
    std::vector<int> values(width * height);
    MUST(cudaMemcpy2DFromArray(values.data(), 4 * width, array, 0, 0, 4 * width, height, cudaMemcpyDeviceToHost));
    for (int value : values) printf(" %d", value);
    printf("\n");
}

cudaSurfaceObject_t surface_of(cudaResourceDesc resource) {
    cudaSurfaceObject_t surface;
    MUST(cudaCreateSurfaceObject(&surface, &resource));
    return surface;
}

template <cudaSurfaceBoundaryMode MODE> __global__ void shift(cudaSurfaceObject_t from, cudaSurfaceObject_t to) {
    int x = threadIdx.x, y = threadIdx.y;
    int value = surf2Dread<int>(from, 4 * (x - 1), y + 1, MODE);
    surf2Dwrite(value + 1000, to, 4 * x, y, cudaBoundaryModeZero);
}

__global__ void gather_forms(cudaSurfaceObject_t line, cudaSurfaceObject_t volume, cudaSurfaceObject_t planes,
                             cudaSurfaceObject_t to) {
    int x = threadIdx.x;
    uchar4 bytes = surf1Dread<uchar4>(line, 4 * x);
    surf2Dwrite(bytes.x + 256 * bytes.w, to, 4 * x, 0);
    surf2Dwrite(int(surf3Dread<short>(volume, 2 * x, 1, 2)), to, 4 * x, 1);
    surf2Dwrite(surf2DLayeredread<int2>(planes, 8 * x, 2, 1).y, to, 4 * x, 2);
}

// expect nothing
SCENARIO(surfaces_are_read_and_written) {
    cudaSurfaceObject_t from = surface_of(array_of<int>({4, 3, 0}, 1, cudaArraySurfaceLoadStore));
    cudaResourceDesc to = array_of<int>({4, 3, 0}, 1, cudaArraySurfaceLoadStore);
    shift<cudaBoundaryModeZero><<<1, dim3(6, 4)>>>(from, surface_of(to));
    print_array(to.res.array.array, 4, 3);
    shift<cudaBoundaryModeClamp><<<1, dim3(6, 4)>>>(from, surface_of(to));
    print_array(to.res.array.array, 4, 3);
    gather_forms<<<1, 4>>>(surface_of(array_of<unsigned char>({4, 0, 0}, 4, cudaArraySurfaceLoadStore)),
                           surface_of(array_of<short>({4, 3, 3}, 1, cudaArraySurfaceLoadStore)),
                           surface_of(array_of<int>({4, 3, 2}, 2, cudaArraySurfaceLoadStore | cudaArrayLayered)),
                           surface_of(to));
    print_array(to.res.array.array, 4, 3);
    MUST(cudaDestroySurfaceObject(from));
}

// expect nothing
SCENARIO(arrays_are_copied_in_parts) {
    cudaArray_t first = array_of<int>({4, 3, 0}).res.array.array, second = array_of<int>({4, 3, 0}).res.array.array;
    int values[] = {1, 2, 3, 4, 5, 6, 7, 8};
    MUST(cudaMemcpy2DToArray(first, 4, 1, values, 12, 8, 2, cudaMemcpyHostToDevice));
    print_array(first, 4, 3);
    MUST(cudaMemcpy2DArrayToArray(second, 8, 0, first, 4, 1, 8, 2));
    print_array(second, 4, 3);
    cudaMemcpy3DParms copy = {};
    copy.srcArray = first;
    copy.srcPos = {2, 1, 0};
    copy.dstArray = second;
    copy.dstPos = {1, 2, 0};
    copy.extent = {2, 1, 1};
    copy.kind = cudaMemcpyDeviceToDevice;
    MUST(cudaMemcpy3D(&copy));
    print_array(second, 4, 3);
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    MUST(cudaMemcpyToArray(first, 8, 0, values, 28, cudaMemcpyHostToDevice));
    print_array(first, 4, 3);
    MUST(cudaFreeArray(first));
}

// only gpu
SCENARIO(wrong_descriptions_are_refused) {
    cudaArray_t array;
    cudaChannelFormatDesc one = format_of<float>(1), three = {32, 32, 32, 0, one.f}, doubles = {64, 0, 0, 0, one.f};
    SHOW(cudaMallocArray(&array, &three, 4, 4));
    SHOW(cudaMallocArray(&array, &doubles, 4, 4));
    SHOW(cudaMallocArray(&array, &one, 0, 4));
    SHOW(cudaMallocArray(&array, &one, 1 << 20, 4));
    SHOW(cudaMalloc3DArray(&array, &one, {4, 0, 4}));
    SHOW(cudaMalloc3DArray(&array, &one, {4, 3, 6}, cudaArrayCubemap));

    cudaResourceDesc floats = array_of<float>({4, 3, 0}), whole = array_of<int>({4, 3, 0});
    float values[64] = {};
    array = floats.res.array.array;
    SHOW(cudaMemcpy2DToArray(array, 4, 0, values, 16, 16, 3, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DToArray(array, 0, 1, values, 16, 16, 3, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DToArray(array, 0, 0, values, 8, 16, 3, cudaMemcpyHostToDevice));

    cudaTextureObject_t texture;
    cudaTextureDesc plain = sampling(1, 0, 0), linear = sampling(1, 1, 0), fractions = sampling(1, 0, 0, 1);
    SHOW(cudaCreateTextureObject(&texture, &whole, &linear, nullptr));
    SHOW(cudaCreateTextureObject(&texture, &whole, &fractions, nullptr));
    SHOW(cudaCreateTextureObject(&texture, &floats, &fractions, nullptr));
    cudaResourceDesc unaligned = linear_of(uploaded(64) + 1, 16), on_the_cpu = linear_of(values, 16);
    SHOW(cudaCreateTextureObject(&texture, &unaligned, &plain, nullptr));
    SHOW(cudaCreateTextureObject(&texture, &on_the_cpu, &plain, nullptr));
    cudaResourceDesc pitched = {cudaResourceTypePitch2D};
    pitched.res.pitch2D = {uploaded(64), one, 5, 4, 20};
    SHOW(cudaCreateTextureObject(&texture, &pitched, &plain, nullptr));
    cudaSurfaceObject_t surface;
    SHOW(cudaCreateSurfaceObject(&surface, &floats));
    SHOW(cudaCreateSurfaceObject(&surface, &pitched));
}

__global__ void mark_row(cudaSurfaceObject_t surface) {
    surf2Dwrite(1, surface, 4 * threadIdx.x, 0); // @site
}

// expect kernel-out-of-bounds: writes; bytes 16 to 19 of a row of 16
SCENARIO(a_surface_is_written_past_its_row) {
    mark_row<<<1, 5>>>(surface_of(array_of<int>({4, 3, 0}, 1, cudaArraySurfaceLoadStore)));
    SHOW(cudaDeviceSynchronize());
}

__global__ void fetch_first(cudaTextureObject_t texture, float *result) {
    *result = tex1Dfetch<float>(texture, 0); // @site
}

// expect use-after-free: texture; freed
// only emulated
SCENARIO(a_textures_memory_is_freed) {
    float *values = uploaded(16);
    cudaResourceDesc resource = linear_of(values, 16);
    cudaTextureDesc description = sampling(1, 0, 0);
    cudaTextureObject_t texture;
    MUST(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
    MUST(cudaFree(values));
    fetch_first<<<1, 1>>>(texture, uploaded(1));
    MUST(cudaDeviceSynchronize());
}

__global__ void copy_word(cudaSurfaceObject_t surface) { surf2Dwrite(surf2Dread<int>(surface, 0, 1), surface, 0, 2); }

// expect nothing
// only emulated
SCENARIO(words_are_moved_in_rows_of_an_odd_length) {
    cudaResourceDesc bytes = array_of<unsigned char>({5, 3, 0}, 1, cudaArraySurfaceLoadStore);
    copy_word<<<1, 1>>>(surface_of(bytes));
    std::vector<unsigned char> expected = pattern<unsigned char>(15), found(15);
    memcpy(&expected[10], &expected[5], 4);
    MUST(cudaMemcpy2DFromArray(found.data(), 5, bytes.res.array.array, 0, 0, 5, 3, cudaMemcpyDeviceToHost));
    REQUIRE(found == expected);
}
