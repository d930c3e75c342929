// What is right: an operator's signature, shape rules and reference.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "reference/model/call.hpp"
#include "reference/model/draft.hpp"
#include "reference/model/pool.hpp"
#include "reference/model/program.hpp"
#include "reference/model/rows.hpp"

namespace conformance {

class Evaluation;

inline constexpr std::int64_t largest_int32 = 0x7FFFFFFF;

/// A feature is an optional part of a contract, which an implementation declares by name.
using Features = std::set<std::string>;
inline constexpr const char* mixed_precision = "mixed_precision";

/// A call's sizes, by the names that the contract gives them.
using NamedSizes = std::map<std::string, std::int64_t>;

struct InputParameter {
  std::string name;
  std::optional<DType> dtype{};  ///< Without one it is T: float32, float16 or bfloat16, the same throughout.
  bool optional = false;
  /// An optional output. Without it, this input is updated in place.
  std::string updated_without{};
  /// It is read during the call itself, so a case need not say that it is in host memory.
  bool on_host = false;
  /// It is T or float32. Float32 beside a 16-bit T is the feature mixed_precision.
  bool may_be_float32 = false;
  /// The feature that a call uses by having this optional input.
  std::string feature{};
  /// The reference itself decides which types it takes. T is then the narrowest float among such inputs.
  bool any_type = false;
};

struct OutputParameter {
  std::string name;
  /// Inputs whose buffer this output can take when the two are alike and the implementation promises it.
  std::vector<std::string> in_place_over{};
  bool optional = false;
  /// The contract demands that, promised or not.
  bool in_place_required = false;
  /// Its contents then differ, so it is run in place only where a case says so. See `Call::shared`.
  bool keeps_input_when_shared = false;
};

struct AttributeParameter {
  std::string name;
  Attribute value;  ///< The default. Of a required attribute, only its kind counts.
  bool required = false;
  /// The feature that a call uses by giving it another value.
  std::string feature{};
};

struct Signature {
  std::string id;
  std::vector<InputParameter> inputs;
  std::vector<OutputParameter> outputs;
  std::vector<AttributeParameter> attributes{};
  /// An operator from --reference may take its name, since no chain and no other operator's case uses it.
  bool is_replaceable = false;
  /// It comes from --reference.
  bool is_outside = false;

  Features features() const;
};

struct InputElement {
  std::string input;
  std::int64_t index;
};

/// An input element that the operator takes for an address, and what this call does with it.
struct AddressUse {
  InputElement element;
  /// Whether a plain number there would pass the contract's own test of an address.
  bool looks_valid;
  /// The bytes from that address on that the call may touch.
  std::int64_t first_byte = 0;
  std::int64_t bytes = 0;
};

/// A part of each row of an output that packs several types. It is judged under the name OUTPUT.NAME.
struct Field {
  std::string name;
  DType dtype;
  std::int64_t count;
};

class Operator {
 public:
  explicit Operator(Signature signature) : signature_(std::move(signature)) {}
  virtual ~Operator() = default;

  const Signature& signature() const { return signature_; }
  /// The type that T stands for in this call, if the operator has one.
  std::optional<DType> type_parameter(const Call& call) const;
  /// The same, or else float32.
  DType storage_type(const Call& call) const { return type_parameter(call).value_or(DType::float32); }
  /// Of a valid call.
  Features features_used(const Call& call) const;

  /// Throws Rejection for a call that breaks the signature or the contract.
  void validate(const Call& call) const;

  /// Also asked of invalid calls, so that their outputs are as plausible as can be. May throw Rejection.
  virtual TensorSpec output_spec(const Call& call, const std::string& output) const = 0;

  /// A random call for --explore, which should be valid more often than not. By default its inputs take one
  /// shape or parts of it, until the rules accept them.
  virtual Draft draw(Dice& dice) const;

  // The rest see valid calls only.
  virtual void evaluate(const Call& call, Evaluation& evaluation) const = 0;
  virtual RowSplit rows(const Call& /*call*/) const { return {}; }
  /// False where this call's attributes rule out what `in_place_over` allows.
  virtual bool allows_in_place(const Call& /*call*/) const { return true; }
  /// False if `evaluate` reads values without their radii, and so cannot follow another node's bounds.
  virtual bool takes_uncertain_inputs() const { return true; }
  /// Whether the contract allows a refusal as well as the right answer.
  virtual bool may_be_refused(const Call& /*call*/) const { return false; }
  /// The elements of an output that the contract leaves open. They need not be written, or be repeatable.
  virtual std::vector<ElementRange> unspecified(const Call& /*call*/, const std::string& /*output*/) const {
    return {};
  }
  /// The input elements worth showing beside a wrong output element.
  virtual std::vector<InputElement> sources(const Call& /*call*/, const std::string& /*output*/,
                                            std::int64_t /*index*/) const {
    return {};
  }

  // The reference ABI does not carry these, so an operator outside the project must not override them.
  /// Other programs that compute the same, such as its unfused forms.
  virtual std::vector<Chain> chains(const Call& call) const;
  /// True if `evaluate` fixes no rounding, so that the correctly rounded result passes at every grade.
  virtual bool rounds_once() const;
  /// What an element of a result is called, if it has a name.
  virtual std::string field_name(const Call& call, const std::string& result, std::int64_t index) const;
  /// In order, and filling the last axis. An output without fields is judged whole.
  virtual std::vector<Field> fields(const Call& call, const std::string& output) const;
  virtual std::vector<AddressUse> address_uses(const Call& call) const;

  /// For telling what failed cases have in common. Without any, its inputs' extents are used.
  virtual NamedSizes sizes(const Call& call) const;
  /// Makes a drawn call use this feature, if it can.
  virtual void draw_feature(const std::string& feature, Draft& draft, Dice& dice) const;
  virtual std::optional<Pool> pool(const Call& call) const;
  /// The names of those that this operator overrides.
  std::vector<std::string> overridden_builtin_hooks() const;

 private:
  /// The contract's rules beyond presence and element types.
  virtual void check_rules(const Call& call) const = 0;

  Signature signature_;
};

/// Replaces one that yields its name. Returns true, so that a constant at namespace scope can call it.
bool register_operator(std::unique_ptr<const Operator> op);
const Operator* find_operator(const std::string& id);
std::vector<std::string> operator_ids();

}  // namespace conformance
