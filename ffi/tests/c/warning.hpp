#pragma once

#include <filesystem>
#include <nearwire.hpp>

// Has the library warn on this thread, of a subscription whose file is damaged.
inline void provoke_a_warning() {
    namespace fs = std::filesystem;
    nearwire::Worker worker = nearwire::Worker::unnamed();
    worker.subscribe("damaged");
    for (const auto &entry : fs::recursive_directory_iterator(getenv("NEARWIRE_DIR"))) {
        if (entry.path().parent_path().filename().string().rfind("board.", 0) == 0) {
            fs::resize_file(entry, 1);
        }
    }
    worker.publisher("damaged");
}
