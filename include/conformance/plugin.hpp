// C++ conveniences over plugin.h: views of a call, and exceptions that become its status.
#pragma once

#include <conformance/plugin.h>

#include <algorithm>
#include <conformance/dtype.hpp>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace conformance {

struct Rejected : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Rejects the call unless `condition` holds.
inline void require(bool condition, const char* rule) {
  if (!condition) throw Rejected(rule);
}

/// A tensor of a call; false when an optional one is absent.
class TensorView {
 public:
  explicit TensorView(const DLTensor* tensor = nullptr) : tensor_(tensor) {}
  explicit operator bool() const { return tensor_ != nullptr; }

  DType dtype() const {
    const std::optional<DType> dtype = from_dlpack(tensor_->dtype);
    if (!dtype) throw Rejected("unknown element type");
    return *dtype;
  }
  int rank() const { return tensor_->ndim; }
  /// A negative axis counts from the end.
  std::int64_t extent(int axis) const { return tensor_->shape[axis < 0 ? axis + rank() : axis]; }
  std::vector<std::int64_t> shape() const { return {tensor_->shape, tensor_->shape + rank()}; }
  std::int64_t size() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank(); ++axis) count *= extent(axis);
    return count;
  }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(dtype()); }

  /// In elements. Without the promise STRIDED, every tensor is dense.
  std::int64_t stride(int axis) const {
    if (axis < 0) axis += rank();
    if (tensor_->strides != nullptr) return tensor_->strides[axis];
    std::int64_t step = 1;
    while (++axis < rank()) step *= extent(axis);
    return step;
  }

  /// The elements from one run of the last axis to the next. Throws Unsupported if no one number says that.
  std::int64_t row_pitch() const {
    if (rank() == 0) return 1;
    if (size() == 0) return extent(-1);
    std::int64_t pitch = 0;
    std::int64_t rows = 1;
    bool regular = extent(-1) == 1 || stride(-1) == 1;
    for (int axis = rank() - 2; axis >= 0; rows *= extent(axis--)) {
      if (rows == 1) pitch = stride(axis);
      regular = regular && (extent(axis) == 1 || stride(axis) == pitch * rows);
    }
    if (!regular) throw Unsupported("the rows of a tensor are not dense and evenly spaced");
    return rows > 1 ? pitch : extent(-1);
  }

  bool is(DType type, const std::vector<std::int64_t>& extents) const {
    return dtype() == type && shape() == extents;
  }
  bool is_like(const TensorView& other) const { return is(other.dtype(), other.shape()); }

  /// Null when the tensor is absent.
  template <class T>
  T* data() const {
    return tensor_ != nullptr ? static_cast<T*>(tensor_->data) : nullptr;
  }

 private:
  const DLTensor* tensor_;
};

/// Looks tensors and attributes up by their contract names. A missing required one rejects the call.
class CallView {
 public:
  explicit CallView(const ConformanceCall& call) : call_(&call) {}

  TensorView optional_input(std::string_view name) const {
    return view(find(call_->inputs, call_->input_count, name));
  }
  TensorView optional_output(std::string_view name) const {
    return view(find(call_->outputs, call_->output_count, name));
  }
  TensorView input(std::string_view name) const { return present(optional_input(name), name); }
  TensorView output(std::string_view name) const { return present(optional_output(name), name); }

  std::int64_t int_attribute(std::string_view name) const { return attribute(name).int_value; }
  float float_attribute(std::string_view name) const {
    return static_cast<float>(attribute(name).float_value);
  }
  std::string_view string_attribute(std::string_view name) const { return attribute(name).string_value; }

  const ConformanceCall& raw() const { return *call_; }
  void* stream() const { return call_->stream; }
  template <class T>
  T* workspace() const {
    return static_cast<T*>(call_->workspace);
  }

 private:
  template <class Item>
  static const Item* find(const Item* items, std::size_t count, std::string_view name) {
    const Item* found =
        std::find_if(items, items + count, [&](const Item& item) { return name == item.name; });
    return found == items + count ? nullptr : found;
  }
  template <class Item>
  static Item present(Item item, std::string_view name) {
    if (!item) throw Rejected(std::string(name) + " is required");
    return item;
  }
  static TensorView view(const ConformanceTensor* named) {
    return TensorView(named != nullptr ? &named->tensor : nullptr);
  }
  const ConformanceAttribute& attribute(std::string_view name) const {
    return *present(find(call_->attributes, call_->attribute_count, name), name);
  }

  const ConformanceCall* call_;
};

/// `ConformanceOperator::run` for a function that reports by throwing.
template <void (*Run)(const CallView&)>
std::int32_t run_entry(const ConformanceCall* call) noexcept {
  const auto answer = [&](std::int32_t status, const std::exception& error) {
    std::snprintf(call->message, call->message_capacity, "%s", error.what());
    return status;
  };
  try {
    Run(CallView(*call));
    return CONFORMANCE_OK;
  } catch (const Rejected& error) {
    return answer(CONFORMANCE_REJECTED, error);
  } catch (const Unsupported& error) {
    return answer(CONFORMANCE_UNSUPPORTED, error);
  } catch (const std::exception& error) {
    return answer(CONFORMANCE_ERROR, error);
  }
}

/// `ConformanceOperator::workspace_bytes` for such a function. A call that it rejects needs none.
template <std::size_t (*Bytes)(const CallView&)>
std::size_t workspace_entry(const ConformanceCall* call) noexcept {
  try {
    return Bytes(CallView(*call));
  } catch (const std::exception&) {
    return 0;
  }
}

/// An operator for all float types, with no alignment need and no workspace.
template <void (*Run)(const CallView&)>
constexpr ConformanceOperator describe_operator(const char* id, std::uint32_t promises = 0) {
  return {sizeof(ConformanceOperator),
          id,
          CONFORMANCE_ALL_FLOATS,
          0,
          promises,
          run_entry<Run>,
          nullptr,
          nullptr,
          nullptr};
}

}  // namespace conformance
