reprise_layer(nn SOURCES layers.cpp module.cpp USES reprise_ops)
