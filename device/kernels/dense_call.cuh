// Lets a kernel that is written for dense tensors take any strides, through copies in the workspace.
#pragma once

#include <conformance/kernel.cuh>
#include <span>
#include <vector>

namespace conformance::inline CONFORMANCE_BUILD {

/// A call in which every tensor is dense. The copies lie ahead of the kernel's own workspace.
class DenseCall {
 public:
  static bool is_needed(const ConformanceCall& call);

  explicit DenseCall(const ConformanceCall& given);
  DenseCall(const DenseCall&) = delete;
  DenseCall& operator=(const DenseCall&) = delete;

  const ConformanceCall& call() const { return call_; }
  std::size_t copy_bytes() const { return copy_bytes_; }

  /// Outputs too, so that what the kernel leaves unwritten stays as it was.
  void copy_in() const;
  /// The outputs, and with `updates_inputs` the inputs too.
  void copy_out(bool updates_inputs) const;

 private:
  struct Copy {
    const DLTensor* strided;
    void* dense;
    bool is_output;
  };

  void repack(std::span<const Copy> copies, bool to_dense) const;

  ConformanceCall call_;
  std::vector<ConformanceTensor> tensors_;
  std::vector<Copy> copies_;
  std::size_t copy_bytes_ = 0;
};

}  // namespace conformance::inline CONFORMANCE_BUILD
