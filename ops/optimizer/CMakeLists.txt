reprise_family(SOURCES adamw.cpp checks.cpp gate.cpp ledger.cpp norm.cpp optimizer.cpp replicas.cpp
                       schedules.cpp sgd.cpp
               CUDA_SOURCES norm_cuda.cu)
