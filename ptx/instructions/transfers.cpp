// Loads and stores.
#include <fmt/core.h>

#include "ptx/analysis/flags.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

template <class T>
using Row = std::array<BitsOf<T>, warp_size>;

/// Calls `work` with the number as a constant, so that loops over a lane's elements vectorise. `read_count`
/// lets no other number through.
template <class T, class Work>
void with_count(std::size_t count, Work work) {
  if (count == 1) return work(std::integral_constant<unsigned, 1>{});
  if (count == 2) return work(std::integral_constant<unsigned, 2>{});
  if constexpr (4 * sizeof(T) <= Stored::most_bytes) work(std::integral_constant<unsigned, 4>{});
}

/// Fills a row for each element, also in the lanes that take no part.
template <class T, unsigned Count>
[[gnu::always_inline]] inline void gather(const std::byte* bytes, const Reach& reach,
                                          const std::array<BitsOf<T>*, Count> rows) {
  constexpr std::size_t size = sizeof(T) * Count;
  bytes += reach.offsets.start;
  const u32* const steps = reach.offsets.steps.data();
  const auto element_at = [&](std::size_t lane, std::size_t place) {
    return static_cast<BitsOf<T>>(
        load_from<T>(bytes + steps[lane] + place * sizeof(T)));  // NOLINT(bugprone-signed-char-misuse)
  };
  const auto in_eights = [&](auto fill) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (std::size_t first = 0; first < warp_size; first += 8) fill(first);
  };
  if (reach.pattern == Pattern::alike_in_eights) {
    in_eights([&](std::size_t first) {
      for (std::size_t element = 0; element < Count; ++element)
        std::fill_n(rows[element] + first, 8, element_at(first, element));
    });
  } else if constexpr (sizeof(T) == 4 && Count == 4) {
    const auto transpose = [&](auto place_of) __attribute__((always_inline)) {
      in_eights([&](std::size_t first) __attribute__((always_inline)) {
        const auto pair = [&](std::size_t lane) {
          return joined(load_from<FourWords>(place_of(lane)), load_from<FourWords>(place_of(lane + 4)));
        };
        const std::array words =
            transposed_fours({pair(first), pair(first + 1), pair(first + 2), pair(first + 3)});
        for (std::size_t element = 0; element < Count; ++element)
          store_at(rows[element] + first, words[element]);
      });
    };
    reach.is_dense() ? transpose([start = bytes + steps[0]](std::size_t lane) { return start + lane * size; })
                     : transpose([=](std::size_t lane) { return bytes + steps[lane]; });
  } else if (size == sizeof(u32) && Count == 1 && reach.pattern != Pattern::scattered) {
    in_eights([&](std::size_t first) { store_at(rows[0] + first, load_from(bytes + steps[first])); });
  } else {
    // A whole vector is stored at once, since the next instruction could not load it from pieces.
    using Part [[gnu::vector_size(sizeof(Words))]] = BitsOf<T>;
    constexpr std::size_t lanes = sizeof(Part) / sizeof(BitsOf<T>);
    for (std::size_t first = 0; first < warp_size; first += lanes) {
      for (std::size_t element = 0; element < Count; ++element) {
        [&]<std::size_t... Lane>(std::index_sequence<Lane...>) {
          store_at(rows[element] + first, Part{element_at(first + Lane, element)...});
        }(std::make_index_sequence<lanes>{});
      }
    }
  }
}

template <class T, unsigned Count>
struct Gathered {
  Gathered() = default;
  Gathered(const std::byte* bytes, const Reach& reach) {
    std::array<BitsOf<T>*, Count> places;
    for (std::size_t element = 0; element < Count; ++element) places[element] = rows[element].data();
    gather<T, Count>(bytes, reach, places);
  }

  alignas(64) std::array<Row<T>, Count> rows;
};

/// For a load of some lanes, a strong one, or one of a warp that has undefined values. Returns what stands
/// for its address and value.
template <class T, unsigned Count>
[[gnu::noinline]] u64 load_with_care(const Access& access, const Reach& reach, Undefined undefined) {
  const Instruction& instruction = access.instruction;
  Warp& warp = access.warp;
  end_access(access, reach);
  if (instruction.strength.kind != Stamp::plain) warp.block.polls_host = reach.area->is_shared_with_host;
  const Gathered<T, Count> values(reach.area->data, reach);
  u64 seen = 0;
  for (std::size_t element = 0; element < Count; ++element) {
    put(warp.frame, instruction.out[element], values.rows[element], reach.lanes);
    seen = seen * 31 + values.rows[element][first_of(reach.lanes)] + reach.offsets[first_of(reach.lanes)];
  }
  if (!warp.has_twin) return seen;
  auto twins = undefined.is_unwritten ? Gathered<T, Count>(reach.area->difference.data(), reach)
                                      : Gathered<T, Count>{};
  for (std::size_t element = 0; element < Count; ++element) {
    Row<T>& twin = twins.rows[element];
    for (unsigned lane = 0; lane < warp_size; ++lane) twin[lane] ^= values.rows[element][lane];
    for_each_lane(undefined.doubted, [&](unsigned lane) { twin[lane] = ~values.rows[element][lane]; });
    put(warp.twin, instruction.out[element], twin, reach.lanes);
  }
  return seen;
}

template <class T, unsigned Count>
void load_elements(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Access access{instruction, warp, instruction.space, sizeof(T) * Count, Use::read};
  const bool is_strong = instruction.strength.kind != Stamp::plain;
  u64 seen = 0;
  access.for_each_area(instruction.in[0], instruction.immediate, lanes,
                       [&](const Reach& reach) __attribute__((always_inline)) {
                         const Undefined undefined = begin_read_of<sizeof(T) * Count>(access, reach);
                         if (reach.lanes != all_lanes || warp.has_twin || is_strong) {
                           seen = seen * 31 + load_with_care<T, Count>(access, reach, undefined);
                           return;
                         }
                         std::array<BitsOf<T>*, Count> rows;
                         for (std::size_t element = 0; element < Count; ++element)
                           rows[element] = warp.frame.out<BitsOf<T>>(instruction.out[element]);
                         gather<T, Count>(reach.area->data, reach, rows);
                       });
  if (is_strong) warp.note_poll(instruction, seen);
}

template <class T>
Effect load_of(std::size_t count) {
  Effect work = nullptr;
  with_count<T>(count, [&](auto known) { work = load_elements<T, known>; });
  return work;
}

/// From a place that is known to be among the kernel's parameters.
template <class T>
void load_parameter(const Instruction& instruction, Warp& warp, Mask lanes) {
  const auto* const from =
      reinterpret_cast<const T*>(warp.block.launch.parameters.data + instruction.immediate);
  for (std::size_t element = 0; element < instruction.out.size(); ++element) {
    alignas(64) Row<T> values;
    values.fill(static_cast<BitsOf<T>>(from[element]));
    warp.in_each_frame([&](Frame frame) { put(frame, instruction.out[element], values, lanes); });
  }
}

/// The values that follow the address among its inputs, lane by lane.
template <class T, unsigned Count>
[[gnu::always_inline]] inline void pack(const Instruction& instruction, Frame frame, Stored::Bytes& bytes) {
  std::array<const BitsOf<T>*, Count> values;
  for (std::size_t element = 0; element < Count; ++element)
    values[element] = frame.in<BitsOf<T>>(instruction.in[1 + element]);
  T* const run = reinterpret_cast<T*>(bytes.data());
  if constexpr (sizeof(T) == 4 && Count == 4) {
    for (std::size_t first = 0; first < warp_size; first += 8) {
      const auto row = [&](std::size_t element) { return load_from(values[element] + first); };
      const std::array pairs = transposed_fours({row(0), row(1), row(2), row(3)});
      store_at(run + 4 * first, joined(low_half_of(pairs[0]), low_half_of(pairs[1])));
      store_at(run + 4 * first + 8, joined(low_half_of(pairs[2]), low_half_of(pairs[3])));
      store_at(run + 4 * first + 16, joined(high_half_of(pairs[0]), high_half_of(pairs[1])));
      store_at(run + 4 * first + 24, joined(high_half_of(pairs[2]), high_half_of(pairs[3])));
    }
    return;
  }
#pragma GCC ivdep
#pragma GCC unroll 1
  for (std::size_t lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
    for (std::size_t element = 0; element < Count; ++element)
      run[lane * Count + element] = static_cast<T>(values[element][lane]);
  }
}

template <class T>
void store(const Instruction& instruction, Warp& warp, Mask lanes) {
  const std::size_t count = instruction.in.size() - 1;
  const Access access{instruction, warp, instruction.space, static_cast<unsigned>(sizeof(T) * count),
                      Use::write};
  warp.block.idle_turns = 0;
  warp.block.has_moved_on = true;
  Stored stored;
  stored.has_differences = warp.has_twin;
  with_count<T>(count, [&](auto known) {
    pack<T, known>(instruction, warp.frame, stored.values);
    if (!warp.has_twin) return;
    pack<T, known>(instruction, warp.twin, stored.differences);
    for (std::size_t i = 0; i < sizeof(T) * known * warp_size; ++i) stored.differences[i] ^= stored.values[i];
  });
  access.for_each_area(instruction.in[0], instruction.immediate, lanes, [&](const Reach& reach) {
    write(access, reach, stored);
    end_access(access, reach);
  });
}

std::size_t read_count(Decoder& d, std::size_t place) {
  const std::optional<u32> vector = d.one_of({"v2", "v4"});
  const std::size_t count = vector ? 2U << *vector : 1;
  if (d.items(place).size() != count || count * d.type().bytes() > Stored::most_bytes ||
      d.type().is_predicate())
    throw Lacking{};
  return count;
}

template <class Make>
Effect by_element(Type type, Make make) {
  switch (type.bytes()) {
    case 1:
      return type.is_signed() ? make(std::int8_t{}) : make(std::uint8_t{});
    case 2:
      return type.is_signed() ? make(std::int16_t{}) : make(u16{});
    case 4:
      return make(u32{});
    default:
      return make(u64{});
  }
}

void decode_load(Decoder& d) {
  ignore_cache_hints(d);
  const std::size_t count = read_count(d, 0);
  Strength strength = read_strength(d, d.has("cv") ? Stamp::is_volatile : Stamp::plain);
  strength.fetches_data = strength.kind == Stamp::is_volatile && !d.sees("shared") &&
                          !may_load_a_flag(d.function(), d.statement(), d.type().is_real());
  const Decoder::Address address = d.address(1, d.space());
  const Operand& source = d.operand(1);
  const bool is_parameter = address.space == Space::parameter && source.kind == Operand::Kind::variable;
  if (is_parameter && source.value < d.symbols().extent_of(source.index).bytes &&
      source.value + count * d.type().bytes() <= d.symbols().extent_of(source.index).bytes) {
    d.effect(by_element(d.type(), []<class T>(T) -> Effect { return load_parameter<T>; })).immediate =
        d.symbols().extent_of(source.index).offset + source.value;
    d.last().only_fills_registers = true;
    if (d.type().bytes() >= 4) d.last().known = Known::parameters;
  } else {
    emit_load(d, address, d.type(), count).strength = strength;
  }
  d.assign_results(d.items(0), d.type());
}

void decode_store(Decoder& d) {
  ignore_cache_hints(d);
  read_count(d, 1);
  Slots values;
  for (const Operand& item : d.items(1)) values.push_back(d.in(item, d.type()));
  const Strength strength = read_strength(d, Stamp::plain);
  emit_store(d, d.address(0, d.space()), d.type(), values).strength = strength;
}

}  // namespace

void ignore_cache_hints(Decoder& d) {
  d.ignore({"ca", "cg", "cs", "lu", "wb", "wt", "nc"});
  d.ignore_prefixed("L1::");
  d.ignore_prefixed("L2::");
}

Instruction& emit_access(Decoder& decoder, Effect work, const Decoder::Address& address,
                         const Slots& values) {
  Instruction& instruction = decoder.effect(work, {address.base});
  instruction.in.insert(instruction.in.end(), values.begin(), values.end());
  instruction.space = address.space;
  instruction.immediate = address.offset;
  return instruction;
}

Instruction& emit_load(Decoder& decoder, const Decoder::Address& address, Type element, std::size_t count) {
  return emit_access(decoder, by_element(element, [&]<class T>(T) { return load_of<T>(count); }), address,
                     {});
}

Instruction& emit_store(Decoder& decoder, const Decoder::Address& address, Type element,
                        const Slots& values) {
  return emit_access(decoder,
                     by_element(element, []<class T>(T) -> Effect { return store<std::make_unsigned_t<T>>; }),
                     address, values);
}

void emit_alignment_check(Decoder& decoder, Slot value, u64 offset, unsigned multiple, const char* what) {
  if (multiple == 0) throw Lacking{};
  Instruction& check = decoder.effect(
      [](const Instruction& instruction, Warp& warp, Mask lanes) {
        for_each_lane(lanes, [&](unsigned lane) {
          if ((warp.frame.get(instruction.in[0], lane) + instruction.immediate) % instruction.mode != 0)
            warp.fail(Finding::Kind::misaligned,
                      fmt::format("{} that is no multiple of {}", instruction.subject, instruction.mode),
                      instruction, lane);
        });
      },
      {value});
  check.immediate = offset;
  check.mode = multiple;
  check.subject = what;
}

void check_inputs_are_defined(const Instruction& instruction, const Warp& warp, Mask lanes) {
  Mask differing = 0;
  for_each_lane(warp.has_twin ? lanes : 0, [&](unsigned lane) {
    for (const Slot slot : instruction.in)
      differing |= (warp.frame.get(slot, lane) != warp.twin.get(slot, lane) ? 1U : 0U) << lane;
  });
  warp.check_agreement(differing, "an operand", instruction);
}

Opcodes transfer_opcodes() {
  const auto hint = [](Decoder& d) { d.ignore_all(); };
  const auto make_policy = [](Decoder& d) {
    d.ignore_all();
    d.assign(d.constant(0, types::b64));
  };
  return {{"ld", decode_load}, {"ldu", decode_load},    {"st", decode_store},         {"prefetch", hint},
          {"prefetchu", hint}, {"applypriority", hint}, {"createpolicy", make_policy}};
}

}  // namespace conformance::ptx
