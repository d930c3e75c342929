#include "harness/library/python_tensors.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

namespace conformance {
namespace {

class PythonBytes final : public ByteSource {
 public:
  explicit PythonBytes(const std::byte* first) : first_(first) {}
  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    if (bytes > 0) std::memcpy(to, first_ + offset, bytes);
  }
  const std::byte* in_host_memory() const override { return first_; }

 private:
  const std::byte* first_;
};

}  // namespace

Tensors tensors_in(const Message& described, const DeviceMemory* memory) {
  Tensors tensors;
  for (const auto& [name, tensor] : described.items()) {
    auto* const address = reinterpret_cast<std::byte*>(tensor.at("address").get<std::uintptr_t>());
    if (!tensor.at("on_gpu")) {
      tensors[name] = {spec_in(tensor), std::make_shared<PythonBytes>(address), 0,
                       tensor.at("on_host") ? Memory::host : Memory::device};
    } else if (memory != nullptr) {
      tensors[name] = memory->borrowed(spec_in(tensor), address);
    } else {
      throw std::logic_error(name + " must be in host memory");
    }
  }
  return tensors;
}

}  // namespace conformance
