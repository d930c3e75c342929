// Times a float32 product of 512^3 with tiles in shared memory, as the first CUDA course has it. Prints JSON.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace {

constexpr int size = 512;
constexpr int tile = 16;

__global__ void multiply(const float* a, const float* b, float* c) {
  __shared__ float of_a[tile][tile];
  __shared__ float of_b[tile][tile];
  const unsigned row = blockIdx.y * tile + threadIdx.y;
  const unsigned column = blockIdx.x * tile + threadIdx.x;
  float sum = 0;
  for (unsigned start = 0; start < size; start += tile) {
    of_a[threadIdx.y][threadIdx.x] = a[row * size + start + threadIdx.x];
    of_b[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * size + column];
    __syncthreads();
    for (int k = 0; k < tile; ++k) sum += of_a[threadIdx.y][k] * of_b[k][threadIdx.x];
    __syncthreads();
  }
  c[row * size + column] = sum;
}

}  // namespace

int main() {
  constexpr std::size_t count = std::size_t{size} * size;
  std::vector<float> values(count);
  double best = 1e9;
  for (int sample = 1; sample <= 3; ++sample) {
    // A launch on the same addresses would be recorded, and then replayed.
    float* all = nullptr;
    cudaMalloc(&all, 2 * count * sizeof(float));
    float* result = nullptr;
    cudaMalloc(&result, count * sizeof(float));
    for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 7);
    cudaMemcpy(all, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    cudaMemcpy(all + count, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    const auto started = std::chrono::steady_clock::now();
    multiply<<<dim3(size / tile, size / tile), dim3(tile, tile)>>>(all, all + count, result);
    cudaDeviceSynchronize();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
    float expected = 0;
    for (std::size_t k = 0; k < size; ++k) expected += values[count - size + k] * values[k * size + size - 1];
    float actual = 0;
    cudaMemcpy(&actual, result + count - 1, sizeof(float), cudaMemcpyDeviceToHost);
    if (actual != expected) return 1;
  }
  std::printf("{\"tiled_product\": %g}\n", best);
}
