#include "ptx/device/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "ptx/analysis/symbols.hpp"
#include "ptx/device/architecture.hpp"
#include "ptx/execute/linker.hpp"
#include "ptx/syntax/fatbin.hpp"
#include "ptx/syntax/linking.hpp"

namespace conformance::ptx {
namespace {

constexpr const char* without_ptx =
    "the code holds no PTX, only machine code. Build it with -arch=sm_80, which embeds both, or with "
    "NVCC_APPEND_FLAGS='-gencode arch=compute_80,code=compute_80' in the environment. For Hopper's code, "
    "write 90a in the place of 80";

/// The newest that the GPU can run, or else the oldest. Of two for one GPU, the specific one has more to
/// test.
std::pair<int, bool> rank_of(const EmbeddedPtx& ptx) {
  const Architecture* const chosen = chosen_architecture();
  const int newest = (chosen != nullptr ? *chosen : architectures.back()).number;
  return {ptx.architecture <= newest ? ptx.architecture : -ptx.architecture, ptx.is_specific()};
}

}  // namespace

Program::Program(const void* image, Heap& heap) : heap_(heap) {
  if (const std::vector<const void*> fatbins = fatbins_at(image); !fatbins.empty()) {
    try {
      choose_ptx(fatbins);
    } catch (const ReadError& error) {
      obstacle_ = error.what();
    }
  } else if (std::memcmp(image, "\177ELF", 4) == 0) {
    obstacle_ = without_ptx;
  } else {
    texts_.emplace_back([text = std::string(static_cast<const char*>(image))] { return text; });
  }
}

void Program::choose_ptx(const std::vector<const void*>& fatbins) {
  for (const void* const fatbin : fatbins) {
    const std::vector<EmbeddedPtx> all =
        ptx_in({static_cast<const std::byte*>(fatbin), fatbin_bytes(fatbin)});
    lacks_some_ptx_ |= all.empty();
    if (all.empty()) continue;
    const EmbeddedPtx chosen = *std::ranges::max_element(all, {}, rank_of);
    if (texts_.empty()) architecture_ = chosen.architecture;
    is_built_for_one_gpu_ |= chosen.is_specific();
    texts_.emplace_back([chosen] { return chosen.text(); });
  }
  if (texts_.empty()) throw ReadError(without_ptx);
}

const Module& Program::module() {
  if (module_) return *module_;
  if (!obstacle_.empty()) throw ReadError(obstacle_);
  std::vector<Module> parts;
  parts.reserve(texts_.size());
  for (const auto& text : texts_) parts.push_back(parse_module(text()));
  Module whole = link_modules(std::move(parts));
  if (const Architecture* const gpu = chosen_architecture();
      gpu != nullptr && whole.architecture > gpu->number)
    throw ReadError(fmt::format("the code's PTX is for sm_{}, which a GPU of sm_{} cannot run",
                                whole.architecture, gpu->number));
  module_ = std::move(whole);
  texts_.clear();
  architecture_ = module_->architecture;
  place_variables();
  return *module_;
}

void Program::place_variables() {
  addresses_.resize(module_->variables.size());
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const Variable& own = module_->variables[i];
    if (own.space != Space::global && own.space != Space::constant) continue;
    if (own.linkage == Linkage::declared) continue;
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
    if (!own.is_managed) area.difference.follow(area.bytes, false);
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
    throw ReadError(lacks_some_ptx_ ? "for " + readable_name(symbol) + ", " + without_ptx
                                    : "the PTX has no kernel " + readable_name(symbol));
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
