#include "reprise/cuda.h"

#include <vector_functions.h>

#include <random>

// Compiles cuRAND's own Philox for the host.
#define QUALIFIERS static inline
#include <curand_philox4x32_x.h>

#include "random/philox.h"
#include "reprise/random.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using CudaClosures = OnGpu;

constexpr float kOne = 1;
constexpr float kZero = 0;

// `x` × `x`, for a 2 × 2 matrix.
Tensor square_by_cublas(const Tensor& x) {
  Tensor y = x.device().empty({2, 2});
  x.device().exec("sgemm", {.reads = {x}, .writes = {y}, .capturable = true}, [x, y](Context& c) {
    cudaStream_t bound = nullptr;
    ASSERT_EQ(cublasGetStream(cuda::cublas(c), &bound), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(bound, cuda::stream(c));
    EXPECT_EQ(cublasSgemm(cuda::cublas(c), CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &kOne, c.read(x), 2,
                          c.read(x), 2, &kZero, c.write(y), 2),
              CUBLAS_STATUS_SUCCESS);
  });
  return y;
}

Tensor square_by_cublas_lt(const Tensor& x) {
  Tensor y = x.device().empty({2, 2});
  x.device().exec("lt", {.reads = {x}, .writes = {y}, .capturable = true}, [x, y](Context& c) {
    cublasLtMatmulDescOpaque_t product{};
    cublasLtMatrixLayoutOpaque_t layout{};
    ASSERT_EQ(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              CUBLAS_STATUS_SUCCESS);
    ASSERT_EQ(cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, 2, 2, 2), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(cublasLtMatmul(cuda::cublas_lt(c), &product, &kOne, c.read(x), &layout, c.read(x),
                             &layout, &kZero, c.write(y), &layout, c.write(y), &layout, nullptr,
                             nullptr, 0, cuda::stream(c)),
              CUBLAS_STATUS_SUCCESS);
  });
  return y;
}

Tensor draw_by_curand(const Device& device, bool capturable = false) {
  Tensor x = device.empty({4});
  device.exec("curand", {.writes = {x}, .capturable = capturable}, [x](Context& context) {
    EXPECT_EQ(curandGenerateUniform(cuda::curand(context), context.write(x), 4),
              CURAND_STATUS_SUCCESS);
  });
  return x;
}

TEST_F(CudaClosures, LibraryHandlesAreMadeDuringACaptureAndTheirWorkIsReplayed) {
  const Device device = Device::open("cuda");
  int cudnn_calls = 0;
  const auto body = [&](const Tensor& x) {
    device.exec("cudnn", {.capturable = true}, [&](Context& context) {
      ++cudnn_calls;
      cudaStream_t bound = nullptr;
      ASSERT_EQ(cudnnGetStream(cuda::cudnn(context), &bound), CUDNN_STATUS_SUCCESS);
      EXPECT_EQ(bound, cuda::stream(context));
    });
    return square_by_cublas_lt(square_by_cublas(x));
  };
  Program step = device.record(body);
  const Tensor x = ramp(device, {2, 2});
  EXPECT_EQ(step(x).to_vector(), (Floats{22, 39, 78, 139}));
  x.upload(Floats{1, 1, 0, 1});
  EXPECT_EQ(step(x).to_vector(), (Floats{1, 4, 0, 1}));
  EXPECT_EQ(cudnn_calls, 1);
  EXPECT_EQ(body(x).to_vector(), (Floats{1, 4, 0, 1}));
}

TEST_F(CudaClosures, CurandObeysTheSeedEagerlyAndInReplay) {
  const Device& device = shared_device("cuda");
  device.seed(5);
  const Floats first = draw_by_curand(device).to_vector();
  const Floats second = draw_by_curand(device).to_vector();
  EXPECT_NE(first, second);
  Program step = device.record([&] { return draw_by_curand(device); });
  device.seed(5);
  EXPECT_EQ(step().to_vector(), first);
  EXPECT_EQ(step().to_vector(), second);
  device.seed(6);
  EXPECT_NE(step().to_vector(), first);
}

TEST_F(CudaClosures, CurandIsRefusedInACapturableClosure) {
  const Device& device = shared_device("cuda");
  const auto body = [&] { return draw_by_curand(device, true); };
  const auto refused = fails_with<InvalidState>("\"curand\"", "capturable", "fill_uniform");
  EXPECT_THAT(body, refused);
  EXPECT_THAT([&] { device.record(body)(); }, refused);
}

TEST_F(CudaClosures, AWaitDuringCaptureIsNamedAndTheDeviceStaysUsable) {
  const Device& device = shared_device("cuda");
  const Tensor x = row(device, {1, 2});
  const std::vector<Closure> waits{
      [](Context& context) { (void)cudaStreamSynchronize(cuda::stream(context)); },
      [](Context& context) { context.stream().wait(); }};
  for (const Closure& wait : waits) {
    Program broken = device.record([&] {
      exec_copy("before", x, device.zeros({2}));
      device.exec("impatient", {.capturable = true}, wait);
    });
    EXPECT_THAT([&] { broken(); }, fails_with<Error>("\"impatient\"", "captur"));
    EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
    EXPECT_EQ(device.record([](const Tensor& y) { return y; })(x).to_vector(), (Floats{1, 2}));
  }
}

TEST_F(CudaClosures, AFailedCallInsideOneIsReportedUnderItsName) {
  const Device& device = shared_device("cuda");
  const Closure careless = [](Context&) { (void)cudaSetDevice(-1); };
  EXPECT_THAT([&] { device.exec("careless", {}, careless); },
              fails_with<BackendError>("\"careless\""));
  EXPECT_EQ(row(device, {1}).item(), 1);
}

TEST_F(CudaClosures, AllWorkIsOrderedOnALentStreamAndOnTheLegacyOne) {
  const Stream hosts = shared_device("cuda").make_stream();
  for (cudaStream_t lent : {cuda::stream(hosts), cudaStream_t{}, cudaStreamLegacy}) {
    const Device device = Device::open("cuda", {.compute_stream = cuda::lend(lent)});
    Program step = device.record([&](const Tensor& x) {
      const Tensor between = device.empty({2});
      Tensor y = device.empty({2});
      exec_copy("in", between, x);
      device.exec("look", {}, [&](Context& context) { EXPECT_EQ(cuda::stream(context), lent); });
      exec_copy("out", y, between);
      fill_bernoulli(y.view(Layout::dense({1}), 4), 1);
      return y;
    });
    const Tensor x = device.empty({2});
    for (const float value : {3.F, 4.F}) {
      Floats host{value, value};
      ASSERT_EQ(cudaMemcpyAsync(x.data(), host.data(), 8, cudaMemcpyDefault, lent), cudaSuccess);
      const Tensor y = step(x);
      ASSERT_EQ(cudaMemcpyAsync(host.data(), y.data(), 8, cudaMemcpyDefault, lent), cudaSuccess);
      ASSERT_EQ(cudaStreamSynchronize(lent), cudaSuccess);
      EXPECT_EQ(host, (Floats{value, 1}));
    }
  }
}

TEST(CpuClosures, HaveNoCudaStream) {
  const Closure closure = [](Context& context) { (void)cuda::stream(context); };
  EXPECT_THAT([&] { shared_device("cpu").exec("lost", {}, closure); },
              fails_with<InvalidArgument>("\"lost\"", "CPU"));
}

TEST(Philox, EqualsThatOfCurand) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const auto word = [&] { return static_cast<unsigned>(random()); };
  const auto join = [](unsigned low, unsigned high) { return (std::uint64_t{high} << 32U) | low; };
  for (int turn = 0; turn < 1000; ++turn) {
    const uint4 counter{word(), word(), word(), word()};
    const uint2 key{word(), word()};
    const uint4 expected = curand_Philox4x32_10(counter, key);
    const random::RandomBits found = random::random_bits(
        join(key.x, key.y), join(counter.z, counter.w), join(counter.x, counter.y));
    ASSERT_THAT(found.word, testing::ElementsAre(expected.x, expected.y, expected.z, expected.w));
  }
}

}  // namespace
}  // namespace reprise::test
