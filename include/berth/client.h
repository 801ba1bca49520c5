/* A client of `berth serve`. It writes requests into a ring that it shares with the server. */
#ifndef BERTH_CLIENT_H
#define BERTH_CLIENT_H

#include <berth/frame.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Use each from one thread at a time, in the process that made it. */
typedef struct berth_client berth_client;

enum { BERTH_MAX_TENSOR_RANK = 8 };

/* Always the library's own, and so it may grow. */
typedef struct berth_tensor_info {
    const char *name;
    int32_t type; /* ONNX's number for the type of element: 1 is float32 */
    /* As a model declares them, -1 stands for a rank or a dimension that is free. */
    int32_t rank;
    int64_t dims[BERTH_MAX_TENSOR_RANK];
    /* Of a result. */
    void *data;
    size_t size;
} berth_tensor_info;

typedef enum berth_client_flags {
    /* When the server has gone, berth_client_collect connects again as soon as one is back, and
     * sends it the requests that were on their way. All pointers into the ring stay valid. */
    BERTH_CLIENT_RECONNECT = 1,
    /* The server gets one request at a time. Meanwhile each new request replaces the one that waits
     * its turn, and each result the one that has not been collected, so the ring is never full.
     * A result then lasts only until the next submit or collect. */
    BERTH_CLIENT_NEWEST = 2,
} berth_client_flags;

/* A field of 0 takes its default. Room that is never written costs no memory, except on a GPU. */
typedef struct berth_client_desc {
    size_t struct_size;
    size_t slots; /* requests on their way at once; default 2 */
    /* Bytes of room for each tensor whose shape is free, and for each input that can be a frame.
     * The default is 32 MiB, which holds a 4K frame in RGBA. */
    size_t input_capacity, output_capacity;
    const char *model; /* its file's name without the extension; default: the server's first */
    /* The server's GPU, to have the room for inputs in its memory. Results come to the host. */
    berth_device *device;
    uint64_t flags;
} berth_client_desc;

/* `desc` may be NULL. Gives a server that is not listening yet `timeout_ns` to start, and then
 * returns BERTH_DISCONNECTED. A server that refuses gives its reason. The client keeps `path` for
 * sharing memory and for reconnecting, as an absolute path where that has at most 107 bytes. */
BERTH_API berth_status berth_client_connect(const char *path, const berth_client_desc *desc,
                                            uint64_t timeout_ns, berth_client **client);
BERTH_API void berth_client_release(berth_client *client);

/* What the model declares. NULL past the last. */
BERTH_API const berth_tensor_info *berth_client_input(const berth_client *client, size_t index);
BERTH_API const berth_tensor_info *berth_client_output(const berth_client *client, size_t index);

/* Waits until the next request has a slot. Only a cancelled request can keep it waiting: while one
 * fills the ring, the calls that give an input return BERTH_TIMEOUT at once. */
BERTH_API berth_status berth_client_acquire(berth_client *client, uint64_t timeout_ns);

/* For each input of a request, call one of the next five. After the first two, write to `*data`. */

/* With `dims` NULL, the shape is the declared one. */
BERTH_API berth_status berth_client_tensor(berth_client *client, size_t input, const int64_t *dims,
                                           size_t rank, void **data);
/* A frame, which the server converts as berth_frame_to_tensor would. The image's offsets count
 * from `*data`. A `width` and `height` of 0 in `desc` are the model's; so is the layout, where the
 * model's shape leaves no doubt, and always the type. `desc` may be NULL, and so may `size`, the
 * frame's bytes. */
BERTH_API berth_status berth_client_frame(berth_client *client, size_t input,
                                          const berth_image_desc *image,
                                          const berth_frame_desc *desc, void **data, size_t *size);
/* These three give an input that already lies in a memory of the host or of the server's GPU, and
 * may go to any number of clients. The server reads it there, so leave it as it is while the
 * request is pending. Host memory that cannot be shared safely, such as a host pointer or a file
 * without seals, is copied into the ring. A client and its server hold up to 64 memories, each
 * until it is released and another takes its place. */
BERTH_API berth_status berth_client_image(berth_client *client, size_t input,
                                          const berth_image *image, const berth_frame_desc *desc);
/* A batch of from 1 to 4,096 pictures, as berth_frame_crops_to_tensor makes it. */
BERTH_API berth_status berth_client_crops(berth_client *client, size_t input,
                                          const berth_image *image, const berth_frame_desc *desc,
                                          const berth_rectangle *crops, size_t count);
BERTH_API berth_status berth_client_tensor_at(berth_client *client, size_t input,
                                              const int64_t *dims, size_t rank,
                                              berth_memory *memory, size_t offset);

/* As berth_frame_locate, for the frame that this input was last given. `crop` is one of a batch's,
 * or NULL. */
BERTH_API berth_status berth_client_locate(const berth_client *client, size_t input,
                                           const berth_rectangle *crop,
                                           berth_frame_placement *placement);

/* On a GPU, the work that writes the inputs must have finished. */
BERTH_API berth_status berth_client_submit(berth_client *client);

/* Requests have numbers, from 1. These are of the last submitted, and of the last collected. */
BERTH_API uint64_t berth_client_submitted(const berth_client *client);
BERTH_API uint64_t berth_client_collected(const berth_client *client);
/* Whether that request has yet to be collected, and has been neither cancelled nor replaced. */
BERTH_API bool berth_client_is_pending(const berth_client *client, uint64_t number);
/* How many are. */
BERTH_API size_t berth_client_pending(const berth_client *client);
/* Gives up a pending request, or with 0 all of them. It is never collected, and the server does not
 * run it unless it has begun. */
BERTH_API berth_status berth_client_cancel(berth_client *client, uint64_t number);

/* Waits for the oldest pending request. BERTH_FAILED with the server's reason ends only that
 * request; BERTH_DISCONNECTED ends the connection. */
BERTH_API berth_status berth_client_collect(berth_client *client, uint64_t timeout_ns);
/* An output of the request that was just collected, or NULL. Its data lies in the ring, and stays
 * until `slots` requests after that one have been submitted. */
BERTH_API const berth_tensor_info *berth_client_result(const berth_client *client, size_t index);

/* The ring, in which the results lie. It belongs to the client. */
BERTH_API berth_memory *berth_client_memory(const berth_client *client);
/* The same for the `*data` that this input last had, or NULL. */
BERTH_API berth_memory *berth_client_input_memory(const berth_client *client, size_t input);
/* As berth_channel_poll_handle: for use after collecting with a timeout of 0. It changes when the
 * client reconnects, and is BERTH_CLIENT_AWAY while it has no server: then collect on a timer. */
BERTH_API berth_handle berth_client_poll_handle(const berth_client *client);
#define BERTH_CLIENT_AWAY ((berth_handle)-1)

#ifdef __cplusplus
}
#endif

#endif
