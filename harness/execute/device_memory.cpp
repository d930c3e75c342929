#include "harness/execute/device_memory.hpp"

#include <algorithm>
#include <cstring>

#include "harness/inputs/tensor_definition.hpp"
#include "harness/support/parallel.hpp"

namespace conformance {
namespace {

constexpr std::size_t max_idle_bytes = std::size_t{512} << 20;
// A chain over a large call maps the same few sizes again and again.
constexpr std::size_t max_idle_bytes_on_a_gpu = std::size_t{16} << 30;
constexpr std::size_t max_idle_regions = 512;

class DeviceBytes final : public ByteSource {
 public:
  DeviceBytes(Runtime& runtime, std::byte* address, std::shared_ptr<const Region> owner,
              std::vector<std::byte> mirror = {})
      : runtime_(runtime), address_(address), owner_(std::move(owner)), mirror_(std::move(mirror)) {}

  std::byte* address() const { return address_; }
  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    if (mirror_.empty()) return runtime_.download(to, address_ + offset, bytes);
    std::memcpy(to, mirror_.data() + offset, bytes);
  }
  const std::byte* in_host_memory() const override { return mirror_.empty() ? nullptr : mirror_.data(); }

 private:
  Runtime& runtime_;
  std::byte* address_;
  std::shared_ptr<const Region> owner_;
  std::vector<std::byte> mirror_;  // Of a small tensor, to save round trips.
};

}  // namespace

struct DeviceMemory::Loan {
  Loan(DeviceMemory& owner, const Region& lent) : pool(owner), region(lent) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { pool.take_back(region); }

  DeviceMemory& pool;
  Region region;
};

std::shared_ptr<const Region> DeviceMemory::allocate(std::size_t bytes, Memory memory) {
  const std::size_t granule = runtime_.granule(memory);
  bytes = (std::max<std::size_t>(bytes, 1) + granule - 1) / granule * granule;
  Region region;
  if (const auto found = idle_.find({memory, bytes}); found != idle_.end() && !found->second.empty()) {
    region = found->second.front();
    found->second.pop_front();
    --idle_regions_;
    idle_bytes_ -= bytes;
  } else {
    try {
      region = runtime_.map(bytes, memory);
    } catch (const OutOfMemory&) {
      release_idle();
      region = runtime_.map(bytes, memory);
    }
    mapped_bytes_ += region.bytes;
  }
  const auto loan = std::make_shared<Loan>(*this, region);
  return {loan, &loan->region};
}

void DeviceMemory::take_back(const Region& region) {
  idle_[{region.memory, region.bytes}].push_back(region);
  idle_bytes_ += region.bytes;
  if (++idle_regions_ > max_idle_regions ||
      idle_bytes_ > (on_gpu_ ? max_idle_bytes_on_a_gpu : max_idle_bytes))
    release_idle();
}

void DeviceMemory::trim() {
  if (idle_bytes_ > max_idle_bytes) release_idle();
}

void DeviceMemory::release_idle() {
  for (const auto& [key, regions] : idle_) {
    for (const Region& region : regions) runtime_.unmap(region);
  }
  idle_.clear();
  idle_regions_ = 0;
  mapped_bytes_ -= idle_bytes_;
  idle_bytes_ = 0;
}

Tensor DeviceMemory::allocate(const TensorSpec& spec) {
  const auto region = allocate(spec.bytes(), Memory::device);
  return {spec, std::make_shared<DeviceBytes>(runtime_, region->base, region)};
}

void DeviceMemory::upload(const Tensor& tensor, std::byte* to) {
  const std::optional<RandomRecipe> recipe =
      tensor.memory == Memory::device && tensor.bytes() > upload_piece ? recipe_of(tensor) : std::nullopt;
  if (recipe && runtime_.fill_at_random(to, tensor.size(), recipe->fill, recipe->key)) return;
  const auto piece = static_cast<std::int64_t>(upload_piece / size_of(tensor.dtype));
  parallel_for((tensor.size() + piece - 1) / piece, threads_, [&](std::int64_t i) {
    const Tensor part = tensor.view({std::min(piece, tensor.size() - i * piece)}, i * piece).fetched();
    runtime_.upload(to + static_cast<std::size_t>(i) * upload_piece, part.host_bytes().data(), part.bytes());
  });
}

Tensor DeviceMemory::resident(const Tensor& tensor) {
  if (tensor.memory == Memory::none || address_of(tensor) != nullptr) return tensor;
  const auto region = allocate(tensor.bytes(), Memory::device);
  std::vector<std::byte> mirror =
      tensor.bytes() <= upload_piece ? tensor.read(0, tensor.size()) : std::vector<std::byte>();
  if (mirror.empty()) {
    upload(tensor, region->base);
  } else {
    runtime_.upload_in_order(region->base, mirror);
  }
  return {tensor.spec(), std::make_shared<DeviceBytes>(runtime_, region->base, region, std::move(mirror)), 0,
          tensor.memory, tensor.addresses};
}

Tensor DeviceMemory::borrowed(const TensorSpec& spec, std::byte* address,
                              std::shared_ptr<const Region> owner) const {
  return {spec, std::make_shared<DeviceBytes>(runtime_, address, std::move(owner))};
}

std::byte* DeviceMemory::address_of(const Tensor& tensor) {
  const auto* bytes = dynamic_cast<const DeviceBytes*>(tensor.source.get());
  return bytes != nullptr ? bytes->address() + tensor.offset : nullptr;
}

}  // namespace conformance
