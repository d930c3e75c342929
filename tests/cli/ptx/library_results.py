"""Calls of cuBLAS, cuBLASLt and cuRAND that check their own results, in the frame of host_programs.py."""

PRELUDE = """
#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>
#include <cmath>
#include <cstdio>
#include <vector>
#define EXPECT(holds) if (!(holds)) fprintf(stderr, "line %d: %s\\n", __LINE__, #holds), exit(4)
#define OK(call) EXPECT((call) == 0)
constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
const float one = 1, zero = 0;
cublasHandle_t blas;
cublasLtHandle_t lt;
const int made = cublasCreate(&blas) + cublasLtCreate(&lt);
// Small whole numbers, whose products are exact in every type.
template <class E> struct Array {
  std::vector<double> was; E* p;
  explicit Array(int n) : was(n) {
    std::vector<E> own(n);
    for (int i = 0; i < n; ++i) own[i] = E(float(was[i] = rand() % 7 - 3));
    cudaMalloc(&p, n * sizeof(E)); OK(cublasSetVector(n, sizeof(E), own.data(), 1, p, 1));
  }
  bool is(const std::vector<double>& wanted, double tolerance = 0) const {
    std::vector<E> own(was.size()); OK(cublasGetVector(own.size(), sizeof(E), p, 1, own.data(), 1));
    for (int i = 0; i < own.size(); ++i) if (!(fabs(double(own[i]) - wanted[i]) <= tolerance)) return false;
    return true;
  }
  E** pointers(int step) const {
    E *own[2] = {p, p + step}, **all;
    cudaMalloc(&all, 16), cudaMemcpy(all, own, 16, cudaMemcpyHostToDevice); return all;
  }
};
// C = 2 op(A) op(B) - C, with sizes that all differ, and gaps between columns and batches.
constexpr int m = 8, n = 4, k = 12, lda = 16, ldb = 20, ldc = 24, sa = 256, sb = 288, sc = 128;
template <class In, class Out, class Scale, class Call> void check_gemm(int batches, Call call) {
  for (auto ta : {N, T}) for (auto tb : {N, T}) {
    Array<In> a(2 * sa), b(2 * sb); Array<Out> c(2 * sc); const Scale alpha(2.f), beta(-1.f);
    std::vector<double> wanted = c.was;
    for (int z = 0; z < batches; ++z) for (int i = 0; i < m; ++i) for (int j = 0; j < n; ++j) {
      double& sum = wanted[z * sc + i + j * ldc] *= -1;
      for (int l = 0; l < k; ++l)
        sum += 2 * a.was[z * sa + (ta ? l + i * lda : i + l * lda)]
                 * b.was[z * sb + (tb ? j + l * ldb : l + j * ldb)];
    }
    OK(call(ta, tb, &alpha, a, b, &beta, c)); EXPECT(c.is(wanted));
  }
}
#define GEMM(In, Out, Scale, batches, function, ...) check_gemm<In, Out, Scale>(batches, \\
  [](auto ta, auto tb, auto alpha, auto& a, auto& b, auto beta, auto& c) { \\
    return function(blas, ta, tb, m, n, k, alpha, __VA_ARGS__); });
#define PLAIN(E, function) GEMM(E, E, E, 1, function, a.p, lda, b.p, ldb, beta, c.p, ldc)
#define STRIDED(E, function) GEMM(E, E, E, 2, function, a.p, lda, sa, b.p, ldb, sb, beta, c.p, ldc, sc, 2)
#define BATCHED(E, function) \\
  GEMM(E, E, E, 2, function, a.pointers(sa), lda, b.pointers(sb), ldb, beta, c.pointers(sc), ldc, 2)
cublasLtMatrixLayout_t layout(int rows, int columns, int leading, int order = 0, int batches = 1,
  long step = 0) {
  cublasLtMatrixLayout_t own; OK(cublasLtMatrixLayoutCreate(&own, CUDA_R_32F, rows, columns, leading));
  OK(cublasLtMatrixLayoutSetAttribute(own, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, 4));
  OK(cublasLtMatrixLayoutSetAttribute(own, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4));
  OK(cublasLtMatrixLayoutSetAttribute(own, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, 8));
  return own;
}
#define SET(name, value) \\
  OK(cublasLtMatmulDescSetAttribute(own, CUBLASLT_MATMUL_DESC_##name, &value, sizeof(value)))
cublasLtMatmulDesc_t matmul(int epilogue = 1, void* bias = 0, void* aux = 0, long leading = 0, int ta = 0,
  int tb = 0) {
  cublasLtMatmulDesc_t own; OK(cublasLtMatmulDescCreate(&own, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  SET(EPILOGUE, epilogue); SET(BIAS_POINTER, bias); SET(TRANSA, ta); SET(TRANSB, tb);
  SET(EPILOGUE_AUX_POINTER, aux); SET(EPILOGUE_AUX_LD, leading);
  return own;
}
int square(cublasLtMatmulDesc_t own, const float* a, const float* b, float* d, cudaStream_t stream = 0) {
  const auto all = layout(8, 8, 8);
  return cublasLtMatmul(lt, own, &one, a, all, b, all, &zero, d, all, d, all, nullptr, nullptr, 0, stream);
}
int square(const float* a, const float* b, float* c, const float* beta = &zero, int leading = 8) {
  return cublasSgemm(blas, N, N, 8, 8, 8, &one, a, leading, b, 8, beta, c, 8);
}
double gelu(double x) { return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }
curandGenerator_t generator(int seed = 1, curandRngType_t kind = CURAND_RNG_PSEUDO_DEFAULT) {
  curandGenerator_t own; OK(curandCreateGenerator(&own, kind));
  OK(curandSetPseudoRandomGeneratorSeed(own, seed)); return own;
}
template <class E, class Call> std::vector<E> drawn(int count, Call call) {
  E* p; std::vector<E> own(count); cudaMalloc(&p, count * sizeof(E)); OK(call(p, count));
  cudaMemcpy(own.data(), p, count * sizeof(E), cudaMemcpyDeviceToHost); return own;
}
template <class E> bool has_moments(const std::vector<E>& all, double mean, double deviation) {
  double sum = 0, squares = 0, lagged = 0, last = 0;
  for (const E own : all) {
    const double z = (own - mean) / deviation; sum += z, squares += z * z, lagged += z * last, last = z;
  }

    return fabs(sum / all.size()) < .02 && fabs(squares / all.size() - 1) < .05
         && fabs(lagged / all.size()) < .02;
}
"""

# Each ends with exit code 4 if a value is wrong.
RESULTS = {
    "gemm": """
        PLAIN(float, cublasSgemm) PLAIN(double, cublasDgemm) PLAIN(__half, cublasHgemm)
        PLAIN(float, cublasSgemm_64) STRIDED(float, cublasSgemmStridedBatched)
        STRIDED(double, cublasDgemmStridedBatched_64) STRIDED(__half, cublasHgemmStridedBatched)
        BATCHED(float, cublasSgemmBatched) BATCHED(double, cublasDgemmBatched_64)""",
    "gemm_with_types": """
        constexpr auto f16 = CUDA_R_16F, bf16 = CUDA_R_16BF, f32 = CUDA_R_32F;
        constexpr auto algorithm = CUBLAS_GEMM_DEFAULT;
        GEMM(__half, float, float, 1, cublasSgemmEx, a.p, f16, lda, b.p, f16, ldb, beta, c.p, f32, ldc)
        GEMM(__nv_bfloat16, __nv_bfloat16, float, 1, cublasGemmEx, a.p, bf16, lda, b.p, bf16, ldb, beta,
             c.p, bf16, ldc, CUBLAS_COMPUTE_32F, algorithm)
        GEMM(int8_t, int, int, 1, cublasGemmEx_64, a.p, CUDA_R_8I, lda, b.p, CUDA_R_8I, ldb, beta,
             c.p, CUDA_R_32I, ldc, CUBLAS_COMPUTE_32I, algorithm)
        GEMM(__half, __half, __half, 2, cublasGemmStridedBatchedEx, a.p, f16, lda, sa, b.p, f16, ldb, sb,
          beta,
             c.p, f16, ldc, sc, 2, CUBLAS_COMPUTE_16F, algorithm)
        GEMM(float, float, float, 2, cublasGemmBatchedEx, (void**)a.pointers(sa), f32, lda,
             (void**)b.pointers(sb), f32, ldb, beta, (void**)c.pointers(sc), f32, ldc, 2,
             CUBLAS_COMPUTE_32F_FAST_TF32, algorithm)""",
    "gemv": """
        for (auto op : {N, T}) {
          Array<float> a(2 * sa), v(64), w(64); std::vector<double> wanted = w.was;
          const int rows = op ? k : m, columns = op ? m : k;
          for (int z : {0, 0, 1}) for (int i = 0; i < rows; ++i) for (int j = 0; j < columns; ++j)
            wanted[32 * z + 2 * i] += a.was[z * sa + (op ? j + i * lda : i + j * lda)] * v.was[32 * z + j];
          OK(cublasSgemv(blas, op, m, k, &one, a.p, lda, v.p, 1, &one, w.p, 2));
          OK(cublasSgemvStridedBatched(blas, op, m, k, &one, a.p, lda, sa, v.p, 1, 32, &one, w.p, 2, 32, 2));
          EXPECT(w.is(wanted));
        }""",
    "vectors": """
        Array<double> v(20), w(10), on_device(1); const double three = 3;
        std::vector<double> wanted = w.was; double dot = 0, squares = 0, magnitudes = 0, got;
        for (int i = 0; i < 10; ++i) {
          const double own = wanted[i] = 3 * (wanted[i] + 3 * v.was[18 - 2 * i]);
          dot += own * v.was[i], squares += own * own, magnitudes += fabs(own);
        }
        OK(cublasDaxpy(blas, 10, &three, v.p, -2, w.p, 1)); OK(cublasDscal(blas, 10, &three, w.p, 1));
        EXPECT(w.is(wanted));
        OK(cublasDnrm2(blas, 10, w.p, 1, &got)); EXPECT(fabs(got - sqrt(squares)) < 1e-9);
        OK(cublasDasum_64(blas, 10, w.p, 1, &got)); EXPECT(got == magnitudes);
        OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
        OK(cublasDdot(blas, 10, v.p, 1, w.p, 1, on_device.p)); EXPECT(on_device.is({dot}));
        OK(cublasDcopy(blas, 10, v.p, 1, w.p, 1)); OK(cublasDscal(blas, 10, on_device.p, w.p, 1));
        for (int i = 0; i < 10; ++i) wanted[i] = dot * v.was[i];
        EXPECT(w.is(wanted));""",
    "copies": """
        float from[12] = {1, 2, 0, 3, 4, 0, 5, 6}, to[6] = {};
        OK(cublasSetMatrixAsync(2, 3, 4, from, 3, x, 4, a)); cudaStreamSynchronize(a);
        OK(cublasGetMatrix(2, 3, 4, x, 4, to, 2)); for (int i = 0; i < 6; ++i) EXPECT(to[i] == i + 1);
        OK(cublasGetVector(3, 4, x + 1, 4, to, 2)); EXPECT(to[0] == 2 && to[1] == 2 && to[4] == 6);""",
    "settings": """
        cudaStream_t stream; cublasMath_t mode; int version; size_t bytes;
        OK(cublasSetStream(blas, a)); OK(cublasGetStream(blas, &stream)); EXPECT(stream == a);
        OK(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH)); OK(cublasGetMathMode(blas, &mode));
        OK(cublasSetWorkspace(blas, fresh, 16384)); OK(cublasGetVersion(blas, &version));
        EXPECT(mode == CUBLAS_TF32_TENSOR_OP_MATH && version == cublasLtGetVersion());

          EXPECT(std::string("CUBLAS_STATUS_NOT_SUPPORTED") == cublasGetStatusName(cublasStatus_t(15)));
        cublasLtMatrixLayoutOpaque_t own; long rows; OK(cublasLtMatrixLayoutInit(&own, CUDA_R_32F, 3, 4, 5));
        OK(cublasLtMatrixLayoutGetAttribute(&own, CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, 8, &bytes));
        EXPECT(rows == 3 && bytes == 8); OK(cublasDestroy(blas)); OK(cublasLtDestroy(lt));""",
    "graph": """
        Array<float> v(8), w(8); std::vector<double> wanted = w.was; float alpha = 2;
        cublasSetStream(blas, a), cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
        OK(cublasSaxpy(blas, 8, &alpha, v.p, 1, w.p, 1)); alpha = 0;
        cudaStreamEndCapture(a, &graph), cudaGraphInstantiate(&ready, graph); EXPECT(w.is(wanted));
        cudaGraphLaunch(ready, a), cudaGraphLaunch(ready, a), cudaStreamSynchronize(a);
        for (int i = 0; i < 8; ++i) wanted[i] += 4 * v.was[i];
        EXPECT(w.is(wanted));""",
    "lt_layouts": """
        for (int order : {0, 1}) check_gemm<float, float, float>(2,
          [=](auto ta, auto tb, auto alpha, auto& a, auto& b, auto beta, auto& c) {
            // By rows, the same bytes are the transposed matrix.
            const auto la = ta != order ? layout(k, m, lda, order, 2, sa) : layout(m, k, lda, order, 2, sa);
            const auto lb = tb ? layout(n, k, ldb, 0, 2, sb) : layout(k, n, ldb, 0, 2, sb);
            const auto lc = layout(m, n, ldc, 0, 2, sc); const auto own = matmul(1, 0, 0, 0, ta != order, tb);
            cublasLtMatmulPreference_t wishes; cublasLtMatmulHeuristicResult_t found[2]; int count;
            OK(cublasLtMatmulPreferenceCreate(&wishes));
            OK(cublasLtMatmulAlgoGetHeuristic(lt, own, la, lb, lc, lc, wishes, 2, found, &count));
            EXPECT(count);
            return cublasLtMatmul(lt, own, alpha, a.p, la, b.p, lb, beta, c.p, lc, c.p, lc, &found->algo,
              0, 0, 0);
          });""",
    "lt_epilogues": """
        Array<float> p(64), q(64), d(64), bias(8), aux(64), mask(32), sums(8);
        std::vector<double> plain(64), of_a(8), of_b(8);
        for (int i = 0; i < 64; ++i) {
          for (int l = 0; l < 8; ++l) plain[i] += p.was[i % 8 + 8 * l] * q.was[l + i / 8 * 8];
          of_a[i % 8] += p.was[i], of_b[i / 8] += q.was[i];
        }
        const auto each = [](auto value) {
          std::vector<double> all; for (int i = 0; i < 64; ++i) all.push_back(value(i)); return all; };
        const auto by_row = [](const std::vector<double>& all) {
          std::vector<double> own(8); for (int i = 0; i < 64; ++i) own[i % 8] += all[i]; return own; };
        const auto run = [&](int epilogue, float* vector, float* other = 0, int leading = 0) {
          OK(square(matmul(epilogue, vector, other, leading), p.p, q.p, d.p)); };
        for (double& own : bias.was) own += 0.5;
        fill<<<1, 64>>>(x); const float quarter = 0.25; cublasSaxpy(blas, 8, &quarter, x, 1, bias.p, 1);
        const auto biased = each([&](int i) { return plain[i] + bias.was[i % 8]; });
        run(CUBLASLT_EPILOGUE_BIAS, bias.p); EXPECT(d.is(biased));
        run(CUBLASLT_EPILOGUE_RELU_AUX_BIAS, bias.p, mask.p, 128);
        EXPECT(d.is(each([&](int i) { return fmax(biased[i], 0); })));
        run(CUBLASLT_EPILOGUE_DRELU_BGRAD, sums.p, mask.p, 128);
        const auto masked = each([&](int i) { return biased[i] > 0 ? plain[i] : 0; });
        EXPECT(d.is(masked) && sums.is(by_row(masked)));
        run(CUBLASLT_EPILOGUE_GELU_AUX_BIAS, bias.p, aux.p, 8);
        EXPECT(aux.is(biased) && d.is(each([&](int i) { return gelu(biased[i]); }), 1e-3));
        run(CUBLASLT_EPILOGUE_DGELU_BGRAD, sums.p, aux.p, 8);
        const auto sloped =
            each([&](int i) { return plain[i] * (gelu(biased[i] + 1e-5) - gelu(biased[i] - 1e-5)) / 2e-5; });
        EXPECT(d.is(sloped, 1e-2) && sums.is(by_row(sloped), 1e-2));
        run(CUBLASLT_EPILOGUE_BGRADA, sums.p); EXPECT(d.is(plain) && sums.is(of_a));
        run(CUBLASLT_EPILOGUE_BGRADB, sums.p); EXPECT(sums.is(of_b));""",
    "distributions": """
        const auto own = generator(); constexpr int count = 1 << 17;
        #define DRAWN(E, function, ...) \\
          drawn<E>(count, [&](E* p, int n) { return function(own, p, n, ##__VA_ARGS__); })
        EXPECT(has_moments(DRAWN(float, curandGenerateUniform), 0.5, sqrt(1. / 12)));
        EXPECT(has_moments(DRAWN(double, curandGenerateUniformDouble), 0.5, sqrt(1. / 12)));
        EXPECT(has_moments(DRAWN(unsigned, curandGenerate), 0x1p31, 0x1p32 * sqrt(1. / 12)));
        EXPECT(has_moments(DRAWN(float, curandGenerateNormal, 3, 2), 3, 2));
        EXPECT(has_moments(DRAWN(double, curandGenerateNormalDouble, -1, 5), -1, 5));
        const double mean = exp(1.02), deviation = mean * sqrt(exp(0.04) - 1);
        EXPECT(has_moments(DRAWN(float, curandGenerateLogNormal, 1, 0.2), mean, deviation));
        EXPECT(has_moments(DRAWN(double, curandGenerateLogNormalDouble, 1, 0.2), mean, deviation));""",
    "seeds": """
        const auto of = [](curandGenerator_t own) {
          return drawn<float>(8, [&](float* p, int n) { return curandGenerateUniform(own, p, n); }); };
        const auto first = generator(1), later = generator(1); const auto start = of(first);
        EXPECT(start == of(generator(1)) && start != of(generator(2)));
        EXPECT(start != of(generator(1, CURAND_RNG_PSEUDO_PHILOX4_32_10)));
        OK(curandSetGeneratorOffset(later, 8)); const auto next = of(first);
        EXPECT(next != start && next == of(later));
        curandGenerator_t on_host; std::vector<float> own(8);
        OK(curandCreateGeneratorHost(&on_host, CURAND_RNG_PSEUDO_XORWOW));
        curandSetPseudoRandomGeneratorSeed(on_host, 1), curandGenerateUniform(on_host, own.data(), 8);
        EXPECT(own == start); OK(curandDestroyGenerator(on_host));""",
}
