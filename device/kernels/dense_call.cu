#include <algorithm>

#include "device/kernels/dense_call.cuh"
#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

constexpr int max_rank = 8;
constexpr std::int64_t run_length = 32;

struct Repacking {
  void* strided;
  void* dense;
  int element_bytes;
  int rank;
  std::int64_t extents[max_rank];
  std::int64_t strides[max_rank];
};

/// One launch serves several tensors, since it costs more than a small one's copy.
struct Repackings {
  static constexpr unsigned capacity = 8;
  Repacking items[capacity];
};

/// A thread takes a run of the last axis.
template <class Word>
__device__ __forceinline__ void repack_run(const Repacking& tensor, bool to_dense) {
  const std::int64_t width = tensor.extents[tensor.rank - 1];
  const std::int64_t step = tensor.strides[tensor.rank - 1];
  const std::int64_t first = flat_index() % ceil_div(width, run_length) * run_length;
  std::int64_t row = flat_index() / ceil_div(width, run_length);
  const std::int64_t dense_start = row * width;
  std::int64_t strided_start = 0;
  for (int axis = tensor.rank - 2; axis >= 0; row /= tensor.extents[axis--])
    strided_start += row % tensor.extents[axis] * tensor.strides[axis];
  if (row > 0) return;
  Word* const dense = static_cast<Word*>(tensor.dense) + dense_start;
  Word* const strided = static_cast<Word*>(tensor.strided) + strided_start;
  for (std::int64_t i = first; i < lesser(first + run_length, width); ++i) {
    if (to_dense) {
      dense[i] = strided[i * step];
    } else {
      strided[i * step] = dense[i];
    }
  }
}

__global__ void __launch_bounds__(256) repack_kernel(const Repackings tensors, bool to_dense) {
  const Repacking& tensor = tensors.items[blockIdx.y];
  await_predecessor();
  if (tensor.element_bytes == 1) repack_run<std::uint8_t>(tensor, to_dense);
  if (tensor.element_bytes == 2) repack_run<std::uint16_t>(tensor, to_dense);
  if (tensor.element_bytes == 4) repack_run<std::uint32_t>(tensor, to_dense);
  if (tensor.element_bytes == 8) repack_run<std::uint64_t>(tensor, to_dense);
}

bool has_strides(const ConformanceTensor& named) {
  return named.tensor.strides != nullptr && named.tensor.ndim > 0 && TensorView(&named.tensor).size() > 0;
}

}  // namespace

bool DenseCall::is_needed(const ConformanceCall& call) {
  return std::any_of(call.inputs, call.inputs + call.input_count, has_strides) ||
         std::any_of(call.outputs, call.outputs + call.output_count, has_strides);
}

DenseCall::DenseCall(const ConformanceCall& given) : call_(given) {
  for (std::size_t i = 0; i < given.input_count + given.output_count; ++i) {
    const bool is_output = i >= given.input_count;
    const ConformanceTensor& named = is_output ? given.outputs[i - given.input_count] : given.inputs[i];
    DLTensor& dense = tensors_.emplace_back(named).tensor;
    dense.strides = nullptr;
    if (!has_strides(named)) continue;
    // An output in an input's buffer shares its copy. While the workspace is sized, nothing has an address.
    const auto shared = std::find_if(copies_.begin(), copies_.end(), [&](const Copy& copy) {
      return copy.strided->data == named.tensor.data && named.tensor.data != nullptr;
    });
    if (shared != copies_.end()) {
      shared->is_output = is_output;
      dense.data = shared->dense;
      continue;
    }
    if (given.workspace != nullptr) dense.data = static_cast<std::byte*>(given.workspace) + copy_bytes_;
    copies_.push_back({&named.tensor, dense.data, is_output});
    copy_bytes_ += (TensorView(&dense).bytes() + 255) / 256 * 256;
  }
  call_.inputs = tensors_.data();
  call_.outputs = tensors_.data() + given.input_count;
  if (given.workspace == nullptr) return;
  call_.workspace = static_cast<std::byte*>(given.workspace) + copy_bytes_;
  call_.workspace_bytes -= copy_bytes_;
}

void DenseCall::repack(std::span<const Copy> copies, bool to_dense) const {
  for (std::size_t first = 0; first < copies.size(); first += Repackings::capacity) {
    Repackings tensors{};
    unsigned count = 0;
    std::int64_t most_runs = 0;
    for (; count < Repackings::capacity && first + count < copies.size(); ++count) {
      const Copy& copy = copies[first + count];
      const TensorView view(copy.strided);
      if (view.rank() > max_rank) throw Unsupported("strides on more than 8 axes");
      Repacking& tensor = tensors.items[count];
      tensor = {view.data<void>(), copy.dense, static_cast<int>(size_of(view.dtype())), view.rank(), {}, {}};
      std::copy_n(copy.strided->shape, view.rank(), tensor.extents);
      std::copy_n(copy.strided->strides, view.rank(), tensor.strides);
      most_runs = std::max(most_runs, view.size() / view.extent(-1) * ceil_div(view.extent(-1), run_length));
    }
    LaunchShape shape = flat_launch(most_runs, call_.stream);
    shape.grid.y = count;
    launch(repack_kernel, shape, tensors, to_dense);
  }
}

void DenseCall::copy_in() const { repack(copies_, true); }

void DenseCall::copy_out(bool updates_inputs) const {
  std::vector<Copy> written = copies_;
  std::erase_if(written, [&](const Copy& copy) { return !copy.is_output && !updates_inputs; });
  repack(written, false);
}

}  // namespace conformance::inline CONFORMANCE_BUILD
