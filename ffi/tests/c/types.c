// Types with fields and with foreign schemas. peer.c compares them with those of Rust and C++.
#include "check.h"

struct level {
    double price;
    uint32_t size;
};
NW_DESCRIBE(describe_level, "Level", struct level, NW_FIELD(price), NW_FIELD(size));

struct quote {
    double bid, ask;
};
NW_DESCRIBE(describe_quote, "Quote", struct quote, NW_FIELD(bid), NW_FIELD(ask));

struct swapped {
    double ask, bid;
};
NW_DESCRIBE(describe_swapped, "Quote", struct swapped, NW_FIELD(bid), NW_FIELD(ask));

struct grown {
    double bid, ask;
    struct level levels[2];
};
NW_DESCRIBE(describe_grown, "Quote", struct grown, NW_FIELD(bid), NW_FIELD(ask),
            NW_STRUCT_ARRAY(levels, describe_level));

struct outer {
    struct level inner;
};
NW_DESCRIBE(describe_endless, "Outer", struct outer, NW_STRUCT(inner, describe_endless));
NW_DESCRIBE(describe_mistaken, "Outer", struct outer, NW_STRUCT(inner, describe_grown));

static const struct grown grown = {1, 2, {{3, 4}, {5, 6}}};
static nw_payload_type *quote_type, *swapped_type, *grown_type;
static nw_worker *worker;

static const nw_message *send_to_self(const nw_payload_type *type, const void *data, size_t size) {
    const nw_message *message;
    nw_send_options options = NW_OPTIONS(nw_send_options);
    options.payload_type = type;
    OK(nw_send(worker, nw_to("self"), "", data, size, &options));
    OK(nw_recv(worker, LONG_NS, &message));
    return message;
}

static const nw_type_view *view_of(const nw_message *message) {
    const nw_payload_type *declared;
    const nw_type_view *view;
    OK(nw_message_type(message, &declared));
    OK(nw_payload_type_view(declared, &view));
    return view;
}

static void a_reader_of_the_first_fields_is_served_and_one_of_others_is_refused(void) {
    const nw_message *message = send_to_self(grown_type, &grown, sizeof grown);
    const nw_type_view *view = view_of(message);
    const nw_field_view *levels = &view->fields[2];
    bool is_quote;
    OK(nw_message_check(message, quote_type));
    OK(nw_message_is(message, quote_type, &is_quote));
    CHECK(is_quote && ((const struct quote *)message->payload)->ask == 2);
    FAILS(nw_message_check(message, swapped_type), NW_WRONG_TYPE, "\"bid\" in place of \"ask\"");
    OK(nw_message_release(message));

    CHECK(strcmp(view->name, "Quote") == 0 && view->field_count == 3 && !view->encoding);
    CHECK(levels->kind == NW_FIELD_STRUCT && levels->array_length == 2);
    CHECK(strcmp(levels->fields[1].name, "size") == 0 && levels->fields[1].offset_bytes == 8);
    OK(nw_type_view_free(view));
}

static void a_foreign_schema_arrives_with_a_payload_of_any_size(void) {
    static char schema[40000] = "syntax";
    nw_payload_type *type;
    const nw_payload_type *none = quote_type;
    const nw_message *message;
    const nw_type_view *view;
    OK(nw_payload_type_with_schema("camera.Frame", "protobuf", schema, sizeof schema, &type));
    message = send_to_self(type, "odd", 3);
    view = view_of(message);
    OK(nw_message_check(message, type));
    OK(nw_message_release(message));
    OK(nw_payload_type_free(type));
    CHECK(strcmp(view->encoding, "protobuf") == 0 && view->schema_bytes == sizeof schema);
    CHECK(memcmp(view->schema, schema, sizeof schema) == 0);
    OK(nw_type_view_free(view));

    message = send_to_self(NULL, "", 0);
    OK(nw_message_type(message, &none));
    CHECK(none == NULL);
    OK(nw_message_release(message));
}

static void a_wrong_description_is_refused(void) {
    nw_payload_type *type;
    FAILS(nw_payload_type_with_fields(describe_endless(), &type), NW_INVALID, "16 deep");
    FAILS(nw_payload_type_with_fields(describe_mistaken(), &type), NW_INVALID, "\"inner\"");
}

static void a_state_value_has_its_type(void) {
    nw_system *system;
    nw_state *client;
    const nw_event *event;
    struct quote quote;
    OK(nw_system_start(NULL, &system));
    OK(nw_broker_spawn(system, NULL, NULL));
    OK(nw_state_open(NULL, &client));
    OK(nw_state_dispatch_typed(client, NW_KIND_STATE, "a", &grown, sizeof grown, NULL, grown_type,
                               NULL));
    OK(nw_state_set_typed(client, "b", &grown, sizeof grown, NULL, grown_type, LONG_NS));
    FAILS(nw_state_set_typed(client, "b", "odd", 3, NULL, grown_type, LONG_NS), NW_WRONG_TYPE,
          "3 bytes");
    OK(nw_state_get(client, "a", LONG_NS, &event));
    OK(nw_event_read(event, quote_type, &quote, sizeof quote));
    CHECK(quote.ask == 2 && event->payload_type != NULL);
    FAILS(nw_event_read(event, swapped_type, &quote, sizeof quote), NW_WRONG_TYPE, "\"bid\"");
    FAILS(nw_event_read(event, grown_type, &quote, sizeof quote), NW_INVALID, "value_bytes");
    CHECK(!nw_event_free(event) && !nw_state_close(client) && !nw_system_close(system));
}

int main(void) {
    OK(nw_worker_open("self", NULL, &worker));
    OK(nw_payload_type_with_fields(describe_quote(), &quote_type));
    OK(nw_payload_type_with_fields(describe_swapped(), &swapped_type));
    OK(nw_payload_type_with_fields(describe_grown(), &grown_type));
    a_reader_of_the_first_fields_is_served_and_one_of_others_is_refused();
    a_foreign_schema_arrives_with_a_payload_of_any_size();
    a_wrong_description_is_refused();
    a_state_value_has_its_type();
    return nw_payload_type_free(quote_type) || nw_payload_type_free(swapped_type) ||
           nw_payload_type_free(grown_type) || nw_worker_close(worker);
}
