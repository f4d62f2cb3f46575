// Answers the calls that arrays.rs lists.
#include <nearwire.hpp>

using namespace nearwire;

struct Position {
    float x, y;
};
NEARWIRE_TYPE(Position, "Position", x, y);

struct Sample {
    bool is_valid;
    std::int64_t count;
    Position position;
    std::uint16_t colour[3];
};
NEARWIRE_TYPE(Sample, "lab.Sample", is_valid, count, position, colour);

static Sample shifted(Sample sample, Position by) {
    sample.position = {sample.position.x + by.x, sample.position.y + by.y};
    ++sample.count;
    return sample;
}

static Blob transpose(const Pool &pool, const Array<float> &matrix) {
    const std::size_t rows = matrix.shape()[0], columns = matrix.shape()[1];
    ArrayMut<float> transposed = pool.array<float>({columns, rows});
    for (std::size_t index = 0; index < matrix.size(); ++index) {
        transposed[index % columns * rows + index / columns] = matrix[index];
    }
    return transposed.freeze();
}

static Blob shift(const Pool &pool, const Array<Sample> &samples, Position by) {
    ArrayMut<Sample> moved = pool.array<Sample>(samples.shape());
    std::transform(samples.begin(), samples.end(), moved.begin(),
                   [&](const Sample &sample) { return shifted(sample, by); });
    return moved.freeze();
}

static Blob copy(const Pool &pool, const Array<> &array) {
    ArrayMut<char> copy = pool.array<char>(array.shape(), array.dtype());
    array.bytes().copy(copy.data(), copy.size());
    return copy.freeze();
}

int main() {
    Worker worker("peer");
    const Pool pool = worker.pool();
    while (true) {
        const Message call = worker.recv();
        const BlobView blob = call.blob(0);
        try {
            Envelope reply("");
            if (call.action() == "transpose") {
                worker.reply(call.caller(), reply.blob(transpose(pool, blob.array<float>())));
            } else if (call.action() == "shift") {
                const auto &first = call.as<Sample>();
                reply.blob(shift(pool, blob.array<Sample>(), first.position));
                worker.reply(call.caller(), reply, shifted(first, first.position));
            } else {
                worker.reply(call.caller(), reply.blob(copy(pool, blob.array())));
            }
        } catch (const Error &error) {
            worker.refuse(call.caller(), error.what());
        }
    }
}
