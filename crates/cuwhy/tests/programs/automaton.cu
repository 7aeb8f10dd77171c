// A beginner's cellular automaton, with every mistake at once. The marks are those of `static.cu`.
#include <cstdio>
#include <cstdlib>

const int SIDE = 16;

__global__ void generation(const int *now, int *next, int side) {
    int x = threadIdx.x, y = threadIdx.y;
    int alive;               // @uninitialized-value
    if (now + x < 0) return; // @pointer-comparison
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            if (dx || dy) alive += now[(y + dy) * side + x + dx]; // @kernel-out-of-bounds
    next[y * side + x] = alive == 3 || (alive == 2 && now[y * side + x]);
}

int main() {
    size_t bytes = SIDE * SIDE * sizeof(int);
    int **board = (int **)malloc(bytes); // @uninitialized-pointer
    cudaMalloc(&board, bytes);           // @device-pointer-on-host
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) board[y][x] = y == 8 && x >= 7 && x <= 9;
    int *d_now, *d_next;
    cudaMalloc(&d_now, bytes);
    cudaMalloc(&d_next, bytes);
    cudaMemset(d_next, 0.0, bytes);
    cudaMemcpy(d_now, board, bytes, cudaMemcpyHostToDevice);
    generation<<<1, dim3(SIDE, SIDE)>>>(d_now, d_next, SIDE);
    cudaMemcpy(&board, d_next, bytes, cudaMemcpyDeviceToHost); // @copy-overrun
    printf("%d\n", ((int *)board)[7 * SIDE + 8]);
    free(d_now); // @mismatched-free
    cudaFree(d_next);
    free(board);
}
