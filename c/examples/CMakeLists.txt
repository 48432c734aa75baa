cmake_minimum_required(VERSION 3.16)
project(tpo_examples C CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(tpo REQUIRED)

add_executable(twin_feed twin_feed.c)
target_link_libraries(twin_feed tpo::tpo)

# This one carries the library with it.
add_executable(board board.cpp)
target_link_libraries(board tpo::static)
