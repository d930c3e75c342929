#include "harness/execute/abi_call.hpp"

#include <array>
#include <utility>

#include "device/runtime/runtime.hpp"
#include "harness/execute/foreign_code.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

ConformanceTensor named_tensor(const std::string& name, const TensorSpec& spec, Memory memory) {
  const DLDeviceType device = memory == Memory::host     ? kDLCPU
                              : memory == Memory::mapped ? kDLCUDAHost
                                                         : kDLCUDA;
  return {name.c_str(), {nullptr, {device, 0}, spec.rank(), to_dlpack(spec.dtype), nullptr, nullptr, 0}};
}

/// An exception that crosses the C interface would end the implementation's own program too.
template <class Entry>
auto enter_implementation(Entry entry, const ConformanceCall& call) {
  const ImplementationScope scope;
  try {
    return entry(&call);
  } catch (const std::exception& error) {
    throw DeviceFault(DeviceFault::Kind::other, std::string("an uncaught exception: ") + error.what());
  }
}

}  // namespace

std::vector<std::byte> with_addresses(const Tensor& tensor,
                                      const std::function<std::byte*(const std::string&)>& address_of) {
  std::vector<std::byte> bytes = tensor.read(0, tensor.size());
  for (const Address& address : tensor.addresses) {
    store_bits(bytes.data(), static_cast<std::size_t>(address.index), sizeof(std::int64_t),
               reinterpret_cast<std::uintptr_t>(address_of(address.tensor) + address.offset));
  }
  return bytes;
}

AbiCall::AbiCall(const ConformanceOperator& op, const Call& call,
                 const std::set<std::string>& hidden_attributes, bool on_cpu)
    : op_(op), call_(call) {
  attributes_.reserve(call.attributes.size());
  for (const auto& [name, value] : call.attributes) {
    if (hidden_attributes.contains(name)) continue;
    ConformanceAttribute attribute{name.c_str(), CONFORMANCE_ATTRIBUTE_INT, 0, 0, ""};
    if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.kind = CONFORMANCE_ATTRIBUTE_STRING;
      attribute.string_value = text->c_str();
    } else if (const auto* real = std::get_if<double>(&value)) {
      attribute.kind = CONFORMANCE_ATTRIBUTE_FLOAT;
      attribute.float_value = *real;
    } else {
      attribute.int_value = std::get<std::int64_t>(value);
    }
    attributes_.push_back(attribute);
  }
  tensors_.reserve(call.inputs.size() + call.outputs.size());
  const auto add = [&](const std::string& name, const TensorSpec& spec, Memory memory) {
    tensors_.push_back(named_tensor(name, spec, on_cpu ? Memory::host : memory));
    extents_.insert(extents_.end(), spec.shape.begin(), spec.shape.end());
  };
  for (const auto& [name, tensor] : call.inputs) add(name, tensor, tensor.memory);
  for (const auto& [name, spec] : call.outputs) add(name, spec, Memory::device);
  std::int64_t* shape = extents_.data();
  for (ConformanceTensor& own : tensors_) own.tensor.shape = std::exchange(shape, shape + own.tensor.ndim);
}

void AbiCall::set_address(const std::string& parameter, void* address) {
  for (ConformanceTensor& tensor : tensors_) {
    if (parameter == tensor.name) tensor.tensor.data = address;
  }
}

void AbiCall::set_strides(const std::string& parameter, const Shape& strides) {
  for (ConformanceTensor& tensor : tensors_) {
    if (parameter == tensor.name) tensor.tensor.strides = const_cast<std::int64_t*>(strides.data());
  }
}

ConformanceCall AbiCall::describe() const {
  ConformanceCall call{};
  call.struct_size = sizeof(ConformanceCall);
  call.op = op_.id;
  call.attributes = attributes_.data();
  call.attribute_count = attributes_.size();
  call.inputs = tensors_.data();
  call.input_count = call_.inputs.size();
  call.outputs = tensors_.data() + call_.inputs.size();
  call.output_count = call_.outputs.size();
  return call;
}

std::size_t AbiCall::workspace_bytes() {
  return op_.workspace_bytes != nullptr ? enter_implementation(op_.workspace_bytes, describe()) : 0;
}

Answer AbiCall::run(void* workspace, std::size_t workspace_size, void* stream) {
  std::array<char, 4096> message{};
  ConformanceCall call = describe();
  call.workspace = workspace;
  call.workspace_bytes = workspace_size;
  call.stream = stream;
  call.message = message.data();
  call.message_capacity = message.size() - 1;
  const std::int32_t status = enter_implementation(op_.run, call);
  return {status, message.data()};
}

}  // namespace conformance
