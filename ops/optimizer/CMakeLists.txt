reprise_family(SOURCES adamw.cpp checks.cpp custom.cpp freezing.cpp gradient_processor.cpp ledger.cpp norm.cpp
                       optimizer.cpp partition.cpp rates.cpp replicas.cpp saved_state.cpp schedules.cpp sgd.cpp
                       shards.cpp
               CUDA_SOURCES fault_relay_cuda.cu norm_cuda.cu)
