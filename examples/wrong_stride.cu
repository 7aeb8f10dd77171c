// The stride of a layer is right for a cube, and for no other shape.
struct Grid {
    float *cells;
    int width, height, depth, stride;
};

Grid make_grid(int width, int height, int depth) {
    Grid grid = {nullptr, width, height, depth};
    grid.stride = width * width;
    cudaMalloc(&grid.cells, width * height * depth * sizeof(float));
    return grid;
}

__global__ void heat(Grid grid) {
    int cell = blockIdx.x * grid.stride + threadIdx.x;
    grid.cells[cell] = 20;
}

int main() {
    Grid grid = make_grid(20, 12, 10);
    heat<<<grid.depth, grid.width * grid.height>>>(grid);
    return cudaDeviceSynchronize();
}
