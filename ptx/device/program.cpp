#include "ptx/device/program.hpp"

#include <algorithm>
#include <cstring>

#include "ptx/analysis/symbols.hpp"
#include "ptx/execute/linker.hpp"
#include "ptx/syntax/fatbin.hpp"

namespace conformance::ptx {
namespace {

constexpr const char* without_ptx =
    "the code holds no PTX, only machine code. Build it with -arch=sm_80, which embeds both, or with "
    "CUDA_ARCHITECTURES 80 in place of 80-real";

/// The newest before Hopper, whose code paths use instructions that the interpreter lacks, or else the
/// oldest.
int rank_of(const EmbeddedPtx& ptx) { return ptx.architecture < 90 ? ptx.architecture : -ptx.architecture; }

}  // namespace

Program::Program(const void* image, Heap& heap) : heap_(heap) {
  if (const std::size_t bytes = fatbin_bytes(image)) {
    try {
      const std::vector<EmbeddedPtx> all = ptx_in({static_cast<const std::byte*>(image), bytes});
      if (all.empty()) throw ReadError(without_ptx);
      const EmbeddedPtx chosen = *std::ranges::max_element(all, {}, rank_of);
      architecture_ = chosen.architecture;
      text_ = [chosen] { return chosen.text(); };
    } catch (const ReadError& error) {
      obstacle_ = error.what();
    }
  } else if (std::memcmp(image, "\177ELF", 4) == 0) {
    obstacle_ = without_ptx;
  } else {
    text_ = [text = std::string(static_cast<const char*>(image))] { return text; };
  }
}

const Module& Program::module() {
  if (module_) return *module_;
  if (!obstacle_.empty()) throw ReadError(obstacle_);
  module_ = parse_module(text_());
  text_ = nullptr;
  architecture_ = module_->architecture;
  place_variables();
  return *module_;
}

void Program::place_variables() {
  addresses_.resize(module_->variables.size());
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const Variable& own = module_->variables[i];
    if (own.space != Space::global && own.space != Space::constant) continue;
    Area& area = heap_.allocate(own.bytes, own.is_managed ? MemoryType::managed : MemoryType::device,
                                Source::runtime, "the variable " + readable_name(own.name));
    area.is_read_only = own.space == Space::constant;
    area.is_shared_with_host = own.is_managed;
    area.is_scratch = true;
    addresses_[i] = area.address;
    variables_[own.name] = &area;
  }
  reset_variables();
}

void Program::reset_variables() {
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const Variable& own = module_->variables[i];
    if (addresses_[i] == 0) continue;
    Area& area = heap_.at(addresses_[i]);
    std::fill(std::ranges::copy(own.initial, area.data).out, area.data + area.bytes, std::byte{0});
    // So that unwritten values are followed through it.
    if (!own.is_managed) area.difference.assign(area.bytes, std::byte{0});
    for (const Variable::Address& address : own.addresses) {
      const Area* const target = variable(address.symbol);
      const std::uint64_t value =
          (target != nullptr ? target->address : function_address(*module_, address.symbol).value_or(0)) +
          address.offset;
      std::memcpy(area.data + address.at, &value, sizeof(value));
    }
  }
}

const Kernel& Program::kernel(const std::string& symbol, Rounding rounding) {
  if (const auto found = kernels_.find({symbol, rounding}); found != kernels_.end()) return *found->second;
  const auto function = module().functions.find(symbol);
  if (function == module_->functions.end() || !function->second.is_kernel)
    throw ReadError("the PTX has no kernel " + readable_name(symbol));
  return *kernels_
              .emplace(std::pair{symbol, rounding}, link(*module_, function->second, addresses_, rounding))
              .first->second;
}

Area* Program::variable(const std::string& symbol) {
  module();
  const auto found = variables_.find(symbol);
  return found == variables_.end() ? nullptr : found->second;
}

}  // namespace conformance::ptx
