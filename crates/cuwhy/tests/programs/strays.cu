// The CPU's overruns and stale pointers that do no visible harm, each beside correct code that looks like it.
#include "scenario.h"
#include <csetjmp>
#include <string>
#include <vector>

// expect host-out-of-bounds: element 10; which has only 10
// only debug
SCENARIO(one_past_a_block) {
    int count = unknown(10);
    int *cells = (int *)malloc(count * sizeof(int));
    for (int i = 0; i <= count; i++) // @cause
        cells[i] = i;                // @site
    free(cells);
}

// expect host-out-of-bounds: element 3,000,001
// only debug
SCENARIO(one_past_after_a_long_loop) {
    int count = unknown(3000001);
    std::vector<float> levels(count);
    for (int i = 0; i <= count; i++) // @cause
        levels[i] = i;               // @site
}

// expect host-out-of-bounds: element -1
// only debug
SCENARIO(one_before_a_block) {
    std::vector<double> heights(unknown(64), 1.0);
    double rise = 0;
    for (int i = 0; i < 64; i++) rise += heights[i] - heights[i - 1]; // @site
    keep(&rise);
}

// expect host-out-of-bounds: writes
// only debug
SCENARIO(into_the_next_block) {
    int *first = new int[6], *second = new int[6];
    keep(second);
    first[unknown(9)] = 1; // @site
}

// expect nothing
SCENARIO(pointers_that_leave_and_come_back) {
    int count = unknown(12);
    float *block = new float[count], *other = new float[count];
    float *from_one = block - 1;
    for (int i = 1; i <= count; i++) from_one[i] = i;
    float *end = block + count;
    for (int i = 1; i <= count; i++) REQUIRE(end[-i] > 0);
    long gap = other - block;
    for (int i = 0; i < count; i++) block[gap + i] = 0;
    delete[] block;
    delete[] other;
}

// expect host-out-of-bounds: `totals`
// only debug
SCENARIO(past_a_local_array) {
    int before[8] = {}, totals[8] = {}, after[8] = {};
    keep(before), keep(after);
    for (int i = 0; i < unknown(9); i++) totals[i] += 1; // @site
    keep(totals);
}

static short table[9], beside_the_table[16];

// expect host-out-of-bounds: `table`
// only debug
SCENARIO(past_a_global_array) {
    keep(beside_the_table);
    table[unknown(9)] = 1; // @site
}

struct Packet {
    int length;
    char bytes[1];
};
struct Link {
    Link *next;
};
struct Item {
    int weight;
    Link link;
};

// expect nothing
SCENARIO(members_that_lead_outside_themselves) {
    Packet *packet = (Packet *)malloc(sizeof(Packet) + 40);
    for (int i = 0; i < unknown(41); i++) packet->bytes[i] = 1;
    free(packet);
    Item item = {7, {}};
    Link *link = &item.link;
    REQUIRE(((Item *)((char *)link - offsetof(Item, link)))->weight == 7);
    int grid[3][4];
    for (int i = 0; i < unknown(12); i++) (&grid[0][0])[i] = i;
    keep(grid);
}

// expect host-out-of-bounds: reserve; resize
// only debug
SCENARIO(reserve_for_resize) {
    std::vector<int> counts;
    counts.reserve(unknown(20));                // @cause
    for (int i = 0; i < 20; i++) counts[i] = i; // @site
}

// expect null-pointer: empty
// only debug
SCENARIO(first_of_an_empty_vector) {
    std::vector<int> found;
    if (unknown(0)) found.push_back(1);
    printf("%d\n", found[0]); // @site
}

// expect use-after-free: `last`, which was kept across a reallocation; the vector grew
// only debug
SCENARIO(pointer_kept_across_growth) {
    std::vector<long> values(4);
    long *last = &values[3];
    values.push_back(5);
    *last = 1; // @site
}

// expect nothing
SCENARIO(vectors_that_have_room) {
    std::vector<long> values;
    values.reserve(8);
    values.push_back(1);
    long *first = &values[0];
    for (int i = 0; i < 7; i++) values.push_back(i);
    *first = 2;
    values.resize(100);
    values[99] = values[0];
    std::vector<long> moved = std::move(values);
    moved[99]++;
    std::string text(unknown(40), 'x');
    REQUIRE(text[text.size()] == 0);
}

// expect use-after-free: writes
// only debug
SCENARIO(write_after_delete) {
    Item *item = new Item{};
    Item *selected = item;
    delete item;
    selected->link.next = nullptr; // @site
}

// expect nothing
SCENARIO(addresses_that_come_back) {
    for (int round = 0; round < 50; round++) {
        int count = 2 + round % 5;
        int *cells = (int *)malloc(count * sizeof(int));
        cells[count - 1] = round;
        cells = (int *)realloc(cells, 3 * count * sizeof(int));
        cells[3 * count - 1] = round;
        free(cells);
    }
}

static jmp_buf way_back;
OPAQUE static void fill_and_jump(int count) {
    char scratch[64];
    for (int i = 0; i < count; i++) scratch[i] = 1;
    keep(scratch);
    longjmp(way_back, 1);
}

// expect nothing
SCENARIO(frames_that_reuse_the_stack) {
    if (!setjmp(way_back)) fill_and_jump(64);
    for (int count = 1; count < 20; count += 6) {
        int row[count];
        for (int i = 0; i < count; i++) row[i] = i;
        keep(row);
    }
    {
        char small[4] = {};
        keep(small);
    }
    {
        char large[400];
        for (int i = 0; i < unknown(400); i++) large[i] = 1;
        keep(large);
    }
}

// expect copy-overrun: `memset` writes 12 bytes
// only debug
SCENARIO(library_call_past_a_block) {
    char *name = (char *)malloc(unknown(10));
    memset(name, 0, unknown(12)); // @site
    keep(name);
}

// expect use-after-free: cudaMemcpy
SCENARIO(upload_from_a_freed_block) {
    float *device, *host = new float[64]();
    cudaMalloc(&device, 64 * sizeof(float));
    keep(host);
    delete[] host;
    cudaMemcpy(device, host, 64 * sizeof(float), cudaMemcpyHostToDevice); // @site
}

// expect host-out-of-bounds: cudaMalloc
// only debug
SCENARIO(output_parameter_past_a_table) {
    std::vector<float *> rows(unknown(4));
    for (size_t i = 0; i <= rows.size(); i++) // @cause
        cudaMalloc(&rows[i], 64);             // @site
}

// expect host-out-of-bounds: writes element 700
// only deep
SCENARIO(one_bad_index_late_in_a_long_loop) {
    std::vector<int> bins(unknown(256));
    std::vector<int> keys(unknown(3000000), 3);
    keys[2999000] = 700;
    for (int key : keys) bins[key] = 1; // @site
}
