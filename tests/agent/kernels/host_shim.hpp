// Enough of CUDA to run the kernels' own source on a CPU.
//
// Blocks run one after another. A block's threads are fibers, each running until its next barrier, in
// rising or falling order: a missing barrier makes one of the two orders read the wrong value.
// Shared memory starts as NaNs, and a barrier that some threads skip fails the launch.

#include <link.h>
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(...)
// Nothing else here is thread-local, which lets poison_shared_memory find all of it.
#define __shared__ thread_local

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace host {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 1 << 15;
static jmp_buf scheduler, fibers[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static std::function<void()> body;
static unsigned created, finished;

// swapcontext would do, but it makes a system call every time.
[[gnu::noipa]] static void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

[[gnu::noipa]] static void create_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[created], 0, STACK_BYTES};
    makecontext(&context, [] {
        for (const unsigned self = created++;; body(), ++finished) jump(fibers[self], scheduler);
    }, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void poison_shared_memory() {
    static thread_local volatile char anchor;
    anchor = 0;  // makes the loader allocate this library's thread-local segment
    dl_iterate_phdr([](dl_phdr_info* library, size_t, void* address) {
        char* begin = static_cast<char*>(library->dlpi_tls_data);
        for (int index = 0; begin && index < library->dlpi_phnum; ++index) {
            const auto& segment = library->dlpi_phdr[index];
            if (segment.p_type == PT_TLS && begin <= address && address < begin + segment.p_memsz) {
                std::memset(begin, 0xFF, segment.p_memsz);
            }
        }
        return 0;
    }, const_cast<char*>(&anchor));
}

static bool run_block(bool falling) {
    poison_shared_memory();
    while (created < blockDim.x) create_fiber();
    for (finished = 0; finished == 0;) {
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            threadIdx.x = falling ? blockDim.x - 1 - turn : turn;
            jump(scheduler, fibers[threadIdx.x]);
        }
    }
    if (finished != blockDim.x) created = 0;  // abandons the fibers left waiting
    return finished == blockDim.x;
}

template <class... Parameters, size_t... Places>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Places...>) {
    kernel(*static_cast<Parameters*>(arguments[Places])...);
}

// `arguments` is what cuLaunchKernel takes: a pointer to each value. `count` is their number, or 0 if unknown.
// Returns whether all went well.
template <class... Parameters>
bool launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void** arguments, size_t count,
            bool falling) {
    static_assert(((sizeof(Parameters) == 8) && ...), "the launch code passes every argument as 64 bits");
    if (count != 0 && count != sizeof...(Parameters)) return false;
    if (blocks == 0 || threads == 0 || threads > MAX_THREADS) return false;
    body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
    blockDim.x = threads;
    for (unsigned turn = 0; turn < blocks; ++turn) {
        blockIdx.x = falling ? blocks - 1 - turn : turn;
        if (!run_block(falling)) return false;
    }
    return true;
}

}  // namespace host

inline void __syncthreads() { host::jump(host::fibers[threadIdx.x], host::scheduler); }

#define EXPORT(symbol, kernel)                                                                              \
    extern "C" bool symbol(unsigned blocks, unsigned threads, void** arguments, size_t count, bool falling) { \
        return host::launch(kernel, blocks, threads, arguments, count, falling);                            \
    }
