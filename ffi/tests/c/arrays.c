// Arrays, from C.
#include "check.h"

struct point {
    float x, y;
    uint8_t colour[3];
};
NW_DESCRIBE(describe_point, "Point", struct point, NW_FIELD(x), NW_FIELD(y), NW_ARRAY(colour));

struct swapped {
    float y, x;
    uint8_t colour[3];
};
NW_DESCRIBE(describe_swapped, "Point", struct swapped, NW_FIELD(y), NW_FIELD(x), NW_ARRAY(colour));

static const size_t shape[] = {2, 3};
static nw_worker *worker;
static nw_pool *pool;
static nw_array_mut *draft;
static void *elements;
static nw_blob *blob;
static const nw_array *array;

static bool has_dtype(const char *wanted) {
    const char *dtype;
    OK(nw_array_dtype(array, &dtype));
    return strcmp(dtype, wanted) == 0;
}

static void an_array_outlives_its_message_and_refuses_another_type(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    const nw_message *message;
    const nw_blob *received;
    bool is_array;
    OK(nw_pool_array(pool, nw_numbers(NW_NUMBER_INT16), shape, 2, &draft, &elements, NULL));
    ((int16_t *)elements)[5] = -7;
    OK(nw_array_mut_freeze(draft, &blob));
    received = blob;
    options.blobs = &received;
    options.blob_count = 1;
    OK(nw_send(worker, nw_to("worker"), "array", NULL, 0, &options));
    OK(nw_blob_free(blob));

    OK(nw_recv(worker, LONG_NS, &message));
    OK(nw_message_blob(message, 0, &received));
    OK(nw_blob_is_array(received, &is_array));
    FAILS(nw_blob_array(received, nw_numbers(NW_NUMBER_UINT16), &array), NW_WRONG_TYPE,
          "int16 cannot be read as uint16");
    OK(nw_blob_array(received, nw_numbers(NW_NUMBER_INT16), &array));
    OK(nw_message_release(message));
    CHECK(is_array && array->dimensions == 2 && memcmp(array->shape, shape, sizeof shape) == 0);
    CHECK(array->element_count == 6 && ((const int16_t *)array->elements)[5] == -7);
    OK(nw_array_free(array));
}

static void each_number_has_numpy_s_spelling(void) {
    const char *const dtypes[] = {"'|b1'", "'|u1'", "'<u2'", "'<u4'", "'<u8'", "'|i1'", "'<i2'",
                                  "'<i4'", "'<i8'", "'<f2'", "'<f4'", "'<f8'", "'<c8'", "'<c16'"};
    for (nw_number number = NW_NUMBER_BOOL; number <= NW_NUMBER_COMPLEX128; number++) {
        size_t size_bytes;
        OK(nw_pool_array(pool, nw_numbers(number), NULL, 0, &draft, &elements, &size_bytes));
        OK(nw_array_mut_freeze(draft, &blob));
        OK(nw_blob_array(blob, nw_any_elements(), &array));
        CHECK(array->number == number && has_dtype(dtypes[number - NW_NUMBER_BOOL]));
        CHECK(array->element_count == 1 && array->element_bytes == size_bytes);
        OK(nw_array_free(array));
        OK(nw_blob_free(blob));
    }
    OK(nw_pool_array(pool, nw_dtype("'>f4'"), shape, 1, &draft, &elements, NULL));
    OK(nw_array_mut_freeze(draft, &blob));
    FAILS(nw_blob_array(blob, nw_numbers(NW_NUMBER_FLOAT32), &array), NW_WRONG_TYPE, ">f4");
    OK(nw_blob_array(blob, nw_dtype("'>f4'"), &array));
    CHECK(array->number == NW_NUMBER_NONE);
    OK(nw_array_free(array));
    OK(nw_blob_free(blob));
}

static void structs_are_checked_by_their_fields(void) {
    nw_payload_type *point, *swapped;
    OK(nw_payload_type_with_fields(describe_point(), &point));
    OK(nw_payload_type_with_fields(describe_swapped(), &swapped));
    OK(nw_pool_array(pool, nw_structs(point), shape, 1, &draft, &elements, NULL));
    ((struct point *)elements)[1].y = 2.5F;
    OK(nw_array_mut_freeze(draft, &blob));
    FAILS(nw_blob_array(blob, nw_structs(swapped), &array), NW_WRONG_TYPE, "in place of \"y\"");
    OK(nw_blob_array(blob, nw_structs(point), &array));
    CHECK(((const struct point *)array->elements)[1].y == 2.5F);
    CHECK(has_dtype("[('x', '<f4'), ('y', '<f4'), ('colour', '|u1', (3,)), ('', '|V1')]"));
    OK(nw_array_free(array));
    OK(nw_blob_free(blob));
    OK(nw_payload_type_free(point));
    OK(nw_payload_type_free(swapped));
}

// An array whose elements lie one byte past an aligned address.
static nw_blob *shifted_array(const char *dtype) {
    nw_blob_mut *copy;
    nw_blob *whole, *shifted;
    const void *bytes;
    size_t size;
    OK(nw_pool_array(pool, nw_dtype(dtype), shape, 2, &draft, &elements, NULL));
    OK(nw_array_mut_freeze(draft, &blob));
    OK(nw_blob_bytes(blob, &bytes, &size));
    OK(nw_pool_allocate(pool, 1 + size, &copy, &elements));
    memcpy((char *)elements + 1, bytes, size);
    OK(nw_blob_mut_freeze(copy, 1 + size, &whole));
    OK(nw_blob_slice(whole, 1, size, &shifted));
    OK(nw_blob_free(whole));
    OK(nw_blob_free(blob));
    return shifted;
}

static void elements_that_are_not_aligned_are_refused(void) {
    const struct {
        const char *dtype, *cause;
    } cases[] = {
        {"'<f8'", "not aligned to 8"},
        {"'<M8[ns]'", "not aligned to 8"},
        {"'>i2'", "not aligned to 2"},
        {"'<c32'", "not aligned to 16"},
        {"'<U3'", "not aligned to 4"},
        {"[('a', [('b', '<f4')]), ('c', '<u2', (2,))]", "not aligned to 4"},
        {"[('packed', '|u1'), ('b', '<f8')]", NULL},
        {"'|S8'", NULL},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        const char *dtype = cases[index].dtype, *cause = cases[index].cause;
        nw_blob *shifted = shifted_array(dtype);
        if (cause) {
            FAILS(nw_blob_array(shifted, nw_dtype(dtype), &array), NW_INVALID, cause);
            FAILS(nw_blob_array(shifted, nw_any_elements(), &array), NW_INVALID, cause);
        } else {
            OK(nw_blob_array(shifted, nw_dtype(dtype), &array));
            OK(nw_array_free(array));
        }
        OK(nw_blob_free(shifted));
    }
}

static void bad_arguments_are_refused_with_the_cause(void) {
    const size_t huge[] = {SIZE_MAX / 2, 4};
    nw_elements both = nw_dtype("'<f4'");
    both.number = NW_NUMBER_FLOAT32;
#define REFUSED(type, shape, cause)                                                                \
    FAILS(nw_pool_array(pool, type, shape, 2, &draft, &elements, NULL), NW_INVALID, cause)
    REFUSED(nw_any_elements(), shape, "sets no field");
    REFUSED(both, shape, "more than one");
    REFUSED(nw_numbers(99), shape, "99 is not a value of nw_number");
    REFUSED(nw_dtype("'|O'"), shape, "Python objects");
    REFUSED(nw_numbers(NW_NUMBER_UINT8), NULL, "`shape` is null");
    REFUSED(nw_numbers(NW_NUMBER_UINT8), huge, "larger than memory");
    OK(nw_pool_array(pool, nw_numbers(NW_NUMBER_UINT8), shape, 2, &draft, &elements, NULL));
    FAILS(nw_array_mut_freeze(draft, NULL), NW_INVALID, "`blob` is null");
    OK(nw_array_mut_free(draft));
}

int main(void) {
    OK(nw_worker_open("worker", NULL, &worker));
    OK(nw_pool_open(worker, NULL, &pool));
    an_array_outlives_its_message_and_refuses_another_type();
    each_number_has_numpy_s_spelling();
    structs_are_checked_by_their_fields();
    elements_that_are_not_aligned_are_refused();
    bad_arguments_are_refused_with_the_cause();
    OK(nw_pool_free(pool));
    return nw_worker_close(worker);
}
