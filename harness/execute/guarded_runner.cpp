// Placing and staging. The call itself is in guarded_delivery.cpp, and the inspection in
// guarded_inspection.cpp.
#include "harness/execute/guarded_runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "device/host/host_pages.hpp"
#include "harness/execute/features.hpp"

namespace conformance {

GuardedRunner::GuardedRunner(WorkerResources& worker, const ConformanceOperator& op,
                             const ResolvedCall& resolved)
    : worker_(worker),
      op_(op),
      resolved_(resolved),
      abi_(op, resolved.call, hidden_attributes(op, resolved.op->signature()),
           !worker.backend().has_streams()),
      unbacked_(std::ranges::any_of(resolved.call.inputs,
                                    [](const auto& input) { return input.second.memory == Memory::none; })) {
  buffers_.reserve(resolved.call.inputs.size() + resolved.call.outputs.size() + 1);
  for (const Tensors* inputs : {&resolved.call.inputs, &resolved.call.reachable}) {
    for (const auto& [name, tensor] : *inputs) add_buffer({name, GuardedBuffer::Role::input, tensor});
  }
  for (const auto& [name, spec] : resolved.call.outputs) {
    add_buffer(
        {name, GuardedBuffer::Role::output, {spec, nullptr, 0, unbacked_ ? Memory::none : Memory::device}});
  }
}

std::optional<std::size_t> GuardedRunner::add_workspace() {
  std::size_t bytes = 0;
  {
    const InImplementation inside(worker_.heartbeat, fmt::format("sizing the workspace of {}", op_.id));
    bytes = abi_.workspace_bytes();
  }
  if (bytes == 0) return std::nullopt;
  // A workspace in proportion to its tensors may only need a larger machine, and that is a skip.
  std::size_t of_tensors = 0;
  for (const GuardedBuffer& item : buffers_) of_tensors += item.bytes();
  const bool impossible = bytes > worker_.runtime().memory_bytes() && bytes / 16 > of_tensors;
  // A call that must be refused has no use for one.
  if (impossible && !resolved_.rejection) return bytes;
  const TensorSpec spec{DType::uint8, {static_cast<std::int64_t>(std::min(bytes, std::size_t{1} << 50))}};
  add_buffer({"workspace",
              GuardedBuffer::Role::workspace,
              {spec, nullptr, 0, unbacked_ || impossible ? Memory::none : Memory::device}});
  return std::nullopt;
}

void GuardedRunner::add_buffer(GuardedBuffer buffer) {
  buffer.alignment = buffer.role == GuardedBuffer::Role::workspace
                         ? 256
                         : std::max<std::size_t>(op_.alignment, size_of(buffer.tensor.dtype));
  const Memory memory = buffer.tensor.memory == Memory::none ? Memory::device : buffer.tensor.memory;
  if (const auto strides = resolved_.strides.find(buffer.name);
      strides != resolved_.strides.end() && !unbacked_) {
    buffer.strides = strides->second;
    abi_.set_strides(buffer.name, strides->second);
    if (!resolved_.aliases.contains(buffer.name))
      buffer.packed = worker_.memory.allocate(buffer.tensor.bytes(), Memory::device);
  }
  if (!resolved_.aliases.contains(buffer.name)) {
    buffer.region = worker_.memory.allocate(
        buffer.bytes() + (worker_.implementation.exact_allocations ? 0 : 2 * GuardedBuffer::padding), memory);
  }
  buffer.updated = buffer.role == GuardedBuffer::Role::input && resolved_.updates(buffer.name);
  if (buffer.on_host()) buffer.host_copy = buffer.tensor.read(0, buffer.tensor.size());
  buffers_.push_back(std::move(buffer));
}

const GuardedBuffer& GuardedRunner::buffer(const std::string& name) const {
  return *std::ranges::find(buffers_, name, &GuardedBuffer::name);
}

void GuardedRunner::arrange(const RunConditions& conditions) {
  std::map<std::string, Alias> aliases = conditions.aliases;
  aliases.insert(resolved_.aliases.begin(), resolved_.aliases.end());
  std::uint8_t canary = conditions.poison == Poison::nan ? 0x90 : 0xC0;
  for (GuardedBuffer& item : buffers_) {
    item.lends =
        std::ranges::any_of(aliases, [&](const auto& alias) { return alias.second.input == item.name; });
    item.borrows = aliases.contains(item.name);
    // NaN around inputs spoils any result that uses it. Other canaries differ, so that copying one shows too.
    item.canary =
        item.role == GuardedBuffer::Role::input && conditions.poison == Poison::nan ? 0xFF : canary++;
    if (item.borrows) {
      const Alias& alias = aliases.at(item.name);
      const GuardedBuffer& lender = buffer(alias.input);
      item.data = lender.data + alias.offset * static_cast<std::int64_t>(size_of(lender.tensor.dtype));
    } else {
      item.place(conditions.only.empty() || conditions.only == item.name ? conditions.placement
                                                                         : Placement::padded);
    }
    abi_.set_address(item.name, item.data);
  }
  for (GuardedBuffer& item : buffers_) {
    if (item.tensor.addresses.empty()) continue;
    item.host_copy = with_addresses(item.tensor, [&](const std::string& name) { return buffer(name).data; });
    item.tensor = worker_.memory.resident(item.tensor.with_bytes(item.host_copy));
  }
}

void GuardedRunner::tell_backend(const RunConditions& conditions) const {
  worker_.runtime().set_conditions({conditions.schedule, static_cast<std::uint8_t>(conditions.poison),
                                    conditions.placement == Placement::against_start, conditions.is_thorough,
                                    conditions.rounds_otherwise});
}

void GuardedRunner::show_tensors(Detectors& detectors) const {
  // What other kinds of run have left is not this one's.
  detectors.forget_tensors();
  detectors.take_hazards();
  for (const GuardedBuffer& item : buffers_) {
    if (item.borrows) continue;
    const bool has_unspecified = item.role == GuardedBuffer::Role::output && !resolved_.rejection &&
                                 !resolved_.op->unspecified(resolved_.call, item.name).empty();
    detectors.watch({item.name, item.data, item.bytes(), item.role != GuardedBuffer::Role::input,
                     item.role == GuardedBuffer::Role::workspace || has_unspecified});
  }
}

void GuardedRunner::add_staging(Poison poison, Staging how, std::vector<Span>& writes) const {
  std::vector<Span> on_host;
  for (const GuardedBuffer& item : buffers_) {
    if (item.borrows || (how.keeps_workspace && item.role == GuardedBuffer::Role::workspace)) continue;
    std::vector<Span>& spans = item.on_host() ? on_host : writes;
    spans.push_back(item.contents(poison));
    const bool floats = is_float(item.tensor.dtype);
    // Host tensors may be read during the call itself, so they are always real.
    if (item.role == GuardedBuffer::Role::input && !item.on_host() &&
        (floats ? how.decoy_floats : how.decoy_integers)) {
      spans.back() = {item.elements(), spans.back().bytes, nullptr,
                      static_cast<std::uint8_t>(floats ? 0x3C : 0)};
    }
    // Canaries are set once, with the workspace, so that a later staging cannot hide an overrun.
    if (!how.keeps_workspace) std::ranges::copy(item.canaries(), std::back_inserter(spans));
  }
  for (const Span& span : on_host) write_on_host(span);
}

void GuardedRunner::stage(Poison poison, Staging how) const {
  std::vector<Span> writes;
  add_staging(poison, how, writes);
  worker_.runtime().write(writes);
  move_strided(false);
}

void GuardedRunner::move_strided(bool collects) const {
  std::vector<StridedCopy> copies;
  for (const GuardedBuffer& item : buffers_) {
    if (item.packed && !item.borrows) copies.push_back(item.strided_copy(collects));
  }
  if (!copies.empty()) worker_.runtime().copy(copies);
}

/// An output that lies in an input's buffer has its elements where that has them.
std::byte* GuardedRunner::elements_of(const GuardedBuffer& item) const {
  return item.borrows && !item.strides.empty() ? buffer(resolved_.aliases.at(item.name).input).elements()
                                               : item.elements();
}

/// With NaN, so that runs compare equal there and a later node that reads those elements shows it.
void GuardedRunner::blank_unspecified() const {
  if (resolved_.rejection) return;
  std::vector<Span> spans;
  for (const auto& [name, spec] : resolved_.call.outputs) {
    const std::size_t size = size_of(spec.dtype);
    for (const ElementRange& range : resolved_.op->unspecified(resolved_.call, name)) {
      spans.push_back({elements_of(buffer(name)) + static_cast<std::size_t>(range.first) * size,
                       static_cast<std::size_t>(range.count) * size, nullptr,
                       static_cast<std::uint8_t>(Poison::nan)});
    }
  }
  worker_.runtime().write(spans);
}

std::optional<std::size_t> GuardedRunner::prepare(const RunConditions& conditions) {
  if (!std::exchange(workspace_sized_, true)) {
    if (const std::optional<std::size_t> bytes = add_workspace()) return bytes;
  }
  arrange(conditions);
  return std::nullopt;
}

InImplementation GuardedRunner::enter(const RunConditions& conditions) const {
  return {worker_.heartbeat, fmt::format("the run of {} {}", op_.id, conditions.description),
          worker_.implementation.may_compile(op_.id, resolved_.op->type_parameter(resolved_.call))};
}

Answer GuardedRunner::call_staged(const RunConditions& conditions) {
  const InImplementation inside = enter(conditions);
  tell_backend(conditions);
  move_strided(false);
  Answer answer = call();
  move_strided(true);
  if (answer.ok()) blank_unspecified();
  return answer;
}

Observations GuardedRunner::run(const RunConditions& conditions, const Tensors& baseline) {
  try {
    if (const std::optional<std::size_t> bytes = prepare(conditions)) return {.impossible_workspace = bytes};
    const InImplementation inside = enter(conditions);
    tell_backend(conditions);
    Detectors* const detectors = worker_.runtime().detectors();
    if (detectors != nullptr) show_tensors(*detectors);
    Observations seen = deliver(conditions);
    if (detectors != nullptr) {
      detectors->forget_tensors();
      seen.hazards = detectors->take_hazards();
    }
    move_strided(true);
    if (seen.answer.ok()) blank_unspecified();
    std::vector<Span> spans;
    add_inspection(conditions.poison, baseline, seen, spans);
    note_differences(spans, worker_.runtime().compare(spans), seen);
    return seen;
  } catch (const DeviceFault& fault) {
    return {.fault = fault};
  }
}

Tensors GuardedRunner::results() const {
  Tensors tensors;
  for (const GuardedBuffer& item : buffers_) {
    if (!item.is_result()) continue;
    tensors.emplace(item.name, item.on_host()
                                   ? Tensor::holding(item.tensor, {item.data, item.data + item.bytes()})
                                   : worker_.memory.borrowed(item.tensor, elements_of(item)));
  }
  return tensors;
}

Tensors GuardedRunner::copy_results() const {
  Tensors copies;
  std::vector<Span> spans;
  for (const auto& [name, tensor] : results()) {
    if (buffer(name).on_host()) {
      copies.emplace(name, worker_.memory.resident(tensor));
      continue;
    }
    const Tensor& copy = copies.emplace(name, worker_.memory.allocate(tensor.spec())).first->second;
    spans.push_back({DeviceMemory::address_of(copy), tensor.bytes(), DeviceMemory::address_of(tensor)});
  }
  worker_.runtime().write(spans);
  worker_.runtime().synchronize();
  return copies;
}

Tensors GuardedRunner::keep_results() const {
  Tensors kept = results();
  for (auto& [name, tensor] : kept) {
    const GuardedBuffer& item = buffer(name);
    if (item.on_host() || !item.region || item.packed) return copy_results();
    tensor = worker_.memory.borrowed(tensor, item.data, item.region);
  }
  return kept;
}

std::optional<std::int64_t> GuardedRunner::count_launches() {
  if ((op_.promises & CONFORMANCE_PROMISE_GRAPH_CAPTURE) == 0) return std::nullopt;
  if (graph_) return static_cast<std::int64_t>(graph_->node_count());
  const InImplementation inside(worker_.heartbeat, fmt::format("the capture of {}", op_.id));
  std::optional<std::int64_t> count;
  try {
    count = static_cast<std::int64_t>(worker_.runtime().capture([&] { call(); })->node_count());
  } catch (const CaptureError&) {
    count = std::nullopt;  // The operator's own graph_replay check reports it.
  }
  worker_.runtime().synchronize();
  return count;
}

void GuardedRunner::retire(const std::string& output) {
  worker_.runtime().write(std::array{buffer(output).contents(Poison::finite)});
  worker_.runtime().synchronize();
}

bool GuardedRunner::still_retired(const std::string& output) const {
  return !worker_.runtime().compare(std::array{buffer(output).contents(Poison::finite)}).front();
}

}  // namespace conformance
