// Runs the same functions on the card and on the host, and prints how many results differ.
#include <hip/hip_runtime.h>

// This one needs the runtime's header first.
#include <hip/hip_cooperative_groups.h>

#include <cmath>
#include <cstdio>

#define BOTH __host__ __device__
#define CALLED __attribute__((noinline)) BOTH

constexpr int kGroups = 3, kGroupSize = 96, kItems = kGroups * kGroupSize;

CALLED int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }
BOTH double Recursion(int i) { return Fibonacci(i % 9); }

CALLED int Twice(int n) { return 2 * n; }
CALLED int Square(int n) { return n * n; }
BOTH double Pointers(int i) {
  int (*volatile chosen)(int) = i % 3 ? Twice : Square;
  return chosen(i);
}

CALLED int Unaligned(const char* bytes) {
  int value;
  __builtin_memcpy(&value, bytes, sizeof value);
  return value;
}
BOTH double PrivateArray(int i) {
  const int size = 8 + i % 23;
  char bytes[32];
  for (int n = 0; n < size; ++n) bytes[n] = i + n;
  return Unaligned(bytes + i % 4);
}

BOTH double IndexedRegisters(int i) {
  float __attribute__((ext_vector_type(32))) values = i;
  for (int n = 0; n < i % 40; ++n) values[n * 7 % 32] += n;
  return values[i % 32];
}

BOTH double LongDivision(int i) { return (0x7654321fedcba987 + i) / (-977LL * i - 3) % 1000003; }
BOTH double Doubles(int i) { return sin(1e20 * i) + log(i + 0.5) / sqrt(i + 2.0) + pow(1.01, i); }
BOTH double Floats(int i) { return tanhf(i / 99.f) + expf(i / 77.f) + erff(i / 50.f) + cosf(i); }

template <double (*F)(int)>
__global__ void Each(double* results) {
  const int i = blockIdx.x * kGroupSize + threadIdx.x;
  results[i] = F(i);
}

__global__ void Reverse(double* results) {
  const int i = blockIdx.x * kGroupSize + threadIdx.x;
  results[i] = i;
  cooperative_groups::this_grid().sync();
  const double other = results[kItems - 1 - i];
  cooperative_groups::this_grid().sync();
  results[i] = other;
}

void Report(const char* name, const double* results, double (*expected)(int), double tolerance) {
  const bool ran = hipDeviceSynchronize() == hipSuccess;
  int wrong = 0;
  for (int i = 0; i < kItems; ++i) {
    wrong += !ran || !(std::abs(results[i] - expected(i)) <= tolerance * std::abs(expected(i)));
  }
  std::printf("%s: %d\n", name, wrong);
}

#define COMPARE(F, tolerance)                \
  Each<F><<<kGroups, kGroupSize>>>(results); \
  Report(#F, results, F, tolerance)

int main() {
  double* results;
  if (hipHostMalloc(&results, kItems * sizeof(double)) != hipSuccess) return 1;
  COMPARE(Recursion, 0);
  COMPARE(Pointers, 0);
  COMPARE(PrivateArray, 0);
  COMPARE(IndexedRegisters, 0);
  COMPARE(LongDivision, 0);
  COMPARE(Doubles, 1e-13);
  COMPARE(Floats, 1e-6);
  void* arguments[] = {&results};
  if (hipLaunchCooperativeKernel(Reverse, kGroups, kGroupSize, arguments, 0, 0)) return 1;
  Report("GridSync", results, [](int i) { return kItems - 1.0 - i; }, 0);
}
