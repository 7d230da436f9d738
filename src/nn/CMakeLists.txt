reprise_layer(nn SOURCES layers.cpp USES reprise_ops)
