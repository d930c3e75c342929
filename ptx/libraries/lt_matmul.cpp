// cublasLtMatmul, and the choice of its algorithm, of which there is one.
#include <fmt/core.h>

#include <algorithm>

#include "ptx/libraries/lt_descriptors.hpp"
#include "ptx/libraries/product.hpp"

namespace conformance::ptx::libraries::blas {
namespace {

/// As cublasLtMatmulHeuristicResult_t.
struct Heuristic {
  std::array<std::uint64_t, 8> algorithm{};
  std::size_t workspace_bytes = 0;
  int status = 0;
  float waves = 1;
  std::array<int, 4> reserved{};
};

struct Descriptors {
  const void *matmul, *a, *b, *c, *d;
};

Operand matrix_of(const char* name, const void* handle, std::int64_t batches) {
  const Descriptor<OfLayout>& layout = descriptor_at<OfLayout>(handle);
  const auto [rows, columns, leading] =
      std::tuple{layout[OfLayout::rows], layout[OfLayout::columns], layout[OfLayout::leading]};
  const bool is_by_rows = layout[OfLayout::order] == 1;
  if (!is_by_rows && layout[OfLayout::order] != 0) lack("tiled orders");
  if (layout[OfLayout::batches] != batches) lack("batches of different sizes");
  require(rows >= 0 && columns >= 0 && batches >= 0, "a size is negative");
  if (leading < (is_by_rows ? columns : rows) && (is_by_rows ? rows : columns) > 1)
    throw Refusal(invalid_value,
                  fmt::format("the leading dimension of {} is {}, and it has {} rows and {} columns", name,
                              leading, rows, columns));
  return {name,
          nullptr,
          static_cast<DataType>(layout[OfLayout::type]),
          rows,
          columns,
          is_by_rows ? leading : 1,
          is_by_rows ? 1 : leading,
          layout[OfLayout::batch_step],
          layout[OfLayout::batch_mode] == 1};
}

DataType type_or(std::int64_t given, DataType otherwise) {
  const DataType type = given < 0 ? otherwise : static_cast<DataType>(given);
  if (bytes_of(type) == 0) lack(fmt::format("the cudaDataType {}", given));
  return type;
}

void add_epilogue(Product& product, const Descriptor<OfMatmul>& matmul) {
  static constexpr std::array<std::uint32_t, 16> all{1,  2,   130, 4,   6,   134, 136, 152,
                                                     32, 160, 36,  164, 192, 208, 256, 512};
  const auto epilogue = product.epilogue = static_cast<std::uint32_t>(matmul[OfMatmul::epilogue]);
  require(std::ranges::count(all, epilogue) == 1, "there is no such epilogue");
  const Operand& d = product.d;
  product.bias = {.name = "the bias",
                  .start = reinterpret_cast<const void*>(matmul[OfMatmul::bias]),
                  .type = type_or(matmul[OfMatmul::bias_type], d.type),
                  .rows = epilogue == bias_gradient_of_b ? d.columns : d.rows,
                  .batch_step = matmul[OfMatmul::bias_batch_step]};
  if ((epilogue & has_auxiliary) == 0) return;
  // A mask's sizes count bits.
  const bool is_mask = (epilogue & (relu | relu_gradient)) != 0;
  const std::int64_t unit = is_mask ? 8 : 1;
  const std::int64_t leading = matmul[OfMatmul::auxiliary_leading];
  require(leading >= d.rows && leading % (is_mask ? 128 : 8) == 0,
          "the auxiliary matrix's leading dimension is too small, or no multiple of 8 (for ReLU, of 128)");
  product.auxiliary = {"the auxiliary matrix",
                       reinterpret_cast<const void*>(matmul[OfMatmul::auxiliary]),
                       is_mask ? DataType::u8 : type_or(matmul[OfMatmul::auxiliary_type], d.type),
                       (d.rows + unit - 1) / unit,
                       d.columns,
                       1,
                       leading / unit,
                       matmul[OfMatmul::auxiliary_batch_step] / unit};
}

/// Without its pointers and factors.
Product product_of(const Descriptors& given) {
  const Descriptor<OfMatmul>& matmul = descriptor_at<OfMatmul>(given.matmul);
  const std::int64_t batches = descriptor_at<OfLayout>(given.d)[OfLayout::batches];
  const auto input = [&](const char* name, const void* layout, OfMatmul operation) {
    const Operand stored = matrix_of(name, layout, batches);
    return transposes(static_cast<int>(matmul[operation])) ? stored.transposed() : stored;
  };
  Product product{input("A", given.a, OfMatmul::operation_a),
                  input("B", given.b, OfMatmul::operation_b),
                  matrix_of("C", given.c != nullptr ? given.c : given.d, batches),
                  matrix_of("D", given.d, batches),
                  {},
                  {},
                  batches};
  const auto& [a, b, c, d] = std::tie(product.a, product.b, product.c, product.d);
  if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns || c.rows != d.rows ||
      c.columns != d.columns)
    throw Refusal(
        invalid_value,
        fmt::format("the shapes do not fit: op(A) is {} by {}, op(B) {} by {}, C {} by {} and D {} by {}",
                    a.rows, a.columns, b.rows, b.columns, c.rows, c.columns, d.rows, d.columns));
  const DataType sums = type_of_sums(static_cast<int>(matmul[OfMatmul::compute_type]));
  if (!has_product(sums, a.type, b.type, d.type) || c.type != d.type ||
      static_cast<DataType>(matmul[OfMatmul::scale_type]) != sums)
    throw Refusal(not_supported, "cuBLASLt has no product of these types");
  add_epilogue(product, matmul);
  if (product.epilogue != no_epilogue && descriptor_at<OfLayout>(given.d)[OfLayout::order] != 0)
    throw Refusal(not_supported, "an epilogue needs D to lie by columns");
  return product;
}

/// That a product is not supported is an answer to such a question, and no mistake.
int ask_about(const void* handle, const Descriptors& given, const std::function<void(bool)>& tell) {
  bool is_supported = true;
  const int status = answer([&](Device&) {
    handles().at(handle);
    try {
      product_of(given);
    } catch (const Refusal& refusal) {
      if (refusal.status.value != not_supported.value) throw;
      is_supported = false;
    }
    tell(is_supported);
  });
  return status == 0 && !is_supported ? not_supported.value : status;
}

}  // namespace

LIBRARY_API(cublasLtMatmul)(void* handle, void* matmul, const void* alpha, const void* a, void* a_layout,
                            const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                            void* d, void* d_layout, const void* /*algorithm*/, void* workspace,
                            std::size_t workspace_bytes, void* stream) {
  return answer([&](Device& device) {
    handles().at(handle);
    check_workspace(device, workspace, workspace_bytes, 16);
    Product product = product_of({matmul, a_layout, b_layout, c_layout, d_layout});
    std::tie(product.a.start, product.b.start, product.c.start, product.d.start) = std::tuple{a, b, c, d};
    const Descriptor<OfMatmul>& settings = descriptor_at<OfMatmul>(matmul);
    const std::int64_t mode = settings[OfMatmul::pointer_mode];
    if (mode != 0 && mode != 1) lack("vectors for alpha and beta");
    const auto type = static_cast<DataType>(settings[OfMatmul::scale_type]);
    product.alpha = factor_at(device, "alpha", alpha, type, mode == 1);
    product.beta = factor_at(device, "beta", beta, type, mode == 1);
    submit_product(device, stream, product);
  });
}

LIBRARY_API(cublasLtMatmulAlgoGetHeuristic)(void* handle, void* matmul, void* a, void* b, void* c, void* d,
                                            void* preference, int wanted, Heuristic* results, int* count) {
  return ask_about(handle, {matmul, a, b, c, d}, [&](bool is_supported) {
    descriptor_at<OfPreference>(preference);
    require(wanted > 0, "it is asked for no algorithm");
    give(count, is_supported ? 1 : 0);
    give(results, {.status = is_supported ? 0 : not_supported.value});
  });
}

LIBRARY_API(cublasLtMatmulAlgoCheck)(void* handle, void* matmul, void* a, void* b, void* c, void* d,
                                     const void* /*algorithm*/, Heuristic* result) {
  return ask_about(handle, {matmul, a, b, c, d}, [&](bool is_supported) {
    give(result, {.status = is_supported ? 0 : not_supported.value});
  });
}

}  // namespace conformance::ptx::libraries::blas
