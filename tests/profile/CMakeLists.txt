reprise_test(profile SOURCES profiler_test.cpp report_test.cpp
             USES reprise_profile reprise_nn nlohmann_json::nlohmann_json
             CUDA_SOURCES busy_cuda.cpp)
