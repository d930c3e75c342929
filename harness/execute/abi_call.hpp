// A call in the form of the C ABI.
#pragma once

#include <conformance/plugin.h>

#include <functional>
#include <string>
#include <vector>

#include "reference/model/call.hpp"

namespace conformance {

struct Answer {
  std::int32_t status = CONFORMANCE_OK;
  std::string message;

  bool ok() const { return status == CONFORMANCE_OK; }
  bool refused() const { return status == CONFORMANCE_REJECTED || status == CONFORMANCE_UNSUPPORTED; }
};

/// A tensor's bytes, with its address elements made real.
std::vector<std::byte> with_addresses(const Tensor& tensor,
                                      const std::function<std::byte*(const std::string&)>& address_of);

class AbiCall {
 public:
  /// `call` must outlive this. With `on_cpu`, every tensor is described as host memory.
  AbiCall(const ConformanceOperator& op, const Call& call,
          const std::set<std::string>& hidden_attributes = {}, bool on_cpu = false);
  AbiCall(const AbiCall&) = delete;
  AbiCall& operator=(const AbiCall&) = delete;

  void set_address(const std::string& parameter, void* address);

  /// `strides` must outlive this.
  void set_strides(const std::string& parameter, const Shape& strides);
  ConformanceCall describe() const;
  std::size_t workspace_bytes();
  Answer run(void* workspace, std::size_t workspace_size, void* stream);

 private:
  const ConformanceOperator& op_;
  const Call& call_;
  Shape extents_;  // A copy of all shapes, since the C interface lets an implementation write to them.
  std::vector<ConformanceAttribute> attributes_;
  std::vector<ConformanceTensor> tensors_;  // Inputs, then outputs.
};

}  // namespace conformance
