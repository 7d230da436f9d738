reprise_test(profile SOURCES ../runtime/counted_new.cpp blend_test.cpp clocks_test.cpp
                             profiler_test.cpp report_test.cpp
             USES reprise_profile reprise_io reprise_nn nlohmann_json::nlohmann_json
             CUDA_SOURCES busy_cuda.cpp nvtx_cuda_test.cpp)
