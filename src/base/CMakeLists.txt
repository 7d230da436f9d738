reprise_layer(base SOURCES autocast.cpp dtype.cpp file.cpp label.cpp layout.cpp text.cpp
              USES glog::glog)
