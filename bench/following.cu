// What following costs: code without optimisation, of each shape that makes it work hardest.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

static long step(long state, int turn) { return state * 3 % 1009 + turn; }

static long million_steps() {
    long state = 1;
    for (int turn = 0; turn < 1000000; turn++) state = step(state, turn);
    return state;
}

static long library_calls() {
    long sum = 0;
    for (int outer = 0; outer < 100; outer++) {
        for (int middle = 0; middle < 100; middle++) {
            for (int inner = 0; inner < 100; inner++) sum += atoi("7");
        }
    }
    return sum;
}

static long containers() {
    std::map<std::string, std::vector<int>> lists;
    for (int turn = 0; turn < 100000; turn++) lists[std::to_string(turn % 5000)].push_back(turn);
    return lists.size();
}

static long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static long threads() {
    for (int round = 0; round < 200; round++) std::thread([] { fibonacci(18); }).join();
    return 0;
}

int main(int argc, char **argv) {
    const std::string name = argc > 1 ? argv[1] : "";
    if (name == "million-steps") return million_steps() < 0;
    if (name == "library-calls") return library_calls() < 0;
    if (name == "containers") return containers() < 0;
    if (name == "recursion") return fibonacci(34) < 0;
    if (name == "threads") return threads();
    return 2;
}
