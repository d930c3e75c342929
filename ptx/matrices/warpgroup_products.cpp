// wgmma: a product of four warps, each of which has 16 rows of the result. The last warp to come runs it for
// all. It is one piece of work, so a wait by any of them shows that all of it has ended.
#include <fmt/core.h>

#include "ptx/instructions/holds.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/matrices/descriptors.hpp"
#include "ptx/matrices/matrix_products.hpp"
#include "ptx/matrices/usual_product.hpp"

namespace conformance::ptx {
namespace {

constexpr unsigned rows_of_warp = 16;
constexpr std::uint8_t of_a = 1, of_b = 2;
/// A comes last but for the accumulator: as one descriptor, or in four registers.
enum Input : std::size_t { b_descriptor, keeps_accumulator, metadata, first_of_a };

/// Hopper keeps only 13 bits in a sum of products of 8-bit floats.
FloatSum sum_for(const Product& product) {
  FloatSum sum{product.a.element, product.b.element, product.c.element, product.a.length()};
  if (sum.a.bits == 8) {
    sum.kept_bits = 13;
    sum.result_bits = 13;
  }
  return sum;
}

template <class T>
void multiply_rows(const Instruction& instruction, Frame frame, const Product& product,
                   const std::vector<T>& a, const std::vector<T>& b) {
  static thread_local std::vector<T> c;
  c.assign(std::size_t{rows_of_warp} * product.b.lines(), 0);
  if (has(*frame.in(instruction.in[keeps_accumulator]), 0))
    product.c.unpack(&instruction.in[instruction.in.size() - product.c.registers()], frame, c.data());
  Factors<T> factors{rows_of_warp, product.b.lines(), product.a.length(), a, b};
  std::vector<u16> picks(product.form.is_sparse ? a.size() : 0);
  if (product.form.is_sparse)
    find_picks(product.a, frame.in(instruction.in[metadata]), product.form.selector, picks.data());
  factors.picks = picks;
  if constexpr (std::is_same_v<T, float>) {
    add_products(factors, sum_for(product), c.data());
  } else {
    add_products(factors, product.form.integer_sum, c.data());
  }
  product.c.pack(c.data(), instruction.out.data(), frame, all_lanes);
}

/// B as all four warps have it, in each form that one of them has needed.
template <class T>
class CommonFactor {
 public:
  CommonFactor(const Instruction& instruction, Warp& leader)
      : product_(instruction),
        stored(instruction, leader, leader.frame.get(instruction.in[b_descriptor], 0), product_.b, 0,
               (product_.form.transposed & of_b) != 0) {}

  /// The twin has the other value of each unwritten byte.
  const std::vector<T>& elements(bool wants_twin) {
    std::vector<T>& own = elements_[wants_twin && stored.has_unwritten_bytes() ? 1 : 0];
    if (!own.empty()) return own;
    own.resize(std::size_t{product_.b.lines()} * product_.b.length());
    stored.unpack(wants_twin, own.data());
    return own;
  }

  const UsualColumns& usual() {
    if (usual_) return *usual_;
    usual_.emplace(product_.b.element, std::span(room_).first(product_.b.lines()));
    (product_.form.transposed & of_b) != 0 ? usual_->take_transposed(stored.bytes())
                                           : usual_->take_lines(stored.bytes());
    return *usual_;
  }

 private:
  Product product_;
  std::array<std::vector<T>, 2> elements_;
  std::optional<UsualColumns> usual_;
  alignas(64) std::array<Pairs, most_columns> room_;

 public:
  DescribedMatrix stored;
};

bool is_usual(const Product& product) {
  const ProductForm& form = product.form;
  return product.a.element.bits == 16 && product.a.element.is_real() && product.c.element == types::f32 &&
         !form.is_sparse && std::popcount(form.negated) != 1 && (form.transposed & of_a) == 0;
}

/// `stored_a` is null if A is in registers. Returns as UsualRows::multiply does.
bool try_usual_part(const Instruction& instruction, Frame frame, const DescribedMatrix* stored_a,
                    const UsualColumns& b) {
  const UsualRows a = stored_a != nullptr ? UsualRows(instruction.type, stored_a->bytes())
                                          : UsualRows(instruction.type, &instruction.in[first_of_a], frame);
  const bool keeps = has(*frame.in(instruction.in[keeps_accumulator]), 0);
  return a.multiply(b, keeps ? &instruction.in[instruction.in.size() - instruction.out.size()] : nullptr,
                    instruction.out.data(), frame);
}

/// The product of one warp.
template <class T>
void run_part(const Instruction& instruction, Warp& warp, const DescribedMatrix* stored_a,
              CommonFactor<T>& b) {
  const Product product(instruction);
  const bool has_unwritten_bytes =
      b.stored.has_unwritten_bytes() || (stored_a != nullptr && stored_a->has_unwritten_bytes());
  warp.in_each_frame([&](Frame frame) {
    const bool is_twin = frame.registers != warp.frame.registers;
    if (is_usual(product) && !(is_twin && has_unwritten_bytes) &&
        try_usual_part(instruction, frame, stored_a, b.usual()))
      return;
    std::vector<T> a(std::size_t{rows_of_warp} * product.a.length());
    stored_a != nullptr ? stored_a->unpack(is_twin, a.data())
                        : product.a.unpack(&instruction.in[first_of_a], frame, a.data());
    if (std::popcount(product.form.negated) == 1) std::ranges::transform(a, a.begin(), std::negate{});
    multiply_rows(instruction, frame, product, a, b.elements(is_twin));
  });
}

template <class T>
void read_and_run_part(const Instruction& instruction, Warp& warp, Completion completion,
                       CommonFactor<T>& b) {
  const Product product(instruction);
  if (product.form.is_sparse) product.check_metadata(instruction, warp, instruction.in[metadata]);
  if (product.form.has_a_in_registers) return run_part(instruction, warp, nullptr, b);
  DescribedMatrix a(instruction, warp, warp.frame.get(instruction.in[first_of_a], 0), product.a,
                    warp.index % Warpgroup::warps * rows_of_warp, (product.form.transposed & of_a) != 0);
  a.read(warp, completion, 1);
  run_part(instruction, warp, &a, b);
}

bool is_uniform(Frame frame, Slot slot, u64 value) {
  if (slot.width == Slot::Width::predicate) return *frame.in(slot) == (value != 0 ? all_lanes : 0);
  const u64* const cells = frame.in<u64>(slot);
  u64 differences = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) differences |= cells[lane] ^ value;
  return differences == 0;
}

/// All threads must agree on what says where the operands are.
void check_is_uniform(const Instruction& instruction, const Warp& warp, const Instruction& first,
                      const Warp& leader) {
  if (&instruction != &first &&
      (instruction.statement->opcode != first.statement->opcode || instruction.immediate != first.immediate))
    warp.fail(Finding::Kind::barrier,
              fmt::format("a divergent wgmma: another warp of its warpgroup runs the one at {}",
                          warp.block.launch.kernel.module->describe(*first.statement)),
              instruction, 0);
  const bool has_descriptor_of_a = !Product(instruction).form.has_a_in_registers;
  for (const Input input : {b_descriptor, keeps_accumulator, first_of_a}) {
    if (input == first_of_a && !has_descriptor_of_a) continue;
    const u64 wanted = leader.frame.get(first.in[input], 0);
    if (!warp.has_twin && is_uniform(warp.frame, instruction.in[input], wanted)) continue;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const u64 own = warp.frame.get(instruction.in[input], lane);
      if (warp.has_twin)
        warp.check_agreement(own != warp.twin.get(instruction.in[input], lane) ? 1U << lane : 0, "an operand",
                             instruction);
      if (own != wanted)
        warp.fail(
            Finding::Kind::barrier,
            "a wgmma whose descriptors or scale-d differ within the warpgroup, which PTX leaves undefined",
            instruction, lane);
    }
  }
}

template <class T>
void run_for_all(Warpgroup& group, Block& block, unsigned first_warp) {
  Warp& leader = block.warps[first_warp];
  const Instruction& first = *group.waiting[0];
  const Completion completion = open_group(leader, 0, Engine::products);
  block.watchers.tell(Topic::order, &Watcher::begin_product, completion);
  CommonFactor<T> b(first, leader);
  for (unsigned i = 0; i < Warpgroup::warps; ++i) {
    Warp& warp = block.warps[first_warp + i];
    check_is_uniform(*group.waiting[i], warp, first, leader);
    warp.threads_are_used = true;
    WorkQueue& queue = warp.threads[0].queue(Engine::products);
    if (queue.work.empty() || queue.work.back().completion != completion)
      queue.work.push_back({Engine::products, queue.committed, completion});
  }
  b.stored.read(leader, completion, Warpgroup::warps);
  for (unsigned i = 0; i < Warpgroup::warps; ++i)
    read_and_run_part(*group.waiting[i], block.warps[first_warp + i], completion, b);
}

template <class T>
bool multiply(const Instruction& instruction, Warp& warp, Mask /*lanes*/) {
  Block& block = warp.block;
  Warpgroup& group = block.warpgroups[warp.index / Warpgroup::warps];
  const unsigned own = warp.index % Warpgroup::warps;
  if (!has(group.served, own)) {
    group.waiting[own] = &instruction;
    if (std::ranges::count(group.waiting, nullptr) > 0) return false;
    run_for_all<T>(group, block, warp.index - own);
    group = {.served = (1U << Warpgroup::warps) - 1};
    for (unsigned i = 0; i < Warpgroup::warps; ++i)
      block.warps[warp.index - own + i].wake(Path::Wait::others);
  }
  group.served &= ~(1U << own);
  return true;
}

/// Its inputs are the numbers of holds. As many as its mode says are of the accumulator.
void take_registers(const Instruction& instruction, Warp& warp, Mask /*lanes*/) {
  const u32 group = warp.threads[0].queue(Engine::products).committed;
  const auto of_accumulator = static_cast<u16>(instruction.mode);
  const std::span<const Slot> numbers(instruction.in.data(), instruction.in.size());
  Hold* const holds = warp.holds.data();
  const auto take = [&](std::span<const Slot> part, const Hold own) __attribute__((always_inline)) {
    for (const Slot number : part) {
      Hold& hold = holds[number.offset];
      // Products of one shape may follow each other on one accumulator.
      const bool may_clash = hold.accumulators != 0 ? hold.accumulators != own.accumulators
                                                    : own.accumulators != 0 && !hold.is_moved;
      if (may_clash && is_in_flight(hold, warp)) [[unlikely]]
        report_hold(hold, "a use by another wgmma", instruction, warp, 0);
      hold = own;
    }
  };
  take(numbers.first(of_accumulator), {&instruction, group, of_accumulator});
  take(numbers.subspan(of_accumulator), {&instruction, group});
  warp.holding_groups = group + 1;
}

void emit_holds(Decoder& d, bool has_a_in_registers) {
  Slots numbers;
  u32 of_accumulator = 0;
  for (std::size_t place = 0; place < (has_a_in_registers ? 2 : 1); ++place) {
    for (const Operand& item : d.items(place)) {
      if (const std::optional<u32> number = d.hold_of(item)) numbers.push_back(Slot::of_number(*number));
    }
    if (place == 0) of_accumulator = static_cast<u32>(numbers.size());
  }
  d.effect(take_registers, numbers).mode = of_accumulator;
}

/// The numbers after scale-d.
void read_options(Decoder& d, std::size_t place, ProductForm& form) {
  const auto next_is = [&](u64 value) {
    if (place >= d.operand_count()) return false;
    return d.operand(place++).value == value;
  };
  for (const std::uint8_t matrix : {of_a, of_b}) form.negated |= next_is(~u64{0}) ? matrix : 0;
  if (!form.has_a_in_registers && next_is(1)) form.transposed |= of_a;
  if (next_is(1)) form.transposed |= of_b;
}

void decode_product(Decoder& d) {
  const Shape shape = read_shape(d);
  ProductForm form = read_form(d);
  form.has_a_in_registers = d.operand(1).kind == Operand::Kind::list;
  if (form.is_sparse) form.selector = static_cast<std::uint8_t>(d.operand(4).value % 4);
  const std::size_t place_of_scale = form.is_sparse ? 5 : 3;
  read_options(d, place_of_scale + 1, form);
  const Product product({rows_of_warp, shape.n, shape.k}, d.type(1), d.type(2), form);
  const Type a = product.a.element;
  if (shape.m != rows_of_warp * Warpgroup::warps || shape.n % 8 != 0 || shape.n > most_columns ||
      product.a.length() * a.bits != 256 || a.bits != d.type(2).bits || a.is_real() != d.type(2).is_real() ||
      a.bits == 4 || a.bits > 32 || product.c.element != d.type() || d.type().bits > 32 ||
      (form.transposed != 0 && a.bits != 16) || (form.is_sparse && a.bits < 8) ||
      d.items(0).size() != product.c.registers() ||
      (form.has_a_in_registers && d.items(1).size() != product.a.registers()))
    throw Lacking{};
  emit_joint_access(d);
  Slots inputs{d.in(2, types::b64), d.in(place_of_scale, types::pred),
               form.is_sparse ? d.in(3, types::b32) : d.constant(0)};
  for (const Operand& item : d.items(1))
    inputs.push_back(d.in(item, form.has_a_in_registers ? types::b32 : types::b64));
  for (const Operand& item : d.items(0)) inputs.push_back(d.in(item, types::b32));
  product.describe_in(d.attempt(a.is_real() ? multiply<float> : multiply<s32>,
                                "the other warps of its warpgroup to come to that wgmma", inputs));
  d.assign_results(d.items(0), types::b32);
  emit_holds(d, form.has_a_in_registers);
  d.kernel().has_asynchronous_work = true;
}

// The first lane keeps the groups of its warp.
void decode_commit(Decoder& d) {
  emit_convergence(d).effect = [](const Instruction&, Warp& warp, Mask) {
    commit_group(warp, 1, Engine::products);
  };
}

void decode_wait(Decoder& d) {
  Instruction& wait = emit_joint_access(d);
  wait.effect = [](const Instruction& instruction, Warp& warp, Mask) {
    await_groups(warp, 1, Engine::products, instruction.mode);
  };
  wait.mode = static_cast<u32>(d.operand(0).value);
}

}  // namespace

Opcodes warpgroup_opcodes() {
  return {{"wgmma.mma_async", decode_product},
          {"wgmma.fence", [](Decoder& d) { emit_convergence(d); }},
          {"wgmma.commit_group", decode_commit},
          {"wgmma.wait_group", decode_wait}};
}

}  // namespace conformance::ptx
