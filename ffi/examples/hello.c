// Run `hello` to wait for a greeting, and `hello TEXT` to send one.
#include <nearwire.h>
#include <stdio.h>
#include <string.h>

static nw_status receive(nw_worker *worker) {
    const nw_message *message = NULL;
    const nw_status status = nw_recv(worker, NW_FOREVER, &message);
    if (status == NW_OK) {
        printf("%s: %.*s\n", message->action, (int)message->payload_bytes,
               (const char *)message->payload);
        nw_message_release(message);
    }
    return status;
}

static nw_status greet(nw_worker *worker, const char *text) {
    const nw_status status = nw_wait_for(worker, nw_to("greeter"), INT64_C(10000000000), NULL);
    return status != NW_OK ? status
                           : nw_send(worker, nw_to("greeter"), "greet", text, strlen(text), NULL);
}

int main(int count, char **arguments) {
    nw_worker *worker = NULL;
    nw_status status = nw_worker_open(count > 1 ? NULL : "greeter", NULL, &worker);
    if (status == NW_OK) {
        status = count > 1 ? greet(worker, arguments[1]) : receive(worker);
    }
    if (status != NW_OK) {
        (void)fprintf(stderr, "hello: %s\n", nw_last_error());
    }
    nw_worker_close(worker);
    return status != NW_OK;
}
