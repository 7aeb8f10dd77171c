// Correct programs that notice a tracer's side effects. Each prints the same alone and under cuwhy.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };
static unsigned char sent[SIZE], received[SIZE];

static void on_signal(int number) { (void)number; }

// A child sends the signal every few milliseconds, for as long as this process lives.
static void pester_with(int number) {
    pid_t parent = getpid();
    if (fork() != 0) return;
    for (int descriptor = 0; descriptor < 16; descriptor++) close(descriptor);
    while (getppid() == parent && kill(parent, number) == 0) usleep(3000);
    _exit(0);
}

static void show(const char *call, long result) { printf("%s: %ld %d\n", call, result, result < 0 ? errno : 0); }

static void waits(void) {
    struct epoll_event event;
    struct timespec time = {0, 100000000};
    struct timeval limit = {0, 100000};
    sigset_t never;
    int ends[2];
    pester_with(SIGWINCH);
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    show("epoll_wait", epoll_wait(epoll_create1(0), &event, 1, 100));
    show("sigtimedwait", sigtimedwait(&never, NULL, &time));
    show("recv", recv(ends[0], received, 1, 0));
}

static void child_ends_during_a_wait(void) {
    struct epoll_event event;
    if (fork() == 0) _exit(usleep(50000));
    show("epoll_wait", epoll_wait(epoll_create1(0), &event, 1, 200));
}

// Reads slowly, and says whether the bytes came in order.
static void drain(int descriptor) {
    long total = 0, count;
    while ((count = read(descriptor, received + total, total + 50000 < SIZE ? 50000 : SIZE - total)) > 0) {
        total += count;
        usleep(5000);
    }
    printf("drained %ld, %s\n", total, memcmp(sent, received, total) == 0 ? "in order" : "garbled");
}

static long send_all(int how, int descriptor) {
    struct iovec parts[] = {{sent, 300000}, {sent, 0}, {sent + 300000, SIZE - 300000}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    if (how == 0) return write(descriptor, sent, SIZE);
    if (how == 1) return writev(descriptor, parts, 3);
    if (how == 2) return send(descriptor, sent, SIZE, 0);
    return sendmsg(descriptor, &message, 0);
}

static void writes(void) {
    signal(SIGUSR1, SIG_IGN);
    pester_with(SIGUSR1);
    for (int how = 0; how < 4; how++) {
        int ends[2];
        if (how < 2 ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) exit(1);
        pid_t reader = fork();
        if (reader == 0) {
            close(ends[1]);
            drain(ends[0]);
            exit(0);
        }
        long count = send_all(how, ends[1]);
        close(ends[1]);
        waitpid(reader, NULL, 0);
        show("sent", count);
    }
}

static void reads(void) {
    int ends[2];
    char *large = malloc(64 * SIZE);
    pester_with(SIGURG);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        for (int part = 0; part < 16; part++) usleep(write(ends[1], sent + part * (SIZE / 16), SIZE / 16) / 10);
        _exit(0);
    }
    show("recv", recv(ends[0], received, SIZE, MSG_WAITALL));
    show("memcmp", memcmp(sent, received, SIZE));
    show("read", read(open("/dev/urandom", O_RDONLY), large, 64 * SIZE));
}

// These are cut short alone, too.
static void calls_that_do_end_early(void) {
    struct sigaction action = {.sa_handler = on_signal};
    struct epoll_event event;
    int ends[2];
    sigaction(SIGALRM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    pester_with(SIGWINCH);
    ualarm(100000, 0);
    show("epoll_wait", epoll_wait(epoll_create1(0), &event, 1, -1));
    if (pipe(ends)) exit(1);
    ualarm(100000, 0);
    show("write", write(ends[1], sent, SIZE));
    if (pipe(ends)) exit(1);
    if (fork() == 0) _exit(usleep(100000));
    close(ends[0]);
    show("write", write(ends[1], sent, SIZE));
}

// The children are in the middle of their calls when the program ends.
static void leaves_busy_children(void) {
    struct epoll_event event;
    int ends[2], gone[2];
    if (pipe(ends) || pipe(gone)) exit(1);
    if (fork() == 0) {
        close(gone[1]);
        long count = send_all(1, ends[1]);
        exit(count == SIZE ? 0 : printf("short write\n"));
    }
    close(ends[1]);
    if (fork() == 0) {
        close(gone[1]);
        show("epoll_wait", epoll_wait(epoll_create1(0), &event, 1, 600));
        if (read(gone[0], received, 1) == 0) drain(ends[0]);
        exit(0);
    }
    usleep(200000);
}

static void show_sigtrap(void) {
    struct sigaction action;
    sigset_t mask;
    sigaction(SIGTRAP, NULL, &action);
    sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("handled %d, ignored %d, blocked %d\n", action.sa_handler == on_signal, action.sa_handler == SIG_IGN,
           sigismember(&mask, SIGTRAP));
}

static void keeps_sigtrap(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGTRAP, on_signal);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    show_sigtrap();
    signal(SIGTRAP, SIG_IGN);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    show_sigtrap();
    execl("/proc/self/exe", "unchanged", "show_sigtrap", NULL);
}

static void *idle(void *unused) { return pause(), unused; }

static void traces_its_children(void) {
    int status;
    pid_t child = vfork();
    if (child == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0));
    waitpid(child, &status, 0);
    show("after vfork", status);
    child = fork();
    if (child == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 ? raise(SIGUSR1) : 1);
    waitpid(child, &status, 0);
    show("stopped by", WIFSTOPPED(status) ? WSTOPSIG(status) : 0);
    kill(child, SIGKILL);
    child = fork();
    if (child == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
        idle(NULL);
    }
    usleep(50000);
    show("seize", ptrace(PTRACE_SEIZE, child, 0, 0));
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    show("killed by", WTERMSIG(status));
}

// Prints each signal that it is sent, until SIGTERM.
static void lists_signals(void) {
    sigset_t all;
    siginfo_t info;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    printf("ready\n");
    while (sigwaitinfo(&all, &info) != SIGTERM) printf("%d\n", info.si_signo);
}

int main(int count, char **words) {
#define CASE(name)                                                                                                     \
    if (count > 1 && strcmp(words[1], #name) == 0) return name(), 0
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < SIZE; i++) sent[i] = i % 251;
    CASE(waits);
    CASE(child_ends_during_a_wait);
    CASE(writes);
    CASE(reads);
    CASE(calls_that_do_end_early);
    CASE(leaves_busy_children);
    CASE(show_sigtrap);
    CASE(keeps_sigtrap);
    CASE(traces_its_children);
    CASE(lists_signals);
    return 2;
}
