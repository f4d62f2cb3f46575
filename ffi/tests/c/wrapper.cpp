// What nearwire.hpp adds to the C functions.

#include <filesystem>
#include <nearwire.hpp>
#include <poll.h>
#include <sys/resource.h>
#include <thread>

#include "check.h"
#include "warning.hpp"

using namespace nearwire;
using namespace std::chrono_literals;

struct alignas(64) Price {
    static constexpr const char *nearwire_name = "Price";
    double value;
};

struct alignas(64) Volume {
    double value;
};

template <> struct nearwire::Typed<Volume> { static constexpr const char *name = "Volume"; };

struct Limit {
    std::int64_t lowest;
};
NEARWIRE_TYPE(Limit, "Limits", lowest);

struct Limits {
    std::int64_t lowest, highest;
    Price last;
};
NEARWIRE_TYPE(Limits, "Limits", lowest, highest, last);

struct Swapped {
    std::int64_t highest, lowest;
};
NEARWIRE_TYPE(Swapped, "Limits", lowest, highest);

template <class... T>
constexpr bool are_move_only = ((std::is_nothrow_move_constructible_v<T> &&
                                 !std::is_copy_constructible_v<T>)&&...);
static_assert(are_move_only<Worker, Message, Blob, BlobMut, Reference, Caller, Slot<char>,
                            Publisher, System, State, Event>);
static_assert(Duration(-1s).get() == 0 && Duration(1.5us).get() == 1500 &&
              Duration(std::chrono::seconds::max()).get() == NW_FOREVER);

static_assert(Duration().option() == 0 && Duration(0s).option() == 1);

static void handles_end_with_their_scope() {
    Worker source("source"), sink("sink");
    static_cast<void>(source.reserve("sink", "never", 8));
    Slot<Price> slot = source.reserve<Price>("sink", "price");
    slot->value = 2.5;
    slot.commit();
    const Pool pool = source.pool();
    Blob one = pool.copy("one"), other = pool.copy("two");
    std::swap(one, other);
    source.send(std::string_view("sink, and more").substr(0, 4),
                Envelope("three").blob(one).blob(other).blob(one).flag(3));
    {
        const Message message = sink.recv(60s);
        CHECK(message.as<Price>().value == 2.5 && message.sender() == source.reference());
        THROWS(message.as<Volume>(), NW_WRONG_TYPE,
               "\"Price\" (64 bytes, aligned to 64) is not a \"Volume\"");
    }
    one = sink.recv().blob(1).clone();
    CHECK(one.bytes() == "one" && !sink.try_recv_until(std::chrono::steady_clock::now() + 1ms));
    THROWS(source.send(std::string_view("sink\0a", 6), ""), NW_INVALID, "NUL");
    THROWS(source.send("sink", std::string_view(std::string(256, 'a'))), NW_TOO_LARGE, "255");
    std::string seen;
    for (const char *action : {"a", "a", "b", "a"}) {
        source.send("sink", action, "-");
    }
    const auto note = [&](MessageView message) noexcept {
        seen.append(message.action()).append(message.payload());
    };
    CHECK(sink.recv_batch(3, note) == 3 && sink.recv_batch(3, note, 0s) == 1 && seen == "a-a-b-a-");
    Envelope kept("kept");
    kept.blob(pool.copy("temporary"));
    source.send("sink", kept, nullptr);
    CHECK(sink.recv().blob(0).bytes() == "temporary" && sink.reference() != ReferenceView(nullptr));
    const Worker moved = std::move(source);
    THROWS(source.send("sink", ""), NW_INVALID, "null");
}

static void an_exception_ends_its_actor_alone() {
    System system;
    Worker watcher = Worker::unnamed();
    const Reference echo = system.spawn(
        [](MessageView message, Context &context) { context.reply("", message.payload()); });
    for (const bool is_standard : {true, false}) {
        const Reference thrower =
            system.spawn([is_standard, owned = std::make_unique<int>()](MessageView, Context &) {
                is_standard ? throw std::runtime_error("out of \xff cheese") : throw 7;
            });
        watcher.monitor(thrower);
        watcher.send(thrower, "");
        THROWS(watcher.recv(60s), NW_ENDING, is_standard ? "cheese" : "no std::exception");
        CHECK(watcher.last_ending().worker == thrower &&
              watcher.last_ending().reason == NW_REASON_FAILED);
    }
    CHECK(watcher.call(echo, "", "alive", 60s).payload() == "alive");
}

static void a_typed_actor_turns_other_types_away() {
    const Domain domain;
    System system;
    AlarmWatch watch(domain);
    system.spawn(typed_actor<Price>([](const Price &price, Context &context) {
                     context.reply("", Volume{2 * price.value});
                 }),
                 {"double"});
    THROWS(system.call("double", "", Volume{1}, 60s), NW_REFUSED, "Volume");
    system.send("double", "", "bytes");
    CHECK(watch.try_recv(60s)->name == "wrong_type" && alarms(domain).size() == 1);
    CHECK(system.call("double", "", Price{2}, 60s).as<Volume>().value == 4);
}

// Passes each call on, and answers it when the reply has come.
struct Proxy final : Actor {
    void init(Context &context) override {
        context.monitor("server");
        context.cancel(context.after(1ms, "cancelled"));
        context.after(2ms, "tick");
    }
    void receive(MessageView message, Context &context) override {
        if (!message.caller()) {
            context.send("client", message.action());
            return;
        }
        context.call("server", message.action(), {}, 60s,
                     [caller = std::make_shared<Caller>(context.defer())](const Reply &reply,
                                                                          Context &later) {
                         try {
                             later.reply_to(*caller, reply.get().action());
                         } catch (const Error &error) {
                             later.refuse(*caller, error.what());
                         }
                     });
    }
    void notice(const EndingView &, Context &context) override { context.after(1ms, "gone"); }
    void terminate(nw_reason reason, std::string_view, Context &context) override {
        context.send("client", Envelope("bye").flag(reason));
    }
};

static void an_actor_has_timers_calls_and_monitors() {
    Worker client("client");
    System system;
    system.spawn(
        [](MessageView message, Context &context) {
            message.action() == "ask" ? context.reply("answer") : context.stop();
        },
        {"server"});
    Child child{[] { return std::make_unique<Proxy>(); }, {"proxy"}};
    const Reference supervisor = system.supervise({child});
    CHECK(client.recv(60s).action() == "tick");
    CHECK(client.call("proxy", "ask", {}, 60s).action() == "answer");
    THROWS(client.call("proxy", "stop", {}, 60s), NW_REFUSED, "server");
    CHECK(client.recv(60s).action() == "gone");
    system.exit(supervisor, NW_REASON_SHUTDOWN);
    CHECK(client.recv(60s).flag() == NW_REASON_SHUTDOWN && system.wait(60s));
}

// Tells "client" the group of the first message that its pattern brings.
struct FirstCamera final : Actor {
    void init(Context &context) override { context.subscribe_matching("camera/*"); }
    void receive(MessageView message, Context &context) override {
        context.unsubscribe_matching("camera/*");
        context.send("client", message.group());
    }
};

static void workers_and_actors_subscribe_by_pattern() {
    Worker client("client"), viewer = Worker::unnamed();
    System system;
    system.spawn(std::make_unique<FirstCamera>());
    viewer.subscribe_matching("*/left");
    Publisher publisher = client.publisher("camera/left");
    CHECK(publisher.wait_for_subscribers(2, 60s) == 2 && publisher.publish("frame") == 2);
    CHECK(viewer.recv(60s).group() == "camera/left@local");
    CHECK(client.recv(60s).action() == "camera/left@local");
    viewer.unsubscribe_matching("*/left");
    CHECK(publisher.subscribers() == 0);
}

static void a_blob_is_a_topic_s_value() {
    System system;
    system.spawn_broker();
    State state;
    state.set("map", Worker::unnamed().pool().copy("tiles"), 60s);
    state.set("name", "rover", 60s);
    CHECK(state.get("map", 60s)->blob().bytes() == "tiles" &&
          state.get("name", 60s)->payload() == "rover");
    CHECK(!state.get("other", 60s) && !nodes().empty());
}

static void state_is_compared_stored_and_matched() {
    std::string folder = std::filesystem::temp_directory_path() / "nearwire-store-XXXXXX";
    CHECK(mkdtemp(folder.data()) != nullptr);
    BrokerOptions stored;
    stored.store = folder;
    {
        System system;
        system.spawn_broker(stored);
        THROWS(system.spawn_broker(stored), NW_SYSTEM, "another broker");
        State state;
        state.set("leg/a", "1", 60s);
        CHECK(!state.compare_and_set("arm/a", std::string_view(), "0", 60s));
        CHECK(state.compare_and_set("arm/a", std::nullopt, "1", 60s));
        CHECK(state.compare_and_set("arm/a", "1", "2", 60s));
        CHECK(!state.compare_and_set("arm/a", "1", "3", 60s));
    }
    {
        System system;
        system.spawn_broker(stored);
        StateOptions options;
        options.patterns = {"arm/*"};
        State state(options);
        std::string snapshot;
        for (auto event = state.try_recv(60s); event.value().type() != NW_EVENT_SYNC_SUCCESS;
             event = state.try_recv(60s)) {
            snapshot.append(event->topic()).append(event->payload());
        }
        CHECK(snapshot == "arm/a2");
    }
    std::filesystem::remove_all(folder);
}

static void warnings_reach_the_log() {
    std::string logged;
    set_log([&](std::string_view text) {
        logged += text;
        throw 1;
    });
    provoke_a_warning();
    set_log(nullptr);
    CHECK(std::exchange(logged, "").find("damaged") != std::string::npos);
    provoke_a_warning();
    CHECK(logged.empty());
}

static void an_action_s_handle_goes_wherever_its_text_does() {
    Worker source("source"), sink("sink");
    const Reference to = source.wait_for("sink");
    const Action action("price");
    THROWS(Action(std::string(256, 'a')), NW_TOO_LARGE, "action");
    source.prepare(to);
    source.send(to, action, Price{1});
    source.send("sink", action, Price{2});
    source.send(to, Envelope(action).flag(7), Price{3});
    source.send(to, {"price"}, Price{4});
    {
        const Batch batch = source.batch(to);
        THROWS(source.batch(to), NW_MISUSE, "batch");
        Slot<Price> slot = source.reserve<Price>(to, action);
        slot->value = 5;
        slot.commit();
        static_cast<void>(source.reserve(to, action, 8));
    }
    for (int value = 1; value <= 5; ++value) {
        const Message message = sink.recv(60s);
        CHECK(message.action() == "price" && message.as<Price>().value == value);
        CHECK(message.flag() == (value == 3 ? 7 : 0));
    }
    CHECK(!sink.try_recv());

    std::thread callee([&] {
        for (int count = 0; count < 2; ++count) {
            const Message call = sink.recv(60s);
            sink.reply(call.caller(), action, call.payload());
        }
    });
    CHECK(source.call_in_place(to, action, "one", 60s).payload() == "one");
    const Message reply = source.call_in_place("sink", "ask", "two", 60s);
    CHECK(reply.action() == "price" && reply.payload() == "two");
    THROWS(source.send(to, action), NW_MISUSE, "reply");
    callee.join();
}

static void publications_and_their_batches_end_with_their_scope() {
    Worker sink = Worker::unnamed();
    Publisher publisher = Worker::unnamed().publisher("prices");
    const Action action("price");
    sink.subscribe("prices");
    publisher.prepare();
    for (int round = 0; round < 2; ++round) {
        const PublisherBatch batch = publisher.batch();
        static_cast<void>(publisher.reserve("never", 8));
        static_cast<void>(publisher.reserve(action, 8));
        CHECK(publisher.publish(action, Price{1}) == 1);
        Publication<Price> by_handle = publisher.reserve<Price>(action);
        by_handle->value = 2;
        THROWS(publisher.publish("early"), NW_MISUSE, "reservation");
        CHECK(by_handle.commit() == 1);
        Publication<Price> by_text = publisher.reserve<Price>("price");
        by_text->value = 3;
        by_text.commit();
    }
    for (int count = 0; count < 6; ++count) {
        CHECK(sink.recv(60s).as<Price>().value == count % 3 + 1);
    }
    CHECK(!sink.try_recv());
}

static void a_receipt_finishes_its_message() {
    Worker source("source");
    Worker sink("sink");
    const auto finished = [&] {
        std::uint64_t sent = 0;
        std::uint64_t count = 0;
        std::uint64_t dropped = 0;
        OK(nw_progress(source.get(), nw_to("sink"), NW_PRIORITY_NORMAL, &sent, &count, &dropped));
        return count;
    };
    source.send("sink", "price");
    const Receipt receipt = sink.recv(60s).hold();
    CHECK(finished() == 0);
    sink.finish(receipt);
    CHECK(finished() == 1);
}

static void a_sender_learns_what_an_ended_receiver_had_finished() {
    Worker source("source");
    std::optional<Worker> sink(std::in_place, "sink");
    const Reference receiver = source.monitor("sink");
    CHECK(source.send("sink", "first").sequence() == 1);
    CHECK(source.send(receiver, Action("second")).sequence() == 2);
    CHECK(source.reserve("sink", "third", 8).commit().sequence() == 3);
    const bool was_queued = source.send("sink", Envelope("low").priority(NW_PRIORITY_LOW));
    CHECK(was_queued && sink->recv(60s).action() == "first");
    CHECK(source.progress("sink").sent() == 3 && source.progress("sink").finished() == 1);
    sink.reset();
    THROWS(source.recv(60s), NW_ENDING, "sink");
    try {
        source.send(receiver, "late");
        CHECK(!"it throws");
    } catch (const Error &error) {
        const Progress progress = error.progress().value();
        CHECK(error.status() == NW_ENDED && strstr(error.what(), "finished 1 of 4"));
        CHECK(progress.sent() == 3 && progress.finished() == 1 && progress.unfinished() == 3);
        CHECK(progress.sent(NW_PRIORITY_LOW) == 1);
    }
    try {
        source.send("nobody", "");
        CHECK(!"it throws");
    } catch (const Error &error) {
        CHECK(!error.progress());
    }
}

static void handlers_take_notices_so_that_a_loop_needs_no_try() {
    Worker sink("sink"), source("source");
    int endings = 0;
    sink.on_ending([&](const EndingView &ending) {
        endings += ending.reason == NW_REASON_NORMAL ? 1 : 100;
        source.send("sink", "after");
    });
    const auto watch_one_end = [&] { sink.monitor(Worker::unnamed().reference()); };
    watch_one_end();
    CHECK(sink.recv().action() == "after" && endings == 1);
    watch_one_end();
    CHECK(sink.recv_batch(
              8, [](MessageView) noexcept {}, 60s) == 1 &&
          endings == 2);
    CHECK(!sink.try_recv(1ms));

    std::string notice;
    sink.on_notice([&](std::string_view text) {
        notice = text;
        sink.stop();
    });
    // A subscriber whose ring cannot be made gets a notice.
    sink.subscribe("notices");
    Publisher publisher = source.publisher("notices");
    rlimit usual{};
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    const rlimit tight{100'000, usual.rlim_max};
    CHECK(setrlimit(RLIMIT_FSIZE, &tight) == 0 && publisher.publish("missed") == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    THROWS(sink.recv(60s), NW_STOPPED, "stop");
    CHECK(notice.find("ulimit -f") != std::string::npos);
}

static void a_state_client_can_be_polled() {
    State state;
    pollfd wanted{state.descriptor(), POLLIN, 0};
    CHECK(poll(&wanted, 1, 60'000) == 1 && state.try_recv()->type() == NW_EVENT_STARTED);
}

static void types_carry_their_fields_or_a_schema() {
    Worker source = Worker::unnamed(), sink = Worker::unnamed();
    const Schema schema("Note", "jsonschema", "{}");
    source.send(sink.reference(), "", Limits{-1, 1, {2.5}});
    source.send(sink.reference(), "", {schema, "[1, 2]"});
    source.send(sink.reference(), "", "none");
    {
        const Message message = sink.recv(60s);
        CHECK(message.is<Limit>() && message.as<Limit>().lowest == -1 && !message.is(schema));
        THROWS(message.as<Swapped>(), NW_WRONG_TYPE, "\"lowest\" in place of \"highest\"");
        // A struct that lists no fields is so many bytes.
        CHECK(message.type_info()->fields[2].array_length == sizeof(Price));
    }
    CHECK(sink.recv(60s).is(schema));
    CHECK(!sink.recv(60s).type_info());

    System system;
    system.spawn_broker();
    State state;
    state.set("limits", Limits{-1, 1, {2.5}}, 60s);
    state.set("note", {schema, "[1, 2]"}, 60s);
    CHECK(state.get("limits", 60s)->as<Limit>().lowest == -1);
    THROWS(state.get("limits", 60s)->as<Swapped>(), NW_WRONG_TYPE, "highest");
    CHECK(strcmp(state.get("note", 60s)->type_info()->encoding, "jsonschema") == 0);
}

template <class T> static void check_that_it_crosses_as(nw_number number, const Pool &pool) {
    const Blob blob = pool.array<T>({2, 3}).freeze();
    const Array<> any = blob.array();
    CHECK(any.number() == number && any.bytes().size() == 6 * sizeof(T));
    CHECK(blob.array<T>().size() == 6);
}

// Only an array that is kept lends its parts.
#define LENDS_UNLESS_TEMPORARY(Class, method)                                                      \
    {                                                                                              \
        const auto call =                                                                          \
            [](auto &&array) -> decltype(std::forward<decltype(array)>(array).method()) {          \
            return array.method();                                                                 \
        };                                                                                         \
        static_assert(std::is_invocable_v<decltype(call), Class &>);                               \
        static_assert(!std::is_invocable_v<decltype(call), Class>);                                \
    }

static void arrays_keep_their_shape_and_element_type() {
    Worker source = Worker::unnamed(), sink = Worker::unnamed();
    const Pool pool = source.pool();
    ArrayMut<float> depths = pool.array<float>({2, 3});
    std::fill(depths.begin(), depths.end(), 1.5F);
    depths[5] = 4;
    ArrayMut<Limits> limits = pool.array<Limits>(std::vector<std::size_t>{2});
    limits[1] = {-1, 1, {2.5}};
    source.send(sink.reference(), Envelope("arrays").blob(depths.freeze()).blob(limits.freeze()));
    CHECK(depths.size() == 0 && depths.data() == nullptr);

    std::optional<Message> message = sink.recv(60s);
    THROWS(message->blob(0).array<double>(), NW_WRONG_TYPE, "float32 cannot be read as float64");
    THROWS(message->blob(1).array<Limit>(), NW_WRONG_TYPE, "further field \"highest\"");
    const Array<float> received = message->blob(0).array<float>();
    const Array<Limits> structs = message->blob(1).array<Limits>();
    message.reset();
    CHECK(received.shape() == std::vector<std::size_t>({2, 3}) && received.shape()[1] == 3);
    CHECK(std::count(received.begin(), received.end(), 1.5F) == 5 && received[5] == 4);
    CHECK(structs.size() == 2 && structs[1].highest == 1 && structs[1].last.value == 2.5);
    CHECK(pool.array<char>(received.shape(), received.dtype()).size() == 24);
    CHECK(pool.array<int>({}).size() == 1 && pool.array<int>({0}).size() == 0);

    const Blob times = pool.array<std::int64_t>({4}, "'<M8[ns]'").freeze();
    const Array<> any = times.array();
    CHECK(times.is_array() && strcmp(any.dtype(), "'<M8[ns]'") == 0);
    THROWS(pool.array<std::int64_t>({3}, "'<f4'"), NW_INVALID, "12 bytes is no whole number");
    auto flags = pool.array<std::uint8_t>({1}, "'|b1'");
    flags[0] = 2;
    CHECK(int{flags.freeze().array<bool>()[0]} == 2);
    CHECK(!pool.copy("text").is_array());
    THROWS(pool.copy("text").array(), NW_INVALID, "not an array");

    LENDS_UNLESS_TEMPORARY(Array<>, shape)
    LENDS_UNLESS_TEMPORARY(Array<>, dtype)
    LENDS_UNLESS_TEMPORARY(Array<>, bytes)
    LENDS_UNLESS_TEMPORARY(Array<float>, data)
    LENDS_UNLESS_TEMPORARY(ArrayMut<float>, data)

    enum class Colour : std::int16_t {};
    check_that_it_crosses_as<bool>(NW_NUMBER_BOOL, pool);
    check_that_it_crosses_as<char>(NW_NUMBER_UINT8, pool);
    check_that_it_crosses_as<Colour>(NW_NUMBER_INT16, pool);
    check_that_it_crosses_as<unsigned>(NW_NUMBER_UINT32, pool);
    check_that_it_crosses_as<long long>(NW_NUMBER_INT64, pool);
    check_that_it_crosses_as<Float16>(NW_NUMBER_FLOAT16, pool);
    check_that_it_crosses_as<std::complex<float>>(NW_NUMBER_COMPLEX64, pool);
    check_that_it_crosses_as<std::complex<double>>(NW_NUMBER_COMPLEX128, pool);
}

int main() {
    arrays_keep_their_shape_and_element_type();
    types_carry_their_fields_or_a_schema();
    a_sender_learns_what_an_ended_receiver_had_finished();
    handlers_take_notices_so_that_a_loop_needs_no_try();
    a_state_client_can_be_polled();
    a_receipt_finishes_its_message();
    an_action_s_handle_goes_wherever_its_text_does();
    publications_and_their_batches_end_with_their_scope();
    handles_end_with_their_scope();
    an_exception_ends_its_actor_alone();
    a_typed_actor_turns_other_types_away();
    an_actor_has_timers_calls_and_monitors();
    workers_and_actors_subscribe_by_pattern();
    a_blob_is_a_topic_s_value();
    state_is_compared_stored_and_matched();
    warnings_reach_the_log();
}
