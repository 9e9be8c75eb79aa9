// Two of the workloads on cuRAND's device API, as a CUDA programmer would write them.
#include <curand_kernel.h>

__device__ float payoff_of(float z) { return fmaxf(expf(0.2f * z) - 1.0f, 0.0f); }

// Adds the mean of `4 * rounds` payoffs a thread to `out[0]`.
extern "C" __global__ void payoff(float* out, int rounds) {
  curandStatePhilox4_32_10_t state;
  curand_init(0, blockIdx.x * blockDim.x + threadIdx.x, 0, &state);
  float sum = 0;
  for (int i = 0; i < rounds; ++i) {
    float4 z = curand_normal4(&state);
    sum += payoff_of(z.x) + payoff_of(z.y) + payoff_of(z.z) + payoff_of(z.w);
  }
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(out, sum / (4.0f * rounds * gridDim.x * blockDim.x));
}

// Takes four paths a thread through `rounds` steps, in place.
extern "C" __global__ void paths(float4* out, int rounds) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  curandStatePhilox4_32_10_t state;
  curand_init(0, thread, 0, &state);
  float4 s = out[thread];
  for (int i = 0; i < rounds; ++i) {
    float4 z = curand_normal4(&state);
    s.x *= expf(0.001f + 0.02f * z.x);
    s.y *= expf(0.001f + 0.02f * z.y);
    s.z *= expf(0.001f + 0.02f * z.z);
    s.w *= expf(0.001f + 0.02f * z.w);
  }
  out[thread] = s;
}
