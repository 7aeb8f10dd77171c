// Many small programs share one executable, because nvcc is slow. The first argument picks one.
//
// The comment above a scenario says what cuwhy must report:
//     // expect KIND: words; other words      the first finding, and text that it must hold
//     // expect nothing                       no finding, and exit status 0
//     // not checked WORDS                    the report lists a gap with these words; or none, for `nothing`
//     // not checked only races                the report lists no gap but that of races
//     // only BUILD...                        the builds in which the bug survives, or can be explained
//     // no cause                             the finding must name no line to change
//     // needs --deep on a GPU                it is recorded with that option
// The comments `@cause`, `@site` and `@trail` mark its lines, in the scenario or in the helpers just above it.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Scenario {
    static inline Scenario *all;
    const char *name;
    void (*run)();
    Scenario *next;
    Scenario(const char *name, void (*run)()) : name(name), run(run), next(all) { all = this; }
};

#define SCENARIO(name)                                                                                                 \
    static void name();                                                                                                \
    static Scenario name##_entry(#name, name);                                                                         \
    static void name()

#define OPAQUE __attribute__((noinline, noclone))

// These keep the optimiser from seeing through a scenario.
OPAQUE void keep(const void *pointer) { asm volatile("" : : "r"(pointer) : "memory"); }
OPAQUE long unknown(long value) {
    asm volatile("" : "+r"(value));
    return value;
}

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(3)))

int main(int argc, char **argv) {
    for (Scenario *scenario = Scenario::all; scenario && argc > 1; scenario = scenario->next) {
        if (strcmp(scenario->name, argv[1]) == 0) {
            scenario->run();
            return 0;
        }
    }
    return 2;
}
