/* Channels and a server's socket, on named pipes. */
#include "interop/support.h"
#include "os/listener.h"
#include "os/windows/pipe.h"

#include <aclapi.h>
#include <stdio.h>

enum { SLOTS = 4, WORDS = 512 };

static char path[MAX_PATH];
static berth_os_listener listener;

static void name_path(uint64_t process) {
    size_t length = GetTempPathA(sizeof path, path);
    (void)snprintf(path + length, sizeof path - length, "berth-test-%lu.sock", (DWORD)process);
}

static berth_handle accept_client(void) {
    berth_handle socket = BERTH_NO_HANDLE;
    require(WaitForSingleObject((HANDLE)listener.socket, PATIENCE / MILLISECOND) == WAIT_OBJECT_0);
    assert_ok(berth_os_listener_accept(&listener, &socket));
    return socket;
}

typedef struct ends {
    berth_handle client, server;
} ends;

static ends connect_ends(void) {
    ends both;
    assert_ok(berth_os_socket_connect(path, &both.client));
    both.server = accept_client();
    return both;
}

static void close_ends(ends both) {
    assert_int_equal(close_handle((int)both.client) | close_handle((int)both.server), 0);
}

static berth_status offer(berth_handle socket, berth_channel **channel) {
    berth_channel_desc desc = {sizeof desc, SLOTS, WORDS * sizeof(uint64_t), sizeof(uint64_t)};
    return berth_channel_offer(socket, &desc, channel);
}

static uint64_t word(uint64_t frame, size_t index) {
    return random_next(&(uint64_t){frame * WORDS + index});
}

static int produce(const peer_gifts *gifts) {
    berth_handle socket = BERTH_NO_HANDLE;
    berth_channel *channel = NULL;
    berth_slot slot;
    name_path(gifts->numbers[0]);
    if (berth_os_socket_connect(path, &socket) || offer(socket, &channel))
        return 1;
    for (uint64_t n = 1; n <= gifts->numbers[1]; n++) {
        if (berth_channel_acquire(channel, PATIENCE, &slot))
            return 2;
        for (size_t i = 0; i < WORDS; i++)
            ((uint64_t *)slot.frame)[i] = word(n, i);
        if (berth_channel_submit(channel) || berth_channel_collect(channel, PATIENCE, &slot) ||
            *(uint64_t *)slot.result != ~n)
            return 3;
    }
    berth_channel_release(channel);
    return 0;
}

/* Until the channel ends. Kills the producer after that many frames, if it gets so far. */
static uint64_t consume(pid_t producer, uint64_t kill_after) {
    berth_handle socket = accept_client();
    berth_channel *channel = NULL;
    berth_slot slot;
    uint64_t frames = 0;
    if (kill_after == 0)
        TerminateProcess((HANDLE)producer, 9);
    berth_status status = berth_channel_accept(socket, SIZE_MAX, PATIENCE, &channel);
    while (!status && !(status = berth_channel_receive(channel, PATIENCE, &slot))) {
        assert_int_equal(slot.number, ++frames);
        for (size_t i = 0; i < WORDS; i++)
            require(((const uint64_t *)slot.frame)[i] == word(frames, i));
        *(uint64_t *)slot.result = ~frames;
        status = berth_channel_complete(channel);
        if (frames == kill_after)
            TerminateProcess((HANDLE)producer, 9);
    }
    assert_fails(status, BERTH_DISCONNECTED, "gone");
    berth_channel_release(channel);
    berth_handle_close(socket);
    return frames;
}

TEST(frames_and_results_cross_between_processes) {
    pid_t producer = peer_start(produce, (peer_gifts){.numbers = {GetCurrentProcessId(), 2000}});
    assert_int_equal(consume(producer, UINT64_MAX), 2000);
    assert_int_equal(child_finish(producer), 0);
}

TEST(a_producer_may_be_killed_during_the_handshake_or_later) {
    for (uint64_t round = 0; round < 8; round++) {
        uint64_t kill_after = round % 2 * round * round;
        pid_t producer =
            peer_start(produce, (peer_gifts){.numbers = {GetCurrentProcessId(), UINT64_MAX}});
        assert_true(consume(producer, kill_after) >= kill_after);
        assert_int_equal(child_finish(producer), 9);
    }
}

static bool is_signalled(const berth_channel *channel, uint64_t patience_ns) {
    return WaitForSingleObject((HANDLE)berth_channel_poll_handle(channel),
                               patience_ns / MILLISECOND) == WAIT_OBJECT_0;
}

TEST(both_ends_can_join_a_wait_loop_whichever_is_the_server) {
    for (int producer_serves = 0; producer_serves < 2; producer_serves++) {
        ends both = connect_ends();
        berth_channel *producer = NULL;
        berth_channel *consumer = NULL;
        berth_slot slot;
        assert_ok(offer(producer_serves ? both.server : both.client, &producer));
        assert_ok(berth_channel_accept(producer_serves ? both.client : both.server, SIZE_MAX, 0,
                                       &consumer));
        for (int frame = 0; frame < 5; frame++) {
            assert_int_equal(berth_channel_receive(consumer, 0, &slot), BERTH_TIMEOUT);
            assert_false(is_signalled(consumer, 0));
            assert_ok(berth_channel_acquire(producer, 0, &slot));
            assert_ok(berth_channel_submit(producer));
            assert_true(is_signalled(consumer, PATIENCE));
            assert_ok(berth_channel_receive(consumer, 0, &slot));
            assert_int_equal(berth_channel_collect(producer, 0, &slot), BERTH_TIMEOUT);
            assert_false(is_signalled(producer, 0));
            assert_ok(berth_channel_complete(consumer));
            assert_true(is_signalled(producer, PATIENCE));
            assert_ok(berth_channel_collect(producer, 0, &slot));
        }
        assert_int_equal(berth_channel_receive(consumer, 0, &slot), BERTH_TIMEOUT);
        berth_channel_release(producer); /* while we still hold its end of the pipe */
        assert_true(is_signalled(consumer, PATIENCE));
        assert_fails(berth_channel_receive(consumer, 0, &slot), BERTH_DISCONNECTED, "producer");
        berth_channel_release(consumer);
        close_ends(both);
    }
}

/* The new channel gets the numbers of the old one's handles. */
TEST(an_offer_that_was_withdrawn_never_yields_another_channels_handles) {
    ends first = connect_ends();
    ends second = connect_ends();
    berth_channel *producer = NULL;
    berth_channel *consumer = NULL;
    assert_ok(offer(first.client, &producer));
    berth_channel_release(producer);
    assert_ok(offer(second.client, &producer));
    assert_fails(berth_channel_accept(first.server, SIZE_MAX, 0, &consumer), BERTH_DISCONNECTED,
                 "gone");
    berth_channel_release(producer);
    close_ends(first);
    close_ends(second);
}

typedef struct message {
    char magic[8];
    uint32_t version, slots;
    uint64_t frame_size, result_size;
    berth_handle_token token;
    char excess;
} message;

static void assert_offer_refused(message sent, size_t size, berth_status status, const char *text) {
    ends both = connect_ends();
    berth_channel *channel = NULL;
    assert_ok(berth_os_socket_send(both.client, &sent, size));
    assert_fails(berth_channel_accept(both.server, SIZE_MAX, PATIENCE, &channel), status, text);
    assert_null(channel);
    close_ends(both);
}

TEST(a_bad_offer_is_refused) {
    const size_t size = offsetof(message, excess);
    berth_semaphore *timeline = make_semaphore(BERTH_TIMELINE);
    int semaphore = export_semaphore(timeline);
    int file = make_file(1 << 18);
    const berth_handle handles[] = {file, semaphore, semaphore, semaphore};
    static const char *const refusals[] = {"2 handles", "not sealed", "4 handles"};
    for (size_t count = 2; count <= 4; count++) {
        message sent = {"berthchn", 1, 1, 100, .result_size = 0};
        berth_handle_transfer *transfer = NULL;
        assert_ok(berth_handle_transfer_create(handles, count, &sent.token, &transfer));
        assert_offer_refused(sent, size, BERTH_INVALID_ARGUMENT, refusals[count - 2]);
        assert_offer_refused(sent, size - 1, BERTH_INVALID_ARGUMENT, "55 bytes");
        assert_offer_refused(sent, size + 1, BERTH_INVALID_ARGUMENT, "more than 56");
        sent.token.secret[1]++;
        assert_offer_refused(sent, size, BERTH_DISCONNECTED, "gone");
        sent.token.list = count == 2 ? (uint64_t)file : count - 5; /* the last two are pseudo */
        assert_offer_refused(sent, size, BERTH_DISCONNECTED, "gone");
        berth_handle_transfer_close(transfer);
    }
    assert_int_equal(close_handle(file) | close_handle(semaphore), 0);
    berth_semaphore_release(timeline);
}

TEST(only_an_overlapped_pipe_of_messages_is_a_socket) {
    static const DWORD modes[][2] = {{0, PIPE_TYPE_MESSAGE},
                                     {FILE_FLAG_OVERLAPPED, PIPE_TYPE_BYTE}};
    berth_channel *channel = NULL;
    char name[64];
    (void)snprintf(name, sizeof name, "\\\\.\\pipe\\berth-test-%lu", GetCurrentProcessId());
    for (size_t i = 0; i <= COUNT_OF(modes); i++) {
        berth_handle unfit =
            i == COUNT_OF(modes)
                ? make_file(1)
                : (berth_handle)CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX | modes[i][0],
                                                 modes[i][1], 1, 4096, 4096, 0, NULL);
        assert_fails(offer(unfit, &channel), BERTH_INVALID_ARGUMENT, "not a named pipe with");
        assert_int_equal(close_handle((int)unfit), 0);
    }
}

TEST(a_silent_peer_times_out_and_one_that_has_gone_is_noticed) {
    ends both = connect_ends();
    berth_channel *channel = NULL;
    assert_fails(berth_channel_accept(both.server, SIZE_MAX, MILLISECOND, &channel), BERTH_TIMEOUT,
                 "first message");
    berth_handle_close(both.client);
    assert_fails(berth_channel_accept(both.server, SIZE_MAX, BERTH_FOREVER, &channel),
                 BERTH_DISCONNECTED, "gone");
    assert_fails(offer(both.server, &channel), BERTH_DISCONNECTED, "gone");
    berth_handle_close(both.server);
}

TEST(a_last_message_outlives_its_sender) {
    ends both = connect_ends();
    char refusal[3];
    assert_ok(berth_os_socket_send(both.server, "no", sizeof refusal));
    berth_handle_close(both.server);
    assert_ok(berth_os_socket_receive(both.client, refusal, sizeof refusal, NULL, 0, 0));
    assert_string_equal(refusal, "no");
    berth_handle_close(both.client);
}

/* What the pipe's access list gives to anyone but its owner. Wine has no second user to try. */
static DWORD rights_of_others(const char *where) {
    berth_handle pipe = BERTH_NO_HANDLE;
    PSID owner = NULL;
    ACL *rules = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    assert_ok(berth_os_socket_connect(where, &pipe));
    require(GetSecurityInfo((HANDLE)pipe, SE_KERNEL_OBJECT,
                            OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, &owner, NULL,
                            &rules, NULL, &descriptor) == 0 &&
            rules);
    DWORD rights = 0;
    ACCESS_ALLOWED_ACE *rule = NULL;
    for (DWORD i = 0; GetAce(rules, i, (void **)&rule); i++)
        rights |= EqualSid(&rule->SidStart, owner) ? 0 : rule->Mask;
    LocalFree(descriptor);
    berth_handle_close(pipe);
    return rights;
}

static void write_file(const char *where, const char *text) {
    FILE *file = fopen(where, "wb");
    require(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(a_listener_is_private_and_replaces_only_a_dead_ones_file) {
    char other_path[sizeof path + 1];
    (void)snprintf(other_path, sizeof other_path, "%s2", path);
    berth_os_listener other;
    berth_handle socket = BERTH_NO_HANDLE;
    assert_fails(berth_os_listener_open(path, 0600, &other), BERTH_INVALID_ARGUMENT, "listening");
    assert_fails(berth_os_listener_open(other_path, 0660, &other), BERTH_UNSUPPORTED, "group");
    write_file(other_path, "a user's notes");
    assert_fails(berth_os_listener_open(other_path, 0600, &other), BERTH_INVALID_ARGUMENT,
                 "not a socket");
    assert_fails(berth_os_socket_connect(other_path, &socket), BERTH_DISCONNECTED, "no server");
    write_file(other_path, BERTH_PIPE_PREFIX "0123456789abcdef0123456789abcdef");
    assert_fails(berth_os_socket_connect(other_path, &socket), BERTH_DISCONNECTED, "no server");
    for (unsigned mode = 0600; mode <= 0666; mode += 0066) {
        assert_ok(berth_os_listener_open(other_path, mode, &other));
        DWORD rights = rights_of_others(other_path);
        assert_int_equal(rights, mode == 0600 ? 0 : BERTH_PIPE_CLIENT_RIGHTS);
        assert_false(rights & FILE_CREATE_PIPE_INSTANCE);
        berth_os_listener_close(&other);
        assert_int_equal(GetFileAttributesA(other_path), INVALID_FILE_ATTRIBUTES);
    }
}

int main(void) {
    const struct CMUnitTest channel[] = {
        leak_checked(frames_and_results_cross_between_processes),
        leak_checked(a_producer_may_be_killed_during_the_handshake_or_later),
        leak_checked(both_ends_can_join_a_wait_loop_whichever_is_the_server),
        leak_checked(an_offer_that_was_withdrawn_never_yields_another_channels_handles),
        leak_checked(a_bad_offer_is_refused),
        leak_checked(only_an_overlapped_pipe_of_messages_is_a_socket),
        leak_checked(a_silent_peer_times_out_and_one_that_has_gone_is_noticed),
        leak_checked(a_last_message_outlives_its_sender),
        leak_checked(a_listener_is_private_and_replaces_only_a_dead_ones_file),
    };
    name_path(GetCurrentProcessId());
    assert_ok(berth_os_listener_open(path, 0600, &listener));
    int failures = cmocka_run_group_tests(channel, NULL, NULL);
    berth_os_listener_close(&listener);
    return failures;
}
