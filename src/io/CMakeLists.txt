reprise_layer(io SOURCES idx.cpp input_file.cpp USES reprise_base ZLIB::ZLIB)
