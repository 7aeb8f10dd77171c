// Pointers that code sets with no call in sight: `cuwhy check` must not take them for NULL. Nothing here is run.
// A line that ends in `@KIND` is the cause of a finding of that kind, and there are no others.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <vector>
__global__ void fill(float *p) { p[threadIdx.x] = 1; }
struct Delegating {
    float *p = nullptr;
    int n = 0;
    Delegating(int c) {
        cudaMalloc(&p, 4 * c);
        n = c;
    }
    Delegating() : Delegating(32) {}
};
void delegating() {
    Delegating d;
    fill<<<1, d.n>>>(d.p);
}
struct Base {
    float *p = nullptr;
    Base() { cudaMalloc(&p, 128); }
    Base(float **out) { cudaMalloc(out, 128); }
};
struct Derived : Base {
    int k = 0;
    Derived() {}
    Derived(float **out) : Base(out) {}
};
void base() {
    Derived d;
    fill<<<1, 32>>>(d.p);
}
void base_argument() {
    float *q = nullptr;
    Derived d(&q);
    fill<<<1, 32>>>(q);
}
struct Inherits : Base {
    using Base::Base;
};
void inherited() {
    float *q = nullptr;
    Inherits d(&q);
    fill<<<1, 32>>>(q);
}
float *global = nullptr;
struct Setter {
    Setter() { cudaMalloc(&global, 128); }
};
struct HasSetter {
    Setter s;
    int k;
    HasSetter() : k(1) {}
};
struct FromSetter : Setter {
    FromSetter() {}
};
struct Implicit {
    Setter s;
    int k = 0;
};
void set_global() { cudaMalloc(&global, 128); }
void by_make_unique() {
    global = nullptr;
    auto s = std::make_unique<Setter>();
    fill<<<1, 32>>>(global);
}
void by_member() {
    global = nullptr;
    HasSetter s;
    fill<<<1, 32>>>(global);
}
void by_implicit() {
    global = nullptr;
    Implicit s;
    fill<<<1, 32>>>(global);
}
void by_base() {
    global = nullptr;
    FromSetter s;
    fill<<<1, 32>>>(global);
}
void by_array() {
    global = nullptr;
    Setter s[2];
    fill<<<1, 32>>>(global);
}
void by_new_array() {
    global = nullptr;
    Setter *s = new Setter[2];
    fill<<<1, 32>>>(global);
}
void by_vector() {
    global = nullptr;
    std::vector<Setter> s(2);
    fill<<<1, 32>>>(global);
}
void by_map() {
    std::map<int, Setter> s;
    global = nullptr;
    s[1];
    fill<<<1, 32>>>(global);
}
void by_once() {
    static std::once_flag f;
    global = nullptr;
    std::call_once(f, set_global);
    fill<<<1, 32>>>(global);
}
void by_c_once() {
    static pthread_once_t f;
    global = nullptr;
    pthread_once(&f, set_global);
    fill<<<1, 32>>>(global);
}
void by_function(std::function<void()> &f) {
    global = nullptr;
    f();
    fill<<<1, 32>>>(global);
}
void by_static() {
    global = nullptr;
    static Setter s;
    fill<<<1, 32>>>(global);
}
struct Ref {
    float *&p;
    Ref(float *&p) : p(p) {}
    void go() { cudaMalloc(&p, 128); }
};
void by_reference() {
    float *q = nullptr;
    Ref r(q);
    r.go();
    fill<<<1, 32>>>(q);
}
struct Late {
    float **p;
    ~Late() { cudaMalloc(p, 128); }
};
void by_destructor() {
    float *q = nullptr;
    {
        Late l{&q};
    }
    fill<<<1, 32>>>(q);
}
void by_temporary() {
    float *q = nullptr;
    Late{&q};
    fill<<<1, 32>>>(q);
}
void by_delete() {
    float *q = nullptr;
    Late *l = new Late{&q};
    delete l;
    fill<<<1, 32>>>(q);
}
struct Pool {
    std::vector<float **> wanted;
    void add(float *&p) { wanted.push_back(&p); }
    void commit() {
        for (auto w : wanted) cudaMalloc(w, 128);
    }
};
void by_pool() {
    float *q = nullptr;
    Pool p;
    p.add(q);
    p.commit();
    fill<<<1, 32>>>(q);
}
struct Out {
    float **p;
    operator void **() { return (void **)p; }
};
void by_conversion() {
    float *q = nullptr;
    cudaMalloc(Out{&q}, 128);
    fill<<<1, 32>>>(q);
}
struct Own {
    float *p = nullptr;
    int made = make();
    int make() { return cudaMalloc(&p, 128); }
};
void by_initialiser() {
    Own o;
    fill<<<1, 32>>>(o.p);
}
struct Own2 {
    float *p = nullptr;
    Ref r{p};
    Own2() { r.go(); }
};
void by_member_helper() {
    Own2 o;
    fill<<<1, 32>>>(o.p);
}
struct Alloc {
    Alloc(float *&p) { cudaMalloc(&p, 128); }
};
struct Own3 {
    float *p = nullptr;
    Alloc a{p};
};
void by_default_member() {
    Own3 o;
    fill<<<1, 32>>>(o.p);
}
struct Own4 {
    float *p;
    Alloc a[1];
    Own4() : p(nullptr), a{p} {}
};
void by_member_array() {
    Own4 o;
    fill<<<1, 32>>>(o.p);
}
void by_default_argument(int unused = (set_global(), 0)) {}
void by_default() {
    global = nullptr;
    by_default_argument();
    fill<<<1, 32>>>(global);
}
void by_catch() {
    float *q = nullptr;
    try {
        std::vector<int>().at(1);
    } catch (...) {
        cudaMalloc(&q, 128);
    }
    fill<<<1, 32>>>(q);
}

// None of the user's code runs here, so the pointer is known to stay NULL.
void by_nothing() {
    global = nullptr;
    std::vector<int> v(3);
    v.push_back(1);
    fill<<<1, 32>>>(global); // @null-pointer
}
struct Forgets {
    float *p = nullptr;
    Forgets(int) {}
    Forgets() : Forgets(32) {}
};
void delegated_to_nothing() {
    Forgets f;
    fill<<<1, 32>>>(f.p); // @null-pointer
}
