#include "ops/codegen/jit.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/check.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/relaxed_capture.h"
#include "base/log.h"
#include "device/device_state.h"
#include "ops/codegen/ahead.h"
#include "ops/codegen/compiler.h"
#include "ops/codegen/disk_cache.h"
#include "ops/kernel/cache.h"

namespace reprise::ops {
namespace {

// No kernel is ever dropped: it may be running, and new shapes and numbers make few new sources.
constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();

struct Image {
  std::string bytes;
};

std::shared_ptr<const Image> image_of(const Device& device, const std::string& source) {
  return Cache<std::string, Image>::of(device).get(source, kAll, [&] {
    const DeviceProperties& gpu = device.properties();
    const int architecture = gpu.compute_major * 10 + gpu.compute_minor;
    const DiskCache disk(device.impl().cache_folder());
    const std::string key = compilation_key(source, architecture);
    if (std::optional<std::string> stored = disk.find(key)) return Image{*std::move(stored)};
    VLOG(kLogAlgorithms) << "compiling a kernel:\n" << source;
    Image image{compile_kernel(source, architecture)};
    disk.store(key, image.bytes);
    return image;
  });
}

}  // namespace

struct CompiledKernel::Library {
  std::shared_ptr<const Image> image;  ///< A library that is loaded lazily may read it later.
  cuda::Owned<cudaLibrary_t, cudaLibraryUnload> native;
};

CompiledKernel::CompiledKernel(const Device& device, const std::string& source, const char* name)
    : library_(Cache<std::string, Library>::of(device).get(source, kAll, [&] {
        Library loaded{.image = image_of(device, source)};
        const cuda::RelaxedCapture relaxed;
        cudaLibrary_t native = nullptr;
        cuda::check(cudaLibraryLoadData(&native, loaded.image->bytes.data(), nullptr, nullptr, 0,
                                        nullptr, nullptr, 0),
                    "cudaLibraryLoadData");
        loaded.native.reset(native);
        return loaded;
      })) {
  using Key = std::pair<const Library*, std::string>;
  kernel_ = *Cache<Key, cudaKernel_t>::of(device).get({library_.get(), name}, kAll, [&] {
    const cuda::RelaxedCapture relaxed;
    cudaKernel_t kernel = nullptr;
    cuda::check(cudaLibraryGetKernel(&kernel, library_->native.get(), name),
                "cudaLibraryGetKernel");
    // This puts the code on the GPU now, and not in the first launch, which may be captured.
    cudaFuncAttributes attributes{};
    cuda::check(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
    return kernel;
  });
}

void CompiledKernel::allow_shared_bytes(std::size_t bytes) const {
  const cuda::RelaxedCapture relaxed;
  cuda::check(cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   static_cast<int>(bytes)),
              "cudaFuncSetAttribute");
}

void CompiledKernel::launch(const runtime::Launch& launch, dim3 blocks, const BlockShape& shape,
                            std::span<void*> arguments) const {
  const Configuration configuration(launch, kernel_, blocks, shape);
  cuda::check(cudaLaunchKernelExC(configuration.native(), kernel_, arguments.data()),
              "cudaLaunchKernelExC");
}

void compile_ahead(const graph::Graph& graph, const runtime::Rewriting& rewriting) {
  const Device& device = rewriting.device();
  if (device.id().kind != DeviceKind::cuda) return;
  std::set<std::string> distinct;
  for (const graph::Node& node : graph.nodes) {
    for (std::string& source : runtime::op_of(node).sources(device, rewriting.signature_of(node))) {
      distinct.insert(std::move(source));
    }
  }
  const std::vector sources(distinct.begin(), distinct.end());
  std::atomic<std::size_t> next = 0;
  const auto compile_some = [&] {
    for (std::size_t index = next++; index < sources.size(); index = next++) {
      (void)image_of(device, sources[index]);
    }
  };
  // A failure is left to `prepare`, which meets it again and can name the node.
  std::vector<std::future<void>> workers;
  while (workers.size() <
         std::min<std::size_t>(sources.size(), std::thread::hardware_concurrency())) {
    workers.push_back(std::async(compile_some));
  }
}

}  // namespace reprise::ops
