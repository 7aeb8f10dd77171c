// Correct programs, whose behaviour under cuwhy is compared with their behaviour alone.
#include "scenario.h"
#include <csignal>
#include <dirent.h>
#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

SCENARIO(surroundings) {
    for (char **entry = environ; *entry; entry++) puts(*entry);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, nullptr, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, nullptr, &action);
        printf("%d%d ", sigismember(&blocked, number), action.sa_handler == SIG_IGN);
    }
    DIR *descriptors = opendir("/proc/self/fd");
    while (dirent *entry = readdir(descriptors)) printf("%s ", entry->d_name);
    printf("%lu\n", getauxval(AT_PAGESZ));
}

SCENARIO(echo) {
    for (int byte; (byte = getchar()) != EOF;) putchar(byte);
    fputs("to stderr\n", stderr);
    exit(7);
}

SCENARIO(endless_output) {
    for (;;) puts("line");
}

static volatile sig_atomic_t received;

// Prints how many times it was told to end.
SCENARIO(counts_signals) {
    for (int number : {SIGINT, SIGTERM}) signal(number, [](int) { received = received + 1; });
    printf("ready %d\n", getpid());
    fflush(stdout);
    while (!received) usleep(1000);
    usleep(300000);
    printf("received %d\n", received);
}

SCENARIO(waits) {
    printf("ready %d\n", getpid());
    fflush(stdout);
    getchar();
}

// The child goes on allocating, loading libraries and failing CUDA calls after its parent is gone.
SCENARIO(leaves_a_child) {
    if (fork() != 0) return;
    getchar();
    int count;
    bool loaded = dlopen("libm.so.6", RTLD_NOW) && dlopen("libresolv.so.2", RTLD_NOW);
    keep((void *)(long)cudaGetDeviceCount(&count));
    keep(malloc(100));
    printf("child finished %d\n", loaded);
}

SCENARIO(threads_and_forks) {
    std::vector<std::thread> threads;
    for (int i = 0; i < 32; i++) {
        threads.emplace_back([i] {
            int count;
            for (int j = 0; j < 100; j++)
                keep((void *)(long)cudaGetDeviceCount(&count)), keep(std::vector<int>(j).data());
            if (i % 4 == 0) REQUIRE(system("exit 0") == 0);
        });
    }
    for (auto &thread : threads) thread.join();
}

SCENARIO(execs_from_a_thread) {
    std::thread([] { execlp("sh", "sh", "-c", "exit 9", nullptr); }).join();
}

SCENARIO(three_calls) {
    void *pointer;
    int failures = (cudaMalloc(&pointer, 8) != 0) + (cudaSetDevice(0) != 0) + (cudaDeviceSynchronize() != 0);
    printf("%d\n", failures);
}

SCENARIO(prints_and_crashes) {
    printf("step \033[31mone\n");
    *(volatile int *)unknown(0) = 1;
}
