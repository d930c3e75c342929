"""Host code that is sound unless `wrong` is set, and then must give its finding."""

from dataclasses import dataclass

PRELUDE = """
#include <sys/stat.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>
#line 1 "kernels.cu"
__global__ void fill(float* x, int n = 64) { if (threadIdx.x < n) x[threadIdx.x] = 2; }
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void every_other(float* x, int first) { x[2 * threadIdx.x + first] = 1; }
__global__ void count(float* x) { atomicAdd(x, 1); }
__global__ void publish(float* x, volatile int* flag, bool fences) {
  *x = 2; if (fences) __threadfence_system(); *flag = 1; }
__global__ void produce(float* x, const float* y) {
  asm volatile("griddepcontrol.launch_dependents;"); x[threadIdx.x] = y[threadIdx.x]; }
__global__ void consume(const float* x, float* y, bool waits) {
  if (waits) asm volatile("griddepcontrol.wait;" ::: "memory"); y[threadIdx.x] = x[threadIdx.x]; }
__constant__ float factor;
__device__ float kept[64];
__global__ void scale(float* x) { x[threadIdx.x] *= factor; }
__global__ void keep(const float* x) { kept[threadIdx.x] = x[threadIdx.x]; }
__global__ void restore(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] = kept[threadIdx.x]; }
extern "C" cudaError_t cudaMemsetAsync_ptsz(void*, int, size_t, cudaStream_t);
constexpr auto to_host = cudaMemcpyDeviceToHost, to_device = cudaMemcpyHostToDevice;
float *x, *y, *fresh, *pinned, *managed;
cudaStream_t a, b, blocking;
cudaEvent_t event;
cudaGraph_t graph;
cudaGraphExec_t ready;
volatile float seen;
void start_early(const float* from, float* to, bool waits) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch{1, 64, 0, a, &early, 1};
  cudaLaunchKernelEx(&launch, consume, from, to, waits);
}
__attribute__((optimize("O2"), noinline)) void look_at_four(const float* values) {
  typedef float Four __attribute__((vector_size(16), aligned(4)));
  const Four own = *(const volatile Four*)values; seen = own[0] + own[1] + own[2] + own[3];
}
void look_at(const float* values, int n) { for (int i = 0; i < n; ++i) seen = values[i]; }
"""


@dataclass
class Program:
    name: str
    finding: str
    # `x` and `y` hold 64 zeros, and `fresh`, `pinned` and `managed` 4,096 unwritten floats. The streams `a`
    # and `b` do not block.
    body: str


UNORDERED = r"a race at .*no stream, event or wait"
STREAMS = [
    Program(
        "missing_wait",
        r"twice at kernels.cu:2, launched by missing_wait at missing_wait.cu:3, reads it, and fill at "
        r"kernels.cu:1, launched by missing_wait at missing_wait.cu:1, writes it",
        """fill<<<1, 64, 0, a>>>(x); cudaEventRecord(event, a);
        if (!wrong) cudaStreamWaitEvent(b, event);
        twice<<<1, 64, 0, b>>>(x, y);""",
    ),
    Program(
        "event_too_early",
        UNORDERED,
        """if (wrong) cudaEventRecord(event, a);
        twice<<<1, 64, 0, a>>>(x, y);
        if (!wrong) cudaEventRecord(event, a);
        cudaStreamWaitEvent(b, event); cudaMemsetAsync(x, 0, 256, b);""",
    ),
    Program(
        "third_reader",
        UNORDERED,
        """twice<<<1, 64, 0, a>>>(x, y); twice<<<1, 64, 0, b>>>(x, fresh);
        if (!wrong) cudaStreamSynchronize(a);
        fill<<<1, 64, 0, b>>>(x);""",
    ),
    Program(
        "default_stream",
        r"a fill by default_stream at default_stream.cu:1 writes it",
        "cudaMemset(x, 0, 256);\n fill<<<1, 64, 0, wrong ? a : blocking>>>(x);",
    ),
    Program(
        "copy_on_device",
        UNORDERED,
        """cudaMemcpy(y, x, 256, cudaMemcpyDeviceToDevice); if (!wrong) cudaStreamSynchronize(0);
        fill<<<1, 64, 0, a>>>(y);""",
    ),
    Program(
        "per_thread",
        UNORDERED,
        """fill<<<1, 64, 0, blocking>>>(x);
        (wrong ? cudaMemsetAsync_ptsz : cudaMemsetAsync)(x, 0, 256, 0);""",
    ),
    Program(
        "two_threads",
        UNORDERED,
        """const auto work = [&] { fill<<<1, 64, 0, wrong ? cudaStreamPerThread : 0>>>(x); };
        std::thread(work).join(); work();""",
    ),
    Program(
        "interleaved",
        UNORDERED,
        "every_other<<<1, 32, 0, a>>>(x, 0); every_other<<<1, 32, 0, b>>>(x, !wrong);",
    ),
    Program(
        "atomics",
        UNORDERED,
        """count<<<1, 1, 0, a>>>(x); count<<<1, 1, 0, b>>>(x);
        if (wrong) twice<<<1, 1, 0, b>>>(x, y);""",
    ),
    Program(
        "constant",
        r"the variable factor: a copy by constant",
        """const float two = 2; scale<<<1, 64, 0, a>>>(x);
        cudaMemcpyToSymbolAsync(factor, &two, 4, 0, to_device, wrong ? b : a);""",
    ),
    Program(
        "asked_once",
        UNORDERED,
        """fill<<<1, 64, 0, a>>>(x);
        while (cudaStreamQuery(a) == cudaErrorNotReady && !wrong) {}
        twice<<<1, 64, 0, b>>>(x, y);""",
    ),
    Program(
        "pool_allocation",
        r"its allocation by pool_allocation",
        """float* own; cudaMallocAsync(&own, 256, a); fill<<<1, 64, 0, wrong ? b : a>>>(own);
        cudaDeviceSynchronize(); cudaFree(own);""",
    ),
    Program(
        "pool_free",
        r"its free by pool_free",
        """float* own; cudaMallocAsync(&own, 256, a); fill<<<1, 64, 0, a>>>(own);
        cudaFreeAsync(own, wrong ? b : a);""",
    ),
    Program(
        "captured_branches",
        UNORDERED,
        """cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
        cudaEventRecord(event, a); fill<<<1, 64, 0, a>>>(x); if (!wrong) cudaEventRecord(event, a);
        cudaStreamWaitEvent(b, event); twice<<<1, 64, 0, b>>>(x, y);
        cudaEventRecord(event, b); cudaStreamWaitEvent(a, event);
        cudaStreamEndCapture(a, &graph); cudaGraphInstantiate(&ready, graph);
        cudaGraphLaunch(ready, a); cudaGraphLaunch(ready, b);""",
    ),
    Program(
        "built_graph",
        UNORDERED,
        """cudaGraphNode_t first, second; void* arguments[] = {&x, &y};
        const cudaKernelNodeParams launch{(void*)twice, 1, 64, 0, arguments};
        const cudaMemsetParams ones{x, 0, 0x3F800000, 4, 64, 1};
        cudaGraphCreate(&graph, 0); cudaGraphAddKernelNode(&second, graph, nullptr, 0, &launch);
        cudaGraphAddMemsetNode(&first, graph, nullptr, 0, &ones);
        if (!wrong) cudaGraphAddDependencies(graph, &first, &second, nullptr, 1);
        cudaGraphInstantiate(&ready, graph); cudaGraphLaunch(ready, blocking);
        float last; cudaMemcpy(&last, y + 63, 4, to_host); if (last != 2) exit(3);""",
    ),
    Program(
        "early_read",
        r"consume .* reads it, .*started early",
        "fill<<<1, 64, 0, a>>>(x); start_early(x, y, !wrong);",
    ),
    Program(
        "early_write",
        r"consume .* writes it, .*produce .* reads it, .*started early",
        """if (wrong) produce<<<1, 64, 0, a>>>(fresh, y); else twice<<<1, 64, 0, a>>>(y, fresh);
        start_early(x, y, false);""",
    ),
]

ON_THE_HOST = r"on the host, and has not waited for"
HOST = [
    Program(
        "pinned_read",
        r"pinned_read at pinned_read.cu:3 reads it on the host, and has not waited for a copy by pinned_read "
        r"at pinned_read.cu:1",
        """cudaMemcpyAsync(pinned, x, 256, to_host, a);
        cudaStreamSynchronize(wrong ? b : a);
        seen = pinned[63];""",
    ),
    Program(
        "pinned_refilled",
        r"writes it " + ON_THE_HOST,
        """memset(pinned, 0, 512); cudaMemcpyAsync(x, pinned, 256, to_device, a); look_at(pinned, 128);
        memset(pinned + (wrong ? 0 : 64), 1, 256 + seen);""",
    ),
    Program(
        "read_from_a_file",
        r"writes it " + ON_THE_HOST,
        """memset(pinned, 0, 16384); cudaMemcpyAsync(x, pinned, 256, to_device, a);
        if (fread(pinned + (wrong ? 0 : 64), 1, 8192, fopen("/dev/zero", "rb")) != 8192) exit(3);""",
    ),
    Program(
        "registered",
        ON_THE_HOST,
        """std::vector<float> own(4096); cudaHostRegister(own.data(), 16384, 0);
        cudaMemcpyAsync(&own[2048], x, 256, to_host, a); seen = own[wrong ? 2048 : 2047];
        cudaHostUnregister(own.data());""",
    ),
    Program(
        "graph_into_pageable",
        r"4 bytes of pageable memory.*reads it " + ON_THE_HOST,
        """float sum; cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
        cudaMemcpyAsync(&sum, x, 4, to_host, a); cudaStreamEndCapture(a, &graph);
        cudaGraphInstantiate(&ready, graph); cudaGraphLaunch(ready, a);
        if (!wrong) cudaStreamSynchronize(a); look_at(&sum, 1);""",
    ),
    Program(
        "managed_read",
        r"reads it " + ON_THE_HOST + r" fill at kernels.cu:1",
        "fill<<<1, 64>>>(managed); if (!wrong) cudaDeviceSynchronize(); look_at(managed, 64);",
    ),
    Program(
        "managed_sum",
        ON_THE_HOST,
        "*managed = 0; count<<<1, 64>>>(managed); if (!wrong) cudaDeviceSynchronize(); seen = *managed;",
    ),
    Program(
        "copied_from_registered",
        ON_THE_HOST,
        """std::vector<float> own(64), other(64); cudaHostRegister(own.data(), 256, 0);
        cudaMemcpyAsync(own.data(), x, 256, to_host, a); if (!wrong) cudaStreamSynchronize(a);
        memcpy(other.data(), own.data(), 256 + seen); cudaHostUnregister(own.data());""",
    ),
    Program(
        "tail_in_a_vector_load",
        r"nothing has written, from byte 252",
        """float own[64]; fill<<<1, 64>>>(fresh, 63); cudaMemcpy(own, fresh, 256, to_host);
        look_at_four(own + 59 + wrong);""",
    ),
    Program(
        "tails_compared",
        r"nothing has written",
        """float own[64], other[64]; fill<<<1, 64>>>(fresh, 60);
        cudaMemcpy(own, fresh, 256, to_host); cudaMemcpy(other, fresh, 256, to_host);
        seen = memcmp(own, other, 240 + 16 * wrong);""",
    ),
    Program(
        "tail_after_a_system_call",
        r"nothing has written",
        """struct alignas(4096) { struct stat status; float own[64]; } near; fill<<<1, 64>>>(fresh, 60);
        cudaMemcpy(near.own, fresh, 256, to_host); if (stat("/", &near.status) != 0) exit(3);
        look_at(near.own, 60 + wrong);""",
    ),
    Program(
        "unwritten_flag",
        r"nothing has written",
        "char own; cudaMemcpy(&own, wrong ? fresh : x, 1, to_host); seen = own;",
    ),
    Program(
        "polled_flag",
        ON_THE_HOST,
        """volatile int* flag = (int*)pinned; *flag = 0;
        if (wrong) fill<<<1, 1, 0, b>>>(pinned + 2);
        publish<<<1, 1, 0, a>>>(pinned + 1, flag, true); while (*flag == 0) {}
        look_at(pinned + 1, 1 + wrong);""",
    ),
    Program(
        "callback",
        ON_THE_HOST,
        """cudaMemcpyAsync(pinned, x, 256, to_host, a);
        cudaLaunchHostFunc(wrong ? b : a, [](void*) { seen = *pinned; }, nullptr);""",
    ),
    Program(
        "callback_ignored",
        ON_THE_HOST,
        """static volatile bool is_done; cudaMemcpyAsync(pinned, x, 256, to_host, a);
        cudaLaunchHostFunc(a, [](void*) { is_done = true; }, nullptr);
        while (!wrong && !is_done) {} seen = *pinned;""",
    ),
    Program(
        "callback_fills",
        r"writes it " + ON_THE_HOST,
        """*pinned = 0; cudaLaunchHostFunc(a, [](void*) { *pinned = 1; }, nullptr);
        cudaMemcpyAsync(x, pinned, 4, to_device, wrong ? b : a);""",
    ),
    Program(
        "tail_on_the_stack",
        r"look_at at kernels.cu:\d+ reads memory on the host that nothing has written, from byte 240 of "
        r"allocation 3 .*copied there by tail_on_the_stack at tail_on_the_stack.cu:1",
        """float own[64]; fill<<<1, 64>>>(fresh, 60); cudaMemcpy(own, fresh, 256, to_host); cudaFree(fresh);
        look_at(own, 60 + wrong); puts("done");""",
    ),
    Program(
        "tail_at_any_place",
        r"nothing has written",
        """float room[2048]; fill<<<1, 64>>>(fresh, 10);
        for (float* own = room; own < room + 1024; own += 12) {
          cudaMemcpy(own, fresh, 256, to_host); look_at(own, 10 + wrong);
          char text[16]; fwrite(text, 1, snprintf(text, 16, "%g", *own), stdout); fflush(stdout);
        }""",
    ),
    Program(
        "tail_on_the_heap",
        r"nothing has written, from byte 256 of",
        """std::vector<float> own(4096); fill<<<1, 64>>>(fresh);
        cudaMemcpy(own.data(), fresh, 16384, to_host);
        look_at(own.data(), 64 + wrong); const std::vector<float> copy = own; printf("%g\\n", copy[0]);""",
    ),
    Program(
        "tail_in_a_file",
        r"nothing has written",
        """std::vector<float> own(4096); fill<<<1, 64>>>(fresh);
        cudaMemcpy(own.data(), fresh, 16384, to_host);
        FILE* file = tmpfile(); fwrite(own.data(), 4, wrong ? 4096 : 64, file); if (fclose(file)) exit(3);""",
    ),
    Program(
        "tail_of_managed",
        r"nothing has written, from byte 260 of allocation 5",
        """managed[64] = 1; twice<<<1, 1>>>(managed + 64, y); fill<<<1, 64>>>(managed);
        cudaDeviceSynchronize(); look_at(managed, 65 + wrong);""",
    ),
    Program(
        "there_and_back",
        r"depends on unwritten memory",
        """float own[64]; fill<<<1, 64>>>(fresh, 60); cudaMemcpy(own, fresh, 256, to_host);
        cudaMemcpy(x, own, 256, to_device); twice<<<1, 60 + wrong>>>(x, y);""",
    ),
    Program(
        "through_a_variable",
        r"depends on unwritten memory.*the variable kept",
        "fill<<<1, 64>>>(fresh, 60); keep<<<1, 64>>>(fresh); restore<<<1, 64>>>(x, 60 + wrong);",
    ),
    Program(
        "device_pointer",
        r"host code touches device memory, in device_pointer at device_pointer.cu:1",
        "seen = *(wrong ? x : (float*)&seen);",
    ),
]

ERRORS = [
    Program(
        "overlap",
        r"overlap.*cudaMemcpy gives .* to overlap at overlap.cu:1",
        "cudaMemcpy(x + 32 - wrong, x, 128, cudaMemcpyDefault);",
    ),
    Program(
        "overlapping_rows",
        r"overlap",
        "cudaMemcpy2D(x + 4 + wrong, 32, x, 32, 16, 4, cudaMemcpyDeviceToDevice);",
    ),
    Program(
        "direction",
        r"device memory as the host's",
        "cudaMemcpy(x, y, 4, wrong ? to_host : cudaMemcpyDefault);",
    ),
    Program("wrong_free", r"needs cudaFreeHost", "wrong ? cudaFree(pinned) : cudaFreeHost(pinned);"),
    Program(
        "unfinished_event",
        r"nothing has waited for the event",
        """float time; cudaEventRecord(event, a); if (!wrong) cudaEventSynchronize(event);
        cudaEventElapsedTime(&time, event, event);""",
    ),
    Program(
        "destroyed_event",
        r"has been destroyed",
        "if (wrong) cudaEventDestroy(event); cudaEventRecord(event);",
    ),
    Program(
        "destroyed_stream", r"has been destroyed", "if (wrong) cudaStreamDestroy(a); fill<<<1, 1, 0, a>>>(x);"
    ),
    Program("reset", r"has been freed", "if (wrong) cudaDeviceReset(); fill<<<1, 1>>>(x);"),
    Program(
        "call_in_a_callback",
        r"callback may not call CUDA",
        "cudaLaunchHostFunc(a, [](void* memory) { if (memory) cudaFree(memory); }, wrong ? x : nullptr);",
    ),
    Program(
        "prefetch",
        r"not within one managed",
        "cudaMemPrefetchAsync(wrong ? x : managed, 4, {cudaMemLocationTypeDevice}, 0);",
    ),
    Program(
        "beside_a_capture",
        r"not allowed during a capture",
        """cudaStreamBeginCapture(a, wrong ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeThreadLocal);
        std::thread([] { cudaMalloc(&y, 4); }).join(); cudaStreamEndCapture(a, &graph);""",
    ),
    Program(
        "wait_in_a_capture",
        r"not allowed during a capture",
        """cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal); if (wrong) cudaStreamSynchronize(a);
        cudaStreamEndCapture(a, &graph);""",
    ),
]

PROGRAMS = STREAMS + HOST + ERRORS


def source_of(programs):
    """Its arguments are the name of a program and the value of `wrong`."""
    text = PRELUDE + "".join(
        f'void {own.name}(int wrong) {{\n#line 1 "{own.name}.cu"\n{own.body}\n}}\n' for own in programs
    )
    choices = "".join(f'if (name == "{own.name}") {own.name}(std::atoi(words[2]));\n' for own in programs)
    return f"""{text}
    int main(int, char** words) {{
      const std::string name = words[1];
      cudaMalloc(&x, 256), cudaMalloc(&y, 256), cudaMalloc(&fresh, 16384);
      cudaMallocHost(&pinned, 16384), cudaMallocManaged(&managed, 16384);
      cudaMemset(x, 0, 256), cudaMemset(y, 0, 256), fill<<<1, 1>>>(y, 0), cudaDeviceSynchronize();
      cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking);
      cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
      cudaStreamCreate(&blocking), cudaEventCreate(&event);
      {choices}
      return cudaDeviceSynchronize() != cudaSuccess ? 3 : 0;
    }}"""
