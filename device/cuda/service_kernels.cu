#include "device/cuda/service_kernels.hpp"

#include <algorithm>
#include <conformance/kernel.cuh>

namespace conformance::cuda {
namespace {

constexpr unsigned threads = 256;

/// An earlier kernel's fault also makes a launch fail, and must be reported as that fault.
template <class Kernel, class... Arguments>
void launch_service(Kernel kernel, const LaunchShape& shape, Arguments... arguments) {
  try {
    launch(kernel, shape, arguments...);
  } catch (const std::runtime_error&) {
    throw_pending_fault();
    throw;
  }
}

// Parameters are copied with every launch, so one run's spans have a smaller form than a batch's.
constexpr std::size_t few_spans = 24;
constexpr std::size_t many_spans = 120;

template <std::size_t Capacity>
struct Batch {
  Span spans[Capacity];
};

using Wide = unsigned __int128;

template <class Word>
__device__ __forceinline__ Word wanted(const Span& span, std::size_t offset) {
  if (span.source != nullptr) return *reinterpret_cast<const Word*>(span.source + offset);
  const std::uint64_t repeated = 0x0101010101010101ULL * span.fill;
  return static_cast<Word>(Wide{repeated} << 64 | repeated);
}

/// Calls `visit(Word{}, offset)` over this thread's share of the span, until it returns false.
template <class Word, class Visitor>
__device__ __forceinline__ void sweep_as(const Span& span, Visitor visit) {
  const std::size_t thread = std::size_t{blockIdx.x} * threads + threadIdx.x;
  const std::size_t to_boundary = -reinterpret_cast<std::uintptr_t>(span.address) % sizeof(Word);
  const std::size_t head = to_boundary < span.bytes ? to_boundary : span.bytes;
  const std::size_t tail = head + (span.bytes - head) / sizeof(Word) * sizeof(Word);
  if (thread < head) visit(std::uint8_t{}, thread);
  if (tail + thread < span.bytes) visit(std::uint8_t{}, tail + thread);
  const std::size_t stride = std::size_t{gridDim.x} * threads * sizeof(Word);
  for (std::size_t offset = head + thread * sizeof(Word); offset < tail; offset += stride) {
    if (!visit(Word{}, offset)) return;
  }
}

template <class Visitor>
__device__ __forceinline__ void sweep(const Span& span, Visitor visit) {
  const std::uintptr_t skew = span.source == nullptr ? 0 : span.address - span.source;
  if (skew % 16 == 0) return sweep_as<Wide>(span, visit);
  if (skew % 4 == 0) return sweep_as<std::uint32_t>(span, visit);
  if (skew % 2 == 0) return sweep_as<std::uint16_t>(span, visit);
  sweep_as<std::uint8_t>(span, visit);
}

template <bool Slow, class Spans>
__global__ void write_kernel(const Spans batch) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Slow) {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    for (int i = 0; i < 40; ++i) __nanosleep(1000);
    asm volatile("" ::: "memory");
  }
#endif
  const Span span = batch.spans[blockIdx.y];
  sweep(span, [&]<class Word>(Word, std::size_t offset) {
    *reinterpret_cast<Word*>(span.address + offset) = wanted<Word>(span, offset);
    return true;
  });
}

template <class Spans>
__global__ void compare_kernel(const Spans batch, unsigned long long* first_differences,
                               bool* any_difference) {
  const Span span = batch.spans[blockIdx.y];
  sweep(span, [&]<class Word>(Word, std::size_t offset) {
    const Wide difference =
        *reinterpret_cast<const Word*>(span.address + offset) ^ wanted<Word>(span, offset);
    if (difference != 0) {
      *any_difference = true;
      for (Wide rest = difference; (rest & 0xFF) == 0; rest >>= 8) ++offset;
      atomicMin(first_differences + blockIdx.y, offset);
    }
    return difference == 0;
  });
}

template <std::size_t Capacity, class Launch>
void in_batches_of(std::span<const Span> spans, void* stream, Launch launch_batch) {
  for (std::size_t first = 0; first < spans.size(); first += Capacity) {
    const auto count = static_cast<unsigned>(std::min(Capacity, spans.size() - first));
    Batch<Capacity> batch{};
    std::size_t longest = 0;
    for (unsigned i = 0; i < count; ++i) {
      batch.spans[i] = spans[first + i];
      longest = std::max(longest, spans[first + i].bytes);
    }
    const auto blocks =
        static_cast<unsigned>(std::min<std::size_t>(longest / (std::size_t{threads} * 64) + 1, 4096));
    launch_batch(LaunchShape{.grid = dim3(blocks, count), .block = threads, .stream = stream}, batch, first);
  }
}

template <class Launch>
void in_batches(std::span<const Span> spans, void* stream, Launch launch_batch) {
  if (spans.size() <= few_spans) return in_batches_of<few_spans>(spans, stream, launch_batch);
  in_batches_of<many_spans>(spans, stream, launch_batch);
}

constexpr unsigned sweeping_blocks = 2048;

LaunchShape sweep_of(std::int64_t count, void* stream) {
  return {.grid = static_cast<unsigned>(std::min<std::int64_t>(count / threads + 1, sweeping_blocks)),
          .block = threads,
          .stream = stream};
}

__global__ void random_fill_kernel(std::byte* to, std::int64_t count, RandomFill fill, std::uint64_t key) {
  for (std::int64_t i = blockIdx.x * threads + threadIdx.x; i < count;
       i += std::int64_t{gridDim.x} * threads) {
    const auto place = static_cast<std::uint64_t>(i);
    const std::uint64_t index = place < fill.period ? place : place % fill.period;
    const double x = fill.is_normal ? fill.number<true>(key, index) : fill.number<false>(key, index);
    if (fill.dtype == DType::float32) reinterpret_cast<float*>(to)[i] = __double2float_rn(x);
    if (fill.dtype == DType::float16) reinterpret_cast<__half*>(to)[i] = __double2half(x);
    if (fill.dtype == DType::bfloat16) reinterpret_cast<__nv_bfloat16*>(to)[i] = __double2bfloat16(x);
  }
}

struct StridedCopies {
  static constexpr std::size_t capacity = 8;
  StridedCopy items[capacity];
};

__global__ void strided_copy_kernel(const StridedCopies copies) {
  const StridedCopy& strided = copies.items[blockIdx.y];
  for (std::int64_t i = blockIdx.x * threads + threadIdx.x; i < strided.elements;
       i += std::int64_t{gridDim.x} * threads)
    strided.move(i);
}

/// Magnitudes above `infinity` are NaN.
template <class Word>
__global__ void difference_count_kernel(const Word* a, const Word* b, std::int64_t count, Word infinity,
                                        Differences* found) {
  constexpr Word magnitude = static_cast<Word>(~Word{0}) >> 1;
  unsigned long long differing = 0;
  long long first = count;
  for (std::int64_t i = blockIdx.x * threads + threadIdx.x; i < count;
       i += std::int64_t{gridDim.x} * threads) {
    if (a[i] == b[i] || ((a[i] & magnitude) > infinity && (b[i] & magnitude) > infinity)) continue;
    if (differing++ == 0) first = i;
  }
  if (differing == 0) return;
  atomicAdd(reinterpret_cast<unsigned long long*>(&found->count), differing);
  atomicMin(reinterpret_cast<long long*>(&found->first), first);
}

using Vector = Pack<std::uint32_t, 4>;

template <int Depth>
__global__ void __launch_bounds__(threads) copy_kernel(Vector* to, const Vector* from, std::size_t count) {
  const std::size_t first = std::size_t{blockIdx.x} * threads * Depth + threadIdx.x;
  await_predecessor();
  Vector held[Depth];
  CONFORMANCE_UNROLL
  for (std::size_t i = 0; i < Depth; ++i) {
    if (first + i * threads < count) held[i] = load_pack<4>(from[first + i * threads].items);
  }
  CONFORMANCE_UNROLL
  for (std::size_t i = 0; i < Depth; ++i) {
    if (first + i * threads < count) store_pack(to[first + i * threads].items, held[i]);
  }
}

__global__ void empty_kernel() {}
__global__ void empty_early_kernel() { await_predecessor(); }

}  // namespace

void enqueue_writes(std::span<const Span> spans, void* stream) {
  in_batches(spans, stream, []<class Spans>(const LaunchShape& shape, const Spans& batch, std::size_t) {
    launch_service(write_kernel<false, Spans>, shape, batch);
  });
}

void enqueue_slow_writes(std::span<const Span> spans, void* stream) {
  in_batches(spans, stream, []<class Spans>(LaunchShape shape, const Spans& batch, std::size_t) {
    // The successor starts only once every block has, so all must fit on the GPU at once.
    shape.grid.x = std::min(shape.grid.x, 256 / shape.grid.y);
    launch_service(write_kernel<true, Spans>, shape, batch);
  });
}

void enqueue_comparisons(std::span<const Span> spans, unsigned long long* first_differences,
                         bool* any_difference, void* stream) {
  in_batches(spans, stream,
             [&]<class Spans>(const LaunchShape& shape, const Spans& batch, std::size_t first) {
               launch_service(compare_kernel<Spans>, shape, batch, first_differences + first, any_difference);
             });
}

void enqueue_strided_copies(std::span<const StridedCopy> copies, void* stream) {
  for (std::size_t first = 0; first < copies.size(); first += StridedCopies::capacity) {
    const auto part = copies.subspan(first, std::min(StridedCopies::capacity, copies.size() - first));
    StridedCopies together{};
    std::ranges::copy(part, together.items);
    LaunchShape shape = sweep_of(std::ranges::max(part, {}, &StridedCopy::elements).elements, stream);
    shape.grid.y = static_cast<unsigned>(part.size());
    launch_service(strided_copy_kernel, shape, together);
  }
}

void enqueue_random_fill(std::byte* to, std::int64_t count, const RandomFill& fill, std::uint64_t key,
                         void* stream) {
  launch_service(random_fill_kernel, sweep_of(count, stream), to, count, fill, key);
}

void enqueue_difference_count(const std::byte* a, const std::byte* b, DType dtype, std::int64_t count,
                              Differences* found, void* stream) {
  const auto as = [&]<class Word>(Word infinity) {
    launch_service(difference_count_kernel<Word>, sweep_of(count, stream), reinterpret_cast<const Word*>(a),
                   reinterpret_cast<const Word*>(b), count, infinity, found);
  };
  if (dtype == DType::float32) return as(std::uint32_t{0x7F800000});
  as(static_cast<std::uint16_t>(dtype == DType::float16 ? 0x7C00 : 0x7F80));
}

void enqueue_copy(std::byte* to, const std::byte* from, std::size_t bytes, int variant, void* stream) {
  const std::size_t count = bytes / sizeof(Vector);
  const std::size_t per_block = std::size_t{threads} << variant;
  launch_service(variant == 0   ? copy_kernel<1>
                 : variant == 1 ? copy_kernel<2>
                                : copy_kernel<4>,
                 LaunchShape{.grid = static_cast<unsigned>((count + per_block - 1) / per_block),
                             .block = threads,
                             .stream = stream,
                             .early_start = true},
                 reinterpret_cast<Vector*>(to), reinterpret_cast<const Vector*>(from), count);
}

void enqueue_empty(bool early_start, void* stream) {
  launch_service(early_start ? empty_early_kernel : empty_kernel,
                 LaunchShape{.grid = 1, .block = 32, .stream = stream, .early_start = early_start});
}

}  // namespace conformance::cuda
