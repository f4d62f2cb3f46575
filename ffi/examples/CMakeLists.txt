cmake_minimum_required(VERSION 3.16)
project(nearwire_examples C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(LIBRARY nearwire::nearwire CACHE STRING "Or nearwire::static")

find_package(nearwire 0.1 REQUIRED)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE ${LIBRARY})

add_executable(book book.cpp)
target_link_libraries(book PRIVATE ${LIBRARY})
