# shellcheck shell=bash disable=SC2034
# Everything that the scripts fetch. Packages come from conda-forge. After a change here, the next
# run of any script installs them again.

# In .deps/env. The last three are the run-time libraries that the others were built against.
build_pins=(
  cli11=2.7.2
  cmake=4.4.4
  dlpack=1.3
  fmt=12.2.0
  gflags=2.3.1
  glog=0.7.1
  gtest=1.18.0
  ninja=1.13.2
  nlohmann_json=3.12.0
  'onednn=3.13.4=omp*'
  patchelf=0.19.2
  zlib=1.3.2
  libgcc=16.2.0
  libgomp=16.2.0
  libstdcxx=16.2.0
)

# In .deps/cudnn, on a machine that has the CUDA Toolkit and no cuDNN 9. These builds are CUDA 13's.
cudnn_pins=(
  libcudnn=9.20.0.48=ha4b6413_0
  libcudnn-dev=9.20.0.48=h7bcfba5_0
)

# In .deps/mpi, on a machine that has no MPI. This build of libxml2 spares 40 MB of ICU.
mpi_pins=(
  libxml2-16=2.15.4=hbdfff7e_1
  mpich=5.0.2
)

# In .deps/pip, to fetch the next two from PyPI. Each of those is a line of a requirements file.
pip_pins=(python=3.11 pip)

# In .deps/cudnn-frontend, on a machine that has the CUDA Toolkit. Only PyPI has these headers.
cudnn_frontend_pin=nvidia-cudnn-frontend==1.18.0

# In .deps/bokeh, for its BokehJS, which the report page holds and draws its plots with.
bokeh_pin='bokeh==3.9.2 --hash=sha256:448e07d5ee78231f5bdece3be020024bb98696c0d6b127e0e2df0b8ba8fa9765'

# In .deps/ccache, for scripts/compile-cached.
ccache_pins=(ccache=4.14)

# In .deps/lint. clang-tidy takes stddef.h and the like from clang-22, and omp.h from llvm-openmp.
lint_pins=(
  biome=2.4.10
  clang-22=22.1.0
  clang-format=22.1.0
  clang-tools=22.1.0
  llvm-openmp=22.1.8
  mypy=2.3.0
  numpy=2.4.6
  python=3.11
  ruff=0.16.9
  shellcheck=0.11.0
)

# In .deps/clang, for the sanitizers and libFuzzer, which are in compiler-rt. llvm-symbolizer names
# their frames.
clang_pins=(
  clang-22=22.1.0
  compiler-rt22=22.1.0
  lld=22.1.0
  llvm-openmp=22.1.8
  llvm-tools=22.1.0
)

# In .deps/nanobind, for clang-tidy to read the Python bindings.
nanobind_pin=nanobind==3.1.0

# In .deps/browser, to test the report page. Firefox's package leaves it to the system to have GTK and
# ALSA, which it needs even with no window.
browser_pins=(
  alsa-lib=1.2.16.1
  firefox=157.0
  geckodriver=0.37.1
  gtk3=3.24.52
  pytest=9.1.1
  python=3.11
  selenium=4.51.0
)

# In .deps/python and .deps/python-current, to test the Python package. They differ in their PyTorch.
# The lists of packages come from PyPI.
python_pins=(pip python=3.12 uv=0.12.21)
python_packages=(
  accelerate==1.16.0
  jax==0.12.2
  lightning==2.6.6
  "$nanobind_pin"
  numpy==2.5.5
  peft==0.22.0
  pytest==9.2.0
  timm==1.0.32
  transformers==5.27.1
)
oldest_torch_packages=(torch==2.11.0 torchvision==0.26.0)
current_torch_packages=(torch==2.16.0 torchvision==0.29.2)
python_gpu_packages=(cupy-cuda13x==14.2.0 'jax[cuda13]')

# In .deps/data/fashion-mnist. The SHA-256 sums are of the unpacked bytes, because Debian compresses
# the files anew.
declare -A fashion_mnist_sums=(
  ["train-images-idx3-ubyte.gz"]=c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
  ["train-labels-idx1-ubyte.gz"]=bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
  ["t10k-images-idx3-ubyte.gz"]=5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
  ["t10k-labels-idx1-ubyte.gz"]=0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
)
