#include "reference/operators/sequences.hpp"

#include <algorithm>

namespace conformance {
namespace {

std::int64_t sequence_count(const Call& call, std::int64_t batch) {
  return call.has("cu_seqlens") ? std::max<std::int64_t>(call.input("cu_seqlens").size() - 1, 0) : batch;
}

std::vector<std::int64_t> all_of(const Tensor& tensor) { return tensor.integers(0, tensor.size()); }

void check_starts(const Tensor& given, std::int64_t batch, std::int64_t tokens) {
  reject_if(given.rank() != 1 || given.size() == 0 || batch != 1,
            "cu_seqlens is not (N + 1) for one batch row");
  if (!given.has_contents()) return;
  const std::vector<std::int64_t> starts = all_of(given);
  reject_if(starts.front() != 0 || starts.back() != tokens || !std::ranges::is_sorted(starts),
            "cu_seqlens does not rise from 0 to L");
}

void check_slots(const Call& call, std::int64_t batch) {
  const Tensor& given = call.input("state_indices");
  reject_if(given.shape != Shape{sequence_count(call, batch)},
            "state_indices does not have one for each sequence");
  reject_if(!call.has("past_state") || !call.shared.contains("present_state"),
            "with state_indices, the states are not updated in their own buffer");
  if (!given.has_contents()) return;
  std::set<std::int64_t> seen;
  for (const std::int64_t slot : all_of(given)) {
    reject_if(slot < -1 || slot >= state_count(call, batch), "state_indices names a slot outside past_state");
    reject_if(slot >= 0 && !seen.insert(slot).second, "state_indices names a slot twice");
  }
}

}  // namespace

std::vector<InputParameter> with_sequence_inputs(std::vector<InputParameter> inputs) {
  inputs.push_back({.name = "cu_seqlens", .dtype = DType::int32, .optional = true, .feature = "varlen"});
  inputs.push_back(
      {.name = "state_indices", .dtype = DType::int32, .optional = true, .feature = "state_slots"});
  return inputs;
}

std::int64_t state_count(const Call& call, std::int64_t batch) {
  const bool has_pool =
      call.has("state_indices") && call.has("past_state") && call.input("past_state").rank() > 0;
  return has_pool ? call.input("past_state").shape.front() : sequence_count(call, batch);
}

void check_sequences(const Call& call, std::int64_t batch, std::int64_t tokens) {
  reject_if(has_indexed_sequences(call) && call.integer("state_window") != 0,
            "state_window is given with cu_seqlens or state_indices");
  if (call.has("cu_seqlens")) check_starts(call.input("cu_seqlens"), batch, tokens);
  if (call.has("state_indices")) check_slots(call, batch);
}

std::vector<Sequence> sequences_of(const Call& call, std::int64_t batch, std::int64_t tokens) {
  std::vector<Sequence> sequences;
  for (std::int64_t i = 0; i < sequence_count(call, batch); ++i) {
    Sequence& own = sequences.emplace_back(Sequence{i, 0, tokens, i});
    if (call.has("cu_seqlens")) {
      const std::vector<std::int64_t> ends = call.input("cu_seqlens").integers(i, 2);
      own = {0, ends[0], ends[1] - ends[0], i};
    }
    if (call.has("state_indices")) own.state = call.input("state_indices").integer_at(i);
  }
  return sequences;
}

std::optional<Pool> state_pool(const Call& call) {
  if (!call.has("state_indices")) return std::nullopt;
  const std::vector<std::int64_t> slots = all_of(call.input("state_indices"));
  Pool pool{"state_indices", {{"present_state", "past_state"}}, {slots.begin(), slots.end()}};
  pool.used.erase(-1);
  return pool;
}

void draw_sequences(const std::string& feature, Draft& draft, Dice& dice,
                    const std::vector<std::string>& per_token, std::size_t time_axis) {
  const Shape shape = draft.inputs.at(per_token.front()).shape;
  const std::int64_t count = shape.front();
  if (std::get<std::int64_t>(draft.attributes.at("state_window")) != 0 || count == 0) return;
  if (feature == "state_slots" && draft.inputs.contains("past_state")) {
    std::vector<std::int64_t> slots =
        dice.permutation(draft.inputs.at("past_state").shape.front() += dice.between(0, 3));
    for (std::int64_t& slot : slots) slot = dice.one_in(5) ? -1 : slot;
    draft.inputs["state_indices"] = {{DType::int32, {count}}, cycle_of(slots)};
    draft.aliases["present_state"] = "past_state";
  }
  if (feature != "varlen") return;
  std::vector<std::int64_t> starts{0, shape[time_axis]};
  while (std::ssize(starts) <= count) starts.push_back(dice.between(0, shape[time_axis]));
  std::ranges::sort(starts);
  draft.inputs["cu_seqlens"] = {{DType::int32, {count + 1}}, cycle_of(starts)};
  for (const std::string& name : per_token) {
    if (draft.inputs.contains(name)) draft.inputs.at(name).shape.front() = 1;
  }
}

}  // namespace conformance
