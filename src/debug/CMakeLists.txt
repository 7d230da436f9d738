reprise_layer(debug
  SOURCES checks.cpp finite_check.cpp
  USES reprise_tensor)
