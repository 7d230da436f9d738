reprise_family(SOURCES adamw.cpp checks.cpp freezing.cpp gradient_processor.cpp ledger.cpp norm.cpp optimizer.cpp
                       rates.cpp replicas.cpp saved_state.cpp schedules.cpp sgd.cpp
               CUDA_SOURCES fault_relay_cuda.cu norm_cuda.cu)
