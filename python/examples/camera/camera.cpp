// Publishes 1080p frames to the group "camera", for pipeline.py. Each frame's flag is its number.
#include <iostream>
#include <nearwire.hpp>

using namespace std::chrono_literals;

static void film(int frame_count) {
    nearwire::Worker worker("camera");
    const nearwire::Pool pool = worker.pool();
    nearwire::Publisher frames = worker.publisher("camera");
    frames.wait_for_subscribers(4, 60s); // Three detectors and a viewer.
    for (int number = 0; number < frame_count; ++number) {
        auto frame = pool.array<std::uint8_t>({1080, 1920, 3});
        std::fill(frame.begin(), frame.end(), static_cast<std::uint8_t>(number));
        frames.publish(nearwire::Envelope("frame").flag(number).blob(frame.freeze()));
    }
    // Only a publisher that is still open can give a dead detector's frame to another.
    frames.close(60s);
}

int main(int count, char **arguments) {
    try {
        film(count > 1 ? std::stoi(arguments[1]) : 100);
    } catch (const std::exception &error) {
        std::cerr << "camera: " << error.what() << '\n';
        return 1;
    }
}
