// A correct program that would notice a breakpoint's SIGTRAP, or a step that was not its own.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t traps, ticks, is_released;
static sigjmp_buf landing;

// Each library call in it is a stop, if it is followed.
static long work(int turns) {
    long sum = 0;
    for (int turn = 0; turn < turns; turn++) sum = sum * 3 % 1009 + atoi("7") + turn;
    return sum;
}

static int is_trap_blocked(void) {
    sigset_t now;
    pthread_sigmask(SIG_BLOCK, NULL, &now);
    return sigismember(&now, SIGTRAP);
}

static void on_trap(int number) { traps += number == SIGTRAP && work(3) > 0 && is_trap_blocked(); }
static void on_tick(int number) { ticks += number == SIGALRM; }
static void on_fault(int number) { siglongjmp(landing, number); }

static void *wait_for_release(void *result) {
    while (!is_released) {
    }
    *(long *)result = work(50);
    return NULL;
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTRAP, on_trap);
    raise(SIGTRAP);
    __asm__ volatile("int3");
    printf("own traps: %ld, %d\n", work(5), traps);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    long blocked_work = work(5);
    printf("blocked: %ld, %d\n", blocked_work, is_trap_blocked());
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    signal(SIGSEGV, on_fault);
    int landed = sigsetjmp(landing, 1);
    if (!landed) *(volatile int *)(long)atoi("8") = 1;
    printf("landed: %d\n", landed);

    long result = 0;
    pthread_t other;
    pthread_create(&other, NULL, wait_for_release, &result);
    is_released = work(5) > 0;
    pthread_join(other, NULL);
    printf("thread: %ld\n", result);

    int status;
    if (fork() == 0) _exit(work(20) % 100);
    wait(&status);
    printf("child: %d\n", status);

    struct itimerval often = {{0, 500}, {0, 500}}, never = {{0, 0}, {0, 0}};
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &often, NULL);
    while (ticks < 20) result = work(4);
    setitimer(ITIMER_REAL, &never, NULL);
    printf("timer: %ld\n", result);

    struct sigaction action;
    signal(SIGTRAP, SIG_IGN);
    result = work(5);
    sigaction(SIGTRAP, NULL, &action);
    printf("ignored: %ld, %d, %d\n", result, action.sa_handler == SIG_IGN, traps);
    return 0;
}
