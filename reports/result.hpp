// What a run found. Every report is written from this model alone.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reports/source_lines.hpp"

namespace conformance {

inline constexpr int report_format = 1;

enum class Status : std::uint8_t { pass, fail, skip, xfail, xpass };
inline constexpr std::array<std::string_view, 5> status_names{"pass", "fail", "skip", "xfail", "xpass"};
constexpr std::string_view name_of(Status status) { return status_names[static_cast<std::size_t>(status)]; }

// Element values are text, so that NaN, infinities and int64 survive any JSON reader.

struct ShownInput {
  std::string tensor;
  std::vector<std::int64_t> index;
  std::string value;
};

struct Element {
  std::vector<std::int64_t> index;
  std::vector<ShownInput> inputs;
  std::string expected;  ///< Before rounding to the output's type.
  std::string low;
  std::string high;
  std::string actual;
  std::string expected_bits;
  std::string actual_bits;
  std::optional<std::int64_t> ulps;  ///< From the correctly rounded value. NaN has no distance.
  std::string field{};
};

/// 0 stands for none.
struct Digest {
  std::uint64_t bits = 0;
  bool operator==(const Digest&) const = default;
};

/// Where an output's failures lie. Rows stand for all its leading axes, and columns for the last, each in
/// equal bins.
struct FailureMap {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::int64_t> counts;
};

/// One output against its reference.
struct ErrorStats {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::int64_t elements = 0;
  std::int64_t failed = 0;
  std::int64_t unconstrained = 0;
  std::int64_t single_valued = 0;
  std::int64_t correctly_rounded = 0;
  /// Failed or not, the elements that torch.testing.assert_close would flag with its default tolerances.
  std::int64_t beyond_usual_tolerance = 0;
  std::int64_t max_ulps = 0;
  /// The largest error before the last rounding, as a share of its bound, among passing elements.
  double bound_share = 0;
  /// The geometric mean of radius over value, among elements that have both. 0 if none has.
  double bound_width = 0;
  /// The elements whose bound would let an error of 1% through, the unconstrained ones included.
  std::int64_t blind = 0;
  /// A share by which the whole output could not have been off and passed. 0 if that was not measured.
  double noticed = 0;
  std::optional<Element> worst;
  std::vector<Element> next_worst;
  std::optional<FailureMap> map;
  /// Entry k counts the elements that are 2^k to 2^(k+1) - 1 ULP from the correctly rounded value.
  std::vector<std::int64_t> ulp_histogram;
  /// The largest ULP error among values from 2^key up to 16 times that.
  std::map<int, std::int64_t> ulps_by_magnitude;
  /// Of the output's bits, with any NaN the same as any other.
  Digest digest;

  bool is_mostly_blind() const { return 2 * blind > elements; }
  /// Adds the counts of another part of the same output, or of another step.
  void add(const ErrorStats& other);
};

/// An output's error against its yardstick, in the stretch of elements where it compares worst. Both are RMS,
/// as shares of the RMS value there.
struct Accuracy {
  /// Beyond what the last rounding explains.
  double error = 0;
  double yardstick = 0;
  /// The first over the second, less an allowance for chance that shrinks with the number of elements.
  double ratio = 0;
  /// Of the stretch, in row-major order.
  std::int64_t first = 0;
  std::int64_t count = 0;
  /// Whether both measure only a factor that all the elements have in common.
  bool of_scale = false;
};

struct Difference {
  std::string tensor;
  std::vector<std::int64_t> index;
  std::string first;
  std::string first_bits;
  std::string second;
  std::string second_bits;
};

/// Two sets of outputs, bit for bit. Any NaN equals any other.
struct Identity {
  std::int64_t elements = 0;
  std::int64_t differing = 0;
  std::optional<Difference> difference;
  std::optional<std::int64_t> launches;
  std::optional<std::int64_t> other_launches;
};

struct MemoryFinding {
  std::string side;                    ///< "start", "end" or "inside".
  std::optional<std::int64_t> offset;  ///< In bytes from the tensor's first.
};

/// A program against its rewritten form.
struct Fusion {
  std::string condition;
  std::string expected;
  std::string observed;
};

struct Check {
  std::string name;
  Status status = Status::pass;  ///< A skip is "not checked".
  std::string message{};
  std::string tensor{};
  std::string node{};
  std::optional<std::int64_t> step{};  ///< Of a failure, from 0.
  std::optional<ErrorStats> errors{};
  std::optional<Identity> identity{};
  std::optional<MemoryFinding> memory{};
  std::optional<Fusion> fusion{};
  std::optional<Accuracy> accuracy{};
};

/// In a report on the suite's own strength, what became of one faulty or sound kernel.
struct Strength {
  std::string kind;  ///< "fault" or "control".
  std::string fault_class;
  std::int64_t cases = 0;
  std::int64_t failed_cases = 0;
  std::map<std::string, std::int64_t> checks;  ///< The cases that each one failed.
  std::vector<std::string> examples;
  /// Whether random inputs at model shapes, with the usual tolerances, would fail.
  std::optional<bool> ordinary_test_fails;
};

/// What sets a call apart from the others of its operator.
struct CallFacts {
  std::string op;
  std::int64_t elements = 0;  ///< Of its inputs.
  /// Named sizes and integer attributes.
  std::map<std::string, std::int64_t> sizes{};
  /// T, the other attributes, and which optional tensors it has.
  std::map<std::string, std::string> options{};
};

struct CaseResult {
  std::string id;
  std::string op;
  std::string dtype;
  std::string description;
  std::vector<std::string> tags;
  Status status = Status::skip;
  std::string message;  ///< Why it was skipped, or is expected to fail.
  /// The tightest grade that its values meet.
  std::optional<std::string> precision;
  std::string weak;  ///< Why a pass says little, if so.
  double seconds = 0;
  std::vector<Check> checks;
  std::string log;  ///< What the implementation printed during a failed case.
  std::string reproduce;
  std::string shrunk;  ///< The file that --shrink wrote.
  std::optional<Strength> strength;
  /// Of a skip: the implementation does not claim to serve this call.
  bool outside_domain = false;
  /// Of the call that failed, or else of the first call of the case's operator.
  std::optional<CallFacts> facts;
  /// The kernels that it launched, by their places in the run's list.
  std::vector<std::int64_t> launched;
  /// Only on its way from a worker, which tells each line once.
  std::vector<FileLines> new_lines;

  bool fails(std::string_view check) const;
};

struct Shard {
  std::int64_t index = 0;
  std::int64_t count = 1;
  /// Of the whole selection, which all shards of a run have in common.
  std::int64_t cases = 0;
  std::string digest{};
  /// Where this shard's cases stand in it.
  std::vector<std::int64_t> positions{};
};

/// What became of the cases that one --case asked for.
struct RequestedCases {
  std::string pattern;
  std::int64_t ran = 0;
  std::string obstacle{};  ///< If none ran, why one of them did not.

  void add(std::int64_t more, const std::string& their_obstacle);
};

struct RunInfo {
  std::string backend;
  std::string device;
  std::string impl;
  std::uint64_t seed = 0;
  std::string precision;
  std::map<std::string, std::string> versions;
  std::string started;
  double seconds = 0;
  bool complete = true;

  std::int64_t visible_devices = 0;
  std::vector<std::string> operators{};  ///< Those that the implementation has.
  /// Where known failures were given: the entries that match no case.
  std::vector<std::string> stale_entries{};
  std::optional<Shard> shard{};
  std::vector<RequestedCases> requested{};
  /// "gpu", "emulated" or "cpu".
  std::string hardware{};
  /// By operator, where it is not `precision`.
  std::map<std::string, std::string> precisions{};
  /// "kernel", or empty for a whole operator.
  std::string profile{};
  /// Those of --let, as JSON.
  std::map<std::string, std::string> variables{};
  /// By operator: the optional parts of its contract that the implementation declares.
  std::map<std::string, std::vector<std::string>> features{};
  /// Those of a plugin, or else why their launches could not be seen.
  std::vector<std::string> kernels{};
  std::string kernels_unseen{};
  /// Of the kernels that were launched, where the backend sees them.
  std::vector<FileLines> lines{};
  /// By operator: what the cases that passed conformance.check cover, in one line.
  std::map<std::string, std::string> domains{};

  bool on_gpu() const { return hardware == "gpu"; }
  bool emulated() const { return hardware == "emulated"; }
};

enum class Verdict : std::uint8_t { pass, fail, incomplete, nothing_ran, partly_untested };
constexpr std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 5> names{"Pass", "Fail", "Incomplete", "Nothing ran",
                                                  "Partly untested"};
  return names[static_cast<std::size_t>(verdict)];
}

struct Report {
  RunInfo run;
  std::vector<CaseResult> cases;

  std::int64_t count(Status status) const;
  /// The requests of which nothing ran. A shard has none, since another may hold their cases.
  std::vector<RequestedCases> untested() const;
  /// A shard has none either.
  std::vector<std::string> unlaunched_kernels() const;
  /// Nor these: the files that have a line that no case reached.
  std::vector<FileLines> partly_reached_files() const;
  Verdict verdict() const;
  /// 0 for a pass, 1 for a failure, and 2 otherwise.
  int exit_code() const;
};

}  // namespace conformance
