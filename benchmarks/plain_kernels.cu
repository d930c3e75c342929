// Times kernels such as a first course in CUDA has, and prints JSON. interpreter.py runs it in each way.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int order = 512, tile = 16;
constexpr int side = 2048, count = side * side, threads = 256;

__global__ void tiled_product(const float* a, const float* b, float* c) {
  __shared__ float of_a[tile][tile];
  __shared__ float of_b[tile][tile];
  const unsigned row = blockIdx.y * tile + threadIdx.y;
  const unsigned column = blockIdx.x * tile + threadIdx.x;
  float sum = 0;
  for (unsigned start = 0; start < order; start += tile) {
    of_a[threadIdx.y][threadIdx.x] = a[row * order + start + threadIdx.x];
    of_b[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * order + column];
    __syncthreads();
    for (int k = 0; k < tile; ++k) sum += of_a[threadIdx.y][k] * of_b[k][threadIdx.x];
    __syncthreads();
  }
  c[row * order + column] = sum;
}

__global__ void relu(const float* x, float* y) {
  const unsigned i = blockIdx.x * threads + threadIdx.x;
  y[i] = fmaxf(x[i], 0);
}

__global__ void transposition(const float* x, float* y) {
  const unsigned row = blockIdx.y * tile + threadIdx.y;
  const unsigned column = blockIdx.x * tile + threadIdx.x;
  y[column * side + row] = x[row * side + column];
}

__global__ void tree_of_sums(const float* x, float* y) {
  __shared__ float sums[threads];
  sums[threadIdx.x] = x[blockIdx.x * threads + threadIdx.x];
  for (unsigned half = threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

__global__ void atomic_sum(const float* x, float* y) {
  float sum = x[blockIdx.x * threads + threadIdx.x];
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(y, sum);
}

float input_at(int i) { return static_cast<float>(i % 3); }

/// The best of three. `expected` is the element `place` of the result.
template <class Launch>
double seconds_of(Launch launch, int place, float expected) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = input_at(i);
  double best = 1e9;
  for (int sample = 0; sample < 3; ++sample) {
    // A launch on the same addresses would be recorded, and then replayed.
    float* x = nullptr;
    float* y = nullptr;
    cudaMalloc(&x, count * sizeof(float));
    cudaMalloc(&y, count * sizeof(float));
    cudaMemcpy(x, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    cudaMemset(y, 0, count * sizeof(float));
    const auto started = std::chrono::steady_clock::now();
    launch(x, y);
    cudaDeviceSynchronize();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
    float actual = 0;
    cudaMemcpy(&actual, y + place, sizeof(float), cudaMemcpyDeviceToHost);
    if (actual != expected) std::abort();
    cudaFree(x);
    cudaFree(y);
  }
  return best;
}

template <class Term>
float sum_of(int terms, Term term) {
  float sum = 0;
  for (int i = 0; i < terms; ++i) sum += term(i);
  return sum;
}

}  // namespace

int main() {
  const dim3 square(tile, tile);
  const dim3 of_product(order / tile, order / tile);
  const dim3 of_side(side / tile, side / tile);
  constexpr int blocks = count / threads;
  std::printf(R"({"tiled_product": %g, )",
              seconds_of([&](float* x, float* y) { tiled_product<<<of_product, square>>>(x, x, y); }, 0,
                         sum_of(order, [](int k) { return input_at(k) * input_at(k * order); })));
  std::printf(R"("relu": %g, )",
              seconds_of([](float* x, float* y) { relu<<<blocks, threads>>>(x, y); }, 2, 2));
  std::printf(
      R"("transposition": %g, )",
      seconds_of([&](float* x, float* y) { transposition<<<of_side, square>>>(x, y); }, 1, input_at(side)));
  std::printf(R"("tree_of_sums": %g, )",
              seconds_of([](float* x, float* y) { tree_of_sums<<<blocks, threads>>>(x, y); }, 0,
                         sum_of(threads, input_at)));
  std::printf("\"atomic_sum\": %g}\n",
              seconds_of([](float* x, float* y) { atomic_sum<<<blocks, threads>>>(x, y); }, 0,
                         sum_of(count, input_at)));
}
