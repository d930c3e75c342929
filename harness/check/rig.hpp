// Runs one call again and again in guarded buffers, and inspects the memory after each run.
#pragma once

#include "harness/case/binding.hpp"
#include "harness/check/abi_call.hpp"
#include "harness/check/findings.hpp"
#include "harness/check/session.hpp"
#include "harness/check/slot.hpp"

namespace conformance {

enum class Delivery : std::uint8_t {
  direct,
  late_inputs,  ///< The inputs arrive on the stream just ahead of the call.
  graph,        ///< Captured and first replayed on other inputs.
};

/// The conditions of one run.
struct Trial {
  /// The check that a fault or a difference in this run counts against.
  std::string check;
  /// Completes "the run ...".
  std::string description;
  Placement placement = Placement::padded;
  /// With a name here, only that tensor is so placed.
  std::string only{};
  Poison poison = Poison::nan;
  int schedule = 0;
  Delivery delivery = Delivery::direct;
  std::map<std::string, Alias> aliases{};
  /// Whether to make sure that the call's host code keeps out of device memory, which costs time.
  bool watches_host = false;
};

struct Outcome {
  Answer answer;
  /// Whether the results differ in any byte from those given to `run`.
  bool differs = false;
  /// False if inputs that were to arrive late were there before the call returned.
  bool stall_held = true;
};

class Rig {
 public:
  /// The call's inputs must be in device memory. An impossible workspace is recorded, and throws CaseEnded.
  Rig(Session& session, Findings& findings, const ConformanceOperator& op, const BoundCall& bound);

  /// Records what the memory shows. A device fault is recorded too, and throws CaseEnded.
  Outcome run(const Trial& trial, const Tensors& baseline = {});

  /// The last run's results where they lie, until the next run.
  Tensors results() const;
  Tensors copy_results() const;
  /// Without a copy, for a rig that will not run again.
  Tensors keep_results() const;
  std::optional<std::int64_t> count_launches();

  /// Poisons an output that later calls are not given, to see whether they leave it alone.
  void retire(const std::string& output);
  bool still_retired(const std::string& output) const;

  const std::vector<Slot>& slots() const { return slots_; }
  const Slot& slot(const std::string& name) const;

 private:
  void add_slot(Slot slot);
  void add_workspace(bool unbacked);
  void arrange(const Trial& trial);
  void write(const std::vector<Span>& spans, bool on_host) const;
  void stage(Poison poison, bool decoy_floats, bool decoy_integers, bool keep_workspace) const;
  Answer call();
  Answer call_directly(bool watches_host);
  Outcome deliver(const Trial& trial);
  void blank_unspecified() const;
  bool inspect(const Trial& trial, const Answer& answer, const Tensors& baseline);
  void record_fault(const Trial& trial, const DeviceFault& fault);

  Session& session_;
  Findings& findings_;
  const ConformanceOperator& op_;
  const BoundCall& bound_;
  AbiCall abi_;
  std::vector<Slot> slots_;
  std::chrono::microseconds call_time_{};
  std::optional<std::int64_t> launches_;
};

}  // namespace conformance
