#include <algorithm>

#include "device/kernels/dense_call.cuh"
#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

constexpr int max_rank = 8;
constexpr std::int64_t run_length = 32;

struct Layout {
  int rank;
  std::int64_t extents[max_rank];
  std::int64_t strides[max_rank];
};

/// A thread takes a run of the last axis.
template <class Word>
__global__ void __launch_bounds__(256)
    repack_kernel(Word* strided, Word* dense, const Layout layout, bool to_dense) {
  const std::int64_t width = layout.extents[layout.rank - 1];
  const std::int64_t step = layout.strides[layout.rank - 1];
  const std::int64_t first = flat_index() % ceil_div(width, run_length) * run_length;
  std::int64_t row = flat_index() / ceil_div(width, run_length);
  dense += row * width;
  for (int axis = layout.rank - 2; axis >= 0; row /= layout.extents[axis--])
    strided += row % layout.extents[axis] * layout.strides[axis];
  await_predecessor();
  if (row > 0) return;
  for (std::int64_t i = first; i < lesser(first + run_length, width); ++i) {
    if (to_dense) {
      dense[i] = strided[i * step];
    } else {
      strided[i * step] = dense[i];
    }
  }
}

void repack(const DLTensor& strided, void* dense, bool to_dense, void* stream) {
  const TensorView view(&strided);
  if (view.rank() > max_rank) throw Unsupported("strides on more than 8 axes");
  Layout layout{view.rank(), {}, {}};
  std::copy_n(strided.shape, view.rank(), layout.extents);
  std::copy_n(strided.strides, view.rank(), layout.strides);
  const auto as = [&]<class Word>(Word) {
    launch(repack_kernel<Word>,
           flat_launch(view.size() / view.extent(-1) * ceil_div(view.extent(-1), run_length), stream),
           view.data<Word>(), static_cast<Word*>(dense), layout, to_dense);
  };
  const std::size_t size = size_of(view.dtype());
  size == 1   ? as(std::uint8_t{})
  : size == 2 ? as(std::uint16_t{})
  : size == 4 ? as(std::uint32_t{})
              : as(std::uint64_t{});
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

void DenseCall::copy_in() const {
  for (const Copy& copy : copies_) repack(*copy.strided, copy.dense, true, call_.stream);
}

void DenseCall::copy_out(bool updates_inputs) const {
  for (const Copy& copy : copies_) {
    if (copy.is_output || updates_inputs) repack(*copy.strided, copy.dense, false, call_.stream);
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
