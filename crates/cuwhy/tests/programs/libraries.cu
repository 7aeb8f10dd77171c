// Thrust and CUB, against the standard library.
#include "scenario.h"
#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

struct Descending {
    __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};

// expect nothing
SCENARIO(reduce_scan_and_sort) {
    for (int count : {1, 1000, 100003}) {
        std::vector<int> host(count), expected(count), result(count);
        for (int i = 0; i < count; i++) host[i] = (i * 2654435761u >> 12) % 2001 - 1000;
        thrust::device_vector<int> values(host), out(count);
        auto matches = [&](thrust::device_vector<int> &device) {
            return thrust::copy(device.begin(), device.end(), result.begin()), result == expected;
        };
        REQUIRE(thrust::reduce(values.begin(), values.end()) == std::accumulate(host.begin(), host.end(), 0));

        size_t bytes = 0;
        cub::DeviceReduce::Max(nullptr, bytes, values.data().get(), out.data().get(), count);
        thrust::device_vector<char> scratch(bytes);
        REQUIRE(!cub::DeviceReduce::Max(scratch.data().get(), bytes, values.data().get(), out.data().get(), count));
        REQUIRE(out[0] == *std::max_element(host.begin(), host.end()));

        std::partial_sum(host.begin(), host.end(), expected.begin());
        thrust::inclusive_scan(values.begin(), values.end(), out.begin());
        REQUIRE(matches(out));

        expected = host, std::sort(expected.begin(), expected.end());
        thrust::sort(values.begin(), values.end());
        REQUIRE(matches(values));

        std::reverse(expected.begin(), expected.end());
        thrust::sort(values.begin(), values.end(), Descending());
        REQUIRE(matches(values));
    }
}
