// A CUDA program that knows nothing of conformance. Without the barrier, conformance-emulate reports a race.
#include <cstdio>

constexpr int count = 256;

__global__ void reverse(int* values) {
  __shared__ int staged[count];
  staged[threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncthreads();
  values[threadIdx.x] = staged[count - 1 - threadIdx.x];
}

int main() {
  int* values = nullptr;
  int first = 0;
  cudaMalloc(&values, count * sizeof(int));
  reverse<<<1, count>>>(values);
  cudaMemcpy(&first, values, sizeof(int), cudaMemcpyDeviceToHost);
  cudaFree(values);
  std::puts(first == count - 1 ? "reversed" : "wrong");
  return first == count - 1 ? 0 : 1;
}
