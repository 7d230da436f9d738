reprise_layer(io
  SOURCES checkpoint.cpp idx.cpp input_file.cpp input_queue.cpp readback.cpp safetensors.cpp
          transfer.cpp
  USES reprise_ops nlohmann_json::nlohmann_json ZLIB::ZLIB)
