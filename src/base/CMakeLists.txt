reprise_layer(base SOURCES dtype.cpp label.cpp layout.cpp text.cpp USES fmt::fmt glog::glog)
