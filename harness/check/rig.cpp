// Staging and running. What is found afterwards is in rig_findings.cpp.
#include "harness/check/rig.hpp"

#include <fmt/core.h>

#include "device/host_pages.hpp"

namespace conformance {

Rig::Rig(Session& session, Findings& findings, const ConformanceOperator& op, const BoundCall& bound)
    : session_(session),
      findings_(findings),
      op_(op),
      bound_(bound),
      abi_(op, bound.call, !session.runtime().has_streams()) {
  const bool unbacked = std::ranges::any_of(
      bound.call.inputs, [](const auto& input) { return input.second.memory == Memory::none; });
  for (const Tensors* inputs : {&bound.call.inputs, &bound.call.reachable}) {
    for (const auto& [name, tensor] : *inputs) add_slot({name, Slot::Role::input, tensor});
  }
  for (const auto& [name, spec] : bound.call.outputs) {
    add_slot({name, Slot::Role::output, {spec, nullptr, 0, unbacked ? Memory::none : Memory::device}});
  }
  add_workspace(unbacked);
}

void Rig::add_workspace(bool unbacked) {
  std::size_t bytes = 0;
  try {
    const InImplementation inside(session_.heartbeat, fmt::format("sizing the workspace of {}", op_.id));
    bytes = abi_.workspace_bytes();
  } catch (const DeviceFault& fault) {
    session_.faulted = true;
    findings_.fail("crash", fmt::format("{}, while sizing the workspace", fault.what()));
    throw CaseEnded{};
  }
  if (bytes == 0) return;
  // A workspace in proportion to its tensors may only need a larger machine, and that is a skip.
  std::size_t of_tensors = 0;
  for (const Slot& item : slots_) of_tensors += item.bytes();
  const bool impossible = bytes > session_.runtime().memory_bytes() && bytes / 16 > of_tensors;
  if (impossible && !bound_.rejection) {
    findings_.fail(
        "workspace",
        fmt::format("it asks for {} bytes of workspace, more than the device has, for tensors of {} bytes",
                    bytes, of_tensors));
    throw CaseEnded{};
  }
  // A call that must be refused has no use for one.
  const TensorSpec spec{DType::uint8, {static_cast<std::int64_t>(std::min(bytes, std::size_t{1} << 50))}};
  add_slot({"workspace",
            Slot::Role::workspace,
            {spec, nullptr, 0, unbacked || impossible ? Memory::none : Memory::device}});
}

void Rig::add_slot(Slot slot) {
  slot.alignment = slot.role == Slot::Role::workspace
                       ? 256
                       : std::max<std::size_t>(op_.alignment, size_of(slot.tensor.dtype));
  const Memory memory = slot.tensor.memory == Memory::none ? Memory::device : slot.tensor.memory;
  if (!bound_.aliases.contains(slot.name)) {
    slot.region = session_.memory.allocate(
        slot.bytes() + (session_.options.sanitizing ? 0 : 2 * Slot::padding), memory);
  }
  slot.updated = slot.role == Slot::Role::input && bound_.updates(slot.name);
  if (slot.on_host()) slot.host_copy = slot.tensor.read(0, slot.tensor.size());
  slots_.push_back(std::move(slot));
}

const Slot& Rig::slot(const std::string& name) const { return *std::ranges::find(slots_, name, &Slot::name); }

void Rig::arrange(const Trial& trial) {
  std::map<std::string, Alias> aliases = trial.aliases;
  aliases.insert(bound_.aliases.begin(), bound_.aliases.end());
  std::uint8_t canary = trial.poison == Poison::nan ? 0x90 : 0xC0;
  for (Slot& item : slots_) {
    item.lends =
        std::ranges::any_of(aliases, [&](const auto& alias) { return alias.second.input == item.name; });
    item.borrows = aliases.contains(item.name);
    // NaN around inputs spoils any result that uses it. Other canaries differ, so that copying one shows too.
    item.canary = item.role == Slot::Role::input && trial.poison == Poison::nan ? 0xFF : canary++;
    if (item.borrows) {
      const Alias& alias = aliases.at(item.name);
      const Slot& lender = slot(alias.input);
      item.data = lender.data + alias.offset * static_cast<std::int64_t>(size_of(lender.tensor.dtype));
    } else {
      item.place(trial.only.empty() || trial.only == item.name ? trial.placement : Placement::padded);
    }
    abi_.set_address(item.name, item.data);
  }
  for (Slot& item : slots_) {
    if (item.tensor.addresses.empty()) continue;
    item.host_copy = with_addresses(item.tensor, [&](const std::string& name) { return slot(name).data; });
    item.tensor = session_.memory.resident(item.tensor.with_bytes(item.host_copy));
  }
  session_.runtime().set_conditions(
      {trial.schedule, static_cast<std::uint8_t>(trial.poison), trial.placement == Placement::against_start});
}

void Rig::write(const std::vector<Span>& spans, bool on_host) const {
  if (on_host) {
    for (const Span& span : spans) write_on_host(span);
  } else {
    session_.runtime().write(spans);
  }
}

/// Enqueues the contents of every buffer. Decoys are harmless stand-ins for the inputs.
void Rig::stage(Poison poison, bool decoy_floats, bool decoy_integers, bool keep_workspace) const {
  std::array<std::vector<Span>, 2> spans;
  for (const Slot& item : slots_) {
    if (item.borrows || (keep_workspace && item.role == Slot::Role::workspace)) continue;
    std::vector<Span>& batch = spans[item.on_host() ? 1 : 0];
    batch.push_back(item.contents(poison));
    const bool floats = is_float(item.tensor.dtype);
    // Host tensors may be read during the call itself, so they are always real.
    if (item.role == Slot::Role::input && !item.on_host() && (floats ? decoy_floats : decoy_integers)) {
      batch.back() = {item.data, item.bytes(), nullptr, static_cast<std::uint8_t>(floats ? 0x3C : 0)};
    }
    // Canaries are set once, with the workspace, so that a later staging cannot hide an overrun.
    if (!keep_workspace) std::ranges::copy(item.canaries(), std::back_inserter(batch));
  }
  write(spans[0], false);
  write(spans[1], true);
}

Answer Rig::call() {
  const bool has_workspace = !slots_.empty() && slots_.back().role == Slot::Role::workspace;
  return abi_.run(has_workspace ? slots_.back().data : nullptr,
                  has_workspace ? slots_.back().tensor.bytes() : 0, session_.runtime().stream());
}

Answer Rig::call_directly(bool watches_host) {
  std::vector<Region> of_device;
  for (const Slot& item : slots_) {
    if (watches_host && item.region && item.region->memory == Memory::device)
      of_device.push_back(*item.region);
  }
  Answer answer;
  const auto started = std::chrono::steady_clock::now();
  session_.runtime().run_without_access_to(of_device, [&] { answer = call(); });
  call_time_ = std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
  return answer;
}

Outcome Rig::deliver(const Trial& trial) {
  Runtime& runtime = session_.runtime();
  const bool direct = trial.delivery == Delivery::direct;
  Habits& habits = session_.habits[op_.id];
  const bool in_one_go = direct && session_.overlaps_work() && habits.keeps_to_its_stream == true;
  stage(trial.poison, !direct, !direct, false);
  if (!in_one_go) runtime.synchronize();

  Outcome outcome;
  Answer& answer = outcome.answer;
  if (direct) {
    answer = call_directly(trial.watches_host);
  } else if (trial.delivery == Delivery::late_inputs) {
    using namespace std::chrono_literals;
    const auto enqueue = [&] {
      stage(trial.poison, false, false, true);
      answer = call();
    };
    // A call that waits for its stream sits the stall out, so that is little longer than a call takes.
    outcome.stall_held = runtime.with_stalled_stream(
        enqueue, 1ms + call_time_ + std::min<std::chrono::microseconds>(3 * call_time_, 1s));
  } else {
    try {
      const std::unique_ptr<Graph> graph = runtime.capture([&] { answer = call(); });
      launches_ = static_cast<std::int64_t>(graph->node_count());
      // Two replays on one workspace, so that what the first leaves there is stale for the second.
      for (const bool decoy : {true, false}) {
        runtime.synchronize();
        stage(trial.poison, decoy, false, true);
        graph->replay();
      }
      runtime.synchronize();
    } catch (const CaptureError& error) {
      answer = {CONFORMANCE_ERROR, std::string("the capture failed: ") + error.what()};
    }
  }
  if (!in_one_go) runtime.synchronize();
  return outcome;
}

/// With NaN, so that runs compare equal there and a later node that reads those elements shows it.
void Rig::blank_unspecified() const {
  if (bound_.rejection) return;
  std::vector<Span> spans;
  for (const auto& [name, spec] : bound_.call.outputs) {
    const std::size_t size = size_of(spec.dtype);
    for (const ElementRange& range : bound_.op->unspecified(bound_.call, name)) {
      spans.push_back({slot(name).data + static_cast<std::size_t>(range.first) * size,
                       static_cast<std::size_t>(range.count) * size, nullptr,
                       static_cast<std::uint8_t>(Poison::nan)});
    }
  }
  write(spans, false);
}

Outcome Rig::run(const Trial& trial, const Tensors& baseline) {
  arrange(trial);
  Outcome outcome;
  try {
    const InImplementation inside(session_.heartbeat,
                                  fmt::format("the run of {} {}", op_.id, trial.description),
                                  session_.may_compile(op_.id, bound_.op->type_parameter(bound_.call)));
    outcome = deliver(trial);
    if (outcome.answer.ok()) blank_unspecified();
    outcome.differs = inspect(trial, outcome.answer, baseline);
  } catch (const DeviceFault& fault) {
    session_.faulted = true;
    record_fault(trial, fault);
    throw CaseEnded{};
  }
  return outcome;
}

Tensors Rig::results() const {
  Tensors tensors;
  for (const Slot& item : slots_) {
    if (!item.is_result()) continue;
    tensors.emplace(item.name, item.on_host()
                                   ? Tensor::holding(item.tensor, {item.data, item.data + item.bytes()})
                                   : session_.memory.borrowed(item.tensor, item.data));
  }
  return tensors;
}

Tensors Rig::copy_results() const {
  Tensors copies;
  std::vector<Span> spans;
  for (const auto& [name, tensor] : results()) {
    if (slot(name).on_host()) {
      copies.emplace(name, session_.memory.resident(tensor));
      continue;
    }
    const Tensor& copy = copies.emplace(name, session_.memory.allocate(tensor.spec())).first->second;
    spans.push_back({DeviceMemory::address_of(copy), tensor.bytes(), DeviceMemory::address_of(tensor)});
  }
  write(spans, false);
  session_.runtime().synchronize();
  return copies;
}

Tensors Rig::keep_results() const {
  Tensors kept = results();
  for (auto& [name, tensor] : kept) {
    const Slot& item = slot(name);
    if (item.on_host() || !item.region) return copy_results();
    tensor = session_.memory.borrowed(tensor, item.data, item.region);
  }
  return kept;
}

std::optional<std::int64_t> Rig::count_launches() {
  if ((op_.promises & CONFORMANCE_PROMISE_GRAPH_CAPTURE) == 0) return std::nullopt;
  if (launches_) return launches_;
  const InImplementation inside(session_.heartbeat, fmt::format("the capture of {}", op_.id));
  std::optional<std::int64_t> count;
  try {
    count = static_cast<std::int64_t>(session_.runtime().capture([&] { call(); })->node_count());
  } catch (const CaptureError&) {
    count = std::nullopt;  // The operator's own graph_replay check reports it.
  }
  session_.runtime().synchronize();
  return count;
}

void Rig::retire(const std::string& output) {
  write({slot(output).contents(Poison::finite)}, false);
  session_.runtime().synchronize();
}

bool Rig::still_retired(const std::string& output) const {
  return !session_.runtime().compare(std::array{slot(output).contents(Poison::finite)}).front();
}

}  // namespace conformance
