// Answers the calls that arrays.rs lists.
#include "../c/check.h"

struct position {
    float x, y;
};
NW_DESCRIBE(describe_position, "Position", struct position, NW_FIELD(x), NW_FIELD(y));

struct sample {
    bool is_valid;
    int64_t count;
    struct position position;
    uint16_t colour[3];
};
NW_DESCRIBE(describe_sample, "lab.Sample", struct sample, NW_FIELD(is_valid), NW_FIELD(count),
            NW_STRUCT(position, describe_position), NW_ARRAY(colour));

static nw_worker *worker;
static nw_pool *pool;
static nw_payload_type *sample_type;

static struct sample shifted(struct sample sample, struct position by) {
    sample.position.x += by.x;
    sample.position.y += by.y;
    sample.count++;
    return sample;
}

static nw_array_mut *transpose(const nw_array *matrix) {
    const size_t rows = matrix->shape[0], columns = matrix->shape[1], shape[] = {columns, rows};
    const float *values = matrix->elements;
    nw_array_mut *draft;
    void *transposed;
    OK(nw_pool_array(pool, nw_numbers(NW_NUMBER_FLOAT32), shape, 2, &draft, &transposed, NULL));
    for (size_t index = 0; index < matrix->element_count; index++) {
        ((float *)transposed)[index % columns * rows + index / columns] = values[index];
    }
    return draft;
}

static nw_array_mut *shift(const nw_array *array, struct position by) {
    const struct sample *samples = array->elements;
    nw_array_mut *draft;
    void *moved;
    OK(nw_pool_array(pool, nw_structs(sample_type), array->shape, array->dimensions, &draft, &moved,
                     NULL));
    for (size_t index = 0; index < array->element_count; index++) {
        ((struct sample *)moved)[index] = shifted(samples[index], by);
    }
    return draft;
}

static nw_array_mut *copy(const nw_array *array) {
    const char *dtype;
    nw_array_mut *draft;
    void *bytes;
    size_t size;
    OK(nw_array_dtype(array, &dtype));
    OK(nw_pool_array(pool, nw_dtype(dtype), array->shape, array->dimensions, &draft, &bytes,
                     &size));
    memcpy(bytes, array->elements, size);
    return draft;
}

// `sample` may be null.
static void reply(const nw_message *call, nw_array_mut *draft, const struct sample *sample) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_blob *blob;
    OK(nw_array_mut_freeze(draft, &blob));
    const nw_blob *const blobs[] = {blob};
    options.blobs = blobs;
    options.blob_count = 1;
    options.payload_type = sample ? sample_type : NULL;
    OK(nw_reply(worker, call->caller, "", sample, sample ? sizeof *sample : 0, &options));
    OK(nw_blob_free(blob));
}

// Gives false if the call carries another type.
static bool answer(const nw_message *call) {
    const nw_blob *blob;
    const nw_array *array;
    OK(nw_message_blob(call, 0, &blob));
    if (strcmp(call->action, "transpose") == 0) {
        if (nw_blob_array(blob, nw_numbers(NW_NUMBER_FLOAT32), &array) != NW_OK) {
            return false;
        }
        reply(call, transpose(array), NULL);
    } else if (strcmp(call->action, "shift") == 0) {
        if (nw_message_check(call, sample_type) != NW_OK ||
            nw_blob_array(blob, nw_structs(sample_type), &array) != NW_OK) {
            return false;
        }
        const struct sample *first = call->payload;
        const struct sample moved = shifted(*first, first->position);
        reply(call, shift(array, first->position), &moved);
    } else {
        if (nw_blob_array(blob, nw_any_elements(), &array) != NW_OK) {
            return false;
        }
        reply(call, copy(array), NULL);
    }
    OK(nw_array_free(array));
    return true;
}

int main(void) {
    OK(nw_payload_type_with_fields(describe_sample(), &sample_type));
    OK(nw_worker_open("peer", NULL, &worker));
    OK(nw_pool_open(worker, NULL, &pool));
    for (;;) {
        const nw_message *call;
        OK(nw_recv(worker, NW_FOREVER, &call));
        if (!answer(call)) {
            OK(nw_refuse(worker, call->caller, nw_last_error()));
        }
        OK(nw_message_release(call));
    }
}
