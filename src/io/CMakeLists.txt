reprise_layer(io
  SOURCES checkpoint.cpp checkpoint_files.cpp element_reader.cpp idx.cpp input_file.cpp input_queue.cpp
          readback.cpp safetensors.cpp sharded_state.cpp state_names.cpp transfer.cpp
  USES reprise_ops nlohmann_json::nlohmann_json ZLIB::ZLIB)
